#include "verdict.hpp"

#include <format>
#include <functional>

namespace dlf::tool {
namespace {

// The bounds of working memory, in MiB.
constexpr double most_pinned = 128, most_device = 256, most_other = 64;

Verdict of_ratio(const std::string &prefix, const Target &target, double ratio) {
  if (target.of != "limit")
    return {std::format("{}{}x {}", prefix, target.ratio, target.of)};
  return {std::format("{}{} of the limit", prefix, target.ratio), std::format("{:.2f}", ratio), ratio >= target.ratio};
}

Verdict of_target(const Target &target, std::span<const Result> results) {
  const Summary summary = summarise(results);
  if (double us = summary.seconds * 1e6; target.p99_us > 0)
    return {std::format("p99 under {} us", target.p99_us), std::format("{:.0f} us", us), us < target.p99_us};
  if (double us = (summary.seconds - summary.limit_seconds) * 1e6; target.over_us > 0)
    return {std::format("within {} us", target.over_us), std::format("{:.2f} us", us), us <= target.over_us};
  if (double growth = results.back().seconds / results.front().seconds; target.growth > 0)
    return {std::format("grows at most {}-fold", target.growth), std::format("{:.1f}", growth),
            growth <= target.growth};
  return of_ratio("", target, summary.ratio);
}

Verdict of_floor(const Target &floor, std::span<const Result> results) {
  if (double share = results.front().least_share; floor.share > 0)
    return {std::format("slowest caller {} of the mean", floor.share), std::format("{:.2f}", share),
            share >= floor.share};
  return of_ratio("none below ", floor, summarise(results).worst_ratio);
}

// The sum over the cases, since the library may keep what an earlier one made it take.
Verdict of_memory(const char *kind, double most, std::span<const Result> results, int64_t Result::*bytes) {
  double used = 0;
  for (const Result &result : results)
    used += static_cast<double>(result.*bytes) / (1 << 20);
  std::string target = std::format("{} memory within {} MiB", kind, most);
  if (results.front().follows_others && used <= most)
    return {target, std::format("{:.1f} MiB more than earlier workloads left; run it alone to judge", used)};
  return {target, std::format("{:.1f} MiB", used), used <= most};
}

} // namespace

Summary summarise(std::span<const Result> results) {
  auto at = [&](double share, auto figure) {
    std::vector<double> figures;
    for (const Result &result : results)
      figures.push_back(std::invoke(figure, result));
    return quantile(figures, share);
  };
  return {at(0.5, &Result::seconds), at(0.5, &Result::limit_seconds),
          at(0.5, [](const Result &result) { return static_cast<double>(result.bytes) / result.seconds; }),
          at(0.5, &Result::ratio), at(0, &Result::ratio)};
}

std::vector<Verdict> judge(const Workload &workload, std::span<const Result> results, bool shrunk) {
  std::vector<Verdict> verdicts;
  for (const std::optional<Target> &target : {workload.target, workload.second_target})
    if (target)
      verdicts.push_back(of_target(*target, results));
  if (workload.floor)
    verdicts.push_back(of_floor(*workload.floor, results));
  if (workload.family == "growth") {
    const bool gpu = workload.uses_gpu();
    verdicts.push_back(of_memory("host", most_other + (gpu ? most_pinned : 0), results, &Result::host_bytes));
    if (gpu)
      verdicts.push_back(of_memory("device", most_device, results, &Result::device_bytes));
  }
  for (Verdict &verdict : verdicts)
    verdict.met = shrunk ? std::nullopt : verdict.met;
  return verdicts;
}

} // namespace dlf::tool
