// The gather kernel: a thread collects one aligned vector of the destination, from a source with any strides.
#pragma once
#include "backends/cuda/kernels/tuned.hpp"

namespace dlf::cuda {

struct GatherShape {
  // `run` counts through one run of the destination, and `runs` from one run to the next. A run covers several axes
  // only if its fastest is at least a vector long, so a vector crosses the end of at most one row of that axis.
  Loops<6> run, runs;
  Divisor run_vectors; // vectors that a run can touch
  uint32_t items;

  // Where the destination has gaps, no vector can be stored whole. `run` then counts through just one thread's
  // elements, which lie `spacing` steps apart along the longest axis, so that neighbouring threads access neighbouring
  // elements. On an axis of 10, with vectors of 4, the spacing is 3: the threads take 0 3 6 9, 1 4 7 and 2 5 8, and
  // `full_steps` is 1. Without gaps, all three of these are 1.
  Divisor spacing, items_per_step;
  uint32_t full_steps; // a thread that starts at this step of that axis, or later, has one element fewer
};

template <Mode mode> struct Gather {
  using Base = Tuned<Form::gather, GatherShape, mode>;
  using Parameter = Base::Parameter;
  using Shared = NoShared;
  static constexpr int phases = 1;
  // Left to itself, the compiler spills on sm_120 to fit one block more.
  static constexpr int least_blocks_per_sm = Base::vector_width > 4 && !Base::plain ? 5 : 0;

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    constexpr int vector_width = Base::vector_width, from_bytes = Base::from / 8, to_bytes = Base::to / 8;
    const GatherShape &shape = p.shape;
    uint32_t item = thread.block * block_threads + thread.index;
    if (item >= shape.items)
      return;
    const uint32_t vector = shape.run_vectors.split(item);
    const ItemStart origin = Base::find(p, shape.runs, item);

    const Loop &fastest = shape.run.loop[0];
    const uint32_t misalignment = fastest.dst == to_bytes ? origin.dst.address % Base::out_bytes / to_bytes : 0;
    uint32_t step = shape.items_per_step.quotient(item);
    const auto length = static_cast<int32_t>(shape.run.size - (shape.spacing.split(step) >= shape.full_steps));
    const auto position = static_cast<int32_t>(vector * vector_width - misalignment);
    if (origin.skipped() || position >= length)
      return;
    const auto valid = ValidElements<vector_width>::of(position, length);

    // Element i lies at `source + i * fastest.src`, and from `in_row` on it lies `jump` further.
    const int32_t before = larger(-position, 0);
    uint32_t row = position + before;
    const uint64_t source = origin.src + shape.run.locate(row).src - before * fastest.src;
    const auto in_row = static_cast<int32_t>(fastest.extent.value - fastest.extent.split(row)) + before;
    const bool crosses = in_row < vector_width && position + in_row < length;
    typename Base::In in{};
    if (fastest.src == from_bytes && !crosses) {
      in = UnalignedLoad<Base::in_bytes>::fetch(source, origin.span).shifted();
    } else {
      const int64_t jump =
          crosses ? origin.src + shape.run.locate(position + in_row).src - in_row * fastest.src - source : 0;
      Vector<from_bytes> elements[vector_width] = {};
      DLF_EACH (i, vector_width)
        if (valid.has(i))
          elements[i] = load<from_bytes>((i < in_row ? source : source + jump) + i * fastest.src);
      DLF_EACH (i, vector_width)
        in.set_element(i, elements[i]);
    }
    const Target target = origin.dst.advanced(position * fastest.dst, position);
    const typename Base::Out out = Base::convert(p, in, target);
    if (valid.is_whole() && fastest.dst == to_bytes)
      return store(target.address, out);
    DLF_EACH (i, vector_width)
      if (valid.has(i))
        store(target.address + i * fastest.dst, out.template element<Base::to>(i));
  }
};

} // namespace dlf::cuda
