#include "backends/cuda/host_pages.hpp"

#include "core/immortal.hpp"

#include <cstring>
#include <mutex>
#include <pthread.h>
#include <set>
#include <sys/mman.h>
#include <utility>

namespace dlf::cuda {
namespace {

// Held across a fork.
std::mutex mutex;

// The pages that a fork leaves out. In a child there are none, since its copies are ordinary memory.
std::set<HostPages *> &kept_from_children() {
  static Immortal<std::set<HostPages *>> pages;
  return pages.value;
}

void *map(void *wish, size_t bytes, int access) {
  void *pages = mmap(wish, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? nullptr : pages;
}

void *map_writable(size_t bytes) {
  void *pages = map(nullptr, bytes, PROT_READ | PROT_WRITE);
  if (pages)
    madvise(pages, bytes, MADV_HUGEPAGE);
  return pages;
}

} // namespace

HostPages::HostPages(size_t bytes) : bytes_(bytes) {
  watch_forks();
  const std::scoped_lock lock(mutex);
  kept_from_children().insert(this);
  data_ = map_writable(bytes);
  if (data_ && madvise(data_, bytes, MADV_DONTFORK) != 0)
    munmap(std::exchange(data_, nullptr), bytes);
}

HostPages::~HostPages() {
  {
    const std::scoped_lock lock(mutex);
    kept_from_children().erase(this);
  }
  if (data_)
    munmap(data_, bytes_);
}

void HostPages::watch_forks() {
  const auto before = [] {
    mutex.lock();
    for (HostPages *pages : kept_from_children())
      pages->copy_for_child();
  };
  const auto in_parent = [] {
    for (HostPages *pages : kept_from_children())
      pages->drop_copy();
    mutex.unlock();
  };
  const auto in_child = [] {
    for (HostPages *pages : std::exchange(kept_from_children(), {}))
      pages->restore_in_child();
    mutex.unlock();
  };
  static std::once_flag once;
  std::call_once(once, [&] {
    if (pthread_atfork(before, in_parent, in_child) != 0)
      throw std::bad_alloc();
  });
}

// Without memory for the copy, the child gets pages that it cannot touch, and never wrong values.
void HostPages::copy_for_child() {
  copy_ = holds_tensor_ ? map_writable(bytes_) : nullptr;
  if (copy_)
    std::memcpy(copy_, data_, bytes_);
}

void HostPages::drop_copy() {
  if (copy_)
    munmap(std::exchange(copy_, nullptr), bytes_);
}

// The child's range is empty, and must be filled even without a copy: the destructor would unmap whatever came there.
void HostPages::restore_in_child() {
  if (!data_)
    return;
  if (void *claimed = map(data_, bytes_, PROT_NONE); claimed != data_) {
    // An earlier fork handler has taken the range.
    if (claimed)
      munmap(claimed, bytes_);
    data_ = nullptr;
  } else if (copy_ && mremap(copy_, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, data_) != MAP_FAILED) {
    copy_ = nullptr;
  }
  drop_copy();
}

} // namespace dlf::cuda
