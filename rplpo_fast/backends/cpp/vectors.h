// Vectors of T for GCC and Clang on any processor. The generator defines T, LIBM, AVX512 and AVX
// first. Next to nothing is included, so that kernels compile quickly.
#include <limits.h>

#define INLINE static inline __attribute__((always_inline))
#if defined(__AVX512F__)
constexpr int BYTES = 64;
#elif defined(__AVX__)
constexpr int BYTES = 32;
#else
constexpr int BYTES = 16;
#endif
constexpr int W = BYTES / sizeof(T);  // lanes
typedef T V __attribute__((vector_size(BYTES)));
typedef T Unaligned __attribute__((vector_size(BYTES), aligned(sizeof(T)), may_alias));
typedef decltype(V{} < V{}) Lanes;

INLINE V splat(T x) { return x - V{}; }
// A constant, since a loop would be unrolled anew wherever it was inlined.
template <typename Vector, int... I> constexpr Vector ascending() {
  if constexpr (sizeof...(I) < W) return ascending<Vector, I..., sizeof...(I)>();
  else return Vector{I...};
}
INLINE Lanes iota() {
  constexpr Lanes lanes = ascending<Lanes>();
  return lanes;
}
INLINE V counting(long first) {
  constexpr V lanes = ascending<V>();
  return lanes + T(first);
}

// Scratch rows have room for a whole vector past their end. Callers' rows take a lane count.
INLINE V load(const T* p) { return *(const Unaligned*)p; }
INLINE void store(T* p, V v) { *(Unaligned*)p = v; }
#if defined(__AVX512F__)
INLINE V load_some(const T* p, int lanes) {
  return AVX512(loadup)(p, V{}, (1u << lanes) - 1);
}
INLINE void store_some(T* p, V v, int lanes) { AVX512(storeup)(p, v, (1u << lanes) - 1); }
#else
INLINE V load_some(const T* p, int lanes) {
#if defined(__AVX__)
  return AVX(maskload)((const V*)p, iota() < lanes);
#else
  V v{};
  for (int i = 0; i < lanes; ++i) v[i] = p[i];
  return v;
#endif
}
// By halves, because AVX's masked store is slow on AMD's processors.
template <int N = W / 2, typename Whole>
INLINE void store_some(T* p, Whole v, int lanes) {
  typedef T Half __attribute__((vector_size(N * sizeof(T))));
  Half halves[2];
  __builtin_memcpy(halves, &v, sizeof v);
  if (lanes & N) __builtin_memcpy(p, halves, sizeof(Half)), p += N, halves[0] = halves[1];
  if constexpr (N > 1) store_some<N / 2>(p, halves[0], lanes);
}
#endif
INLINE V load(const T* p, int lanes) { return lanes >= W ? load(p) : load_some(p, lanes); }
INLINE void store(T* p, V v, int lanes) { lanes >= W ? store(p, v) : store_some(p, v, lanes); }
INLINE int clamp_lanes(long lanes) { return lanes < 0 ? 0 : lanes < W ? lanes : W; }

// The vector K cells on from the aligned one at `p`. Only AVX-512 does this in one shuffle.
template <int K>
INLINE V load_shifted(const T* p) {
#if defined(__AVX512F__) && !defined(__clang__)
  constexpr int BELOW = K < 0 ? -W : 0;
  if (-W < K && K < W)
    return __builtin_shuffle(load(p + BELOW), load(p + BELOW + W), iota() + (K - BELOW));
#endif
  return load(p + K);
}

// `into`, with lane source[i] of `from` in each lane i where `take` holds.
INLINE V insert(V into, V from, Lanes take, Lanes source) {
#if defined(__clang__)
#pragma unroll
  for (int i = 0; i < W; ++i) into[i] = take[i] ? from[source[i]] : into[i];
  return into;
#else
  return __builtin_shuffle(into, from, take ? source + W : iota());
#endif
}

// Arrays whose F fields lie on the last axis.
template <int F>
INLINE V load_field(const T* p, int field, int lanes) {
  const Lanes element = iota() * F + field;
  V v{};
#pragma GCC unroll 8
  for (int k = 0; k < F; ++k)
    v = insert(v, load(p + k * W, clamp_lanes(lanes * F - k * W)), element / W == k, element % W);
  return v;
}
template <int F>
INLINE void store_fields(T* p, const V (&fields)[F], int lanes) {
#pragma GCC unroll 8
  for (int k = 0; k < F; ++k) {
    const Lanes element = iota() + k * W;
    V v{};
#pragma GCC unroll 8
    for (int f = 0; f < F; ++f) v = insert(v, fields[f], element % F == f, element / F);
    store(p + k * W, v, clamp_lanes(lanes * F - k * W));
  }
}

// glibc has vector forms of these, but declares them only under -ffast-math.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define GLIBC __GLIBC_MINOR__
#else
#define GLIBC 0
#endif
#define VECTORISED __attribute__((const, simd("notinbranch")))
#define LANEWISE(call)                               \
  alignas(BYTES) T x[W], y[W], out[W];               \
  store(x, a), store(y, b);                          \
  _Pragma("omp simd simdlen(W)") for (int i = 0; i < W; ++i) out[i] = call; \
  return load(out);
#define FUNCTION_OF_1(name, attributes)                             \
  extern "C" T LIBM(name)(T) noexcept attributes;                   \
  INLINE double name##_of(double a) { return __builtin_##name(a); } \
  INLINE V name##_of(V a, V b = V{}) { LANEWISE(LIBM(name)(x[i])) }
#define FUNCTION_OF_2(name, attributes)                                          \
  extern "C" T LIBM(name)(T, T) noexcept attributes;                             \
  INLINE double name##_of(double a, double b) { return __builtin_##name(a, b); } \
  INLINE V name##_of(V a, V b) { LANEWISE(LIBM(name)(x[i], y[i])) }
INLINE double sqrt_of(double a) { return __builtin_sqrt(a); }
INLINE V sqrt_of(V a, V b = V{}) { LANEWISE(LIBM(__builtin_sqrt)(x[i])) }
INLINE double abs_of(double a) { return __builtin_fabs(a); }
INLINE V abs_of(V a) { return (V)((Lanes)a & ~(Lanes)splat(-0.0)); }

template <typename A, typename B>
INLINE auto larger_of(A a, B b) { return a > b ? a : b; }
template <typename A, typename B>
INLINE auto smaller_of(A a, B b) { return a < b ? a : b; }
// On vectors GCC would compare and then blend.
#if defined(__AVX512F__) && !defined(__clang__)
INLINE V larger_of(V a, V b) { return AVX512(maxp)(a, b, a, -1, 4); }
INLINE V smaller_of(V a, V b) { return AVX512(minp)(a, b, a, -1, 4); }
#elif defined(__AVX__) && !defined(__clang__)
INLINE V larger_of(V a, V b) { return AVX(max)(a, b); }
INLINE V smaller_of(V a, V b) { return AVX(min)(a, b); }
#endif

// N lanes of Real, joined by halves.
template <typename Real, int N, typename Whole, typename Join>
INLINE Real across_lanes(const Whole& lanes, Join join) {
  if constexpr (N == 2) {
    return join(lanes[0], lanes[1]);
  } else {
    typedef Real Half __attribute__((vector_size(N / 2 * sizeof(Real))));
    Half halves[2];
    __builtin_memcpy(halves, &lanes, sizeof halves);
    return across_lanes<Real, N / 2>(join(halves[0], halves[1]), join);
  }
}

// A sum, lane by lane. Sums move to float64 before T's rounding can build up.
struct Sum {
  typedef double Wide __attribute__((vector_size(W * sizeof(double))));
  V recent{};
  Wide earlier{};

  __attribute__((always_inline)) void take(V v, int lanes) {
    recent += lanes >= W ? v : iota() < lanes ? v : V{};
  }
  __attribute__((always_inline)) void flush() {
#if __GNUC__ >= 9 || defined(__clang__)
    earlier += __builtin_convertvector(recent, Wide);
#else
    Wide widened{};
#pragma GCC unroll 16
    for (int i = 0; i < W; ++i) widened[i] = recent[i];
    earlier += widened;
#endif
    recent = V{};
  }
  __attribute__((always_inline)) void finish(double& total) {
    flush();
    total += across_lanes<double, W>(earlier, [](auto a, auto b) { return a + b; });
  }
};
constexpr long FLUSH_EVERY = 64;  // vectors

// The largest finite size. Infinity becomes NaN, which no comparison lets in.
struct Peak {
  V largest{};

  __attribute__((always_inline)) void take(V v, int lanes) {
    v = abs_of(v * 0 + v);
    v = lanes >= W ? v : iota() < lanes ? v : V{};
    largest = larger_of(v, largest);
  }
  __attribute__((always_inline)) void finish(double& total) {
    const auto larger = [](auto a, auto b) { return a > b ? a : b; };
    total = larger(double(across_lanes<T, W>(largest, larger)), total);
  }
};
