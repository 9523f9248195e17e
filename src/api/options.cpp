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

// Nothing lies in the first page, which is where an empty slice of Rust's points.
bool points(const void *array) { return reinterpret_cast<uintptr_t>(array) >= 4096; }

void read_groups(Options &checked, const dlf_options &given, unsigned taken) {
  const auto note = [&](unsigned group, bool is_set, const char *name, const char *calls) {
    if (is_set && !(taken & group))
      invalid("{} is only for {}; leave it out", name, calls);
    checked.groups |= is_set ? group : 0;
  };
  constexpr const char *copies = "a copy or a batch between tensors that exist", *tensors = "transfers between tensors";
  note(takes::indexes, checked.dst_index = given.dst_index, "options.dst_index", copies);
  note(takes::indexes, checked.src_index = given.src_index, "options.src_index", copies);
  checked.axis = given.axis;
  note(takes::indexes, checked.axis != 0, "options.axis", copies);
  note(takes::blocks, checked.has_block = points(given.block) || given.block_count, "options.block", tensors);
  note(takes::blocks, checked.scale_out = given.scale_out, "options.scale_out", tensors);
  note(takes::blocks, checked.tensor_scale = given.tensor_scale, "options.tensor_scale", tensors);
  note(takes::blocks, checked.tensor_scale_out = given.tensor_scale_out, "options.tensor_scale_out", tensors);
  checked.scale_up = (given.flags & DLF_SCALE_UP) != 0;
  note(takes::blocks, checked.scale_up, "rounding the scales up", tensors);
  note(takes::pairs, checked.pairs = given.pairs, "options.pairs", "a batch");
  note(takes::color, checked.color = given.color, "options.color", "video frames and whole video arrays");
  if (given.block_count < 0)
    invalid("options.block_count is {}; it must be 0, or the quantised tensor's number of axes", given.block_count);
  if (given.block_count > 0)
    checked.block = {&required(given.block, "options.block"), static_cast<size_t>(given.block_count)};
}

} // namespace

void refuse_any_stream(void *stream, std::string_view name) {
  if (stream == DLF_STREAM_ANY)
    invalid("{} stands for any stream, which can only be recorded for a tensor; name one stream", name);
}

Options read_options(const dlf_options *options, unsigned taken) {
  // Braces would clear it whole, by an instruction that takes a tenth of a small copy's time to start.
  Options checked;
  if (!options)
    return checked;
  constexpr size_t first_size = 64;
  const dlf_options given = read_struct(options, first_size, "options");
  if (const uint32_t unknown = given.flags & ~(DLF_SATURATE | DLF_ROUND | DLF_SOURCE_STREAM | DLF_BACKGROUND |
                                               DLF_SCALE_UP | DLF_ONE_THREAD | DLF_NON_TEMPORAL))
    fail(Code::unsupported, "options.flags has the bits {:#x}, which this version does not know", unknown);
  refuse_any_stream(given.stream, "options.stream");
  refuse_any_stream(given.source_stream, "options.source_stream");

  checked.saturate = (given.flags & DLF_SATURATE) != 0;
  checked.round = (given.flags & DLF_ROUND) != 0;
  checked.hints = {(given.flags & DLF_ONE_THREAD) != 0, (given.flags & DLF_NON_TEMPORAL) != 0};
  checked.has_axes = points(given.axes);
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
  read_groups(checked, given, taken);
  return checked;
}

Options with_pair(Options batch, const dlf_options &pair) {
  const Options own = read_options(&pair, takes::indexes | takes::blocks);
  if (own.dst_index || own.src_index || own.run_on || own.run.stream || own.run.source_stream || own.run.background ||
      own.hints)
    invalid("indexes, streams, hints, options.run_on and the background belong to the whole batch; give them there");
  const auto replace = [&](auto Options::*member) {
    if (own.*member)
      batch.*member = own.*member;
  };
  for (const auto flag :
       {&Options::saturate, &Options::round, &Options::scale_up, &Options::has_axes, &Options::has_block})
    replace(flag);
  for (const auto factor :
       {&Options::scale, &Options::bias, &Options::scale_out, &Options::tensor_scale, &Options::tensor_scale_out})
    replace(factor);
  replace(&Options::dtype);
  replace(&Options::axis);
  batch.axes = own.has_axes ? own.axes : batch.axes;
  batch.block = own.has_block ? own.block : batch.block;
  batch.groups |= own.groups;
  return batch;
}

Options read_plan_options(const dlf_options *options, unsigned taken) {
  Options checked = read_options(options, taken);
  if (const auto &[stream, source_stream, background] = checked.run; stream || source_stream || background)
    invalid("{} belongs to each run of a plan; leave it out here, and give it when you run the plan",
            background ? "the background"
            : stream   ? "options.stream"
                       : "options.source_stream");
  return checked;
}

RunOptions read_run_options(const dlf_options *options) {
  const Options checked = read_options(options, ~0U);
  for (const auto &[is_set, name] : {std::pair{checked.saturate, "saturation"},
                                     {checked.round, "rounding"},
                                     {checked.dtype.has_value(), "options.dtype"},
                                     {checked.has_axes, "options.axes"},
                                     {checked.run_on != nullptr, "options.run_on"},
                                     {checked.scale != nullptr, "options.scale"},
                                     {checked.bias != nullptr, "options.bias"},
                                     {static_cast<bool>(checked.hints), "a hint"},
                                     {checked.groups != 0, "every option but the streams and the background"}})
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

void unpermute(View &dst, const Options &options) {
  View checked = dst;
  permute(checked, options);
  const SmallVector<Dim, 8> before = dst.dims;
  for (size_t i = 0; i < options.axes.size(); i++)
    dst.dims[options.axes[i]] = before[i];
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
