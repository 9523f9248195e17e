// Runs staged plans on threads of the library's own.
#pragma once
#include "transfer/ordering.hpp"
#include "transfer/plan.hpp"

namespace dlf {

// Returns at once, unless too many are unfinished. The plan starts after the work that is on the streams now.
Completion execute_in_background(std::shared_ptr<const Plan> plan, const Ordering &ordering);

} // namespace dlf
