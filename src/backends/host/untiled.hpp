// The jobs for which planning tiles would cost more than it saves. Nothing here allocates, up to 8 axes.
#pragma once
#include "backends/host/default_floats.hpp"
#include "backends/host/pass_chain.hpp"
#include "backends/host/simd.hpp"
#include "plan/job.hpp"

#include <optional>

namespace dlf::host {

// Whether the job converts one dense run, with no factors and no packed type.
inline bool is_flat_conversion(const Job &job) {
  return job.nest.size() == 1 && job.nest[0].dst == 1 && job.nest[0].src == 1 && !job.conversion.is_copy() &&
         !job.scaled() && !job.conversion.from.packed() && !job.conversion.to.packed();
}

// Whether the job has so few elements that it is quickest to move them one by one.
bool has_few_elements(const Job &job);

// Runs such jobs on one thread, and keeps its PassChain for as long as they have the same conversion. From its first
// conversion until it is destroyed, the thread has the default floating-point environment.
class UntiledRunner {
public:
  explicit UntiledRunner(const Simd &simd) : simd_(simd) {}

  // Converts the elements from `first` up to `last` of a job that `is_flat_conversion`. `non_temporal` needs a fused
  // chain.
  void convert_flat(const Job &job, int64_t first, int64_t last, bool non_temporal);
  // Runs a job that `has_few_elements`.
  void move_one_by_one(const Job &job);

private:
  const PassChain &chain_for(const Job &job);
  void convert_few(const Job &job);

  const Simd &simd_;
  std::optional<DefaultFloats> floats_;
  // The chain, and the arguments that it was made from. They are valid once there are `floats_`.
  PassChain chain_;
  Conversion conversion_{};
  bool scaled_ = false;
};

} // namespace dlf::host
