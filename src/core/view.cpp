#include "core/view.hpp"

#include "core/device_names.hpp"
#include "core/dtype.hpp"
#include "core/error.hpp"

#include <cstdlib>

namespace dlf {
namespace {

constexpr int most_axes = 64;
// It leaves room to count in bits, and to add a few such numbers, in 64 bits.
constexpr int64_t size_limit = int64_t{1} << 56;

// CuPy 14 divides a negative stride in bytes as an unsigned number. No real stride is that large.
int64_t unwrapped(int64_t stride, int64_t element_bits) {
  if (stride <= size_limit >> 24 || element_bits % 8 != 0)
    return stride;
  __extension__ using Wide = __int128;
  const Wide bytes = Wide{stride} * (element_bits / 8), wrap = Wide{1} << 64;
  return bytes >= wrap / 2 && bytes < wrap ? static_cast<int64_t>((bytes - wrap) / (element_bits / 8)) : stride;
}

} // namespace

const DLManagedTensorVersioned &readable(const DLManagedTensorVersioned *tensor, std::string_view name) {
  const DLPackVersion version = required(tensor, name).version;
  if (version.major != DLPACK_MAJOR_VERSION)
    fail(Code::unsupported, "{} is of DLPack {}.{}; ask its producer for version {}.x", name, version.major,
         version.minor, DLPACK_MAJOR_VERSION);
  return *tensor;
}

View::View(const DLManagedTensorVersioned *tensor, std::string_view name) : View(readable(tensor, name), name) {}

View::View(const DLTensor &tensor, uint64_t dlpack_flags, std::string_view name)
    : name(name), label(tensor.device), dtype(tensor.dtype), element{type_of(dtype, name), dtype.bits},
      read_only(dlpack_flags & DLPACK_FLAG_BITMASK_READ_ONLY) {
  if (!is_built_in(label.device_type) && !device_type_name(label.device_type))
    fail(Code::unsupported, "{} has the device type {}, which this version does not know", name,
         static_cast<int32_t>(label.device_type));
  if (element.type == Type::opaque || (element.packed() && (dlpack_flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED)))
    element.bits = 8;
  if (tensor.byte_offset > size_limit)
    invalid("{} has a byte_offset of {}; the limit is 2^56", name, tensor.byte_offset);
  read_shape(tensor);
  if (empty())
    return;
  read_strides(tensor, std::max(element.bits, dtype.bits));
  if (!tensor.data)
    invalid("{} has elements, but its data is NULL", name);
  place.base = reinterpret_cast<uintptr_t>(tensor.data);
  place.offset_bits = static_cast<int64_t>(tensor.byte_offset) * 8;
}

void View::read_shape(const DLTensor &tensor) {
  if (tensor.ndim < 0 || tensor.ndim > most_axes)
    invalid("{} has {} axes; it may have 0 to {}", name, tensor.ndim, most_axes);
  if (tensor.ndim > 0 && !tensor.shape)
    invalid("{} has {} axes, but its shape is NULL", name, tensor.ndim);
  const auto add = [&](Dim dim) {
    dims.push_back(dim);
    // A later extent of zero still makes the tensor empty.
    if (__builtin_mul_overflow(count, dim.extent, &count))
      count = INT64_MAX;
  };
  for (int i = 0; i < tensor.ndim; i++) {
    if (tensor.shape[i] < 0)
      invalid("{} has the negative extent {} on axis {}", name, tensor.shape[i], i);
    add({tensor.shape[i], 0});
  }
  if (dtype.lanes > 1)
    add({dtype.lanes, 1});
  if (count > size_limit)
    invalid("{} has the shape {}, which is more than 2^56 elements", name, shape_text());
}

void View::read_strides(const DLTensor &tensor, int lane_bits) {
  const int64_t element_bits = int64_t{lane_bits} * dtype.lanes;
  constexpr int64_t most_bits = size_limit * 8;
  int64_t low = 0, high = element_bits, dense_stride = 1;
  for (int i = tensor.ndim - 1; i >= 0; i--) {
    Dim &dim = dims[i];
    if (dim.extent == 1)
      continue;
    const int64_t stride = tensor.strides ? unwrapped(tensor.strides[i], element_bits) : dense_stride;
    dense_stride *= dim.extent;
    int64_t reach = 0;
    const int64_t room = most_bits - (high - low);
    if (__builtin_mul_overflow(stride, dim.extent - 1, &reach) || __builtin_mul_overflow(reach, element_bits, &reach) ||
        reach > room || reach < -room)
      invalid("{} spans more than 2^56 bytes: axis {} has the extent {} and the stride {}", name, i, dim.extent,
              stride);
    (reach < 0 ? low : high) += reach;
    dim.stride = stride * dtype.lanes;
  }
  begin = low >> 3;
  end = (high + 7) >> 3;
}

bool View::dense() const {
  int64_t stride = 1;
  for (size_t i = dims.size(); i-- > 0 && !empty(); stride *= dims[i].extent)
    if (dims[i].extent != 1 && dims[i].stride != stride)
      return false;
  return true;
}

std::string View::shape_text() const {
  std::string extents;
  for (size_t i = 0; i < ndim(); i++)
    extents += text("{}{}", i ? ", " : "", dims[i].extent);
  return dtype.lanes > 1 ? text("[{}] with {} lanes", extents, dtype.lanes) : text("[{}]", extents);
}

void View::permute(std::span<const int32_t> axes) {
  if (axes.empty())
    return;
  if (axes.size() != ndim())
    invalid("options.axes has {} entries, but {} has {} axes", axes.size(), name, ndim());
  const SmallVector<Dim, 8> before = dims;
  uint64_t seen = 0;
  for (size_t i = 0; i < axes.size(); i++) {
    const int32_t axis = axes[i];
    if (axis < 0 || std::cmp_greater_equal(axis, axes.size()) || (seen >> axis & 1))
      invalid("options.axes[{}] is {}; they must be a permutation of 0 to {}", i, axis, axes.size() - 1);
    seen |= uint64_t{1} << axis;
    dims[i] = before[axis];
  }
}

void View::require_writable() const {
  if (read_only)
    invalid("{} is read-only; copy it to get a tensor that can be written", name);
  if (dense())
    return;
  SmallVector<Dim, 8> sorted;
  for (const Dim &dim : dims)
    if (dim.extent > 1)
      sorted.push_back({dim.extent, std::abs(dim.stride)});
  std::ranges::sort(sorted, {}, &Dim::stride);
  int64_t span = 1;
  for (const Dim &dim : sorted) {
    if (dim.stride < span)
      invalid(
          "{} has strides that make its elements collide: a stride of {} does not clear the {} elements that smaller "
          "ones span",
          name, dim.stride, span);
    span += dim.stride * (dim.extent - 1);
  }
}

} // namespace dlf
