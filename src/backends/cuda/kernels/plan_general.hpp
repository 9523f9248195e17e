// Collects jobs of any kind into launches of the general kernel.
#pragma once
#include "backends/cuda/kernels/general.hpp"
#include "backends/cuda/kernels/launch.hpp"
#include "backends/cuda/kernels/payload.hpp"

namespace dlf::cuda {

// Whether a byte of the destination also holds bits of something else, such as another job or slice.
bool shares_bytes(const Job &job);

class GeneralLaunches {
public:
  explicit GeneralLaunches(Launcher launch) : launch_(launch), payload_(parameter_) {}
  GeneralLaunches(const GeneralLaunches &) = delete;
  GeneralLaunches &operator=(const GeneralLaunches &) = delete;

  // Its pageable factors and indexes must fit one launch.
  void add(const Job &job);
  // Launches what is still waiting.
  void flush();

private:
  void append(const Job &job);
  void launch(int turn);
  void clear();

  Launcher launch_;
  General::Parameter parameter_;
  Payload payload_;
  size_t tasks_ = 0;
  uint32_t blocks_ = 0;
};

} // namespace dlf::cuda
