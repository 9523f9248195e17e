// Finds where an item of a launch lies. The tuned kernels count in 31 bits, so they can divide by multiplying.
#pragma once
#include "backends/cuda/kernels/machine.hpp"

#include <bit>

namespace dlf::cuda {

// The most that one launch of a tuned kernel moves: bytes for a copy, and otherwise elements. The rest of 31 bits is
// room for the items that pad rows and tiles.
inline constexpr int64_t most_work = 1 << 30;

// Divides numbers below 2^31 (Granlund and Montgomery, 1994).
struct Divisor {
  uint32_t value, magic, shift;

  static Divisor of(int64_t value) {
    const auto narrow = static_cast<uint32_t>(value), shift = static_cast<uint32_t>(std::bit_width(narrow - 1));
    const uint64_t short_by = (uint64_t{1} << shift) - narrow;
    return {narrow, short_by == 0 ? 1 : static_cast<uint32_t>((short_by << 32) / narrow + 1), shift};
  }
  bool operator==(const Divisor &) const = default;

  DLF_DEVICE uint32_t quotient(uint32_t i) const {
    return (static_cast<uint32_t>(uint64_t{i} * magic >> 32) + i) >> shift;
  }
  // Returns the remainder, and leaves the quotient in `i`.
  DLF_DEVICE uint32_t split(uint32_t &i) const {
    const uint32_t whole = i;
    i = quotient(i);
    return whole - i * value;
  }
};

// From a slice's first element. `dst` and `src` are in bytes. `linear` is in elements, and is how factors are found.
struct Offsets {
  int64_t dst, src;
  int32_t linear;
};

// An extent, and what each step adds to the Offsets.
struct Loop {
  Divisor extent;
  int32_t linear;
  int64_t dst, src;
};

// The fastest first.
template <int capacity> struct Loops {
  int count;
  uint32_t size; // the product of the extents
  Loop loop[capacity];

  // The offsets of step number `i` through the loops. It leaves i / size in `i`, which for an item is its slice.
  DLF_SHARED_CODE Offsets split(uint32_t &i) const {
    Offsets at{};
    DLF_EACH (k, capacity) {
      if (k == count)
        break;
      const uint32_t step = loop[k].extent.split(i);
      at = {at.dst + step * loop[k].dst, at.src + step * loop[k].src,
            static_cast<int32_t>(at.linear + step * loop[k].linear)};
    }
    return at;
  }
  DLF_DEVICE Offsets locate(uint32_t i) const { return split(i); }
};

} // namespace dlf::cuda
