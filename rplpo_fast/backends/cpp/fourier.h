// The Fourier transform of one real field. It follows shuffles.h, and spectrum.py instantiates it.
// Each lane of a vector holds a line of its own, so butterflies never shuffle. None is written for
// the inverse, which is the forward transform between two swaps of real and imaginary parts.
#define ROLLED _Pragma("GCC unroll 1")
#define LAMBDA(...) [&](__VA_ARGS__) __attribute__((always_inline))
#define METHOD __attribute__((always_inline))
// Early scheduling, which suits stencils, makes butterflies spill.
#define APART __attribute__((noinline, optimize("no-schedule-insns")))

namespace { namespace fourier {
constexpr long DENSEST = 61, STACK_BYTES = 1 << 18;  // as in spectrum.py
constexpr long count(long cells, long each) { return (cells + each - 1) / each; }

// It is copied part by part. GCC copies a plain struct in half vectors, and whole loads then stall.
template <typename Part> struct Complex {
  Part re, im;
  Complex() = default;
  METHOD constexpr Complex(Part re, Part im) : re(re), im(im) {}
  METHOD constexpr Complex(const Complex& z) : re(z.re), im(z.im) {}
  METHOD constexpr Complex& operator=(const Complex& z) { return re = z.re, im = z.im, *this; }
};
typedef Complex<V> C;
INLINE C operator+(C a, C b) { return {a.re + b.re, a.im + b.im}; }
INLINE C operator-(C a, C b) { return {a.re - b.re, a.im - b.im}; }
INLINE C operator*(C a, T b) { return {a.re * b, a.im * b}; }
template <typename Part> INLINE C operator*(C a, Complex<Part> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
INLINE C conjugate(C z, bool wanted = true) { return {z.re, wanted ? -z.im : z.im}; }
INLINE C swapped(C z) { return {z.im, z.re}; }
INLINE C where(Lanes mask, C a, C b) { return {mask ? a.re : b.re, mask ? a.im : b.im}; }
INLINE void set_lane(C& z, int lane, Complex<T> to) { z.re[lane] = to.re, z.im[lane] = to.im; }

// exp(-2 pi i k / n), by series so that any compiler can fold it, and exact at quarter turns.
constexpr Complex<T> root(long k, long n) {
  const long quarters = (8 * (k % n) + n) / (2 * n);
  const double x = 1.5707963267948966 * (4 * (k % n) - quarters * n) / n;
  double cos = 1, sinc = 1;
  for (int i = 16; i > 0; i -= 2)
    cos = 1 - x * x / (i * (i - 1)) * cos, sinc = 1 - x * x / (i * (i + 1)) * sinc;
  const T turned[] = {T(cos), T(-x * sinc), T(-cos), T(x * sinc)};
  return {turned[quarters % 4], turned[(quarters + 1) % 4]};
}
template <int R> struct Roots {
  Complex<T> at[R / 2 + 1][R / 2 + 1] = {};
  constexpr Roots() {
    for (int i = 0; i <= R / 2; ++i)
      for (int j = 0; j <= R / 2; ++j) at[i][j] = root(i * j, R);
  }
};
template <int R> static constexpr Roots<R> ROOTS{};

constexpr long least_factor(long n, long p = 2) {
  return p > DENSEST ? n : n % p ? least_factor(n, p + 1) : p;
}
constexpr bool is_smooth(long n) {
  return n <= DENSEST || (least_factor(n) < n && is_smooth(n / least_factor(n)));
}
// The first stage, which has no twiddles, gets the largest radix.
constexpr long last_radix(long n, long r = 10) {
  return n <= 16 ? n : r == 1 ? least_factor(n) : n % r || r * r > n ? last_radix(n, r - 1) : r;
}

// A transform in registers. It reads every source(j) before it calls sink(k, value).
template <int R, typename Source, typename Sink> INLINE void butterfly(Source source, Sink sink) {
  constexpr int A = R > 8 && R % 4 == 0 ? 4 : least_factor(R), B = R / A;
  if constexpr (R == 2) {
    const C a = source(0), b = source(1);
    sink(0, a + b), sink(1, a - b);
  } else if constexpr (B == 1) {  // one, or an odd prime
    const C first = source(0);
    C sums[R / 2 + 1], gaps[R / 2 + 1], total = first;
    UNROLLED for (int j = 1; j <= R / 2; ++j) {
      const C a = source(j), b = source(R - j);
      sums[j] = a + b, gaps[j] = a - b, total = total + sums[j];
    }
    sink(0, total);
    const auto finish = LAMBDA(int k) {
      const Complex<T>* const w = ROOTS<R>.at[k];
      C even = first + sums[1] * w[1].re, odd = gaps[1] * w[1].im;
      UNROLLED for (int j = 2; j <= R / 2; ++j)
        even = even + sums[j] * w[j].re, odd = odd + gaps[j] * w[j].im;
      sink(k, even + C{-odd.im, odd.re}), sink(R - k, even + C{odd.im, -odd.re});
    };
    if constexpr (R > 7) ROLLED for (int k = 1; k <= R / 2; ++k) finish(k);
    else UNROLLED for (int k = 1; k <= R / 2; ++k) finish(k);
  } else {
    constexpr bool COPRIME = B % A;  // Good and Thomas's order then needs no twiddles
    C z[A][B];
    UNROLLED for (int a = 0; a < A; ++a)
      butterfly<B>(LAMBDA(int b) { return source((a * (COPRIME ? B : 1) + b * A) % R); },
                   LAMBDA(int b, C value) { z[a][b] = value; });
    UNROLLED for (int b = 0; b < B; ++b) {
      const auto twiddled = LAMBDA(int a) {
        const C v = z[a][b];
        if (COPRIME || a * b == 0) return v;
        if (4 * a * b == R) return C{v.im, -v.re};
        if (8 * a * b == R) return C{v.re + v.im, v.im - v.re} * ROOTS<R>.at[a][b].re;
        if (8 * a * b == 3 * R) return C{v.re - v.im, v.im + v.re} * ROOTS<R>.at[a][b].re;
        return v * ROOTS<R>.at[a][b];
      };
      butterfly<A>(twiddled, LAMBDA(int a, C value) {
        sink(COPRIME ? (a * B * B + b * (R * R + 1 - B * B)) % R : a * B + b, value);
      });
    }
  }
}

// A transform of any length, likewise, through ROOM temporaries: decimation in time.
template <long N, bool SMOOTH = is_smooth(N), long R = last_radix(N)> struct Transform {
  static constexpr long ROOM = N, M = N / R;
  Transform<M> inner;
  Complex<T> twiddles[N];
  Transform() { for (long i = 0; i < N; ++i) twiddles[i] = root(i / R * (i % R), N); }

  template <typename Source, typename Sink> METHOD void run(Source source, Sink sink, C* z) const {
    ROLLED for (long r = 0; r < R; ++r)
      inner.run(LAMBDA(long j) { return source(j * R + r); },
                LAMBDA(long k, C value) { z[r * M + k] = value; }, z + r * M);
    ROLLED for (long k = 0; k < M; ++k)
      butterfly<R>(LAMBDA(long r) { return r ? z[r * M + k] * twiddles[k * R + r] : z[k]; },
                   LAMBDA(long r, C value) { sink(r * M + k, value); });
  }
};
template <long N> struct Transform<N, true, N> {
  static constexpr long ROOM = N;
  template <typename Source, typename Sink> METHOD void run(Source source, Sink sink, C*) const {
    butterfly<N>(source, sink);
  }
};
template <long STEP = 1, long N> APART static void in_place(const Transform<N>& t, C* z, C* room) {
  t.run(LAMBDA(long j) { return z[j * STEP]; }, LAMBDA(long k, C v) { z[k * STEP] = v; }, room);
}

// A length with a prime factor above DENSEST, as Bluestein's convolution with a chirp.
template <long N, long R> struct Transform<N, false, R> {
  static constexpr long UNIT = 1L << (62 - __builtin_clzl(N)), L = count(2 * N, UNIT) * UNIT;
  static constexpr long ROOM = 2 * L;
  Transform<L> padded;
  Complex<T> chirp[N], kernel[L];
  Transform() {
    C* const z = new C[ROOM]();
    for (long j = 0; j < N; ++j) {
      chirp[j] = root(j * j, 2 * N);
      z[j] = z[(L - j) % L] = C{splat(chirp[j].re), splat(-chirp[j].im)};
    }
    in_place(padded, z, z + L);
    for (long k = 0; k < L; ++k) kernel[k] = {z[k].re[0] / L, z[k].im[0] / L};
    delete[] z;
  }

  template <typename Source, typename Sink> METHOD void run(Source source, Sink sink, C* z) const {
    for (long j = 0; j < L; ++j) z[j] = j < N ? source(j) * chirp[j] : C{};
    in_place(padded, z, z + L);
    for (long k = 0; k < L; ++k) z[k] = swapped(z[k] * kernel[k]);
    in_place(padded, z, z + L);
    for (long k = 0; k < N; ++k) sink(k, swapped(z[k]) * chirp[k]);
  }
};

// Unzipping within each QUAD leaves pair `unzipped(i)` in lane i.
constexpr int unzip(int i, int half) {
  return i * 2 / QUAD % 2 * W + i - i % QUAD + i * 2 % QUAD + half;
}
constexpr int unzipped(int i) { return unzip(i, 0) / 2; }
constexpr int neighbour(int i, int) { return i ^ 1; }

// The workspace: PLANES x ROWS x COLUMNS complex numbers, in strips of W columns. If PAIRED, each
// is two neighbouring cells. If FOLDED, the rows are pieces of one line (the four-step method).
template <long PLANES, long ROWS, long COLUMNS, bool PAIRED, bool FOLDED> struct Strips {
  static constexpr long COUNT = count(COLUMNS, W), GROUPS = count(PLANES * ROWS, W);
  static constexpr long PLANE = (ROWS + 1) | 1, STRIP = PLANES * PLANE | 1;  // odd, for the cache
  static constexpr long MATCHED = PLANES * ROWS - (2 - PLANES % 2) * (2 - ROWS % 2);
  Transform<ROWS> down;
  Transform<COLUMNS> along;
  long order[GROUPS * W];  // MATCHED rows beside their opposites, then those that are their own
  C twiddles[FOLDED ? COUNT * ROWS : 1];

  static constexpr int column(int lane) { return PAIRED ? unzipped(lane) : lane; }
  Strips() {
    for (long& row : order) row = ROWS;  // a spare one
    for (long i = 0, matched = 0, alone = MATCHED; i < PLANES; ++i)
      for (long j = 0; j < ROWS; ++j) {
        const long row = i * PLANE + j, other = (PLANES - i) % PLANES * PLANE + (ROWS - j) % ROWS;
        if (row < other) order[matched++] = row, order[matched++] = other;
        if (row == other) order[alone++] = row;
      }
    for (long i = 0; FOLDED && i < COUNT * ROWS; ++i)
      for (int l = 0; l < W; ++l)
        set_lane(twiddles[i], l, root(i % ROWS * (i / ROWS * W + column(l)), ROWS * COLUMNS));
  }
  METHOD C twiddled(C z, long strip, long k) const {
    return FOLDED ? z * twiddles[strip * ROWS + k] : z;
  }

  // Transforms a group of W rows into `line`, a row in each lane, or BACK from there.
  template <bool BACK> METHOD void turn(C* grid, long group, C* line, C* room) const {
    if (BACK) in_place(along, line, room);
    V* rows[W];
    UNROLLED for (int l = 0; l < W; ++l) rows[l] = (V*)(grid + order[group * W + l]);
    ROLLED for (long strip = 0; strip < COUNT; ++strip)
      UNROLLED for (int part = 0; part < 2; ++part) {
        V v[W], *const columns = (V*)(line + strip * W) + part;
        const long at = 2 * strip * STRIP + part;
        UNROLLED for (int l = 0; l < W; ++l) v[l] = BACK ? columns[2 * column(l)] : rows[l][at];
        transpose(v);
        UNROLLED for (int l = 0; l < W; ++l) (BACK ? rows[l][at] : columns[2 * column(l)]) = v[l];
      }
    if (!BACK) in_place(along, line, room);
  }
};

// Defines a pass over a range of items by what it does to one. ROOM that is too much for the stack
// lies after the strips, in a place for each item, so that threads share none.
#define PASS(name, ITEMS, ROOM)                                                                 \
  static constexpr long name##_items = ITEMS;                                                   \
  template <bool INVERSE>                                                                       \
  APART void name(T* field, T* re, T* im, T* workspace, long begin, long end) const {           \
    constexpr long SPILL = (ROOM) * sizeof(C) < STACK_BYTES ? 0 : ROOM;                         \
    static_assert((S::COUNT * S::STRIP + (ITEMS) * SPILL) * 2 * W <= WORKSPACE);                \
    C stack[SPILL ? 1 : ROOM], *const grid = (C*)workspace;                                     \
    C* const room = SPILL ? grid + S::COUNT * S::STRIP + begin * SPILL : stack;                 \
    for (long item = begin; item < end; ++item) name<INVERSE>(field, re, im, grid, item, room); \
  }                                                                                             \
  template <bool INVERSE>                                                                       \
  METHOD void name(T* field, T* re, T* im, C* grid, long item, C* room) const

// A field of PLANES x ROWS x WIDTH cells. Its spectrum lies in blocks of HEIGHT modes of LINE rows,
// the last block narrower. Paired cells are untangled at the end, by each mode and its opposite.
template <long PLANES, long ROWS, long WIDTH, long PLANE_STRIDE, long ROW_STRIDE, bool FOLDED,
          long WORKSPACE>
struct Direct {
  static constexpr bool PAIRED = WIDTH % 2 == 0;
  static constexpr long M = WIDTH >> PAIRED, HALF = (M + 1) / 2, LENGTH = count(M, W) * W + 1;
  static constexpr long LANES = PLANES * ROWS, HEIGHT = WIDTH / 2 + 1, FOLDS = FOLDED ? ROWS : 1;
  typedef Strips<PLANES, ROWS, M, PAIRED, FOLDED> S;
  S strips;
  Transform<PLANES> across;
  C untanglers[count(FOLDS, W)][HALF];  // -i / 2 times the root of each mode

  Direct() {
    for (long lane = 0; PAIRED && lane < count(FOLDS, W) * W; ++lane)
      for (long k = 0; k < HALF; ++k) {
        const Complex<T> w = root(k * FOLDS + FOLDED * strips.order[lane], FOLDS * WIDTH);
        set_lane(untanglers[lane / W][k], lane % W, {w.im / 2, -w.re / 2});
      }
  }

  PASS(columns, PLANES * S::COUNT, Transform<ROWS>::ROOM) {
    const long plane = item / S::COUNT, strip = item % S::COUNT, first = strip * W << PAIRED;
    const long left = M % W == 0 ? 2 * W : FOLDED ? WIDTH - first : count(WIDTH - first, W) * W;
    T* const cells = field + plane * PLANE_STRIDE + first;
    C* const z = grid + strip * S::STRIP + plane * S::PLANE;
    const auto read = LAMBDA(long j) {
      const V a = load(cells + j * ROW_STRIDE), b = load(cells + j * ROW_STRIDE + (left > W) * W);
      return PAIRED ? C{shuffle<unzip, 0>(a, b), shuffle<unzip, 1>(a, b)} : C{a, V{}};
    };
    const auto write = LAMBDA(long j, C v) {
      T* const row = cells + j * ROW_STRIDE;
      store(row, PAIRED ? shuffle<zip<>, 0>(v.im, v.re) : v.im, left);
      if (PAIRED && left > W) store(row + W, shuffle<zip<>, 1>(v.im, v.re), left - W);
    };
    const auto twiddled = LAMBDA(long k) { return strips.twiddled(z[k], strip, k); };
    if constexpr (!INVERSE) {
      strips.down.run(read, LAMBDA(long k, C v) { z[k] = strips.twiddled(v, strip, k); }, room);
    } else if constexpr (M % W == 0) {
      strips.down.run(twiddled, write, room);
    } else {  // keeps branches out of the butterflies
      strips.down.run(twiddled, LAMBDA(long j, C v) { z[j] = v; }, room);
      for (long j = 0; j < ROWS; ++j) write(j, z[j]);
    }
  }

  PASS(planes, ROWS * S::COUNT, Transform<PLANES>::ROOM) {
    in_place<S::PLANE>(across, grid + item / ROWS * S::STRIP + item % ROWS, room);
  }

  // Mode k is opposite to M - k, or in a folded line to M - 1 - k in every row but mode zero's.
  PASS(rows, S::GROUPS, LENGTH + Transform<M>::ROOM) {
    const long first = item * W, block = first / LINE * LINE, start = block * HEIGHT + first % LINE;
    const long step = LANES % LINE && LANES - block < LINE ? LANES % LINE : LINE;
    const int lanes = LANES % W ? clamp_lanes(LANES - first) : W, matched = S::MATCHED - first;
    const Lanes alone = iota() >= matched, zero = iota() == matched;
    const C* const w = untanglers[FOLDED * item];
    C* const z = room;
    const auto by_row = LAMBDA(C v, C folded) { return FOLDED ? where(zero, v, folded) : v; };
    const auto opposite = LAMBDA(C v) {
      const C other{shuffle<neighbour, 0>(v.re, v.re), shuffle<neighbour, 0>(v.im, v.im)};
      return conjugate(where(alone, v, other));
    };
    if constexpr (INVERSE) {
      const auto read = LAMBDA(long k) {
        return C{load(re + start + k * step, lanes), load(im + start + k * step, lanes)};
      };
      C previous{};
      for (long k = 0; k < HALF; ++k) {
        const C low = read(k << PAIRED), high = PAIRED ? read(2 * k + 1) : C{};
        const C even = low + high, odd = (low - high) * conjugate(w[k]) * T(2);
        const C mirror = opposite(PAIRED ? even - odd : low);
        z[k] = swapped(PAIRED ? even + odd : low), z[M - k] = swapped(by_row(mirror, previous));
        previous = mirror;
      }
      if (M % 2 == 0) z[HALF] = swapped(by_row(read(M) * T(2), previous));
      strips.template turn<true>(grid, item, z, z + LENGTH);
    } else {
      const auto write = LAMBDA(long k, C v) {
        store(re + start + k * step, v.re, lanes), store(im + start + k * step, v.im, lanes);
      };
      strips.template turn<false>(grid, item, z, z + LENGTH);
      z[M] = z[0];
      for (long k = 0; k < HALF; ++k) {
        const C mirror = opposite(by_row(z[M - k], z[M - 1 - k]));
        const C even = (z[k] + mirror) * T(0.5), odd = (z[k] - mirror) * w[k];
        PAIRED ? write(2 * k, even + odd), write(2 * k + 1, even - odd) : write(k, even);
      }
      if (M % 2 == 0) write(M, by_row(z[HALF], C{}));
      for (long i = LANES * HEIGHT; item == S::GROUPS - 1 && i % LINE; ++i) re[i] = im[i] = 0;
    }
  }
};

// A transform of the first L lanes of each vector, in Stockham's order. Runs of DONE are finished.
template <int L, int DONE = 1> struct Across {
  static constexpr int R = least_factor(L / DONE), RUN = DONE * R;
  C twiddles[R];
  Across<L, RUN> next;
  Across() {
    for (int j = 0; j < R; ++j)
      for (int l = 0; l < W; ++l) set_lane(twiddles[j], l, root(j * l, RUN));
  }
  static constexpr int tap(int l, int j) { return (l / RUN * DONE + j * L / R + l % DONE) % W; }
  template <int J> METHOD C terms(C z) const {
    const C v{shuffle<tap, J>(z.re, z.re), shuffle<tap, J>(z.im, z.im)}, w = twiddles[J];
    if constexpr (J == 0) {
      return v;
    } else {
      const C rest = terms<J - 1>(z), sum{rest.re + v.re * w.re, rest.im + v.im * w.re};
      return RUN == 2 ? sum : C{sum.re - v.im * w.im, sum.im + v.re * w.im};
    }
  }
  // Stage by stage, so that the vectors hide each other's latency.
  template <long N> METHOD void run(C (&z)[N]) const {
    UNROLLED for (long k = 0; k < N; ++k) z[k] = terms<R - 1>(z[k]);
    next.run(z);
  }
};
template <int L> struct Across<L, L> {
  METHOD void run(C*) const {}
};

// A line that is too short to fill the lanes of a transposed strip: PAIRS pairs of rows of L cells.
// Entry k * L + l of its spectrum is mode k + 2 * PAIRS * l, for k up to PAIRS.
template <long PAIRS, int L> struct Short {
  static_assert(L <= W);
  Transform<PAIRS> down;
  Across<L> across;
  Complex<T> untanglers[PAIRS / 2 + 1];
  C twiddles[2][PAIRS + 1];  // the forward ones are halved

  Short() {
    for (long k = 0; k <= PAIRS / 2; ++k) untanglers[k] = root(2 * k + PAIRS, 4 * PAIRS);
    for (long k = 0; k <= PAIRS; ++k) {
      for (int l = 0; l < W; ++l) set_lane(twiddles[1][k], l, root(k * l, 2 * PAIRS * L));
      twiddles[0][k] = twiddles[1][k] * T(0.5);
    }
  }

  // Between the transform of paired rows and that of the real rows. Each way doubles.
  METHOD void untangle(C* z, T way) const {
    UNROLLED for (long k = 0; 2 * k < PAIRS; ++k) {
      const Complex<T> w{untanglers[k].re, way * untanglers[k].im};
      const C mirror = conjugate(z[PAIRS - k]), even = z[k] + mirror, gap = z[k] - mirror;
      const C odd = k ? gap * w : C{way * gap.im, -way * gap.re};
      z[k] = even + odd, z[PAIRS - k] = conjugate(even - odd);
    }
    if (PAIRS % 2 == 0) z[PAIRS / 2] = conjugate(z[PAIRS / 2]) * T(2);
  }
  // The first and last rows hold each mode and its opposite, which must be exact conjugates.
  static constexpr int opposite(int lane, int last) { return (W * L - lane - last) % L; }
  template <int LAST> INLINE C symmetric(C v) {
    const C other{shuffle<opposite, LAST>(v.re, v.re), shuffle<opposite, LAST>(v.im, v.im)};
    return (v + conjugate(other)) * T(0.5);
  }

  static constexpr long line_items = 1;
  template <bool INVERSE> APART void line(T* field, T* re, T* im, T*, long, long) const {
    C z[PAIRS + 1], room[PAIRS];
    if constexpr (INVERSE) {
      UNROLLED for (long k = 0; k <= PAIRS; ++k) z[k] = {load(im + k * L), load(re + k * L)};
      across.run(z);
      UNROLLED for (long k = 0; k <= PAIRS; ++k) z[k] = swapped(z[k] * twiddles[1][k]);
      z[0].im = z[PAIRS].im = V{};
      untangle(z, -1);
      const auto write = LAMBDA(long j, C v) {
        store(field + 2 * j * L, v.im, L), store(field + (2 * j + 1) * L, v.re, L);
      };
      down.run(LAMBDA(long k) { return swapped(z[k]); }, write, room);
    } else {
      const auto read = LAMBDA(long j) {
        return C{load(field + 2 * j * L), load(field + (2 * j + 1) * L)};
      };
      down.run(read, LAMBDA(long k, C v) { z[k] = v; }, room);
      z[PAIRS] = z[0];
      untangle(z, 1);
      UNROLLED for (long k = 0; k <= PAIRS; ++k) z[k] = z[k] * twiddles[0][k];
      across.run(z);
      z[0] = symmetric<0>(z[0]), z[PAIRS] = symmetric<1>(z[PAIRS]);
      UNROLLED for (long k = 0; k <= PAIRS; ++k)
        store(re + k * L, z[k].re, L), store(im + k * L, z[k].im, L);
      for (long i = (PAIRS + 1) * L; i % LINE; ++i) re[i] = im[i] = 0;
    }
  }
};

// A line of N cells with no good fold: Bluestein's convolution, itself folded into ROWS x COLUMNS.
// The spectrum is modes 0 to N / 2 in order, and the inverse is the adjoint on weighted modes.
template <long N, long ROWS, long COLUMNS, long WORKSPACE> struct Chirped {
  static constexpr long L = ROWS * COLUMNS, MODES = N / 2 + 1, CELLS = count(MODES, LINE) * LINE;
  typedef Strips<1, ROWS, COLUMNS, false, true> S;
  S strips;
  C chirp[L / W], kernel[S::GROUPS][COLUMNS];

  Chirped() {
    C* const grid = new C[S::COUNT * S::STRIP + ROWS + COLUMNS]();
    C* const room = grid + S::COUNT * S::STRIP;
    for (long j = 0; j < L; ++j) {
      const long gap = j < MODES ? j : L - j;
      const Complex<T> w = root(gap * gap, 2 * N);
      set_lane(grid[j % COLUMNS / W * S::STRIP + j / COLUMNS], j % W, {w.re / L, -w.im / L});
      if (gap < N) set_lane(chirp[gap / W], gap % W, w);
    }
    for (long strip = 0; strip < S::COUNT; ++strip) descend(grid + strip * S::STRIP, strip, room);
    for (long i = 0; i < S::GROUPS; ++i) strips.template turn<false>(grid, i, kernel[i], room);
    delete[] grid;
  }
  METHOD void descend(C* z, long strip, C* room) const {
    in_place(strips.down, z, room);
    for (long k = 0; k < ROWS; ++k) z[k] = strips.twiddled(z[k], strip, k);
  }
  INLINE Lanes below(long j, long limit) { return iota() < clamp_lanes(limit - j); }
  INLINE Lanes has_opposite(long j) { return ~below(j, 1) & below(j, (N + 1) / 2); }

  PASS(enter, S::COUNT, ROWS) {
    C* const z = grid + item * S::STRIP;
    long row = 0;
    for (long j = item * W, inputs = INVERSE ? MODES : N; j < inputs; j += COLUMNS) {
      C v = INVERSE ? C{load(re + j), load(im + j)} : C{load(field + j), V{}};
      if (INVERSE) v = where(has_opposite(j), v + v, v);
      z[row++] = where(below(j, inputs), v * conjugate(chirp[j / W], INVERSE), C{});
    }
    while (row < ROWS) z[row++] = C{};
    descend(z, item, room);
  }
  PASS(convolve, S::GROUPS, 2 * COLUMNS) {
    strips.template turn<false>(grid, item, room, room + COLUMNS);
    for (long k = 0; k < COLUMNS; ++k)
      room[k] = swapped(room[k] * conjugate(kernel[item][k], INVERSE));
    strips.template turn<true>(grid, item, room, room + COLUMNS);
  }
  PASS(leave, S::COUNT, ROWS) {
    C* const z = grid + item * S::STRIP;
    for (long k = 0; k < ROWS; ++k) z[k] = strips.twiddled(z[k], item, k);
    in_place(strips.down, z, room);
    for (long row = 0, j = item * W; j < (INVERSE ? N : CELLS); j += COLUMNS) {
      const C v = swapped(z[row++]) * conjugate(chirp[j / W], INVERSE);
      if (INVERSE) store(field + j, v.re);
      else store(re + j, below(j, MODES) ? v.re : V{}), store(im + j, has_opposite(j) ? v.im : V{});
    }
  }
};
}}  // namespace fourier
#undef ROLLED
#undef LAMBDA
#undef METHOD
#undef APART
#undef PASS
