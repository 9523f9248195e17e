#include "api/options.hpp"

#include "api/boundary.hpp"
#include "api/context.hpp"
#include "api/tensor.hpp"
#include "core/device_names.hpp"
#include "core/dtype.hpp"

namespace dlf {
namespace {

// A tensor of ours says whose it is. Two plugins may hand out the same handle under the same label, and after a reset a
// CUDA address may be another allocation's.
template <class Managed> void note_owner(View &view, const Managed *tensor) {
  const Block *block = view.label.device_type == kDLCPU ? nullptr : Tensor::block_of(tensor);
  if (block && is_built_in(view.label.device_type))
    cuda::require_usable(*block->place.owner);
  else if (block)
    view.place.owner = block->place.owner;
}

} // namespace

void refuse_any_stream(void *stream, std::string_view name) {
  if (stream == DLF_STREAM_ANY)
    invalid("{} is DLF_STREAM_ANY, which only dlf_tensor_record_stream takes; name one stream", name);
}

Options read_options(const dlf_options *options) {
  if (!options)
    return {};
  constexpr size_t first_size = 64;
  const dlf_options given = read_struct(options, first_size, "options");
  if (const uint32_t unknown = given.flags & ~(DLF_SATURATE | DLF_ROUND | DLF_SOURCE_STREAM))
    fail(Code::unsupported, "options.flags has the bits {:#x}, which this version does not know", unknown);
  refuse_any_stream(given.stream, "options.stream");
  refuse_any_stream(given.source_stream, "options.source_stream");

  Options checked{.saturate = (given.flags & DLF_SATURATE) != 0,
                  .round = (given.flags & DLF_ROUND) != 0,
                  .stream = given.stream,
                  .scale = given.scale,
                  .bias = given.bias};
  if (given.dtype != DLDataType{}) {
    type_of(given.dtype, "options.dtype");
    checked.dtype = given.dtype;
  }
  if (given.axis_count < 0)
    invalid("options.axis_count is {}; it must be 0, or the source's number of axes", given.axis_count);
  if (given.axis_count > 0)
    checked.axes = {&required(given.axes, "options.axes"), static_cast<size_t>(given.axis_count)};
  // Only a tensor's own struct tells whether its context is still there.
  if (given.scale)
    source_of(given.scale, {}, "options.scale");
  if (given.bias)
    source_of(given.bias, {}, "options.bias");
  if (given.run_on)
    checked.run_on = given.run_on->device.get();
  if (given.flags & DLF_SOURCE_STREAM)
    checked.source_stream = given.source_stream;
  else if (given.source_stream)
    invalid("options.source_stream is set, but options.flags lacks DLF_SOURCE_STREAM");
  return checked;
}

View destination_of(const dlf_tensor *tensor, const Options &options, std::string_view name) {
  View view(tensor, name);
  note_owner(view, tensor);
  view.require_writable();
  if (options.dtype && *options.dtype != view.dtype)
    invalid("options.dtype is {}, but {} is {}; leave it zero in a copy", dtype_name(*options.dtype), name,
            dtype_name(view.dtype));
  return view;
}

View source_of(const dlf_tensor *tensor, const Options &options, std::string_view name) {
  View view(tensor, name);
  note_owner(view, tensor);
  view.permute(options.axes);
  return view;
}

View source_of(const DLManagedTensor &tensor, const Options &options, std::string_view name) {
  View view(tensor.dl_tensor, 0, name);
  note_owner(view, &tensor);
  view.permute(options.axes);
  return view;
}

} // namespace dlf
