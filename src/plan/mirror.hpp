// A host copy of one side of a job, for memory that can only be read and written in runs of bytes.
#pragma once
#include "core/function_ref.hpp"
#include "plan/chunks.hpp"

namespace dlf {

// The bits that hold one side's elements are [begin, end), counted from its place's base.
struct Extent {
  int64_t begin, end;
};
Extent extent_of(const Job &job, Side side);

class Mirror {
public:
  // Runs of `bytes` that start `pitch` apart in the original, and are adjacent in the mirror.
  struct Rows {
    int64_t original, mirror; // in bytes, from the base of each
    int64_t bytes, count, pitch;
  };

  // Makes `job`, which is not indexed, use the mirror for that side: a pageable place that still lacks its base.
  // Reading also takes small gaps between elements; writing takes no byte that holds none of them.
  Mirror(Job &job, Side side);

  int64_t bytes() const { return bytes_; }
  // Whether the runs hold bits that are not the side's own.
  bool has_gaps() const { return has_gaps_; }
  void for_each(FunctionRef<void(const Rows &)> visit) const;

private:
  // An axis that steps from run to run; strides are in bits.
  struct Step {
    int64_t extent, original, mirror;
  };

  void visit_from(size_t steps, int64_t original, int64_t mirror, FunctionRef<void(const Rows &)> visit) const;

  int64_t first_bit_, run_bits_, bytes_;
  SmallVector<Step, 8> steps_;
  bool whole_bytes_, has_gaps_ = false;
};

} // namespace dlf
