// Slots that two processes of one machine both map. The sender packs a chunk into one, and the receiver unpacks it from
// there. That is one copy on each side, where slots of their own would take a third in between, on the receiver's time.
#pragma once
#include "chunks.hpp"

#include <memory>

namespace dlf::ucx {

class SharedSlots {
public:
  static constexpr int64_t count = 4, bytes_each = target_chunk_bytes;

  // Both return NULL if the system does not allow it, and UCX then carries the chunks.
  static std::unique_ptr<SharedSlots> create();
  // The receiver's mapping, which it can only read.
  static std::unique_ptr<SharedSlots> open(const SlotsName &name);

  SharedSlots(int descriptor, void *memory, const SlotsName &name)
      : descriptor_(descriptor), memory_(static_cast<char *>(memory)), name_(name) {}
  SharedSlots(const SharedSlots &) = delete;
  ~SharedSlots();

  const SlotsName &name() const { return name_; }
  void *slot(int64_t chunk) const { return memory_ + chunk % count * bytes_each; }

private:
  int descriptor_; // only the sender keeps it
  char *memory_;
  SlotsName name_;
};

} // namespace dlf::ucx
