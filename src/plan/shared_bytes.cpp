#include "plan/shared_bytes.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace dlf {

// The destination's axes nest, so the cut axis with the shortest stride divides it into stretches that do not
// interleave, each of which belongs to one piece. If every stretch starts on a byte, no two share one. To share with
// nothing at all, a stretch must also have no gaps, and end on a byte.
bool may_share_bytes(const Job &job, SharedWith others, std::span<const int64_t> piece_extents) {
  if (!job.conversion.to.packed())
    return false;
  const Nest &nest = job.nest;
  const auto piece_extent = [&](size_t i) {
    return piece_extents.empty() ? nest[i].extent : std::min(piece_extents[i], nest[i].extent);
  };

  constexpr int64_t uncut = std::numeric_limits<int64_t>::max();
  int64_t shortest_cut_stride = uncut;
  // The bitwise or of the distances, in elements, from which every stretch's start is summed. Its low bits show the
  // alignment that all of them have.
  int64_t distances = 0;
  if (others == SharedWith::anything) {
    if (nest[0].dst != 1)
      return true;
    shortest_cut_stride = 1;
    distances = nest[0].extent;
  }
  for (size_t i = 0; i < nest.size(); i++)
    if (piece_extent(i) < nest[i].extent)
      shortest_cut_stride = std::min(shortest_cut_stride, std::abs(nest[i].dst));
  if (shortest_cut_stride == uncut)
    return false;

  for (size_t i = 0; i < nest.size(); i++) {
    // An index or a negative stride can make any slice the first of a stretch.
    const bool counts_slices = job.indexed() && i + 1 == nest.size();
    if (counts_slices || nest[i].dst > shortest_cut_stride)
      distances |= nest[i].dst;
    else if (nest[i].dst == shortest_cut_stride)
      distances |= nest[i].dst * piece_extent(i);
  }
  return job.dst.bit() != 0 || (distances & 7) * job.conversion.to.bits % 8 != 0;
}

} // namespace dlf
