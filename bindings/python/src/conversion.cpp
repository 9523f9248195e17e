#include "conversion.hpp"

#include <algorithm>
#include <ranges>

namespace dlf::python {
namespace {

constexpr std::array scale_roundings{"floor", "up"};

std::vector<int64_t> block_of(nb::handle extents) {
  constexpr int64_t whole_axis = -1;
  std::vector<int64_t> block;
  for (nb::handle extent : in_order(extents, "block", "a sequence with an extent for each axis, such as (1, 32)")) {
    block.push_back(extent.is_none() ? whole_axis : integer_of(extent, "an item of block"));
    if (block.back() < 1 && block.back() != whole_axis)
      invalid("block has the extent {}; each must be at least 1, or None or -1 for a whole axis", extent);
  }
  return block;
}

} // namespace

bool Conversion::read(std::string_view keyword, nb::handle value) {
  const bool is_given = !value.is_none();
  const auto set_flag = [&](uint32_t flag, bool is_set) { flags = is_set ? flags | flag : flags & ~flag; };
  if (keyword == "saturate" || keyword == "round") {
    if (is_given)
      set_flag(keyword == "round" ? DLF_ROUND : DLF_SATURATE, static_cast<bool>(nb::bool_(value)));
  } else if (keyword == "axes") {
    if (is_given) {
      const std::vector<int64_t> given = integers_of(value, "axes", INT32_MIN, INT32_MAX);
      axes.emplace(given.begin(), given.end());
    }
  } else if (keyword == "axis") {
    if (is_given)
      axis = static_cast<int32_t>(integer_of(value, "axis", INT32_MIN, INT32_MAX));
  } else if (keyword == "block") {
    if (is_given)
      block = block_of(value);
  } else if (keyword == "scale_rounding") {
    if (is_given)
      set_flag(DLF_SCALE_UP, choice_of(value, "scale_rounding", scale_roundings) == 1);
  } else {
    const auto *factor = std::ranges::find_if(factors, [&](const Factor &known) { return keyword == known.keyword; });
    if (factor == factors.end())
      return false;
    // It would pass for the number 1.
    if (factor->field == &dlf_options::tensor_scale && PyBool_Check(value.ptr()))
      invalid("tensor_scale is {}, which only quantize() takes; to have it derived here, give tensor_scale_out", value);
    if (is_given)
      given_factors.at(factor - factors.begin()) = value;
  }
  return true;
}

void Conversion::fill(dlf_options &options, int32_t ndim) {
  options.flags |= flags;
  options.axis = axis;
  // To the library, an empty list is one that was not given.
  if (ndim != 0 && ((axes && axes->empty()) || (block && block->empty())))
    invalid("{} is empty, but the source has {} axes", axes && axes->empty() ? "axes" : "block", ndim);
  if (axes && !axes->empty()) {
    const int32_t count = options.axis_count = static_cast<int32_t>(axes->size());
    for (int32_t &entry : *axes)
      entry += entry < 0 && entry >= -count ? count : 0;
    options.axes = axes->data();
  }
  if (block && !block->empty()) {
    options.block_count = static_cast<int32_t>(block->size());
    options.block = block->data();
  }
}

std::vector<int64_t> shape_after_axes(const DLTensor &source, const dlf_options &options) {
  // The library has yet to check the tensor.
  if (source.ndim < 0 || (source.ndim > 0 && !source.shape))
    invalid("a tensor is malformed: it has {} axes, and no shape for them", source.ndim);
  std::vector<int64_t> shape(source.shape, source.shape + source.ndim);
  const std::span axes(options.axes, options.axis_count);
  if (axes.size() == shape.size() && std::ranges::is_permutation(axes, std::views::iota(0, source.ndim)))
    std::ranges::transform(axes, shape.begin(), [&](int32_t axis) { return source.shape[axis]; });
  return shape;
}

} // namespace dlf::python
