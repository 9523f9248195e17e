// Prints the benchmark's progress on stderr, and its findings on stdout as a table or as JSON.
#pragma once
#include "result.hpp"
#include "workloads.hpp"

#include <map>

namespace dlf::tool {

class Report {
public:
  Report(const Settings &settings, size_t workload_count, int threads);

  void progress(const Workload &workload, size_t cases_done) const;
  // `workload` must outlive the report.
  void add(const Workload &workload, Outcome outcome);
  void finish(const std::map<std::string, std::string> &devices) const;

private:
  const Settings &settings_;
  size_t workload_count_;
  int threads_;
  bool terminal_;
  std::vector<std::pair<const Workload *, Outcome>> rows_;
};

} // namespace dlf::tool
