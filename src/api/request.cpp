#include "api/request.hpp"

#include "api/context.hpp"
#include "api/event.hpp"
#include "backends/plugin/registry.hpp"
#include "core/device_names.hpp"
#include "core/error.hpp"
#include "transfer/background.hpp"
#include "transfer/execute.hpp"
#include "transfer/indexes.hpp"

namespace dlf {
namespace {

bool labelled_cpu(const View &view) { return view.label.device_type == kDLCPU; }

// The context whose memory this is, if that is a GPU's.
Device *gpu_of(const View &view) {
  return on_gpu(view.place.memory) || in_array(view.place.memory) ? view.place.owner : nullptr;
}

bool is_on(const View &view, const Device &device) { return gpu_of(view) && gpu_of(view)->shares_memory_with(device); }

void keep(Plan &plan, std::shared_ptr<const void> context) {
  if (std::ranges::find(plan.kept, context) == plan.kept.end())
    plan.kept.push_back(std::move(context));
}

} // namespace

void Transfer::keep_contexts_alive(const Options &options) {
  streams.for_each_context([&](Device &context) { keep(plan, context.shared()); });
  // This is the application's own reference, which also holds a partition's SMs.
  if (options.run_on)
    plan.kept.push_back(options.run_on->device);
}

void Transfer::run(const Ordering &ordering, dlf_event **done) const {
  track(done, [&](bool asynchronous) { return execute(plan, ordering, asynchronous); });
}

void Transfer::run_once(const Options &options, const Ordering &ordering, dlf_event **done) && {
  if (!options.run.background)
    return run(ordering, done);
  keep_contexts_alive(options);
  run_in_background(std::make_shared<const Transfer>(std::move(*this)), ordering, done);
}

void run_in_background(const std::shared_ptr<const Transfer> &transfer, const Ordering &ordering, dlf_event **done) {
  if (!done)
    invalid("a transfer in the background needs an event to tell when it has finished, and this call gives none");
  track(done, [&](bool /*asynchronous*/) { return execute_in_background({transfer, &transfer->plan}, ordering); });
}

Request::Request(const Options &options, Transfer &transfer)
    : options_(options), plan_(transfer.plan), streams_(transfer.streams) {
  if (options.scale)
    scale_.emplace(source_of(options.scale, {}, "options.scale"));
  if (options.bias)
    bias_.emplace(source_of(options.bias, {}, "options.bias"));
  plan_.run_on = options.run_on ? options.run_on->device.get() : nullptr;
}

// A view that has no address, or is an array's, has been given its place by the caller.
void Request::locate(View &view) {
  if (!view.place.base || in_array(view.place.memory) || std::exchange(view.located, true))
    return;
  if (is_built_in(view.label.device_type))
    locator_.locate(view);
  else // another thread may release the context meanwhile
    keep(plan_, plugin::locate(view, view.place.owner ? view.place.owner : plan_.run_on));
}

void Request::locate(View &dst, View &src) {
  for (View *view : {&dst, &src})
    if (!labelled_cpu(*view))
      locate(*view);
  // Pinned memory may be labelled cpu. That matters only to a GPU, or for finding a default stream's context.
  const RunOptions &run = options_.run;
  const bool default_stream_named =
      (run.stream && is_default_stream(run.stream)) || (run.source_stream && is_default_stream(*run.source_stream));
  const bool may_be_pinned = gpu_of(dst) || gpu_of(src) ||
                             (plan_.run_on && plan_.run_on->kind() == Device::Kind::gpu) ||
                             (default_stream_named && labelled_cpu(dst) && labelled_cpu(src));
  for (View *view : {&dst, &src}) {
    if (may_be_pinned && labelled_cpu(*view))
      locate(*view);
    if (!view->place.owner)
      view->place.owner = &host_device();
  }
}

void Request::require_runs_on_gpu_of(const View &dst, const View &src) const {
  const View &ordered = gpu_of(dst) ? dst : src;
  const Device *run_on = plan_.run_on;
  if (!run_on || !gpu_of(ordered) || is_on(dst, *run_on) || is_on(src, *run_on))
    return;
  const bool owns_one = run_on != &host_device() && (run_on == dst.place.owner || run_on == src.place.owner);
  if (!owns_one)
    invalid("the transfer is to run on {}, but {} is on {}; options.run_on must be on the tensors' device",
            run_on == &host_device() ? "the cpu" : run_on->info().name, ordered.name, gpu_of(ordered)->info().name);
}

void Request::add_streams(View &dst, View &src) {
  locate(dst, src);
  if (dst.empty() || src.empty())
    return;
  require_runs_on_gpu_of(dst, src);
  streams_.add_pair(dst, src);
}

// A factor or an index.
void Request::add_input(View &input, bool read_now, const View &dst, const View &src) {
  if (!labelled_cpu(input) || gpu_of(dst) || gpu_of(src))
    locate(input);
  if (read_now || !input.place.owner)
    input.place = {&host_device(), input.place.base, input.place.offset_bits, Memory::pageable};
  if (const Device &owner = *input.place.owner;
      !on_host(input.place.memory) && !is_on(dst, owner) && !is_on(src, owner))
    invalid("{} is on {}, where the transfer does not run; move it to the host, or to the tensors' CUDA GPU",
            input.name, owner.info().name);
  streams_.add_input(input, dst, src);
}

Arithmetic Request::arithmetic(const View &dst, const View &src) {
  for (std::optional<View> *factor : {&scale_, &bias_})
    if (*factor && !dst.empty() && !src.empty())
      add_input(**factor, false, dst, src);
  if (scale_ && bias_ && gpu_of(*scale_) && gpu_of(*bias_) && !is_on(*scale_, *gpu_of(*bias_)))
    invalid("options.scale and options.bias are on different GPUs; move one of them");
  return {options_.saturate, options_.round, scale_ ? &*scale_ : nullptr, bias_ ? &*bias_ : nullptr};
}

void Request::add(View &dst, View &src, uint32_t pair) {
  add_streams(dst, src);
  const Arithmetic how = arithmetic(dst, src);
  plan_.jobs.add(pair, [&](Job &job) { return plan_copy(job, dst, src, how); });
}

void Request::add_indexed(View &dst, View *dst_index, View &src, View *src_index) {
  add_streams(dst, src);
  // One that is labelled cpu is checked during the call, so its values must be taken then too, even from pinned memory.
  for (View *index : {dst_index, src_index})
    if (index && !dst.empty() && !src.empty())
      add_input(*index, labelled_cpu(*index), dst, src);
  const Arithmetic how = arithmetic(dst, src);
  plan_.jobs.add(0, [&](Job &job) {
    const bool moves = plan_indexed(job, dst, dst_index, src, src_index, how);
    if (!moves && job.indexed()) // no run will check them
      check_indexes(job);
    return moves;
  });
}

} // namespace dlf
