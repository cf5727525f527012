// Loops that do nothing but arithmetic, or nothing but loads. The kernels' vectors.h comes first.

// Independent chains that keep two units of each kind busy, at latencies of 4 and 3 cycles, and
// still fit AVX2's sixteen registers.
constexpr int PRODUCTS = 8, SUMS = 6;

extern "C" long lanes() { return W; }

// About `count` instructions, half of them fused multiply-adds and half additions.
extern "C" void arithmetic(long count, V* data) {
  constexpr int PAIRS = 24;  // a multiple of both counts
  V products[PRODUCTS], sums[SUMS];
  const V a = data[PRODUCTS + SUMS];
  __builtin_memcpy(products, data, sizeof products);
  __builtin_memcpy(sums, data + PRODUCTS, sizeof sums);
  for (; count > 0; count -= 2 * PAIRS) {
#pragma GCC unroll 24
    for (int i = 0; i < PAIRS; ++i)
      products[i % PRODUCTS] += a * products[i % PRODUCTS], sums[i % SUMS] += a;
  }
  __builtin_memcpy(data, products, sizeof products);
  __builtin_memcpy(data + PRODUCTS, sums, sizeof sums);
}

// About `count` aligned loads from the nearest cache.
extern "C" void loads(long count, const volatile V* data) {
  for (; count > 0; count -= 16) {
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) V loaded = data[i];
  }
}
