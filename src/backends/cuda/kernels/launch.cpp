#include "backends/cuda/kernels/launch.hpp"

#include "backends/cuda/kernels/plan_general.hpp"
#include "backends/cuda/kernels/table.hpp"

extern "C" const std::byte dlf_kernel_image[];

namespace dlf::cuda {
namespace {

// Room that factors must leave for indexes, so that a launch moves at least 16 slices.
constexpr size_t least_index_bytes = 256;

// What any kernel has left for the job's factors and indexes.
size_t payload_room(const Job &job) { return payload_bytes - job.nest.size() * sizeof(General::Loop); }

} // namespace

const void *kernel_image() { return dlf_kernel_image; }

std::span<const char *const> kernel_names() {
  static constexpr const char *names[] = {
#define DLF_KERNEL(name, ...) "dlf_" #name,
      DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
  };
  return names;
}

bool factors_fit(const Job &job) { return factor_bytes(job) + least_index_bytes <= payload_room(job); }

void plan_launches(std::span<const Job> jobs, Launcher launch) {
  GeneralLaunches general(launch);
  for (const Job &job : jobs) {
    const size_t each = entry_bytes(job);
    if (each == 0) {
      general.add(job);
      continue;
    }
    const int64_t slices = job.nest.back().extent, most = (payload_room(job) - factor_bytes(job)) / each;
    for (int64_t first = 0; first < slices; first += most) {
      Job part = job;
      narrow(part, part.nest.size() - 1, first, std::min(most, slices - first));
      general.add(part);
    }
  }
  general.flush();
}

std::string describe_kernel(const Job & /*job*/) { return "general"; }

} // namespace dlf::cuda
