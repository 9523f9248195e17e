#include "backends/host/transform_tiles.hpp"

#include "backends/host/default_floats.hpp"
#include "backends/host/layouts.hpp"
#include "backends/host/ranges.hpp"
#include "backends/host/run.hpp"
#include "backends/host/threads.hpp"

namespace dlf::host {

void TransformTile::start(const Region &box) {
  region = box;
  used_ = 0;
}

bool TransformTile::is_unpicked(const Operand &operand) const {
  return !(operand.picked == Operand::Picked::by_dst_index && dst_index) &&
         !(operand.picked == Operand::Picked::by_src_index && src_index);
}

Operand TransformTile::room_for(const Operand &operand, Element element, bool planar) {
  const int64_t bytes = window_count(operand, region) * element.bits / 8 + 2 * cache_line;
  if (used_ == buffers_.size())
    buffers_.emplace_back();
  Buffer &buffer = buffers_[used_++];
  // Cleared, since the slices that an index skips are never gathered, and kernels read them all the same.
  if (buffer.bytes < bytes)
    buffer = {std::make_unique<std::byte[]>(bytes), bytes};
  const auto start = reinterpret_cast<uintptr_t>(buffer.memory.get());
  return in_buffer(operand, region, {.base = start + -start % cache_line}, element, planar);
}

Operand TransformTile::gather(const Operand &operand, Element element, bool planar) {
  Operand buffer = room_for(operand, element, planar);
  run_here(copy_window(*this, buffer, operand), false);
  return buffer;
}

void TransformTile::scatter(const Operand &operand, const Operand &buffer) const {
  run_here(copy_window(*this, operand, buffer), false);
}

void for_each_tile(const Transform &transform, int64_t capacity, int threads, FunctionRef<void(TransformTile &)> run) {
  const Regions regions(transform, capacity);
  threads = regions.share_bytes() ? 1 : static_cast<int>(std::min<int64_t>({threads, max_threads, regions.size()}));
  // Any tile is worth stealing.
  Ranges ranges(regions.size(), 1, threads, int64_t{1} << 60);
  const auto work = [&] {
    const DefaultFloats floats;
    TransformTile tile(transform);
    ranges.take_each([&](int64_t first, int64_t last) {
      for (int64_t number = first; number < last; number++) {
        tile.start(regions[number]);
        run(tile);
      }
    });
  };
  threads > 1 ? share(threads, work) : work();
}

} // namespace dlf::host
