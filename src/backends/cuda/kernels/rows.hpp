// Both sides share their fastest axis, and it holds whole, aligned vectors.
#pragma once
#include "backends/cuda/kernels/frame.hpp"

namespace dlf::cuda {

// Two 16-byte loads in flight a thread matched a flat copy on an H100. A thread's second vector lies a fixed distance
// from its first, half-way along the slice's slowest axis, so that it finds both with one set of divisions.
struct RowsShape {
  Loops<6> first_half;
  Offsets to_second;
  uint32_t second_size; // vectors in the second half, which may be the smaller
  uint32_t items;
};

template <Mode mode> struct Rows {
  using F = Frame<Form::rows, RowsShape, mode>;
  using Parameter = F::Parameter;
  using Shared = NoShared;
  static constexpr int phases = 1;
  // Keeps the registers of rare paths from halving the loads in flight.
  static constexpr int least_blocks = F::lanes > 4 ? 5 : 6;

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    const RowsShape &shape = p.shape;
    const uint32_t item = thread.block * block_threads + thread.index;
    if (item >= shape.items)
      return;
    const Origin origin = F::find(p, shape.first_half, item);
    if (origin.skipped())
      return;
    const bool has_second = item - origin.dst.slice * shape.first_half.size < shape.second_size;
    typename F::In in[2] = {load<F::in_bytes>(origin.src)};
    if (has_second)
      in[1] = load<F::in_bytes>(origin.src + shape.to_second.src);
    Target target = origin.dst;
    F::for_each(in, 1 + has_second, [&](const F::In &vector) {
      store(target.address, F::convert(p, vector, target));
      target = target.advanced(shape.to_second.dst, shape.to_second.order);
    });
  }
};

} // namespace dlf::cuda
