#include "transfer/transfer.hpp"

#include "backends/host/allocation.hpp"
#include "core/device_names.hpp"
#include "core/error.hpp"
#include "plan/overlap.hpp"
#include "transfer/execute.hpp"

namespace dlf {
namespace {

bool labelled_cpu(const View &view) { return view.label.device_type == kDLCPU; }

// The context whose memory this is, if that is a GPU's.
Device *gpu_of(const View &view) { return on_host(view.place.memory) ? nullptr : view.place.owner; }

bool is_on(const View &view, const Device &device) {
  return gpu_of(view) && gpu_of(view)->ordinal() == device.ordinal();
}

// The context that a default stream belongs to, for the tensor that it orders.
Device *context_near(const View &ordered, const View &other) {
  if (gpu_of(ordered) || gpu_of(other))
    return gpu_of(ordered) ? gpu_of(ordered) : gpu_of(other);
  return ordered.place.owner ? ordered.place.owner : other.place.owner;
}

bool names_stream(void *handle) { return handle != DLF_STREAM_NONE && !is_default_stream(handle); }

} // namespace

std::unique_ptr<Block> allocate(const View &dense, std::optional<Stream> maker) {
  const int64_t bits = dense.count * std::max(dense.element.bits, dense.dtype.bits);
  return dense.place.owner ? dense.place.owner->allocate(dense.place.memory, bits, maker) : host::allocate(bits);
}

Transfer::Transfer(const Options &options, size_t pairs) : options_(options) {
  if (options.scale)
    scale_.emplace(options.scale, "options.scale");
  if (options.bias)
    bias_.emplace(options.bias, "options.bias");
  if (names_stream(options.stream))
    named_stream_ = cuda::find_stream(options.stream, nullptr);
  if (options.source_stream && names_stream(*options.source_stream))
    named_source_stream_ = cuda::find_stream(*options.source_stream, nullptr);
  runners_ = {options.run_on.value_or(nullptr), named_stream_ ? named_stream_->device : nullptr};
  jobs_.reserve(pairs);
}

void Transfer::locate(View &view) {
  if (view.place.owner || !view.place.base)
    return;
  const DLDeviceType type = view.label.device_type;
  if (type != kDLCPU && type != kDLCUDA && type != kDLCUDAHost && type != kDLCUDAManaged)
    fail(Code::unavailable, "{} is on the device type {}, for which there is no back end", view.name,
         device_type_name(type));
  locator_.locate(view);
}

void Transfer::locate(View &dst, View &src) {
  const bool default_stream_named = (options_.stream && is_default_stream(options_.stream)) ||
                                    (options_.source_stream && is_default_stream(*options_.source_stream));
  if (labelled_cpu(dst) && labelled_cpu(src) && !default_stream_named)
    return;
  // A label that no back end serves is reported before a missing driver.
  locate(labelled_cpu(dst) ? src : dst);
  locate(labelled_cpu(dst) ? dst : src);
}

void Transfer::require_on_gpu_of(const View &dst, const View &src) const {
  const View &ordered = gpu_of(dst) ? dst : src;
  if (!gpu_of(ordered))
    return;
  const int32_t gpu = gpu_of(ordered)->ordinal();
  if (named_stream_ && named_stream_->device->ordinal() != gpu)
    invalid(
        "options.stream belongs to cuda:{}, but {} is on cuda:{}; another GPU's stream goes in options.source_stream",
        named_stream_->device->ordinal(), ordered.name, gpu);
  if (!options_.run_on)
    return;
  if (!runners_.run_on)
    invalid("options.run_on is the cpu context, but {} is on cuda:{}", ordered.name, gpu);
  if (!is_on(dst, *runners_.run_on) && !is_on(src, *runners_.run_on))
    invalid("the transfer is to run on another GPU: options.run_on is on cuda:{}, but {} is on cuda:{}",
            runners_.run_on->ordinal(), ordered.name, gpu);
}

void Transfer::add_default_stream(const View &view) {
  if (is_default_stream(options_.stream) && view.place.owner && (!labelled_cpu(view) || gpu_of(view)))
    ordering_.add(cuda::find_stream(options_.stream, view.place.owner));
}

void Transfer::add_streams(const View &dst, const View &src) {
  require_on_gpu_of(dst, src);
  if (named_stream_)
    ordering_.add(*named_stream_);
  else if (is_default_stream(options_.stream) && (options_.stream || gpu_of(dst) || gpu_of(src)))
    ordering_.add(cuda::find_stream(options_.stream, context_near(dst, src)));
  add_default_stream(dst);

  if (!options_.source_stream)
    add_default_stream(src);
  else if (named_source_stream_)
    ordering_.add(*named_source_stream_);
  else if (is_default_stream(*options_.source_stream))
    ordering_.add(cuda::find_stream(*options_.source_stream, context_near(src, dst)));
}

// A factor or an index.
void Transfer::add_input(const View &input, const View &dst, const View &src) {
  if (const Device *gpu = gpu_of(input); gpu && !is_on(dst, *gpu) && !is_on(src, *gpu))
    invalid("{} is on cuda:{}, where the transfer does not run; move it to the host, or to the tensors' GPU",
            input.name, gpu->ordinal());
  add_default_stream(input);
}

Arithmetic Transfer::arithmetic(const View &dst, const View &src) {
  for (std::optional<View> *factor : {&scale_, &bias_}) {
    if (!*factor || dst.empty() || src.empty())
      continue;
    if (!labelled_cpu(**factor) || gpu_of(dst) || gpu_of(src))
      locate(**factor);
    add_input(**factor, dst, src);
  }
  if (scale_ && bias_ && gpu_of(*scale_) && gpu_of(*bias_) && !is_on(*scale_, *gpu_of(*bias_)))
    invalid("options.scale and options.bias are on different GPUs; move one of them");
  return {options_.saturate, options_.round, scale_ ? &*scale_ : nullptr, bias_ ? &*bias_ : nullptr};
}

void Transfer::add(const View &dst, const View &src) {
  if (!dst.empty() && !src.empty())
    add_streams(dst, src);
  std::vector<Job> &jobs = may_overlap(dst, src) ? overlapping_ : jobs_;
  const Arithmetic how = arithmetic(dst, src);
  if (!plan_copy(jobs.emplace_back(), dst, src, how))
    jobs.pop_back();
}

void Transfer::add_indexed(const View &dst, View *dst_index, const View &src, View *src_index) {
  if (!dst.empty() && !src.empty()) {
    add_streams(dst, src);
    for (View *index : {dst_index, src_index}) {
      if (!index)
        continue;
      if (!labelled_cpu(*index) || gpu_of(dst) || gpu_of(src))
        locate(*index);
      // One that is labelled cpu is checked now, so its values must be taken now too, even from pinned memory.
      if (labelled_cpu(*index))
        index->place = {nullptr, index->place.base, index->place.offset_bits, Memory::pageable};
      add_input(*index, dst, src);
    }
  }
  const Arithmetic how = arithmetic(dst, src);
  if (!plan_indexed(jobs_.emplace_back(), dst, dst_index, src, src_index, how))
    jobs_.pop_back();
}

std::unique_ptr<Block> Transfer::add_new(const View &dst, const View &src) {
  add(dst, src);
  if (dst.empty())
    return nullptr;
  ordering_.refuse_capture("an allocation");
  std::optional<Stream> maker = named_stream_;
  if (gpu_of(dst) && is_default_stream(options_.stream))
    maker = cuda::find_stream(options_.stream, dst.place.owner);
  auto block = allocate(dst, maker);
  jobs_.back().dst.base = block->place.base;
  return block;
}

Device *Transfer::direct_runner() const {
  if (!overlapping_.empty())
    return nullptr;
  Device *runner = nullptr;
  for (const Job &job : jobs_) {
    const Route route = route_of(job, runners_);
    if (route.kind != Route::direct || route.needs_factors_moved(job) ||
        (runner && runner->ordinal() != route.writer->ordinal()))
      return nullptr;
    runner = runner ? runner : route.writer;
  }
  return runner;
}

Completion Transfer::run(bool asynchronous) {
  if (Device *runner = direct_runner())
    return ordering_.run(*runner, jobs_, asynchronous);
  ordering_.refuse_capture("a staged transfer");
  ordering_.wait();
  execute(jobs_, runners_);
  for (const Job &job : overlapping_)
    execute_overlapping(job, runners_);
  return {};
}

std::string Transfer::describe() const {
  if (!overlapping_.empty())
    return describe_overlapping(overlapping_[0], runners_);
  return jobs_.empty() ? "nothing to copy" : dlf::describe(jobs_[0], runners_);
}

} // namespace dlf
