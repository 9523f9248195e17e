#include "api/event.hpp"

#include "api/boundary.hpp"
#include "api/stream_rules.hpp"
#include "core/pooled.hpp"

#include <atomic>

using namespace dlf;

struct dlf_event final : Pooled<dlf_event> {
  dlf_event() {} // NOLINT(modernize-use-equals-default): it must not be an aggregate, whose base its user constructs

  Completion completion;
  std::atomic<bool> finished, failing, failed;
  std::exception_ptr failure; // written once, between `failing` and `failed`

  // The fence, or NULL if the work is known to have finished.
  Fence *pending() {
    if (completion.captured)
      fail(Code::unsupported,
           "event is that of a transfer that a graph captured, so it may only be released; wait for the graph");
    if (failed)
      std::rethrow_exception(failure);
    return finished ? nullptr : completion.fence.get();
  }

  bool wait(int64_t timeout_ns) {
    Fence *fence = pending();
    try {
      if (fence && !fence->wait(timeout_ns))
        return false;
    } catch (const Error &) {
      // An error must mean that the work has stopped, even if it was only the query that failed.
      dlf_error_release(guarded([&] { fence->wait(-1); }));
      if (!failing.exchange(true)) {
        failure = std::current_exception();
        failed = true;
      }
      throw;
    }
    finished = true;
    return true;
  }
};

void dlf::track(dlf_event **done, FunctionRef<Completion(bool asynchronous)> start) {
  if (!done) {
    start(false);
    return;
  }
  auto event = std::make_unique<dlf_event>();
  event->completion = start(true);
  *done = event.release();
}

dlf_error *dlf_event_wait(dlf_event *event, int64_t timeout_ns, int32_t *finished) {
  return guarded([&] {
    if (finished)
      *finished = 0;
    else if (timeout_ns >= 0)
      invalid("finished is NULL, which only a negative timeout allows");
    if (required(event, "event").wait(timeout_ns) && finished)
      *finished = 1;
  });
}

dlf_error *dlf_event_order(dlf_event *event, void *stream) {
  return guarded([&] {
    Fence *fence = required(event, "event").pending();
    refuse_any_stream(stream, "stream");
    if (!fence || stream == DLF_STREAM_NONE)
      return;
    // A transfer in the background has no fence that a stream could wait for.
    if (!event->completion.device)
      return static_cast<void>(event->wait(-1));
    const Stream waiting = stream_of(event->completion.device, stream);
    if (waiting.device->capture(waiting.handle))
      fail(Code::unsupported,
           "stream is capturing, and a graph cannot wait for work outside it; wait for the event first");
    fence->order(waiting);
  });
}

void dlf_event_release(dlf_event *event) { std::default_delete<dlf_event>()(event); }
