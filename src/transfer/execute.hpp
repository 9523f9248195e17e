// Runs jobs whose memory is ready, along whatever routes they need, and returns when they are done.
#pragma once
#include "transfer/route.hpp"

namespace dlf {

void execute(std::span<const Job> jobs, const Runners &runners);

// For a job whose destination overlaps its source: it reads a copy of the source instead.
void execute_overlapping(Job job, const Runners &runners);

// What `execute` would do with a job, for a person.
std::string describe(const Job &job, const Runners &runners);
std::string describe_overlapping(Job job, const Runners &runners);

} // namespace dlf
