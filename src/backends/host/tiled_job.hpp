// The host's planner. It cuts a job into tiles that fit the cache (tiling.hpp), and plans the steps that move one tile
// (tile_plan.hpp). A step changes the layout (reorder.hpp), the type (pass_chain.hpp) or the packing (bit_packer.hpp).
//
// An example: a float16 matrix of 1000 rows and 600 columns is transposed into float32. The job's nest is
//
//     axis 0: 1000 steps, of 1 element in the destination and 600 in the source
//     axis 1:  600 steps, of 1000 elements in the destination and 1 in the source
//
// 1. Tiling. Memory is fast only in long runs of adjacent bytes, so a tile should be long along axis 1 for the reads
//    and along axis 0 for the writes. A job that converts aims at 256 and 128 float32 (run_lengths_for). Each axis is
//    cut into parts of whole cache lines, and a rest: 600 = 224 + 224 + 152, and 1000 = 7 * 128 + 104. That makes 24
//    tiles in 4 shapes. The full one is 128 x 224, and reads 56 KiB.
// 2. One TilePlan for each shape. A conversion needs dense runs, but neighbours in the destination lie 600 elements
//    apart in the source. So a `load` step first transposes the tile into a buffer, as 224 rows of 128 float16. The
//    rows are padded to 160 elements, since rows 256 bytes apart would compete for a few sets of the cache.
// 3. That step is a Reorder. Each side of the tile is contiguous along a different axis, so it picks the
//    MatrixTranspose kernel, which moves squares of 8 x 8 float16 through SIMD registers.
// 4. The PassChain from float16 to float32 converts each of the 224 rows of the buffer. The same 128 elements are
//    adjacent in the destination, so it writes them there directly, and this shape's plan has no `store` step. The
//    shapes of 104 columns have no padding, so they convert in one long run, and store from a second buffer.
// 5. run.cpp shares the 24 tiles among threads. Each thread has a Runner, which owns the buffers.
//
// It is always the narrower type that is transposed. So the way back, from float32 to float16, has no `load`: it
// converts the source's rows into a buffer, and its `store` transposes that.
//
// A job too large for the cache is planned with `non_temporal`. Its destination is then written with non-temporal
// stores, and the source of the next tile is prefetched while the present one is moved.
#pragma once
#include "backends/host/default_floats.hpp"
#include "backends/host/simd.hpp"
#include "backends/host/tile_plan.hpp"
#include "backends/host/tiling.hpp"

#include <memory>
#include <string>
#include <vector>

namespace dlf::host {

// A job, planned once for all the threads that run its tiles.
class TiledJob {
public:
  // `job` must outlive this object.
  TiledJob(const Job &job, const Simd &simd, bool non_temporal);

  const Tiling &tiling() const { return tiling_; }
  // For a person: the kernel that does most to the layout, and the instruction set.
  std::string name() const;

  // Runs tiles on one thread, and owns that thread's buffers. While it lives, the thread has the default floating-point
  // environment.
  class Runner;

private:
  const Job &job_;
  const Simd &simd_;
  Tiling tiling_;
  PassChain chain_;
  std::vector<TilePlan> plans_; // one for each shape of tile
};

class TiledJob::Runner {
public:
  explicit Runner(const TiledJob &tiled);

  // Runs the tiles from `first` up to `last`. The caller fences the non-temporal stores.
  void run(int64_t first, int64_t last);

private:
  // Scales or biases in the layout of the tile's buffer. `source` and `load` say which it holds: most tiles have the
  // same factors as the tile before, and then do not load them again.
  struct FactorBuffer {
    std::byte *values = nullptr;
    const std::byte *source = nullptr;
    const Reorder *load = nullptr;
  };

  void run_short_slices(int64_t first, int64_t last);
  void run(const Tile &tile, Prefetcher &prefetcher);
  Prefetcher prefetcher_for(const Tile &tile) const;
  const std::byte *factors(const std::byte *source, const std::optional<Reorder> &load, FactorBuffer &buffer) const;

  const TiledJob &tiled_;
  const LayoutKernels &layouts_;
  DefaultFloats floats_;
  std::unique_ptr<std::byte[]> memory_;
  // Parts of `memory_`: the results of a TilePlan's `unpack`, `load` and conversion, and the scratch of its `store`.
  std::byte *unpacked_ = nullptr, *loaded_ = nullptr, *converted_ = nullptr, *scratch_ = nullptr;
  FactorBuffer scales_, biases_;
};

} // namespace dlf::host
