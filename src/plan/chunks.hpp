// Cuts a job into pieces, and a piece into two jobs that meet in a dense buffer.
#pragma once
#include "plan/job.hpp"

namespace dlf {

// A job's axes, in the order in which one side lies in memory, the fastest first. Axes along which that side stands
// still come after the others, and an indexed job's slices last.
using AxisOrder = SmallVector<uint8_t, 8>;
AxisOrder order_of(const Job &job, Side side);

class Chunks {
public:
  // Each chunk has at most `capacity` elements, which follow one another in `side`. The job outlives this.
  Chunks(const Job &job, Side side, int64_t capacity);

  int64_t size() const { return size_; }
  // It keeps all the job's axes, so it is not normalised.
  Job operator[](int64_t number) const;
  const AxisOrder &order() const { return order_; }
  // Whether two chunks may write one byte of a packed destination, and so must not run at once.
  bool share_bytes() const;

private:
  const Job *job_;
  AxisOrder order_;
  size_t cut_ = 0;   // in order_: the axes before it are whole in every chunk, and those after it take one step
  int64_t step_ = 0; // how much of the cut axis a chunk takes
  int64_t size_ = 1;
};

// Turns `job` into the second half of itself, and returns the first. They meet in `buffer`, which is dense in `order`.
// The half that `converts_first` names changes the type and applies the factors; the other moves bits.
Job split(Job &job, const AxisOrder &order, const Place &buffer, bool converts_first);

// The size of a dense copy of the source or a factor, in which elements that it repeats stand once.
int64_t snapshot_bits(const Job &job, Side side);
// Makes `job` read such a copy in `buffer`, and returns the job that fills it. Normalise `job` afterwards.
Job snapshot(Job &job, Side side, const Place &buffer);

} // namespace dlf
