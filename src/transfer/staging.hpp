#pragma once
#include "transfer/route.hpp"

namespace dlf {

// Moves jobs along one staged route, and returns when they are done. Large jobs are cut into chunks and small ones
// share a chunk. Several threads keep two chunks in flight each, so memory stays bounded whatever the jobs' size. Any
// indexes are on the host, and a bad pair is bad in both.
void stage(const Route &route, std::span<const Job> jobs);

// The steps that the job's first chunk takes, for a person.
std::string describe_staging(const Route &route, const Job &job);

} // namespace dlf
