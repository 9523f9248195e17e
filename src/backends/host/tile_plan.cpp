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
// From this multiple on, a transpose that writes such rows is slower than one through a buffer.
constexpr int64_t evicting_stride = 4 * conflicting_stride;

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

// The same for a tile whose axes are in the source's order, and whose rows a transpose will read at once.
Strides source_buffer_strides(const Nest &tile, int64_t element_bytes) {
  Strides strides;
  int64_t stride = 1;
  for (const Axis &axis : tile) {
    if (axis.dst == 1 && stride * element_bytes % conflicting_stride == 0)
      stride += cache_line / element_bytes;
    strides.push_back(stride);
    stride *= axis.extent;
  }
  return strides;
}

Nest in_source_order(const Nest &tile) {
  Nest nest;
  for (const size_t i : source_order(tile))
    nest.push_back(tile[i]);
  return nest;
}

// Whether a transpose can write its rows straight into the destination, without their evicting each other.
bool rows_fit_cache(const Nest &tile, int64_t element_bytes) {
  const auto conflicts = [&](const Axis &axis) {
    return axis.extent > few_rows && axis.dst * element_bytes % evicting_stride == 0;
  };
  return std::ranges::none_of(tile, conflicts);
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
void plan_prefetch(TilePlan &plan, const Nest &tile, int bits, Prefetch prefetch) {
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
  if (!rest.empty() && (prefetch == Prefetch::one_run || run_bits < 8 * block_bytes))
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

// Factors need a buffer unless they are constant, or dense, along the runs of the conversion.
void plan_factors(TilePlan &plan, const Nest &tile, const Strides &buffer, int64_t long_enough) {
  for (const auto &[operand, load] : {std::pair{&Axis::scale, &plan.load_scale}, {&Axis::bias, &plan.load_bias}}) {
    const Strides factor = strides_of(tile, operand);
    if (run_length(tile, factor, 0) < long_enough && run_length(tile, factor, 1) < long_enough)
      load->emplace(loops_of(tile, buffer, factor, sizeof(float)), sizeof(float), false, 0);
  }
}

// Tries to copy straight from the source to the destination. A buffer is better if it allows non-temporal stores, or if
// a transpose would write rows that compete for the cache.
bool plan_direct_copy(TilePlan &plan, const Nest &tile, const Strides &buffer, int64_t bytes, bool non_temporal) {
  const Strides dst = strides_of(tile, &Axis::dst);
  const Reorder &store = plan.store.emplace(loops_of(tile, dst, strides_of(tile, &Axis::src), bytes), bytes,
                                            non_temporal, plan.wide_blocks);
  if (store.is_non_temporal())
    return true;
  if (non_temporal && run_length(tile, dst, 1) * bytes >= min_non_temporal_bytes)
    return false;
  return !store.transposes() || std::ranges::equal(dst, buffer) || (!non_temporal && rows_fit_cache(tile, bytes));
}

// For a tile that `converts_before_transposing`: the conversion reads the source where it lies, and fills a buffer that
// keeps its order. The store then transposes that.
void plan_conversion_first(TilePlan &plan, const Nest &tile, int64_t to_bytes, bool non_temporal) {
  const Nest by_source = in_source_order(tile);
  const Strides buffer = source_buffer_strides(by_source, to_bytes);
  plan.buffer_elements = buffer.back() * by_source.back().extent;
  Loops loops = loops_of(by_source, strides_of(by_source, &Axis::dst), buffer, to_bytes);
  std::ranges::sort(loops, {}, &Loop::to);
  plan.store.emplace(loops, to_bytes, non_temporal, plan.wide_blocks);
  plan_factors(plan, by_source, buffer, std::min(long_run, run_length(by_source, buffer, 1)));
  plan_runs(plan, by_source, buffer);
}

} // namespace

TilePlan::TilePlan(const Job &job, const Nest &shape, const PassChain &chain, bool non_temporal, Prefetch prefetch,
                   int64_t wide_blocks)
    : wide_blocks(wide_blocks) {
  const bool converts = !chain.passes.empty();
  const Element from = job.conversion.from, to = job.conversion.to;
  const int64_t from_bytes = unpacked_bytes(from.bits), to_bytes = unpacked_bytes(to.bits);
  Nest tile = without_single_steps(shape);
  if (prefetch != Prefetch::never)
    plan_prefetch(*this, tile, from.bits, prefetch);
  if (converts_before_transposing(job.conversion, tile)) {
    plan_conversion_first(*this, tile, to_bytes, non_temporal);
    return;
  }
  if (from.packed())
    plan_unpack(*this, tile, from.bits);

  const Strides buffer = buffer_strides(tile, from_bytes);
  buffer_elements = buffer.back() * tile.back().extent;
  if (!converts && !to.packed() && plan_direct_copy(*this, tile, buffer, to_bytes, non_temporal))
    return;

  // A conversion uses a tensor where it lies if its runs are long, or no shorter than a buffer's would be.
  const Strides dst = strides_of(tile, &Axis::dst), src = strides_of(tile, &Axis::src);
  const int64_t buffer_run = run_length(tile, buffer, 1), long_enough = std::min(long_run, buffer_run);
  const bool packs_from_source = !converts && to.packed() && std::ranges::equal(src, buffer);
  const bool converts_from_source = converts && run_length(tile, src, 1) >= long_enough;
  if (!packs_from_source && !converts_from_source)
    load.emplace(loops_of(tile, buffer, src, from_bytes), from_bytes, false, wide_blocks);

  // Of the conversions, only a fused pass can make non-temporal stores, and only long runs repay them.
  const bool can_skip_store = non_temporal ? chain.is_fused && buffer_run >= long_run : converts;
  if (to.packed())
    pack.emplace(loops_of(tile, buffer, dst, 1), to.bits);
  else if (can_skip_store && run_length(tile, dst, 1) >= long_enough)
    converts_non_temporally = non_temporal;
  else
    store.emplace(loops_of(tile, dst, buffer, to_bytes), to_bytes, non_temporal, wide_blocks);

  if (converts) {
    plan_factors(*this, tile, buffer, long_enough);
    plan_runs(*this, tile, buffer);
  }
}

} // namespace dlf::host
