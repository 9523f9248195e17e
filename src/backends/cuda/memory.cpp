#include "backends/cuda/memory.hpp"

#include "backends/cuda/backend.hpp"
#include "backends/cuda/registry.hpp"
#include "core/cleanup.hpp"
#include "core/error.hpp"

#include <dlferry/dlferry.h>

#include <bit>
#include <cstring>

namespace dlf::cuda {
namespace {

constexpr int64_t most_cached_bytes = int64_t{1} << 30;
constexpr size_t most_cached_blocks = 4096;
// A loop that releases a block on each step waits once in this many steps, or once for each most_cached_bytes.
constexpr size_t most_set_aside_blocks = 256;

// Eight sizes to each power of two, so that nearly equal tensors share blocks; what is too large to cache stays exact.
int64_t size_class(int64_t bytes) {
  if (bytes > most_cached_bytes)
    return bytes;
  const int64_t unit = std::max<int64_t>(256, static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8));
  return (bytes + unit - 1) / unit * unit;
}

// NULL if nothing is allocated there.
CUcontext context_at(uintptr_t address) {
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_CONTEXT;
  CUcontext context = nullptr;
  void *value = static_cast<void *>(&context);
  driver().PointerGetAttributes(1, &attribute, &value, address);
  return context;
}

// Waits for all of a context's work when it is destroyed. Synchronising the context would break another thread's
// capture; freeing memory waits for the same work, and does not. It also shows whether the context still exists.
class ContextBarrier {
public:
  explicit ContextBarrier(Context &context) : context_(context.shared_from_this()) {
    context.enter([&] { driver().MemAlloc(&token_, 1); });
  }
  ContextBarrier(const ContextBarrier &) = delete;
  ContextBarrier &operator=(const ContextBarrier &) = delete;
  ~ContextBarrier() {
    bool gone = false;
    ignoring_errors([&] { gone = !context_->held() && context_at(token_) != context_->handle(); });
    if (!gone)
      context_->free([token = token_] { driver().MemFree.raw(token); });
  }

private:
  std::shared_ptr<Context> context_;
  CUdeviceptr token_ = 0;
};

// Waits in the same way, now. `spare` gives up some memory of the context if the GPU has none left, or returns 0.
void wait_for_context(Context &context, FunctionRef<CUdeviceptr()> spare) {
  try {
    context.enter([&] {
      CUdeviceptr token = 0;
      const CUresult result = driver().MemAlloc.raw(&token, 1);
      if (result != CUDA_SUCCESS)
        token = result == CUDA_ERROR_OUT_OF_MEMORY ? spare() : 0;
      if (!token)
        driver().MemAlloc.check(result);
      driver().MemFree(token);
    });
  } catch (const Error &error) {
    if (error.code != Code::device_lost) // which has ended all its work
      throw;
  }
}

// The contexts that we may enter on one GPU, or on all. The application may have started a primary one without us.
std::vector<std::shared_ptr<Context>> contexts_on(std::optional<int32_t> only) {
  int gpus = 0;
  driver().DeviceGetCount(&gpus);
  for (int32_t ordinal = 0; ordinal < gpus; ordinal++) {
    unsigned flags = 0;
    int active = 0;
    if (ordinal == only.value_or(ordinal))
      driver().DevicePrimaryCtxGetState(device_at(ordinal), &flags, &active);
    if (active)
      primary_context(ordinal);
  }
  std::vector<std::shared_ptr<Context>> contexts = held_contexts();
  // A green context's work counts as its primary context's.
  std::erase_if(contexts,
                [&](const auto &context) { return context->green() || (only && context->ordinal() != only); });
  return contexts;
}

} // namespace

void try_to_wait_for_current_context() {
  if (CUdeviceptr token = 0; driver().MemAlloc.raw(&token, 1) == CUDA_SUCCESS)
    driver().MemFree.raw(token);
}

Memory pinned_memory_of(Device &context) {
  return Context::of(&context).maps_pinned() ? Memory::pinned : Memory::pageable;
}

class BlockCache::CachedBlock final : public Block {
public:
  CachedBlock(Context &context, bool is_slot) : context_(context.shared_from_this()), is_slot_(is_slot) {}

  ~CachedBlock() override {
    if (entry.empty() || forked())
      return;
    foreign_maker.reset();
    if (const auto &pages = entry.front().pages)
      pages->set_holds_tensor(false);
    entry.front().reusable = fence_recorded_streams();
    entry.front().any_stream = any_stream_;
    context_->memory().give_back(entry, is_slot_);
  }

  void record_stream(void *handle) override {
    // Nothing asks a stream to outlive a pinned or managed tensor, so we cannot keep its handle.
    if (handle == DLF_STREAM_ANY || entry.front().memory != Memory::device) {
      any_stream_ = true;
      return;
    }
    const Stream stream = find_stream(handle, context_.get());
    // The per-thread handle would name another stream on the thread that releases the block.
    const bool unreachable = handle == CU_STREAM_PER_THREAD;
    const std::scoped_lock lock(mutex_);
    reusable_ = reusable_ && !unreachable;
    if (!unreachable && std::ranges::find(recorded_, stream, &Recorded::stream) == recorded_.end())
      recorded_.push_back({stream, Context::of(stream.device).shared_from_this()});
  }

  void use_until_now(const Stream &stream) override { entry.front().fences.push_back(own_fence_after(stream)); }

  Entries entry;
  // For the context of the stream that made the block, if that is not the block's own. The stream may be destroyed
  // before the block is released, and freeing waits only for the owner's work.
  std::optional<ContextBarrier> foreign_maker;

private:
  struct Recorded {
    Stream stream;
    std::shared_ptr<Context> context;
  };

  // The cache holds nothing of another context, which may fault or be destroyed first, and does not keep its own alive.
  std::unique_ptr<Fence> own_fence_after(Stream stream) {
    std::unique_ptr<Lease> relay;
    if (&stream.device->home() != context_.get()) {
      relay = context_->lease_behind(stream, 0);
      stream.device->fence(stream.handle)->order(relay->stream);
      stream = relay->stream;
    }
    std::unique_ptr<Fence> fence;
    context_->enter([&] { fence = context_->streams().fence(static_cast<CUstream>(stream.handle), nullptr); });
    return fence;
  }

  // False if some stream's work cannot be tracked. The block is then freed, which waits, rather than reused.
  bool fence_recorded_streams() noexcept {
    for (const auto &[stream, context] : recorded_) {
      try {
        if (context->capture(stream.handle))
          reusable_ = false;
        else
          entry.front().fences.push_back(own_fence_after(stream));
      } catch (const std::exception &) {
        reusable_ = false;
      }
    }
    return reusable_;
  }

  std::shared_ptr<Context> context_;
  bool is_slot_, reusable_ = true;
  std::atomic<bool> any_stream_;
  std::mutex mutex_;
  std::vector<Recorded> recorded_;
};

std::unique_ptr<Block> BlockCache::allocate(Memory memory, int64_t bits, std::optional<Stream> maker) {
  context_.require_usable();
  memory = on_host(memory) ? Memory::pinned : memory;
  const auto id = maker && memory == Memory::device ? std::optional(stream_id(*maker)) : std::nullopt;
  // Spare bits are cleared here and now, which takes a block that is idle.
  const bool has_spare_bits = bits % 8 != 0;
  auto block =
      take(blocks_, {.memory = memory, .bytes = (bits + 7) / 8, .stream_id = has_spare_bits ? std::nullopt : id});
  if (const auto &pages = block->entry.front().pages) {
    pages->set_holds_tensor(true);
    block->place.memory = pinned_memory_of(context_);
  }
  if (has_spare_bits)
    clear_byte(block->place, bits / 8);
  block->entry.front().stream_id = id;
  if (maker && id && &maker->device->home() != &context_)
    block->foreign_maker.emplace(Context::of(&maker->device->home()));
  return block;
}

void BlockCache::clear_byte(const Place &block, int64_t offset) {
  if (on_host(block.memory)) {
    block.pointer()[offset] = {};
    return;
  }
  const auto lease = context_.lease();
  context_.enter(
      [&] { driver().MemsetD8Async(block.address() + offset, 0, 1, static_cast<CUstream>(lease->stream.handle)); });
  const auto drain = [&] {
    context_.wait(lease->stream.handle);
    lease->idle = true;
  };
  on_failure(drain, drain); // a wait that fails may not have waited
}

std::unique_ptr<Block> BlockCache::take_slot(Memory memory) { return take(slots_, {memory, slot_bytes}); }

Flag BlockCache::take_flag() {
  Flag flag{take(slots_, {Memory::pinned, sizeof(uint32_t)})};
  std::memset(flag.word->place.pointer(), 0, sizeof(uint32_t));
  CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
  CUdeviceptr address = flag.word->place.base;
  if (void *value = &address; !context_.maps_pinned())
    driver().PointerGetAttributes(1, &attribute, &value, flag.word->place.base);
  flag.device_address = address;
  return flag;
}

std::unique_ptr<BlockCache::CachedBlock> BlockCache::take(Entries &from, const Entry &wanted) {
  const int64_t rounded = size_class(wanted.bytes);
  const bool is_slot = &from == &slots_;
  auto block = std::make_unique<CachedBlock>(context_, is_slot);
  const auto serves = [&](const Entry &entry) {
    return entry.memory == wanted.memory && entry.bytes >= wanted.bytes && entry.bytes <= rounded &&
           (!entry.stream_id || entry.stream_id == wanted.stream_id) &&
           std::ranges::all_of(entry.fences, [](const auto &fence) { return fence->wait(0); });
  };
  Entries found;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto entry = std::ranges::find_if(from, serves); entry != from.end()) {
      found.splice(found.begin(), from, entry);
      cached_bytes_ -= is_slot ? 0 : found.front().bytes;
    }
  }
  if (found.empty())
    context_.enter([&] {
      Entry &entry = found.emplace_back(wanted.memory, rounded);
      try {
        create(entry);
      } catch (const Error &error) {
        if (error.code != Code::out_of_memory)
          throw;
        empty_all_caches();
        entry.bytes = wanted.bytes;
        create(entry);
      }
    });
  Entry &entry = found.front();
  entry.fences.clear();
  block->place = {&context_, entry.address, 0, entry.memory};
  block->entry.swap(found);
  return block;
}

void BlockCache::create(Entry &entry) {
  CUdeviceptr address = 0;
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  const char *function = "mmap";
  if (entry.memory == Memory::device) {
    function = driver().MemAlloc.name;
    result = driver().MemAlloc.raw(&address, entry.bytes);
  } else if (entry.memory == Memory::managed) {
    function = driver().MemAllocManaged.name;
    result = driver().MemAllocManaged.raw(&address, entry.bytes, CU_MEM_ATTACH_GLOBAL);
  } else if (entry.pages = std::make_unique<HostPages>(entry.bytes); void *pages = entry.pages->data()) {
    address = reinterpret_cast<uintptr_t>(pages);
    function = driver().MemHostRegister.name;
    result =
        driver().MemHostRegister.raw(pages, entry.bytes, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  }
  if (result != CUDA_SUCCESS)
    throw_result(result, text("{} of {} bytes for cuda:{}", function, entry.bytes, context_.ordinal()).c_str());
  entry.address = address;
}

void BlockCache::give_back(Entries &entry, bool is_slot) noexcept {
  bool must_wait = false;
  {
    const std::scoped_lock lock(mutex_);
    // One that may still be in use goes last, so that the first to be asked about is the likeliest to be idle.
    if (is_slot)
      return slots_.splice(entry.front().fences.empty() ? slots_.begin() : slots_.end(), entry);
    // Overflowing the cache frees a block, which waits anyway.
    must_wait = !may_keep(entry.front()) || cached_bytes_ + set_aside_bytes_ + entry.front().bytes > most_cached_bytes;
    if (entry.front().any_stream) {
      set_aside_bytes_ += entry.front().bytes;
      set_aside_.splice(set_aside_.begin(), entry);
      must_wait |= set_aside_.size() >= most_set_aside_blocks;
    }
  }
  if (must_wait)
    entry.splice(entry.end(), wait_for_set_aside());
  keep_or_free(entry);
}

bool BlockCache::may_keep(const Entry &entry) const {
  return entry.reusable && context_.held() && entry.bytes <= most_cached_bytes;
}

void BlockCache::keep_or_free(Entries &entries) noexcept {
  Entries evicted;
  {
    const std::scoped_lock lock(mutex_);
    while (!entries.empty()) {
      const bool keep = may_keep(entries.back());
      cached_bytes_ += keep ? entries.back().bytes : 0;
      Entries &to = keep ? blocks_ : evicted;
      to.splice(to.begin(), entries, std::prev(entries.end()));
    }
    while (cached_bytes_ > most_cached_bytes || blocks_.size() > most_cached_blocks) {
      cached_bytes_ -= blocks_.back().bytes;
      evicted.splice(evicted.end(), blocks_, std::prev(blocks_.end()));
    }
  }
  if (!evicted.empty())
    context_.free([this, entries = std::move(evicted)]() mutable { destroy(entries); });
}

// Returns the blocks that were set aside, now idle. If the wait fails, they stay set aside for the next one.
BlockCache::Entries BlockCache::wait_for_set_aside() noexcept {
  std::unique_lock lock(mutex_);
  Entries waiting = std::exchange(set_aside_, {});
  set_aside_bytes_ = 0;
  lock.unlock();
  try {
    if (!waiting.empty())
      wait_for_all_streams(waiting);
  } catch (const std::exception &) {
    lock.lock();
    for (const Entry &entry : waiting)
      set_aside_bytes_ += entry.bytes;
    set_aside_.splice(set_aside_.end(), waiting);
  }
  for (Entry &entry : waiting)
    entry.stream_id.reset();
  return waiting;
}

void BlockCache::wait_for_all_streams(Entries &waiting) {
  // Every GPU can reach pinned and managed memory.
  const bool one_gpu = std::ranges::all_of(waiting, [](const Entry &entry) { return entry.memory == Memory::device; });
  for (const auto &other : contexts_on(one_gpu ? std::optional(context_.ordinal()) : std::nullopt))
    if (other.get() != &context_)
      wait_for_context(*other, [] { return CUdeviceptr{0}; });
  wait_for_context(context_, [&] {
    const auto spare = std::ranges::find_if(
        waiting, [](const Entry &entry) { return entry.memory == Memory::device && entry.fences.empty(); });
    if (spare == waiting.end())
      return CUdeviceptr{0};
    const CUdeviceptr address = spare->address;
    waiting.erase(spare);
    return address;
  });
}

void BlockCache::destroy(Entries &entries) {
  for (Entry &entry : entries) {
    // Freeing waits for this context's work, but a recorded stream may be another's.
    for (const auto &fence : entry.fences)
      ignoring_errors([&] { fence->wait(-1); });
    entry.fences.clear();
    if (entry.memory != Memory::pinned)
      driver().MemFree.raw(entry.address);
    else if (driver().MemHostUnregister.raw(entry.pages->data()) == CUDA_SUCCESS)
      entry.pages.reset();
  }
  entries.remove_if([](const Entry &entry) { return !entry.pages; });
  const std::scoped_lock lock(mutex_);
  still_registered_.splice(still_registered_.end(), entries);
}

void BlockCache::clear() {
  Entries all;
  {
    const std::scoped_lock lock(mutex_);
    ignoring_errors([&] {
      still_registered_.remove_if([](const Entry &entry) { return !context_at(entry.address); });
      all.swap(still_registered_);
    });
    all.splice(all.end(), blocks_);
    all.splice(all.end(), slots_);
    cached_bytes_ = 0;
  }
  destroy(all);
  all = wait_for_set_aside();
  destroy(all);
}

bool BlockCache::orphaned() {
  const std::scoped_lock lock(mutex_);
  const auto slot = std::ranges::find(slots_, Memory::pinned, &Entry::memory);
  bool gone = false;
  if (slot != slots_.end())
    ignoring_errors([&] { gone = context_at(slot->address) != context_.handle(); });
  return gone;
}

} // namespace dlf::cuda
