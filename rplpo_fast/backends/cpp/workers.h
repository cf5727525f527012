// Sharing samples among threads. The generator defines SUMS first, and later the functions that
// are only declared here.

// The entry points of torch's own OpenMP runtime, so that any compiler's kernels share its pool.
struct Pool {
  void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
  int (*thread)(), (*threads)();
};
struct Launch {
  Pool pool;
  long threads, together;  // whether all threads work on each sample, or each on its own
  long bundle, depth, block;
  long batch, times, frames, substeps, scratch_each;
  Strides strides[ARRAYS];
  T *scratch, *totals;  // totals by (sample, thread if together, total)
  double* overall;      // if given, it receives the totals of all samples together
  T* data[ARRAYS];
  Tables tables;
};

static void set_uniforms(Sample&);
static bool setup_varies(const Strides*);
static void setup(Schedule&);
static void body(Schedule&);

// Samples `first` to `first + s.count`. `fresh` says that the scratch holds no setup yet.
static void run_samples(const Launch& launch, Schedule& s, long first, bool fresh) {
  for (long i = 0; i < s.count; ++i) {
    Sample& sample = s.samples[i];
    const long batch = (first + i) / launch.times, time = (first + i) % launch.times;
    for (int a = 0; a < ARRAYS; ++a) {
      const Strides& step = launch.strides[a];
      sample.arrays[a] = {step, launch.data[a] + batch * step.batch + time * step.time};
    }
    sample.tables = &launch.tables, sample.start = time;
    for (double& total : sample.totals) total = 0;
    if (fresh || UNIFORMS_VARY) set_uniforms(sample);
  }
  if (fresh || setup_varies(launch.strides)) setup(s);
  body(s);
  s.finish();
  const long parts = launch.together ? launch.threads : 1;
  for (long i = 0; i < s.count; ++i)
    for (int total = 0; total < TOTALS; ++total)
      launch.totals[((first + i) * parts + s.team.rank) * TOTALS + total] = s.samples[i].totals[total];
}

struct alignas(64) Share {
  long next, end;  // samples
};
struct Work {
  const Launch& launch;
  Share* shares;
};

static void work(void* argument) {
  const auto& [launch, shares] = *(Work*)argument;
  const long thread = launch.threads > 1 ? launch.pool.thread() : 0;
#if defined(__x86_64__)
  // Subnormals, in spare lanes or in a cotangent that dies away, are slow: count them as zero.
  const unsigned control = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(control | 0x8040);
#endif
  Sample samples[launch.bundle];
  const long own = launch.together ? 0 : thread * launch.bundle;
  for (long i = 0; i < launch.bundle; ++i)
    samples[i].scratch = launch.scratch + (own + i) * launch.scratch_each;
  Schedule s({0, 0, launch.frames, launch.substeps}, launch.depth, launch.block, samples);
  if (launch.together) {
    s.team = {thread, launch.pool.threads(), &shares[launch.threads].next};
    for (long sample = 0; sample < launch.batch * launch.times; ++sample)
      run_samples(launch, s, sample, sample == 0);
  } else {
    // Each thread does its own share, which may be in its cache, and then helps with the others.
    for (long i = 0, ready = 0; i < launch.threads; ++i) {
      Share& share = shares[(thread + i) % launch.threads];
      long first;
      while ((first = __atomic_fetch_add(&share.next, launch.bundle, __ATOMIC_RELAXED)) < share.end) {
        s.count = smaller(launch.bundle, share.end - first);
        run_samples(launch, s, first, s.count > ready);
        ready = larger(ready, s.count);
      }
    }
  }
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(control);
#endif
}

// The totals of all samples, each of which has some `parts`.
static void reduce(const Launch& launch, long samples, long parts) {
  const auto join = [](int i, double a, double b) { return i < SUMS ? a + b : b > a ? b : a; };
  double overall[TOTALS + 1] = {};
  for (const T* part = launch.totals; samples--;) {
    double own[TOTALS + 1] = {};
    for (long p = 0; p < parts; ++p, part += TOTALS)
      for (int i = 0; i < TOTALS; ++i) own[i] = join(i, own[i], part[i]);
    if constexpr (RELATIVE) own[RELATIVE] /= own[RELATIVE - 1] + 1e-300;
    for (int i = 0; i < TOTALS; ++i) overall[i] = join(i, overall[i], own[i]);
  }
  for (int i = 0; i < TOTALS; ++i) launch.overall[i] = T(overall[i]);  // which may overflow
}

extern "C" void run(const Launch* launch) {
  const long samples = launch->batch * launch->times, threads = launch->threads;
  Share shares[threads + 1];  // and a cache line for a team's barrier
  shares[threads] = {};
  for (long i = 0; i < threads; ++i) shares[i] = {samples * i / threads, samples * (i + 1) / threads};
  Work all{*launch, shares};
  const long parts = samples * (launch->together ? threads : 1);
  // OpenMP may grant a team fewer threads, whose totals then stay 0.
  if (launch->together) __builtin_memset(launch->totals, 0, parts * TOTALS * sizeof(T));
  threads > 1 ? launch->pool.parallel(work, &all, threads, 0) : work(&all);
  if (launch->overall) reduce(*launch, samples, parts / samples);
}
