// Runs a transform. If its runner cannot reach every operand, it goes in chunks: the windows that are read are copied
// into slots of the runner's, and those that are written are copied out of them, each by an ordinary transfer.
#pragma once
#include "plan/transform.hpp"
#include "transfer/plan.hpp"

namespace dlf {

// The GPU of its home operand, or else the host.
Device &runner_of(const Transform &transform);
// The operands that this runner needs slots for.
SmallVector<size_t, 8> out_of_reach(const Transform &transform, const Device &runner);

// Returns when it is done. `copy` runs a job to its end, and is called from several threads. An indexed transform has
// both its indexes on the host.
void run_transform(const Transform &transform, const Runners &runners, FunctionRef<void(const Job &)> copy);

} // namespace dlf
