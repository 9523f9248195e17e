#pragma once
#include <cstddef>
#include <cstdint>

namespace dlf {

class Device;

enum class Memory : uint8_t {
  pageable,
  pinned,
  device,
  managed,
  plugin_pointer,
  plugin_handle, // `base` is no address, and nothing may be added to it
};

constexpr bool on_host(Memory memory) { return memory == Memory::pageable || memory == Memory::pinned; }
constexpr bool on_gpu(Memory memory) { return memory == Memory::device || memory == Memory::managed; }
constexpr bool on_plugin(Memory memory) { return !on_host(memory) && !on_gpu(memory); }

// Where the element at index zero of every axis lies. It may have any alignment.
struct Place {
  Device *owner = nullptr; // NULL for plain pageable memory
  uintptr_t base = 0;
  int64_t offset_bits = 0; // from `base`; a whole number of bytes unless the type is packed
  Memory memory = Memory::pageable;
  // The tensor lies over several of CUDA's registrations or reservations. A kernel may cross from one into the next,
  // but a call to a copy engine may not.
  bool spans_ranges = false;

  uintptr_t address() const { return base + (offset_bits >> 3); }
  int bit() const { return static_cast<int>(offset_bits & 7); }
  // For memory on the host.
  std::byte *pointer() const { return reinterpret_cast<std::byte *>(address()); }
};

} // namespace dlf
