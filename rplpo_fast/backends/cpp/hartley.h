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

// c = a b, for a of ROWS x INNER and b of INNER x COLUMNS, whose rows lie A, B and C apart.
template <int ROWS, int INNER, int COLUMNS, long A, long B, long C>
__attribute__((noinline)) static void multiply(const Worker& w, const T* a, const T* b, T* c) {
  constexpr int BLOCK = ROWS < 8 ? ROWS : 8, BLOCKS = (ROWS + BLOCK - 1) / BLOCK;
  for (long block = w.begin(BLOCKS); block < w.end(BLOCKS); ++block) {
    const long fresh = block * BLOCK, row = fresh + BLOCK > ROWS ? ROWS - BLOCK : fresh;
    for (long column = 0; column < COLUMNS; column += W) {
      V sums[BLOCK] = {};
      for (long k = 0; k < INNER; ++k) {
#pragma GCC unroll 8
        for (int r = 0; r < BLOCK; ++r) sums[r] += a[(row + r) * A + k] * load(b + k * B + column);
      }
#pragma GCC unroll 8
      for (int r = 0; r < BLOCK; ++r)
        if (row + r >= fresh) store(c + (row + r) * C + column, sums[r]);
    }
  }
}
