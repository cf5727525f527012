// The kernels. They neither allocate nor wait, so a CUDA graph can capture them.
#include <cuda_runtime.h>

#include <algorithm>
#include <stdexcept>

#include "walls.h"

namespace {

constexpr int THREADS = 512;
constexpr int64_t MAX_BLOCKS = 4096;
// With no more items than this in any pass, one block does a field's passes in a single launch.
constexpr int64_t ITEMS_FOR_ONE_BLOCK = 8 * THREADS;

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// The caller holds torch's device guard, which undoes this. Going back to device 0 from here would
// make a context on it.
void use(int device) { check(cudaSetDevice(device)); }

unsigned blocks_for(int64_t items) { return std::min((items + THREADS - 1) / THREADS, MAX_BLOCKS); }

// The barrier orders one block only, so several passes take one block for each field.
template <typename T>
__global__ void __launch_bounds__(THREADS)
    ghost_kernel(const __grid_constant__ Ghosts g, T* data, int first_pass, int end_pass) {
  for (int pass = first_pass; pass < end_pass; ++pass) {
    const int axis = pass_axis(g, pass);
    const int64_t items = pass_items(g, axis);
    for (int64_t i = blockIdx.x * THREADS + threadIdx.x; i < items; i += gridDim.x * THREADS)
      update_ghosts(g, data, blockIdx.y, blockIdx.z, axis, i);
    __syncthreads();
  }
}

template <typename T>
__global__ void __launch_bounds__(THREADS) face_kernel(Wall wall, T* cells, T* faces, int64_t items) {
  for (int64_t i = blockIdx.x * THREADS + threadIdx.x; i < items; i += gridDim.x * THREADS) {
    int64_t rest = i, offset = 0;
#pragma unroll
    for (int a = 3; a >= 0; --a) {
      offset += rest % wall.size[a] * wall.stride[a];
      rest /= wall.size[a];
    }
    update_face(wall, cells + offset, faces + i);
  }
}

}  // namespace

template <typename T>
void launch(const Ghosts& g, T* data, int device, void* stream) {
  use(device);
  const auto start = [&](unsigned blocks, int first_pass, int end_pass) {
    const dim3 grid(blocks, g.samples, g.fields);
    ghost_kernel<<<grid, THREADS, 0, cudaStream_t(stream)>>>(g, data, first_pass, end_pass);
    check(cudaGetLastError());
  };
  if (std::max({pass_items(g, 0), pass_items(g, 1), pass_items(g, 2)}) <= ITEMS_FOR_ONE_BLOCK)
    return start(1, 0, AXES);
  for (int pass = 0; pass < AXES; ++pass)
    if (const int64_t items = pass_items(g, pass_axis(g, pass))) start(blocks_for(items), pass, pass + 1);
}

template <typename T>
void launch(const Wall& wall, T* cells, T* faces, int device, void* stream) {
  use(device);
  const int64_t items = wall.size[0] * wall.size[1] * wall.size[2] * wall.size[3];
  face_kernel<<<blocks_for(items), THREADS, 0, cudaStream_t(stream)>>>(wall, cells, faces, items);
  check(cudaGetLastError());
}

// The driver may be older than the toolkit that built this, or the GPU of another family.
std::string cuda_obstacle(int device) {
  try {
    use(device);
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, ghost_kernel<float>));
    return "";
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

template void launch(const Ghosts&, float*, int, void*);
template void launch(const Ghosts&, double*, int, void*);
template void launch(const Wall&, float*, float*, int, void*);
template void launch(const Wall&, double*, double*, int, void*);
