#include "backends/host/run.hpp"

#include "backends/host/kernel.hpp"
#include "backends/host/ranges.hpp"
#include "backends/host/threads.hpp"
#include "backends/host/unboxed.hpp"
#include "plan/shared_bytes.hpp"

#include <algorithm>
#include <cstring>

namespace dlf::host {
namespace {

// Sizes here count the bytes read and written together, and were measured on two cores of an EPYC 7003.
// Each thread needs this much to repay waking it.
constexpr int64_t bytes_per_thread = 192 << 10;
// The last cache. Streaming a flat copy that just fills it took up to a seventh longer.
constexpr int64_t cache_bytes = 32 << 20;
// In bytes copied. Past it, the string instruction of memcpy took up to half as long again as vectors.
constexpr int64_t longest_memcpy = 64 << 10;
// A flat run this long is read ahead by the processor itself.
constexpr int64_t long_flat_run = 32 << 10;

// Sums of it are capped too, so that they cannot overflow.
constexpr int64_t most_traffic = int64_t{1} << 60;

int64_t traffic_of(const Job &job) {
  return std::min((job.count() + 7) / 8 * (job.conversion.from.bits + job.conversion.to.bits), most_traffic);
}

// The traffic of a flat copy that takes as long. Turning or converting an element costs at least as much as 8 bytes.
int64_t effort_of(const Job &job) {
  return job.flat_bytes() ? traffic_of(job) : std::max(traffic_of(job), 8 * job.count());
}

// Scattered runs use the cache about a third as well.
int64_t footprint_of(const Job &job) { return traffic_of(job) * (job.nest.size() > 1 ? 3 : 1); }

int threads_for(int64_t effort, int available = most_threads) {
  return static_cast<int>(std::clamp<int64_t>(effort / bytes_per_thread, 1, std::min(available, most_threads)));
}

const Simd &best_simd() { return supported_simd().back(); }

bool is_for_memcpy(int64_t flat_bytes) { return flat_bytes > 0 && flat_bytes <= longest_memcpy; }

// Leaves streamed stores unfenced.
void copy_flat(std::byte *to, const std::byte *from, int64_t bytes, bool streaming, Lookahead ahead = {}) {
  const LayoutKernels &kernels = *best_simd().layouts;
  if (streaming && bytes >= shortest_stream)
    return kernels.stream(to, from, {bytes, {{0, 0}}, {{0, 0}}}, ahead);
  if (is_for_memcpy(bytes)) {
    std::memcpy(to, from, bytes);
    return;
  }
  const int64_t head = bytes_to_line(to);
  std::memcpy(to, from, cache_line);
  kernels.cells(to + head, from + head, {cache_line, {{0, 0}}, {(bytes - head) / cache_line, cache_line, cache_line}});
  std::memcpy(to + bytes - cache_line, from + bytes - cache_line, cache_line);
}

void fence_if(bool streaming) {
  if (streaming)
    best_simd().layouts->fence();
}

enum class Way : uint8_t { flat_copy, flat_conversion, one_by_one, boxes };

Way way_of(const Job &job, bool streaming) {
  if (job.flat_bytes())
    return Way::flat_copy;
  if (!streaming && FlatConversion::suits(job))
    return Way::flat_conversion;
  return is_few(job) ? Way::one_by_one : Way::boxes;
}

// `next` is the job that this thread will likely run after it.
void run_unfenced(const Job &job, bool streaming, const Job *next = nullptr) {
  const Way way = way_of(job, streaming);
  if (way == Way::flat_copy) {
    const Offsets one_run{{0, 0}};
    const int64_t bytes = job.flat_bytes(), next_bytes = next && bytes < long_flat_run ? next->flat_bytes() : 0;
    return copy_flat(job.dst.pointer(), job.src.pointer(), bytes, streaming,
                     next_bytes ? Lookahead(next->src.pointer(), one_run, next_bytes) : Lookahead());
  }
  if (way == Way::flat_conversion)
    return FlatConversion(job, best_simd())(0, job.count());
  if (way == Way::one_by_one)
    return copy_few(job);
  const Kernel kernel(job, best_simd(), streaming);
  Kernel::Worker(kernel).run(0, kernel.grid().box_count());
}

// What the jobs of one call share.
struct Crew {
  bool streaming;
  Affinity affinity = Affinity::of_this_thread();
  int threads = thread_count(affinity);
};

// Calls `run` with the ranges of `count` pieces on as many threads as pay, and fences their stores.
template <class Run> void share_ranges(const Crew &crew, int64_t count, int64_t grain, int64_t effort, const Run &run) {
  const int threads = grain < count ? threads_for(effort, crew.threads) : 1;
  Ranges ranges(count, grain, threads, effort);
  const auto work = [&] {
    run(ranges);
    fence_if(crew.streaming);
  };
  share(threads, work, crew.affinity);
}

void share_job(const Job &job, const Crew &crew) {
  const Way way = way_of(job, crew.streaming);
  if (way == Way::flat_copy)
    return share_ranges(crew, job.flat_bytes(), cache_line, effort_of(job), [&](Ranges &ranges) {
      ranges.take_each([&](int64_t first, int64_t last) {
        copy_flat(job.dst.pointer() + first, job.src.pointer() + first, last - first, crew.streaming);
      });
    });
  if (way == Way::flat_conversion) {
    const FlatConversion convert(job, best_simd());
    return share_ranges(crew, job.count(), shortest_run, effort_of(job),
                        [&](Ranges &ranges) { ranges.take_each(convert); });
  }
  const Kernel kernel(job, best_simd(), crew.streaming);
  share_ranges(crew, kernel.grid().box_count(), kernel.grid().grain(), effort_of(job), [&](Ranges &ranges) {
    Kernel::Worker worker(kernel);
    ranges.take_each([&](int64_t first, int64_t last) { worker.run(first, last); });
  });
}

[[gnu::noinline]] void run_jobs(std::span<const Job> jobs) {
  int64_t footprint = 0, total = 0;
  for (const Job &job : jobs) {
    footprint = std::min(footprint + footprint_of(job), most_traffic);
    total = std::min(total + effort_of(job), most_traffic);
  }
  const bool streaming = footprint > cache_bytes;
  if (threads_for(total) == 1) {
    for (const Job &job : jobs)
      run_unfenced(job, streaming);
    return fence_if(streaming);
  }

  const Crew crew{streaming};
  // Threads share a job that would keep one of them busy for long, and take the others whole. Jobs that may have a byte
  // in common run one after another.
  const int64_t large = std::max<int64_t>(total / threads_for(total, crew.threads) / 4, 2 * bytes_per_thread);
  const auto alone = [&](const Job &job) {
    return effort_of(job) >= large || may_share_bytes(job, SharedWith::anything);
  };
  int64_t rest = 0;
  for (const Job &job : jobs) {
    if (jobs.size() == 1 || alone(job))
      share_job(job, crew);
    else
      rest = std::min(rest + effort_of(job), total);
  }
  if (rest == 0)
    return;
  share_ranges(crew, std::ssize(jobs), 1, rest, [&](Ranges &ranges) {
    ranges.take_each([&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; i++)
        if (!alone(jobs[i]))
          run_unfenced(jobs[i], streaming, i + 1 < last ? &jobs[i + 1] : nullptr);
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

void run_here(const Job &job, bool streaming) {
  run_unfenced(job, streaming);
  fence_if(streaming);
}

std::string describe(const Job &job) {
  const bool streaming = footprint_of(job) > cache_bytes;
  const Way way = way_of(job, streaming);
  if (way == Way::one_by_one)
    return "one by one";
  return is_for_memcpy(job.flat_bytes()) ? "flat (memcpy)" : Kernel(job, best_simd(), streaming).name();
}

} // namespace dlf::host
