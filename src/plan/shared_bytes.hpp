// Writing an element of a packed type rewrites the whole byte that holds it. Two writers that have elements in one
// byte must therefore not run at once. Everything that runs a job in parallel asks here whether that can happen.
#pragma once
#include "plan/job.hpp"

#include <span>

namespace dlf {

// Whose elements a piece must not share a byte with.
enum class SharedWith : uint8_t {
  other_pieces, // of the same job
  anything,     // other pieces, other jobs, and the gaps in the destination
};

// Whether a piece of a normalised job may write a byte that also holds bits of `others`. False is certain, and true may
// be cautious. It is always false unless the destination is packed.
//
// The pieces form a regular grid: each takes `piece_extents[i]` steps of axis i, or the steps that are left at its end.
// With no `piece_extents` the whole job is one piece. Indexes are not read, and are taken to pick distinct slices.
//
// For example, take 4 rows of 5 uint4 that start 6 elements apart, so that each row starts on a byte. Pieces of one row
// share no byte with other pieces, but do with the gap after the row. Pieces of 3 columns share a byte with each other.
bool may_share_bytes(const Job &job, SharedWith others, std::span<const int64_t> piece_extents = {});

} // namespace dlf
