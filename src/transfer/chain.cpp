#include "transfer/chain.hpp"

#include "plan/chunks.hpp"

namespace dlf {
namespace {

// Each job starts in its slot at a multiple of the kernels' widest access.
constexpr int64_t slot_alignment = 16;

int64_t aligned(int64_t bytes) { return (bytes + slot_alignment - 1) / slot_alignment * slot_alignment; }

int64_t bytes_of(int64_t count, Element element) {
  return count / 8 * element.bits + (count % 8 * element.bits + 7) / 8;
}

// The device that works on this memory.
Device &device_of(const Place &place) { return on_host(place.memory) ? host_device() : *place.owner; }

Acceptor acceptor_of(const Job &job) {
  // The writer is asked first, unless the source is memory that its own context reaches best.
  const bool reader_first = !addressable(job.src.memory);
  for (const Place *place : {reader_first ? &job.src : &job.dst, reader_first ? &job.dst : &job.src}) {
    Device &device = device_of(*place);
    if (const Acceptance how = device.accepts(job); how != Acceptance::declines)
      return {&device, how};
  }
  return {};
}

// Each copy between two GPUs is a call to the driver, so the small ones of a batch are gathered in one slot first.
bool joins_two_gpus(const Job &job) {
  return on_gpu(job.dst.memory) && on_gpu(job.src.memory) && !job.dst.owner->shares_memory_with(*job.src.owner);
}

// Whether the reader converts a job that crosses a link, or else the writer.
bool reader_converts(const Job &job, const Device &reader, const Device &writer) {
  for (const std::optional<Place> &factor : {job.scale, job.bias})
    if (factor && !on_host(factor->memory))
      return reader.shares_memory_with(*factor->owner);
  if (job.scaled() && reader.reaches_factors(job) != writer.reaches_factors(job))
    return reader.reaches_factors(job);
  // The narrower type crosses the link. Between equals, a GPU does the work.
  const Conversion &conversion = job.conversion;
  return conversion.to.bits == conversion.from.bits ? on_gpu(job.src.memory)
                                                    : conversion.to.bits < conversion.from.bits;
}

// Where a chunk lies while it waits on one side of a link.
Memory memory_at(const Place &side, const Device &other_side) {
  return on_host(side.memory) ? other_side.staging_memory() : Memory::device;
}

// For each half of the job, were it cut through a slot beside one side: whether that side's device would take it.
struct Halves {
  bool first, second;
};

Halves halves_accepted_at(Job job, Side side) {
  const Place slot{.owner = place_of(job, side).owner, .memory = place_of(job, side).memory};
  const Job first = split(job, order_of(job, side), slot, side == &Axis::dst);
  return {slot.owner->accepts(first) != Acceptance::declines, slot.owner->accepts(job) != Acceptance::declines};
}

} // namespace

bool needs_slices(const Job &job) {
  if (!job.indexed() || (addressable(job.dst.memory) && addressable(job.src.memory)) || acceptor_of(job).device)
    return false;
  return in_array(job.dst.memory) || in_array(job.src.memory) ||
         (on_plugin(job.src.memory) && !halves_accepted_at(job, &Axis::src).first) ||
         (on_plugin(job.dst.memory) && !halves_accepted_at(job, &Axis::dst).second);
}

Place place_for_saving(const Job &job) {
  if (on_gpu(job.src.memory))
    return {.owner = job.src.owner, .memory = Memory::device};
  if (on_plugin(job.src.memory) && on_plugin(job.dst.memory))
    if (const Halves halves = halves_accepted_at(job, &Axis::src); halves.first && halves.second)
      return {.owner = job.src.owner, .memory = job.src.memory};
  return {.owner = &host_device()};
}

Acceptor sole_runner(const Job &job, bool in_batch) {
  const Acceptor acceptor = in_batch && joins_two_gpus(job) ? Acceptor{} : acceptor_of(job);
  return acceptor.device && job.scaled() && !acceptor.device->reaches_factors(job) ? Acceptor{} : acceptor;
}

Side chunk_side(const Job &job) {
  // An array is copied in boxes, and a plugin's memory in runs.
  for (const auto is_picky : {in_array, on_plugin})
    for (const Side side : {&Axis::dst, &Axis::src})
      if (is_picky(place_of(job, side).memory))
        return side;
  // Slots keep the host's order, since a GPU transposes much faster.
  return on_gpu(job.src.memory) ? &Axis::dst : &Axis::src;
}

void Chain::start(size_t jobs) {
  hops.clear();
  slots.clear();
  jobs_ = jobs;
}

void Chain::add(Job job, bool in_batch) {
  next_hop_ = next_slot_ = 0;
  overlaps_ = job.in_place != InPlace::no;
  if (in_batch && joins_two_gpus(job))
    cut(job);
  else
    route(job);
}

void Chain::route(Job &job) {
  if (Device *runner = acceptor_of(job).device)
    add_hop(*runner, job);
  else
    cut(job);
}

void Chain::cut(Job &job) {
  if (!addressable(job.src.memory))
    return cut_at_detached(job, &Axis::src);
  if (!addressable(job.dst.memory))
    return cut_at_detached(job, &Axis::dst);
  if (job.in_place == InPlace::no)
    return cut_at_link(job);
  // One device reaches both sides, and only needs to read the chunk before it writes it.
  const Memory memory = on_host(job.src.memory) ? Memory::pageable : Memory::device;
  const Place slot = room_in_slot(device_of(job.src), memory, bytes_of(job.count(), job.conversion.to));
  Job read = split(job, order_of(job, &Axis::dst), slot, true);
  route(read);
  route(job);
}

// The owner of memory that is not addressable moves it to or from a slot, which takes its place in the job.
void Chain::cut_at_detached(Job &job, Side side) {
  Device &owner = *place_of(job, side).owner;
  auto [hop, memory, bytes, fill] = owner.detach(job, side);
  const Place slot = room_in_slot(on_host(memory) ? host_device() : owner, memory, bytes, fill);
  for (Place *place : {&place_of(job, side), &place_of(hop, opposite(side))}) {
    const int64_t offset_bits = place->offset_bits;
    *place = slot;
    place->offset_bits += offset_bits;
  }
  if (side == &Axis::dst)
    route(job);
  add_hop(owner, hop);
  if (side == &Axis::src)
    route(job);
}

// The reader copies the chunk into a dense slot, that crosses to a slot of the writer's, and the writer copies it out.
void Chain::cut_at_link(Job &job) {
  Device &reader = device_of(job.src), &writer = device_of(job.dst);
  const bool converts_first = reader_converts(job, reader, writer);
  const int64_t bytes = bytes_of(job.count(), converts_first ? job.conversion.to : job.conversion.from);
  // Pinned memory belongs to the GPU that it is pinned for.
  const Place near = room_in_slot(on_host(job.src.memory) ? writer : reader, memory_at(job.src, writer), bytes);
  const Place far = room_in_slot(on_host(job.dst.memory) ? reader : writer, memory_at(job.dst, reader), bytes);
  Job to_slot = split(job, order_of(job, chunk_side(job)), near, converts_first);
  Job cross{far, near, copying(element_of(Type::uint8)), {{bytes, 1, 1, 0, 0}}};
  job.src = far;
  route(to_slot);
  route(cross);
  route(job);
}

void Chain::add_hop(Device &runner, Job &job) {
  if (job.scaled() && !runner.reaches_factors(job)) {
    for (const auto &[factor, side] : {std::pair{&job.scale, &Axis::scale}, {&job.bias, &Axis::bias}}) {
      if (*factor && (*factor)->memory == Memory::pageable) {
        Job upload = snapshot(job, side, room_in_slot(runner, Memory::device, snapshot_bits(job, side) / 8));
        route(upload);
      }
    }
    normalise(job);
  }

  if (next_hop_ == hops.size())
    hops.emplace_back(&runner).jobs.reserve(jobs_);
  std::vector<Job> &jobs = hops[next_hop_++].jobs;
  // What the jobs of a chunk have in one slot crosses to the next as one copy.
  if (Job *last = jobs.empty() ? nullptr : &jobs.back();
      last && job.dst.buffer && job.src.buffer && job.flat_bytes() && job.conversion == last->conversion &&
      job.conversion.to.bits == 8 && job.dst.offset_bits == last->dst.offset_bits + aligned(last->flat_bytes()) * 8 &&
      job.src.offset_bits == last->src.offset_bits + aligned(last->flat_bytes()) * 8)
    last->nest[0].extent = aligned(last->flat_bytes()) + job.flat_bytes();
  else
    jobs.push_back(job);
}

Place Chain::room_in_slot(Device &owner, Memory memory, int64_t bytes, std::optional<uint32_t> fill) {
  if (next_slot_ == slots.size())
    slots.push_back({&owner, memory, 0, fill});
  const int64_t start = slots[next_slot_].bytes;
  slots[next_slot_++].bytes += aligned(bytes);
  return {.owner = &owner, .offset_bits = start * 8, .memory = memory, .buffer = static_cast<uint16_t>(next_slot_)};
}

void Chain::shorten() {
  for (size_t i = 0; i + 1 < hops.size();) {
    const Job &first = hops[i].jobs[0], &second = hops[i + 1].jobs[0];
    const int64_t bytes = first.flat_bytes();
    const Job joined{second.dst, first.src, copying(element_of(Type::uint8)), {{bytes, 1, 1, 0, 0}}};
    const bool joins = bytes > 0 && bytes == second.flat_bytes() && first.dst.buffer && first.dst == second.src &&
                       !in_array(joined.dst.memory) && !in_array(joined.src.memory) &&
                       (!overlaps_ || joined.dst.buffer || joined.src.buffer);
    Device *runner = joins ? acceptor_of(joined).device : nullptr;
    if (!runner) {
      i++;
      continue;
    }
    slots[first.dst.buffer - 1].bytes = 0;
    hops[i].runner = runner;
    hops[i].jobs[0] = joined;
    hops.erase(hops.begin() + i + 1);
  }
}

int64_t Chain::largest_slot() const { return slots.empty() ? 0 : std::ranges::max(slots, {}, &Slot::bytes).bytes; }

} // namespace dlf
