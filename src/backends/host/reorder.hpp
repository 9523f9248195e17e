#pragma once
#include "backends/host/layouts.hpp"

#include <string_view>
#include <variant>

namespace dlf::host {

// A shorter run has too few whole cache lines to gain from non-temporal stores.
inline constexpr int64_t min_non_temporal_bytes = 4 * cache_line;

// Reorder's `wide_blocks` for a job of so many elements. Such blocks take long to plan, so a small job may have few.
int64_t wide_blocks_for(const LayoutKernels &kernels, int64_t elements);

// Copies a tile from one layout to another. It picks a kernel of layouts.hpp for the fastest loops, and makes that
// kernel's table once for all tiles of one shape. The remaining loops call the kernel. It takes the first kernel that
// suits:
//
//     NonTemporalRuns   long cells, if non-temporal stores are wanted
//     Fill              the source repeats one cell along the destination's rows
//     Transpose, Bands  each side is contiguous along different axes, for at least a block; MatrixTranspose too
//     Shuffle           cells smaller than a block, in a dense row of the destination
//     Cells             anything else
class Reorder {
public:
  // The loops ascend through the destination. With `non_temporal`, runs that are long enough get such stores.
  // A shuffle may have up to `wide_blocks` blocks of a cache line.
  Reorder(const Loops &loops, int64_t element_bytes, bool non_temporal, int64_t wide_blocks);

  void operator()(const LayoutKernels &kernels, std::byte *to, const std::byte *from, Prefetcher &prefetcher,
                  std::byte *scratch = nullptr) const;
  // The size of `scratch`, which only Bands need.
  int64_t scratch_bytes() const;

  bool is_non_temporal() const {
    return std::holds_alternative<NonTemporalRuns>(inner_) || std::holds_alternative<Bands>(inner_);
  }
  // Whether it transposes with ordinary stores.
  bool transposes() const {
    return std::holds_alternative<Transpose>(inner_) || std::holds_alternative<MatrixTranspose>(inner_);
  }
  // As dlf_explain prints it. There "tiles" stands for a transpose, as it does on the GPU.
  std::string_view name() const;

private:
  // Each takes the loops that its kernel covers out of `outer_`, or leaves `outer_` as it is and returns false.
  bool plan_non_temporal(int64_t cell_bytes);
  bool plan_fill(int64_t cell_bytes);
  bool plan_transpose(int64_t cell_bytes, bool non_temporal);
  bool plan_shuffle(int64_t cell_bytes, int64_t width, int64_t max_blocks);
  void plan_cells(int64_t cell_bytes);

  std::variant<Cells, Fill, Transpose, MatrixTranspose, Shuffle, NonTemporalRuns, Bands> inner_;
  Loops outer_;
  Offset start_{0, 0};
  int64_t prefetch_lines_ = 0; // before each call of a kernel that does not prefetch by itself
};

} // namespace dlf::host
