// What carries chunks to one peer, in order: UCX, or the connection's own socket. One thread at a time may use it.
#pragma once
#include "channel.hpp"

#include <memory>

namespace dlf::ucx {

// The bytes of one chunk.
struct Buffer {
  void *data;
  int64_t bytes;
  DLDeviceType memory = kDLCPU;
};

// A tensor's chunks are numbered from 0. They are started in order and finished in order, and at most `queue_depth` of
// them are in between.
class Transport {
public:
  // Cancels what is in flight, after which the transport touches none of those buffers.
  virtual ~Transport() = default;

  virtual int64_t queue_depth() const = 0;
  // Whether a buffer may be in this kind of memory.
  virtual bool reaches(DLDeviceType memory) const = 0;
  // `serial` is that of the offer.
  virtual void start_send(uint32_t serial, int64_t chunk, const Buffer &buffer) = 0;
  virtual void start_receive(uint32_t serial, int64_t chunk, const Buffer &buffer) = 0;
  // Waits until the chunk's buffer is free, and for a receive, filled.
  virtual void finish(int64_t chunk) = 0;
  // Waits for the channel's next message. Meanwhile it does whatever the peer needs to finish its own chunks.
  virtual Message read_message() = 0;
};

// The channel must outlive the transport.
std::unique_ptr<Transport> make_socket_transport(Channel &channel);

} // namespace dlf::ucx
