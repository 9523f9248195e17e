// Transfers that make their result.
#include "api/boundary.hpp"
#include "api/context.hpp"
#include "api/event.hpp"
#include "api/request.hpp"
#include "api/tensor.hpp"
#include "core/dtype.hpp"

using namespace dlf;

namespace {

// The source's shape, with its lanes as the last axis, less the axis that the result's lanes take.
std::unique_ptr<Tensor> result_for(const View &src, const dlf_context &to, const Options &options) {
  const DLDataType dtype = options.dtype.value_or(src.dtype);
  if (const Family family = format_of(src.element.type).family;
      !options.dtype && (options.scale || options.bias || options.tensor_scale) &&
      (family == Family::signed_integer || family == Family::unsigned_integer || family == Family::boolean))
    invalid("{} is {}, which would drop the fractions that {} gives; name the result's type in options.dtype", src.name,
            dtype_name(src.dtype),
            options.scale  ? "options.scale"
            : options.bias ? "options.bias"
                           : "options.tensor_scale");
  if (!options.dtype && options.groups)
    invalid("a result that is quantised or restored needs its type; name it in options.dtype");
  SmallVector<int64_t, 8> shape;
  for (const Dim &dim : src.dims)
    shape.push_back(dim.extent);
  // With blocks, lanes always lengthen the last axis, so that the result has as many axes as `block`.
  if (options.has_block && src.dtype.lanes > 1 && src.ndim() > 0) {
    shape.pop_back();
    shape[options.axes.empty() ? shape.size() - 1 : std::ranges::max_element(options.axes) - options.axes.begin()] *=
        src.dtype.lanes;
  }
  if (dtype.lanes > 1) {
    if (shape.empty() || shape.back() % dtype.lanes != 0)
      invalid("options.dtype is {}, whose lanes come from the last axis, but {} gives the shape {}", dtype_name(dtype),
              src.name, src.shape_text());
    shape.back() /= dtype.lanes;
    if (shape.back() == 1 && !options.has_block)
      shape.pop_back();
  }
  return std::make_unique<Tensor>(to, dtype, static_cast<int32_t>(shape.size()), shape.begin(),
                                  DLPACK_FLAG_BITMASK_IS_COPIED);
}

// A clone or move to a partition runs there, unless the caller says otherwise.
Options options_for(const dlf_context &to, const dlf_options *options) {
  Options checked = read_options(options, takes::blocks);
  if (!checked.run_on && to.device->info().partition)
    checked.run_on = &to;
  return checked;
}

// To the result, which was planned without one.
void give_address(Plan &plan, uintptr_t base) {
  for (Transform &transform : plan.transforms)
    if (Operand &result = transform.operands[Scaling::dst]; result.present())
      result.place.base = base;
  if (plan.jobs.size() == 0)
    return;
  Job job = plan.jobs[0];
  job.dst.base = base;
  plan.jobs.replace(0, job);
}

std::unique_ptr<Tensor> clone(View src, const dlf_context &to, const Options &options, dlf_event **done) {
  auto result = result_for(src, to, options);
  View dst = result->blank_view(to, "the result");
  Transfer transfer;
  Request request(options, transfer);
  request.add(dst, src);
  const Ordering ordering = transfer.streams.ordering(options.run);
  if (!dst.empty()) {
    ordering.refuse_capture("an allocation");
    // The first stream is the destination's.
    const bool has_maker = on_gpu(dst.place.memory) && options.run.stream != DLF_STREAM_NONE;
    give_address(transfer.plan, result->allocate(dst, has_maker ? std::optional(ordering.streams()[0]) : std::nullopt));
  }
  request.finish(true);
  // A plugin's memory must be idle when it is freed, and the result may be released at once.
  if (on_plugin(to.memory) && !options.run.background)
    transfer.plan.never_queue();
  std::move(transfer).run_once(options, ordering, done);
  return result;
}

// Whether a move can keep the tensor's memory. If so, its streams have been waited for.
bool stays(View src, const dlf_context &to, const Options &options) {
  const bool relabels = src.label.device_type == kDLCUDAHost && to.label.device_type == kDLCPU;
  if (src.empty() || !src.dense() || !std::ranges::is_sorted(options.axes) ||
      options.dtype.value_or(src.dtype) != src.dtype || options.scale || options.bias || options.groups ||
      (src.label.device_type != to.label.device_type && !relabels))
    return false;
  Transfer transfer;
  Request request(options, transfer);
  request.locate(src, src);
  if (to.label.device_type != kDLCPU && src.place.owner != &to.device->home())
    return false;
  // The copy would refuse a context that has nothing to do with this memory.
  if (const Device *run_on = transfer.plan.run_on;
      run_on && run_on != &host_device() && !run_on->shares_memory_with(*src.place.owner))
    return false;
  request.add_streams(src, src);
  transfer.run(transfer.streams.ordering(options.run), nullptr);
  return true;
}

template <class Managed>
void move(Managed *&tensor, const View &src, uint64_t flags, const dlf_context &to, const Options &checked,
          Managed *(*hand_out)(std::unique_ptr<Tensor>)) {
  if (checked.run.background)
    invalid("a move has finished on return, and so cannot run in the background; make a copy instead");
  if (!stays(src, to, checked)) {
    Managed *old = std::exchange(tensor, hand_out(clone(src, to, checked, nullptr)));
    if (old->deleter)
      old->deleter(old);
  } else if (src.label.device_type != to.label.device_type) {
    DLTensor relabelled = tensor->dl_tensor;
    relabelled.device = to.label;
    auto result = std::make_unique<Tensor>(relabelled, flags);
    result->own(tensor);
    tensor = hand_out(std::move(result));
  }
}

} // namespace

dlf_error *dlf_clone(dlf_tensor **result, const dlf_tensor *src, dlf_context *to, const dlf_options *options,
                     dlf_event **done) {
  return guarded([&] {
    clear(done);
    dlf_tensor *&made = cleared(result, "result");
    const Options checked = options_for(required(to, "to"), options);
    made = Tensor::hand_out(clone(source_of(src, checked), *to, checked, done));
  });
}

dlf_error *dlf_move(dlf_tensor **tensor, dlf_context *to, const dlf_options *options) {
  return guarded([&] {
    const uint64_t flags = readable(required(tensor, "tensor"), "*tensor").flags;
    const Options checked = options_for(required(to, "to"), options);
    move(*tensor, source_of(*tensor, checked, "the tensor"), flags, *to, checked, Tensor::hand_out);
  });
}

dlf_error *dlf_move_legacy(DLManagedTensor **tensor, dlf_context *to, const dlf_options *options) {
  return guarded([&] {
    required(required(tensor, "tensor"), "*tensor");
    const Options checked = options_for(required(to, "to"), options);
    move(*tensor, source_of(**tensor, checked, "the tensor"), 0, *to, checked, Tensor::hand_out_legacy);
  });
}
