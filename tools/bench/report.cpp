#include "report.hpp"

#include "../library.hpp"
#include "verdict.hpp"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <array>
#include <format>

namespace dlf::tool {
namespace {

using nlohmann::ordered_json;

constexpr std::array status_names{"measured", "not measured", "failed"};

const char *name_of(Status status) { return status_names.at(static_cast<size_t>(status)); }

std::string describe(const std::vector<Verdict> &verdicts) {
  std::string text;
  for (const auto &[target, found, met] : verdicts)
    text += (text.empty() ? "" : ", ") + target + (found.empty() ? "" : " (" + found + ")") +
            (!met   ? ""
             : *met ? ": met"
                    : ": MISSED");
  return text;
}

std::string duration_text(double seconds) {
  return seconds < 1e-3 ? std::format("{:.2f} us", seconds * 1e6) : std::format("{:.2f} ms", seconds * 1e3);
}

void print_line(const std::string &line) {
  std::puts(line.substr(0, line.find_last_not_of(' ') + 1).c_str());
  std::fflush(stdout);
}

void print_figures(const std::string &name, std::span<const Result> results, const std::string &remark) {
  Summary summary = summarise(results);
  print_line(std::format("{:<34} {:>10} {:>7.1f} {:>10} {:>6.2f}  {}", name, duration_text(summary.seconds),
                         summary.rate / 1e9, duration_text(summary.limit_seconds), summary.ratio, remark));
}

std::string how(const Result &result) { return result.route + "; limit: " + result.limit; }

void print_measured(const Workload &workload, const std::vector<Result> &results, const Settings &settings) {
  std::string verdicts = describe(judge(workload, results, settings.shrink > 1));
  // The median of different sizes would mean nothing.
  if (workload.family == "sizes" || workload.family == "growth") {
    print_line(std::format("{:<72} {}", workload.name, verdicts));
    for (size_t i = 0; i < results.size(); ++i)
      print_figures("  " + describe(workload.cases[i]), {&results[i], 1}, how(results[i]));
    return;
  }
  print_figures(workload.name, results, verdicts);
  if (results.size() == 1)
    return print_line("  " + how(results.front()));
  auto worst = std::ranges::min_element(results, {}, &Result::ratio);
  for (size_t i = 0; i < results.size(); ++i)
    if (bool is_worst = &results[i] == &*worst; is_worst || settings.verbose)
      print_figures(is_worst ? std::format("  worst of {}", results.size()) : "", {&results[i], 1},
                    describe(workload.cases[i]) + ": " + how(results[i]));
}

ordered_json json_of(const Workload &workload, const Outcome &outcome, const Settings &settings) {
  ordered_json row{{"name", workload.name}, {"status", name_of(outcome.status)}};
  if (outcome.status != Status::measured) {
    row["reason"] = outcome.reason;
    return row;
  }
  Summary summary = summarise(outcome.results);
  row["verdicts"] = ordered_json::array();
  for (const auto &[target, found, met] : judge(workload, outcome.results, settings.shrink > 1))
    row["verdicts"].push_back({{"target", target}, {"found", found}, {"met", met}});
  row["ratio"] = summary.ratio;
  row["worst_ratio"] = summary.worst_ratio;
  for (size_t i = 0; i < outcome.results.size(); ++i) {
    const Result &result = outcome.results[i];
    row["cases"].push_back({{"shape", workload.cases[i].from.shape},
                            {"axes", workload.cases[i].axes},
                            {"bytes", result.bytes},
                            {"seconds", result.seconds},
                            {"limit", result.limit},
                            {"limit_seconds", result.limit_seconds},
                            {"ratio", result.ratio()},
                            {"route", result.route}});
  }
  return row;
}

} // namespace

Report::Report(const Settings &settings, size_t workload_count, int threads)
    : settings_(settings), workload_count_(workload_count), threads_(threads), terminal_(isatty(STDERR_FILENO) != 0) {
  if (!settings.json)
    print_line(std::format("{:<34} {:>10} {:>7} {:>10} {:>6}  target", "workload", "time", "GB/s", "limit", "ratio"));
}

void Report::progress(const Workload &workload, size_t cases_done) const {
  // A log has the table's own rows to show progress by.
  if (terminal_)
    std::fprintf(stderr, "\r\033[K[%zu/%zu] %s, case %zu of %zu", rows_.size() + 1, workload_count_,
                 workload.name.c_str(), cases_done + 1, workload.cases.size());
  else if (settings_.json && cases_done == 0)
    std::fprintf(stderr, "[%zu/%zu] %s\n", rows_.size() + 1, workload_count_, workload.name.c_str());
}

void Report::add(const Workload &workload, Outcome outcome) {
  if (terminal_)
    std::fputs("\r\033[K", stderr);
  if (!settings_.json && outcome.status == Status::measured) {
    print_measured(workload, outcome.results, settings_);
  } else if (!settings_.json) {
    bool repeated = !rows_.empty() && rows_.back().second.reason == outcome.reason;
    print_line(
        std::format("{:<34} {}{}", workload.name, name_of(outcome.status), repeated ? "" : ": " + outcome.reason));
  }
  rows_.emplace_back(&workload, std::move(outcome));
}

void Report::finish(const std::map<std::string, std::string> &devices) const {
  if (settings_.json) {
    ordered_json report{{"version", library_version()}, {"devices", devices},           {"threads", threads_},
                        {"shrink", settings_.shrink},   {"repeats", settings_.repeats}, {"seed", settings_.seed}};
    report["sample"] = settings_.sample;
    for (const auto &[workload, outcome] : rows_)
      report["workloads"].push_back(json_of(*workload, outcome, settings_));
    return print_line(report.dump(2));
  }
  print_line("");
  for (const auto &[name, description] : devices)
    print_line(std::format("{}: {}", name, description));
  print_line(std::format("Medians of {} timings; every measured result was verified.", settings_.repeats));
  if (settings_.sample > 0)
    print_line(std::format("Each workload was judged on at most {} of its cases.", settings_.sample));
  print_line("A ratio is the limit's time over ours. GB/s counts half the sum of the bytes read and written.");
  print_line(settings_.shrink > 1 ? "Sizes were shrunk, so no target was judged."
                                  : "Targets that name a peer are judged by bench/compare.py.");
}

} // namespace dlf::tool
