#include "backends/host/caches.hpp"

#include "backends/host/kernel_files.hpp"

#include <algorithm>
#include <atomic>

namespace dlf::host {

Caches read_caches(const std::string &folder) {
  Caches found;
  for (int index = 0;; index++) {
    const std::string cache = folder + "/index" + std::to_string(index);
    // The size is written as in "512K".
    const int64_t level = leading_number(read_file(cache + "/level")),
                  bytes = leading_number(read_file(cache + "/size")) << 10;
    if (level <= 0 || bytes <= 0)
      return found;
    if (read_file(cache + "/type").starts_with("Instruction"))
      continue;
    if (level == 1)
      found.first_level = bytes;
    if (level == 2)
      found.second_level = bytes;
    if (level >= 2)
      found.last_level = std::clamp(bytes, least_last_level, most_last_level);
  }
}

Caches caches() {
  // Threads that race store the same sizes. A guarded static would deadlock a child that was forked while it was made.
  static constinit std::atomic<int64_t> first_level, second_level, last_level;
  if (last_level == 0) [[unlikely]] {
    const Caches found = read_caches("/sys/devices/system/cpu/cpu0/cache");
    first_level = found.first_level;
    second_level = found.second_level;
    last_level = found.last_level;
  }
  return {first_level, second_level, last_level};
}

} // namespace dlf::host
