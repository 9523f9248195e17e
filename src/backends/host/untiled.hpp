// The jobs for which planning tiles would cost more than it saves.
#pragma once
#include "backends/host/pass_chain.hpp"
#include "backends/host/simd.hpp"
#include "plan/job.hpp"

namespace dlf::host {

// A dense run that is converted within the cache.
class FlatConversion {
public:
  static bool suits(const Job &job);

  // `job` must outlive it.
  FlatConversion(const Job &job, const Simd &simd) : job_(job), chain_(simd.make_pass_chain(job.conversion, false)) {}

  // Converts the elements from `first` up to `last`.
  void operator()(int64_t first, int64_t last) const;

private:
  const Job &job_;
  PassChain chain_;
};

// Whether it is a plain copy of so few elements that `copy_few` is quickest.
bool is_few(const Job &job);
void copy_few(const Job &job);

} // namespace dlf::host
