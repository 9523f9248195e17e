// A context's device, managed and pinned memory. Freeing waits for the GPU and stalls other threads' launches, so
// blocks that are given back are kept for reuse, up to a bound.
#pragma once
#include "backends/cuda/host_pages.hpp"
#include "backends/device.hpp"

#include <list>
#include <mutex>
#include <vector>

namespace dlf::cuda {

class Context;

// Waits for all the work of the current context, without breaking a capture. It does not wait if the GPU is full.
void try_to_wait_for_current_context();

class BlockCache {
public:
  explicit BlockCache(Context &context) : context_(context) {}

  // Any host memory is pinned, and its place says what pinned_memory_of says.
  std::unique_ptr<Block> allocate(Memory memory, int64_t bits, std::optional<Stream> maker);
  // A pinned slot's place says so on every GPU, since a copy engine takes the host's address. A kernel may be given
  // that address only if Context::maps_pinned.
  // The caller has seen that the context is usable.
  std::unique_ptr<Block> take_slot(Memory memory);
  // A pinned word, which is kept for reuse as slots are. The context is current.
  Flag take_flag();
  // Frees all that is cached. The context is current.
  void clear();
  // Whether the context is known to be destroyed. It does not use the context's handle.
  bool orphaned();

private:
  struct Entry {
    Memory memory;
    int64_t bytes;
    uintptr_t address = 0;
    // Pinned memory is our own pages, registered: unlike cuMemHostAlloc, that does not wait for the GPU.
    std::unique_ptr<HostPages> pages;
    // The stream on which work may be pending. Only more work on that stream may use the block.
    std::optional<uint64_t> stream_id;
    // The recorded streams, at the block's release.
    std::vector<std::unique_ptr<Fence>> fences;
    // Streams that we cannot name may have work on it (DLF_STREAM_ANY).
    bool any_stream = false;
    // False if it must be freed when it is given back.
    bool reusable = true;
  };
  // A list, so that giving back is a splice, which cannot fail. The most recent is first.
  using Entries = std::list<Entry>;
  class CachedBlock;

  std::unique_ptr<CachedBlock> take(Entries &from, const Entry &wanted);
  void create(Entry &entry);
  void clear_byte(const Place &block, int64_t offset);
  void give_back(Entries &entry, bool is_slot) noexcept;
  bool may_keep(const Entry &entry) const;
  void keep_or_free(Entries &entries) noexcept;
  Entries wait_for_set_aside() noexcept;
  void wait_for_all_streams(Entries &waiting);
  void destroy(Entries &entries);

  Context &context_;
  std::mutex mutex_;
  Entries blocks_, slots_;
  // Blocks that any stream may still use. One wait for all the GPU's work makes them all reusable, so it is put off
  // until there are many.
  Entries set_aside_;
  // Pages that the driver would not unregister keep their address, or other memory there would pass for pinned.
  Entries still_registered_;
  int64_t cached_bytes_ = 0, set_aside_bytes_ = 0; // in blocks_ and in set_aside_, which share one bound
};

} // namespace dlf::cuda
