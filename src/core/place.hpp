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
  array,         // the stored cells of a CUDA array: `base` names it, and ArrayGrid says what an offset means
  texture,       // likewise, its texels as the texture unit decodes them
};

constexpr bool on_host(Memory memory) { return memory == Memory::pageable || memory == Memory::pinned; }
constexpr bool on_gpu(Memory memory) { return memory == Memory::device || memory == Memory::managed; }
constexpr bool on_plugin(Memory memory) { return memory == Memory::plugin_pointer || memory == Memory::plugin_handle; }
constexpr bool in_array(Memory memory) { return memory == Memory::array || memory == Memory::texture; }
// Whether the host or a GPU's kernels reach it by plain loads and stores.
constexpr bool addressable(Memory memory) { return on_host(memory) || on_gpu(memory); }

// Where the element at index zero of every axis lies. It may have any alignment.
struct Place {
  Device *owner = nullptr; // NULL until the tensor has been located
  uintptr_t base = 0;
  int64_t offset_bits = 0; // from `base`; a whole number of bytes unless the type is packed
  Memory memory = Memory::pageable;
  // The tensor lies over several of CUDA's registrations or reservations. A kernel may cross from one into the next,
  // but a call to a copy engine may not.
  bool spans_ranges = false;
  // If it is not 0, the place lies in working memory that each run of a plan allocates. This is that buffer's number,
  // from 1, and `base` counts from its start.
  uint16_t buffer = 0;

  bool operator==(const Place &) const = default;

  uintptr_t address() const { return base + (offset_bits >> 3); }
  int bit() const { return static_cast<int>(offset_bits & 7); }
  // For memory on the host.
  std::byte *pointer() const { return reinterpret_cast<std::byte *>(address()); }
};

} // namespace dlf
