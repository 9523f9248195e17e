// Chunks as messages on the connection's own socket.
#include "transport.hpp"

namespace dlf::ucx {
namespace {

// A chunk is done by the time its start returns. The kernel's socket buffers hold several megabytes, and keep the
// network busy while the next chunk is packed or the last one unpacked.
class SocketTransport final : public Transport {
public:
  explicit SocketTransport(Channel &channel) : channel_(channel) {}

  int64_t queue_depth() const override { return 1; }
  bool reaches(DLDeviceType memory) const override { return memory == kDLCPU || memory == kDLCUDAHost; }

  void start_send(uint32_t serial, int64_t, const Buffer &buffer) override {
    channel_.write_chunk(serial, bytes_of(buffer));
  }

  void start_receive(uint32_t serial, int64_t, const Buffer &buffer) override {
    const Message header = require_kind(channel_.read(), Kind::chunk);
    if (header.serial != serial)
      fail_protocol("a chunk of another tensor");
    if (header.number != static_cast<uint64_t>(buffer.bytes))
      fail_protocol(text("a chunk of ", header.number, " bytes instead of ", buffer.bytes));
    channel_.read_body(bytes_of(buffer));
  }

  void finish(int64_t) override {}
  Message read_message() override { return channel_.read(); }

private:
  static std::span<uint8_t> bytes_of(const Buffer &buffer) {
    return {static_cast<uint8_t *>(buffer.data), static_cast<size_t>(buffer.bytes)};
  }

  Channel &channel_;
};

} // namespace

std::unique_ptr<Transport> make_socket_transport(Channel &channel) {
  return std::make_unique<SocketTransport>(channel);
}

} // namespace dlf::ucx
