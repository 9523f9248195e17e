#include "pipeline.hpp"

#include <algorithm>

namespace dlf::ucx {
namespace {

// `hand_over` gives the receiver a slot that has been filled.
template <class Slots>
void send_in_slots(const Slots &slots, HintChooser &chooser, Inboxes &inboxes, uint32_t serial, const Batch &batch,
                   const std::function<void(iovec)> &hand_over) {
  int64_t filled = 0, emptied = 0;
  const auto await_emptied = [&](int64_t count) {
    for (; emptied < count; emptied++)
      require_kind(inboxes.read(Direction::send), Kind::emptied);
  };
  for (Chunks chunks = batch.chunks(); const std::optional<Chunk> chunk = chunks.next(); filled++) {
    const auto start = Clock::now();
    await_emptied(filled + 1 - SharedSlots::count);
    const uint32_t open_hints = batch.copy(*chunk, slots.slot(filled), chooser.hints());
    hand_over({slots.slot(filled), static_cast<size_t>(chunk->bytes)});
    if (batch.is_large())
      chooser.note_chunk(std::chrono::duration<double>(Clock::now() - start).count(), chunk->bytes, open_hints);
  }
  inboxes.channel().write({Kind::sent, serial});
  await_emptied(filled);
  require_kind(inboxes.read(Direction::send), Kind::done);
}

} // namespace

Buffer Pipeline::slot(const Transport &transport, int64_t chunk, int64_t bytes) {
  Tensor &slot = slots_[chunk % std::min(max_slots, transport.queue_depth())];
  if (!slot || slot->dl_tensor.shape[0] < bytes) {
    slot.reset();
    slot = allocate_slot(bytes);
  }
  return {{{slot->dl_tensor.data, static_cast<size_t>(bytes)}}, bytes};
}

void Pipeline::send(Transport &transport, Channel &channel, uint32_t serial, const Batch &batch) {
  const int64_t depth = transport.queue_depth();
  int64_t started = 0, finished = 0;
  const auto finish_before = [&](int64_t chunk) {
    for (; finished < chunk; finished++)
      transport.finish(Direction::send, finished);
  };
  for (Chunks chunks = batch.chunks(); const std::optional<Chunk> chunk = chunks.next(); started++) {
    std::optional<Buffer> buffer = batch.in_place(*chunk, transport.is_socket());
    finish_before(started + 1 - (buffer ? depth : std::min(max_slots, depth)));
    if (!buffer) {
      buffer = slot(transport, started, chunk->bytes);
      // A socket reads the slot at once, on this core.
      batch.copy(*chunk, buffer->spans[0].iov_base, transport.is_socket() ? 0 : DLF_NON_TEMPORAL);
    }
    transport.start_send(serial, started, *buffer);
  }
  finish_before(started);
  channel.write({Kind::sent, serial});
  require_kind(transport.read_message(Direction::send), Kind::done);
}

void Pipeline::receive(Transport &transport, Channel &channel, uint32_t serial, const Batch &batch, bool is_spliced) {
  struct Started {
    Chunk chunk;
    void *slot; // NULL if it arrives in place
  };
  std::deque<Started> in_flight;
  Chunks chunks = batch.chunks();
  std::optional<Chunk> next = chunks.next();
  for (int64_t finished = 0; next || !in_flight.empty(); finished++) {
    for (; next && std::ssize(in_flight) < transport.queue_depth(); next = chunks.next()) {
      const int64_t number = finished + std::ssize(in_flight);
      const std::optional<Buffer> own = batch.in_place(*next, transport.is_socket());
      if (!own && std::ssize(in_flight) >= max_slots)
        break;
      const Buffer &buffer = own ? *own : slot(transport, number, next->bytes);
      in_flight.push_back({std::move(*next), own ? nullptr : buffer.spans[0].iov_base});
      transport.start_receive(serial, number, buffer);
    }
    transport.finish(Direction::receive, finished);
    if (is_spliced)
      channel.write({Kind::emptied, serial});
    if (const Started &oldest = in_flight.front(); oldest.slot)
      batch.copy(oldest.chunk, oldest.slot, DLF_NON_TEMPORAL);
    in_flight.pop_front();
  }
  require_kind(transport.read_message(Direction::receive), Kind::sent);
  channel.write({Kind::done, serial});
}

bool fits_slots(const Batch &batch) {
  return std::ranges::all_of(batch.runs(), [](const Run &run) {
    return !run.cut.on_cuda_lane && (is_empty(run.shape) || run.region(0).bytes(run.dtype) <= SharedSlots::bytes_each);
  });
}

void send_through(const SharedSlots &slots, HintChooser &chooser, Inboxes &inboxes, uint32_t serial,
                  const Batch &batch) {
  send_in_slots(slots, chooser, inboxes, serial, batch,
                [&](iovec) { inboxes.channel().write({Kind::filled, serial}); });
}

void send_through(const SplicedSlots &slots, HintChooser &chooser, Inboxes &inboxes, uint32_t serial,
                  const Batch &batch) {
  Splicer splicer;
  send_in_slots(slots, chooser, inboxes, serial, batch, [&](iovec slot) {
    inboxes.channel().write_chunk(serial, {slot}, splicer.is_usable() ? &splicer : nullptr);
  });
}

void receive_through(const SharedSlots &slots, Inboxes &inboxes, uint32_t serial, const Batch &batch) {
  int64_t emptied = 0;
  for (Chunks chunks = batch.chunks(); const std::optional<Chunk> chunk = chunks.next(); emptied++) {
    require_kind(inboxes.read(Direction::receive), Kind::filled);
    batch.copy(*chunk, slots.slot(emptied), DLF_NON_TEMPORAL);
    inboxes.channel().write({Kind::emptied, serial});
  }
  require_kind(inboxes.read(Direction::receive), Kind::sent);
  inboxes.channel().write({Kind::done, serial});
}

} // namespace dlf::ucx
