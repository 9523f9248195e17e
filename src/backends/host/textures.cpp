// Block compression and mipmaps on the host. Ordinary jobs convert each tile to and from the types that the rules use.
#include "backends/host/run.hpp"
#include "backends/host/simd.hpp"
#include "backends/host/transform_tiles.hpp"
#include "convert/bc/decode.hpp"

namespace dlf::host {
namespace {

using bc::block_edge;

constexpr Element float32 = element_of(Type::float32), byte = element_of(Type::uint8);
// In texels. As float32, a tile's window then stays in the second-level cache.
constexpr int64_t compression_tile = 16 << 10, halving_tile = 4 << 10;

std::byte *at(const Operand &operand, int64_t x, int64_t y, int64_t z) {
  return address_of(operand, std::array{x, y, z});
}

void convert(const TransformTile &tile, const Operand &to, const Operand &from, bool saturate, bool round) {
  Job job = copy_window(tile, to, from);
  job.conversion.saturate = saturate;
  job.conversion.round = round;
  run_here(job, false);
}

// The operand where it lies if it has that type, and else a converted copy.
Operand converted(TransformTile &tile, const Operand &operand, Element element, bool saturate, bool round) {
  if (operand.element == element)
    return operand;
  Operand buffer = tile.room_for(operand, element);
  convert(tile, buffer, operand, saturate, round);
  return buffer;
}

void encode_tile(const Compression &rule, TransformTile &tile) {
  const Operand texels =
      converted(tile, tile.operands[Compression::texels], element_of(rule.texel), rule.saturate, rule.round);
  const Operand blocks = tile.room_for(tile.operands[Compression::blocks], byte);
  const Range columns = tile.region[0], rows = tile.region[1], slices = tile.region[2];
  const int64_t bytes = texels.element.bytes();
  TexelRows source{{},
                   columns.size(),
                   texels.axes[0].stride * bytes,
                   texels.channels.stride * bytes,
                   static_cast<int>(texels.channels.extent)};
  for (int64_t z = slices.first; z < slices.last; z++)
    for (int64_t y = rows.first; y < rows.last; y += block_edge) {
      for (int i = 0; i < block_edge; i++)
        source.rows[i] = at(texels, columns.first, std::min(y + i, rows.last - 1), z);
      supported_simd().back().encode_blocks(rule, source, at(blocks, columns.first / block_edge, y / block_edge, z));
    }
  tile.scatter(tile.operands[Compression::blocks], blocks);
}

// `texels` is a dense buffer of T, which `value_of(decoded value, channel)` fills.
template <class T, class ValueOf>
void decode_blocks(bc::BlockFormat format, const Region &region, const Operand &texels, const Operand &blocks,
                   ValueOf value_of) {
  const int64_t channels = texels.channels.extent, pitch = texels.axes[1].stride;
  for (int64_t z = region[2].first; z < region[2].last; z++)
    for (int64_t y = region[1].first; y < region[1].last; y += block_edge)
      for (int64_t x = region[0].first; x < region[0].last; x += block_edge) {
        std::array<uint64_t, 2> halves{};
        std::memcpy(halves.data(), at(blocks, x / block_edge, y / block_edge, z), format.bytes());
        const bc::Decoded decoded = bc::decode({halves[0], halves[1]}, format);
        T *const corner = reinterpret_cast<T *>(at(texels, x, y, z));
        const int64_t rows = std::min<int64_t>(block_edge, region[1].last - y),
                      columns = std::min<int64_t>(block_edge, region[0].last - x);
        for (int64_t j = 0; j < rows; j++)
          for (int64_t i = 0; i < columns; i++)
            for (int c = 0; c < channels; c++)
              corner[j * pitch + i * channels + c] = static_cast<T>(value_of(decoded.texels[j * block_edge + i][c], c));
      }
}

void decode_tile(const Compression &rule, TransformTile &tile) {
  const Operand blocks = tile.gather(tile.operands[Compression::blocks], byte);
  const Operand texels = tile.room_for(tile.operands[Compression::texels], element_of(rule.texel));
  const bc::BlockFormat format = rule.format;
  if (rule.texel == Type::float32)
    decode_blocks<float>(format, tile.region, texels, blocks,
                         [=](int value, int c) { return bc::as_sampled(value, format, c); });
  else
    decode_blocks<uint8_t>(format, tile.region, texels, blocks,
                           [=](int value, int) { return bc::as_code(value, format); });
  convert(tile, tile.operands[Compression::texels], texels, rule.saturate, rule.round);
}

// `above` and `level` are dense buffers of float32. `level` may have one more channel.
template <int channels>
void halve(const Halving &rule, const Region &region, const Operand &above, const Operand &level) {
  const Region window = window_of(above, region);
  float *const values = reinterpret_cast<float *>(at(above, window[0].first, window[1].first, window[2].first));
  if (rule.clamps)
    for (int64_t i = 0, count = window_count(above, region); i < count; i += channels)
      for (int c = 0; c < channels; c++)
        values[i + c] = rule.linear(values[i + c], c);

  const int64_t pitch = window[0].size() * channels, slice = pitch * window[1].size();
  const int64_t corner = window[0].first * channels + window[1].first * pitch + window[2].first * slice;
  const auto read = [=](int64_t x, int64_t y, int64_t z, int c) {
    return values[x * channels + y * pitch + z * slice + c - corner];
  };
  const auto taps = [&](size_t axis, int64_t i) {
    return Taps::of(i, above.axes[axis].extent, level.axes[axis].extent);
  };
  auto *next = reinterpret_cast<float *>(at(level, region[0].first, region[1].first, region[2].first));
  for (int64_t z = region[2].first; z < region[2].last; z++)
    for (int64_t y = region[1].first; y < region[1].last; y++) {
      const Taps down = taps(1, y), deep = taps(2, z);
      for (int64_t x = region[0].first; x < region[0].last; x++) {
        float sums[channels];
        Halving::filter(taps(0, x), down, deep, channels, sums, read);
        next = std::copy_n(sums, channels, next);
        if (level.channels.extent > channels)
          *next++ = rule.opaque;
      }
    }
}

void halve_tile(const Halving &rule, TransformTile &tile) {
  const Operand &kept = tile.operands[Halving::kept], &stored = tile.operands[Halving::stored];
  const Operand read =
      converted(tile, tile.operands[Halving::above], element_of(rule.read_as), rule.saturate, rule.round);
  const Operand above = tile.gather(read, float32), level = tile.room_for(stored.present() ? stored : kept, float32);
  std::array{halve<1>, halve<2>, halve<3>, halve<4>}[above.channels.extent - 1](rule, tile.region, above, level);
  if (kept.present())
    tile.scatter(kept, level);
  if (stored.present())
    convert(tile, stored, level, rule.saturate, true);
}

} // namespace

void run_rule(const Compression &rule, const Transform &transform, int threads) {
  for_each_tile(transform, compression_tile, threads,
                [&](TransformTile &tile) { rule.decodes ? decode_tile(rule, tile) : encode_tile(rule, tile); });
}

void run_rule(const Halving &rule, const Transform &transform, int threads) {
  for_each_tile(transform, halving_tile, threads, [&](TransformTile &tile) { halve_tile(rule, tile); });
}

} // namespace dlf::host
