#include "backends/host/cpu_quota.hpp"

#include "backends/host/kernel_files.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

namespace dlf::host {
namespace {

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t first = 0; first <= text.size();) {
    const size_t end = std::min(text.find(separator, first), text.size());
    parts.push_back(text.substr(first, end - first));
    first = end + 1;
  }
  return parts;
}

bool lists_cpu(std::string_view controllers) { return std::ranges::count(split(controllers, ','), "cpu") > 0; }

constexpr int unlimited = std::numeric_limits<int>::max();

int quota_of(const std::string &folder, bool version2) {
  const std::string limit =
      version2 ? read_file(folder + "/cpu.max")
               : read_file(folder + "/cpu.cfs_quota_us") + ' ' + read_file(folder + "/cpu.cfs_period_us");
  const auto fields = split(limit, ' ');
  const int64_t time = leading_number(fields.front()), period = leading_number(fields.back());
  if (time <= 0 || period <= 0)
    return unlimited;
  return static_cast<int>(std::min<int64_t>((time - 1) / period + 1, unlimited));
}

// The lines of /proc/self/cgroup are "id:controllers:path", and version 2 names no controllers.
std::string_view own_group(std::string_view groups, bool version2) {
  for (const std::string_view line : split(groups, '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() >= 3 && (version2 ? fields[1].empty() : lists_cpu(fields[1])))
      return line.substr(fields[0].size() + fields[1].size() + 2);
  }
  return {};
}

} // namespace

std::optional<int> cpu_quota(const std::string &process) {
  const std::string groups = read_file(process + "/cgroup"), mounts = read_file(process + "/mountinfo");
  int quota = unlimited;
  for (const std::string_view line : split(mounts, '\n')) {
    // "id parent device root mount-point options [tags] - type source options"
    const auto fields = split(line, ' ');
    if (fields.size() < 10)
      continue;
    const std::string_view root = fields[3], type = fields[fields.size() - 3];
    const bool version2 = type == "cgroup2";
    if (!version2 && !(type == "cgroup" && lists_cpu(fields.back())))
      continue;
    // A container sees only the part of the tree below `root`. Every ancestor's limit binds too.
    std::string_view group = own_group(groups, version2);
    if (root != "/")
      group = group.starts_with(root) ? group.substr(root.size()) : "";
    for (;; group = group.substr(0, group.rfind('/'))) {
      quota = std::min(quota, quota_of(std::string(fields[4]).append(group), version2));
      if (!group.starts_with('/'))
        break;
    }
  }
  return quota == unlimited ? std::nullopt : std::optional(quota);
}

} // namespace dlf::host
