#include "quantize.hpp"

#include "request.hpp"

namespace dlf::python {
namespace {

using namespace nb::literals;

// The tensors that the library's messages speak of are made here, from these keywords.
constexpr auto respellings = std::to_array<Respelling>({{"options.tensor_scale_out", "tensor_scale=True"},
                                                        {"options.scale_out is derived", "scales are derived"},
                                                        {"options.scale_out", "scale_dtype"},
                                                        {"dst is ", "dtype is "}});

// The shape of the result, counted in single values: lanes lengthen the source's last axis.
std::vector<int64_t> value_shape(DLTensor source, const dlf_options &options) {
  std::vector<int64_t> lengthened = shape_after_axes(source, {});
  if (!lengthened.empty())
    lengthened.back() *= source.dtype.lanes;
  source.shape = lengthened.data();
  std::vector<int64_t> shape = shape_after_axes(source, options);
  pick_slices(shape, options.src_index, options.axis);
  return shape;
}

std::vector<int64_t> in_lanes(std::vector<int64_t> shape, DLDataType dtype) {
  if (dtype.lanes == 1)
    return shape;
  if (shape.empty() || shape.back() % dtype.lanes != 0)
    invalid("dtype is {}, so the last axis must be a multiple of {}, but it has the extent {}", name_of(dtype),
            dtype.lanes, shape.empty() ? 1 : shape.back());
  shape.back() /= dtype.lanes;
  return shape;
}

std::vector<int64_t> in_blocks(std::vector<int64_t> shape, std::span<const int64_t> block) {
  if (block.size() != shape.size())
    invalid("block has {} extents, but x has {} axes; give one for each, with None for a whole axis", block.size(),
            shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = block[axis] < 0 ? std::min<int64_t>(shape[axis], 1)
                                  : shape[axis] / block[axis] + (shape[axis] % block[axis] != 0 ? 1 : 0);
  return shape;
}

nb::tuple quantize(nb::handle x, nb::handle device, nb::handle dtype, nb::handle scale_dtype, nb::handle tensor_scale,
                   bool non_blocking, bool background, const nb::kwargs &keywords) {
  for (const char *keyword : {"scale_out", "tensor_scale_out", "dst_index"})
    if (keywords.contains(keyword))
      nb::raise_type_error("quantize() makes its results, so it takes no %s; copy() writes into yours", keyword);
  if (!PyBool_Check(tensor_scale.ptr()))
    keywords["tensor_scale"] = tensor_scale;
  const DLDataType value_type = dtype_of(dtype), scale_type = dtype_of(scale_dtype);
  const ContextRef context = context_of(device);

  Request request(keywords, mode_of(non_blocking, background));
  request.destination(context.get());
  const dlf_tensor *source = request.source(x, "x");
  dlf_options &options = request.options(source->dl_tensor.ndim);
  const std::vector<int64_t> shape = value_shape(source->dl_tensor, options), whole_tensor(shape.size(), -1);
  if (!options.block && !shape.empty()) {
    options.block = whole_tensor.data();
    options.block_count = static_cast<int32_t>(whole_tensor.size());
  }
  const std::vector<int64_t> scale_shape = in_blocks(shape, std::span(options.block, options.block_count));

  nb::list results;
  const auto allocate = [&](DLDataType type, std::span<const int64_t> extents) {
    const MemoryRef memory = request.allocate(context.get(), type, extents);
    results.append(Tensor(memory));
    return memory->tensor;
  };
  const dlf_tensor *values = allocate(value_type, in_lanes(shape, value_type));
  options.scale_out = allocate(scale_type, scale_shape);
  if (tensor_scale.is(Py_True))
    options.tensor_scale_out = allocate({kDLFloat, 32, 1}, {});
  check(without_gil([&] { return dlf_copy(values, source, &options, request.done()); }), respellings);
  request.finish();
  return nb::tuple(results);
}

} // namespace

void bind_quantize(nb::module_ &module) {
  module.def("quantize", quantize, "x"_a.none(), "device"_a.none(), nb::kw_only(), "dtype"_a,
             "scale_dtype"_a = "float32", "tensor_scale"_a = nb::none(), "non_blocking"_a = false,
             "background"_a = false, "options"_a,
             R"(Gives `x` on `device` as (values, scales), with a scale for each block. It takes the options of copy().

dtype: of the values. One with lanes, such as PyTorch's float4_e2m1fn_x2, divides the last axis.
block: an extent for each axis of the result, with None for a whole axis. Without it, the tensor is one block.
scale_dtype: float8_e8m0fnu for the MX formats, and float8_e4m3fn for NVFP4.
tensor_scale: a second level, as in NVFP4. True derives it and gives it as a third result; a number or tensor is used.

The way back is copy(dst, values, scale=scales, block=block).)");
}

} // namespace dlf::python
