// The work of one thread, which the GPU's kernels and the host's loops both call.
#pragma once

#include <cstdint>
#include <string>

#ifdef __CUDACC__
#define SHARED __host__ __device__ inline
#else
#define SHARED inline
#endif

constexpr int AXES = 3;        // a grid with fewer has further axes of one cell
constexpr int MAX_FIELDS = 8;  // in one launch: the table travels as a kernel's argument
constexpr int HOST = -1;       // in place of a GPU's index

// ghost = sign * source + offset. A sign of 0 makes ghosts zero.
struct Side {
  bool edge;  // the source is the edge cell, and not the ghost's mirror image
  int sign;
  double offset;
};

// Some fields of each sample's scratch, and the rules for their ghost cells.
struct Ghosts {
  bool fold;
  int fields, samples;
  int64_t sample_stride, start[MAX_FIELDS];  // `start` is a field's first cell
  int size[AXES], width[AXES];
  int64_t stride[AXES];
  Side side[MAX_FIELDS][AXES][2];
};

// The cell that index `ghost`, outside [0, size), copies.
SHARED int source_cell(bool edge, int ghost, int size) {
  if (!edge) ghost = ghost < 0 ? -1 - ghost : size - 1 - (ghost - size);
  return ghost < 0 ? 0 : ghost < size ? ghost : size - 1;
}

// A pass along `axis` covers the ghost cells of the axes before it. Along the axis itself, a fill
// visits the ghost cells and a fold the cells that those can come from.
SHARED int pass_extent(const Ghosts& g, int axis, int a) {
  const int ghosts = 2 * g.width[a];
  if (a != axis) return g.size[a] + (a < axis ? ghosts : 0);
  return g.fold && g.size[a] < ghosts ? g.size[a] : ghosts;
}

SHARED int64_t pass_items(const Ghosts& g, int axis) {
  return int64_t{pass_extent(g, axis, 0)} * pass_extent(g, axis, 1) * pass_extent(g, axis, 2);
}

// Fills go from the first axis to the last, and folds back again.
SHARED int pass_axis(const Ghosts& g, int pass) { return g.fold ? AXES - 1 - pass : pass; }

// Each item writes one cell that no other item of the pass touches.
template <typename T>
SHARED void update_ghosts(const Ghosts& g, T* data, int sample, int field, int axis, unsigned item) {
  T* line = data + sample * g.sample_stride + g.start[field];
  int k = 0;
  for (int a = AXES - 1; a >= 0; --a) {
    const unsigned extent = pass_extent(g, axis, a);
    const int index = item % extent;
    item /= extent;
    if (a == axis) k = index;
    else line += (index - (a < axis ? g.width[a] : 0)) * g.stride[a];
  }
  const int size = g.size[axis], width = g.width[axis];
  const int64_t stride = g.stride[axis];
  const auto ghost_cell = [=](int i) { return i < width ? i - width : size + i - width; };
  if (!g.fold) {
    const Side& side = g.side[field][axis][k >= width];
    const int ghost = ghost_cell(k), source = source_cell(side.edge, ghost, size);
    line[ghost * stride] = side.sign ? T(side.sign) * line[source * stride] + T(side.offset) : T(0);
    return;
  }
  const int cell = k < width ? k : size - pass_extent(g, axis, axis) + k;
  T sum = line[cell * stride];
  for (int i = 0; i < 2 * width; ++i) {
    const Side& side = g.side[field][axis][i >= width];
    if (source_cell(side.edge, ghost_cell(i), size) == cell)
      sum += T(side.sign) * line[ghost_cell(i) * stride];
  }
  line[cell * stride] = sum;
}

// The cells next to one wall: a box of batch, time and the other two axes.
struct Wall {
  bool transpose;  // add the faces' gradients to the cells, instead of computing the faces
  int64_t size[4], stride[4];
  int64_t inward;  // from a cell at the wall to its neighbour
};

// The value on the face, from the straight line through the two nearest cells.
template <typename T>
SHARED void update_face(const Wall& wall, T* cell, T* face) {
  constexpr T nearest = 1.5, next = -0.5;
  if (wall.transpose) {
    cell[0] += nearest * *face;
    cell[wall.inward] += next * *face;
  } else {
    *face = nearest * cell[0] + next * cell[wall.inward];
  }
}

// Defined in walls.cu. They queue their work on `stream`, and throw if a launch fails.
template <typename T>
void launch(const Ghosts& g, T* data, int device, void* stream);
template <typename T>
void launch(const Wall& wall, T* cells, T* faces, int device, void* stream);
std::string cuda_obstacle(int device);  // why the kernels cannot run there; empty if they can
