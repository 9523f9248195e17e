#include "backends/host/box_plan.hpp"

#include "backends/host/grid.hpp"
#include "backends/host/loops.hpp"
#include "backends/host/pipeline.hpp"
#include "plan/merge.hpp"

#include <algorithm>
#include <cstdlib>

namespace dlf::host {
namespace {

// Converting a shorter run in place costs more than first joining it to its neighbours. Not tuned.
constexpr int64_t long_run = 256;

using Operand = int64_t Axis::*;
using Strides = SmallVector<int64_t, 8>;

Strides strides_of(const Nest &box, Operand operand) {
  Strides strides;
  for (const Axis &axis : box)
    strides.push_back(axis.*operand);
  return strides;
}

Loops loops_of(const Nest &box, const Strides &to, const Strides &from, int64_t element_bytes) {
  Loops loops;
  for (size_t i = 0; i < box.size(); i++)
    loops.push_back({box[i].extent, to[i] * element_bytes, from[i] * element_bytes});
  return loops;
}

// How many of the box's first elements lie `step` apart.
int64_t run_of(const Nest &box, const Strides &strides, int64_t step) {
  int64_t run = 1;
  for (size_t i = 0; i < box.size() && strides[i] == run * step; i++)
    run *= box[i].extent;
  return run;
}

Nest without_single_steps(const Nest &box) {
  Nest nest;
  for (const Axis &axis : box)
    if (axis.extent > 1)
      nest.push_back(axis);
  return nest.empty() ? Nest{{1, 1, 1, 0, 0}} : nest;
}

// Dense in the destination's order, but for a gap between a tile's rows where they would share a few sets of the cache.
Strides buffer_strides(const Nest &box, int64_t element_bytes) {
  const int64_t cell = box[0].src == 1 ? box[0].extent : 1;
  Strides strides;
  int64_t stride = 1;
  for (const Axis &axis : box) {
    if (std::abs(axis.src) == cell && cell * element_bytes < cache_line && axis.extent > 4 && stride >= shortest_run &&
        stride * element_bytes % (4 * cache_line) == 0)
      stride += cache_line / element_bytes;
    strides.push_back(stride);
    stride *= axis.extent;
  }
  return strides;
}

// Unpacks each element once, in ascending order. The box's source strides become those of the buffer.
void plan_unpack(BoxPlan &plan, Nest &box, int bits) {
  Loops loops;
  int64_t stride = 1;
  for (const size_t i : source_order(box)) {
    Axis &axis = box[i];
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

// Gaps shorter than a line count as part of a run.
void plan_lookahead(BoxPlan &plan, const Nest &box, int bits) {
  int64_t run_bits = bits, lowest = 0;
  Loops rest;
  for (const size_t i : source_order(box)) {
    const int64_t stride = std::abs(box[i].src) * bits, last = box[i].extent - 1;
    lowest += box[i].src < 0 ? -last * stride : 0;
    if (rest.empty() && stride <= run_bits + 8 * cache_line)
      run_bits += last * stride;
    else
      rest.push_back({box[i].extent, 0, stride / 8});
  }
  // Listing runs of less than a block would cost as much as reading them.
  if (!rest.empty() && run_bits < 8 * block_bytes)
    return;
  plan.source_run_bytes = (run_bits + 7) / 8;
  plan.source_runs.push_back({0, lowest >> 3});
  for (const Loop &loop : rest)
    extend(plan.source_runs, loop);
}

void plan_runs(BoxPlan &plan, const Nest &box, const Strides &buffer) {
  for (size_t i = 0; i < box.size(); i++) {
    const Axis &axis = box[i];
    plan.runs.push_back({axis.extent, plan.store || plan.pack ? buffer[i] : axis.dst, plan.load ? buffer[i] : axis.src,
                         plan.load_scale ? buffer[i] : axis.scale, plan.load_bias ? buffer[i] : axis.bias});
  }
  merge_axes<&Axis::dst, &Axis::src, &Axis::scale, &Axis::bias>(plan.runs);
}

} // namespace

BoxPlan::BoxPlan(const Job &job, const Nest &shape, const Pipeline &pipeline, bool streaming, bool looks_ahead) {
  const bool converts = !pipeline.stages.empty();
  const Element from = job.conversion.from, to = job.conversion.to;
  const int64_t from_bytes = unpacked_bytes(from.bits), to_bytes = unpacked_bytes(to.bits);
  Nest box = without_single_steps(shape);
  if (looks_ahead)
    plan_lookahead(*this, box, from.bits);
  if (from.packed())
    plan_unpack(*this, box, from.bits);

  const Strides dst = strides_of(box, &Axis::dst), src = strides_of(box, &Axis::src);
  const Strides buffer = buffer_strides(box, from_bytes);
  const int64_t enough = std::min(long_run, run_of(box, buffer, 1));
  buffer_elements = buffer.back() * box.back().extent;

  if (!converts && !to.packed()) {
    // One step serves, unless it would leave a large destination in the cache, or scatter a tile over it.
    store.emplace(loops_of(box, dst, src, to_bytes), to_bytes, streaming);
    const bool could_stream = streaming && run_of(box, dst, 1) * to_bytes >= shortest_stream;
    if (store->streams() || (!could_stream && (!store->turns() || std::ranges::equal(dst, buffer))))
      return;
  }
  if (converts ? run_of(box, src, 1) < enough : !std::ranges::equal(src, buffer) || !to.packed())
    load.emplace(loops_of(box, buffer, src, from_bytes), from_bytes, false);
  if (to.packed())
    pack.emplace(loops_of(box, buffer, dst, 1), to.bits);
  else if (streaming && pipeline.can_stream && run_of(box, dst, 1) >= long_run && enough == long_run)
    streams_runs = true;
  else if (!converts || streaming || run_of(box, dst, 1) < enough)
    store.emplace(loops_of(box, dst, buffer, to_bytes), to_bytes, streaming);
  if (!converts)
    return;

  for (const auto &[operand, load_factor] : {std::pair{&Axis::scale, &load_scale}, {&Axis::bias, &load_bias}}) {
    const Strides factor = strides_of(box, operand);
    if (run_of(box, factor, 0) < enough && run_of(box, factor, 1) < enough)
      load_factor->emplace(loops_of(box, buffer, factor, sizeof(float)), sizeof(float), false);
  }
  plan_runs(*this, box, buffer);
}

} // namespace dlf::host
