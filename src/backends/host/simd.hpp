// The instruction sets that the kernels are compiled for.
#pragma once
#include "backends/host/block_encoder.hpp"
#include "backends/host/block_passes.hpp"
#include "backends/host/layouts.hpp"
#include "backends/host/pass_chain.hpp"
#include "backends/host/video_rows.hpp"

#include <span>

namespace dlf::host {

struct Simd {
  const char *name;
  const LayoutKernels *layouts;
  PassChainMaker *make_pass_chain;
  BlockPassesMaker *make_block_passes;
  BlockEncoder *encode_blocks;
  const VideoKernels *video;
  // Whether memcpy beats a loop in the second-level cache. It does on a Zen 5, by not reading the destination
  // first, and is taken to on every processor with AVX-512.
  bool has_fast_memcpy = false;
};

// Those that this processor runs, the best last. Tests pass each one to `TiledJob`.
std::span<const Simd> supported_simd();

} // namespace dlf::host
