// Wide accesses to runs that start and end anywhere.
#pragma once
#include "backends/cuda/kernels/machine.hpp"

namespace dlf::cuda {

// The source's bytes, from its lowest element to its highest. Nothing outside them may be read.
struct Span {
  uint64_t begin;
  int64_t size;

  DLF_DEVICE bool holds(uint64_t address, int bytes) const {
    const auto offset = static_cast<int64_t>(address - begin);
    return offset >= 0 && offset + bytes <= size;
  }
  DLF_DEVICE bool touches(uint64_t address, int bytes) const {
    const auto offset = static_cast<int64_t>(address - begin);
    return offset > -bytes && offset < size;
  }
};

// The low word of (high, low) >> bits.
DLF_DEVICE uint32_t funnel(uint32_t low, uint32_t high, uint32_t bits) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> (bits & 31));
}

// For the two ends of a span. What lies outside it reads as zero.
template <int bytes> DLF_SHARED_CODE Vector<bytes> load_bytes(uint64_t address, Span span) {
  Vector<bytes> vector{};
  DLF_NO_UNROLL
  for (int i = bytes - 1; i >= 0; i--) {
    const uint32_t byte = span.holds(address + i, 1) ? load<1>(address + i).words[0] : 0;
    DLF_EACH (k, vector.size - 1) {
      const int word = vector.size - 1 - k;
      vector.words[word] = funnel(vector.words[word - 1], vector.words[word], 24);
    }
    vector.words[0] = vector.words[0] << 8 | byte;
  }
  return vector;
}

// The two aligned vectors that hold an unaligned one. Loading and shifting are separate steps, so that a thread can
// have several loads in flight.
template <int bytes> struct Window {
  Vector<bytes> low, high;
  uint32_t skew;

  static DLF_SHARED_CODE Window fetch(uint64_t address, Span span) {
    const auto skew = static_cast<uint32_t>(address % bytes);
    if (!span.holds(address - skew, skew ? 2 * bytes : bytes)) [[unlikely]]
      return {load_bytes<bytes>(address, span), {}, 0};
    return {load<bytes>(address - skew), skew ? load<bytes>(address - skew + bytes) : Vector<bytes>{}, skew};
  }

  DLF_SHARED_CODE Vector<bytes> shifted() const {
    constexpr int size = Vector<bytes>::size;
    if constexpr (bytes < 4) {
      return {{(low.words[0] | high.words[0] << 8 * bytes) >> 8 * skew}};
    } else {
      uint32_t words[2 * size];
      DLF_EACH (k, size) {
        words[k] = low.words[k];
        words[size + k] = high.words[k];
      }
      // Whole words move by selection, because indexing by `skew` would put the array in local memory.
      if constexpr (size > 2)
        DLF_EACH (k, size + 2)
          words[k] = skew & 8 ? words[k + 2] : words[k];
      if constexpr (size > 1)
        DLF_EACH (k, size + 1)
          words[k] = skew & 4 ? words[k + 1] : words[k];
      Vector<bytes> vector;
      DLF_EACH (k, size)
        vector.words[k] = funnel(words[k], words[k + 1], 8 * skew);
      return vector;
    }
  }
};

// Which of a vector's elements lie inside its run: a bit for each.
template <int count> struct Part {
  static constexpr uint32_t all = (1U << count) - 1;
  uint32_t mask;

  // Of the vector that starts at `position`, which is above -count and below `length`.
  static DLF_DEVICE Part of(int32_t position, int32_t length) {
    return {all << larger(-position, 0) & all >> larger(position + count - length, 0)};
  }
  DLF_DEVICE bool has(int i) const { return mask >> i & 1; }
};

template <int bits, int count>
DLF_SHARED_CODE void store_part(uint64_t address, const Vector<bits * count / 8> &vector, Part<count> part,
                                int64_t step = bits / 8) {
  if (part.mask == part.all && step == bits / 8) {
    store(address, vector);
  } else {
    DLF_EACH (i, count)
      if (part.has(i))
        store(address + i * step, vector.template element<bits>(i));
  }
}

} // namespace dlf::cuda
