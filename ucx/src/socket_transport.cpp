// Chunks as messages on the connection's own socket.
#include "transport.hpp"

namespace dlf::ucx {
namespace {

// A chunk is done by the time its start returns. The kernel's socket buffers hold several megabytes, and keep the
// network busy while the next chunk is packed or the last one unpacked.
class SocketTransport final : public Transport {
public:
  explicit SocketTransport(Inboxes &inboxes) : inboxes_(inboxes) {}

  void cancel() noexcept override {}
  int64_t queue_depth() const override { return 1; }
  bool is_socket() const override { return true; }
  bool shares_memory() const override { return false; }
  uint8_t cuda_lanes() const override { return 0; }

  void start_send(uint32_t serial, int64_t, const Buffer &buffer) override {
    inboxes_.channel().write_chunk(serial, buffer.spans);
  }

  void start_receive(uint32_t serial, int64_t, const Buffer &buffer) override {
    const Message header = require_kind(inboxes_.read(Direction::receive), Kind::chunk);
    if (header.serial != serial)
      fail_protocol("a chunk of another tensor");
    if (header.number != static_cast<uint64_t>(buffer.bytes))
      fail_protocol(text("a chunk of ", header.number, " bytes instead of ", buffer.bytes));
    inboxes_.read_body(buffer.spans);
  }

  void finish(Direction, int64_t) override {}
  Message read_message(Direction direction) override { return inboxes_.read(direction); }

private:
  Inboxes &inboxes_;
};

} // namespace

std::unique_ptr<Transport> make_socket_transport(Inboxes &inboxes) {
  return std::make_unique<SocketTransport>(inboxes);
}

} // namespace dlf::ucx
