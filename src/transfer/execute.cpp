#include "transfer/execute.hpp"

#include "transfer/explain.hpp"
#include "transfer/indexes.hpp"
#include "transfer/pipeline.hpp"

namespace dlf {
namespace {

Runners runners_of(const Plan &plan, const Ordering &ordering) { return {plan.run_on, ordering.named_context}; }

// Runs plans whose memory is ready, and returns when they are done.
class BlockingRun {
public:
  explicit BlockingRun(const Queues &queues) : queues_(queues) {}

  void run(const Plan &plan) const {
    std::vector<std::unique_ptr<Block>> blocks;
    SmallVector<uintptr_t, 2> buffers;
    for (const auto &[owner, memory, bytes] : plan.buffers)
      buffers.push_back(blocks.emplace_back(owner->take_slot(memory, bytes))->place.base);
    for (const Stage &stage : plan.stages) {
      const Jobs jobs(plan, stage, buffers);
      if (!stage.may_map)
        run_hops(stage, jobs);
      else
        for (size_t i = 0; i < jobs.size(); i++)
          run_job(jobs[i]);
    }
  }

  // `repeats` is what check_indexes has said of the job.
  void run_indexed(const Plan &plan, bool repeats) const {
    const Job &job = plan.jobs.layout(0);
    // A runner can skip bad entries by itself. The two ends of a chain each see only their own index, so both must be
    // told which pairs to skip.
    if (plan.stages[0].runner && !repeats && !has_unchecked_index(job))
      return run(plan);
    const auto run_part = [&](const Job &part) { run_job(part); };
    with_indexes_on_host(job, run_part, run_part);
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
    const bool by_slices = job.indexed() && !(addressable(job.dst.memory) && addressable(job.src.memory));
    by_slices ? add_slices(job, plan.jobs) : plan.jobs.add(job);
    plan.route(!by_slices);
    for (Stage &stage : plan.stages)
      stage.may_map = false;
    run(plan);
  }

private:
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

Completion queue_indexed(Job job, bool repeats, Device &runner, const Ordering &ordering, bool asynchronous) {
  auto end = std::make_unique<IndexFence>();
  Completion completion = ordering.run(runner, asynchronous, [&](Queue &queue, const Stream &stream, bool capturing) {
    // Both indexes are then on the host, and travel in the kernels' parameters.
    if (repeats)
      return with_indexes_on_host(
          job, [](const Job &fetch) { BlockingRun({}).run_job(fetch); },
          [&](const Job &part) { queue.run({&part, 1}); });
    // A graph has no event that could report the flag.
    if (has_unchecked_index(job) && !capturing)
      end->bad_entry = queue.new_flag();
    job.bad_index_flag = end->bad_entry.device_address;
    queue.run({&job, 1});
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

} // namespace

bool can_queue(const Plan &plan, const Ordering &ordering) {
  return plan.direct() && ordering.can_queue_on(*plan.stages[0].runner);
}

Completion execute(const Plan &plan, const Ordering &ordering, bool asynchronous) {
  const Runners runners = runners_of(plan, ordering);
  const bool indexed = plan.jobs.size() == 1 && plan.jobs.layout(0).indexed();
  const bool repeats = indexed && check_indexes(plan.jobs.layout(0));
  log(plan, runners);

  if (can_queue(plan, ordering)) {
    Device &runner = runners.of(*plan.stages[0].runner);
    if (indexed)
      return queue_indexed(plan.jobs.layout(0), repeats, runner, ordering, asynchronous);
    return ordering.run(runner, asynchronous, [&](Queue &queue, const Stream & /*stream*/, bool /*capturing*/) {
      Jobs(plan, plan.stages[0]).for_each_window([&](std::span<const Job> window) { queue.run(window); });
    });
  }

  ordering.wait_then([&](Queue *callers) {
    const Queues queues{runners, callers ? ordering.streams()[0].device : nullptr, callers};
    indexed ? BlockingRun(queues).run_indexed(plan, repeats) : BlockingRun(queues).run(plan);
  });
  return {};
}

} // namespace dlf
