// The way into the CUDA back end. It needs no CUDA header: in a build without CUDA, everything here throws UNAVAILABLE.
#pragma once
#include "backends/device.hpp"
#include "core/view.hpp"

#include <array>
#include <vector>

namespace dlf::cuda {

// Each result is the application's hold on a context.
std::shared_ptr<Device> open_primary(int32_t ordinal);
std::shared_ptr<Device> adopt(void *cu_context);
std::shared_ptr<Device> create(int32_t ordinal, uint32_t cu_flags);
// At most one count is 0.
std::vector<std::shared_ptr<Device>> partition_green(int32_t ordinal, std::span<const uint32_t> sm_counts);
std::vector<std::shared_ptr<Device>> partition_by_affinity(int32_t ordinal, std::span<const uint32_t> sm_counts);

// A stream on which the application may queue anything.
std::unique_ptr<Lease> lease_for_application(Device &context);

// What the context's pinned memory is to a transfer: pageable, if kernels cannot use the host's address of it, as on
// WSL.
Memory pinned_memory_of(Device &context);

// A default stream is that of `context`, or with none, of the first GPU. Any other names its own.
Stream find_stream(void *handle, Device *context);

// Asks the driver where tensors really are. It lives for one call, and remembers the last few allocations, since the
// pieces of a batch mostly share them.
class Locator {
public:
  // Sets the owner and kind of the view's place. Throws if it leaves its allocation or belies its label, or if the
  // context that its place names already has been lost.
  void locate(View &view);

private:
  struct Allocation {
    uintptr_t begin, end;
    Device *owner;
    Memory memory;
    bool spans_ranges;
  };
  Allocation ask(uintptr_t first, uintptr_t last);
  Device &owner_of(void *cu_context, int ordinal);

  SmallVector<Allocation, 4> recent_;
  SmallVector<Device *, 2> alive_; // the contexts that have been seen to exist
};

} // namespace dlf::cuda
