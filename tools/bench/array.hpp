// The destination of the array workloads: a two-dimensional RGBA8 array that is a surface.
#pragma once
#include "machine.hpp"
#include "workloads.hpp"

namespace dlf::tool {

class Array {
public:
  // `shape` is [height, width, 4].
  Array(dlf_context *context, const Shape &shape);

  dlf_cuda_array *get() const { return array_.get(); }
  // Each is the driver's own copy of a dense tensor, and has finished on return.
  void fill_from(const Driver &driver, const dlf_tensor &tensor) const { copy(driver, tensor, true); }
  void copy_to(const Driver &driver, const dlf_tensor &tensor) const { copy(driver, tensor, false); }

private:
  void copy(const Driver &driver, const dlf_tensor &tensor, bool into_array) const;

  std::unique_ptr<dlf_cuda_array, Release> array_;
};

} // namespace dlf::tool
