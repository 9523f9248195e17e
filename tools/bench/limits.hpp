// The ways in which the hardware's limit for a case is found. The fastest of them counts.
#pragma once
#include "machine.hpp"
#include "workloads.hpp"

namespace dlf::tool {

// Something to time. It has finished on return.
struct Contender {
  std::string name;
  std::function<void()> run;
};

// `to` and `from` are the case's stored tensors. The driver's own version of the job works on them; a flat copy has
// buffers of its own.
std::vector<Contender> limits_of(Machine &machine, const Workload &workload, const Case &one, const dlf_tensor &to,
                                 const dlf_tensor &from);

} // namespace dlf::tool
