#include "backends/host/tile_plan.hpp"

#include "backends/host/loops.hpp"
#include "backends/host/pass_chain.hpp"
#include "backends/host/tiling.hpp"
#include "plan/merge.hpp"

#include <algorithm>
#include <cstdlib>

namespace dlf::host {
namespace {

// In elements. Converting a shorter run where it lies costs more than first joining it to its neighbours in a buffer.
// Not tuned.
constexpr int64_t long_run = 256;
// Rows that lie a multiple of this many bytes apart use at most a quarter of the cache's sets, and so evict each other
// if there are more than a few.
constexpr int64_t conflicting_stride = 4 * cache_line, few_rows = 4;

using Operand = int64_t Axis::*;
using Strides = SmallVector<int64_t, 8>;

Strides strides_of(const Nest &tile, Operand operand) {
  Strides strides;
  for (const Axis &axis : tile)
    strides.push_back(axis.*operand);
  return strides;
}

Loops loops_of(const Nest &tile, const Strides &to, const Strides &from, int64_t element_bytes) {
  Loops loops;
  for (size_t i = 0; i < tile.size(); i++)
    loops.push_back({tile[i].extent, to[i] * element_bytes, from[i] * element_bytes});
  return loops;
}

// The length of the tile's first run: how many elements, in the destination's order, follow one another at a distance
// of `step`. A step of 1 finds a dense run, and a step of 0 a repeated value.
int64_t run_length(const Nest &tile, const Strides &strides, int64_t step) {
  int64_t run = 1;
  for (size_t i = 0; i < tile.size() && strides[i] == run * step; i++)
    run *= tile[i].extent;
  return run;
}

Nest without_single_steps(const Nest &tile) {
  Nest nest;
  for (const Axis &axis : tile)
    if (axis.extent > 1)
      nest.push_back(axis);
  return nest.empty() ? Nest{{1, 1, 1, 0, 0}} : nest;
}

// The layout of a tile in a buffer: dense, and in the destination's order. But the rows that a transpose writes at once
// are padded by a cache line if their stride would make them conflict.
Strides buffer_strides(const Nest &tile, int64_t element_bytes) {
  const int64_t cell = tile[0].src == 1 ? tile[0].extent : 1;
  Strides strides;
  int64_t stride = 1;
  for (const Axis &axis : tile) {
    if (std::abs(axis.src) == cell && cell * element_bytes < cache_line && axis.extent > few_rows &&
        stride >= min_run && stride * element_bytes % conflicting_stride == 0)
      stride += cache_line / element_bytes;
    strides.push_back(stride);
    stride *= axis.extent;
  }
  return strides;
}

// Unpacks each element once, in ascending order. The tile's source strides become those of the unpacked buffer.
void plan_unpack(TilePlan &plan, Nest &tile, int bits) {
  Loops loops;
  int64_t stride = 1;
  for (const size_t i : source_order(tile)) {
    Axis &axis = tile[i];
    const int64_t direction = axis.src < 0 ? -1 : 1;
    loops.push_back({axis.extent, stride, axis.src * direction});
    if (direction < 0) {
      plan.unpack_start += (axis.extent - 1) * stride;
      plan.lowest_source += (axis.extent - 1) * axis.src;
    }
    axis.src = stride * direction;
    stride *= axis.extent;
  }
  plan.unpack.emplace(loops, bits);
}

// Lists the runs of bytes that a tile reads. A gap shorter than a cache line counts as part of a run.
void plan_prefetch(TilePlan &plan, const Nest &tile, int bits) {
  int64_t run_bits = bits, lowest = 0;
  Loops rest;
  for (const size_t i : source_order(tile)) {
    const int64_t stride = std::abs(tile[i].src) * bits, last = tile[i].extent - 1;
    lowest += tile[i].src < 0 ? -last * stride : 0;
    if (rest.empty() && stride <= run_bits + 8 * cache_line)
      run_bits += last * stride;
    else
      rest.push_back({tile[i].extent, 0, stride / 8});
  }
  // Listing runs of less than 16 bytes would cost as much as reading them.
  if (!rest.empty() && run_bits < 8 * block_bytes)
    return;
  plan.source_run_bytes = (run_bits + 7) / 8;
  plan.source_runs.push_back({0, lowest >> 3});
  for (const Loop &loop : rest)
    extend(plan.source_runs, loop);
}

// A step before or after the conversion makes it use that step's buffer in place of the tensor.
void plan_runs(TilePlan &plan, const Nest &tile, const Strides &buffer) {
  for (size_t i = 0; i < tile.size(); i++) {
    const Axis &axis = tile[i];
    plan.runs.push_back({axis.extent, plan.store || plan.pack ? buffer[i] : axis.dst, plan.load ? buffer[i] : axis.src,
                         plan.load_scale ? buffer[i] : axis.scale, plan.load_bias ? buffer[i] : axis.bias});
  }
  merge_axes<&Axis::dst, &Axis::src, &Axis::scale, &Axis::bias>(plan.runs);
}

} // namespace

TilePlan::TilePlan(const Job &job, const Nest &shape, const PassChain &chain, bool non_temporal, bool prefetches) {
  const bool converts = !chain.passes.empty();
  const Element from = job.conversion.from, to = job.conversion.to;
  const int64_t from_bytes = unpacked_bytes(from.bits), to_bytes = unpacked_bytes(to.bits);
  Nest tile = without_single_steps(shape);
  if (prefetches)
    plan_prefetch(*this, tile, from.bits);
  if (from.packed())
    plan_unpack(*this, tile, from.bits);

  const Strides dst = strides_of(tile, &Axis::dst), src = strides_of(tile, &Axis::src);
  const Strides buffer = buffer_strides(tile, from_bytes);
  // A tensor whose runs are this long needs no buffer: they are long, or a buffer would make them no longer.
  const int64_t long_enough = std::min(long_run, run_length(tile, buffer, 1));
  buffer_elements = buffer.back() * tile.back().extent;

  if (!converts && !to.packed()) {
    // A copy can go straight from the source to the destination. It goes through a buffer all the same if that allows
    // non-temporal stores, or if a transpose would write scattered rows of the destination at once.
    store.emplace(loops_of(tile, dst, src, to_bytes), to_bytes, non_temporal);
    const bool could_be_non_temporal = non_temporal && run_length(tile, dst, 1) * to_bytes >= min_non_temporal_bytes;
    if (store->is_non_temporal() ||
        (!could_be_non_temporal && (!store->transposes() || std::ranges::equal(dst, buffer))))
      return;
  }
  if (converts ? run_length(tile, src, 1) < long_enough : !std::ranges::equal(src, buffer) || !to.packed())
    load.emplace(loops_of(tile, buffer, src, from_bytes), from_bytes, false);
  if (to.packed())
    pack.emplace(loops_of(tile, buffer, dst, 1), to.bits);
  else if (non_temporal && chain.is_fused && run_length(tile, dst, 1) >= long_run && long_enough == long_run)
    converts_non_temporally = true;
  else if (!converts || non_temporal || run_length(tile, dst, 1) < long_enough)
    store.emplace(loops_of(tile, dst, buffer, to_bytes), to_bytes, non_temporal);
  if (!converts)
    return;

  for (const auto &[operand, load_factor] : {std::pair{&Axis::scale, &load_scale}, {&Axis::bias, &load_bias}}) {
    const Strides factor = strides_of(tile, operand);
    if (run_length(tile, factor, 0) < long_enough && run_length(tile, factor, 1) < long_enough)
      load_factor->emplace(loops_of(tile, buffer, factor, sizeof(float)), sizeof(float), false);
  }
  plan_runs(*this, tile, buffer);
}

} // namespace dlf::host
