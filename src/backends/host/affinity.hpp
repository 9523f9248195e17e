#pragma once
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

namespace dlf::host {

// The CPUs that a thread may run on.
class Affinity {
public:
  // The raw system call returns the size of the kernel's mask, so later calls need look at only those few bytes.
  // glibc's wrapper hides that size.
  static Affinity of_this_thread() {
    Affinity affinity;
    affinity.bytes_ = std::max(syscall(SYS_sched_getaffinity, 0, sizeof sets_, affinity.sets_.data()), 0L);
    return affinity;
  }
  int count() const { return CPU_COUNT_S(bytes_, sets_.data()); }
  void apply() const { sched_setaffinity(0, bytes_, sets_.data()); }
  // Moves this thread to another of its CPUs, if it has one.
  void leave(int cpu) const {
    Affinity others = *this;
    CPU_CLR_S(cpu, bytes_, others.sets_.data());
    others.apply();
    apply();
  }
  bool operator==(const Affinity &other) const {
    return bytes_ == other.bytes_ && CPU_EQUAL_S(bytes_, sets_.data(), other.sets_.data());
  }

private:
  size_t bytes_ = 0;
  std::array<cpu_set_t, 8192 / CPU_SETSIZE> sets_; // Linux has at most 8192 CPUs
};

} // namespace dlf::host
