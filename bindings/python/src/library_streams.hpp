// Follows the work that the tensors' own libraries have queued, where the caller names no stream.
//
// The library takes two streams for a transfer, and orders each in both directions. They go to the first two that the
// tensors have. Any other stream is waited for on the host, as are all of them between two devices, where a transfer
// finishes on return anyway.
#pragma once
#include "earlier_transfers.hpp"
#include "producer.hpp"

#include <optional>

namespace dlf::python {

class LibraryStreams {
public:
  struct Followed {
    Stream stream;
    const dlf_tensor *tensor; // one of those that it orders
    bool is_assumed;          // no library named it: it is the legacy default stream for want of a better one
  };
  struct Choice {
    Streams streams;
    std::vector<Followed> others;
  };

  // For every tensor of the transfer, and for the device of a result that is yet to be made.
  void add_device(DLDevice label);
  // The tensor is ordered by its producer's current stream.
  void add(const dlf_tensor *tensor, const ProducerRef &producer);
  // By this stream, or without one by the legacy default stream, unless the transfer is being captured.
  void add(const dlf_tensor *tensor, std::optional<Stream> stream);

  bool empty() const { return entries_.empty(); }
  // The one device of the transfer; the CPU if there is none, or more than one.
  DLDevice device() const { return device_ && !has_several_devices_ ? *device_ : DLDevice{kDLCPU, 0}; }
  // Fills in whichever of the caller's two streams is missing, from the streams that are current now.
  Choice choose(std::optional<Stream> stream, std::optional<Stream> source_stream) const;

private:
  struct Entry {
    const dlf_tensor *tensor;
    ProducerRef producer;
    std::optional<Stream> stream;
  };
  void add(Entry entry);
  Followed resolve(const Entry &entry) const;

  std::vector<Entry> entries_;
  std::optional<DLDevice> device_;
  bool has_several_devices_ = false;
};

// Waits on the host for the work that is queued on it.
void wait_for(const LibraryStreams::Followed &followed);

} // namespace dlf::python
