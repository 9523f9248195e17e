// The sizes of this machine's data caches, in bytes.
#pragma once
#include <cstdint>
#include <string>

namespace dlf::host {

// A last-level cache counts as no smaller than this, so a smaller job need not ask. Nor does it count as larger than
// the second bound: one of hundreds of megabytes is shared among dozens of cores, and often with other virtual
// machines.
inline constexpr int64_t least_last_level = 2 << 20, most_last_level = 64 << 20;

// The defaults are for a kernel that does not say.
struct Caches {
  int64_t first_level = 32 << 10, second_level = 512 << 10, last_level = 32 << 20;
};

// Reads a CPU's folder "cache" in sysfs. glibc's sysconf is no substitute: on an EPYC it adds up the last-level caches
// of the whole socket, and on ARM it knows none.
Caches read_caches(const std::string &folder);

// Those of CPU 0, which are read on first use.
Caches caches();

} // namespace dlf::host
