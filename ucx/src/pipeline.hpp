// Moves a tensor's chunks over a transport. A chunk that is not dense in the tensor, or is in memory that the transport
// cannot reach, is staged through a slot of host memory. While one chunk is packed or unpacked, others are in flight.
#pragma once
#include "operand.hpp"
#include "transport.hpp"

namespace dlf::ucx {

class Pipeline {
public:
  explicit Pipeline(std::unique_ptr<Transport> transport) : transport_(std::move(transport)) {}

  // Both include the closing exchange of "sent" and "done". If either throws, chunks may still be in flight, so the
  // pipeline must be destroyed before the tensor goes back to the caller.
  void send(Channel &channel, uint32_t serial, const Operand &src, const Chunks &chunks);
  void receive(Channel &channel, uint32_t serial, const Operand &dst, const Chunks &chunks);

private:
  static constexpr int64_t max_slots = 4;

  int64_t slot_count() const { return std::min(max_slots, transport_->queue_depth()); }
  std::optional<Buffer> in_place(const Operand &operand, const Region &region) const;
  Buffer slot(int64_t chunk, int64_t bytes);

  // Kept for the next tensor. They are destroyed after the transport, which may still be using them.
  std::array<Tensor, max_slots> slots_;
  std::unique_ptr<Transport> transport_;
};

} // namespace dlf::ucx
