// A device of wgpu-native, whose errors become exceptions. Left to itself, the runtime would abort on them.
#pragma once
#include "failure.hpp"
#include "owned.hpp"

#include <wgpu.h>

#include <span>

namespace dlf::plugins::web_gpu {

using Buffer = Owned<WGPUBuffer, wgpuBufferRelease>;

// All three are multiples of 4.
struct Region {
  uint64_t to, from, bytes;
};

// One thread at a time may use it, since error scopes belong to the device.
class Gpu {
public:
  static int32_t count();
  explicit Gpu(int32_t index);
  explicit Gpu(WGPUDevice borrowed);

  WGPUDevice device() const { return device_.get(); }
  const std::string &name() const { return name_; }

  Buffer allocate(uint64_t bytes, WGPUBufferUsage usage);
  // Throws unless the buffer is this device's.
  void require_own(WGPUBuffer buffer);
  // Queues copies between two different buffers.
  WGPUSubmissionIndex submit(WGPUBuffer dst, WGPUBuffer src, std::span<const Region> regions);
  // Queues copies from the host, whose bytes have been taken on return.
  WGPUSubmissionIndex write(WGPUBuffer dst, const std::byte *host, std::span<const Region> regions);
  void wait(WGPUSubmissionIndex submission);
  // For reading what `submission` writes.
  const std::byte *map(WGPUBuffer buffer, uint64_t bytes, WGPUSubmissionIndex submission);

private:
  template <class Calls> void checked(const char *what, Calls calls);

  Owned<WGPUDevice, wgpuDeviceRelease> device_;
  Owned<WGPUQueue, wgpuQueueRelease> queue_;
  std::string name_;
};

} // namespace dlf::plugins::web_gpu
