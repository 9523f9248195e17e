// Cuts a wait into slices, between which Python's signal handlers run.
#pragma once
#include "call.hpp"

#include <algorithm>
#include <chrono>
#include <optional>

namespace dlf::python {

using Seconds = std::chrono::duration<double>;
// In seconds, or without a value for ever.
using Timeout = std::optional<double>;

// How long Ctrl-C may go unnoticed.
constexpr Seconds signal_interval{0.1};

class Deadline {
public:
  Deadline(Timeout timeout, Seconds interval)
      : allowed_(timeout ? Seconds(*timeout) : Seconds::max()), left_(allowed_), interval_(interval) {
    if (timeout && !(*timeout >= 0))
      invalid("timeout is {}; it must be None or at least 0", *timeout);
  }

  int64_t slice_ns() const {
    return std::chrono::ceil<std::chrono::nanoseconds>(std::clamp(left_, Seconds::zero(), interval_)).count();
  }
  // After a slice: whether time is left. It raises what a signal handler raises.
  bool goes_on() {
    left_ = allowed_ - (std::chrono::steady_clock::now() - start_);
    if (left_ <= Seconds::zero())
      return false;
    if (PyErr_CheckSignals() != 0)
      throw nb::python_error();
    return true;
  }

private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Seconds allowed_, left_, interval_;
};

} // namespace dlf::python
