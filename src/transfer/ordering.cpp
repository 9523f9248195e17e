#include "transfer/ordering.hpp"

#include "core/cleanup.hpp"
#include "core/error.hpp"

namespace dlf {

void Ordering::add(const Stream &stream) {
  if (std::ranges::find(streams_, stream) == streams_.end())
    streams_.push_back(stream);
}

uint64_t Ordering::capture_of(size_t stream, Queue *first) const {
  return stream == 0 && first ? first->capture() : streams_[stream].device->capture(streams_[stream].handle);
}

void Ordering::refuse_capture(std::string_view what) const { refuse_capture(what, nullptr); }

void Ordering::refuse_capture(std::string_view what, Queue *first) const {
  for (size_t i = 0; i < streams_.size(); i++)
    if (capture_of(i, first))
      fail(Code::unsupported,
           "the stream is capturing, and {} cannot be captured; only a copy among one GPU's memory and pinned memory "
           "can, without overlap, in a call that gives an event",
           what);
}

// The capture that all the streams are in, or 0.
uint64_t Ordering::capture_for(bool asynchronous, Queue *first) const {
  if (!asynchronous) {
    refuse_capture("a transfer that waits for its end", first);
    return 0;
  }
  const uint64_t capture = streams_.empty() ? 0 : capture_of(0, first);
  for (size_t i = 1; i < streams_.size(); i++)
    if (capture_of(i, first) != capture)
      fail(Code::unsupported, "a stream is capturing, and another that orders the transfer is not in that capture; "
                              "order the transfer by options.stream alone");
  return capture;
}

void Ordering::wait_then(FunctionRef<void(Queue *)> next) const {
  if (streams_.empty())
    return next(nullptr);
  streams_[0].device->with_queue(streams_[0].handle, [&](Queue &first) {
    refuse_capture("a staged transfer", &first);
    if (!first.is_idle())
      first.wait();
    for (const Stream &other : streams().subspan(1))
      other.device->wait(other.handle);
    next(&first);
  });
}

bool Ordering::can_queue_on(const Device &runner) const {
  return std::ranges::all_of(streams_, [&](const Stream &stream) { return stream.device->shares_events_with(runner); });
}

Completion Ordering::run(Device &runner, bool asynchronous, Enqueue enqueue) const {
  // The first stream serves if it is in the right context. Otherwise one of our own follows it.
  const bool uses_first = !streams_.empty() && streams_[0].device == &runner;
  uint64_t capture = uses_first ? 0 : capture_for(asynchronous, nullptr);
  const std::unique_ptr<Lease> lease = uses_first         ? nullptr
                                       : streams_.empty() ? runner.lease()
                                                          : runner.lease_behind(streams_[0], capture);
  const Stream stream = uses_first ? streams_[0] : lease ? lease->stream : Stream{&runner, nullptr};
  const std::span<const Stream> others = streams().subspan(uses_first);

  Completion completion;
  runner.with_queue(stream.handle, [&](Queue &queue) {
    if (uses_first)
      capture = capture_for(asynchronous, &queue);
    const auto wait = [&] {
      if (capture == 0 && queue.has_queued())
        queue.wait();
      if (capture == 0 && lease)
        lease->idle = true;
    };
    const auto submit = [&] {
      for (const Stream &other : others)
        other.device->fence(other.handle)->order(stream);
      enqueue(queue, stream, capture != 0);
      if (!asynchronous)
        return wait();
      std::unique_ptr<Fence> fence = queue.fence();
      for (const Stream &other : others)
        fence->order(other);
      completion = capture ? Completion{.captured = true} : Completion{std::move(fence), &runner.home()};
    };
    on_failure(submit, wait); // a call that fails leaves no work in flight
  });
  return completion;
}

} // namespace dlf
