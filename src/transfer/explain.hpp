// Prints a plan, for dlf_explain and DLFERRY_LOG.
#pragma once
#include "transfer/plan.hpp"

#include <string>

namespace dlf {

// One line. Of a stage with many jobs or chunks, it describes the first.
std::string explain(const Plan &plan, const Runners &runners);

// Prints that line, if DLFERRY_LOG asks for it.
void log(const Plan &plan, const Runners &runners);

} // namespace dlf
