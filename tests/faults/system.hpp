// What the library asks of libc, which a test can count and refuse.
#pragma once
#include <atomic>
#include <cstdint>

namespace faults {

class Resource {
public:
  // Refuses the `nth` request from now, and with `for_good` every later one too.
  void fail(int64_t nth, bool for_good);
  // Cancels that, and returns how many it refused.
  int64_t stop_failing();
  // Counts a request, on any thread. Sets errno if it is refused.
  bool grants();

  // Since the last call of `fail`.
  int64_t requests() const { return requests_; }

  std::atomic<int64_t> held;

private:
  std::atomic<int64_t> failing_, requests_, refused_;
  std::atomic<bool> for_good_;
};

// The heap includes the functions of libc that allocate for their caller.
extern Resource heap, mappings, threads;

} // namespace faults
