#include "backends/cuda/kernels/launch_transforms.hpp"

namespace dlf::cuda {
namespace {

void carry(Payload &payload, const dlf::Operand &operand, const Region &window, size_t axes, const std::byte *from) {
  const int64_t bytes = operand.element.bytes();
  if (axes > 0) {
    for (int64_t i = window[axes - 1].first; i < window[axes - 1].last; i++)
      carry(payload, operand, window, axes - 1, from + i * operand.axes[axes - 1].stride * bytes);
    return;
  }
  for (int64_t channel = 0; channel < operand.channels.extent; channel++)
    for (const std::byte byte : std::span(from + channel * operand.channels.stride * bytes, bytes))
      payload.add(byte);
}

} // namespace

bool is_carried(const Transform &transform, const dlf::Operand &operand) {
  const bool picked = operand.picked != dlf::Operand::Picked::no && transform.indexed();
  return operand.place.memory == Memory::pageable && !operand.written && !picked && !operand.element.packed() &&
         window_count(operand, transform.region) <= most_carried_bytes / operand.element.bytes();
}

Access access_to(dlf::Operand &operand, const Region &region, Payload &payload) {
  if (!operand.present())
    return {};
  Where where = Where::memory;
  if (operand.place.memory == Memory::pageable) {
    payload.align(sizeof(uint64_t));
    const Place copy{.base = payload.used()};
    carry(payload, operand, window_of(operand, region), region.size(), operand.place.pointer());
    operand = in_buffer(operand, region, copy, operand.element);
    where = Where::parameter;
  }
  return {{operand.place.address(), where},
          format_of(operand.element.type),
          static_cast<uint8_t>(operand.place.bit()),
          operand.element.bits};
}

void plan_launches(std::span<const Transform> transforms, Launcher launch) {
  while (!transforms.empty())
    transforms = transforms.subspan(
        std::visit([&](const auto &rule) { return launch_rule(rule, transforms, launch); }, transforms[0].rule));
}

} // namespace dlf::cuda
