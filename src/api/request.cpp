#include "api/request.hpp"

#include "api/context.hpp"
#include "api/event.hpp"
#include "backends/plugin/registry.hpp"
#include "core/device_names.hpp"
#include "core/dtype.hpp"
#include "core/error.hpp"
#include "plan/batch_overlap.hpp"
#include "plan/overlap.hpp"
#include "transfer/background.hpp"
#include "transfer/execute.hpp"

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

// A tensor of the options.
class Optional {
public:
  Optional(const dlf_tensor *tensor, std::string_view name, bool written = false) {
    if (tensor)
      view_.emplace(written ? destination_of(tensor, {}, name) : source_of(tensor, {}, name));
  }
  View *get() { return view_ ? &*view_ : nullptr; }

private:
  std::optional<View> view_;
};

} // namespace

void require_apart(std::initializer_list<const View *> written, std::initializer_list<const View *> read) {
  for (const View *const *one = written.begin(); one != written.end(); one++)
    for (const std::span others : {std::span(one + 1, written.end()), std::span(read)})
      for (const View *other : others)
        if (*one && other && overlap(*other, **one))
          invalid("{} overlaps {}; copy it first", other->name, (*one)->name);
}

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

Request::Request(const Options &options, Transfer &transfer, bool is_batch)
    : options_(options), plan_(transfer.plan), streams_(transfer.streams), is_batch_(is_batch) {
  if (options.dst_index)
    dst_index_.emplace(source_of(options.dst_index, {}, "dst_index"));
  if (options.src_index)
    src_index_.emplace(source_of(options.src_index, {}, "src_index"));
  plan_.hints = options.hints;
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

void Request::add_operand(View &operand, const View &dst, const View &src) {
  if (!labelled_cpu(operand) || gpu_of(dst) || gpu_of(src))
    locate(operand);
  if (!operand.place.owner)
    operand.place.owner = &host_device();
  streams_.add_input(operand, dst, src);
}

std::optional<Selection> Request::select(const View &dst, const View &src, const Options &own) {
  if (!(own.groups & takes::indexes))
    return std::nullopt;
  if (!dst_index_ && !src_index_ && !own.is_indexed_copy)
    invalid("options.axis is for dst_index and src_index, and there is neither; leave it out");
  const int64_t ndim = static_cast<int64_t>(std::min(dst.ndim(), src.ndim())),
                axis = own.axis + (own.axis < 0 ? ndim : 0);
  if (ndim == 0)
    invalid("{} has no axis to index", dst.ndim() == 0 ? dst.name : src.name);
  if (axis < 0 || axis >= ndim)
    invalid("options.axis is {}, but {} has {} axes", own.axis, dst.ndim() <= src.ndim() ? dst.name : src.name, ndim);
  if (!own.axes.empty() && own.axes[axis] != axis)
    invalid("options.axes[{0}] is {1}; an indexed copy must keep axis {0} in place", axis, own.axes[axis]);
  // One that is labelled cpu is checked during the call, so its values must be taken then too, even from pinned memory.
  for (std::optional<View> *index : {&dst_index_, &src_index_})
    if (*index && !dst.empty() && !src.empty())
      add_input(**index, labelled_cpu(**index), dst, src);
  return Selection{dst_index_ ? &*dst_index_ : nullptr, src_index_ ? &*src_index_ : nullptr, static_cast<size_t>(axis)};
}

// `job` has come from pair_views. Only the indexes that are labelled cpu can be read if it has nothing to move.
void Request::share_indexes(const Job &job, size_t axis) {
  if (!job.indexed())
    return;
  const Indexes own{job.dst_index, job.src_index, job.nest[job.nest.size() - 1 - axis].extent};
  const auto limits = [](const Indexes &indexes) {
    return std::pair(indexes.dst ? indexes.dst->limit : 0, indexes.src ? indexes.src->limit : 0);
  };
  if (plan_.indexes && limits(*plan_.indexes) != limits(own))
    invalid("its tensors have other numbers of slices than those of the pairs before it, whose indexes it shares; copy "
            "it in a call of its own");
  plan_.indexes = own;
}

void Request::note_footprint(const View *written, const View *read, uint32_t pair) {
  if (!is_batch_ || (written && written->empty()) || (read && read->empty()))
    return;
  if (!footprints_)
    footprints_ = std::make_unique<Batch>();
  // A side that is left out gets a byte of its own, in a space that no tensor has.
  const Place nowhere{
      .base = 1, .offset_bits = static_cast<int64_t>(footprints_->size()) * 256, .memory = Memory::plugin_handle};
  const View &view = written ? *written : *read;
  Job job{written ? view.place : nowhere, written ? nowhere : view.place, copying(view.element)};
  job.src.base += written != nullptr;
  for (const Dim &dim : view.dims)
    job.nest.push_back({dim.extent, written ? dim.stride : 0, written ? 0 : dim.stride, 0, 0});
  footprints_->add(job, pair);
}

void Request::add_least_tensor_scale(View level, uint32_t pair) {
  View least({const_cast<float *>(&least_tensor_scale), {kDLCPU, 0}, 0, dtype_of(Type::float32)}, 0, level.name);
  level.dims = {};
  add_streams(level, least);
  plan_.jobs.add(pair, [&](Job &job) { return plan_copy(job, level, least, {}); });
}

// Transforms run in turn, so each pair's take the same working memory as those before.
void Request::add_scaling(FunctionRef<void(Scratch)> plan_it) {
  SmallVector<int64_t, 2> needed;
  for (Plan::Buffer &buffer : plan_.buffers)
    needed.push_back(std::exchange(buffer.bytes, 0));
  plan_it([&](const Place &near, int64_t bytes) { return plan_.scratch(near, bytes); });
  for (size_t i = 0; i < needed.size(); i++)
    plan_.buffers[i].bytes = std::max(plan_.buffers[i].bytes, needed[i]);
}

void Request::add_with_operands(View &dst, View &src, const Options &own, uint32_t pair) {
  Optional scale(own.scale, "options.scale"), bias(own.bias, "options.bias"),
      level(own.tensor_scale, "options.tensor_scale");
  Optional scale_out(own.scale_out, "options.scale_out", true),
      level_out(own.tensor_scale_out, "options.tensor_scale_out", true);
  const std::optional<Selection> selection = select(dst, src, own);
  Arithmetic how{own.saturate, own.round, scale.get(), bias.get(), {}, selection ? &*selection : nullptr};
  how.lanes = match_lanes(dst, src, own.axes, how.selection);
  const Blocks blocks{own.block, own.has_block, own.axes, scale_out.get(), level.get(), level_out.get(), own.scale_up};
  const bool is_transform = needs_transform(how, blocks);

  for (View *operand : {scale.get(), bias.get(), level.get(), scale_out.get(), level_out.get()})
    if (operand && !dst.empty() && !src.empty())
      is_transform ? add_operand(*operand, dst, src) : add_input(*operand, false, dst, src);
  if (!is_transform && how.scale && how.bias && gpu_of(*how.scale) && gpu_of(*how.bias) &&
      !is_on(*how.scale, *gpu_of(*how.bias)))
    invalid("options.scale and options.bias are on different GPUs; move one of them");
  const View *const dst_index = selection ? selection->dst_index : nullptr, *const src_index =
                                                                                selection ? selection->src_index
                                                                                          : nullptr;
  require_apart({&dst, scale_out.get(), level_out.get()}, {how.scale, how.bias, level.get(), dst_index, src_index});
  require_apart({scale_out.get(), level_out.get()}, {&src});

  Job paired;
  if (selection || is_transform)
    pair_views(paired, dst, src, how.selection);
  if (selection)
    share_indexes(paired, selection->axis);
  if (is_transform) {
    add_scaling([&](Scratch scratch) { plan_scaling(plan_.transforms, paired, dst, src, how, blocks, scratch); });
    if (level_out.get() && src.empty())
      add_least_tensor_scale(*level_out.get(), pair);
    for (const View *written : {&dst, scale_out.get(), src.empty() ? nullptr : level_out.get()})
      if (written)
        note_footprint(written, nullptr, pair);
    if (!is_in_place(dst, src))
      note_footprint(nullptr, &src, pair);
  } else {
    plan_.jobs.add(pair, [&](Job &job) { return plan_copy(job, dst, src, how); });
  }
  // Unless a pair replaces them, the whole batch's factors have been compared with every destination.
  for (bool *noted = noted_shared_.data();
       const auto &[factor, shared] : {std::pair{scale.get(), own.scale == options_.scale},
                                       {bias.get(), own.bias == options_.bias},
                                       {level.get(), own.tensor_scale == options_.tensor_scale}}) {
    if (factor && options_.pairs && (!shared || !std::exchange(*noted, true)))
      note_footprint(nullptr, factor, pair);
    noted++;
  }
}

void Request::add(View &dst, View &src, const Options &own, uint32_t pair) {
  add_streams(dst, src);
  if (own.scale || own.bias || own.groups || dst.dtype.lanes != src.dtype.lanes)
    return add_with_operands(dst, src, own, pair);
  plan_.jobs.add(pair, [&](Job &job) { return plan_copy(job, dst, src, {own.saturate, own.round}); });
}

void Request::finish(bool new_destinations) {
  if (footprints_) {
    const size_t count = footprints_->size();
    for (size_t i = 0; i < plan_.jobs.size(); i++)
      footprints_->add(plan_.jobs[i], plan_.jobs.pair_of(i));
    const std::vector<Overlap> overlaps = find_overlaps(*footprints_);
    for (size_t i = 0; i < std::min(count, overlaps.size()); i++)
      if (overlaps[i] != Overlap::nothing)
        invalid(
            "pair {} of the batch has factors that the batch overwrites, or such a source with blocks or with factors "
            "that are not float32; copy it in a call of its own",
            footprints_->pair_of(i));
  }
  if (plan_.indexes && plan_.jobs.size() == 0 && plan_.transforms.empty()) { // no run will check them
    plan_.check_indexes();
    plan_.indexes.reset();
  }
  plan_.route(new_destinations);
}

} // namespace dlf
