// The workloads of bench/workloads.jsonc, which explains their fields, with every case spelled out.
#pragma once
#include "bench.hpp"

#include <dlferry/plugin.h>

#include <algorithm>
#include <optional>

namespace dlf::tool {

using Shape = std::vector<int64_t>;

enum class Call : uint8_t { copy, clone, batch, prepared, indexed, gather, array, partition };

struct Target {
  std::string of = "limit";
  double ratio = 0, over_us = 0, p99_us = 0, growth = 0, share = 0; // one of these is set
};

// The source or the destination of a case.
struct Side {
  Shape shape;               // of what moves
  Shape stored;              // of the dense tensor that it is part of
  std::vector<int64_t> rows; // where each index of `index_axis` lies in that tensor; empty if in place
  Shape steps;               // along each axis of that tensor
  int index_axis = 0;

  // In elements of the stored tensor.
  Shape strides() const;
  int64_t first() const;
  // Of different elements, which a broadcast makes fewer.
  int64_t count() const;
};

struct Case {
  Side from, to;
  std::vector<int32_t> axes;
};

struct Workload {
  std::string name, from, to, dtype, to_dtype;
  std::string family;                 // of its cases, or empty
  const dlf_plugin *plugin = nullptr; // if a side is its device
  Call call = Call::copy;
  std::optional<int> factor_axis;
  int64_t mx_block = 0; // it divides the length of a row
  bool bias = false, against_driver = false, from_c = false, peers = true, first = false;
  int bits = 0; // of a source element
  int callers = 1;
  uint32_t sm_count = 0;
  std::optional<Target> target, second_target, floor;
  std::optional<Target> median; // of all the workloads of its folder, which compare.py judges
  std::vector<Case> cases;
  size_t unsampled = 0; // how many cases it has without --sample

  bool uses_gpu() const { return from.starts_with("cuda") || to.starts_with("cuda"); }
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

inline Shape Side::strides() const {
  Shape strides = steps;
  int64_t dense = 1;
  for (size_t axis = shape.size(); axis-- > 0; dense *= stored[axis])
    strides[axis] *= dense;
  return strides;
}

inline int64_t Side::count() const {
  int64_t count = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    count *= steps[axis] ? shape[axis] : 1;
  return count;
}

inline int64_t Side::first() const {
  int64_t first = 0;
  for (size_t axis = 0; int64_t stride : strides())
    first -= std::min<int64_t>(stride, 0) * (shape[axis++] - 1);
  return first;
}

} // namespace dlf::tool
