// Fits rows, gathers, channels and tiles to a layout.
#include "backends/cuda/kernels/layout.hpp"

#include <algorithm>

namespace dlf::cuda {
namespace {

// A tile's run takes in no more axes at this length, where a last tile that is part empty no longer matters. It comes
// from a prototype on an H100.
constexpr int64_t long_run = 1024;
// The share of a tile that must hold elements, or else bricks do better. Not measured.
constexpr double least_tile_fill = 0.4, least_ragged_tile_fill = 0.5;
// Small tiles are taken if large ones would be less full than this, and small ones this many times fuller. Both come
// from a prototype on an H100.
constexpr double large_tile_fill = 0.5, small_tile_gain = 1.4;

SliceAxis in_vectors(const SliceAxis &axis, int vector_width) {
  return {axis.extent / vector_width, axis.dst * vector_width, axis.src * vector_width, axis.linear * vector_width};
}

// Removes and returns the axis with this stride in the source, reversed if the source runs backwards along it.
std::optional<SliceAxis> take_source_axis(SliceAxes &axes, int64_t stride, const Layout &layout, Bases &bases) {
  const SliceAxis *found =
      std::ranges::find_if(axes, [&](const SliceAxis &axis) { return std::abs(axis.src) == stride; });
  if (found == axes.end())
    return {};
  const SliceAxis axis = *found;
  axes.erase(found);
  if (axis.src > 0)
    return axis;
  const int64_t last = axis.extent - 1, src_bytes = last * axis.src * layout.mode.from / 8;
  bases.dst += last * axis.dst * layout.mode.to / 8;
  bases.src += src_bytes;
  bases.span.begin -= src_bytes;
  bases.linear += last * axis.linear;
  return SliceAxis{axis.extent, -axis.dst, -axis.src, -axis.linear};
}

bool is_channel_count(int64_t count) { return count >= 2 && count <= ChannelsShape::most_channels; }

double fill_ratio(int64_t size, int edge) { return static_cast<double>(size) / (divide_up(size, edge) * edge); }

// Spaces each thread's elements out along the longest axis, as GatherShape describes. False if even that axis is short.
bool fit_gather_with_gaps(const Layout &layout, GatherShape &shape) {
  const int vector_width = layout.mode.vector_width();
  const SliceAxis &longest = *std::ranges::max_element(layout.axes, {}, &SliceAxis::extent);
  if (longest.extent < 2 * vector_width)
    return false;
  const int64_t spacing = divide_up(longest.extent, vector_width);
  const SliceAxis run{divide_up(longest.extent, spacing), longest.dst * spacing, longest.src * spacing, 0};
  shape.full_steps = longest.extent - (run.extent - 1) * spacing;
  SliceAxes runs = layout.axes;
  runs[&longest - layout.axes.begin()].extent = spacing;
  if (!layout.fill(shape.run, {&run, 1}) || !layout.fill(shape.runs, runs))
    return false;
  shape.spacing = Divisor::of(spacing);
  shape.items_per_step = Divisor::of(longest.linear);
  shape.run_vectors = Divisor::of(1);
  shape.items = shape.runs.size * layout.slices;
  return true;
}

} // namespace

std::optional<Grid> fit(const Layout &layout, Bases & /*bases*/, RowsShape &shape) {
  const int vector_width = layout.mode.vector_width();
  const SliceAxis &row = layout.axes[0];
  const auto outer = std::span(layout.axes).subspan(1);
  if (vector_width > 1 && (row.dst != 1 || row.src != 1 || row.extent % vector_width != 0))
    return {};
  if (!layout.dst_aligned(outer, vector_width) || !layout.src_aligned(outer, vector_width))
    return {};
  SliceAxes vectors = layout.axes;
  vectors[0] = in_vectors(row, vector_width);
  SliceAxis &slowest = vectors.back();
  // A lone row is halved between two cache lines.
  const int64_t whole = slowest.extent, unit = outer.empty() ? cache_line_bytes / most_vector_bytes : 1;
  slowest.extent = std::min(whole, divide_up(whole, 2 * unit) * unit);
  if (!layout.fill(shape.first_half, vectors))
    return {};
  const Loop &halved = shape.first_half.loop[outer.size()];
  shape.to_second = {halved.dst * slowest.extent, halved.src * slowest.extent,
                     static_cast<int32_t>(halved.linear * slowest.extent)};
  shape.second_size = shape.first_half.size / halved.extent.value * static_cast<uint32_t>(whole - slowest.extent);
  shape.items = shape.first_half.size * layout.slices;
  return Grid{Form::rows, divide_up(shape.items, block_threads)};
}

std::optional<Grid> fit(const Layout &layout, Bases & /*bases*/, GatherShape &shape) {
  const int vector_width = layout.mode.vector_width();
  const std::span<const SliceAxis> axes = layout.axes;
  // Misaligned elements can be read only as a row's bytes.
  const bool by_rows = !layout.src_aligned({}, 1), dense = axes[0].dst == 1;
  if (by_rows && axes[0].src != 1)
    return {};
  // The axes of a run: those that follow one another in the destination without a gap.
  size_t in_run = 1;
  if (dense && axes[0].extent >= vector_width && !by_rows)
    while (in_run < std::min(axes.size(), std::size(shape.run.loop)) && axes[in_run].dst == axes[in_run].linear)
      in_run++;
  const bool has_gaps = !dense || (in_run == 1 && axes[0].extent < 2 * vector_width);
  if (has_gaps && !by_rows && !layout.factors_vary && fit_gather_with_gaps(layout, shape))
    return Grid{Form::gather, divide_up(shape.items, block_threads)};

  if (!layout.fill(shape.run, axes.first(in_run)) || !layout.fill(shape.runs, axes.subspan(in_run)))
    return {};
  shape.spacing = shape.items_per_step = Divisor::of(1);
  shape.full_steps = 1;
  const int most_misalignment = dense && !layout.dst_aligned(axes.subspan(in_run), vector_width) ? vector_width - 1 : 0;
  shape.run_vectors = Divisor::of(divide_up(shape.run.size + most_misalignment, vector_width));
  shape.items = shape.run_vectors.value * shape.runs.size * layout.slices;
  return Grid{Form::gather, divide_up(shape.items, block_threads)};
}

std::optional<Grid> fit(const Layout &layout, Bases &bases, ChannelsShape &shape) {
  const int vector_width = layout.mode.vector_width();
  const SliceAxis &fastest = layout.axes[0];
  if (layout.axes.size() < 2 || fastest.dst != 1)
    return {};
  SliceAxes axes = layout.axes;
  SliceAxis channel = fastest;
  const bool joins = is_channel_count(fastest.extent) && axes[1].dst == fastest.extent && axes[1].src == 1;
  if (joins) {
    axes.erase(axes.begin());
  } else {
    const auto found = is_channel_count(fastest.src) ? take_source_axis(axes, 1, layout, bases) : std::nullopt;
    if (!found || found->extent != fastest.src)
      return {};
    channel = *found;
  }
  if (axes[0].extent % vector_width != 0)
    return {};
  axes[0] = in_vectors(axes[0], vector_width);
  if ((joins ? channel.src : channel.dst) % vector_width != 0 || !layout.dst_aligned(axes, vector_width) ||
      !layout.src_aligned(axes, vector_width, bases) || !layout.fill(shape.vectors, axes))
    return {};
  shape.channel = layout.loop_of(channel);
  shape.items = shape.vectors.size * layout.slices;
  return Grid{joins ? Form::join_channels : Form::split_channels, divide_up(shape.items, block_threads)};
}

std::optional<Grid> fit(const Layout &layout, Bases &bases, TilesShape &shape) {
  SliceAxes rest = layout.axes, src_run, dst_run;
  int64_t src_size = 1, dst_size = 1;
  const auto grow_dst = [&] {
    if (dst_size >= long_run || dst_run.size() == std::size(shape.dst_run.loop) || rest.empty() ||
        rest[0].dst != dst_size)
      return false;
    dst_run.push_back(rest[0]);
    dst_size *= rest[0].extent;
    rest.erase(rest.begin());
    return true;
  };
  const auto grow_src = [&] {
    if (src_size >= long_run || src_run.size() == std::size(shape.src_run.loop))
      return false;
    const std::optional<SliceAxis> next = take_source_axis(rest, src_size, layout, bases);
    if (next) {
      src_run.push_back(*next);
      src_size *= next->extent;
    }
    return next.has_value();
  };
  // Each side's run starts as its fastest axis. Then the shorter run takes the axis that carries it on, while one does.
  if (!grow_dst() || !grow_src())
    return {};
  while (src_size <= dst_size ? grow_src() || grow_dst() : grow_dst() || grow_src()) {
  }

  const Mode mode = layout.mode;
  const int vector_width = mode.vector_width();
  const bool dst_whole = dst_size % vector_width == 0 && layout.dst_aligned(src_run, vector_width) &&
                         layout.dst_aligned(rest, vector_width);
  const bool src_whole = src_size % vector_width == 0 && layout.src_aligned(dst_run, vector_width, bases) &&
                         layout.src_aligned(rest, vector_width, bases);
  shape.halo = dst_whole ? 0 : vector_width;
  const int64_t dst_reach = dst_size + (dst_whole ? 0 : vector_width - 1);
  const auto filled = [&](Form form) {
    return fill_ratio(src_size, tile_edge(form, mode)) * fill_ratio(dst_reach, tile_edge(form, mode) - shape.halo);
  };

  Form form = dst_whole && src_whole ? Form::tiles : Form::ragged_tiles;
  if (form == Form::tiles && mode.plain && filled(form) < large_tile_fill &&
      filled(Form::small_tiles) > small_tile_gain * filled(form))
    form = Form::small_tiles;
  if (filled(form) < (form == Form::ragged_tiles ? least_ragged_tile_fill : least_tile_fill) ||
      !layout.fill(shape.src_run, src_run) || !layout.fill(shape.dst_run, dst_run) || !layout.fill(shape.rest, rest))
    return {};
  shape.across = Divisor::of(divide_up(src_size, tile_edge(form, mode)));
  shape.down = Divisor::of(divide_up(dst_reach, tile_edge(form, mode) - shape.halo));
  return Grid{form, int64_t{shape.across.value} * shape.down.value * shape.rest.size * layout.slices};
}

} // namespace dlf::cuda
