#pragma once
#include "core/function_ref.hpp"

#include <exception>

namespace dlf {

// For tidying up after a failure, whose own error is the one to report.
inline void ignoring_errors(FunctionRef<void()> step) noexcept {
  try {
    step();
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch)
  }
}

// Runs `work`, and `tidy` too if that throws.
template <class Work> auto on_failure(const Work &work, FunctionRef<void()> tidy) {
  try {
    return work();
  } catch (...) {
    ignoring_errors(tidy);
    throw;
  }
}

} // namespace dlf
