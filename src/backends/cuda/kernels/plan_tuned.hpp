// Picks a tuned kernel and fills its parameter, in three steps:
//
//   1. Layout::of restates the job for the kernels: a copy in the widest words that its alignment allows (layout.hpp).
//   2. launch_tuned tries forms of kernel, in an order that depends on whether the job transposes.
//   3. For each, `fit` works out that form's loops and its number of blocks, or declines (fit.cpp, fit_bricks.cpp). The
//      first form that fits, and that table.hpp has for the two element sizes, is launched.
//
// For example, a dense float32 source [1000, 600] is transposed into a dense float16 destination [600, 1000]. The job's
// nest, with strides in elements and the destination's fastest axis first, is
//
//      extent   dst stride   src stride
//        1000            1          600
//         600         1000            1
//
//   1. It converts, so the elements stay as they are. The mode is 32 to 16 bits, and a vector is 4 elements wide: 16
//      bytes of the wider side.
//   2. The source is faster along the second axis than along the first, so the job transposes: channels, tiles and
//      bricks are tried, in that order.
//   3. Channels decline, since no axis has 2 to 4 elements. For tiles, the destination's run is the first axis and the
//      source's the second. Both are multiples of 4 elements, so every vector is aligned and the tiles need not be
//      ragged. A tile is 64 elements square: 10 cover the source's run of 600, and 16 the destination's of 1000.
//      Elements fill 600/640 * 1000/1024 = 92% of those, which is over the 40% below which bricks are preferred.
//
// So dlf_tiles_32_to_16 is launched with 160 blocks. Block 17 takes tile 17 % 16 = 1 along the destination's run and
// 17 / 16 = 1 along the source's: it loads rows 64 to 127 of the source, columns 64 to 127, into shared memory, and
// stores each of its columns, converted, as part of a row of the destination.
#pragma once
#include "backends/cuda/kernels/launch.hpp"

namespace dlf::cuda {

// What a job takes in a payload when it shares a launch.
inline constexpr size_t address_pair_bytes = 2 * sizeof(uint64_t);

// Runs one job, or several that differ only in their addresses, in one launch; false if no tuned kernel takes them.
// Together they have at most `most_work`, in bytes if they are copies, and their payload fits.
bool launch_tuned(std::span<const Job *const> jobs, Launcher launch);

} // namespace dlf::cuda
