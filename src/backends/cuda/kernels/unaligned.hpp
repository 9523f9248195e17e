// Wide accesses to runs that start and end anywhere.
#pragma once
#include "backends/cuda/kernels/machine.hpp"

namespace dlf::cuda {

// The source's bytes, from its lowest element to its highest. Nothing outside them may be read.
struct SourceSpan {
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
template <int bytes> DLF_SHARED_CODE Vector<bytes> load_bytes(uint64_t address, SourceSpan span) {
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
template <int bytes> struct UnalignedLoad {
  Vector<bytes> low, high;
  uint32_t misalignment;

  static DLF_SHARED_CODE UnalignedLoad fetch(uint64_t address, SourceSpan span) {
    const auto misalignment = static_cast<uint32_t>(address % bytes);
    if (!span.holds(address - misalignment, misalignment ? 2 * bytes : bytes)) [[unlikely]]
      return {load_bytes<bytes>(address, span), {}, 0};
    return {load<bytes>(address - misalignment),
            misalignment ? load<bytes>(address - misalignment + bytes) : Vector<bytes>{}, misalignment};
  }

  DLF_SHARED_CODE Vector<bytes> shifted() const {
    constexpr int size = Vector<bytes>::size;
    if constexpr (bytes < 4) {
      return {{(low.words[0] | high.words[0] << 8 * bytes) >> 8 * misalignment}};
    } else {
      uint32_t words[2 * size];
      DLF_EACH (k, size) {
        words[k] = low.words[k];
        words[size + k] = high.words[k];
      }
      // Whole words move by selection, because indexing by `misalignment` would put the array in local memory.
      if constexpr (size > 2)
        DLF_EACH (k, size + 2)
          words[k] = misalignment & 8 ? words[k + 2] : words[k];
      if constexpr (size > 1)
        DLF_EACH (k, size + 1)
          words[k] = misalignment & 4 ? words[k + 1] : words[k];
      Vector<bytes> vector;
      DLF_EACH (k, size)
        vector.words[k] = funnel(words[k], words[k + 1], 8 * misalignment);
      return vector;
    }
  }
};

// Which of a vector's elements lie inside its run.
template <int count> struct ValidElements {
  uint32_t begin, end;

  // Of the vector that starts at `position`, which is above -count and below `length`.
  static DLF_DEVICE ValidElements of(int32_t position, int32_t length) {
    return {static_cast<uint32_t>(larger(-position, 0)), static_cast<uint32_t>(smaller(length - position, count))};
  }
  DLF_DEVICE bool is_whole() const { return end - begin == count; }
  DLF_DEVICE bool has(int i) const { return ((1U << end) - (1U << begin)) >> i & 1; }
};

// The vector's subvector number `i`, of `size` bytes. It is found by selection, since an index would need local memory.
template <int size, int bytes> DLF_DEVICE Vector<size> subvector_of(const Vector<bytes> &vector, uint32_t i) {
  constexpr int words = Vector<size>::size;
  Vector<size> subvector;
  DLF_EACH (w, words) {
    subvector.words[w] = vector.words[w];
    DLF_EACH (k, vector.size / words - 1)
      subvector.words[w] =
          i * size / (4 * words) > static_cast<uint32_t>(k) ? vector.words[(k + 1) * words + w] : subvector.words[w];
  }
  subvector.words[0] >>= i * size % 4 * 8;
  return subvector;
}

// Stores the subvectors from `begin` to `end`, which are not the whole vector, in the fewest aligned stores: an odd one
// at either end, and then the pairs between them as subvectors of twice the size.
template <int size, int bytes>
DLF_DEVICE void store_subvectors(uint64_t address, const Vector<bytes> &vector, uint32_t begin, uint32_t end) {
  if constexpr (size < bytes) {
    if (begin < end && begin % 2)
      store(address + begin * size, subvector_of<size>(vector, begin));
    if (begin < end && end % 2)
      store(address + (end - 1) * size, subvector_of<size>(vector, end - 1));
    store_subvectors<2 * size>(address, vector, (begin + 1) / 2, end / 2);
  }
}

// A warp's partial vectors lie in different cache lines, so each store is costly. By subvectors, the end of a run of
// bytes takes 2 stores on average.
template <int bits, int count>
DLF_SHARED_CODE void store_valid(uint64_t address, const Vector<bits * count / 8> &vector, ValidElements<count> valid) {
  if (valid.is_whole()) {
    store(address, vector);
  } else if constexpr (count > 4) {
    store_subvectors<bits / 8>(address, vector, valid.begin, valid.end);
  } else {
    DLF_EACH (i, count)
      if (valid.has(i))
        store(address + i * bits / 8, vector.template element<bits>(i));
  }
}

} // namespace dlf::cuda
