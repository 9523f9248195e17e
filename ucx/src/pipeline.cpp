#include "pipeline.hpp"

#include <algorithm>

namespace dlf::ucx {

std::optional<Buffer> Pipeline::in_place(const Operand &operand, const Region &region) const {
  void *const data = transport_->reaches(operand.device_type()) ? operand.dense_address(region) : nullptr;
  if (!data)
    return std::nullopt;
  return Buffer{data, region.bytes(operand.wire().dtype.bits), operand.device_type()};
}

Buffer Pipeline::slot(int64_t chunk, int64_t bytes) {
  Tensor &slot = slots_[chunk % slot_count()];
  if (!slot || slot->dl_tensor.shape[0] < bytes) {
    slot.reset();
    slot = allocate_slot(bytes);
  }
  return {slot->dl_tensor.data, bytes};
}

void Pipeline::send(Channel &channel, uint32_t serial, const Operand &src, const Chunks &chunks) {
  int64_t finished = 0;
  const auto finish_before = [&](int64_t chunk) {
    for (; finished < chunk; finished++)
      transport_->finish(finished);
  };
  for (int64_t i = 0; i < chunks.count(); i++) {
    const Region region = chunks[i];
    std::optional<Buffer> buffer = in_place(src, region);
    finish_before(i + 1 - (buffer ? transport_->queue_depth() : slot_count()));
    if (!buffer) {
      buffer = slot(i, region.bytes(src.wire().dtype.bits));
      src.pack(region, buffer->data);
    }
    transport_->start_send(serial, i, *buffer);
  }
  finish_before(chunks.count());
  channel.write({Kind::sent, serial});
  require_kind(transport_->read_message(), Kind::done);
}

void Pipeline::receive(Channel &channel, uint32_t serial, const Operand &dst, const Chunks &chunks) {
  for (int64_t i = 0, started = 0; i < chunks.count(); i++) {
    for (; started < std::min(chunks.count(), i + transport_->queue_depth()); started++) {
      const Region region = chunks[started];
      const std::optional<Buffer> buffer = in_place(dst, region);
      if (!buffer && started >= i + slot_count())
        break;
      transport_->start_receive(serial, started, buffer ? *buffer : slot(started, region.bytes(dst.wire().dtype.bits)));
    }
    transport_->finish(i);
    if (const Region region = chunks[i]; !in_place(dst, region))
      dst.unpack(region, slots_[i % slot_count()]->dl_tensor.data);
  }
  require_kind(transport_->read_message(), Kind::sent);
  channel.write({Kind::done, serial});
}

} // namespace dlf::ucx
