#include "backends/cuda/context.hpp"

#include "backends/cuda/array_jobs.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/cuda/kernels/launch.hpp"
#include "backends/cuda/kernels/launch_transforms.hpp"
#include "backends/cuda/registry.hpp"
#include "backends/cuda/submit.hpp"
#include "core/error.hpp"

#include <dlferry/cuda.h>

namespace dlf::cuda {
namespace {

// Handles are reused, and survive a reset; this number does neither. It is empty for a handle that the driver refuses.
// Any other failure says nothing about the context, and throws.
std::optional<uint64_t> context_id(CUcontext handle) {
  constexpr std::array refusals{CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_CONTEXT_IS_DESTROYED, CUDA_ERROR_INVALID_HANDLE,
                                CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_NOT_SUPPORTED};
  unsigned long long id = 0;
  const CUresult result = driver().CtxGetId.raw(handle, &id);
  if (std::ranges::find(refusals, result) != refusals.end())
    return std::nullopt;
  driver().CtxGetId.check(result);
  return id;
}

// Runs `calls`, and keeps the result of one that ends the context.
template <class Calls> auto note_fault(std::atomic<int32_t> &fatal_result, const Calls &calls) {
  try {
    return calls();
  } catch (const Error &error) {
    if (error.code == Code::device_lost && error.native)
      fatal_result = error.native;
    throw;
  }
}

} // namespace

Context::Context(Identity identity) : Device(Kind::gpu), identity_(std::move(identity)), id_(context_id(handle())) {
  if (!id_ && !green())
    driver().CtxGetId.check(CUDA_ERROR_INVALID_CONTEXT);
  ordinal_ = identity_.ordinal;
  maps_pinned_ = device_attribute(ordinal_, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
  read_info();
}

Context::~Context() {
  // A context that the application made may be gone, and its handle must not be used to ask.
  if (!owned_)
    return;
  // The driver does not promise that work which is queued finishes when its context is destroyed.
  enter_to_free([&] { streams_.drain(); });
  free_everything();
  bool gone = false;
  ignoring_errors([&] { gone = !exists(); });
  if (!gone)
    ignoring_errors([&] {
      const RelaxedCapture relaxed;
      driver().CtxDestroy(handle());
    });
}

void Context::read_info() {
  const auto whole = static_cast<uint32_t>(device_attribute(ordinal_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  info_ = {text("cuda:{}", ordinal_), "", handle(), whole, DLF_CUDA_PARTITION_NONE};
  if (green()) {
    CUdevResource resource{};
    driver().GreenCtxGetDevResource(green(), &resource, CU_DEV_RESOURCE_TYPE_SM);
    info_.sm_count = resource.sm.smCount;
    info_.partition = DLF_CUDA_PARTITION_GREEN;
  } else {
    const Current current(handle());
    CUexecAffinityParam affinity{};
    const CUresult result = driver().CtxGetExecAffinity.raw(&affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT);
    if (identity_.capped)
      driver().CtxGetExecAffinity.check(result);
    const uint32_t granted = result == CUDA_SUCCESS ? affinity.param.smCount.val : 0;
    if (identity_.capped || (granted > 0 && granted < whole)) {
      info_.sm_count = granted;
      info_.partition = DLF_CUDA_PARTITION_EXEC_AFFINITY;
    }
  }

  std::array<char, 256> name{};
  driver().DeviceGetName(name.data(), name.size() - 1, device_at(ordinal_));
  const char *limit = green() ? "a green partition of " : info_.partition ? "capped at " : "";
  info_.description = text("{}, {}{} SMs, CUDA driver {}.{}", name.data(), limit, info_.sm_count,
                           driver().version / 1000, driver().version % 1000 / 10);
}

bool Context::exists() const { return context_id(handle()) == id_ && (!green() || identity_.primary->exists()); }

void Context::require_usable() {
  note_fault(home().fatal_result_, [&] {
    if (!home().exists())
      fail(Code::device_lost, "this context on cuda:{} has been reset or destroyed; open it again", ordinal_);
  });
  if (const int32_t fatal = home().fatal_result_)
    throw_result(static_cast<CUresult>(fatal), "earlier work");
}

void Context::enter(FunctionRef<void()> calls) {
  require_usable();
  note_fault(home().fatal_result_, [&] {
    const Current current(home().handle());
    calls();
  });
}

bool Context::enter_to_free(FunctionRef<void()> calls) noexcept {
  try {
    if (forked() || !home().exists())
      return true;
    const Current current(home().handle());
    free_what_is_owed();
    calls();
    return true;
  } catch (const std::exception &) {
    return false;
  }
}

void Context::owe(std::function<void()> calls) {
  const std::scoped_lock lock(owed_mutex_);
  owed_.push_back(std::move(calls));
}

void Context::free_what_is_owed() {
  std::unique_lock lock(owed_mutex_);
  const auto owed = std::exchange(owed_, {});
  lock.unlock();
  for (const auto &calls : owed)
    calls();
}

void Context::free_everything() noexcept {
  enter_to_free([&] {
    memory_.clear();
    streams_.clear(true);
  });
}

std::shared_ptr<Device> Context::hold() {
  holds_++;
  return {this, [self = shared_from_this()](Device *) mutable {
            if (--self->holds_ == 0 && !self->held())
              self->free_everything();
            self.reset();
          }};
}

void Context::load_kernels() {
  if (std::atomic<bool> &loaded = home().kernels_loaded_; !loaded) {
    enter([] { load_kernels_into_current_context(); });
    loaded = true;
  }
}

void *Context::public_stream() {
  CUstream stream = nullptr;
  enter([&] { stream = streams_.public_stream(); });
  return stream;
}

std::unique_ptr<Block> Context::allocate(Memory memory, int64_t bits, std::optional<Stream> maker) {
  return this->memory().allocate(memory, bits, maker);
}

// A slot is always kept for reuse. A larger block may be freed, which waits for every stream of its context.
std::unique_ptr<Block> Context::take_slot(Memory memory, int64_t bytes) {
  return bytes <= slot_bytes ? this->memory().take_slot(memory) : allocate(memory, bytes * 8, std::nullopt);
}

void Context::trim() {
  destroy_postponed();
  enter([&] {
    home().free_what_is_owed();
    memory().clear();
    streams_.clear(false);
    home().streams_.clear(false);
  });
}

Acceptance Context::accepts(const Job &job) const {
  const auto is_here = [&](const Place &place) { return !on_host(place.memory) && shares_memory_with(*place.owner); };
  const auto reaches = [&](const Place &place) { return place.memory == Memory::pinned || is_here(place); };
  if (job.in_place != InPlace::no)
    return Acceptance::declines;
  if (reaches(job.dst) && reaches(job.src)) {
    if (addressable(job.dst.memory) && addressable(job.src.memory))
      return Acceptance::queues;
    return copies_cells(job) ? Acceptance::runs : Acceptance::declines;
  }
  const bool to_a_peer = on_gpu(job.dst.memory) && on_gpu(job.src.memory) && (is_here(job.dst) || is_here(job.src));
  return to_a_peer && job.flat_bytes() ? Acceptance::runs : Acceptance::declines;
}

bool Context::reaches_factors(const Job &job) const { return !job.scaled() || factors_fit(job); }

bool Context::reaches(const Transform &transform, const dlf::Operand &operand) const {
  const Place &place = operand.place;
  return place.memory == Memory::pinned || (on_gpu(place.memory) && shares_memory_with(*place.owner)) ||
         is_carried(transform, operand);
}

Detached Context::detach(Job &job, Side side) const { return detach_array(job, side); }

std::string Context::describe(const Job &job) const {
  if (job.src.memory == Memory::texture)
    return "decoded out of an array";
  if (in_array(job.dst.memory) || in_array(job.src.memory))
    return text("one copy {} an array", in_array(job.dst.memory) ? "into" : "out of");
  return job.flat_bytes() ? "flat copy by the driver" : describe_kernel(job) + " kernel";
}

// Its user may call other contexts too, so only its own calls can show that this context has faulted.
class Context::CudaQueue final : public Queue {
public:
  CudaQueue(Context &context, void *stream) : context_(context), stream_(static_cast<CUstream>(stream)) {}

  void run(std::span<const Job> jobs) override {
    has_queued_ = true;
    if (in_array(jobs[0].dst.memory) || in_array(jobs[0].src.memory))
      return run_array_job({&context_, stream_}, jobs[0]); // which is alone in its plan
    call([&] { submit(context_, stream_, jobs); });
  }
  void transform(std::span<const Transform> transforms) override {
    has_queued_ = true;
    context_.load_kernels();
    call([&] { plan_launches(transforms, [&](const Launch &planned) { launch(stream_, planned); }); });
  }
  void fill(const Place &slot, uint32_t word, int64_t bytes) override {
    call([&] { driver().MemsetD32Async(slot.address(), word, bytes / sizeof word, stream_); });
  }
  Flag new_flag() override { return context_.memory().take_flag(); }

  bool has_queued() const override { return has_queued_; }
  bool is_idle() override {
    return call([&] { return driver().StreamQuery.ready(stream_); });
  }
  void wait() override {
    call([&] { driver().StreamSynchronize(stream_); });
  }
  std::unique_ptr<Fence> fence() override {
    Context &home = context_.home();
    return call([&] { return home.streams_.fence(stream_, home.shared_from_this()); });
  }
  uint64_t capture() override {
    return call([&] { return capture_of(stream_); });
  }

private:
  template <class Calls> std::invoke_result_t<Calls> call(const Calls &calls) {
    return note_fault(context_.home().fatal_result_, calls);
  }

  Context &context_;
  CUstream stream_;
  bool has_queued_ = false;
};

void Context::with_queue(void *stream, FunctionRef<void(Queue &)> use) {
  require_usable();
  std::optional<Current> current;
  note_fault(home().fatal_result_, [&] { current.emplace(home().handle()); });
  CudaQueue queue(*this, stream);
  use(queue);
}

std::unique_ptr<Lease> Context::lease() { return streams_.lease({}); }

std::unique_ptr<Lease> Context::lease_behind(const Stream &leader, uint64_t capture) {
  // Asking for the id of a stream that is capturing would break its capture.
  return streams_.lease(capture ? Leader{Leader::capture, capture} : Leader{Leader::stream, stream_id(leader)});
}

} // namespace dlf::cuda
