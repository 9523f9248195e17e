// How a tensor's elements lie in memory, and the layouts of its views. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/names.hpp>

#include <vector>

namespace dlferry {

struct Layout {
  DLDataType dtype{}; // in a view, zero keeps the tensor's
  std::vector<int64_t> shape{};
  std::vector<int64_t> strides{}; // in elements, of any sign; none is dense and row-major
  int64_t byte_offset = 0;        // of the first element
  uint64_t flags = 0;             // DLPACK_FLAG_BITMASK_*
};

// Each function here changes a layout that has its type and strides filled in, as the Tensor member of its name says.
namespace detail {

// From one element to the next.
inline int64_t element_bits(DLDataType dtype, uint64_t flags) {
  const bool padded = (flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) && dtype.bits < 8;
  return int64_t{padded ? uint8_t{8} : dtype.bits} * dtype.lanes;
}

// Products of strides wrap, as CuPy's negative strides need, and an axis of one element may have any stride.
inline int64_t wrapping_product(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

inline std::string text_of(std::span<const int64_t> numbers) {
  std::string text;
  for (const int64_t number : numbers)
    text.append(text.empty() ? "" : ", ").append(std::to_string(number));
  return "[" + text + "]";
}

inline size_t axis_in(const Layout &layout, int32_t axis) {
  const int64_t count = std::ssize(layout.shape);
  if (axis < -count || axis >= count)
    invalid("the shape " + text_of(layout.shape) + " has no axis " + std::to_string(axis));
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

inline Layout slice(Layout layout, size_t axis, int64_t start, int64_t stop, int64_t step) {
  if (step == 0)
    invalid("a slice's step cannot be 0");
  if (start < 0 || stop < start || stop > layout.shape[axis])
    invalid("the range from " + std::to_string(start) + " to " + std::to_string(stop) + " is not within axis " +
            std::to_string(axis) + " of the shape " + text_of(layout.shape));
  layout.shape[axis] = start == stop ? 0 : 1 + std::abs((stop - start - 1) / step);
  if (std::ranges::count(layout.shape, 0) != 0)
    return layout;
  const int64_t skipped = wrapping_product(step > 0 ? start : stop - 1, layout.strides[axis]);
  const int64_t bits = wrapping_product(skipped, element_bits(layout.dtype, layout.flags));
  if (bits % 8 != 0)
    invalid("the view of packed " + name_of(layout.dtype) + " would start inside a byte");
  layout.byte_offset += bits / 8;
  if (layout.shape[axis] > 1)
    layout.strides[axis] = wrapping_product(layout.strides[axis], step);
  return layout;
}

inline Layout transpose(const Layout &layout, std::span<const int32_t> axes) {
  const size_t count = layout.shape.size();
  Layout result = layout;
  std::vector<bool> taken(count);
  for (size_t i = 0; i < count; i++) {
    const size_t from = axes.size() == count ? axis_in(layout, axes[i]) : count - 1 - i;
    taken[from] = true;
    result.shape[i] = layout.shape[from];
    result.strides[i] = layout.strides[from];
  }
  if ((!axes.empty() && axes.size() != count) || std::count(taken.begin(), taken.end(), false) != 0)
    invalid("a transpose must name each axis of the shape " + text_of(layout.shape) + " once");
  return result;
}

// `shape` with any -1 filled in, so that it has `size` elements.
inline std::vector<int64_t> shape_of_size(std::span<const int64_t> shape, int64_t size) {
  std::vector<int64_t> result(shape.begin(), shape.end());
  const auto open = std::ranges::find(result, -1);
  int64_t known = 1;
  bool valid = true;
  for (auto extent = result.begin(); extent != result.end(); ++extent)
    valid = valid && (extent == open || (*extent >= 0 && !__builtin_mul_overflow(known, *extent, &known)));
  if (!valid || (open == result.end() ? known != size : known == 0 || size % known != 0))
    invalid("the shape " + text_of(shape) + " does not fit the tensor's " + std::to_string(size) + " elements");
  if (open != result.end())
    *open = size / known;
  return result;
}

// From the last axis on, each new axis is cut from a run of old ones whose elements are evenly spaced.
inline Layout reshape(const Layout &layout, std::vector<int64_t> shape) {
  Layout result{layout.dtype, std::move(shape), {}, layout.byte_offset, layout.flags};
  if (std::ranges::count(result.shape, 0) != 0)
    return result;
  result.strides.resize(result.shape.size());
  int64_t run = 1, stride = 1; // the elements that are left in the run, and their spacing
  for (size_t axis = result.shape.size(), old = layout.shape.size(); axis-- > 0;) {
    while (run % result.shape[axis] != 0) {
      old--;
      if (run == 1)
        stride = layout.strides[old];
      else if (layout.shape[old] > 1 && layout.strides[old] != wrapping_product(run, stride))
        invalid("the strides " + text_of(layout.strides) + " of the shape " + text_of(layout.shape) +
                " cannot give the shape " + text_of(result.shape) + "; clone the tensor first");
      run *= layout.shape[old];
    }
    result.strides[axis] = stride;
    stride = wrapping_product(stride, result.shape[axis]);
    run /= result.shape[axis];
  }
  return result;
}

inline Layout reinterpret(const Layout &layout, DLDataType dtype) {
  const std::string name = name_of(dtype); // it refuses what is no type
  const int64_t from = element_bits(layout.dtype, layout.flags), to = element_bits(dtype, 0);
  bool fits = from == to || (!layout.shape.empty() && (layout.shape.back() <= 1 || layout.strides.back() == 1));
  const auto rescale = [&](int64_t &elements) {
    const int64_t bits = wrapping_product(elements, from);
    fits = fits && bits % to == 0;
    elements = bits / to;
  };
  Layout result = layout;
  if (fits && from != to) {
    for (size_t axis = 0; axis + 1 < layout.shape.size(); axis++)
      if (layout.shape[axis] > 1)
        rescale(result.strides[axis]);
    rescale(result.shape.back());
    result.strides.back() = 1;
  }
  if (!fits)
    invalid(name_of(layout.dtype) + " with the shape " + text_of(layout.shape) + " and the strides " +
            text_of(layout.strides) + " cannot be viewed as " + name +
            "; the last axis must be dense, and it and the other strides must span whole elements");
  result.dtype = dtype;
  result.flags &= ~uint64_t{DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED};
  return result;
}

} // namespace detail

} // namespace dlferry
