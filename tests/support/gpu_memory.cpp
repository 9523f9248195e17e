#include "support/driver.hpp"
#include "support/memory.hpp"

namespace suite::gpu {
namespace {

// One for the whole process, since a real one costs 110 ms and 523 MiB.
CUcontext created_context() {
  static CUctx_st *const created = [] {
    CUdevice device = 0;
    CUcontext context = nullptr;
    must(cu().cuDeviceGet(&device, 0));
    must(cu().cuCtxCreate(&context, nullptr, 0, 0, device));
    must(cu().cuCtxPopCurrent(&context));
    return context;
  }();
  return created;
}

CUcontext context_for(Memory memory) {
  return memory == Memory::device_created ? created_context() : primary_context(label_of(memory).device_id);
}

bool is_pinned(Memory memory) { return memory == Memory::pinned || memory == Memory::pinned_as_cpu; }

void release(Memory memory, uint8_t *data) {
  const Current current(context_for(memory));
  if (is_pinned(memory))
    cu().cuMemFreeHost(data);
  else
    cu().cuMemFree(reinterpret_cast<CUdeviceptr>(data));
}

} // namespace

int count() { return cu().gpus; }
bool is_real() { return !on_standin(); }
void *native_context(Memory memory) { return context_for(memory); }

std::shared_ptr<uint8_t> allocate(Memory memory, size_t size) {
  const Current current(context_for(memory));
  CUdeviceptr address = 0;
  if (is_pinned(memory)) {
    void *pinned = nullptr;
    must(cu().cuMemHostAlloc(&pinned, size, 0));
    address = reinterpret_cast<CUdeviceptr>(pinned);
  } else if (memory == Memory::managed) {
    must(cu().cuMemAllocManaged(&address, size, CU_MEM_ATTACH_GLOBAL));
  } else if (memory == Memory::device_pool) {
    must(cu().cuMemAllocAsync(&address, size, nullptr));
    must(cu().cuStreamSynchronize(nullptr));
  } else {
    must(cu().cuMemAlloc(&address, size));
  }
  return {reinterpret_cast<uint8_t *>(address), [memory](uint8_t *data) { release(memory, data); }};
}

void copy_bytes(Memory memory, void *to, const void *from, size_t size) {
  const Current current(context_for(memory));
  must(cu().cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), size, nullptr));
  must(cu().cuStreamSynchronize(nullptr));
}

} // namespace suite::gpu
