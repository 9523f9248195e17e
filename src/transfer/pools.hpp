// Indexed copies whose sources overlap their destinations. The result is as if every source had been read first.
//
// Within one pool, only the slices that are both read and written are saved first. Moving the slices 1, 4 and 5 to 0, 1
// and 2 saves slice 1, moves 4 and 5, and then writes the saved one to 0. If tensors overlap in any other way, all the
// slices that are read are saved.
#pragma once
#include "transfer/indexes.hpp"
#include "transfer/plan.hpp"

namespace dlf {

// Whether both sides of an indexed job are the same slices of the same memory, and no two of those share a byte.
bool is_within_one_pool(const Job &job);

// Runs the plan's jobs for all the call's pairs. `run` runs jobs that do not overlap, to their end.
void run_overlapping(const Plan &plan, const Entries &entries, FunctionRef<void(std::span<const Job>)> run);

} // namespace dlf
