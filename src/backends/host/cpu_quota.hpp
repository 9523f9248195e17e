#pragma once
#include <optional>
#include <string>

namespace dlf::host {

// How many CPUs' worth of time this process's cgroups (version 1 or 2) allow, rounded up, or nothing if they set no
// limit. `process` is its folder in /proc.
std::optional<int> cpu_quota(const std::string &process);

} // namespace dlf::host
