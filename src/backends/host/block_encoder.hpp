// The encoders of BC1 to BC7, as one instruction set runs them: a block in each SIMD lane.
#pragma once
#include "convert/compression.hpp"

namespace dlf::host {

// The texels of one row of blocks, of the type `Compression::texel`. Steps are in bytes.
struct TexelRows {
  const std::byte *rows[bc::block_edge]; // at an image's lower edge, its last row repeats
  int64_t width, step, channel_step;
  int channels;
};

// Writes the blocks one after another.
using BlockEncoder = void(const Compression &rule, const TexelRows &texels, std::byte *blocks);

} // namespace dlf::host
