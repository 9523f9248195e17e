// A kernel that fills every SM of a context for a while, as a model would.
#pragma once
#include "../library.hpp"
#include "driver.hpp"

#include <chrono>

namespace dlf::tool {

class Neighbour {
public:
  Neighbour(const Driver &driver, dlf_context *context);

  void start(std::chrono::nanoseconds duration) const;
  void wait() const { driver_.wait(stream_); }

private:
  const Driver &driver_;
  void *stream_;
  uint32_t sm_count_;
  std::unique_ptr<void, int (*)(void *)> library_;
  void *kernel_ = nullptr;
};

} // namespace dlf::tool
