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
  // The first thread to read them decides, since another may have failed to open a file, and all must plan alike. A
  // guarded static would deadlock a child that was forked while it was made.
  struct alignas(8) InKibibytes {
    uint16_t first_level, second_level;
    uint32_t last_level;
  };
  static constinit std::atomic<InKibibytes> decided{};
  InKibibytes known = decided;
  if (known.last_level == 0) [[unlikely]] {
    const Caches found = read_caches("/sys/devices/system/cpu/cpu0/cache");
    const auto small = [](int64_t bytes) { return static_cast<uint16_t>(std::min<int64_t>(bytes >> 10, UINT16_MAX)); };
    decided.compare_exchange_strong(
        known, {small(found.first_level), small(found.second_level), static_cast<uint32_t>(found.last_level >> 10)});
    known = decided;
  }
  return {int64_t{known.first_level} << 10, int64_t{known.second_level} << 10, int64_t{known.last_level} << 10};
}

} // namespace dlf::host
