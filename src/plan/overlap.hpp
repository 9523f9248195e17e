// Whether two strided sets of elements have a bit in common. Sets that interleave without touching, such as two column
// ranges of one matrix, are told apart.
#pragma once
#include "core/view.hpp"
#include "plan/job.hpp"

namespace dlf {

// The bits that a tensor's elements take: runs of equal length, repeated along some axes. It has no position.
struct Footprint {
  struct Step {
    int64_t extent, stride; // the stride counts bits, and is positive
  };

  explicit Footprint(const View &view);
  // A packed source is taken to read the whole bytes that hold it, and an index to pick every slice.
  Footprint(const Job &job, Side side);

  int64_t low = 0;            // its lowest bit, counted from its place
  int64_t run = 0;            // in bits
  int64_t span = 0;           // from its lowest bit to just past its highest
  SmallVector<Step, 8> steps; // by ascending stride

private:
  void add_axis(int64_t extent, int64_t stride_bits);
  void finish();
};

// Pointers of every kind share one address space, and each handle or array is a space of its own.
inline bool has_address(const Place &place) { return place.memory != Memory::plugin_handle && !in_array(place.memory); }
inline bool in_one_space(const Place &a, const Place &b) {
  return has_address(a) ? has_address(b) : a.owner == b.owner && a.base == b.base && a.memory == b.memory;
}
// In bits, within the place's space.
inline uint64_t position_of(const Place &place) {
  // A handle's positions start high enough for none to fall below zero.
  return (has_address(place) ? place.base * 8 : uint64_t{1} << 62) + place.offset_bits;
}

// The search can take as long as the sets have runs. Where a wrong "yes" costs only a copy, it may give up and say so.
enum class Search : uint8_t { exact, bounded };

// Each position is that of the footprint's lowest bit.
bool overlap(const Footprint &a, uint64_t a_position, const Footprint &b, uint64_t b_position, Search search);
// Exact.
bool overlap(const View &a, const View &b);
// Whether a job's destination overlaps its source. The search is bounded.
bool may_overlap(const Job &job);

// For a job that overlaps: how it can run without a copy of its whole source, if it can.
InPlace in_place_order(const Job &job);

} // namespace dlf
