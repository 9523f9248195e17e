// Jobs with a side in a plugin's memory. Host memory takes that side's place, as a mapping or else as a mirror of one
// chunk at a time, and the job that is left is routed like any other.
#pragma once
#include "transfer/route.hpp"

namespace dlf {

// Any indexes are int64 on the host, with -1 for a pair to skip.
void execute_on_plugin(const Job &job, const Runners &runners);
std::string describe_on_plugin(const Job &job, const Runners &runners);

} // namespace dlf
