#include "transfer/schedule.hpp"

#include "plan/chunks.hpp"

namespace dlf {
namespace {

// The most that one transfer's slots may take of each kind of memory. That leaves twelve threads for an upload, which
// is what filled a PCIe 5 link in a prototype.
constexpr int64_t most_pinned_bytes = 96 << 20, most_device_bytes = 192 << 20, most_pageable_bytes = 32 << 20;
// Between two GPUs, threads only hide latency.
constexpr int most_threads_between_gpus = 4;
// Within one GPU a chunk takes microseconds, so it must be large to repay its launches. Not measured.
constexpr int64_t gpu_chunk_bytes = 32 << 20;
// Below this, the calls to a driver cost more than another thread gains. It also fits the L2 cache of any recent
// processor, where a chunk that the host moves in place should stay.
constexpr int64_t least_chunk_bytes = 256 << 10;
// From here, a transfer would push everything else out of the cache.
constexpr int64_t cache_bytes = 8 << 20;
// It bounds the memory in which a thread routes a chunk.
constexpr size_t most_jobs_in_chunk = 512;
// No job with more elements fits a slot, and this many cannot overflow a count of bits.
constexpr int64_t most_measured = int64_t{1} << 40;

Job chunk_of(const Job &job, int64_t capacity, int64_t number) {
  const Chunks chunks(job, chunk_side(job), capacity);
  Job chunk = chunks[job.in_place == InPlace::descending ? chunks.size() - 1 - number : number];
  normalise(chunk);
  return chunk;
}

} // namespace

Schedule::Schedule(const Jobs &jobs, int most_threads) : jobs_(jobs) {
  // What each layout needs of its fullest slot, which is worked out once.
  Chain chain;
  std::vector<int64_t> bytes_of_layout(jobs.layout_count(), -1);
  int64_t total_bytes = 0;
  bool ordered = false;
  for (size_t i = 0; i < jobs.size(); i++) {
    int64_t &bytes = bytes_of_layout[jobs.layout_of(i)];
    if (bytes < 0) {
      const Job job = jobs[i];
      bytes = slot_bytes_of(job, most_measured, chain);
      in_place = job.in_place != InPlace::no;
      ordered |= in_place && job.in_place != InPlace::any_order;
    }
    total_bytes = std::min(total_bytes + bytes, INT64_MAX / 2);
  }
  const bool keeps_thread = std::ranges::any_of(chain.hops, &Device::needs_calling_thread, &Chain::Hop::runner);
  choose_limits(chain, total_bytes, ordered || keeps_thread || jobs.share_bytes() ? 1 : most_threads);

  int64_t room = 0, count = 0;
  for (size_t i = 0; i < jobs.size(); i++) {
    const int64_t bytes = bytes_of_layout[jobs.layout_of(i)];
    if (bytes > chunk_bytes) {
      const Job job = jobs[i];
      const int64_t capacity = capacity_for(job, bytes);
      const Chunks chunks(job, chunk_side(job), capacity);
      parts_.push_back({i, i + 1, capacity, count += chunks.size()});
      threads = chunks.share_bytes() ? 1 : threads;
      room = -1;
    } else if (parts_.empty() || bytes > room || i - parts_.back().first == most_jobs_in_chunk) {
      parts_.push_back({i, i + 1, 0, ++count});
      room = chunk_bytes - bytes;
    } else {
      parts_.back().last++;
      room -= bytes;
    }
  }
  threads = static_cast<int>(std::min<int64_t>(threads, count));
  if (ordered || count == 1)
    chunks_in_flight = 1;
}

// Of the job's first chunk, which is its largest.
int64_t Schedule::slot_bytes_of(const Job &job, int64_t capacity, Chain &chain) const {
  chain.start(1);
  if (job.count() <= capacity) {
    chain.add(job, jobs_.size() > 1);
  } else {
    Job first = Chunks(job, chunk_side(job), capacity)[0];
    normalise(first);
    chain.add(first, jobs_.size() > 1);
  }
  return chain.largest_slot();
}

// A slot may hold more than the elements, such as gaps or factors, and not in proportion. So this tries until it fits.
int64_t Schedule::capacity_for(const Job &job, int64_t bytes) const {
  Chain chain;
  int64_t capacity = std::min(job.count(), most_measured);
  while (bytes > chunk_bytes && capacity > 1) {
    const double share = static_cast<double>(chunk_bytes) / static_cast<double>(bytes);
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is positive, and lround would need libm
    const auto smaller = static_cast<int64_t>(static_cast<double>(capacity) * std::min(share, 0.875) + 0.5);
    capacity = std::clamp<int64_t>(smaller, 1, capacity - 1);
    bytes = slot_bytes_of(job, capacity, chain);
  }
  return capacity;
}

void Schedule::choose_limits(const Chain &sample, int64_t total_bytes, int most_threads) {
  const auto slots_in = [&](Memory memory) { return std::ranges::count(sample.slots, memory, &Chain::Slot::memory); };
  const auto on_first_device = [&](const Chain::Slot &slot) {
    return slot.memory == Memory::device && slot.owner->shares_memory_with(*sample.slots[0].owner);
  };
  if (std::ranges::all_of(sample.slots, on_first_device)) {
    chunk_bytes = gpu_chunk_bytes;
    return;
  }

  const bool has_gpu = slots_in(Memory::device) > 0;
  chunks_in_flight = has_gpu ? 2 : 1;
  threads = total_bytes <= least_chunk_bytes ? 1 : most_threads;
  if (slots_in(Memory::device) == std::ssize(sample.slots))
    threads = std::min(threads, most_threads_between_gpus);
  // A slot that is kept for reuse takes slot_bytes, however small the chunk.
  for (const auto &[memory, most_bytes] : {std::pair{Memory::pinned, most_pinned_bytes},
                                           {Memory::device, most_device_bytes},
                                           {Memory::plugin_pointer, most_device_bytes},
                                           {Memory::plugin_handle, most_device_bytes},
                                           {Memory::pageable, most_pageable_bytes}})
    if (const int64_t each = slots_in(memory) * chunks_in_flight * slot_bytes)
      threads = static_cast<int>(std::clamp<int64_t>(most_bytes / each, 1, threads));

  const auto on_the_host = [](const Chain::Hop &hop) { return hop.runner == &host_device(); };
  chunk_bytes = std::ranges::all_of(sample.hops, on_the_host)
                    ? least_chunk_bytes
                    : std::clamp(total_bytes / (least_chunks_per_thread * threads), least_chunk_bytes, slot_bytes);
  outgrows_cache = total_bytes >= cache_bytes && !in_place;
}

void Schedule::cut(int64_t chunk, Chain &chain) const {
  const Part *part = std::ranges::upper_bound(parts_, chunk, {}, &Part::chunks_until);
  const size_t count = part->last - part->first;
  chain.start(count);
  if (part->capacity != 0)
    chain.add(
        chunk_of(jobs_[part->first], part->capacity, chunk - (part == parts_.begin() ? 0 : part[-1].chunks_until)),
        false);
  else
    for (size_t i = part->first; i < part->last; i++)
      chain.add(jobs_[i], count > 1);
  if (count == 1)
    chain.shorten();
}

} // namespace dlf
