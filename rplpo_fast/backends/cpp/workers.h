// Sharing samples among threads. The generator defines NDIM, ARRAYS, NUMBERS, UNIFORMS and
// TOTALS first, and the four functions that are only declared here.
struct Strides {
  long batch, time, field, cell[NDIM];
};
struct Array : Strides {
  T* data;
};
// The entry points of torch's own OpenMP runtime, so that any compiler's kernels share its pool.
struct Pool {
  void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
  void (*barrier)();
  int (*thread)(), (*threads)();
};
struct Launch {
  Pool pool;
  long threads, together;  // whether all threads work on each sample, or each on its own
  long batch, times, frames, substeps, scratch_each;
  Strides strides[ARRAYS];
  T *scratch, *totals;  // totals by (sample, thread if together, total)
  double* overall;      // if given, it receives the totals of all samples together
  T* data[ARRAYS];
  double numbers[NUMBERS];
};
struct Worker {
  long rank, team, frames, substeps, t, n;
  void (*barrier)();
  T* scratch;
  Array arrays[ARRAYS];  // pointing at the sample
  T uniforms[UNIFORMS + 1];
  double totals[TOTALS + 1];

  // This thread's part of `count` items.
  long begin(long count) const { return team == 1 ? 0 : count * rank / team; }
  long end(long count) const { return team == 1 ? count : count * (rank + 1) / team; }
  void wait() const {
    if (team > 1) barrier();
  }
};

static void set_uniforms(Worker&, const double* numbers);
static bool setup_varies(const Worker&);
static void setup(Worker&);
static void body(Worker&);

static void run_sample(const Launch& launch, Worker& w, long sample, bool first) {
  for (int i = 0; i < ARRAYS; ++i) {
    Array& array = w.arrays[i] = {launch.strides[i], launch.data[i]};
    array.data += sample / launch.times * array.batch + sample % launch.times * array.time;
  }
  for (double& total : w.totals) total = 0;
  set_uniforms(w, launch.numbers);
  if (first || setup_varies(w)) setup(w);
  body(w);
  const long parts = launch.together ? launch.threads : 1;  // OpenMP may have granted fewer
  for (long part = w.rank; part < parts; part += w.team)
    for (int i = 0; i < TOTALS; ++i)
      launch.totals[(sample * parts + part) * TOTALS + i] = part == w.rank ? w.totals[i] : 0;
}

struct alignas(64) Share {
  long next, end;  // samples
};
struct Job {
  const Launch& launch;
  Share* shares;
};

static void work(void* argument) {
  const auto& [launch, shares] = *(Job*)argument;
  const long thread = launch.threads > 1 ? launch.pool.thread() : 0;
#if defined(__x86_64__)
  // Subnormals, in spare lanes or in a cotangent that dies away, are slow: count them as zero.
  const unsigned control = __builtin_ia32_stmxcsr();
  __builtin_ia32_ldmxcsr(control | 0x8040);
#endif
  Worker w{0, 1, launch.frames, launch.substeps, 0, 0, launch.pool.barrier, launch.scratch};
  if (launch.together) {
    w.rank = thread, w.team = launch.pool.threads();
    for (long sample = 0; sample < launch.batch * launch.times; ++sample)
      run_sample(launch, w, sample, sample == 0);
  } else {
    // Each thread does its own share, which may be in its cache, and then helps with the others.
    w.scratch += thread * launch.scratch_each;
    for (long i = 0, done = 0; i < launch.threads; ++i) {
      Share& share = shares[(thread + i) % launch.threads];
      for (long sample; (sample = __atomic_fetch_add(&share.next, 1, __ATOMIC_RELAXED)) < share.end;)
        run_sample(launch, w, sample, done++ == 0);
    }
  }
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(control);
#endif
}

extern "C" void run(const Launch* launch) {
  const long samples = launch->batch * launch->times, threads = launch->threads;
  Share shares[threads];
  for (long i = 0; i < threads; ++i) shares[i] = {samples * i / threads, samples * (i + 1) / threads};
  Job job{*launch, shares};
  threads > 1 ? launch->pool.parallel(work, &job, threads, 0) : work(&job);
  const long parts = launch->overall ? samples * (launch->together ? threads : 1) : 0;
  for (long part = 0; part < parts; ++part)
    for (int i = 0; i < TOTALS; ++i)
      launch->overall[i] = Total::reduce(launch->overall[i], launch->totals[part * TOTALS + i]);
}
