// Loops that do nothing but arithmetic, or nothing but loads, on the widest vectors there are.
#if defined(__AVX512F__)
constexpr int BYTES = 64;
#elif defined(__AVX__)
constexpr int BYTES = 32;
#else
constexpr int BYTES = 16;
#endif
typedef float V __attribute__((vector_size(BYTES)));
constexpr int CHAINS = 6;  // enough to hide each instruction's latency, and few enough for AVX2

extern "C" long lanes() { return BYTES / sizeof(float); }

// About `count` instructions, half of them fused multiply-adds and half additions.
extern "C" void arithmetic(long count, V* data) {
  V products[CHAINS], sums[CHAINS];
  const V a = data[0], b = data[1];
  for (int i = 0; i < CHAINS; ++i) products[i] = data[2 + i], sums[i] = data[2 + CHAINS + i];
  for (; count > 0; count -= 2 * CHAINS) {
#pragma GCC unroll 8
    for (int i = 0; i < CHAINS; ++i) products[i] += a * products[i], sums[i] += b;
  }
  for (int i = 0; i < CHAINS; ++i) data[2 + i] = products[i] + sums[i];
}

// About `count` aligned loads from the nearest cache.
extern "C" void loads(long count, const volatile V* data) {
  for (; count > 0; count -= 16) {
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) V loaded = data[i];
  }
}
