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
  if (const Block *block = view.label.device_type == kDLCPU ? nullptr : Tensor::block_of(tensor))
    view.place.owner = block->place.owner;
}

} // namespace

void refuse_any_stream(void *stream, std::string_view name) {
  if (stream == DLF_STREAM_ANY)
    invalid("{} stands for any stream, which can only be recorded for a tensor; name one stream", name);
}

Options read_options(const dlf_options *options) {
  // Braces would clear it whole, by an instruction that takes a tenth of a small copy's time to start.
  Options checked;
  if (!options)
    return checked;
  constexpr size_t first_size = 64;
  const dlf_options given = read_struct(options, first_size, "options");
  if (const uint32_t unknown = given.flags & ~(DLF_SATURATE | DLF_ROUND | DLF_SOURCE_STREAM | DLF_BACKGROUND))
    fail(Code::unsupported, "options.flags has the bits {:#x}, which this version does not know", unknown);
  refuse_any_stream(given.stream, "options.stream");
  refuse_any_stream(given.source_stream, "options.source_stream");

  checked.saturate = (given.flags & DLF_SATURATE) != 0;
  checked.round = (given.flags & DLF_ROUND) != 0;
  // Nothing lies in the first page, which is where an empty slice of Rust's points.
  checked.has_axes = reinterpret_cast<uintptr_t>(given.axes) >= 4096;
  checked.run_on = given.run_on;
  checked.scale = given.scale;
  checked.bias = given.bias;
  checked.run.stream = given.stream;
  checked.run.background = (given.flags & DLF_BACKGROUND) != 0;
  if (given.dtype != DLDataType{}) {
    type_of(given.dtype, "options.dtype");
    checked.dtype = given.dtype;
  }
  if (given.axis_count < 0)
    invalid("options.axis_count is {}; it must be 0, or the source's number of axes", given.axis_count);
  if (given.axis_count > 0)
    checked.axes = {&required(given.axes, "options.axes"), static_cast<size_t>(given.axis_count)};
  if (given.flags & DLF_SOURCE_STREAM)
    checked.run.source_stream = given.source_stream;
  else if (given.source_stream)
    invalid("options.source_stream is set, but options.flags lacks DLF_SOURCE_STREAM");
  return checked;
}

Options read_plan_options(const dlf_options *options) {
  Options checked = read_options(options);
  if (const auto &[stream, source_stream, background] = checked.run; stream || source_stream || background)
    invalid("{} belongs to each run of a plan; leave it out here, and give it when you run the plan",
            background ? "the background"
            : stream   ? "options.stream"
                       : "options.source_stream");
  return checked;
}

RunOptions read_run_options(const dlf_options *options) {
  const Options checked = read_options(options);
  for (const auto &[is_set, name] : {std::pair{checked.saturate, "saturation"},
                                     {checked.round, "rounding"},
                                     {checked.dtype.has_value(), "options.dtype"},
                                     {checked.has_axes, "options.axes"},
                                     {checked.run_on != nullptr, "options.run_on"},
                                     {checked.scale != nullptr, "options.scale"},
                                     {checked.bias != nullptr, "options.bias"}})
    if (is_set)
      invalid("{} is fixed when a plan is made; give it to the call that makes the plan", name);
  return checked.run;
}

void permute(View &view, const Options &options) {
  if (options.has_axes && options.axes.empty() && view.ndim() > 0)
    invalid("options.axes is set, but options.axis_count is 0; set it to {}, the number of axes of {}", view.ndim(),
            view.name);
  view.permute(options.axes);
}

View destination_of(const dlf_tensor *tensor, const Options &options, std::string_view name) {
  View view(tensor, name);
  note_owner(view, tensor);
  view.require_writable();
  if (options.dtype && *options.dtype != view.dtype)
    invalid("options.dtype is {}, but {} is {}; leave it out of a copy", dtype_name(*options.dtype), name,
            dtype_name(view.dtype));
  return view;
}

View source_of(const dlf_tensor *tensor, const Options &options, std::string_view name) {
  View view(tensor, name);
  note_owner(view, tensor);
  permute(view, options);
  return view;
}

View source_of(const DLManagedTensor &tensor, const Options &options, std::string_view name) {
  View view(tensor.dl_tensor, 0, name);
  note_owner(view, &tensor);
  permute(view, options);
  return view;
}

} // namespace dlf
