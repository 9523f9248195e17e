#include "transfer/transforms.hpp"

#include "core/cleanup.hpp"
#include "plan/overlap.hpp"
#include "transfer/ordering.hpp"

#include <atomic>

namespace dlf {
namespace {

// Each thread takes a chunk through all its steps in turn, so it is the threads that make computing overlap copying.
// Together they hold at most this many slots. A GPU needs only enough threads to keep it and the link busy.
constexpr int most_slots = 8, most_threads_for_gpu = 3;
// Below this, the calls to a driver cost more than another thread gains.
constexpr int64_t least_chunk_bytes = 256 << 10, least_chunks_per_thread = 4;

int64_t bytes_of(const Operand &operand, const Region &region) {
  return (std::min(window_count(operand, region), int64_t{1} << 55) * operand.element.bits + 7) / 8;
}

std::unique_ptr<Block> take_slot(Device &runner, const Operand &operand, int64_t bytes, Place &place) {
  Device &owner = *operand.place.owner;
  if (&runner != &host_device())
    place = {.owner = &runner.home(), .memory = Memory::device};
  else if (owner.staging_memory() == Memory::pinned)
    place = {.owner = &owner, .memory = Memory::pinned};
  else
    place = {.owner = &runner};
  std::unique_ptr<Block> slot = place.owner->take_slot(place.memory, bytes);
  place.base = slot->place.base;
  return slot;
}

// A runner may read an element again after it has written the result for it.
bool is_overwritten(const Transform &transform, const Operand &operand) {
  return !operand.written && !operand.place.buffer &&
         std::ranges::any_of(transform.operands, [&](const Operand &other) {
           return other.present() && other.written && !other.place.buffer && in_one_space(other.place, operand.place) &&
                  position_of(other.place) == position_of(operand.place);
         });
}

void run_on(Device &runner, const Transform &transform, bool alone) {
  Ordering().run(runner, false, [&](Queue &queue, const Stream & /*stream*/, bool /*capturing*/) {
    alone ? queue.transform({&transform, 1}) : queue.transform_chunk(transform);
  });
}

} // namespace

Device &runner_of(const Transform &transform) {
  const Place &home = transform.operands[transform.home].place;
  return on_gpu(home.memory) || in_array(home.memory) ? *home.owner : host_device();
}

SmallVector<size_t, 8> out_of_reach(const Transform &transform, const Device &runner) {
  SmallVector<size_t, 8> numbers;
  for (size_t i = 0; i < transform.operands.size(); i++)
    if (const Operand &operand = transform.operands[i];
        operand.present() && (!runner.reaches(transform, operand) || is_overwritten(transform, operand)))
      numbers.push_back(i);
  return numbers;
}

void run_transform(const Transform &transform, const Runners &runners, FunctionRef<void(const Job &)> copy) {
  Device &runner = runners.of(runner_of(transform));
  const SmallVector<size_t, 8> staged = out_of_reach(transform, runner);
  if (staged.empty())
    return run_on(runner, transform, true);

  int64_t largest = 0;
  for (const size_t i : staged)
    largest = std::max(largest, bytes_of(transform.operands[i], transform.region));
  int threads = std::min({host_device().threads(), std::max(most_slots / static_cast<int>(staged.size()), 1),
                          &runner == &host_device() ? most_slots : most_threads_for_gpu});
  if (std::ranges::any_of(staged, [&](size_t i) { return transform.operands[i].place.owner->needs_calling_thread(); }))
    threads = 1;
  // A window also has margins, and rounds up to whole blocks, for which an eighth of a slot is left.
  const int64_t chunk_bytes =
      std::clamp(largest / (least_chunks_per_thread * threads), least_chunk_bytes, slot_bytes / 8 * 7);
  const int64_t chunks = (largest + chunk_bytes - 1) / chunk_bytes;
  const Regions regions(transform, (transform.count() + chunks - 1) / chunks);
  threads = regions.share_bytes() ? 1 : static_cast<int>(std::min<int64_t>(threads, regions.size()));

  std::atomic<int64_t> next;
  const auto run_chunks = [&] {
    Transform chunk = transform;
    for (int64_t number = next++; number < regions.size(); number = next++) {
      chunk.region = regions[number];
      std::vector<std::unique_ptr<Block>> slots;
      for (const size_t i : staged) {
        const Operand &whole = transform.operands[i];
        Place place;
        slots.push_back(take_slot(runner, whole, bytes_of(whole, chunk.region), place));
        chunk.operands[i] = in_buffer(whole, chunk.region, place, whole.element);
        if (!whole.written)
          copy(copy_window(chunk, chunk.operands[i], whole));
      }
      run_on(runner, chunk, threads == 1);
      for (const size_t i : staged)
        if (transform.operands[i].written)
          copy(copy_window(chunk, transform.operands[i], chunk.operands[i]));
    }
  };
  host_device().share(threads, [&] { on_failure(run_chunks, [&] { next = regions.size(); }); });
}

} // namespace dlf
