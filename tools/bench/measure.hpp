// Times one case beside its limit, and verifies its result.
#pragma once
#include "machine.hpp"
#include "result.hpp"
#include "workloads.hpp"

namespace dlf::tool {

// Throws Missing if the machine cannot run it, and anything else if a call fails or the result is wrong.
Result measure(Machine &machine, const Workload &workload, const Case &one, const Settings &settings);

} // namespace dlf::tool
