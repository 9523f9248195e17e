// Runs a job as 2-D copies, for a runtime that has those and no kernel of ours.
#pragma once
#include "jobs/nest.hpp"

#include <algorithm>
#include <cstddef>

namespace dlf::plugins {

// `rows` runs of `bytes`. Each pitch is at least a run. With several rows it fits an int.
struct Rectangle {
  std::byte *dst, *src;
  uint64_t dst_pitch, src_pitch, bytes, rows;
};

// The longest loop that a 2-D copy can step along gives the rows, and each step of the others is a rectangle. So a
// slice of a matrix is one rectangle, and a transpose has one for each column.
class Rectangles {
public:
  // Its `data` are pointers.
  explicit Rectangles(const dlf_plugin_job &job) : nest_(job, addresses_of(job)) {
    std::vector<Loop> &loops = nest_.loops;
    const int64_t bytes = loops[0].extent;
    const auto rows_along = [&](const Loop &loop) {
      return std::min(loop.dst, loop.src) >= bytes && std::max(loop.dst, loop.src) <= INT32_MAX ? loop.extent : 0;
    };
    loops.push_back({1, bytes, bytes});
    const auto longest = std::ranges::max_element(loops.begin() + 1, loops.end(), {}, rows_along);
    std::swap(loops[1], rows_along(*longest) > 0 ? *longest : loops.back());
  }

  uint64_t slices() const { return nest_.slices.size(); }
  uint64_t rows_each() const { return nest_.loops[1].extent; }
  uint64_t per_slice() const {
    uint64_t count = 1;
    for (size_t i = 2; i < nest_.loops.size(); i++)
      count *= nest_.loops[i].extent;
    return count;
  }
  // Many tiny rectangles, as a reversed vector would take, cost far more than the way through the host.
  bool are_worthwhile() const { return per_slice() <= few || nest_.loops[0].extent * rows_each() >= least_bytes; }

  template <class Visit> void for_each(Visit visit) const {
    const Loop &run = nest_.loops[0], &rows = nest_.loops[1];
    nest_.for_each_step(2, [&](Offsets at) {
      visit(Rectangle{reinterpret_cast<std::byte *>(at.dst), reinterpret_cast<std::byte *>(at.src),
                      static_cast<uint64_t>(rows.dst), static_cast<uint64_t>(rows.src),
                      static_cast<uint64_t>(run.extent), rows_each()});
    });
  }

private:
  // Neither has been tuned on a GPU.
  static constexpr uint64_t few = 64, least_bytes = 1024;

  Nest nest_;
};

} // namespace dlf::plugins
