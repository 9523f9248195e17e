#include "transfer/execute.hpp"

#include "transfer/chain.hpp"
#include "transfer/explain.hpp"
#include "transfer/pipeline.hpp"
#include "transfer/pools.hpp"
#include "transfer/transforms.hpp"

namespace dlf {
namespace {

Runners runners_of(const Plan &plan, const Ordering &ordering) { return {plan.run_on, ordering.named_context}; }

template <class Work> std::vector<Work> parts_of(std::span<const Work> whole, const Entries &entries) {
  std::vector<Work> parts;
  parts.reserve(whole.size());
  for (const Work &work : whole)
    parts.push_back(entries.part_of(work));
  return parts;
}

// A plan's buffers, for one run.
class Buffers {
public:
  explicit Buffers(const Plan &plan) {
    for (const auto &[owner, memory, bytes] : plan.buffers)
      addresses.push_back(blocks_.emplace_back(owner->take_slot(memory, bytes))->place.base);
  }

  Transform placed(Transform transform) const {
    for (Operand &operand : transform.operands)
      if (const size_t number = std::exchange(operand.place.buffer, 0))
        operand.place.base += addresses[number - 1];
    return transform;
  }

  SmallVector<uintptr_t, 2> addresses;

private:
  std::vector<std::unique_ptr<Block>> blocks_;
};

// Runs plans whose memory is ready, and returns when they are done.
class BlockingRun {
public:
  explicit BlockingRun(const Queues &queues) : queues_(queues) {}

  void run(const Plan &plan) const {
    const Buffers buffers(plan);
    for (const Stage &stage : plan.stages) {
      const Jobs jobs(plan, stage, buffers.addresses);
      if (!stage.may_map)
        run_hops(stage, jobs);
      else
        for (size_t i = 0; i < jobs.size(); i++)
          run_job(jobs[i]);
    }
    for (const Transform &transform : plan.transforms)
      run(buffers.placed(transform));
  }

  // `repeats` is what checking the indexes has said.
  void run_indexed(const Plan &plan, bool repeats) const {
    // A runner can skip bad entries by itself. The two ends of a chain each see only their own index, so both must be
    // told which pairs to skip.
    const bool overlaps = plan.aliasing != Plan::Aliasing::none;
    if (plan.transforms.empty() && std::ranges::all_of(plan.stages, &Stage::runner) && !repeats && !overlaps &&
        !plan.indexes->has_unchecked())
      return run(plan);
    const Buffers buffers(plan);
    const auto run_part = [&](const Entries &entries) {
      if (overlaps)
        run_overlapping(plan, entries, [&](std::span<const Job> jobs) { run_jobs(jobs); });
      else
        for (const Stage &stage : plan.stages)
          Jobs(plan, stage).for_each_window([&](std::span<const Job> jobs) { run_jobs(parts_of(jobs, entries)); });
      for (const Transform &transform : plan.transforms)
        run(entries.part_of(buffers.placed(transform)));
    };
    // No source may be read after an earlier part has overwritten it.
    with_entries(
        *plan.indexes, overlaps || !plan.transforms.empty(), [&](const Job &fetch) { run_job(fetch); }, run_part);
  }

  // For a job that arises on the way, or that may be mapped.
  void run_job(const Job &job) const {
    for (const Side side : {&Axis::dst, &Axis::src}) {
      const Place &place = place_of(job, side);
      if (!addressable(place.memory) && place.owner->may_map(job, side) &&
          place.owner->with_mapping(job, side, [&](const Job &mapped) { run_job(mapped); }))
        return;
    }
    Plan plan;
    needs_slices(job) ? add_slices(job, plan.jobs) : plan.jobs.add(job);
    plan.route(true);
    for (Stage &stage : plan.stages)
      stage.may_map = false;
    run(plan);
  }

private:
  // For jobs that have the same indexes, and do not overlap.
  void run_jobs(std::span<const Job> jobs) const {
    Plan plan;
    for (const Job &job : jobs)
      addressable(job.dst.memory) && addressable(job.src.memory) ? plan.jobs.add(job) : run_job(job);
    plan.route(true);
    run(plan);
  }

  void run(const Transform &transform) const {
    // Its threads cannot share the caller's queue.
    const Queues own{queues_.runners};
    run_transform(transform, own.runners, [&](const Job &job) { BlockingRun(own).run_job(job); });
  }

  void run_hops(const Stage &stage, const Jobs &jobs) const {
    if (!stage.runner)
      return run_in_chunks(jobs, queues_);
    const auto enqueue = [&](Queue &queue, const Stream & /*stream*/, bool /*capturing*/) {
      jobs.for_each_window([&](std::span<const Job> window) { queue.run(window); });
    };
    Ordering().run(queues_.runners.of(*stage.runner), false, enqueue);
  }

  const Queues &queues_;
};

// The end of a transfer whose kernels read its indexes.
class IndexFence final : public Fence {
public:
  bool wait(int64_t timeout_ns) override {
    const bool passed = fence->wait(timeout_ns);
    if (passed && bad_entry.is_set())
      throw_bad_entry();
    return passed;
  }
  void order(const Stream &stream) override { fence->order(stream); }

  Flag bad_entry;
  std::unique_ptr<Fence> fence;
};

// Calls `run` with the jobs of a direct plan, a window at a time, and then with its transforms.
template <class Run> void for_all_work(const Plan &plan, const Run &run) {
  if (!plan.stages.empty())
    Jobs(plan, plan.stages[0]).for_each_window(run);
  if (!plan.transforms.empty())
    run(std::span(plan.transforms));
}

void enqueue(Queue &queue, std::span<const Job> jobs) { queue.run(jobs); }
void enqueue(Queue &queue, std::span<const Transform> transforms) { queue.transform(transforms); }

Completion queue_indexed(const Plan &plan, bool repeats, Device &runner, const Ordering &ordering, bool asynchronous) {
  auto end = std::make_unique<IndexFence>();
  Completion completion = ordering.run(runner, asynchronous, [&](Queue &queue, const Stream &stream, bool capturing) {
    // Both indexes are then on the host, and travel in the kernels' parameters.
    if (repeats)
      return with_entries(
          *plan.indexes, false, [](const Job &fetch) { BlockingRun({}).run_job(fetch); },
          [&](const Entries &entries) {
            for_all_work(plan, [&](auto work) { enqueue(queue, parts_of(work, entries)); });
          });
    // A graph has no event that could report the flag.
    if (!plan.indexes->has_unchecked() || capturing)
      return for_all_work(plan, [&](auto work) { enqueue(queue, work); });
    end->bad_entry = queue.new_flag();
    for_all_work(plan, [&](auto work) {
      std::vector flagged(work.begin(), work.end());
      for (auto &each : flagged)
        each.bad_index_flag = end->bad_entry.device_address;
      enqueue(queue, flagged);
    });
    if (asynchronous && end->bad_entry.word)
      end->bad_entry.word->use_until_now(stream);
  });
  if (!asynchronous && end->bad_entry.is_set())
    throw_bad_entry();
  if (completion.fence) {
    end->fence = std::move(completion.fence);
    completion.fence = std::move(end);
  }
  return completion;
}

Completion queue_or_run(const Plan &plan, const Ordering &ordering, bool asynchronous) {
  const Runners runners = runners_of(plan, ordering);
  const bool indexed = plan.indexes.has_value(), repeats = plan.check_indexes();
  log(plan, runners);

  if (can_queue(plan, ordering)) {
    Device &runner = runners.of(*plan.queued_on);
    if (indexed)
      return queue_indexed(plan, repeats, runner, ordering, asynchronous);
    return ordering.run(runner, asynchronous, [&](Queue &queue, const Stream & /*stream*/, bool /*capturing*/) {
      for_all_work(plan, [&](auto work) { enqueue(queue, work); });
    });
  }

  ordering.wait_then([&](Queue *callers) {
    const Queues queues{runners, callers ? ordering.streams()[0].device : nullptr, callers};
    indexed ? BlockingRun(queues).run_indexed(plan, repeats) : BlockingRun(queues).run(plan);
  });
  return {};
}

} // namespace

bool can_queue(const Plan &plan, const Ordering &ordering) {
  return plan.direct() && ordering.can_queue_on(*plan.queued_on) &&
         (plan.aliasing == Plan::Aliasing::none || !(plan.indexes->has_unchecked() || plan.indexes->cross()));
}

Completion execute(const Plan &plan, const Ordering &ordering, bool asynchronous) {
  Completion completion;
  host_device().with_hints(plan.hints, [&] { completion = queue_or_run(plan, ordering, asynchronous); });
  return completion;
}

} // namespace dlf
