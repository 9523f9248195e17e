// For memory that can only be read and written in runs of bytes, as a plugin's is. A mirror is a host buffer that holds
// one side's runs next to each other, and every element has the same position within its run as in the original.
//
// For example, take float32 x[:3, :4:2] of a matrix with 1000 columns. Reading it takes 3 runs of 12 bytes, with the
// gap inside each, and the mirror has the strides 3 and 2. Writing it must leave the gaps alone, and takes 6 runs of 4.
#pragma once
#include "core/function_ref.hpp"
#include "plan/job.hpp"

namespace dlf {

struct Mirrored {
  Job hop; // copies between the original and the mirror
  int64_t bytes;
};

// Makes `job`, which is not indexed, use a mirror for that side. In both jobs the mirror's place is only an offset.
// Reading also takes small gaps between elements; writing takes no byte that holds none of them.
Mirrored mirror(Job &job, Side side);

// The runs of such a hop, or of a flat job.
class Runs {
public:
  // `count` runs of `bytes`, which start `pitch` apart in the original, and are adjacent in the mirror.
  struct Rows {
    int64_t original, mirror; // in bytes, from the base of each
    int64_t bytes, count, pitch;
  };

  Runs(const Job &hop, Side original);

  // Whether the runs' bytes hold bits that are not the job's own, as those of a packed type may.
  bool has_spare_bits() const { return has_spare_bits_; }
  void for_each(FunctionRef<void(const Rows &)> visit) const;

private:
  // An axis that steps from run to run; strides are in bits.
  struct Step {
    int64_t extent, original, mirror;
  };

  void visit_from(size_t steps, int64_t original, int64_t mirror, FunctionRef<void(const Rows &)> visit) const;

  int64_t original_bit_, mirror_bit_, run_bits_;
  SmallVector<Step, 8> steps_;
  bool has_spare_bits_ = false;
};

} // namespace dlf
