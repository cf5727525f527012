// The ends of W rows at once, turned so that each vector holds one column and each lane one row.
constexpr int GROUP = W < 4 ? W : 4;  // columns that are turned together

// Lane i is lane source[i] of `a` and `b` laid end to end.
INLINE V pick(V a, V b, Lanes source) {
#if defined(__clang__)
  V v;
#pragma unroll
  for (int i = 0; i < W; ++i) v[i] = source[i] < W ? a[source[i]] : b[source[i] - W];
  return v;
#else
  return __builtin_shuffle(a, b, source);
#endif
}

// GROUP cells of each of N rows, one row after another. They start at lane FIRST of `p`.
template <int N, int FIRST, long PITCH>
INLINE V rows_together(const T* p) {
  if constexpr (N == 1) {
    return load(p);
  } else {
    constexpr int HALF = N / 2 * GROUP, FROM = N == 2 ? FIRST : 0;
    const Lanes i = iota() % (2 * HALF);
    return pick(rows_together<N / 2, FIRST, PITCH>(p),
                rows_together<N / 2, FIRST, PITCH>(p + N / 2 * PITCH),
                i < HALF ? i + FROM : i - HALF + FROM + W);
  }
}

// It reads W rows, however few are wanted.
template <long FIRST, long PITCH>
INLINE void load_columns(const T* p, V (&columns)[GROUP]) {
  constexpr int LANE = (FIRST % W + W) % W, ROWS_EACH = W / GROUP;
  V v[GROUP];
#pragma GCC unroll 4
  for (int k = 0; k < GROUP; ++k)
    columns[k] = rows_together<ROWS_EACH, LANE, PITCH>(p + FIRST - LANE + k * ROWS_EACH * PITCH);
#pragma GCC unroll 2
  for (int round = 1; round < GROUP; round *= 2) {
#pragma GCC unroll 4
    for (int k = 0; k < GROUP; ++k) {
      const int pair = k % (GROUP / 2) * 2;
      v[k] = pick(columns[pair], columns[pair + 1], 2 * iota() + k / (GROUP / 2));
    }
#pragma GCC unroll 4
    for (int k = 0; k < GROUP; ++k) columns[k] = v[k];
  }
}

// Up to GROUP neighbouring columns.
template <long PITCH, int K>
INLINE void store_columns(T* p, const V (&columns)[K], int rows) {
  constexpr int N = K == 3 ? 4 : K;
  V v[N], next[N];
#pragma GCC unroll 4
  for (int k = 0; k < N; ++k) v[k] = columns[k < K ? k : 0];
#pragma GCC unroll 2
  for (int round = 1; round < N; round *= 2) {
#pragma GCC unroll 4
    for (int k = 0; k < N; ++k)
      next[k] = pick(v[k / 2], v[k / 2 + N / 2], iota() / 2 + iota() % 2 * W + k % 2 * (W / 2));
#pragma GCC unroll 4
    for (int k = 0; k < N; ++k) v[k] = next[k];
  }
  const T* cells = (const T*)v;
  asm("" : "+r"(cells) : "m"(v));  // so that lanes are copied through memory, not extracted
#pragma GCC unroll 4
  for (int row = 0; row < rows; ++row) __builtin_memcpy(p + row * PITCH, cells + row * N, K * sizeof(T));
}
