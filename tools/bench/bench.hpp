// dlferry bench.
#pragma once
#include <cstdint>
#include <string>
#include <vector>

namespace dlf::tool {

struct Settings {
  std::vector<std::string> patterns; // none selects every workload
  bool list = false, json = false, verbose = false;
  int shrink = 1;
  int repeats = 7;
  int sample = 0; // the most cases that a workload keeps, or 0 for all
  uint32_t seed = 1;
};

// False if a result was wrong or a call failed.
bool run_bench(const Settings &settings);

} // namespace dlf::tool
