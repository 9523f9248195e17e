#include "backends/host/tiled_job.hpp"

#include "backends/host/caches.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

namespace dlf::host {
namespace {

constexpr int64_t factor_bytes = sizeof(float);
// Indexed slices of up to this size are prefetched in groups, one of which fills the first-level cache.
constexpr size_t slices_per_group = 32;
constexpr int64_t short_slice_bytes = 1024;

const std::byte *factor_at(const std::optional<Place> &place, int64_t index, const float &absent) {
  return place ? place->pointer() + index * factor_bytes : reinterpret_cast<const std::byte *>(&absent);
}

// The address of an element, or of the byte that holds its first bit.
std::byte *element_at(Place place, const Element &element, int64_t index) {
  place.offset_bits += index * element.bits;
  return place.pointer();
}

// Converts every run of a tile. The first of `runs` is the dense run, and the others are the loops around it.
void convert(const PassChain &chain, std::span<const Axis> runs, std::byte *out, const std::byte *in,
             const std::byte *scale, const std::byte *bias, bool non_temporal, Prefetcher &prefetcher) {
  const Axis &axis = runs.back();
  if (runs.size() == 1)
    return chain(out, in, axis.extent, {chain.rule, {scale, axis.scale != 0}, {bias, axis.bias != 0}, non_temporal},
                 prefetcher);
  for (int64_t i = 0; i < axis.extent; i++)
    convert(chain, runs.first(runs.size() - 1), out + i * axis.dst * unpacked_bytes(chain.rule.to.bits),
            in + i * axis.src * unpacked_bytes(chain.rule.from.bits), scale + i * axis.scale * factor_bytes,
            bias + i * axis.bias * factor_bytes, non_temporal, prefetcher);
}

Prefetch prefetch_for(const Job &job, bool non_temporal) {
  if (reads_from_memory(job, non_temporal) || job.indexed())
    return Prefetch::always;
  const bool is_large_copy = job.is_copy() && job.count() * job.conversion.from.bytes() > caches().second_level;
  return is_large_copy ? Prefetch::one_run : Prefetch::never;
}

} // namespace

TiledJob::TiledJob(const Job &job, const Simd &simd, bool non_temporal)
    : job_(job), simd_(simd), tiling_(job, non_temporal), chain_(simd.make_pass_chain(job.conversion, job.scaled())) {
  plans_.reserve(tiling_.shape_count());
  for (size_t shape = 0; shape < tiling_.shape_count(); shape++)
    plans_.emplace_back(job, tiling_.shape(shape), chain_, non_temporal,
                        tiling_.tile_count() > 1 ? prefetch_for(job, non_temporal) : Prefetch::never,
                        wide_blocks_for(*simd.layouts, job.count()));
}

std::string TiledJob::name() const {
  const TilePlan &plan = plans_[0];
  const std::optional<Reorder> &reorder = plan.load ? plan.load : plan.store;
  const Axis &first = job_.nest[0];
  const bool flat = job_.nest.size() == 1 && first.dst == 1 && first.src == 1;
  return std::string(flat ? "flat" : reorder ? reorder->name() : "rows") + " (" + simd_.name + ")";
}

TiledJob::Runner::Runner(const TiledJob &tiled) : tiled_(tiled), layouts_(*tiled.simd_.layouts) {
  const Conversion &conversion = tiled.job_.conversion;
  const std::array buffers{&unpacked_, &loaded_, &converted_, &scales_.values, &biases_.values, &scratch_};
  std::array<int64_t, buffers.size()> sizes{};
  for (const TilePlan &plan : tiled.plans_) {
    const std::array<int64_t, buffers.size()> element_bytes{
        plan.unpack ? 1 : 0, plan.load ? unpacked_bytes(conversion.from.bits) : 0,
        !plan.runs.empty() && (plan.store || plan.pack) ? unpacked_bytes(conversion.to.bits) : 0,
        plan.load_scale ? factor_bytes : 0, plan.load_bias ? factor_bytes : 0};
    for (size_t i = 0; i < sizes.size(); i++)
      sizes[i] = std::max(sizes[i], (element_bytes[i] * plan.buffer_elements + cache_line - 1) & -cache_line);
    sizes.back() = std::max(sizes.back(), plan.store ? plan.store->scratch_bytes() : 0);
  }
  const int64_t total = std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
  if (total == 0)
    return;
  memory_ = std::make_unique_for_overwrite<std::byte[]>(total + cache_line);
  std::byte *next = memory_.get() + -reinterpret_cast<uintptr_t>(memory_.get()) % cache_line;
  for (size_t i = 0; i < sizes.size(); i++)
    *buffers[i] = std::exchange(next, next + sizes[i]);
}

void TiledJob::Runner::run(int64_t first, int64_t last) {
  const Job &job = tiled_.job_;
  if (job.indexed() && tiled_.plans_[0].buffer_elements * job.conversion.from.bits <= 8 * short_slice_bytes)
    return run_short_slices(first, last);
  for (int64_t number = first; number < last; number++) {
    Prefetcher prefetcher;
    if (number + 1 < last)
      if (const std::optional<Tile> next = tiled_.tiling_.tile(number + 1))
        prefetcher = prefetcher_for(*next);
    if (const std::optional<Tile> tile = tiled_.tiling_.tile(number))
      run(*tile, prefetcher);
    // The hardware prefetcher follows a run by itself, but cannot guess where an index leads.
    if (job.indexed())
      prefetcher.prefetch_rest();
  }
}

// Moving one short slice takes too little time to hide the cache miss of the next. So a whole group of slices is
// prefetched first, and then moved.
void TiledJob::Runner::run_short_slices(int64_t first, int64_t last) {
  const Job &job = tiled_.job_;
  const Axis &row = job.nest[0];
  const bool flat = job.nest.size() == 2 && row.dst == 1 && row.src == 1 && job.is_copy();
  const int64_t flat_bytes = flat ? row.extent * job.conversion.to.bytes() : 0;
  while (first < last) {
    std::array<Tile, slices_per_group> tiles;
    size_t count = 0;
    for (; first < last && count < tiles.size(); first++)
      if (const std::optional<Tile> tile = tiled_.tiling_.tile(first)) {
        prefetcher_for(*tile).prefetch_rest();
        __builtin_prefetch(element_at(job.dst, job.conversion.to, tile->dst), 1);
        tiles[count++] = *tile;
      }
    Prefetcher no_prefetch;
    for (const Tile &tile : std::span(tiles).first(count)) {
      if (flat_bytes)
        std::memcpy(element_at(job.dst, job.conversion.to, tile.dst),
                    element_at(job.src, job.conversion.from, tile.src), flat_bytes);
      else
        run(tile, no_prefetch);
    }
  }
}

Prefetcher TiledJob::Runner::prefetcher_for(const Tile &tile) const {
  const TilePlan &plan = tiled_.plans_[tile.shape];
  return {element_at(tiled_.job_.src, tiled_.job_.conversion.from, tile.src), plan.source_runs, plan.source_run_bytes};
}

void TiledJob::Runner::run(const Tile &tile, Prefetcher &prefetcher) {
  const Job &job = tiled_.job_;
  const Element from = job.conversion.from, to = job.conversion.to;
  const TilePlan &plan = tiled_.plans_[tile.shape];
  std::byte *const dst = element_at(job.dst, to, tile.dst);
  const std::byte *data = element_at(job.src, from, tile.src);

  if (plan.unpack) {
    plan.unpack->unpack(layouts_, unpacked_, job.src.pointer(),
                        job.src.bit() + (tile.src + plan.lowest_source) * from.bits);
    data = unpacked_ + plan.unpack_start;
  }
  if (plan.load) {
    (*plan.load)(layouts_, loaded_, data, prefetcher);
    data = loaded_;
  }
  if (!plan.runs.empty()) {
    std::byte *const out = plan.store || plan.pack ? converted_ : dst;
    convert(tiled_.chain_, plan.runs, out, data,
            factors(factor_at(job.scale, tile.scale, no_scale), plan.load_scale, scales_),
            factors(factor_at(job.bias, tile.bias, no_bias), plan.load_bias, biases_), plan.converts_non_temporally,
            prefetcher);
    data = out;
  }
  if (plan.store)
    (*plan.store)(layouts_, dst, data, prefetcher, scratch_);
  if (plan.pack)
    plan.pack->pack(layouts_, data, job.dst.pointer(), job.dst.bit() + tile.dst * to.bits);
}

const std::byte *TiledJob::Runner::factors(const std::byte *source, const std::optional<Reorder> &load,
                                           FactorBuffer &buffer) const {
  if (!load)
    return source;
  if (buffer.source != source || buffer.load != &*load) {
    Prefetcher no_prefetch;
    (*load)(layouts_, buffer.values, source, no_prefetch);
    buffer = {buffer.values, source, &*load};
  }
  return buffer.values;
}

} // namespace dlf::host
