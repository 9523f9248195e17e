// Moves a batch's chunks over a transport, in one direction. A chunk that the transport cannot take where it lies is
// staged through a slot of host memory. While one chunk is packed or unpacked, others are in flight.
#pragma once
#include "batch.hpp"
#include "hint_chooser.hpp"
#include "shared_slots.hpp"

namespace dlf::ucx {

class Pipeline {
public:
  // Both include the closing exchange of "sent" and "done". If either throws, chunks may still be in flight, so the
  // transport must be cancelled before the tensors go back to the caller or the pipeline is destroyed.
  void send(Transport &transport, Channel &channel, uint32_t serial, const Batch &batch);
  // `is_spliced` says that the sender waits to hear of each chunk that has arrived.
  void receive(Transport &transport, Channel &channel, uint32_t serial, const Batch &batch, bool is_spliced);

private:
  static constexpr int64_t max_slots = 4;

  Buffer slot(const Transport &transport, int64_t chunk, int64_t bytes);

  std::array<Tensor, max_slots> slots_; // kept for the next batch
};

// The same through slots that both sides map. The socket says when each has been filled, and when emptied.
void send_through(const SharedSlots &slots, HintChooser &chooser, Inboxes &inboxes, uint32_t serial,
                  const Batch &batch);
void receive_through(const SharedSlots &slots, Inboxes &inboxes, uint32_t serial, const Batch &batch);
// Through the socket, from slots that it takes by reference. A Pipeline receives them.
void send_through(const SplicedSlots &slots, HintChooser &chooser, Inboxes &inboxes, uint32_t serial,
                  const Batch &batch);
// Whether each of the batch's chunks may go through either kind of slot.
bool fits_slots(const Batch &batch);

} // namespace dlf::ucx
