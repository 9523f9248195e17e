// CUDA arrays. It needs no CUDA header: in a build without CUDA, each function here throws UNAVAILABLE.
#pragma once
#include "backends/device.hpp"
#include "plan/array_box.hpp"

#include <compare>

namespace dlf::cuda {

// How a texture is read, in CUDA's numbers.
struct Sampling {
  uint32_t flags = 0, filter = 0;
  std::array<uint32_t, 3> address_modes{};

  auto operator<=>(const Sampling &) const = default;
};

// An array, a mipmapped array, or one level or plane. It keeps its context alive, and shares its lifetime with its
// parts.
class Array {
public:
  virtual ~Array() = default;

  // How a job names it, and the other way round.
  Place place() { return {&owner(), reinterpret_cast<uintptr_t>(this), 0, Memory::array}; }
  static Array &at(const Place &place) { return *reinterpret_cast<Array *>(place.base); }

  const ArrayDesc &desc() const { return desc_; }
  // The CUarray, or the CUmipmappedArray where there are levels.
  void *native() const { return native_; }
  // Never a green partition: those have no memory of their own.
  virtual Device &owner() const = 0;

  virtual std::shared_ptr<Array> part(uint32_t level, uint32_t plane) = 0;
  // Each object is made on first use, for the owner's kernels, and lives as long as the array.
  virtual uint64_t surface() = 0;
  virtual uint64_t texture(Sampling sampling) = 0;

  // Whether `copy` can take this memory as it is.
  virtual bool reaches(const Pitched &memory) const = 0;
  // Queues a copy of whole cells, on a stream of any context on the owner's GPU.
  virtual void copy(const Stream &stream, const Box &cells, const Pitched &memory, Direction direction) = 0;
  // Whether `decode` can run on this context's streams.
  virtual bool decodes_on(Device &runner) = 0;
  // Queues the texture unit's reading into dense texels of four float32.
  virtual void decode(const Stream &stream, const Box &texels, const Place &to) = 0;

protected:
  ArrayDesc desc_{};
  void *native_ = nullptr;
};

// Checks `wanted`, and adds the channels and flags that its format needs.
std::shared_ptr<Array> create_array(Device &context, const ArrayDesc &wanted);
std::shared_ptr<Array> adopt_array(Device &context, void *cu_array);

} // namespace dlf::cuda
