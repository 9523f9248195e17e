#include "backends/cuda/streams.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/registry.hpp"
#include "core/cleanup.hpp"
#include "core/error.hpp"
#include "core/pooled.hpp"

namespace dlf::cuda {

uint64_t stream_id(const Stream &stream) {
  unsigned long long id = 0;
  Context::of(stream.device).enter([&] { driver().StreamGetId(static_cast<CUstream>(stream.handle), &id); });
  return id;
}

uint64_t capture_of(CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUresult result = driver().StreamIsCapturing.raw(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    throw Error(Code::unsupported,
                "the legacy default stream cannot be used while a blocking stream is capturing; name a stream in "
                "options.stream",
                result);
  driver().StreamIsCapturing.check(result);
  if (status == CU_STREAM_CAPTURE_STATUS_NONE)
    return 0;
  cuuint64_t id = 0;
  driver().StreamGetCaptureInfo(stream, &status, &id, nullptr, nullptr, nullptr);
  return id + 1;
}

std::unique_ptr<Lease> lease_for_application(Device &context) {
  // What is pending on it when it comes back may be waiting for anything, so it has a leader that no other has.
  static std::atomic<uint64_t> count;
  return Context::of(&context).streams().lease({Leader::application, ++count});
}

class StreamPool::StreamLease final : public Lease, public Pooled<StreamLease> {
public:
  explicit StreamLease(StreamPool &pool) : pool_(pool) {}
  ~StreamLease() override {
    if (entry.empty() || forked())
      return;
    entry.front().idle = idle;
    const std::scoped_lock lock(pool_.mutex_);
    pool_.streams_.splice(pool_.streams_.begin(), entry);
  }

  std::list<Entry> entry;

private:
  StreamPool &pool_;
};

class StreamPool::EventFence final : public Fence, public Pooled<EventFence> {
public:
  EventFence(Context &context, std::shared_ptr<Context> alive) : context_(&context), alive_(std::move(alive)) {}
  // Waits that are queued keep the recording that they saw, so the event may be recorded again at once.
  ~EventFence() override {
    if (forked())
      return;
    // Destroying a context waits for its work, which releasing an event must not.
    if (alive_.use_count() == 1)
      ignoring_errors([&] {
        if (!event.empty() && !wait(0))
          destroy_later(alive_);
      });
    StreamPool &pool = context_->streams();
    const std::scoped_lock lock(pool.mutex_);
    pool.events_.splice(pool.events_.begin(), event);
  }

  bool wait(int64_t timeout_ns) override {
    bool passed = true;
    context_->enter([&] {
      if (timeout_ns < 0)
        driver().EventSynchronize(event.front());
      else
        passed = poll(timeout_ns, [&] { return driver().EventQuery.ready(event.front()); });
    });
    return passed;
  }

  void order(const Stream &stream) override {
    if (stream.device->home().info().native != context_->handle())
      context_->require_usable(); // or else the event has gone with it
    Context::of(stream.device).enter([&] {
      driver().StreamWaitEvent(static_cast<CUstream>(stream.handle), event.front(), CU_EVENT_WAIT_DEFAULT);
    });
  }

  std::list<CUevent> event;

private:
  Context *context_;
  std::shared_ptr<Context> alive_;
};

CUstream StreamPool::create_stream() {
  CUstream stream = nullptr;
  if (!context_.green())
    driver().StreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  else if (driver().GreenCtxStreamCreate.raw)
    driver().GreenCtxStreamCreate(&stream, context_.green(), CU_STREAM_NON_BLOCKING, 0);
  else
    fail(Code::unsupported, "streams in a green context need a driver for CUDA 12.5 or later");
  return stream;
}

CUstream StreamPool::public_stream() {
  const std::scoped_lock lock(mutex_);
  if (!public_stream_)
    public_stream_ = create_stream();
  return public_stream_;
}

bool StreamPool::take(StreamLease &lease, FunctionRef<bool(const Entry &)> suits) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = std::ranges::find_if(streams_, suits); found != streams_.end())
    lease.entry.splice(lease.entry.begin(), streams_, found);
  return !lease.entry.empty();
}

std::unique_ptr<Lease> StreamPool::lease(Leader leader) {
  const auto follows = [&](const Entry &entry) { return !entry.idle && entry.leader == leader; };
  const auto idle = [](const Entry &entry) { return entry.idle; };
  const auto finished = [](const Entry &entry) {
    // A stream that has joined a capture stays in it until that ends, and a query would break it.
    return (entry.leader.kind != Leader::capture || !capture_of(entry.stream)) &&
           driver().StreamQuery.ready(entry.stream);
  };
  context_.require_usable();
  auto lease = std::make_unique<StreamLease>(*this);
  if (!(leader.kind != Leader::nothing && take(*lease, follows)) && !take(*lease, idle))
    context_.enter([&] {
      if (take(*lease, finished) || take(*lease, follows))
        return;
      std::list<Entry> created(1);
      const std::scoped_lock lock(mutex_); // the driver does not guard a green context against two threads
      created.front().stream = create_stream();
      lease->entry.swap(created);
    });
  Entry &entry = lease->entry.front();
  entry = {entry.stream, leader, false};
  lease->stream = {&context_, entry.stream};
  return lease;
}

std::unique_ptr<Fence> StreamPool::fence(CUstream stream, std::shared_ptr<Context> alive) {
  auto fence = std::make_unique<EventFence>(context_, std::move(alive));
  {
    const std::scoped_lock lock(mutex_);
    if (!events_.empty())
      fence->event.splice(fence->event.begin(), events_, events_.begin());
  }
  if (fence->event.empty()) {
    std::list<CUevent> created(1);
    driver().EventCreate(&created.front(), CU_EVENT_DISABLE_TIMING);
    fence->event.swap(created);
  }
  driver().EventRecord(fence->event.front(), stream);
  return fence;
}

void StreamPool::drain() {
  const std::scoped_lock lock(mutex_);
  for (const Entry &entry : streams_)
    if (!entry.idle && entry.leader.kind != Leader::capture)
      driver().StreamSynchronize.raw(entry.stream);
  if (public_stream_)
    driver().StreamSynchronize.raw(public_stream_);
}

void StreamPool::clear(bool public_stream_too) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(streams_, [](const Entry &entry) {
    if (entry.leader.kind == Leader::capture && capture_of(entry.stream))
      return false;
    driver().StreamDestroy.raw(entry.stream);
    return true;
  });
  for (CUevent event : std::exchange(events_, {}))
    driver().EventDestroy.raw(event);
  if (public_stream_too && public_stream_)
    driver().StreamDestroy.raw(std::exchange(public_stream_, nullptr));
}

} // namespace dlf::cuda
