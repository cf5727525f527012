// The Python module, and the host's twin of each kernel. Tensors arrive as addresses and strides,
// so that one build serves every version of torch.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "walls.h"

namespace py = pybind11;

namespace {

#ifdef WITH_CUDA
constexpr bool CUDA = true;
#else
constexpr bool CUDA = false;
#endif
constexpr char NO_CUDA[] = "it was built without nvcc; put nvcc on PATH and install again";

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

template <typename T>
void on_host(const Ghosts& g, T* data) {
  for (int sample = 0; sample < g.samples; ++sample)
    for (int field = 0; field < g.fields; ++field)
      for (int pass = 0; pass < AXES; ++pass) {
        const int axis = pass_axis(g, pass);
        for (int64_t item = 0, items = pass_items(g, axis); item < items; ++item)
          update_ghosts(g, data, sample, field, axis, item);
      }
}

template <typename T>
void on_host(const Wall& wall, T* cells, T* faces) {
  const auto &size = wall.size, &stride = wall.stride;
  for (int64_t a = 0; a < size[0]; ++a)
    for (int64_t b = 0; b < size[1]; ++b)
      for (int64_t c = 0; c < size[2]; ++c) {
        T* row = cells + a * stride[0] + b * stride[1] + c * stride[2];
        for (int64_t d = 0; d < size[3]; ++d) update_face(wall, row + d * stride[3], faces++);
      }
}

template <typename T, typename Task, typename... Addresses>
void run_as(int device, uintptr_t stream, const Task& task, Addresses... addresses) {
  if (device == HOST) return on_host(task, reinterpret_cast<T*>(addresses)...);
  require(CUDA, NO_CUDA);
  if constexpr (CUDA)
    launch(task, reinterpret_cast<T*>(addresses)..., device, reinterpret_cast<void*>(stream));
}

template <typename... Arguments>
void run(int itemsize, const Arguments&... arguments) {
  require(itemsize == 4 || itemsize == 8, "the item size must be 4 or 8");
  itemsize == 4 ? run_as<float>(arguments...) : run_as<double>(arguments...);
}

// A fill or a fold: what stays the same from call to call is checked and converted once.
class GhostUpdate {
 public:
  using Table = std::vector<std::pair<bool, int>>;  // (edge, sign) by field, axis and side

  GhostUpdate(bool fold, const std::vector<int>& shape, const std::vector<int64_t>& strides,
              const std::vector<int>& widths, int64_t origin, int64_t volume, int itemsize, Table table)
      : ndim_(shape.size()), origin_(origin), volume_(volume), itemsize_(itemsize), table_(table) {
    require(1 <= ndim_ && ndim_ <= AXES && strides.size() == ndim_ && widths.size() == ndim_,
            "shape, strides and widths must each have the same one to three axes");
    ghosts_.fold = fold;
    std::fill_n(ghosts_.size, AXES, 1);
    std::copy(shape.begin(), shape.end(), ghosts_.size);
    std::copy(strides.begin(), strides.end(), ghosts_.stride);
    std::copy(widths.begin(), widths.end(), ghosts_.width);
    for (int axis = 0; axis < AXES; ++axis)
      require(pass_items(ghosts_, axis) <= UINT32_MAX, "an axis has over 2^32 ghost cells");
  }

  void operator()(int device, uintptr_t stream, uintptr_t address, int64_t each, int samples,
                  const std::vector<int64_t>& fields, const std::vector<double>& offsets) const {
    require(fields.size() * ndim_ * 2 == table_.size() && offsets.size() == table_.size(),
            "the fields and the offsets must match the table");
    Ghosts g = ghosts_;
    g.samples = samples, g.sample_stride = each;
    for (size_t first = 0, entry = 0; first < fields.size(); first += MAX_FIELDS) {
      g.fields = std::min<size_t>(MAX_FIELDS, fields.size() - first);
      for (int field = 0; field < g.fields; ++field) {
        g.start[field] = origin_ + fields[first + field] * volume_;
        for (size_t i = 0; i < 2 * ndim_; ++i, ++entry)
          g.side[field][i / 2][i % 2] = {table_[entry].first, table_[entry].second, offsets[entry]};
      }
      run(itemsize_, device, stream, g, address);
    }
  }

 private:
  size_t ndim_;
  int64_t origin_, volume_;
  int itemsize_;
  Table table_;
  Ghosts ghosts_{};
};

void discharge(int device, uintptr_t stream, int itemsize, bool transpose, uintptr_t cells,
               uintptr_t faces, const std::vector<int64_t>& sizes,
               const std::vector<int64_t>& strides, int64_t inward) {
  require(sizes.size() <= 4 && strides.size() == sizes.size(), "a wall has at most four axes");
  Wall wall{transpose, {1, 1, 1, 1}, {}, inward};
  std::copy_backward(sizes.begin(), sizes.end(), std::end(wall.size));
  std::copy_backward(strides.begin(), strides.end(), std::end(wall.stride));
  run(itemsize, device, stream, wall, cells, faces);
}

std::string obstacle(int device) {
  if (device == HOST) return "";
  if constexpr (CUDA) return cuda_obstacle(device);
  return NO_CUDA;
}

}  // namespace

PYBIND11_MODULE(_walls, module) {
  module.attr("has_cuda") = CUDA;
  module.def("obstacle", obstacle, "Why nothing can run on a device; empty if it can.");
  module.def("discharge", discharge, "The values on one wall's faces, or the transpose of that.");
  py::class_<GhostUpdate>(module, "GhostUpdate", "A fill of ghost cells, or its transpose.")
      .def(py::init<bool, const std::vector<int>&, const std::vector<int64_t>&,
                    const std::vector<int>&, int64_t, int64_t, int, GhostUpdate::Table>())
      .def("__call__", &GhostUpdate::operator());
}
