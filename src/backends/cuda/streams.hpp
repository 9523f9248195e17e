// A context's own streams and events. Unless it says otherwise, each function needs that context to be current.
#pragma once
#include "backends/cuda/driver.hpp"
#include "backends/device.hpp"

#include <list>
#include <mutex>

namespace dlf::cuda {

class Context;

// Unique for the life of the process. It enters the stream's context itself. The stream must not be capturing.
uint64_t stream_id(const Stream &stream);
// 0 if the stream is not capturing. Throws for the legacy stream while it cannot be used.
uint64_t capture_of(CUstream stream);

// What the work on a private stream may be waiting for.
struct Leader {
  enum Kind : uint8_t { nothing, stream, capture, application } kind = nothing;
  uint64_t id = 0;

  bool operator==(const Leader &) const = default;
};

class StreamPool {
public:
  explicit StreamPool(Context &context) : context_(context) {}

  CUstream public_stream();
  // Never a stream on which another leader's work is pending: a caller who is blocked must block nobody else.
  // It enters the context itself, if it must.
  std::unique_ptr<Lease> lease(Leader leader);
  // The context is the stream's home. The fence keeps `alive`: the context, unless it is the context that holds it.
  std::unique_ptr<Fence> fence(CUstream stream, std::shared_ptr<Context> alive);
  // Waits for the streams that are not in use.
  void drain();
  // Destroys what is not in use. The driver lets pending work finish.
  void clear(bool public_stream_too);

private:
  struct Entry {
    CUstream stream;
    Leader leader;
    bool idle;
  };
  class StreamLease;
  class EventFence;

  CUstream create_stream();
  // Moves the first stream that suits into the lease, if any does.
  bool take(StreamLease &lease, FunctionRef<bool(const Entry &)> suits);

  Context &context_;
  std::mutex mutex_;
  // Lists, so that giving back is a splice, which cannot fail.
  std::list<Entry> streams_;
  std::list<CUevent> events_;
  CUstream public_stream_ = nullptr;
};

} // namespace dlf::cuda
