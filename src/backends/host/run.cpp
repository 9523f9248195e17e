#include "backends/host/run.hpp"

#include "backends/host/caches.hpp"
#include "backends/host/line_transpose.hpp"
#include "backends/host/ranges.hpp"
#include "backends/host/small_slices.hpp"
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
// In bytes copied. Above it, the `rep movsb` that memcpy uses takes up to half as long again as an AVX2 loop.
constexpr int64_t max_memcpy_bytes = 64 << 10;
// The hardware prefetcher follows a flat run of this length without help.
constexpr int64_t long_flat_run = 32 << 10;
// A job of at most this effort takes less time to run than to hand to another thread. Not tuned.
constexpr int64_t tiny_effort = 256;
// A call of at most this effort takes some tens of microseconds.
constexpr int64_t brief_effort = 4 << 20;

// A job's costs and their sums are capped at this, so that nothing overflows.
constexpr int64_t max_cost = int64_t{1} << 60;

// The bytes that a job reads and writes.
int64_t traffic_of(const Job &job, int64_t count) {
  return std::min((count + 7) / 8 * (job.conversion.from.bits + job.conversion.to.bits), max_cost);
}

// A job's time, as the traffic of a flat copy that takes as long. It decides the number of threads. Transposing or
// converting an element costs at least as much as 8 bytes of traffic.
int64_t effort_of(const Job &job) {
  if (const int64_t bytes = job.flat_bytes())
    return 2 * std::min(bytes, max_cost / 2);
  const int64_t count = job.count();
  return std::max(traffic_of(job, count), 8 * count);
}

// How much cache a job needs, which decides on non-temporal stores. Scattered runs need about three times their size.
int64_t footprint_of(const Job &job) { return traffic_of(job, job.count()) * (job.nest.size() > 1 ? 3 : 1); }

// Non-temporal stores make a flat copy that just fits the last-level cache up to a seventh slower.
bool outgrows_cache(int64_t footprint) {
  return this_threads_hints.non_temporal || (footprint > least_last_level && footprint > caches().last_level);
}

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
  if (is_for_memcpy(bytes) || best_simd().has_fast_memcpy) {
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

enum class Method : uint8_t { flat_copy, flat_conversion, one_by_one, small_slices, tiled };

// For a flat conversion. Only a fused pass can make such stores without a tile's buffer, and only a long run needs no
// tile to prefetch it.
bool converts_non_temporally(const Job &job) {
  return job.count() >= long_flat_run && best_simd().make_pass_chain(job.conversion, false).is_fused;
}

Method method_of(const Job &job, bool non_temporal) {
  if (job.flat_bytes())
    return Method::flat_copy;
  if (is_flat_conversion(job) && (!non_temporal || converts_non_temporally(job)))
    return Method::flat_conversion;
  if (has_small_slices(job))
    return Method::small_slices;
  return has_few_elements(job) ? Method::one_by_one : Method::tiled;
}

std::optional<LineTranspose> line_transpose(const Job &job, bool non_temporal) {
  return non_temporal ? LineTranspose::of(job, best_simd()) : std::nullopt;
}

// Kept out of its caller, whose every call would otherwise set up this large stack frame.
[[gnu::noinline]] void run_tiled(const Job &job, bool non_temporal) {
  if (const std::optional<LineTranspose> lines = line_transpose(job, non_temporal))
    return lines->run(0, lines->step_count());
  const TiledJob tiled(job, best_simd(), non_temporal);
  TiledJob::Runner(tiled).run(0, tiled.tiling().tile_count());
}

// `next` is the job that this thread will likely run after it.
void run_unfenced(const Job &job, bool non_temporal, UntiledRunner &untiled, const Job *next = nullptr) {
  switch (method_of(job, non_temporal)) {
  case Method::flat_copy: {
    const Offsets one_run{{0, 0}};
    const int64_t bytes = job.flat_bytes(), next_bytes = next && bytes < long_flat_run ? next->flat_bytes() : 0;
    return copy_flat(job.dst.pointer(), job.src.pointer(), bytes, non_temporal,
                     next_bytes ? Prefetcher(next->src.pointer(), one_run, next_bytes) : Prefetcher());
  }
  case Method::flat_conversion:
    return untiled.convert_flat(job, 0, job.nest[0].extent, non_temporal);
  case Method::one_by_one:
    return untiled.move_one_by_one(job);
  case Method::small_slices: {
    const SmallSlices slices(job);
    return slices.run(0, slices.piece_count());
  }
  case Method::tiled:
    return run_tiled(job, non_temporal);
  }
}

void run_tiny(const Job &job, UntiledRunner &untiled) {
  if (const int64_t bytes = job.flat_bytes())
    std::memcpy(job.dst.pointer(), job.src.pointer(), bytes);
  else
    run_unfenced(job, false, untiled);
}

// What the jobs of one call share.
struct CallSettings {
  bool non_temporal;
  const Affinity &affinity;
  int threads = thread_count(affinity);
};

// Calls `run` on as many threads as `effort` repays, with Ranges of `count` pieces for them to share, and fences their
// stores.
void share_ranges(const CallSettings &call, int64_t count, int64_t grain, int64_t effort,
                  FunctionRef<void(Ranges &)> run) {
  const int threads = grain < count ? threads_for(effort, call.threads) : 1;
  Ranges ranges(count, grain, threads, effort);
  const auto work = [&] {
    run(ranges);
    fence_if(call.non_temporal);
  };
  share(threads, work, call.affinity);
}

// Plans a job as pieces, and gives `use` their count, their grain, and what each thread calls to run Ranges of them.
// Every thread that plans the same job must get the same pieces.
void divide(const Job &job, bool non_temporal, FunctionRef<void(int64_t, int64_t, FunctionRef<void(Ranges &)>)> use) {
  const Method method = method_of(job, non_temporal);
  if (method == Method::flat_copy)
    return use(job.flat_bytes(), cache_line, [&](Ranges &ranges) {
      ranges.take_each([&](int64_t first, int64_t last) {
        copy_flat(job.dst.pointer() + first, job.src.pointer() + first, last - first, non_temporal);
      });
    });
  if (method == Method::flat_conversion)
    return use(job.count(), min_run, [&](Ranges &ranges) {
      UntiledRunner untiled(best_simd());
      ranges.take_each([&](int64_t first, int64_t last) { untiled.convert_flat(job, first, last, non_temporal); });
    });
  if (method == Method::one_by_one)
    return use(1, 1, [&](Ranges &ranges) {
      ranges.take_each([&](int64_t, int64_t) { UntiledRunner(best_simd()).move_one_by_one(job); });
    });
  const auto use_pieces = [&](int64_t count, const auto &pieces) {
    use(count, 1,
        [&](Ranges &ranges) { ranges.take_each([&](int64_t first, int64_t last) { pieces.run(first, last); }); });
  };
  if (method == Method::small_slices) {
    const SmallSlices slices(job);
    return use_pieces(slices.piece_count(), slices);
  }
  if (const std::optional<LineTranspose> lines = line_transpose(job, non_temporal))
    return use_pieces(lines->step_count(), *lines);
  const TiledJob tiled(job, best_simd(), non_temporal);
  use(tiled.tiling().tile_count(), tiled.tiling().grain(), [&](Ranges &ranges) {
    TiledJob::Runner runner(tiled);
    ranges.take_each([&](int64_t first, int64_t last) { runner.run(first, last); });
  });
}

// Each thread plans a brief job for itself, and runs a fixed part of it. That is quicker than fetching a plan from
// another core's cache, which takes 0.3 us a line if they share none.
bool share_brief_job(const Job &job, int parts, const CallSettings &call) {
  const auto run_part = [&job, parts, non_temporal = call.non_temporal](int part) {
    divide(job, non_temporal, [&](int64_t count, int64_t grain, FunctionRef<void(Ranges &)> run) {
      Ranges own = Ranges::one_part(count, grain, parts, effort_of(job), part);
      run(own);
    });
    fence_if(non_temporal);
  };
  return share_with_spinning(parts, run_part, call.affinity, std::as_bytes(std::span(&job, 1)));
}

void share_job(const Job &job, const CallSettings &call) {
  const int64_t effort = effort_of(job);
  const int threads = threads_for(effort, call.threads);
  if (threads > 1 && effort <= brief_effort && share_brief_job(job, threads, call))
    return;
  divide(job, call.non_temporal, [&](int64_t count, int64_t grain, FunctionRef<void(Ranges &)> run) {
    share_ranges(call, count, grain, effort, run);
  });
}

// Runs the jobs that are not tiny, whose efforts add up to `total`.
void share_jobs(std::span<const Job> jobs, int64_t total, const CallSettings &call) {
  // A large job runs alone, with all threads sharing it. So does one that may have a byte in common with another job.
  // The threads then share out the remaining jobs, and run each of them whole.
  const int64_t large = std::max<int64_t>(total / threads_for(total, call.threads) / 4, 2 * bytes_per_thread);
  const auto runs_alone = [&](const Job &job, int64_t effort) {
    return effort >= large || may_share_bytes(job, SharedWith::anything);
  };
  int64_t rest = 0;
  for (const Job &job : jobs) {
    const int64_t effort = effort_of(job);
    if (effort <= tiny_effort)
      continue;
    if (runs_alone(job, effort))
      share_job(job, call);
    else
      rest = std::min(rest + effort, total);
  }
  if (rest == 0)
    return;
  share_ranges(call, std::ssize(jobs), 1, rest, [&](Ranges &ranges) {
    UntiledRunner untiled(best_simd());
    ranges.take_each([&](int64_t first, int64_t last) {
      for (int64_t i = first; i < last; i++)
        if (const int64_t effort = effort_of(jobs[i]); effort > tiny_effort && !runs_alone(jobs[i], effort))
          run_unfenced(jobs[i], call.non_temporal, untiled, i + 1 < last ? &jobs[i + 1] : nullptr);
    });
  });
}

// Tiny jobs run as they are met, so that a batch of them is read only once. The others are added up first, since their
// total decides on threads and on non-temporal stores.
[[gnu::noinline]] void run_jobs(std::span<const Job> jobs) {
  UntiledRunner untiled(best_simd());
  int64_t footprint = 0, total = 0;
  for (const Job &job : jobs) {
    const int64_t effort = effort_of(job);
    if (effort <= tiny_effort) {
      run_tiny(job, untiled);
      continue;
    }
    footprint = std::min(footprint + footprint_of(job), max_cost);
    total = std::min(total + effort, max_cost);
  }
  if (total == 0)
    return;
  const bool non_temporal = outgrows_cache(footprint);
  if (total > brief_effort)
    return share_jobs(jobs, total, {non_temporal, Affinity::of_this_thread()});
  if (threads_for(total) > 1)
    return share_jobs(jobs, total, {non_temporal, recent_affinity()});
  for (const Job &job : jobs)
    if (jobs.size() == 1 || effort_of(job) > tiny_effort)
      run_unfenced(job, non_temporal, untiled);
  fence_if(non_temporal);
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
  UntiledRunner untiled(best_simd());
  run_unfenced(job, non_temporal, untiled);
  fence_if(non_temporal);
}

std::string describe(const Job &job) {
  const bool non_temporal = outgrows_cache(footprint_of(job));
  const Method method = method_of(job, non_temporal);
  if (method == Method::one_by_one)
    return "one by one";
  if (method == Method::small_slices)
    return "small slices";
  if (line_transpose(job, non_temporal))
    return std::string("tiles, a line at a time (") + best_simd().name + ")";
  return is_for_memcpy(job.flat_bytes()) ? "flat (memcpy)" : TiledJob(job, best_simd(), non_temporal).name();
}

} // namespace dlf::host
