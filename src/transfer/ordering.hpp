#pragma once
#include "backends/device.hpp"

namespace dlf {

// How a transfer that has been started ends. With no fence it has finished, unless a graph has captured it.
struct Completion {
  std::unique_ptr<Fence> fence;
  Device *device = nullptr; // whose streams can wait for the fence, which keeps it alive; NULL if no stream can
  bool captured = false;
};

// The streams that order one transfer: it starts after the work queued on each, and later work on each sees it
// finished.
class Ordering {
public:
  void add(const Stream &stream);
  std::span<const Stream> streams() const { return streams_; }

  // Throws if a stream is capturing. `what` names the transfer that cannot be captured.
  void refuse_capture(std::string_view what) const;
  // Waits on this thread for the work that is queued on the streams, and then calls `next` with the first one's queue,
  // or with NULL if there is none. Throws if a stream is capturing.
  void wait_then(FunctionRef<void(Queue *)> next) const;

  // Whether events can tie the runner to every stream.
  bool can_queue_on(const Device &runner) const;
  // Runs what `enqueue` puts on a stream of the runner's. If it may be `asynchronous`, it waits for nothing.
  using Enqueue = FunctionRef<void(Queue &, const Stream &, bool capturing)>;
  Completion run(Device &runner, bool asynchronous, Enqueue enqueue) const;

  // The context of the stream that the caller named, in which kernels run by default.
  Device *named_context = nullptr;

private:
  // `first` is the first stream's queue, if that is at hand.
  uint64_t capture_of(size_t stream, Queue *first) const;
  void refuse_capture(std::string_view what, Queue *first) const;
  uint64_t capture_for(bool asynchronous, Queue *first) const;

  SmallVector<Stream, 4> streams_;
};

} // namespace dlf
