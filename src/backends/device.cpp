#include "backends/device.hpp"

#include <chrono>
#include <thread>

namespace dlf {

// Pauses of an eighth of the time spent make us late by no more than that.
bool Fence::poll(int64_t timeout_ns, FunctionRef<bool()> passed) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds timeout(timeout_ns);
  const auto start = std::chrono::steady_clock::now();
  while (!passed()) {
    const std::chrono::nanoseconds spent = std::chrono::steady_clock::now() - start;
    if (spent >= timeout)
      return false;
    if (spent > 50us)
      std::this_thread::sleep_for(std::min<std::chrono::nanoseconds>({spent / 8, timeout - spent, 1ms}));
  }
  return true;
}

} // namespace dlf
