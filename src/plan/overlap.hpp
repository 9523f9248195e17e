#pragma once
#include "core/view.hpp"

namespace dlf {

// False only if no byte holds elements of both. Views that interleave without touching, such as two column ranges of
// one matrix, are told apart; a search that grows long answers true. All pointers share one address space.
bool may_overlap(const View &a, const View &b);

} // namespace dlf
