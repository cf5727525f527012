// The discrete Hartley transform along one axis, as a matrix product.
template <int N>
struct Hartley {
  static constexpr int PITCH = (N + W - 1) / W * W;
  alignas(BYTES) T matrix[N * PITCH] = {};
  Hartley() {
    for (int i = 0; i < N; ++i)
      for (int j = 0; j < N; ++j) {
        const double angle = 6.283185307179586 * (i * j % N) / N;
        matrix[i * PITCH + j] = cos_of(angle) + sin_of(angle);
      }
  }
};
template <int N>
static const Hartley<N> hartley;

// Rows `begin` to `end` of c = a b, for a of HEIGHT x INNER and b of INNER x COLUMNS, whose rows
// lie A, B and C apart.
template <int HEIGHT, int INNER, int COLUMNS, long A, long B, long C>
__attribute__((noinline)) static void multiply(const T* a, const T* b, T* c, long begin, long end) {
  constexpr int BLOCK = HEIGHT < 8 ? HEIGHT : 8;
  for (long fresh = begin; fresh < end; fresh += BLOCK) {
    const long row = smaller(fresh, HEIGHT - BLOCK);
    for (long column = 0; column < COLUMNS; column += W) {
      V sums[BLOCK] = {};
      for (long k = 0; k < INNER; ++k) {
#pragma GCC unroll 8
        for (int r = 0; r < BLOCK; ++r) sums[r] += a[(row + r) * A + k] * load(b + k * B + column);
      }
#pragma GCC unroll 8
      for (int r = 0; r < BLOCK; ++r)
        if (row + r >= fresh && row + r < end) store(c + (row + r) * C + column, sums[r]);
    }
  }
}
