#include "transfer/plan.hpp"

#include "core/error.hpp"
#include "plan/batch_overlap.hpp"
#include "plan/chunks.hpp"
#include "plan/overlap.hpp"
#include "plan/shared_bytes.hpp"
#include "transfer/chain.hpp"
#include "transfer/pools.hpp"
#include "transfer/transforms.hpp"

#include <map>
#include <numeric>

namespace dlf {
namespace {

// An expanded job takes about 650 bytes.
constexpr size_t window_jobs = 8192, most_expanded_jobs = 32768;
// A large window lets jobs share launches and threads. Tiny ones on the host share neither, so theirs fits the cache.
constexpr size_t tiny_window_jobs = 16;
constexpr int64_t tiny_elements = 32;

bool has_only_tiny_host_jobs(const Plan &plan) {
  return plan.jobs.layout_count() == 1 && plan.stages[0].runner == &host_device() &&
         plan.jobs.layout(0).count() <= tiny_elements;
}

// Adds to the one buffer that a plan has on each device.
Place room_in_buffer(std::vector<Plan::Buffer> &buffers, Device &owner, Memory memory, int64_t bytes) {
  auto buffer = std::ranges::find(buffers, &owner, &Plan::Buffer::owner);
  if (buffer == buffers.end())
    buffer = buffers.insert(buffer, {&owner, memory, 0});
  // More than this is refused as out of memory when the plan runs, and cannot overflow before.
  constexpr int64_t most_bytes = int64_t{1} << 58, alignment = 16;
  const int64_t start = buffer->bytes;
  buffer->bytes = std::min(start + (bytes + alignment - 1) / alignment * alignment, most_bytes);
  return {.owner = &owner,
          .offset_bits = start * 8,
          .memory = buffer->memory,
          .buffer = static_cast<uint16_t>(buffer - buffers.begin() + 1)};
}

// ---- Overlap ----

// Two different handles of one device, which may still name the same memory.
bool may_alias(const Job &job) {
  return job.dst.memory == Memory::plugin_handle && job.dst.owner == job.src.owner && job.dst.base != job.src.base &&
         job.dst.owner->may_alias(job);
}

Overlap overlap_of(const Batch &jobs, const std::vector<Overlap> &overlaps, size_t i) {
  return may_alias(jobs.layout(jobs.layout_of(i))) ? Overlap::other_destination
         : overlaps.empty()                        ? Overlap::nothing
                                                   : overlaps[i];
}

void note_aliasing(Plan &plan) {
  const std::vector<Overlap> overlaps = find_overlaps(plan.jobs);
  for (size_t i = 0; i < plan.jobs.size(); i++) {
    const Overlap overlap = overlap_of(plan.jobs, overlaps, i);
    if (overlap == Overlap::own_destination && is_within_one_pool(plan.jobs[i]))
      plan.aliasing = std::max(plan.aliasing, Plan::Aliasing::own_pool);
    else if (overlap != Overlap::nothing)
      plan.aliasing = Plan::Aliasing::any;
  }
}

// Makes the result as if every source had been read first. A job that overlaps only itself runs in place if it can.
// Any other reads a snapshot of its source, which an added job takes in an earlier stage.
void resolve_overlaps(Plan &plan) {
  Batch &jobs = plan.jobs;
  const std::vector<Overlap> overlaps = find_overlaps(jobs);
  // Jobs of one layout that read the same source share its snapshot, unless that is smaller than an entry here.
  constexpr int64_t least_shared_snapshot = 128;
  std::map<std::tuple<uint32_t, uintptr_t, int64_t>, Place> snapshots;
  for (size_t i = 0, count = jobs.size(); i < count; i++) {
    const Overlap overlap = overlap_of(jobs, overlaps, i);
    if (overlap == Overlap::nothing)
      continue;
    Job job = jobs[i];
    job.in_place = overlap == Overlap::own_destination ? in_place_order(job) : InPlace::no;
    if (job.in_place == InPlace::no) {
      const std::tuple source{jobs.layout_of(i), job.src.base, job.src.offset_bits};
      if (const auto taken = snapshots.find(source); taken != snapshots.end()) {
        snapshot(job, &Axis::src, taken->second);
      } else {
        const Place where = place_for_saving(job);
        const Place room =
            room_in_buffer(plan.buffers, *where.owner, where.memory, snapshot_bits(job, &Axis::src) / 8 + 1);
        if (job.count() >= least_shared_snapshot)
          snapshots.emplace(source, room);
        jobs.add(snapshot(job, &Axis::src, room), jobs.pair_of(i));
      }
      normalise(job);
    }
    jobs.replace(i, job);
  }
}

// ---- Broadcasts ----

// A host source that repeats its elements, as that of a fill does, goes to the destination's device once, and is
// repeated there. Returns the job that takes it across, if that is worth a stage of its own.
std::optional<Job> upload_once(Job &job, std::vector<Plan::Buffer> &buffers) {
  constexpr int64_t least_elements = 64 << 10, least_repeats = 4;
  if (job.count() < least_elements || !on_host(job.src.memory) || job.src.buffer || job.src_index ||
      !(on_gpu(job.dst.memory) || on_plugin(job.dst.memory)))
    return std::nullopt;
  const int64_t distinct = snapshot_bits(job, &Axis::src) / job.conversion.from.bits;
  const int64_t bytes = distinct * std::max({job.conversion.from.bytes(), job.conversion.to.bytes(), 1});
  if (distinct > job.count() / least_repeats || bytes > slot_bytes || sole_runner(job, false).device)
    return std::nullopt;

  Device &writer = *job.dst.owner;
  const Memory memory = on_gpu(job.dst.memory) ? Memory::device : job.dst.memory;
  Job repeat = job, upload = snapshot(repeat, &Axis::src, {.owner = &writer, .memory = memory});
  if (!job.scaled())
    upload.conversion = std::exchange(repeat.conversion, copying(job.conversion.to));
  normalise(repeat);
  if (writer.accepts(repeat) == Acceptance::declines)
    return std::nullopt;
  upload.dst = repeat.src = room_in_buffer(buffers, writer, memory, bytes);
  job = repeat;
  return upload;
}

// Only a lone job is looked at, which bounds the buffer.
void resolve_broadcast(Plan &plan) {
  if (plan.jobs.size() != 1 || plan.indexes || !on_host(plan.jobs.layout(0).src.memory))
    return;
  Job job = plan.jobs[0];
  if (const std::optional<Job> upload = upload_once(job, plan.buffers)) {
    plan.jobs.add(*upload, plan.jobs.pair_of(0));
    plan.jobs.replace(0, job);
  }
}

// ---- Routes ----

bool is_pinned_pair(const Job &job) { return job.dst.memory == Memory::pinned && job.src.memory == Memory::pinned; }

bool queues(const Device &device, const Job &job) {
  return device.accepts(job) == Acceptance::queues && device.reaches_factors(job);
}

// The stage for one layout, without its range of jobs.
Stage stage_for(const Plan &plan, const Job &job) {
  // The host copies between pinned tensors, unless the caller names a GPU.
  if (plan.run_on && is_pinned_pair(job) && queues(*plan.run_on, job))
    return {.runner = plan.run_on, .queued = true};
  const auto [runner, how] = sole_runner(job, plan.jobs.size() > 1);
  const auto maps = [&](Side side) {
    const Place &place = place_of(job, side);
    return !addressable(place.memory) && place.owner->may_map(job, side);
  };
  return {.runner = runner, .queued = how == Acceptance::queues, .may_map = maps(&Axis::dst) || maps(&Axis::src)};
}

// What the jobs of one stage have in common.
struct Route {
  Route(const Plan &plan, const Job &job)
      : stage(stage_for(plan, job)), takes_snapshot(job.dst.buffer != 0), in_place(job.in_place != InPlace::no) {
    if (stage.runner)
      return;
    Chain chain;
    chain.add(job, true);
    for (const Chain::Hop &hop : chain.hops)
      runners.push_back(hop.runner);
    for (const Chain::Slot &slot : chain.slots)
      slots.emplace_back(slot.owner, slot.memory);
  }

  bool operator==(const Route &other) const {
    const auto key = [](const Route &r) {
      return std::tie(r.stage.runner, r.stage.queued, r.stage.may_map, r.takes_snapshot, r.in_place, r.runners,
                      r.slots);
    };
    return key(*this) == key(other);
  }

  Stage stage;
  bool takes_snapshot, in_place;
  std::vector<Device *> runners;
  std::vector<std::pair<Device *, Memory>> slots;
};

// The context that can queue a whole batch, pairs of pinned tensors included, or NULL. Of those that the jobs name, it
// is the one with the fewest SMs, so that no job escapes a cap.
Device *common_runner(const Plan &plan, std::span<const Route> routes) {
  Device *runner = nullptr;
  for (const Route &route : routes)
    if (route.stage.queued && (!runner || route.stage.runner->info().sm_count < runner->info().sm_count))
      runner = route.stage.runner;
  for (size_t layout = 0; runner && layout < plan.jobs.layout_count(); layout++)
    if (!queues(*runner, plan.jobs.layout(layout)))
      return nullptr;
  return plan.buffers.empty() ? runner : nullptr;
}

void divide_into_stages(Plan &plan) {
  Batch &jobs = plan.jobs;
  std::vector<Route> routes;
  std::vector<uint32_t> rank_of_layout;
  for (size_t layout = 0; layout < jobs.layout_count(); layout++) {
    Route route(plan, jobs.layout(layout));
    rank_of_layout.push_back(std::ranges::find(routes, route) - routes.begin());
    if (rank_of_layout.back() == routes.size())
      routes.push_back(std::move(route));
    plan.shares_bytes |= may_share_bytes(jobs.layout(layout), SharedWith::anything);
  }
  if (Device *runner = common_runner(plan, routes))
    return plan.stages.push_back({.last = jobs.size(), .runner = runner, .queued = true});

  // Snapshots come first. The rest keep the order in which their routes first appear.
  for (uint32_t &rank : rank_of_layout)
    rank += routes[rank].takes_snapshot ? 0 : routes.size();
  if (routes.size() > 1)
    jobs.sort_by(rank_of_layout);
  for (size_t i = 0; i < jobs.size(); i++) {
    const uint32_t rank = rank_of_layout[jobs.layout_of(i)];
    if (i == 0 || rank != rank_of_layout[jobs.layout_of(i - 1)]) {
      plan.stages.push_back(routes[rank % routes.size()].stage);
      plan.stages.back().first = i;
    }
    plan.stages.back().last = i + 1;
  }
}

Device *sole_queue(const Plan &plan) {
  if (plan.stages.size() > 1 || !plan.buffers.empty() || plan.aliasing == Plan::Aliasing::any ||
      (!plan.stages.empty() && !plan.stages[0].queued))
    return nullptr;
  Device *const runner = plan.stages.empty() ? &runner_of(plan.transforms[0]) : plan.stages[0].runner;
  const auto queues_there = [&](const Transform &transform) {
    return runner != &host_device() && runner->shares_memory_with(runner_of(transform)) &&
           out_of_reach(transform, *runner).empty();
  };
  return std::ranges::all_of(plan.transforms, queues_there) ? runner : nullptr;
}

void require_part_for_run_on(const Plan &plan) {
  Device &wanted = *plan.run_on;
  for (const Transform &transform : plan.transforms)
    for (const Operand &operand : transform.operands)
      if (operand.present() && !on_host(operand.place.memory) && wanted.shares_memory_with(*operand.place.owner))
        return;
  // The host works on a plugin's memory too.
  if (&wanted == &host_device() || std::ranges::find(plan.stages, &wanted, &Stage::runner) != plan.stages.end())
    return;
  // Host memory counts for a plugin that owns it, which `run_on` may be naming, but not for a GPU that has pinned it.
  for (size_t layout = 0; layout < plan.jobs.layout_count(); layout++)
    for (const Side side : {&Axis::dst, &Axis::src})
      if (const Place &place = place_of(plan.jobs.layout(layout), side);
          on_host(place.memory) ? place.owner == &wanted && wanted.staging_memory() != Memory::pinned
                                : wanted.shares_memory_with(*place.owner))
        return;
  invalid("options.run_on is {}, which can take no part in this transfer: it needs a tensor on its own device, or on a "
          "GPU two pinned tensors that do not overlap; leave it out",
          wanted.info().name);
}

} // namespace

Place Plan::scratch(const Place &near, int64_t bytes) {
  return on_gpu(near.memory) ? room_in_buffer(buffers, *near.owner, Memory::device, bytes)
                             : room_in_buffer(buffers, host_device(), Memory::pageable, bytes);
}

void Plan::route(bool new_destinations) {
  if (jobs.size() == 0 && transforms.empty())
    return;
  if (!new_destinations)
    indexes ? note_aliasing(*this) : resolve_overlaps(*this);
  resolve_broadcast(*this);
  if (jobs.size() > 1) {
    divide_into_stages(*this);
  } else if (jobs.size() == 1) {
    stages.push_back(stage_for(*this, jobs.layout(0)));
    stages[0].last = 1;
  }
  queued_on = sole_queue(*this);
  if (run_on)
    require_part_for_run_on(*this);
}

bool Plan::check_indexes() const {
  bool repeats = false;
  if (indexes)
    host_device().with_hints(hints, [&] { repeats = indexes->check(); });
  return repeats;
}

void Plan::expand_jobs() {
  if (jobs.size() < 2 || jobs.size() > most_expanded_jobs || !buffers.empty() || has_only_tiny_host_jobs(*this))
    return;
  expanded.reserve(jobs.size());
  for (size_t i = 0; i < jobs.size(); i++)
    expanded.push_back(jobs[i]);
}

Job Jobs::operator[](size_t i) const {
  Job job = plan_.jobs[first_ + i];
  for (Place *place : {&job.dst, &job.src})
    if (const size_t number = std::exchange(place->buffer, 0); number != 0 && !buffers_.empty())
      place->base += buffers_[number - 1];
  return job;
}

void Jobs::for_each_window(FunctionRef<void(std::span<const Job>)> use) const {
  if (plan_.jobs.size() == 1)
    return use({&plan_.jobs.layout(0), 1});
  if (!plan_.expanded.empty())
    return use(std::span(plan_.expanded).subspan(first_, size_));
  if (has_only_tiny_host_jobs(plan_)) {
    std::array<Job, tiny_window_jobs> window;
    std::fill_n(window.begin(), std::min(size_, window.size()), plan_.jobs.layout(0));
    for (size_t first = 0; first < size_; first += window.size()) {
      const size_t count = std::min(window.size(), size_ - first);
      for (size_t i = 0; i < count; i++)
        plan_.jobs.move_to(window[i], first_ + first + i);
      use(std::span(window).first(count));
    }
    return;
  }
  std::vector<Job> window;
  window.reserve(std::min(size_, window_jobs));
  for (size_t first = 0; first < size_; first += window_jobs) {
    window.clear();
    for (size_t i = first; i < std::min(size_, first + window_jobs); i++)
      window.push_back((*this)[i]);
    use(window);
  }
}

} // namespace dlf
