#include "transfer/explain.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "transfer/schedule.hpp"
#include "transfer/transforms.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace dlf {
namespace {

std::string counted(int64_t count, std::string_view thing) {
  return text("{} {}{}", count, thing, count == 1 ? "" : "s");
}

std::string name_of(const Device &device) {
  const Device::Info &info = device.info();
  return info.partition ? text("{} ({} SMs)", info.name, info.sm_count) : info.name;
}

std::string name_of(const Chain::Slot &slot, Type held) {
  const char *memory = slot.memory == Memory::pinned ? "pinned" : on_host(slot.memory) ? "host" : "device";
  return text("{} in {} memory", type_name(held), memory);
}

std::string explain_chunks(const Jobs &jobs, const Runners &runners) {
  const Schedule schedule(jobs, host_device().threads());
  Chain chain;
  schedule.cut(0, chain);
  std::string line = text("staged {}in {} on {}: ", schedule.in_place ? "in place, since the tensors overlap, " : "",
                          counted(schedule.size(), "chunk"), counted(schedule.threads, "thread"));
  Type held = jobs[0].conversion.from.type;
  for (const auto &[runner, hop_jobs] : chain.hops) {
    const Job &job = hop_jobs[0];
    held = job.is_copy() ? held : job.conversion.to.type;
    line += text("{} on {}", runner->describe(job), name_of(runners.of(*runner)));
    if (job.dst.buffer)
      line += text(" -> {} -> ", name_of(chain.slots[job.dst.buffer - 1], held));
  }
  return line;
}

std::string explain(const Plan &plan, const Stage &stage, const Runners &runners) {
  const Jobs jobs(plan, stage);
  const Job job = jobs[0];
  std::string line = jobs.size() > 1 ? text("{} pairs, ", jobs.size()) : "";
  if (plan.jobs.place(stage.first, &Axis::dst).buffer)
    line += on_host(job.src.memory) && !on_host(job.dst.memory)
                ? "since the source is a broadcast, first its distinct elements cross, "
                : "staged, since the tensors overlap: first the source is copied, ";
  const Place &detached = addressable(job.dst.memory) ? job.src : job.dst;
  if (stage.may_map)
    line += text("{} is mapped if it agrees, and else ", detached.owner->info().name);
  if (needs_slices(job))
    return line + "staged, as a batch of its slices";
  if (!stage.runner)
    return line + explain_chunks(jobs, runners);
  const char *kind = plan.direct() ? "direct " : stage.runner == &host_device() ? "" : "staged ";
  return line + text("{}on {}: {}", kind, name_of(runners.of(*stage.runner)), stage.runner->describe(job));
}

std::string explain(const Plan &plan, const Transform &transform, const Runners &runners) {
  const Device &runner = runners.of(runner_of(transform));
  const char *kind = plan.direct() ? "direct " : &runner == &host_device() ? "" : "staged ";
  std::string line = text("{}on {}: {}", kind, name_of(runner),
                          std::visit([](const auto &rule) { return std::string(rule.name()); }, transform.rule));
  for (const size_t i : out_of_reach(transform, runner))
    line += text(", {} in chunks", transform.operands[i].name);
  return line;
}

} // namespace

bool logs() {
  // Racing readers store the same answer, where a guarded static could be forked half made.
  static constinit std::atomic<int> asked = -1;
  if (asked < 0) [[unlikely]] {
    const char *value = secure_getenv("DLFERRY_LOG");
    asked = value && *value && std::string_view(value) != "0";
  }
  return asked != 0;
}

std::string explain(const Plan &plan, const Runners &runners) {
  std::string line;
  host_device().with_hints(plan.hints, [&] {
    for (const Stage &stage : plan.stages)
      line += (line.empty() ? "" : "; then ") + explain(plan, stage, runners);
  });
  if (plan.aliasing != Plan::Aliasing::none)
    line += ", unless slices are both read and written, which are then staged";
  std::string last;
  for (const Transform &transform : plan.transforms)
    if (const std::string step = explain(plan, transform, runners); step != std::exchange(last, step))
      line += (line.empty() ? "" : "; then ") + step;
  return line.empty() ? "nothing to copy" : line;
}

void log(const Plan &plan, const Runners &runners) {
  if (logs()) [[unlikely]]
    std::fputs(text("dlferry: {}\n", explain(plan, runners)).c_str(), stderr);
}

} // namespace dlf
