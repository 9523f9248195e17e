#include "backends/cuda/kernels/plan_tuned.hpp"

#include "backends/cuda/kernels/layout.hpp"
#include "backends/cuda/kernels/payload.hpp"

#include <algorithm>
#include <array>

namespace dlf::cuda {
namespace {

// Source runs shorter than a cache line waste it, unless a brick reads their neighbours too. Not measured.
constexpr int64_t short_run_bits = 128 * 8;
// The gather prototype fell to 0.4 of a flat copy on an H100 with rows of fewer elements.
constexpr int64_t short_row = 16;

constexpr size_t size_count = 8; // 1 to 128 bits

constexpr size_t slot_of(Form form, Mode mode) {
  const auto from = std::countr_zero(static_cast<unsigned>(mode.from));
  const auto to = std::countr_zero(static_cast<unsigned>(mode.to));
  return ((static_cast<size_t>(form) * 2 + mode.plain) * size_count + from) * size_count + to;
}

using KernelTable = std::array<KernelId, form_count * 2 * size_count * size_count>;

template <class Kernel> constexpr void enter(KernelTable &table, KernelId id) {
  if constexpr (requires { typename Kernel::F; })
    table[slot_of(Kernel::F::form, Kernel::F::mode)] = id;
}

// The general kernel stands wherever there is no other.
constexpr KernelTable kernels = [] {
  KernelTable table;
  table.fill(KernelId::general);
#define DLF_KERNEL(name, ...) enter<__VA_ARGS__>(table, KernelId::name);
  DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
  return table;
}();

// Fills all but the factor's values. False if it varies along too many axes, or is misaligned or huge.
bool describe_factor(const Job &job, const std::optional<Place> &place, Stride stride, Factor &factor) {
  factor = {};
  Variation &variation = factor.variation;
  if (!place)
    return true;
  if (!is_pageable(place) && place->address() % sizeof(float) != 0)
    return false;

  FactorStrides strides(place, stride);
  int64_t order = 1, cycle_end = 0;
  for (const Axis &axis : std::span(job.nest).first(job.nest.size() - job.indexed())) {
    const int64_t step = strides.next(axis), hold = std::exchange(order, order * axis.extent);
    if (step == 0)
      continue;
    if (std::abs(step) > INT32_MAX / std::ssize(variation.term) / axis.extent)
      return false;
    Variation::Term *last = variation.terms ? &variation.term[variation.terms - 1] : nullptr;
    if (last && hold == cycle_end && step == int64_t{last->step} * last->period.value)
      last->period = Divisor::of(last->period.value * axis.extent);
    else if (variation.terms < std::ssize(variation.term))
      variation.term[variation.terms++] = {Divisor::of(hold), Divisor::of(axis.extent), static_cast<int32_t>(step)};
    else
      return false;
    cycle_end = order;
  }
  if (variation.terms > 0) {
    const int64_t cycle = int64_t{variation.term[0].hold.value} * variation.term[0].period.value,
                  lanes = converting(8, 8).lanes();
    variation.lead = cycle < lanes ? cycle * lanes : cycle;
  }
  if (job.indexed())
    factor.slice_step = strides.next(job.nest.back());
  return true;
}

bool is_readable(const std::optional<Index> &index) {
  return !index || is_pageable(index) || index->place.address() % (index->wide ? 8 : 4) == 0;
}

// Fills all but what the payload holds.
bool describe_options(const Job &job, const Layout &layout, Options &options) {
  const std::optional<Cast> cast = Cast::of(layout.conversion, job.scaled());
  if (!cast)
    return false;
  options.cast = *cast;
  options.cast.from_shift = layout.src_shift;
  options.factors.any = job.scaled();
  Factors &factors = options.factors;
  if (!describe_factor(job, job.scale, &Axis::scale, factors.scale) ||
      !describe_factor(job, job.bias, &Axis::bias, factors.bias))
    return false;
  factors.vary_alike = factors.scale.variation == factors.bias.variation;
  return is_readable(job.dst_index) && is_readable(job.src_index);
}

void fill_payload(std::span<const Job *const> jobs, Options &options, Payload payload) {
  const Job &job = *jobs[0];
  options.factors.scale.values = payload.add_factor(job.nest, job.scale, &Axis::scale);
  options.factors.bias.values = payload.add_factor(job.nest, job.bias, &Axis::bias);
  options.bad_index_flag = job.bad_index_flag;
  if (job.indexed()) {
    const Axis &slices = job.nest.back();
    options.dst_index = payload.add_index(job.dst_index, slices.extent);
    options.src_index = payload.add_index(job.src_index, slices.extent);
    options.dst_slice = slices.dst * job.conversion.to.bits / 8;
    options.src_slice = slices.src * job.conversion.from.bits / 8;
  } else if (jobs.size() > 1) {
    payload.align(sizeof(uint64_t));
    options.dst_index = {{payload.used(), Where::parameter}, address_pair_bytes, ~uint64_t{0}, true};
    options.src_index = options.dst_index;
    options.src_index.entries.at += sizeof(uint64_t);
    options.dst_slice = options.src_slice = 1;
    for (const Job *each : jobs)
      payload.add(std::array<uint64_t, 2>{each->dst.address(), each->src.address()});
  } else {
    options.dst_index = options.src_index = {};
  }
}

// Whether the source is best read along another axis than the destination's fastest, or on past that axis's short runs
// along another than the destination's next.
bool turns(const Layout &layout) {
  const Steps &axes = layout.axes;
  const int64_t stride = std::abs(axes[0].src), span = stride * axes[0].extent;
  const auto faster = [&](const Step &step) { return step.src != 0 && std::abs(step.src) < stride; };
  if (std::ranges::any_of(axes, faster))
    return true;
  const auto continues = [&](const Step &step) { return std::abs(step.src) == span; };
  return span > 0 && span * layout.mode.from < short_run_bits && axes.size() > 2 &&
         std::any_of(axes.begin() + 2, axes.end(), continues);
}

bool has_short_rows(const Layout &layout) {
  return layout.axes.size() > 1 && layout.axes[0].extent < short_row && layout.axes[1].dst == layout.axes[0].extent;
}

// A gather's threads would each load narrow elements one by one, from lines that their neighbours load too.
bool has_small_step(const Layout &layout) {
  const int64_t step = layout.axes[0].src;
  return layout.mode.from < 32 && step != 0 && step != 1 && std::abs(step) * layout.mode.from <= 128;
}

struct Attempt {
  std::span<const Job *const> jobs;
  const Layout &layout;
  const Options &options;
  Launcher launch;

  // A factor's later terms need vectors that start on multiples of their length in the nest's order.
  bool factors_suit(Form form) const {
    const auto suits = [&](const Variation &variation) {
      return variation.terms < 2 ||
             (form != Form::gather && form != Form::bricks && variation.term[1].hold.value % layout.mode.lanes() == 0);
    };
    return layout.mode.plain || (suits(options.factors.scale.variation) && suits(options.factors.bias.variation));
  }

  // Out of line, so that only one parameter is on the stack at a time.
  template <class Shape> [[gnu::noinline]] bool as() const {
    FullParameter<Shape> parameter;
    parameter.sides = layout.sides;
    const std::optional<Grid> grid = fit(layout, parameter.sides, parameter.shape);
    const KernelId kernel = grid ? kernels[slot_of(grid->form, layout.mode)] : KernelId::general;
    if (kernel == KernelId::general || !factors_suit(grid->form))
      return false;
    if (!layout.mode.plain) {
      parameter.options = options;
      fill_payload(jobs, parameter.options, Payload(parameter));
    }
    launch({static_cast<size_t>(kernel), static_cast<uint32_t>(grid->blocks), block_threads, &parameter});
    return true;
  }
};

} // namespace

bool launch_tuned(std::span<const Job *const> jobs, Launcher launch) {
  const std::optional<Layout> layout = Layout::of(jobs);
  Options options;
  if (!layout || (!layout->mode.plain && !describe_options(*jobs[0], *layout, options)))
    return false;
  const Attempt attempt{jobs, *layout, options, launch};
  const Mode mode = layout->mode;
  if (!std::has_single_bit(static_cast<unsigned>(mode.from)) || !std::has_single_bit(static_cast<unsigned>(mode.to)))
    return false;
  if (mode.from < 8 || mode.to < 8)
    return attempt.as<RowsShape>() || (mode.from >= 8 && attempt.as<TilesShape>());
  if (!layout->src_aligned({}, 1))
    return attempt.as<GatherShape>();
  if (turns(*layout) && (attempt.as<ChannelsShape>() || attempt.as<TilesShape>() || attempt.as<BricksShape>()))
    return true;
  if (attempt.as<RowsShape>())
    return true;
  if (has_short_rows(*layout) || has_small_step(*layout))
    return attempt.as<BricksShape>() || attempt.as<GatherShape>();
  return attempt.as<GatherShape>() || attempt.as<BricksShape>();
}

} // namespace dlf::cuda
