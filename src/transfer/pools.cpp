#include "transfer/pools.hpp"

#include "plan/chunks.hpp"
#include "plan/overlap.hpp"
#include "plan/shared_bytes.hpp"
#include "transfer/chain.hpp"

namespace dlf {
namespace {

// A call's pairs, divided into those whose source is saved and the others.
struct Division {
  // With `drops_own`, a slice that is copied to itself is left alone.
  Division(const Entries &all, const std::vector<bool> &crossing, bool drops_own)
      : direct(all), restored(all), saved{0, {}, {}, 0, all.from_limit} {
    for (size_t i = 0; i < all.to.size(); i++) {
      const bool saves = crossing[i] && all.to[i] != Entries::padding && !(drops_own && all.to[i] == all.from[i]);
      if (crossing[i])
        direct.to[i] = direct.from[i] = Entries::padding;
      restored.to[i] = saves ? all.to[i] : Entries::padding;
      restored.from[i] = saves ? saved.to_limit : Entries::padding;
      if (saves) {
        saved.to.push_back(saved.to_limit++);
        saved.from.push_back(all.from[i]);
      }
    }
    restored.from_limit = saved.to_limit;
  }

  Entries direct, restored, saved;
};

void run_divided(std::span<const Job> jobs, const Division &pairs, bool has_direct,
                 FunctionRef<void(std::span<const Job>)> run) {
  std::vector<std::unique_ptr<Block>> rooms;
  std::vector<Job> saves, others, restores;
  for (const Job &job : jobs) {
    if (has_direct)
      others.push_back(pairs.direct.part_of(job));
    if (pairs.saved.to.empty())
      continue;
    Job restore = pairs.restored.part_of(job);
    Place room = place_for_saving(job);
    const int64_t count = std::min(job.count() / job.nest.back().extent * pairs.saved.to_limit, int64_t{1} << 55);
    rooms.push_back(room.owner->take_slot(room.memory, count * job.conversion.from.bits / 8 + 1));
    room.base = rooms.back()->place.base;
    const Job save = split(restore, order_of(job, &Axis::src), room, false);
    saves.push_back(pairs.saved.part_of(save));
    restores.push_back(pairs.restored.part_of(restore));
  }
  for (const std::vector<Job> *step : {&saves, &others, &restores})
    if (!step->empty())
      run(*step);
}

} // namespace

bool is_within_one_pool(const Job &job) {
  return in_place_order(job) == InPlace::any_order && !may_share_bytes(job, SharedWith::anything);
}

void run_overlapping(const Plan &plan, const Entries &entries, FunctionRef<void(std::span<const Job>)> run) {
  std::vector<Job> pooled, others;
  for (size_t i = 0; i < plan.jobs.size(); i++) {
    const Job job = plan.jobs[i];
    (plan.aliasing == Plan::Aliasing::own_pool && is_within_one_pool(job) ? pooled : others).push_back(job);
  }
  if (plan.aliasing == Plan::Aliasing::any)
    return run_divided(others, {entries, std::vector(entries.to.size(), true), false}, false, run);

  // One pool after another, so that only one's slices are saved at a time.
  const Division pairs(entries, entries.crossing(), std::ranges::all_of(pooled, &Job::is_copy));
  const size_t step = pairs.saved.to.empty() ? pooled.size() : 1;
  for (size_t i = 0; i < pooled.size(); i += step)
    run_divided(std::span(pooled).subspan(i, step), pairs, true, run);
  for (Job &job : others)
    job = entries.part_of(job);
  if (!others.empty())
    run(others);
}

} // namespace dlf
