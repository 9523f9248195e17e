// Runs a plan.
#pragma once
#include "transfer/ordering.hpp"
#include "transfer/plan.hpp"

namespace dlf {

// Whether the plan can be left on a stream, given those that order it. Its indexes have been checked.
bool can_queue(const Plan &plan, const Ordering &ordering);

// If it can be queued and may be `asynchronous`, it waits for nothing. Otherwise it has finished on return.
Completion execute(const Plan &plan, const Ordering &ordering, bool asynchronous);

} // namespace dlf
