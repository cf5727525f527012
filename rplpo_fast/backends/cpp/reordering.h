// Copying between two orders of a tensor's axes, by tiles that are transposed in registers. It
// follows shuffles.h, and reordering.py fills in a `Copy`.
struct Copy {
  void (*parallel)(void (*)(void*), void*, unsigned threads, unsigned flags);
  long threads, sheets, rows, columns;
  // A sheet's rows are dense in the source, and its columns in the target. Where each one starts:
  const long *source_sheet, *target_sheet, *source_row, *target_column;
  const T* source;
  T* target;
  long taken;  // bands
};
// A sheet is cut across its longer side, into bands that stay in the cache.
constexpr long BAND = 256;

INLINE void tile(const Copy& c, long sheet, long row, long column, int rows, int columns) {
  const T* const from = c.source + c.source_sheet[sheet] + column;
  T* const to = c.target + c.target_sheet[sheet] + row;
  V v[W];
  UNROLLED for (int i = 0; i < W; ++i)
    v[i] = i < rows ? load(from + c.source_row[row + i], columns) : V{};
  transpose(v);
  UNROLLED for (int i = 0; i < W; ++i)
    if (i < columns) store(to + c.target_column[column + i], v[i], rows);
}

static void work(void* shared) {
  const Copy c = *(Copy*)shared;
  const bool tall = c.rows > c.columns;
  const long length = tall ? c.rows : c.columns, width = tall ? c.columns : c.rows;
  const long bands = (length + BAND - 1) / BAND;
  long next, *const taken = &((Copy*)shared)->taken;
  while ((next = __atomic_fetch_add(taken, 1, __ATOMIC_RELAXED)) < c.sheets * bands) {
    const long sheet = next / bands, first = next % bands * BAND;
    for (long i = 0; i < width; i += W)
      for (long j = first; j < first + BAND && j < length; j += W) {
        const long row = tall ? j : i, column = tall ? i : j;
        const int rows = clamp_lanes(c.rows - row), columns = clamp_lanes(c.columns - column);
        if (rows == W && columns == W) tile(c, sheet, row, column, W, W);
        else tile(c, sheet, row, column, rows, columns);
      }
  }
}

extern "C" void run(Copy* c) { c->threads > 1 ? c->parallel(work, c, c->threads, 0) : work(c); }
