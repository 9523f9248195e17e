// A device of wgpu-native, whose errors become exceptions. Left to itself, the runtime would abort on them.
#pragma once
#include "failure.hpp"
#include "owned.hpp"

#include <wgpu.h>

#include <functional>
#include <span>

namespace dlf::plugins::web_gpu {

using Buffer = Owned<WGPUBuffer, wgpuBufferRelease>;

// WebGPU copies only whole words.
inline constexpr uint64_t word_bytes = 4;
constexpr uint64_t round_down(uint64_t offset) { return offset / word_bytes * word_bytes; }
constexpr uint64_t round_up(uint64_t offset) { return round_down(offset + word_bytes - 1); }

// What one submission moves at most. It is small enough that the host and the device overlap within a call. Chosen on
// lavapipe, and not tuned on a GPU.
inline constexpr uint64_t piece_bytes = 2 << 20;

// Whole words. Only `from` on the host may have any alignment.
struct Region {
  uint64_t to, from, bytes;
};

// `dst` and `src` are different buffers.
void record_copies(WGPUCommandEncoder encoder, WGPUBuffer dst, WGPUBuffer src, std::span<const Region> regions);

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
  // A compute shader in WGSL, with one entry point.
  Owned<WGPUComputePipeline, wgpuComputePipelineRelease> compile(const char *source);
  // For use within `submit`.
  void record_dispatch(WGPUCommandEncoder encoder, WGPUComputePipeline pipeline,
                       std::span<const WGPUBindGroupEntry> entries, uint32_t groups) const;
  // Submits the commands that `record` encodes, which must not throw. `what` names them in an error.
  WGPUSubmissionIndex submit(const char *what, const std::function<void(WGPUCommandEncoder)> &record);
  // Submits copies between two different buffers.
  WGPUSubmissionIndex copy(WGPUBuffer dst, WGPUBuffer src, std::span<const Region> regions);
  // Queues copies from the host, which run before the next submission. Their bytes have been taken on return.
  void write(WGPUBuffer dst, const void *host, std::span<const Region> regions);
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
