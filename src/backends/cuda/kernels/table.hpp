// Every kernel. The fatbin, the planner and the tests' executor all read this table, so a new kernel needs only a line
// here. The planner falls back on another form where it finds no kernel for a pair of sizes.
#pragma once
#include "backends/cuda/kernels/array.hpp"
#include "backends/cuda/kernels/blocks.hpp"
#include "backends/cuda/kernels/bricks.hpp"
#include "backends/cuda/kernels/channels.hpp"
#include "backends/cuda/kernels/gather.hpp"
#include "backends/cuda/kernels/general.hpp"
#include "backends/cuda/kernels/pieces.hpp"
#include "backends/cuda/kernels/rows.hpp"
#include "backends/cuda/kernels/tiles.hpp"

// clang-format off
#define DLF_COPY(X, name, Kernel, bits) X(name##_copy##bits, Kernel<copying(bits)>)
#define DLF_CAST(X, name, Kernel, from, to) X(name##_##from##_to_##to, Kernel<converting(from, to)>)
#define DLF_CASTS(X, name, Kernel, a, b) DLF_CAST(X, name, Kernel, a, b) DLF_CAST(X, name, Kernel, b, a)

#define DLF_NARROW_COPIES(...) DLF_COPY(__VA_ARGS__, 8) DLF_COPY(__VA_ARGS__, 16) DLF_COPY(__VA_ARGS__, 32)
#define DLF_COPIES(...) DLF_NARROW_COPIES(__VA_ARGS__) DLF_COPY(__VA_ARGS__, 64) DLF_COPY(__VA_ARGS__, 128)
#define DLF_NARROW_CASTS(...)                                                                 \
  DLF_CAST(__VA_ARGS__, 8, 8)   DLF_CAST(__VA_ARGS__, 16, 16) DLF_CAST(__VA_ARGS__, 32, 32)   \
  DLF_CASTS(__VA_ARGS__, 8, 16) DLF_CASTS(__VA_ARGS__, 8, 32) DLF_CASTS(__VA_ARGS__, 16, 32)
// Besides these, an image's bytes are widened as they are split, and narrowed as they are joined.
#define DLF_IMAGE_CASTS(...)                                                                  \
  DLF_CAST(__VA_ARGS__, 8, 8) DLF_CAST(__VA_ARGS__, 16, 16) DLF_CAST(__VA_ARGS__, 32, 32)     \
  DLF_CASTS(__VA_ARGS__, 16, 32)
#define DLF_WIDE_CASTS(...) DLF_CAST(__VA_ARGS__, 64, 64) DLF_CASTS(__VA_ARGS__, 32, 64)

// X(name, struct). A name starts with the word that dlf_explain prints.
#define DLF_KERNELS(X)                                                                        \
  X(general, General)                                                                         \
  DLF_ARRAY_KERNELS(X)                                                                      \
  DLF_BLOCK_KERNELS(X)                                                                        \
  X(pieces, Pieces)                                                                           \
  DLF_COPY(X, rows, Rows, 128)                                                                \
  DLF_NARROW_CASTS(X, rows, Rows)                                                             \
  DLF_WIDE_CASTS(X, rows, Rows)                                                               \
  DLF_CASTS(X, rows, Rows, 8, 64) DLF_CASTS(X, rows, Rows, 16, 64)                            \
  DLF_CASTS(X, rows, Rows, 4, 8)  DLF_CASTS(X, rows, Rows, 4, 16)                             \
  DLF_CASTS(X, rows, Rows, 4, 32) DLF_CASTS(X, rows, Rows, 1, 8)                              \
  DLF_COPIES(X, gather, Gather)                                                               \
  DLF_NARROW_CASTS(X, gather, Gather)                                                         \
  DLF_WIDE_CASTS(X, gather, Gather)                                                           \
  DLF_COPIES(X, tiles, LargeTiles)                                                            \
  DLF_NARROW_CASTS(X, tiles, LargeTiles)                                                      \
  DLF_CAST(X, tiles, LargeTiles, 8, 4) DLF_CAST(X, tiles, LargeTiles, 16, 4)                  \
  DLF_NARROW_COPIES(X, tiles_small, SmallTiles)                                               \
  DLF_NARROW_COPIES(X, tiles_ragged, RaggedTiles) DLF_COPY(X, tiles_ragged, RaggedTiles, 64)  \
  DLF_NARROW_COPIES(X, channels_split, SplitChannels)                                         \
  DLF_IMAGE_CASTS(X, channels_split, SplitChannels)                                           \
  DLF_CAST(X, channels_split, SplitChannels, 8, 16)                                           \
  DLF_CAST(X, channels_split, SplitChannels, 8, 32)                                           \
  DLF_NARROW_COPIES(X, channels_join, JoinChannels)                                           \
  DLF_IMAGE_CASTS(X, channels_join, JoinChannels)                                             \
  DLF_CAST(X, channels_join, JoinChannels, 16, 8)                                             \
  DLF_CAST(X, channels_join, JoinChannels, 32, 8)                                             \
  DLF_COPIES(X, bricks, Bricks)                                                               \
  DLF_NARROW_CASTS(X, bricks, Bricks)                                                         \
  DLF_WIDE_CASTS(X, bricks, Bricks)                                                           \
  DLF_CASTS(X, bricks, Bricks, 8, 64) DLF_CASTS(X, bricks, Bricks, 16, 64)
// clang-format on

namespace dlf::cuda {

template <Mode mode> using LargeTiles = Tiles<Form::tiles, mode>;
template <Mode mode> using SmallTiles = Tiles<Form::small_tiles, mode>;
template <Mode mode> using RaggedTiles = Tiles<Form::ragged_tiles, mode>;

enum class KernelId : uint8_t {
#define DLF_KERNEL(name, ...) name,
  DLF_KERNELS(DLF_KERNEL)
#undef DLF_KERNEL
};

} // namespace dlf::cuda
