// Quantising into new tensors. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/transfer.hpp>

namespace dlferry {

struct Quantized {
  Tensor values;
  Tensor scales; // one for each block
};

// Allocates values and scales in `to`, and copies `src` there with `options.block`. It has finished on return. The
// way back is a copy with {.block = ..., .scale = &scales}.
[[nodiscard]] inline Quantized quantize(const Tensor &src, const Context &to, DLDataType dtype, DLDataType scale_dtype,
                                        Options options) {
  if (options.scale_out || options.dst_index || options.src_index)
    detail::invalid("quantize fills new tensors, so it takes no options.scale_out and no index; use copy");
  // The copy refuses axes and blocks that do not fit, so here they only have to give some shape.
  std::vector<int64_t> shape(src.shape().begin(), src.shape().end());
  for (size_t i = 0; i < std::min(shape.size(), options.axes.size()); i++)
    if (const auto axis = static_cast<size_t>(options.axes[i]); axis < shape.size())
      shape[i] = src.shape()[axis];
  if (!shape.empty())
    shape.back() *= src.dtype().lanes;
  std::vector<int64_t> blocks(shape.size(), 1);
  for (size_t i = 0; i < std::min(shape.size(), options.block.size()); i++)
    if (const int64_t extent = options.block[i]; extent > 0)
      blocks[i] = shape[i] / extent + (shape[i] % extent != 0);
  if (!shape.empty() && dtype.lanes > 1)
    shape.back() /= dtype.lanes;

  const auto allocated = [&](DLDataType type, const std::vector<int64_t> &extents) {
    dlf_tensor *made = nullptr;
    check(dlf_tensor_alloc_on_stream(to.get(), &type, detail::count_of(extents.size()), extents.data(), options.stream,
                                     &made));
    return detail::Transfer::own(made);
  };
  Quantized result{allocated(dtype, shape), allocated(scale_dtype, blocks)};
  options.scale_out = &result.scales;
  copy(result.values, src, options);
  return result;
}

} // namespace dlferry
