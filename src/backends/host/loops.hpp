// Operations on lists of loops, which have the fastest loop first.
#pragma once
#include "backends/host/layouts.hpp"
#include "plan/merge.hpp"

#include <algorithm>
#include <span>

namespace dlf::host {

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

// Drops the loops of extent 1, and merges the others where it can.
inline Loops merged(const Loops &loops) {
  Loops result;
  for (const Loop &loop : loops)
    if (loop.extent != 1)
      result.push_back(loop);
  merge_axes<&Loop::to, &Loop::from>(result);
  return result;
}

inline int64_t steps_of(std::span<const Loop> loops) {
  int64_t steps = 1;
  for (const Loop &loop : loops)
    steps *= loop.extent;
  return steps;
}

// Removes and returns the first loop. If there is none, it returns a loop of one step.
inline Loop take_first(Loops &loops) {
  if (loops.empty())
    return {1, 0, 0};
  const Loop first = loops[0];
  loops.erase(loops.begin());
  return first;
}

// Removes and returns the first loop if it has `enough` steps, and otherwise the longest.
inline Loop take_long(Loops &loops, int64_t enough) {
  if (loops.empty() || loops[0].extent >= enough)
    return take_first(loops);
  const Loop *const longest = std::ranges::max_element(loops, {}, &Loop::extent);
  const Loop loop = *longest;
  loops.erase(longest);
  return loop;
}

// Repeats the list `offsets` for each further step of `loop`. Extending 0, 1 by 3 steps of 10 gives 0, 1, 10, 11,
// 20, 21.
inline void extend(Offsets &offsets, const Loop &loop) {
  const size_t inner = offsets.size();
  for (int64_t step = 1; step < loop.extent; step++)
    for (size_t i = 0; i < inner; i++)
      offsets.push_back({offsets[i].to + step * loop.to, offsets[i].from + step * loop.from});
}

// Steps are numbered with the first loop fastest.
inline Offset offset_of(std::span<const Loop> loops, int64_t step) {
  Offset at{0, 0};
  for (const Loop &loop : loops) {
    at = {at.to + step % loop.extent * loop.to, at.from + step % loop.extent * loop.from};
    step /= loop.extent;
  }
  return at;
}

// Calls `visit` with the offset of every step.
template <class Visit> void walk(std::span<const Loop> loops, Offset at, const Visit &visit) {
  if (loops.empty())
    return visit(at);
  const Loop loop = loops.back();
  for (int64_t step = 0; step < loop.extent; step++)
    walk(loops.first(loops.size() - 1), {at.to + step * loop.to, at.from + step * loop.from}, visit);
}

} // namespace dlf::host
