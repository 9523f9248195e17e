#include "backends/host/caches.hpp"

#include <catch2/catch_test_macros.hpp>

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace dlf::host {
namespace {

using Sizes = std::array<int64_t, 3>;

// Each cache is its level, type and size, as sysfs writes them.
Sizes kibibytes_of(std::initializer_list<std::array<const char *, 3>> listed) {
  const auto folder = std::filesystem::temp_directory_path() / ("dlferry-caches-" + std::to_string(getpid()));
  for (int index = 0; const auto &[level, type, size] : listed) {
    const auto cache = folder / ("index" + std::to_string(index++));
    std::filesystem::create_directories(cache);
    std::ofstream(cache / "level") << level << '\n';
    std::ofstream(cache / "type") << type << '\n';
    std::ofstream(cache / "size") << size << '\n';
  }
  const Caches found = read_caches(folder);
  std::filesystem::remove_all(folder);
  return {found.first_level >> 10, found.second_level >> 10, found.last_level >> 10};
}

TEST_CASE("the sizes of the caches are the kernel's, within bounds") {
  CHECK(
      kibibytes_of(
          {{"1", "Data", "48K"}, {"1", "Instruction", "32K"}, {"2", "Unified", "1024K"}, {"3", "Unified", "16384K"}}) ==
      Sizes{48, 1024, 16384});
  CHECK(kibibytes_of({{"1", "Data", "48K"}, {"2", "Unified", "2048K"}, {"3", "Unified", "266240K"}}) ==
        Sizes{48, 2048, 65536});
  CHECK(kibibytes_of({{"1", "Data", "64K"}, {"2", "Unified", "256K"}}) == Sizes{64, 256, 2048});
  CHECK(kibibytes_of({}) == Sizes{32, 512, 32768});
}

} // namespace
} // namespace dlf::host
