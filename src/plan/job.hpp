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
  int64_t limit;        // an entry outside [0, limit) skips its slice, on both sides
  bool wide;            // int64, or else int32
  bool checked = false; // it is labelled cpu, so a call checks its entries before it writes anything
};

// For a job whose two sides overlap and have the same strides: the order in which its chunks can be moved, each read
// whole before it is written, so that no element is overwritten before it has been read.
enum class InPlace : uint8_t { no, any_order, ascending, descending };

// No job is empty, and its destination overlaps nothing that it reads, unless it is in place.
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
  InPlace in_place = InPlace::no;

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

// One operand of a job, named by its stride in every axis.
using Side = int64_t Axis::*;

// These take the destination or the source.
inline Place &place_of(Job &job, Side side) { return side == &Axis::dst ? job.dst : job.src; }
inline const Place &place_of(const Job &job, Side side) { return side == &Axis::dst ? job.dst : job.src; }
inline Element element_of(const Job &job, Side side) {
  return side == &Axis::dst ? job.conversion.to : job.conversion.from;
}
inline Side opposite(Side side) { return side == &Axis::dst ? &Axis::src : &Axis::dst; }

// The bits that hold one side's elements are [begin, end), counted from its place's base.
struct Extent {
  int64_t begin, end;
};
inline Extent extent_of(const Job &job, Side side) {
  const std::optional<Index> &index = side == &Axis::dst ? job.dst_index : job.src_index;
  const int bits = element_of(job, side).bits;
  const int64_t start = place_of(job, side).offset_bits;
  Extent extent{start, start + bits};
  for (const Axis &axis : job.nest) {
    const int64_t reach = axis.*side * ((index && &axis == &job.nest.back() ? index->limit : axis.extent) - 1) * bits;
    (reach < 0 ? extent.begin : extent.end) += reach;
  }
  return extent;
}

// A conversion that moves such elements' stored bits, padding included.
inline Conversion copying(Element element) {
  const Element stored = element.padded() ? element_of(Type::uint8) : element;
  return {stored, stored};
}

// Brings the nest into the form described above. A single element gets strides of 1.
void normalise(Job &job);

// Keeps `count` steps of one axis, starting at `first`. The result may need normalising again.
void narrow(Job &job, size_t axis, int64_t first, int64_t count);

} // namespace dlf
