// For what a square tile fits badly: short axes on either side or both, a short axis that both share, small steps.
// A block moves a box of any shape. It copies the aligned vectors that cover the box's source rows into shared memory
// as they are, and then collects aligned vectors of the destination from there, element by element.
//
// Each stride in shared memory equals the source's modulo 16. So loading shifts nothing, whatever the alignment, and an
// element's place there is still a sum over its axes.
#pragma once
#include "backends/cuda/kernels/frame.hpp"

namespace dlf::cuda {

struct BricksShape {
  // Sized for seven blocks on an SM of an H100; not measured.
  static constexpr int loads_per_thread = 5, buffer_bytes = 24 * 1024;
  static constexpr int most_lanes = 8, longest_period = block_threads - most_lanes;

  // An axis that the bricks cut. The last brick along it has fewer steps.
  struct Cut {
    uint32_t steps, extent;
  };

  // The first two loops follow the two cuts: of the last axis of a destination row, and of the slowest of `dst_rows`.
  Loops<6> bricks;
  Cut length_cut, rows_cut;

  // In these, the other side is shared memory.
  Loops<4> src_rows, dst_rows;
  Loops<3> period; // the axes of a destination row but for its last, which has the stride `period_step`
  Divisor period_size;
  int32_t period_step;
  uint32_t rows_per_step; // of `rows_cut`

  int32_t src_row_begin, src_row_bytes; // from a row's first element to its lowest, and its span
  Divisor src_slots, dst_slots;         // vectors that a row can touch
};

constexpr int brick_lanes(Mode mode) {
  return mode.lanes() < BricksShape::most_lanes ? mode.lanes() : BricksShape::most_lanes;
}

template <Mode mode> struct Bricks {
  using F = Frame<Form::bricks, BricksShape, mode, brick_lanes(mode)>;
  using Parameter = F::Parameter;
  static constexpr int phases = 2;
  static constexpr int lanes = F::lanes, from_bytes = F::from / 8, to_bytes = F::to / 8;

  struct alignas(16) Shared {
    Vector<16> target;
    Vector<16> box; // the first element's place in the buffer, the length of a row, and the count of slots
    // For a vector that starts at each place in the period, where its elements lie, modulo 2^16.
    uint16_t offsets[block_threads][lanes];
    std::byte buffer[BricksShape::buffer_bytes / 32 * 33];
  };

  // A spare word after every 32 spreads strides that are powers of two over the banks.
  static DLF_DEVICE uint32_t padded(uint32_t offset) { return offset + offset / 128 * 4; }
  // Neighbouring threads are `lanes` places apart.
  static DLF_DEVICE uint32_t swizzled(uint32_t place) { return place ^ place / 8 % 8; }

  static DLF_DEVICE void describe(const BricksShape &shape, Shared &shared, const Origin &origin, Thread thread) {
    if (thread.index < shape.period_size.value + lanes - 1) {
      uint32_t periods = thread.index;
      const auto within = static_cast<uint32_t>(shape.period.split(periods).src);
      DLF_EACH (i, lanes)
        if (const uint32_t place = thread.index - i; place < shape.period_size.value)
          store_shared<2>(&shared.offsets[swizzled(place)][i], {{within + periods * shape.period_step}});
    }
    if (thread.index == block_threads - 1) {
      uint32_t block = thread.block;
      const auto steps = [&](const BricksShape::Cut &cut, const Loop &loop) {
        return smaller(cut.steps, cut.extent - loop.extent.split(block) * cut.steps);
      };
      const uint32_t length = steps(shape.length_cut, shape.bricks.loop[0]) * shape.period_size.value;
      const uint32_t rows = steps(shape.rows_cut, shape.bricks.loop[1]) * shape.rows_per_step;
      const auto first = static_cast<uint32_t>((origin.src + shape.src_row_begin) % 16) - shape.src_row_begin;
      share(&shared.target, origin.dst);
      store_shared<16>(&shared.box, {{first, length, origin.skipped() ? 0 : rows * shape.dst_slots.value, 0}});
    }
  }

  // The last brick along a cut loads as much as the others, so far as that lies within the source's span.
  static DLF_DEVICE void load_rows(const BricksShape &shape, Shared &shared, const Origin &origin, uint32_t thread) {
    constexpr int count = BricksShape::loads_per_thread;
    constexpr uint32_t nowhere = ~0U;
    const uint64_t lowest = origin.src + shape.src_row_begin;
    Vector<16> in[count] = {};
    uint32_t places[count];
    DLF_EACH (u, count) {
      places[u] = nowhere;
      uint32_t row = u * block_threads + thread;
      const uint32_t slot = shape.src_slots.split(row);
      if (row >= shape.src_rows.size)
        continue;
      const Offsets at = shape.src_rows.locate(row);
      const auto offset = static_cast<int32_t>(slot * 16 - (lowest + at.src) % 16);
      const uint64_t address = lowest + at.src + offset;
      if (offset >= shape.src_row_bytes)
        continue;
      places[u] = padded(static_cast<uint32_t>(lowest % 16 + at.dst + offset));
      if (origin.span.holds(address, 16))
        in[u] = load<16>(address);
      else if (origin.span.touches(address, 16))
        in[u] = load_bytes<16>(address, origin.span);
    }
    DLF_EACH (u, count)
      if (places[u] != nowhere)
        DLF_EACH (k, 4)
          store_shared<4>(&shared.buffer[places[u] + 4 * k], {{in[u].words[k]}});
  }

  static DLF_DEVICE F::In collect(const Shared &shared, uint32_t start, uint32_t place, Part<lanes> part) {
    constexpr int piece_bytes = from_bytes < 4 ? from_bytes : 4, pieces = from_bytes / piece_bytes;
    const auto offsets = load_shared<2 * lanes>(shared.offsets[swizzled(place)]);
    Vector<piece_bytes> read[lanes * pieces] = {};
    DLF_EACH (i, lanes) {
      const uint32_t at = padded((start + offsets.template get<16>(i)) & 0xffff);
      if (part.has(i))
        DLF_EACH (k, pieces)
          read[i * pieces + k] = load_shared<piece_bytes>(&shared.buffer[at + 4 * k]);
    }
    typename F::In in{};
    DLF_EACH (i, lanes * pieces)
      in.set_element(i, read[i]);
    return in;
  }

  static DLF_DEVICE void store_rows(const Parameter &p, const Shared &shared, uint32_t thread) {
    const BricksShape &shape = p.shape;
    const Target origin = shared_target(&shared.target);
    const Vector<16> box = load_shared<16>(&shared.box);
    const auto length = static_cast<int32_t>(box.words[1]);
    DLF_NO_UNROLL
    for (uint32_t item = thread; item < box.words[2]; item += block_threads) {
      uint32_t row = item;
      const uint32_t slot = shape.dst_slots.split(row);
      const Offsets at = shape.dst_rows.locate(row);
      const auto position = static_cast<int32_t>(slot * lanes - (origin.address + at.dst) % F::out_bytes / to_bytes);
      if (position >= length)
        continue;
      // Counted from `lanes` periods early, because a row's first vector may start before it.
      uint32_t periods = position + lanes * shape.period_size.value;
      const uint32_t place = shape.period_size.split(periods);
      const uint32_t start = box.words[0] + static_cast<uint32_t>(at.src) + (periods - lanes) * shape.period_step;
      const auto part = Part<lanes>::of(position, length);
      const Target target = origin.advanced(at.dst + position * to_bytes, at.order + position);
      store_part<F::to>(target.address, F::convert(p, collect(shared, start, place, part), target), part);
    }
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared &shared, Thread thread) {
    if constexpr (phase == 0) {
      const Origin origin = F::find(p, p.shape.bricks, thread.block);
      describe(p.shape, shared, origin, thread);
      if (!origin.skipped())
        load_rows(p.shape, shared, origin, thread.index);
    } else {
      store_rows(p, shared, thread.index);
    }
  }
};

} // namespace dlf::cuda
