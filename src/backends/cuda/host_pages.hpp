// The pages behind our pinned memory, which stay the GPU's across a fork.
//
// A fork makes private pages copy-on-write. Linux before 5.9, gVisor and WSL do that to pinned pages too, so the
// parent's next write would move it to new pages while the GPU went on with the old ones. These pages are therefore
// kept out of the fork, and the child gets a copy of those that hold a tensor, as a later Linux would give it.
#pragma once
#include <atomic>
#include <cstddef>

namespace dlf::cuda {

class HostPages {
public:
  explicit HostPages(size_t bytes);
  ~HostPages();
  HostPages(const HostPages &) = delete;
  HostPages &operator=(const HostPages &) = delete;

  // NULL if there was no memory.
  void *data() const { return data_; }
  // Whether a forked child needs the contents.
  void set_holds_tensor(bool holds) { holds_tensor_ = holds; }

private:
  static void watch_forks();
  void copy_for_child();
  void drop_copy();
  void restore_in_child();

  void *data_ = nullptr;
  size_t bytes_;
  std::atomic<bool> holds_tensor_;
  void *copy_ = nullptr; // during a fork
};

} // namespace dlf::cuda
