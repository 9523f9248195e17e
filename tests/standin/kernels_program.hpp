// Makes a Kernel from a struct written as machine.hpp describes.
#pragma once
#include "backends/cuda/kernels/machine.hpp"
#include "kernels.hpp"

namespace standin {

struct Program {
  size_t parameter_size, shared_size;
  int phases;
  void (*run)(int phase, const void *parameter, void *shared, dlf::cuda::Thread thread);
};

void execute(const Program &program, const void *parameter, uint32_t blocks, uint32_t threads, Gpu &gpu);

template <class K, int phase = 0>
void run_phase(int wanted, const void *parameter, void *shared, dlf::cuda::Thread thread) {
  if (wanted == phase)
    K::template run<phase>(*static_cast<const K::Parameter *>(parameter), *static_cast<K::Shared *>(shared), thread);
  else if constexpr (phase + 1 < K::phases)
    run_phase<K, phase + 1>(wanted, parameter, shared, thread);
}

template <class K> constexpr Kernel kernel_of(const char *name) {
  return {name, sizeof(typename K::Parameter), [](const void *parameter, uint32_t blocks, uint32_t threads, Gpu &gpu) {
            execute({sizeof(typename K::Parameter), sizeof(typename K::Shared), K::phases, run_phase<K>}, parameter,
                    blocks, threads, gpu);
          }};
}

} // namespace standin
