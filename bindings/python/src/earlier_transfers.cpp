#include "earlier_transfers.hpp"

#include <algorithm>
#include <tuple>

namespace dlf::python {
namespace {

// Orders an earlier transfer of a tensor with this label before one on `given`.
void follow(Event &earlier, DLDeviceType label, Stream given) {
  Stream stream = given.on(label);
  if (!stream.is_legacy() && !is_plugin(label))
    return earlier.precede(stream);
  // The legacy stream is one for each context, and orders no host memory; a plugin's event reaches only its own
  // context. So either is known to reach this transfer only where it carried the last one too.
  if (!((label == kDLCUDA || is_plugin(label)) && earlier.stream() == stream))
    earlier.precede(std::nullopt);
}

} // namespace

// A Tensor knows its last write, which also brings that write's failure here. Every other transfer in flight is found
// by its addresses, since any library may have a view of that memory.
void follow_earlier_transfers(const Operands &operands, Streams given, const Streams &chosen, DLDevice device,
                              bool blocks, PeerRole peer) {
  const auto is_apart = [&](const Event &event) { return peer.is_apart_from(event.peer); };
  const auto was_written = [](const Operand &operand) { return operand.shared && operand.shared->root().written; };
  if (!Event::any_in_flight() && std::ranges::none_of(operands.all, was_written))
    return;
  const Stream first = chosen.stream.value_or(Stream{}), second = chosen.source_stream.value_or(Stream{});
  const Stream fallback = first.is_legacy() && !given.source_stream && second.is_side_stream() ? second : first;
  const std::vector<EventRef> unordered = Event::running([&](const Event &event) {
    const bool shares_legacy_stream = first.is_legacy() && event.stream().is_legacy() && device.device_type != kDLCPU &&
                                      same_device(device, event.device());
    return !is_apart(event) && !shares_legacy_stream && !event.precedes(first) && !event.precedes(second);
  });

  // The Tensors of a batch were often written together, and that write is followed once.
  EventRef followed;
  DLDeviceType followed_label{};
  Role followed_role{};
  for (const Operand &operand : operands.all) {
    if (unordered.empty() && !was_written(operand))
      continue;
    const std::optional<Stream> &named = given.of(operand.role);
    if (named && named->is_none())
      continue;
    const Stream stream = named.value_or(fallback);
    const DLTensor &view = operand.tensor()->dl_tensor;
    const bool is_written = operand.role == Role::destination;

    if (operand.shared) {
      EventRef &last = operand.shared->root().written;
      if (last && is_written && last->has_reported_failure())
        last = nullptr;
      const bool is_followed =
          last == followed && view.device.device_type == followed_label && operand.role == followed_role;
      // A view need not follow a write to another part of its root.
      if (last && !is_followed && !is_apart(*last) &&
          !(operand.shared->base && last->writes_elsewhere(bytes_of(view)))) {
        std::tie(followed, followed_label, followed_role) = std::tuple(last, view.device.device_type, operand.role);
        // A call that will wait for that write anyway may as well hear of its failure.
        if (blocks && !named && followed->stream().is_legacy())
          followed->precede(std::nullopt);
        else
          follow(*followed, followed_label, stream);
      }
    }

    const ByteRange bytes = unordered.empty() ? ByteRange{} : bytes_of(view);
    for (const EventRef &event : unordered) {
      // Whoever names a stream for another library's tensor has taken its order over, as far as streams reach.
      const bool is_callers = named && !operand.shared && !event->is_background();
      if (!is_callers && !event->precedes(stream) && event->conflicts_with(bytes, is_written))
        follow(*event, view.device.device_type, stream);
    }
  }
}

} // namespace dlf::python
