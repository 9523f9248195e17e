// The workloads of bench/workloads.jsonc, which explains their fields, with every case spelled out.
#pragma once
#include "bench.hpp"

#include <dlferry/plugin.h>

#include <optional>

namespace dlf::tool {

using Shape = std::vector<int64_t>;

enum class Call : uint8_t { copy, clone, batch, indexed, array, partition };

struct Target {
  std::string of = "limit";
  double ratio = 0, over_us = 0, p99_us = 0; // one of these is set
};

// The source or the destination of a case.
struct Side {
  Shape shape;               // of what moves
  Shape stored;              // of the dense tensor that it is part of
  std::vector<int64_t> rows; // where each index of the first axis lies in that tensor; empty if in place
};

struct Case {
  Side from, to;
  std::vector<int32_t> axes;
};

struct Workload {
  std::string name, from, to, dtype, to_dtype;
  const dlf_plugin *plugin = nullptr; // if a side is its device
  Call call = Call::copy;
  std::optional<int> factor_axis;
  bool bias = false, against_driver = false, from_c = false;
  uint32_t sm_count = 0;
  std::optional<Target> target, floor;
  std::vector<Case> cases;
};

// Throws if a pattern selects nothing.
std::vector<Workload> select_workloads(const Settings &settings);
void print_workloads(const std::vector<Workload> &workloads, const Settings &settings, int threads);
std::string describe(const Case &one);

inline int64_t product(const Shape &shape) {
  int64_t count = 1;
  for (int64_t extent : shape)
    count *= extent;
  return count;
}

inline Shape dense_strides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

} // namespace dlf::tool
