// What carries chunks to one peer, in order: UCX, or the connection's own socket.
// One thread at a time may use it in each direction.
#pragma once
#include "inboxes.hpp"

#include <memory>

namespace dlf::ucx {

// The bytes of one chunk.
struct Buffer {
  Spans spans;
  int64_t bytes;
  DLDeviceType memory = kDLCPU;
};

// A batch's chunks are numbered from 0. They are started in order and finished in order, and at most `queue_depth` of
// them are in between.
class Transport {
public:
  virtual ~Transport() = default;
  // Cancels what is in flight in both directions, after which the transport touches none of those buffers. The socket
  // has been shut down.
  virtual void cancel() noexcept = 0;

  virtual int64_t queue_depth() const = 0;
  // Whether it is the connection's socket. Only that takes a buffer of many spans, and writes chunks strictly in order.
  virtual bool is_socket() const = 0;
  // Whether it reaches the peer through shared memory.
  virtual bool shares_memory() const = 0;
  // Those of wire.hpp that reach the peer. Without one, a buffer must be in host memory.
  virtual uint8_t cuda_lanes() const = 0;
  // `serial` is that of the offer.
  virtual void start_send(uint32_t serial, int64_t chunk, const Buffer &buffer) = 0;
  virtual void start_receive(uint32_t serial, int64_t chunk, const Buffer &buffer) = 0;
  // Waits until the chunk's buffer is free, and for a receive, filled.
  virtual void finish(Direction direction, int64_t chunk) = 0;
  // Waits for the next message. Meanwhile it does whatever the peer needs to finish its own chunks.
  virtual Message read_message(Direction direction) = 0;
};

// The inboxes must outlive the transport.
std::unique_ptr<Transport> make_socket_transport(Inboxes &inboxes);

} // namespace dlf::ucx
