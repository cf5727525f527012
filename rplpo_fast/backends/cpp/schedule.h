// The order in which a program's passes visit the cells. The generator defines ARRAYS, NUMBERS,
// UNIFORMS, TOTALS, ROWS (cells along the first axis), HALO and REACH (of any sweep along it) first.
INLINE long larger(long a, long b) { return a > b ? a : b; }
INLINE long smaller(long a, long b) { return a < b ? a : b; }

struct Strides {
  long batch, time, field, cell[NDIM];
};
struct Array : Strides {
  T* data;

  template <typename Real>
  double at(long index) const { return *(const Real*)(data + index * field); }
  // Which of the intervals between `count` rising times holds `time`.
  double knot(long count, double time) const {
    long low = 0, high = count - 1;
    while (high - low > 1) (at<double>((low + high) / 2) <= time ? low : high) = (low + high) / 2;
    return low;
  }
};
struct Tables {
  const T* modes;          // as spectrum.py lists them
  const int* reflections;  // that extend a field to its period
  double numbers[NUMBERS];
};
struct Sample {
  T* scratch;
  const Tables* tables;
  long start;  // its first frame
  Array arrays[ARRAYS];
  T uniforms[UNIFORMS + 1];
  double totals[TOTALS + 1];
};
struct Counters {
  long t, n, frames, substeps;
};

// A sweep reads neighbouring rows, WITHIN fills or folds each row's own ghost cells, and ACROSS
// those beyond the first axis. `first` and `last` number rows, if the pass has several.
enum Kind { SWEEP, WITHIN, ACROSS };
struct Pass {
  void (*run)(Sample&, const Counters&, long begin, long end);
  Kind kind;
  long first, last;

  void visit(Sample& sample, const Counters& counters, long begin, long end) const {
    if (begin < end) run(sample, counters, begin, end);
  }
};

extern "C" int sched_yield() noexcept;
struct Team {
  long rank, size;
  long* arrivals;  // of all its threads, at every barrier so far
  long expected = 0;

  // Where the share of `count` items that belongs to thread `rank + shift` begins.
  long share(long count, long shift) const { return count * (rank + shift) / size; }
  // OpenMP's barrier calls the kernel each time, which takes as long as a small sweep.
  void wait() {
    if (size == 1) return;
    expected += size;
    __atomic_add_fetch(arrivals, 1, __ATOMIC_RELEASE);
    for (long spins = 0; __atomic_load_n(arrivals, __ATOMIC_ACQUIRE) < expected; ++spins)
      if (spins > 20000) sched_yield();  // the others may be waiting for this core
  }
};

// Small samples go through each pass several at a time, so that one's arithmetic hides the wait
// for another's stores. A large one goes through several sweeps in a single wave, up to `depth`
// rows deep, so that rows are still in the cache when the next sweep wants them.
struct Schedule : Counters {
  const long depth, block;  // a depth of 0 runs every pass whole
  Sample* const samples;
  long count = 1;
  Team team{0, 1};

  Schedule(Counters counters, long depth, long block, Sample* samples)
      : Counters(counters), depth(depth), block(block), samples(samples) {}

  __attribute__((always_inline)) void run(Pass pass) {
    if (depth || team.size > 1) return depth ? postpone(pass) : share_out(pass);
    for (long i = 0; i < count; ++i) pass.run(samples[i], *this, pass.first, pass.last);
  }

  __attribute__((noinline)) void share_out(Pass pass) {
    const long rows = pass.last - pass.first;
    pass.visit(*samples, *this, pass.first + team.share(rows, 0), pass.first + team.share(rows, 1));
    team.wait();
  }

  // Each sweep trails the one before by REACH rows, and keeps that much further from the ends of
  // the thread's share. So it reads only finished rows, and overwrites none that is still wanted.
  struct Postponed : Pass {
    Counters counters;
    long lag;
  };
  static constexpr long CAPACITY = 96;
  Postponed wave[CAPACITY];
  long length = 0;

  __attribute__((noinline)) void postpone(Pass pass) {
    const long lag = length ? wave[length - 1].lag + (pass.kind == SWEEP ? REACH : 0) : HALO;
    if (length == CAPACITY || lag > depth) finish();
    wave[length] = {pass, *this, length ? lag : HALO};
    ++length;
  }

  __attribute__((noinline)) void finish() {
    if (!length) return;
    const long low = team.share(ROWS, 0), high = team.share(ROWS, 1);
    for (long front = low; front < high; front += block)
      for (const Postponed* p = wave; p < wave + length; ++p) {
        const long begin = larger(front - p->lag, low + p->lag);
        const long end = smaller(front + block, high) - p->lag;
        if (p->kind != ACROSS) p->visit(*samples, p->counters, begin, end);
      }
    team.wait();
    // What the waves left: a wedge where two shares meet, and the first thread's at the edges.
    for (const Postponed* p = wave; p < wave + length; ++p) {
      if (team.rank) {
        if (p->kind != ACROSS) p->visit(*samples, p->counters, low - p->lag, low + p->lag);
      } else if (p->kind == ACROSS) {
        p->visit(*samples, p->counters, p->first, p->last);
      } else {
        p->visit(*samples, p->counters, p->first, p->lag);
        p->visit(*samples, p->counters, ROWS - p->lag, p->last);
      }
    }
    team.wait();
    length = 0;
  }
};
