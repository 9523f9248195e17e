#include "backends/host/run.hpp"

#include "backends/host/kernel.hpp"
#include "backends/host/threads.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace dlf::host {
namespace {

// Sizes here count the bytes read and written together, and were measured on two cores of an EPYC 7003.
// Each thread needs this much to repay waking it.
constexpr int64_t bytes_per_thread = 256 << 10;
// More than this would not stay in the last cache, of 32 MiB there.
constexpr int64_t streaming_bytes = 24 << 20;
// A flat run this long is read ahead by the processor itself.
constexpr int64_t flat_grain = 32 << 10;
// The buffers of this many stay within 64 MiB. Not measured.
constexpr int most_threads = 32;

// Sums of it are capped too, so that they cannot overflow.
constexpr int64_t most_traffic = int64_t{1} << 60;

int64_t traffic_of(const Job &job) {
  return std::min((job.count() + 7) / 8 * (job.conversion.from.bits + job.conversion.to.bits), most_traffic);
}

int threads_for(int64_t traffic) {
  const int64_t worthwhile = std::min<int64_t>(traffic / bytes_per_thread, most_threads);
  return worthwhile < 2 ? 1 : std::min(static_cast<int>(worthwhile), thread_count());
}

// Hands out ranges that shrink as the work runs out: long ones keep a thread's reads in sequence, and short ones let
// all finish together. Each starts at a multiple of `grain`.
class Ranges {
public:
  Ranges(int64_t count, int64_t grain, int threads) : count_(count), grain_(grain), threads_(threads) {}

  void take_each(FunctionRef<void(int64_t first, int64_t last)> run) {
    for (int64_t first = next_; first < count_;) {
      const int64_t last = std::min(first + ((count_ - first) / (4 * threads_ * grain_) + 1) * grain_, count_);
      if (next_.compare_exchange_weak(first, last)) {
        run(first, last);
        first = next_;
      }
    }
  }

private:
  std::atomic<int64_t> next_ = 0;
  int64_t count_, grain_, threads_;
};

int64_t flat_bytes(const Job &job) { return job.indexed() ? 0 : job.flat_bytes(); }

const Simd &best_simd() { return supported_simd().back(); }

// Leaves streamed stores unfenced.
void copy_flat(std::byte *to, const std::byte *from, int64_t bytes, bool streaming, Lookahead ahead = {}) {
  if (!streaming || bytes < shortest_stream) {
    std::memcpy(to, from, bytes);
    return;
  }
  best_simd().layouts->stream(to, from, {bytes, {{0, 0}}, {{0, 0}}}, ahead);
}

void fence_if(bool streaming) {
  if (streaming)
    best_simd().layouts->fence();
}

// `next` is the job that this thread will likely run after it.
void run_unfenced(const Job &job, bool streaming, const Job *next = nullptr) {
  if (const int64_t bytes = flat_bytes(job)) {
    const Offsets one_run{{0, 0}};
    const int64_t next_bytes = next && bytes < flat_grain ? flat_bytes(*next) : 0;
    return copy_flat(job.dst.pointer(), job.src.pointer(), bytes, streaming,
                     next_bytes ? Lookahead(next->src.pointer(), one_run, next_bytes) : Lookahead());
  }
  const Kernel kernel(job, best_simd(), streaming);
  Kernel::Worker(kernel).run(0, kernel.grid().box_count());
}

void share_job(const Job &job, int threads, bool streaming) {
  if (const int64_t bytes = flat_bytes(job)) {
    Ranges ranges(bytes, flat_grain, threads);
    return share(threads, [&] {
      ranges.take_each([&](int64_t first, int64_t last) {
        copy_flat(job.dst.pointer() + first, job.src.pointer() + first, last - first, streaming);
      });
      fence_if(streaming);
    });
  }
  const Kernel kernel(job, best_simd(), streaming);
  const Grid &grid = kernel.grid();
  Ranges ranges(grid.box_count(), grid.grain(), threads);
  share(grid.grain() < grid.box_count() ? threads : 1, [&] {
    Kernel::Worker worker(kernel);
    ranges.take_each([&](int64_t first, int64_t last) { worker.run(first, last); });
    fence_if(streaming);
  });
}

[[gnu::noinline]] void run_jobs(std::span<const Job> jobs) {
  int64_t total = 0;
  for (const Job &job : jobs)
    total = std::min(total + traffic_of(job), most_traffic);
  const bool streaming = total >= streaming_bytes;
  const int threads = threads_for(total);
  if (threads == 1) {
    for (const Job &job : jobs)
      run_unfenced(job, streaming);
    return fence_if(streaming);
  }

  // Threads share a job that would keep one of them busy for long, and take the others whole. Jobs that may have a byte
  // in common run one after another.
  const int64_t large = std::max<int64_t>(total / threads / 4, 2 * bytes_per_thread);
  const auto alone = [&](const Job &job) { return traffic_of(job) >= large || !owns_its_bytes(job); };
  int64_t rest = 0;
  for (const Job &job : jobs) {
    if (alone(job))
      share_job(job, jobs.size() == 1 ? threads : threads_for(traffic_of(job)), streaming);
    else
      rest = std::min(rest + traffic_of(job), total);
  }
  if (rest == 0)
    return;
  Ranges ranges(std::ssize(jobs), 1, threads);
  share(threads_for(rest), [&] {
    ranges.take_each([&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; i++)
        if (!alone(jobs[i]))
          run_unfenced(jobs[i], streaming, i + 1 < last ? &jobs[i + 1] : nullptr);
    });
    fence_if(streaming);
  });
}

} // namespace

void run(std::span<const Job> jobs) {
  const int64_t bytes = jobs.size() == 1 ? flat_bytes(jobs[0]) : 0;
  if (bytes > 0 && bytes < bytes_per_thread)
    std::memcpy(jobs[0].dst.pointer(), jobs[0].src.pointer(), bytes);
  else
    run_jobs(jobs);
}

void run_here(const Job &job, bool streaming) {
  run_unfenced(job, streaming);
  fence_if(streaming);
}

std::string describe(const Job &job) {
  const bool streaming = traffic_of(job) >= streaming_bytes;
  return flat_bytes(job) && !streaming ? "flat (memcpy)" : Kernel(job, best_simd(), streaming).name();
}

} // namespace dlf::host
