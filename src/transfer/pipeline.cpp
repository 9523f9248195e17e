#include "transfer/pipeline.hpp"

#include "core/cleanup.hpp"
#include "core/error.hpp"
#include "transfer/schedule.hpp"

#include <pthread.h>

#include <atomic>

namespace dlf {
namespace {

// The transfers under way that could use workers. Each has its caller's thread and an equal share of the workers, so
// none waits for another, and the slots in use grow by only one thread's for each caller.
std::atomic<int> concurrent_transfers;

[[gnu::constructor]] void forget_parents_transfers_after_fork() {
  pthread_atfork(nullptr, nullptr, [] { concurrent_transfers = 0; });
}

// Hands out a transfer's chunks to its threads. They work in rounds, and a round ends when the transfer's fair share of
// the workers changes.
class ChunkCounter {
public:
  explicit ChunkCounter(const Schedule &schedule) : count_(schedule.size()), workers_(schedule.threads - 1) {
    if (workers_ > 0)
      concurrent_transfers++;
  }
  ChunkCounter(const ChunkCounter &) = delete;
  ChunkCounter &operator=(const ChunkCounter &) = delete;
  ~ChunkCounter() {
    if (workers_ > 0)
      concurrent_transfers--;
  }

  bool empty() const { return next_ >= count_; }
  // Returns its number of threads.
  int start_round() {
    round_threads_ = fair_threads();
    earliest_end_ = next_ + Schedule::least_chunks_per_thread * round_threads_;
    round_over_ = false;
    return round_threads_;
  }
  void end_round() { round_over_ = true; }
  // Nothing once the round is over.
  std::optional<int64_t> take() {
    if (next_ >= earliest_end_ && fair_threads() != round_threads_)
      round_over_ = true;
    const int64_t number = round_over_ ? count_ : next_++;
    return number < count_ ? std::optional(number) : std::nullopt;
  }

private:
  int fair_threads() const { return workers_ > 0 ? 1 + workers_ / concurrent_transfers : 1; }

  int64_t count_, earliest_end_ = 0;
  int workers_, round_threads_ = 0;
  std::atomic<int64_t> next_;
  std::atomic<bool> round_over_;
};

// A chunk on its way through its hops, and the memory of its slots, which serves the next chunk too.
class ChunkInFlight {
public:
  void start(const Schedule &schedule, int64_t number) {
    schedule.cut(number, chain);
    next_hop = 0;
    SmallVector<uintptr_t, 8> addresses;
    for (Held &held : held_)
      held.in_use = false;
    for (const Chain::Slot &slot : chain.slots)
      addresses.push_back(slot.bytes ? memory_for(slot, schedule.size() > 1 ? schedule.chunk_bytes : 0) : 0);
    for (Chain::Hop &hop : chain.hops)
      for (Job &job : hop.jobs)
        for (Place *place : {&job.dst, &job.src, job.scale ? &*job.scale : nullptr, job.bias ? &*job.bias : nullptr})
          if (place && place->buffer)
            place->base = addresses[place->buffer - 1];
  }

  Chain chain;
  size_t next_hop = 0;
  std::unique_ptr<Fence> pending; // the end of the hops that a device has yet to finish

private:
  struct Held {
    Chain::Slot slot;
    std::unique_ptr<Block> block;
    bool in_use;
  };

  uintptr_t memory_for(Chain::Slot slot, int64_t least_bytes) {
    auto held = std::ranges::find_if(held_, [&](const Held &h) {
      return !h.in_use && h.slot.owner == slot.owner && h.slot.memory == slot.memory && h.slot.bytes >= slot.bytes;
    });
    if (held == held_.end()) {
      slot.bytes = std::max(slot.bytes, least_bytes);
      held = held_.insert(held, {slot, slot.owner->take_slot(slot.memory, slot.bytes)});
    }
    held->in_use = true;
    return held->block->place.base;
  }

  std::vector<Held> held_;
};

// One thread's share of a transfer.
class ThreadsShare {
public:
  ThreadsShare(const Schedule &schedule, ChunkCounter &counter, const Queues &queues)
      : schedule_(schedule), counter_(counter), queues_(queues) {}

  void run() {
    try {
      for (bool more = true; std::exchange(more, false);)
        for (int i = 0; i < schedule_.chunks_in_flight; i++)
          more |= advance(chunks_[i]);
    } catch (...) {
      counter_.end_round();
      // The slots must be idle when they are given back.
      for (const Used &used : used_)
        if (used.lease || used.has_queued || uses_callers_queue(*used.device))
          ignoring_errors([&] { with_queue(*used.device, [](Queue &queue) { queue.wait(); }); });
      throw;
    }
    for (const Used &used : used_)
      if (used.lease)
        used.lease->idle = true;
  }

private:
  struct Used {
    Device *device;
    std::unique_ptr<Lease> lease;
    bool has_queued = false;
  };

  bool uses_callers_queue(const Device &device) const {
    return &device == queues_.callers_device && schedule_.size() == 1;
  }

  Used &use_of(Device &device) {
    const auto found = std::ranges::find(used_, &device, &Used::device);
    return found != used_.end() ? *found
                                : used_.emplace_back(&device, uses_callers_queue(device) ? nullptr : device.lease());
  }

  void with_queue(Device &device, FunctionRef<void(Queue &)> use) {
    const Lease *lease = use_of(device).lease.get();
    uses_callers_queue(device) ? use(*queues_.callers) : device.with_queue(lease ? lease->stream.handle : nullptr, use);
  }

  bool start_next(ChunkInFlight &chunk) {
    const std::optional<int64_t> number = counter_.take();
    if (number)
      chunk.start(schedule_, *number);
    return number.has_value();
  }

  // Returns whether the hop may still be running.
  bool run_hop(Device &runner, const Chain &chain, const Chain::Hop &hop) {
    const Place &written = hop.jobs[0].dst;
    const Chain::Slot *slot = written.buffer ? &chain.slots[written.buffer - 1] : nullptr;
    // The processor reads a pageable slot again at once, but a transpose writes it fastest past the cache all the same.
    const Axis &fastest = hop.jobs[0].nest[0];
    const bool fills_cache = slot && slot->memory == Memory::pageable && fastest.src == fastest.dst;
    const bool bypass_cache = schedule_.outgrows_cache && !fills_cache;
    bool queued = false;
    with_queue(runner, [&](Queue &queue) {
      if (slot && slot->fill)
        queue.fill({.base = written.base}, *slot->fill, slot->bytes);
      queue.run_chunk(hop.jobs, bypass_cache);
      queued = queue.has_queued();
    });
    use_of(runner).has_queued |= queued;
    return queued;
  }

  // Runs hops, of one chunk after another, until the next would have to wait for a device. False if none is left.
  bool advance(ChunkInFlight &chunk) {
    if (const auto pending = std::move(chunk.pending))
      pending->wait(-1);
    Device *busy = nullptr;
    for (; chunk.next_hop < chunk.chain.hops.size() || (!busy && start_next(chunk)); chunk.next_hop++) {
      const Chain::Hop &hop = chunk.chain.hops[chunk.next_hop];
      Device &runner = queues_.runners.of(*hop.runner);
      if (busy && busy != &runner)
        break;
      busy = run_hop(runner, chunk.chain, hop) ? &runner : nullptr;
    }
    if (!busy)
      return false;
    with_queue(*busy, [&](Queue &queue) {
      chunk.pending = schedule_.chunks_in_flight > 1 ? queue.fence() : nullptr;
      if (!chunk.pending)
        queue.wait();
    });
    return true;
  }

  const Schedule &schedule_;
  ChunkCounter &counter_;
  const Queues &queues_;
  std::array<ChunkInFlight, 2> chunks_;
  std::vector<Used> used_;
};

void run(const Schedule &schedule, const Queues &queues) {
  ChunkCounter counter(schedule);
  while (!counter.empty())
    host_device().share(counter.start_round(), [&] { ThreadsShare(schedule, counter, queues).run(); });
}

} // namespace

void run_in_chunks(const Jobs &jobs, const Queues &queues) {
  const Schedule schedule(jobs, host_device().threads());
  try {
    run(schedule, queues);
  } catch (const Error &error) {
    if (error.code != Code::out_of_memory || schedule.threads == 1 || schedule.in_place)
      throw;
    // There may be room for one thread's slots. No job writes what it reads, so all can be done again.
    run(Schedule(jobs, 1), queues);
  }
}

} // namespace dlf
