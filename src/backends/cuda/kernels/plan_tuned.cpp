#include "backends/cuda/kernels/plan_tuned.hpp"

#include "backends/cuda/kernels/layout.hpp"
#include "backends/cuda/kernels/payload.hpp"

#include <algorithm>
#include <array>

namespace dlf::cuda {
namespace {

// Source runs shorter than a cache line waste it, unless a brick reads their neighbours too. Not measured.
constexpr int64_t short_run_bits = cache_line_bytes * 8;
// With rows of fewer elements, a prototype of the gather kernel fell to 0.4 of a flat copy's speed on an H100.
constexpr int64_t short_row = 16;

constexpr size_t size_count = 8; // 1 to 128 bits

constexpr size_t table_index(Form form, Mode mode) {
  const auto from = std::countr_zero(static_cast<unsigned>(mode.from));
  const auto to = std::countr_zero(static_cast<unsigned>(mode.to));
  return ((static_cast<size_t>(form) * 2 + mode.plain) * size_count + from) * size_count + to;
}

using KernelTable = std::array<KernelId, form_count * 2 * size_count * size_count>;

template <class Kernel> constexpr void enter(KernelTable &table, KernelId id) {
  if constexpr (requires { typename Kernel::Base; })
    table[table_index(Kernel::Base::form, Kernel::Base::mode)] = id;
}

// The kernel for each form and mode. KernelId::general means that none is compiled for it.
constexpr KernelTable kernels = [] {
  KernelTable table;
  table.fill(KernelId::general);
#define DLF_KERNEL(name, ...) enter<__VA_ARGS__>(table, KernelId::name);
  DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
  return table;
}();

// Fills all but the factor's values. False if it varies along too many axes, is misaligned, or has offsets that do not
// fit 32 bits. Each axis along which it varies becomes a term, unless it only carries on the term before.
bool describe_factor(const Job &job, const std::optional<Place> &place, Stride member, Factor &factor) {
  factor = {};
  Variation &variation = factor.variation;
  if (!place)
    return true;
  if (!is_pageable(place) && place->address() % sizeof(float) != 0)
    return false;

  FactorStrides strides(place, member);
  int64_t linear = 1, cycle_end = 0;
  for (const Axis &axis : std::span(job.nest).first(job.nest.size() - job.indexed())) {
    const int64_t stride = strides.next(axis), repeats = std::exchange(linear, linear * axis.extent);
    if (stride == 0)
      continue;
    if (std::abs(stride) > INT32_MAX / std::ssize(variation.term) / axis.extent)
      return false;
    Variation::Term *last = variation.terms ? &variation.term[variation.terms - 1] : nullptr;
    if (last && repeats == cycle_end && stride == int64_t{last->stride} * last->period.value)
      last->period = Divisor::of(last->period.value * axis.extent);
    else if (variation.terms < std::ssize(variation.term))
      variation.term[variation.terms++] = {Divisor::of(repeats), Divisor::of(axis.extent),
                                           static_cast<int32_t>(stride)};
    else
      return false;
    cycle_end = linear;
  }
  if (variation.terms > 0) {
    const int64_t cycle = int64_t{variation.term[0].repeats.value} * variation.term[0].period.value,
                  vector_width = converting(8, 8).vector_width();
    variation.lead = cycle < vector_width ? cycle * vector_width : cycle;
  }
  if (job.indexed())
    factor.slice_stride = strides.next(job.nest.back());
  return true;
}

bool is_readable(const std::optional<Index> &index) {
  return !index || is_pageable(index) || index->place.address() % (index->wide ? 8 : 4) == 0;
}

// Fills all but what the payload holds.
bool describe_options(const Job &job, const Layout &layout, KernelOptions &options) {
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

void fill_payload(std::span<const Job *const> jobs, KernelOptions &options, Payload payload) {
  const Job &job = *jobs[0];
  options.factors.scale.values = payload.add_factor(job.nest, job.scale, &Axis::scale);
  options.factors.bias.values = payload.add_factor(job.nest, job.bias, &Axis::bias);
  options.bad_index_flag = job.bad_index_flag;
  const auto add_addresses = [&] {
    payload.align(address_pair_bytes);
    const size_t offset = payload.used();
    for (const Job *each : jobs)
      payload.add(std::array<uint64_t, 2>{each->dst.address(), each->src.address()});
    return static_cast<uint32_t>(offset);
  };
  options.job_table = job.indexed() && jobs.size() > 1 ? add_addresses() : 0;
  if (job.indexed()) {
    const Axis &slices = job.nest.back();
    options.job_slices = Divisor::of(slices.extent);
    options.dst_index = payload.add_index(job.dst_index, slices.extent);
    options.src_index = payload.add_index(job.src_index, slices.extent);
    options.dst_slice = slices.dst * job.conversion.to.bits / 8;
    options.src_slice = slices.src * job.conversion.from.bits / 8;
  } else if (jobs.size() > 1) {
    options.dst_index = {{add_addresses(), Where::parameter}, address_pair_bytes, ~uint64_t{0}, true};
    options.src_index = options.dst_index;
    options.src_index.entries.at += sizeof(uint64_t);
    options.dst_slice = options.src_slice = 1;
  } else {
    options.dst_index = options.src_index = {};
  }
}

// Whether the source is best read in another order than the destination is written. That is so if the source is faster
// along some other axis than the destination's fastest. It is also so if both share a fastest axis that is shorter than
// a cache line, and the source carries on from it along another axis than the destination does.
bool transposes(const Layout &layout) {
  const SliceAxes &axes = layout.axes;
  const int64_t stride = std::abs(axes[0].src), span = stride * axes[0].extent;
  const auto faster = [&](const SliceAxis &axis) { return axis.src != 0 && std::abs(axis.src) < stride; };
  if (std::ranges::any_of(axes, faster))
    return true;
  const auto continues = [&](const SliceAxis &axis) { return std::abs(axis.src) == span; };
  return span > 0 && span * layout.mode.from < short_run_bits && axes.size() > 2 &&
         std::any_of(axes.begin() + 2, axes.end(), continues);
}

// Whether the destination's fastest axis is short, and its next axis carries on from it without a gap.
bool has_short_rows(const Layout &layout) {
  return layout.axes.size() > 1 && layout.axes[0].extent < short_row && layout.axes[1].dst == layout.axes[0].extent;
}

// Whether the source steps through narrow elements, as in x[::2] or x[::-1]. A gather's threads would each load them
// one by one, from cache lines that their neighbours load too.
bool has_small_stride(const Layout &layout) {
  const int64_t stride = layout.axes[0].src;
  return layout.mode.from < 32 && stride != 0 && stride != 1 && std::abs(stride) * layout.mode.from <= most_vector_bits;
}

// One job or batch, for which each form of kernel is tried in turn.
struct Attempt {
  std::span<const Job *const> jobs;
  const Layout &layout;
  const KernelOptions &options;
  Launcher launch;

  // Within a vector, only a factor's first term may change. With more terms, every vector must therefore start at a
  // linear number that is a multiple of its width, which gathers and bricks do not promise.
  bool factors_suit(Form form) const {
    const auto suits = [&](const Variation &variation) {
      return variation.terms < 2 || (form != Form::gather && form != Form::bricks &&
                                     variation.term[1].repeats.value % layout.mode.vector_width() == 0);
    };
    return layout.mode.plain || (suits(options.factors.scale.variation) && suits(options.factors.bias.variation));
  }

  // Launches the kernel that has this shape, or returns false. It is out of line, so that only one parameter is on the
  // stack at a time.
  template <class Shape> [[gnu::noinline]] bool launch_as() const {
    FullParameter<Shape> parameter;
    parameter.bases = layout.bases;
    const std::optional<Grid> grid = fit(layout, parameter.bases, parameter.shape);
    const KernelId kernel = grid ? kernels[table_index(grid->form, layout.mode)] : KernelId::general;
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
  KernelOptions options;
  if (!layout || (!layout->mode.plain && !describe_options(*jobs[0], *layout, options)))
    return false;
  const Attempt attempt{jobs, *layout, options, launch};
  const Mode mode = layout->mode;
  if (!std::has_single_bit(static_cast<unsigned>(mode.from)) || !std::has_single_bit(static_cast<unsigned>(mode.to)))
    return false;
  // Only rows read packed elements, and only rows and tiles write them.
  if (mode.from < 8 || mode.to < 8)
    return attempt.launch_as<RowsShape>() || (mode.from >= 8 && attempt.launch_as<TilesShape>());
  // Only a gather reads elements that are not aligned to their own size.
  if (!layout->src_aligned({}, 1))
    return attempt.launch_as<GatherShape>();
  if (transposes(*layout) &&
      (attempt.launch_as<ChannelsShape>() || attempt.launch_as<TilesShape>() || attempt.launch_as<BricksShape>()))
    return true;
  if (attempt.launch_as<RowsShape>())
    return true;
  if (has_short_rows(*layout) || has_small_stride(*layout))
    return attempt.launch_as<BricksShape>() || attempt.launch_as<GatherShape>();
  return attempt.launch_as<GatherShape>() || attempt.launch_as<BricksShape>();
}

} // namespace dlf::cuda
