// Prints a plan, for dlf_explain and DLFERRY_LOG.
#pragma once
#include "transfer/plan.hpp"

#include <string>

namespace dlf {

// One line. Of a stage with many jobs or chunks, it describes the first.
std::string explain(const Plan &plan, const Runners &runners);

// Whether DLFERRY_LOG asks for that line, and prints it if so.
bool logs();
void log(const Plan &plan, const Runners &runners);

} // namespace dlf
