#include "support/memory.hpp"

#include "support/added_memory.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace suite {
namespace {

struct Kind {
  const char *name;
  DLDevice label;
  int gpus; // that it needs
  const char *context;
};

// In the order of Memory.
constexpr std::array<Kind, 8> kinds{{
    {"pageable memory", {kDLCPU, 0}, 0, "cpu"},
    {"pinned memory", {kDLCUDAHost, 0}, 1, "cuda_host"},
    {"pinned memory labelled cpu", {kDLCPU, 0}, 1, "cpu"},
    {"managed memory", {kDLCUDAManaged, 0}, 1, "cuda_managed"},
    {"device memory", {kDLCUDA, 0}, 1, "cuda"},
    {"a created context's memory", {kDLCUDA, 0}, 1, "cuda"},
    {"pool memory", {kDLCUDA, 0}, 1, "cuda"},
    {"the second GPU's memory", {kDLCUDA, 1}, 2, "cuda:1"},
}};

const Kind &kind_of(Memory memory) { return kinds[static_cast<size_t>(memory)]; }

// By the value of Memory.
std::array<const AddedMemory *, 256> added;

} // namespace

AddedMemory::AddedMemory()
    : memory_(static_cast<Memory>(std::find(added.begin() + kinds.size(), added.end(), nullptr) - added.begin())) {
  added[static_cast<size_t>(memory_)] = this;
}

AddedMemory::~AddedMemory() { added[static_cast<size_t>(memory_)] = nullptr; }

const AddedMemory *AddedMemory::of(Memory memory) { return added[static_cast<size_t>(memory)]; }

std::ostream &operator<<(std::ostream &stream, Memory memory) {
  const AddedMemory *other = AddedMemory::of(memory);
  return stream << (other ? other->name() : kind_of(memory).name);
}

int gpu_count() {
  const char *required = std::getenv("DLFERRY_TEST_GPUS");
  if (required && gpu::count() < std::stoi(required))
    throw std::runtime_error("found " + std::to_string(gpu::count()) + " GPUs, but DLFERRY_TEST_GPUS is " + required);
  return gpu::count();
}

bool has_real_gpu() { return gpu_count() > 0 && gpu::is_real(); }

std::vector<Memory> memories() {
  std::vector<Memory> present;
  for (size_t i = 0; i < kinds.size(); i++)
    if (kinds[i].gpus <= gpu_count())
      present.push_back(static_cast<Memory>(i));
  return present;
}

std::vector<Memory> host_and_device() {
  return gpu_count() ? std::vector{Memory::pageable, Memory::device} : std::vector{Memory::pageable};
}

DLDevice label_of(Memory memory) {
  const AddedMemory *other = AddedMemory::of(memory);
  return other ? other->label() : kind_of(memory).label;
}

Context context_of(Memory memory) {
  if (const AddedMemory *other = AddedMemory::of(memory)) {
    dlf_context_retain(other->context());
    return Context(other->context());
  }
  if (memory != Memory::device_created)
    return open_context(kind_of(memory).context);
  Context context;
  must(dlf_context_adopt(kind_of(memory).context, gpu::native_context(memory), Into(context)));
  return context;
}

std::shared_ptr<uint8_t> allocate(Memory memory, size_t size) {
  if (const AddedMemory *other = AddedMemory::of(memory))
    return other->allocate(size);
  if (memory != Memory::pageable)
    return gpu::allocate(memory, size);
  static constexpr std::align_val_t alignment{256};
  return {static_cast<uint8_t *>(operator new(size, alignment)),
          [](uint8_t *data) { operator delete(data, alignment); }};
}

void copy_bytes(Memory memory, void *to, const void *from, size_t size) {
  if (size == 0)
    return;
  if (label_of(memory).device_type == kDLCUDA)
    gpu::copy_bytes(memory, to, from, size);
  else
    std::memcpy(to, from, size);
}

} // namespace suite
