// Moving numbers between lanes. It follows vectors.h.
#define UNROLLED _Pragma("GCC unroll 32")
constexpr long LINE = 64 / sizeof(T), QUAD = 16 / sizeof(T);  // shuffles are quickest in a QUAD

// Lane i of the result is lane INDEX(i, HALF) of a followed by b.
template <int (*INDEX)(int, int), int HALF, int... I> INLINE V shuffle(V a, V b) {
  constexpr int NEXT = sizeof...(I);
  if constexpr (NEXT < W) return shuffle<INDEX, HALF, I..., INDEX(NEXT, HALF)>(a, b);
#if defined(__clang__)
  else return __builtin_shufflevector(a, b, I...);
#else
  else return __builtin_shuffle(a, b, Lanes{I...});
#endif
}
template <int RUN = 1, int BLOCK = QUAD> constexpr int zip(int i, int half) {
  return i / RUN % 2 * W + i - i % BLOCK + half * BLOCK / 2 + i % BLOCK / RUN / 2 * RUN + i % RUN;
}

template <int RUN, int BLOCK, int DONE = RUN> INLINE void transpose(V (&v)[W]) {
  if constexpr (DONE < BLOCK) {
    V old[W];
    UNROLLED for (int i = 0; i < W; ++i) old[i] = v[i];
    UNROLLED for (int i = 0; i < W; ++i) {
      const V a = old[zip<RUN, BLOCK>(i, 0) % W], b = old[zip<RUN, BLOCK>(i, 1) % W];
      v[i] = i / RUN % 2 ? shuffle<zip<RUN, BLOCK>, 1>(a, b) : shuffle<zip<RUN, BLOCK>, 0>(a, b);
    }
    transpose<RUN, BLOCK, 2 * DONE>(v);
  }
}
INLINE void transpose(V (&v)[W]) { transpose<1, QUAD>(v), transpose<QUAD, W>(v); }
