// Highway compiles this file once for each target. The encoders share their source with the GPU, so they are written
// with operators, on the compiler's own vector types.
#include "backends/host/block_encoder.hpp"

#include "backends/host/highway.hpp"
#include "convert/bc/bc7_layout.hpp"
#include "convert/srgb.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/block_encoder.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dlf::host::HWY_NAMESPACE {
namespace {

constexpr int lanes = HWY_TARGET == HWY_AVX2 ? 8 : 4;
using Float = float __attribute__((vector_size(4 * lanes)));
using Int = int32_t __attribute__((vector_size(4 * lanes)));

Float to_float(Int value) { return __builtin_convertvector(value, Float); }
Int to_int(Float value) { return __builtin_convertvector(value, Int); }
int lane(Int value, int i) { return value[i]; }

bool any(Int condition) {
  int found = 0;
  for (int i = 0; i < lanes; i++)
    found |= condition[i];
  return found != 0;
}

template <class Of> Int from_lanes(Of value_of) {
  Int values{};
  for (int i = 0; i < lanes; i++)
    values[i] = value_of(i);
  return values;
}

#include "convert/bc/fit-inl.hpp"

#include "convert/bc/encode_bc7-inl.hpp"

#include "convert/bc/encode-inl.hpp"

// One value from each of the texels that start at `first` and lie a block apart. Past the right edge, the last repeats.
template <class T> Int load_lanes(const std::byte *row, int64_t first, const TexelRows &texels) {
  return from_lanes([&](int i) {
    T value = 0;
    memcpy(&value, row + std::min(first + i * block_edge, texels.width - 1) * texels.step, sizeof value);
    return static_cast<int>(value);
  });
}

template <class T> void load_blocks(const TexelRows &texels, int64_t first, Int (*bits)[block_texels]) {
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++) {
    const std::byte *const row = texels.rows[i / block_edge];
    if (sizeof(T) == 1 && texels.channels == 4 && texels.channel_step == 1) {
      const Int words = load_lanes<uint32_t>(row, first + i % block_edge, texels);
      for (int c = 0; c < 4; c++)
        bits[c][i] = words >> 8 * c & 255;
    } else {
      for (int c = 0; c < texels.channels; c++)
        bits[c][i] = load_lanes<T>(row + c * texels.channel_step, first + i % block_edge, texels);
    }
  }
}

} // namespace

void encode_blocks(const Compression &rule, const TexelRows &texels, std::byte *blocks) {
  const int bytes = element_of(rule.texel).bytes();
  const auto load = bytes == 1 ? load_blocks<uint8_t> : bytes == 2 ? load_blocks<uint16_t> : load_blocks<uint32_t>;
  for (int64_t x = 0; x < texels.width;) {
    Int bits[4][block_texels];
    Block encoded[lanes];
    load(texels, x, bits);
    encode([&](int channel, int texel) { return bits[channel][texel]; }, texels.channels, rule, encoded);
    for (int i = 0; i < lanes && x < texels.width; i++, x += block_edge, blocks += rule.format.bytes())
      rule.format.bytes() == 8 ? memcpy(blocks, &encoded[i], 8) : memcpy(blocks, &encoded[i], 16);
  }
}

} // namespace dlf::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
