#include "backends/device.hpp"

#include "core/error.hpp"
#include "plan/transform.hpp"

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

void Queue::transform(std::span<const Transform> /*transforms*/) {
  fail(Code::internal, "this device runs no transform");
}

void Queue::transform_chunk(const Transform &chunk) { transform({&chunk, 1}); }

Detached Device::detach(Job & /*job*/, Side /*side*/) const {
  fail(Code::internal, "{} has no memory that is not addressable", info_.name);
}

void Device::wait(void *stream) {
  with_queue(stream, [](Queue &queue) { queue.wait(); });
}

std::unique_ptr<Fence> Device::fence(void *stream) {
  std::unique_ptr<Fence> fence;
  with_queue(stream, [&](Queue &queue) { fence = queue.fence(); });
  return fence;
}

uint64_t Device::capture(void *stream) {
  uint64_t id = 0;
  with_queue(stream, [&](Queue &queue) { id = queue.capture(); });
  return id;
}

} // namespace dlf
