// Buffers in every kind of memory that a producer can hand us. None of them comes from the library under test.
#pragma once
#include "support/handles.hpp"

#include <cstdint>
#include <vector>

namespace suite {

using Bytes = std::vector<uint8_t>;

enum class Memory : uint8_t {
  pageable,
  pinned,
  pinned_as_cpu, // labelled cpu, as by PyTorch
  managed,
  device,         // of the first GPU's primary context
  device_created, // of a context from cuCtxCreate, on the same GPU
  device_pool,    // from cuMemAllocAsync, which belongs to no context
  second_gpu,
};
std::ostream &operator<<(std::ostream &stream, Memory memory);

// 0 in a build without CUDA. Throws if there are fewer than DLFERRY_TEST_GPUS, so that a run which was meant to cover
// the GPU cannot pass by skipping it.
int gpu_count();
#define SKIP_WITHOUT_GPU()                                                                                             \
  if (suite::gpu_count() == 0)                                                                                         \
  SKIP("needs a GPU or the stand-in driver")
bool has_real_gpu();

// The kinds that this machine has.
std::vector<Memory> memories();
// Pageable memory, and the GPU's if there is one: the two places where kernels run.
std::vector<Memory> host_and_device();
DLDevice label_of(Memory memory);
// The context in which the library would allocate such memory.
Context context_of(Memory memory);

// Exactly `size` bytes, aligned to 256, so that the sanitizers and the stand-in see an access past either end.
std::shared_ptr<uint8_t> allocate(Memory memory, size_t size);
// Copies between `memory` and a host buffer, either way. It waits for the legacy default stream, and for no other.
void copy_bytes(Memory memory, void *to, const void *from, size_t size);

// What memory.cpp needs of the driver, from gpu_memory.cpp or no_gpu_memory.cpp.
namespace gpu {
int count();
bool is_real();
void *native_context(Memory memory);
std::shared_ptr<uint8_t> allocate(Memory memory, size_t size);
void copy_bytes(Memory memory, void *to, const void *from, size_t size);
} // namespace gpu

} // namespace suite
