// A job is the unit of work that every back end runs: two places, a loop nest and a conversion.
#pragma once
#include "convert/rules.hpp"
#include "core/place.hpp"
#include "core/small_vector.hpp"

#include <cstdint>
#include <optional>

namespace dlf {

// One loop. Strides count elements, and are zero for a factor that is absent or does not vary along it.
struct Axis {
  int64_t extent, dst, src, scale, bias;
};

// Loops, the fastest first. Once normalised, a nest has at least one axis; none has extent 1 unless it is the only one;
// destination strides are positive, and each clears the span of those before it, so that elements in the nest's order
// ascend through the destination; and no two neighbours can be merged. Other strides are any number.
using Nest = SmallVector<Axis, 8>;

// Picks slices: entry i, `stride` entries after the one before, replaces i in its side's address.
struct Index {
  Place place;
  int64_t stride;
  int64_t limit; // an entry outside [0, limit) skips its slice, on both sides
  bool wide;     // int64, or else int32
};

// No job is empty, and its destination overlaps nothing that it reads.
struct Job {
  Place dst, src;
  Conversion conversion;
  Nest nest;
  std::optional<Place> scale, bias; // float32
  // With either, the nest's last axis counts slices and stands outside the rules of a normalised nest: it may have
  // extent 1 and any strides. The axes before it are the normalised nest of one slice. Factors follow the count.
  std::optional<Index> dst_index, src_index;
  // The address of a pinned uint32, or 0. A kernel sets it to 1 when it skips an entry that is not the padding, -1.
  uintptr_t bad_index_flag = 0;

  bool scaled() const { return scale || bias; }
  bool indexed() const { return dst_index || src_index; }
  // Whether the stored bits pass unchanged.
  bool is_copy() const { return conversion.is_copy() && !scaled(); }
  int64_t count() const {
    int64_t count = 1;
    for (const Axis &axis : nest)
      count *= axis.extent;
    return count;
  }
  // The size of a job that is just one memcpy, and else 0.
  int64_t flat_bytes() const {
    if (nest.size() != 1 || nest[0].dst != 1 || nest[0].src != 1 || !is_copy())
      return 0;
    const int64_t bits = nest[0].extent * conversion.to.bits;
    return (bits | dst.offset_bits | src.offset_bits) % 8 == 0 ? bits / 8 : 0;
  }
};

// Brings the nest into the form described above. A single element gets strides of 1.
void normalise(Job &job);

// Keeps `count` steps of one axis, starting at `first`. The result may need normalising again.
void narrow(Job &job, size_t axis, int64_t first, int64_t count);

} // namespace dlf
