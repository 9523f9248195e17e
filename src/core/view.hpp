// A tensor that has been checked, in the form that the rest of the library trusts.
#pragma once
#include "core/place.hpp"
#include "core/small_vector.hpp"
#include "core/types.hpp"

#include <span>
#include <string>
#include <string_view>

namespace dlf {

// The stride counts single lanes, and is zero where it cannot matter.
struct Dim {
  int64_t extent, stride;
};

struct View {
  // Throws unless the tensor is well formed. `name` says which argument it is, in errors, and outlives the view.
  View(const DLTensor &tensor, uint64_t dlpack_flags, std::string_view name);
  View(const DLManagedTensorVersioned *tensor, std::string_view name);

  std::string_view name;
  DLDevice label;
  DLDataType dtype;
  Element element;
  bool read_only;
  // Counts as pageable memory until it has been located.
  Place place;
  bool located = false;
  // The outermost first. Lanes above 1 are one more.
  SmallVector<Dim, 8> dims;
  int64_t count = 1;
  // The bytes that hold it are [begin, end), counted from the place's address.
  int64_t begin = 0, end = 0;

  size_t ndim() const { return dims.size() - (dtype.lanes > 1); }
  bool empty() const { return count == 0; }
  // Dense and row-major.
  bool dense() const;
  std::string shape_text() const;

  // As numpy.transpose does; no axes change nothing.
  void permute(std::span<const int32_t> axes);
  // Throws if it is read-only, or if its strides could make two elements collide.
  void require_writable() const;

private:
  View(const DLManagedTensorVersioned &tensor, std::string_view name) : View(tensor.dl_tensor, tensor.flags, name) {}
  void read_shape(const DLTensor &tensor);
  void read_strides(const DLTensor &tensor, int lane_bits);
};

// Throws if it is NULL or of another major version, whose fields after `flags` cannot be read.
const DLManagedTensorVersioned &readable(const DLManagedTensorVersioned *tensor, std::string_view name);

} // namespace dlf
