// The rows kernel: both sides have the same fastest axis, and it holds whole, aligned vectors. A thread moves two.
#pragma once
#include "backends/cuda/kernels/tuned.hpp"

namespace dlf::cuda {

// With two 16-byte loads in flight in each thread, a prototype matched a flat copy's speed on an H100. A thread's
// second vector lies a fixed distance from its first, half-way along the slice's slowest axis, so that it finds both
// with one set of divisions.
struct RowsShape {
  Loops<6> first_half;
  Offsets to_second;
  uint32_t second_size; // vectors in the second half, which may be the smaller
  uint32_t items;
};

template <Mode mode> struct Rows {
  using Base = Tuned<Form::rows, RowsShape, mode>;
  using Parameter = Base::Parameter;
  using Shared = NoShared;
  static constexpr int phases = 1;
  // Otherwise the registers of rare conversions would halve the number of threads, and so of loads in flight.
  static constexpr int least_blocks_per_sm = Base::vector_width > 4 ? 5 : 6;

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    const RowsShape &shape = p.shape;
    const uint32_t item = thread.block * block_threads + thread.index;
    if (item >= shape.items)
      return;
    const ItemStart origin = Base::find(p, shape.first_half, item);
    if (origin.skipped())
      return;
    const bool has_second = item - origin.dst.slice * shape.first_half.size < shape.second_size;
    typename Base::In in[2] = {load<Base::in_bytes>(origin.src)};
    if (has_second)
      in[1] = load<Base::in_bytes>(origin.src + shape.to_second.src);
    Target target = origin.dst;
    Base::for_each(in, 1 + has_second, [&](const Base::In &vector) {
      store(target.address, Base::convert(p, vector, target));
      target = target.advanced(shape.to_second.dst, shape.to_second.linear);
    });
  }
};

} // namespace dlf::cuda
