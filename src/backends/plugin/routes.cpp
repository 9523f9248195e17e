// The part of a plugin's context that planning asks: which jobs it takes, and how it cuts the others.
//
// For example, float32 goes from the host to every third element of a buffer. If the plugin runs jobs, the route is
//
//   source --write--> slot on the device --run_job--> destination
//
// and otherwise each element is a row of `write_rows`.
#include "backends/plugin/context.hpp"

#include "backends/plugin/strided_job.hpp"
#include "core/error.hpp"
#include "plan/chunks.hpp"
#include "plan/mirror.hpp"

namespace dlf::plugin {
namespace {

// Below this, one call to read or write beats two to map and unmap: on PoCL, mapping 4 MiB reached 0.7 of it.
constexpr int64_t least_mapped_bytes = 8 << 20;

// A job that has been cut through a dense slot, which lies where one of its sides does and has that side's order.
struct Packing {
  Packing(const Job &job, Side side) : rest(job) {
    const Place &own = place_of(job, side);
    const Place slot{.owner = own.owner, .memory = own.memory};
    rest.in_place = InPlace::no;
    if (side == &Axis::dst) {
      hop = rest;
      rest = split(hop, order_of(job, side), slot, true);
    } else if (job.indexed()) {
      hop = split(rest, order_of(job, side), slot, false);
    } else {
      hop = snapshot(rest, side, slot);
      normalise(rest);
    }
    bytes = (extent_of(hop, opposite(side)).end + 7) / 8;
  }

  Job hop;  // packs the source into the slot, or unpacks the slot into the destination
  Job rest; // the job, with the slot in place of that side
  int64_t bytes;
};

bool is_indexed(const Job &job, Side side) { return (side == &Axis::dst ? job.dst_index : job.src_index).has_value(); }

} // namespace

bool Context::copies(const Job &job) const {
  return table_.copy && owns(job.dst) && owns(job.src) && job.in_place == InPlace::no && job.flat_bytes() > 0;
}

bool Context::runs(const Job &job) const {
  if (!table_.run_job || !owns(job.dst) || !owns(job.src) || !StridedJob::can_express(job))
    return false;
  require_not_forked();
  const StridedJob strided(job);
  std::unique_lock turn(turns_, std::defer_lock);
  if (!(table_.flags & DLF_PLUGIN_THREAD_SAFE))
    turn.lock();
  return table_.accepts_job(device_.get(), &strided.outline()) != 0;
}

bool Context::relays(const Job &job) const {
  if (!table_.run_job || !owns(job.dst) || !owns(job.src) || !job.is_copy())
    return false;
  const Packing packing(job, &Axis::src);
  return runs(packing.hop) && runs(packing.rest);
}

Acceptance Context::accepts(const Job &job) const {
  if (copies(job) || runs(job))
    return table_.record ? Acceptance::queues : Acceptance::runs;
  const bool crosses = (owns(job.dst) && on_host(job.src.memory)) || (owns(job.src) && on_host(job.dst.memory));
  return crosses && job.flat_bytes() ? Acceptance::runs : Acceptance::declines;
}

Detached Context::detach(Job &job, Side side) const {
  const Job whole = job;
  // A mirror cannot follow an index, so such a job runs only if the plugin has said that it can.
  const bool must_pack = (table_.run_job && is_indexed(job, side)) || (side == &Axis::src && relays(job));
  Mirrored mirrored = must_pack ? Mirrored{} : mirror(job, side);
  if (table_.run_job) {
    const Packing packing(whole, side);
    // A side without gaps crosses as it is.
    const bool has_gaps = !must_pack && (!mirrored.hop.flat_bytes() || mirrored.bytes > packing.bytes);
    if (must_pack || (has_gaps && runs(packing.hop))) {
      job = packing.rest;
      return {packing.hop, memory(), packing.bytes};
    }
  }
  // As bytes, what the jobs of a chunk have in one slot crosses in one call.
  if (Job &hop = mirrored.hop; const int64_t bytes = hop.flat_bytes())
    hop = {hop.dst, hop.src, copying(element_of(Type::uint8)), {{bytes, 1, 1, 0, 0}}};
  return {mirrored.hop, Memory::pageable, mirrored.bytes};
}

bool Context::may_map(const Job &job, Side side) const {
  const Place &own = place_of(job, side), &other = place_of(job, opposite(side));
  // Runtimes do not let a buffer be read while it is mapped for writing.
  const bool within_one_buffer = other.owner == this && (other.base == own.base || job.in_place != InPlace::no);
  const int64_t flat = on_host(other.memory) ? job.flat_bytes() : 0;
  return table_.map && !within_one_buffer && (flat == 0 || flat >= least_mapped_bytes) && !copies(job) && !runs(job) &&
         !relays(job);
}

bool Context::may_alias(const Job &job) {
  return !copies(job) && !runs(job) && !(allocated_from(job.dst.base) && allocated_from(job.src.base));
}

std::string Context::describe(const Job &job) const {
  if (owns(job.dst) && owns(job.src))
    return text("{} copy by the plugin", job.indexed() ? "indexed" : job.flat_bytes() ? "flat" : "strided");
  return text("{} in {}", on_host(job.dst.memory) ? "read" : "written", job.flat_bytes() ? "one run" : "runs");
}

} // namespace dlf::plugin
