// Collects jobs of any kind into launches of the general kernel.
#pragma once
#include "backends/cuda/kernels/general.hpp"
#include "backends/cuda/kernels/launch.hpp"
#include "backends/cuda/kernels/payload.hpp"

namespace dlf::cuda {

class GeneralLaunches {
public:
  explicit GeneralLaunches(Launcher launch) : launch_(launch), payload_(parameter_) {}
  GeneralLaunches(const GeneralLaunches &) = delete;
  GeneralLaunches &operator=(const GeneralLaunches &) = delete;

  // For both, the job's pageable factors and indexes must fit one launch.
  static void run_alone(const Job &job, Launcher launch);
  // No byte of the job's destination may be written by another job that is waiting here.
  void add(const Job &job);
  // Launches what is still waiting.
  void flush();

private:
  void launch(int start_bit);

  Launcher launch_;
  General::Parameter parameter_;
  Payload payload_;
  size_t tasks_ = 0;
  uint32_t blocks_ = 0;
};

} // namespace dlf::cuda
