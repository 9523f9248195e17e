#include "backends/host/run.hpp"

#include "backends/host/ranges.hpp"
#include "backends/host/threads.hpp"
#include "backends/host/tiled_job.hpp"
#include "backends/host/untiled.hpp"
#include "plan/shared_bytes.hpp"

#include <algorithm>
#include <cstring>

namespace dlf::host {
namespace {

// Sizes here count the bytes read and written together, and were measured on two cores of an EPYC 7003.
// A thread needs this much work to repay waking it.
constexpr int64_t bytes_per_thread = 192 << 10;
// The size of the last-level cache. Non-temporal stores make a flat copy that just fits it up to a seventh slower.
constexpr int64_t cache_bytes = 32 << 20;
// In bytes copied. Above it, the `rep movsb` that memcpy uses takes up to half as long again as a SIMD loop.
constexpr int64_t max_memcpy_bytes = 64 << 10;
// The hardware prefetcher follows a flat run of this length without help.
constexpr int64_t long_flat_run = 32 << 10;

// Each of the three measures below is capped at this, as are their sums, so that nothing overflows.
constexpr int64_t max_traffic = int64_t{1} << 60;

// The bytes that a job reads and writes.
int64_t traffic_of(const Job &job) {
  return std::min((job.count() + 7) / 8 * (job.conversion.from.bits + job.conversion.to.bits), max_traffic);
}

// A job's time, as the traffic of a flat copy that takes as long. It decides the number of threads. Transposing or
// converting an element costs at least as much as 8 bytes of traffic.
int64_t effort_of(const Job &job) {
  return job.flat_bytes() ? traffic_of(job) : std::max(traffic_of(job), 8 * job.count());
}

// How much cache a job needs, which decides on non-temporal stores. Scattered runs need about three times their size.
int64_t footprint_of(const Job &job) { return traffic_of(job) * (job.nest.size() > 1 ? 3 : 1); }

int threads_for(int64_t effort, int available = max_threads) {
  return static_cast<int>(std::clamp<int64_t>(effort / bytes_per_thread, 1, std::min(available, max_threads)));
}

const Simd &best_simd() { return supported_simd().back(); }

bool is_for_memcpy(int64_t flat_bytes) { return flat_bytes > 0 && flat_bytes <= max_memcpy_bytes; }

// The caller fences the non-temporal stores.
void copy_flat(std::byte *to, const std::byte *from, int64_t bytes, bool non_temporal, Prefetcher prefetcher = {}) {
  const LayoutKernels &kernels = *best_simd().layouts;
  if (non_temporal && bytes >= min_non_temporal_bytes)
    return kernels.non_temporal_runs(to, from, {bytes, {{0, 0}}, {{0, 0}}}, prefetcher);
  if (is_for_memcpy(bytes)) {
    std::memcpy(to, from, bytes);
    return;
  }
  const int64_t head = bytes_to_line(to);
  std::memcpy(to, from, cache_line);
  kernels.cells(to + head, from + head, {cache_line, {{0, 0}}, {(bytes - head) / cache_line, cache_line, cache_line}});
  std::memcpy(to + bytes - cache_line, from + bytes - cache_line, cache_line);
}

void fence_if(bool non_temporal) {
  if (non_temporal)
    best_simd().layouts->fence();
}

enum class Method : uint8_t { flat_copy, flat_conversion, one_by_one, tiles };

Method method_of(const Job &job, bool non_temporal) {
  if (job.flat_bytes())
    return Method::flat_copy;
  if (!non_temporal && FlatConversion::suits(job))
    return Method::flat_conversion;
  return is_few(job) ? Method::one_by_one : Method::tiles;
}

// `next` is the job that this thread will likely run after it.
void run_unfenced(const Job &job, bool non_temporal, const Job *next = nullptr) {
  const Method method = method_of(job, non_temporal);
  if (method == Method::flat_copy) {
    const Offsets one_run{{0, 0}};
    const int64_t bytes = job.flat_bytes(), next_bytes = next && bytes < long_flat_run ? next->flat_bytes() : 0;
    return copy_flat(job.dst.pointer(), job.src.pointer(), bytes, non_temporal,
                     next_bytes ? Prefetcher(next->src.pointer(), one_run, next_bytes) : Prefetcher());
  }
  if (method == Method::flat_conversion)
    return FlatConversion(job, best_simd())(0, job.count());
  if (method == Method::one_by_one)
    return copy_few(job);
  const TiledJob tiled(job, best_simd(), non_temporal);
  TiledJob::Runner(tiled).run(0, tiled.tiling().tile_count());
}

// What the jobs of one call share.
struct CallSettings {
  bool non_temporal;
  Affinity affinity = Affinity::of_this_thread();
  int threads = thread_count(affinity);
};

// Calls `run` on as many threads as `effort` repays, with Ranges of `count` pieces for them to share, and fences their
// stores.
template <class Run>
void share_ranges(const CallSettings &call, int64_t count, int64_t grain, int64_t effort, const Run &run) {
  const int threads = grain < count ? threads_for(effort, call.threads) : 1;
  Ranges ranges(count, grain, threads, effort);
  const auto work = [&] {
    run(ranges);
    fence_if(call.non_temporal);
  };
  share(threads, work, call.affinity);
}

void share_job(const Job &job, const CallSettings &call) {
  const Method method = method_of(job, call.non_temporal);
  if (method == Method::flat_copy)
    return share_ranges(call, job.flat_bytes(), cache_line, effort_of(job), [&](Ranges &ranges) {
      ranges.take_each([&](int64_t first, int64_t last) {
        copy_flat(job.dst.pointer() + first, job.src.pointer() + first, last - first, call.non_temporal);
      });
    });
  if (method == Method::flat_conversion) {
    const FlatConversion convert(job, best_simd());
    return share_ranges(call, job.count(), min_run, effort_of(job), [&](Ranges &ranges) { ranges.take_each(convert); });
  }
  const TiledJob tiled(job, best_simd(), call.non_temporal);
  share_ranges(call, tiled.tiling().tile_count(), tiled.tiling().grain(), effort_of(job), [&](Ranges &ranges) {
    TiledJob::Runner runner(tiled);
    ranges.take_each([&](int64_t first, int64_t last) { runner.run(first, last); });
  });
}

[[gnu::noinline]] void run_jobs(std::span<const Job> jobs) {
  int64_t footprint = 0, total = 0;
  for (const Job &job : jobs) {
    footprint = std::min(footprint + footprint_of(job), max_traffic);
    total = std::min(total + effort_of(job), max_traffic);
  }
  const bool non_temporal = footprint > cache_bytes;
  if (threads_for(total) == 1) {
    for (const Job &job : jobs)
      run_unfenced(job, non_temporal);
    return fence_if(non_temporal);
  }

  const CallSettings call{non_temporal};
  // A large job runs alone, with all threads sharing it. So does one that may have a byte in common with another job.
  // The threads then share out the remaining jobs, and run each of them whole.
  const int64_t large = std::max<int64_t>(total / threads_for(total, call.threads) / 4, 2 * bytes_per_thread);
  const auto alone = [&](const Job &job) {
    return effort_of(job) >= large || may_share_bytes(job, SharedWith::anything);
  };
  int64_t rest = 0;
  for (const Job &job : jobs) {
    if (jobs.size() == 1 || alone(job))
      share_job(job, call);
    else
      rest = std::min(rest + effort_of(job), total);
  }
  if (rest == 0)
    return;
  share_ranges(call, std::ssize(jobs), 1, rest, [&](Ranges &ranges) {
    ranges.take_each([&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; i++)
        if (!alone(jobs[i]))
          run_unfenced(jobs[i], non_temporal, i + 1 < last ? &jobs[i + 1] : nullptr);
    });
  });
}

} // namespace

void run(std::span<const Job> jobs) {
  const int64_t bytes = jobs.size() == 1 ? jobs[0].flat_bytes() : 0;
  if (is_for_memcpy(bytes))
    std::memcpy(jobs[0].dst.pointer(), jobs[0].src.pointer(), bytes);
  else
    run_jobs(jobs);
}

void run_here(const Job &job, bool non_temporal) {
  run_unfenced(job, non_temporal);
  fence_if(non_temporal);
}

std::string describe(const Job &job) {
  const bool non_temporal = footprint_of(job) > cache_bytes;
  const Method method = method_of(job, non_temporal);
  if (method == Method::one_by_one)
    return "one by one";
  return is_for_memcpy(job.flat_bytes()) ? "flat (memcpy)" : TiledJob(job, best_simd(), non_temporal).name();
}

} // namespace dlf::host
