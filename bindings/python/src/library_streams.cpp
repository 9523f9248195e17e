#include "library_streams.hpp"

#include "borrow.hpp"
#include "operands.hpp"

#include <algorithm>

namespace dlf::python {
namespace {

DLDevice label_of(const dlf_tensor *tensor) { return tensor->dl_tensor.device; }

bool is_host(DLDevice label) { return label.device_type == kDLCPU || label.device_type == kDLCUDAHost; }

bool is_captured(const LibraryStreams::Followed &followed) {
  return !is_plugin(label_of(followed.tensor).device_type) && is_capturing(followed.stream);
}

} // namespace

void LibraryStreams::add_device(DLDevice label) {
  if (is_host(label))
    return;
  if (label.device_type == kDLCUDAManaged)
    label.device_type = kDLCUDA;
  if (!device_)
    device_ = label;
  has_several_devices_ |= !same_device(*device_, label);
}

void LibraryStreams::add(const dlf_tensor *tensor, const ProducerRef &producer) { add({tensor, producer}); }

void LibraryStreams::add(const dlf_tensor *tensor, std::optional<Stream> stream) { add({tensor, nullptr, stream}); }

void LibraryStreams::add(Entry entry) {
  auto is_same = [&](const Entry &other) {
    return other.producer == entry.producer && other.stream == entry.stream &&
           same_device(label_of(other.tensor), label_of(entry.tensor));
  };
  if (std::ranges::any_of(entries_, is_same) || bytes_of(entry.tensor->dl_tensor).empty())
    return;
  // The transfer runs on the first stream, which should be that of a tensor on the GPU.
  auto is_on_host = [](const Entry &other) { return is_host(label_of(other.tensor)); };
  const auto place = is_on_host(entry) ? entries_.end() : std::ranges::find_if(entries_, is_on_host);
  entries_.insert(place, std::move(entry));
}

LibraryStreams::Followed LibraryStreams::resolve(const Entry &entry) const {
  if (!entry.producer)
    return {entry.stream.value_or(Stream{}), entry.tensor, !entry.stream};
  DLDevice device = label_of(entry.tensor);
  // As in PyTorch, pinned memory is ordered on the GPU at the other end of the transfer.
  if (is_host(device))
    device = device_ && device_->device_type == kDLCUDA ? *device_ : DLDevice{kDLCUDA, -1};
  return {current_stream(*entry.producer, device), entry.tensor, false};
}

LibraryStreams::Choice LibraryStreams::choose(std::optional<Stream> stream, std::optional<Stream> source_stream) const {
  // A stream of pinned memory is CUDA's, whatever the device.
  const bool is_mixed =
      has_several_devices_ || (device_ && is_plugin(device_->device_type) && is_host(label_of(entries_.back().tensor)));
  std::vector<Followed> streams;
  for (const Entry &entry : entries_) {
    const Followed next = resolve(entry);
    const bool is_followed_by_default =
        is_mixed && !stream && next.stream.is_legacy() && label_of(next.tensor).device_type != kDLCPU;
    const bool is_given = next.stream.is_side_stream() ? next.stream == stream || next.stream == source_stream
                                                       : !is_mixed && next.stream == stream;
    const auto same = std::ranges::find_if(streams, [&](const Followed &other) {
      return other.stream == next.stream && (!is_mixed || same_device(label_of(other.tensor), label_of(next.tensor)));
    });
    if (same != streams.end())
      same->is_assumed &= next.is_assumed;
    else if (!is_followed_by_default && !is_given)
      streams.push_back(next);
  }
  // A graph cannot wait for work outside it.
  if (std::ranges::any_of(streams, &Followed::is_assumed) && std::ranges::any_of(streams, is_captured))
    std::erase_if(streams, [](const Followed &followed) { return followed.is_assumed; });

  auto take_first = [&] {
    const Followed first = streams.front();
    streams.erase(streams.begin());
    // Between host tensors, 0 would name no stream at all.
    const bool needs_name = !device_ && first.stream.is_legacy() && !first.is_assumed;
    return Stream{needs_name ? 1 : first.stream.number, device_ ? device_->device_type : kDLCUDA};
  };
  if (!stream && !is_mixed && !streams.empty()) {
    stream = take_first();
    if (!source_stream && !streams.empty())
      source_stream = take_first();
  }
  return {{stream, source_stream}, std::move(streams)};
}

// Reading one byte of the tensor does it on any kind of device, and finds the context of a default stream.
void wait_for(const LibraryStreams::Followed &followed) {
  const DLTensor &whole = followed.tensor->dl_tensor;
  uint8_t byte = 0;
  constexpr DLDataType uint8{kDLUInt, 8, 1};
  const TensorPtr to = alias({.data = &byte, .device = {kDLCPU, 0}, .dtype = uint8}, 0);
  const TensorPtr from =
      alias({.data = whole.data, .device = whole.device, .dtype = uint8, .byte_offset = whole.byte_offset}, 0);
  const dlf_options options{.struct_size = sizeof(options),
                            .flags = DLF_SOURCE_STREAM,
                            .stream = DLF_STREAM_NONE,
                            .source_stream = followed.stream.handle()};
  check(without_gil([&] { return dlf_copy(to.get(), from.get(), &options, nullptr); }));
}

} // namespace dlf::python
