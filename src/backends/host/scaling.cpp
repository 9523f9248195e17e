// Scales and quantises on the host. A tile's factors become float32 in a buffer, and an ordinary job then applies them,
// in which each axis is split in two: within a block, and from block to block.
#include "plan/scaling.hpp"

#include "backends/host/run.hpp"
#include "backends/host/simd.hpp"
#include "backends/host/transform_tiles.hpp"

namespace dlf::host {
namespace {

using enum Scaling::OperandNumber;
using Step = Scaling::Step;

constexpr Element float32 = element_of(Type::float32);
// In points. A tile that is measured stays in the second-level cache until it is divided. Measured on an EPYC 7003.
constexpr int64_t tile_capacity = 64 << 10;

std::span<float> floats_of(const TransformTile &tile, const Operand &buffer) {
  SmallVector<int64_t, 8> corner;
  for (const Range &range : window_of(buffer, tile.region))
    corner.push_back(range.first);
  return {reinterpret_cast<float *>(address_of(buffer, corner)),
          static_cast<size_t>(window_count(buffer, tile.region))};
}

float tensor_level_of(TransformTile &tile) {
  const Operand &level = tile.operands[tensor_scale];
  return level.present() ? floats_of(tile, tile.gather(level, float32))[0] : 1;
}

// Runs `job` over the tile's axes from `axis` on. Along each, the tile may start and end within a block.
void apply_pieces(const TransformTile &tile, const Job &job, size_t axis, const Operand &scale, const Operand &shift) {
  if (axis == tile.region.size()) {
    Job piece = job;
    normalise(piece);
    return run_here(piece, false);
  }
  const int64_t block = block_along(tile, axis), to = tile.operands[dst].axes[axis].stride,
                from = tile.operands[src].axes[axis].stride;
  const int64_t scale_stride = scale.present() ? scale.axes[axis].stride : 0,
                shift_stride = shift.present() ? shift.axes[axis].stride : 0;
  const auto [first, last] = tile.region[axis];
  if (tile.indexed() && axis + 1 == tile.region.size()) {
    Job slices = job;
    slices.dst_index = tile.is_unpicked(tile.operands[dst]) ? std::nullopt : tile.dst_index;
    slices.src_index = tile.is_unpicked(tile.operands[src]) ? std::nullopt : tile.src_index;
    slices.nest.push_back({0, to, from, scale_stride, shift_stride});
    narrow(slices, slices.nest.size() - 1, first, last - first);
    return apply_pieces(tile, slices, axis + 1, scale, shift);
  }
  for (int64_t at = first; at < last;) {
    const int64_t within = std::min(block - at % block, last - at), blocks = within < block ? 1 : (last - at) / block;
    Job piece = job;
    piece.nest.push_back({0, to, from, 0, 0});
    narrow(piece, piece.nest.size() - 1, at % block, within);
    piece.nest.push_back({0, to * block, from * block, scale_stride, shift_stride});
    narrow(piece, piece.nest.size() - 1, at / block, blocks);
    apply_pieces(tile, piece, axis + 1, scale, shift);
    at += within * blocks;
  }
}

void apply(const TransformTile &tile, const Scaling &rule, const Operand &scale, const Operand &shift) {
  const Operand &to = tile.operands[dst], &from = tile.operands[src];
  Job job{to.place, from.place, {from.element, to.element, rule.saturate, rule.round}, {}, scale.place};
  if (shift.present())
    job.bias = shift.place;
  apply_pieces(tile, job, 0, scale, shift);
}

void scale_tile(const Scaling &rule, TransformTile &tile) {
  const float level = tensor_level_of(tile);
  Operand scale = tile.operands[scales];
  if (scale.present()) {
    scale = tile.gather(scale, float32);
    for (float &value : floats_of(tile, scale))
      value = rule.step == Step::divide ? Scaling::multiplier_for(value, level) : value * level;
  } else {
    scale.place = {.base = reinterpret_cast<uintptr_t>(&level)};
  }
  const Operand &shift = tile.operands[bias];
  apply(tile, rule, scale, shift.present() ? tile.gather(shift, float32) : shift);
}

// Calls `visit` with the coordinates of each row's first point, and those of its block.
template <class Visit> void for_each_row(const TransformTile &tile, const Visit &visit) {
  const auto &blocks = tile.operands[scales].axes;
  SmallVector<int64_t, 8> point, block;
  for (size_t i = 0; i < tile.region.size(); i++) {
    point.push_back(tile.region[i].first);
    block.push_back(point[i] / blocks[i].over);
  }
  for (size_t i = 0; i < point.size();) {
    visit(point, block);
    for (i = 1; i < point.size(); i++) {
      const bool wraps = ++point[i] == tile.region[i].last;
      point[i] = wraps ? tile.region[i].first : point[i];
      block[i] = point[i] / blocks[i].over;
      if (!wraps)
        break;
    }
  }
}

// Whether the `divide` pass can write the tile's rows.
bool has_plain_rows(const TransformTile &tile) {
  const Operand &to = tile.operands[dst];
  const int64_t length = tile.region[0].size(), block = tile.operands[scales].axes[0].over;
  return to.axes[0].stride == 1 && length % BlockPasses::divided_row == 0 && block % BlockPasses::divided_block == 0;
}

bool starts_rows_on_bytes(const Operand &operand) {
  const auto is_odd = [&](const Operand::Axis &axis) { return axis.stride * operand.element.bits % 8 != 0; };
  return operand.place.bit() == 0 && std::none_of(operand.axes.begin() + 1, operand.axes.end(), is_odd);
}

void quantize_tile(const Scaling &rule, const BlockPasses &passes, Element read_as, TransformTile &tile) {
  const Operand &from = tile.operands[src], &to = tile.operands[dst];
  const bool lies_dense = from.element == read_as && from.axes[0].stride == 1 && tile.is_unpicked(from);
  const Operand source = lies_dense ? from : tile.gather(from, read_as);
  const Operand scale = tile.room_for(tile.operands[scales], float32), multiplier = tile.room_for(scale, float32);
  const int64_t length = tile.region[0].size(), block = scale.axes[0].over;
  const auto row_at = [&](std::span<const int64_t> point) {
    const std::byte *const row = address_of(source, point);
    // The next tile most likely follows this one in memory.
    const int64_t ahead = lies_dense ? tile.count() * read_as.bytes() : 0;
    return BlockRow{row, length, block, reinterpret_cast<uintptr_t>(row) + ahead};
  };

  const std::span<float> values = floats_of(tile, scale);
  std::ranges::fill(values, 0);
  for_each_row(tile, [&](std::span<const int64_t> point, std::span<const int64_t> its_block) {
    passes.measure(reinterpret_cast<float *>(address_of(scale, its_block)), row_at(point));
  });
  const bool is_finite =
      passes.derive(values.data(), floats_of(tile, multiplier).data(), std::ssize(values), rule, tensor_level_of(tile));
  tile.scatter(tile.operands[scales], scale);
  if (!to.present())
    return;
  if (!passes.divide || !is_finite || !has_plain_rows(tile))
    return apply(tile, rule, multiplier, {});

  const bool writes_directly = tile.is_unpicked(to) && starts_rows_on_bytes(to);
  const Operand result = writes_directly ? to : tile.room_for(to, to.element);
  const Converter converter = Converter::of({read_as, to.element, rule.saturate, rule.round});
  for_each_row(tile, [&](std::span<const int64_t> point, std::span<const int64_t> its_block) {
    passes.divide(address_of(result, point), row_at(point),
                  reinterpret_cast<const float *>(address_of(multiplier, its_block)), converter);
  });
  if (!writes_directly)
    tile.scatter(to, result);
}

} // namespace

void run_rule(const Scaling &rule, const Transform &transform, int threads) {
  if (rule.step == Step::multiply || rule.step == Step::divide)
    return for_each_tile(transform, tile_capacity, threads, [&](TransformTile &tile) { scale_tile(rule, tile); });
  const Element stored = transform.operands[src].element;
  const Element read_as = stored.type == Type::float16 || stored.type == Type::bfloat16 ? stored : float32;
  const Operand &to = transform.operands[dst];
  const BlockPasses passes = supported_simd().back().make_block_passes({read_as, to.present() ? to.element : float32});
  for_each_tile(transform, tile_capacity, threads,
                [&](TransformTile &tile) { quantize_tile(rule, passes, read_as, tile); });
}

} // namespace dlf::host
