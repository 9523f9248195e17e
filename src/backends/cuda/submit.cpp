#include "backends/cuda/submit.hpp"

#include "backends/cuda/context.hpp"
#include "backends/cuda/locator.hpp"
#include "core/error.hpp"
#include "core/immortal.hpp"

#include <vector>

namespace dlf::cuda {
namespace {

// In a prototype's batch on an H100, a call to the driver cost about 3 us a piece, in which a PCIe 5 link moves 150 KB.
constexpr int64_t least_for_copy_engine = 1 << 20;

// Kernels belong to no context: a launch takes that of its stream.
struct Library {
  std::mutex mutex;
  CUlibrary handle = nullptr;
  std::vector<CUkernel> kernels;
};

Library &library() {
  static Immortal<Library> library;
  return library.value;
}

void copy_flat(CUstream stream, const Job &job) {
  const Place &dst = job.dst, &src = job.src;
  for (int64_t at = 0, bytes = 0; at < job.flat_bytes(); at += bytes) {
    bytes = bytes_in_one_range(dst, at, bytes_in_one_range(src, at, job.flat_bytes() - at));
    if (!on_host(dst.memory) && !on_host(src.memory) && dst.owner->ordinal() != src.owner->ordinal())
      driver().MemcpyPeerAsync(dst.address() + at, Context::of(dst.owner).handle(), src.address() + at,
                               Context::of(src.owner).handle(), bytes, stream);
    else
      driver().MemcpyAsync(dst.address() + at, src.address() + at, bytes, stream);
  }
}

} // namespace

void load_kernels_into_current_context() {
  Library &shared = library();
  {
    const std::scoped_lock lock(shared.mutex);
    if (!shared.handle) {
      CUlibrary handle = nullptr;
      driver().LibraryLoadData(&handle, kernel_image(), nullptr, nullptr, 0, nullptr, nullptr, 0);
      shared.handle = handle;
    }
    for (const char *name : kernel_names().subspan(shared.kernels.size())) {
      CUkernel kernel = nullptr;
      driver().LibraryGetKernel(&kernel, shared.handle, name);
      shared.kernels.push_back(kernel);
    }
  }
  // Only the first kernel of a module waits for the GPU when it is loaded; the others follow lazily.
  CUfunction function = nullptr;
  driver().KernelGetFunction(&function, shared.kernels.front());
}

void launch(CUstream stream, const Launch &launch) {
  void *parameter = const_cast<void *>(launch.parameter);
  driver().LaunchKernel(reinterpret_cast<CUfunction>(library().kernels[launch.kernel]), launch.blocks, 1, 1,
                        launch.threads, 1, 1, 0, stream, &parameter, nullptr);
}

void submit(Context &context, CUstream stream, std::span<const Job> jobs) {
  int64_t least = jobs.size() == 1 ? 1 : least_for_copy_engine;
  const auto for_engine = [&](const Job &job) {
    // The driver copies from host to host on the calling thread, after waiting for the stream.
    return job.flat_bytes() >= least && !(on_host(job.dst.memory) && on_host(job.src.memory));
  };
  size_t large = std::ranges::count_if(jobs, for_engine);
  if (large < jobs.size()) {
    try {
      context.load_kernels();
    } catch (const Error &error) {
      // Flat copies work even on a GPU that cannot run our kernels.
      least = 1;
      large = std::ranges::count_if(jobs, for_engine);
      if (error.code == Code::device_lost || large < jobs.size())
        throw;
    }
  }

  // The jobs between two large ones share launches.
  const auto launch_all = [&](const Job *first, const Job *last) {
    if (first != last)
      plan_launches({first, last}, [&](const Launch &planned) { launch(stream, planned); });
  };
  const Job *small = jobs.data();
  for (const Job *job = small; large > 0; job++) {
    if (for_engine(*job)) {
      launch_all(std::exchange(small, job + 1), job);
      copy_flat(stream, *job);
      large--;
    }
  }
  launch_all(small, jobs.data() + jobs.size());
}

} // namespace dlf::cuda
