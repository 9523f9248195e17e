// The bricks kernel, for what a square tile fits badly: short axes on either side or both, a short axis that both
// share, and small strides. A block moves one brick: a part of the tensor with some extent along every axis, which
// fit_bricks.cpp chooses. A row is a stretch of the brick that is contiguous, or in the source nearly so.
//
//   phase 0  copies the aligned vectors that cover the brick's source rows into shared memory, as they are;
//   phase 1  collects aligned vectors of the destination from there, element by element, and converts and stores them.
//
// Each stride in shared memory equals the source's modulo 16 bytes. So loading shifts nothing, whatever the alignment,
// and an element's offset there is still a sum over its axes.
#pragma once
#include "backends/cuda/kernels/tuned.hpp"

namespace dlf::cuda {

struct BricksShape {
  // Sized for seven blocks on an SM of an H100; not measured.
  static constexpr int loads_per_thread = 5, buffer_bytes = 24 * 1024;
  static constexpr int most_vector_width = 8, longest_period = block_threads - most_vector_width;

  // An axis that is divided among several bricks, of which the last may be shorter.
  struct Cut {
    uint32_t brick_extent, extent;
  };

  // From one brick to the next. The first loop is along `length_cut`, the slowest axis of a destination row, and the
  // second along `rows_cut`, the slowest of `dst_rows`.
  Loops<6> bricks;
  Cut length_cut, rows_cut;

  // From one row to the next. In `src_rows` the `dst` strides are those of shared memory, and in the others the `src`.
  Loops<4> src_rows, dst_rows;
  // The axes of a destination row but for its slowest. Their pattern of offsets in shared memory repeats along the row,
  // `period_stride` bytes further each time.
  Loops<3> period;
  Divisor period_size;
  int32_t period_stride;
  uint32_t rows_per_step; // of `rows_cut`

  int32_t src_row_begin, src_row_bytes;     // from a row's first element to its lowest, and its span
  Divisor src_row_vectors, dst_row_vectors; // vectors that a row can touch
};

constexpr int brick_vector_width(Mode mode) {
  return mode.vector_width() < BricksShape::most_vector_width ? mode.vector_width() : BricksShape::most_vector_width;
}

template <Mode mode> struct Bricks {
  using Base = Tuned<Form::bricks, BricksShape, mode, brick_vector_width(mode)>;
  using Parameter = Base::Parameter;
  static constexpr int phases = 2;
  static constexpr int vector_width = Base::vector_width, from_bytes = Base::from / 8, to_bytes = Base::to / 8;

  struct alignas(16) Shared {
    Vector<16> target;
    Vector<16> brick; // the first element's offset in the buffer, the length of a row, and the vectors to store
    // For a vector that starts at each position in the period, where its elements lie, modulo 2^16.
    uint16_t offsets[block_threads][vector_width];
    std::byte buffer[BricksShape::buffer_bytes / 32 * 33];
  };

  // A spare word after every 32 spreads strides that are powers of two over the banks.
  static DLF_DEVICE uint32_t padded(uint32_t offset) { return offset + offset / 128 * 4; }
  // Neighbouring threads are `vector_width` positions apart in the table of offsets.
  static DLF_DEVICE uint32_t swizzled(uint32_t in_period) { return in_period ^ in_period / 8 % 8; }

  static DLF_DEVICE void fill_tables(const BricksShape &shape, Shared &shared, const ItemStart &origin, Thread thread) {
    if (thread.index < shape.period_size.value + vector_width - 1) {
      uint32_t periods = thread.index;
      const auto within = static_cast<uint32_t>(shape.period.split(periods).src);
      DLF_EACH (i, vector_width)
        if (const uint32_t in_period = thread.index - i; in_period < shape.period_size.value)
          store_shared<2>(&shared.offsets[swizzled(in_period)][i], {{within + periods * shape.period_stride}});
    }
    if (thread.index == block_threads - 1) {
      uint32_t block = thread.block;
      const auto steps = [&](const BricksShape::Cut &cut, const Loop &loop) {
        return smaller(cut.brick_extent, cut.extent - loop.extent.split(block) * cut.brick_extent);
      };
      const uint32_t length = steps(shape.length_cut, shape.bricks.loop[0]) * shape.period_size.value;
      const uint32_t rows = steps(shape.rows_cut, shape.bricks.loop[1]) * shape.rows_per_step;
      const auto first = static_cast<uint32_t>((origin.src + shape.src_row_begin) % 16) - shape.src_row_begin;
      store_shared_target(&shared.target, origin.dst);
      store_shared<16>(&shared.brick, {{first, length, origin.skipped() ? 0 : rows * shape.dst_row_vectors.value, 0}});
    }
  }

  // The last brick along a cut loads as much as the others, so far as that lies within the source's span.
  static DLF_DEVICE void load_rows(const BricksShape &shape, Shared &shared, const ItemStart &origin, uint32_t thread) {
    constexpr int count = BricksShape::loads_per_thread;
    constexpr uint32_t nowhere = ~0U;
    const uint64_t lowest = origin.src + shape.src_row_begin;
    Vector<16> in[count] = {};
    uint32_t buffer_offsets[count];
    DLF_EACH (u, count) {
      buffer_offsets[u] = nowhere;
      uint32_t row = u * block_threads + thread;
      const uint32_t vector = shape.src_row_vectors.split(row);
      if (row >= shape.src_rows.size)
        continue;
      const Offsets at = shape.src_rows.locate(row);
      const auto offset = static_cast<int32_t>(vector * 16 - (lowest + at.src) % 16);
      const uint64_t address = lowest + at.src + offset;
      if (offset >= shape.src_row_bytes)
        continue;
      buffer_offsets[u] = padded(static_cast<uint32_t>(lowest % 16 + at.dst + offset));
      if (origin.span.holds(address, 16))
        in[u] = load<16>(address);
      else if (origin.span.touches(address, 16))
        in[u] = load_bytes<16>(address, origin.span);
    }
    DLF_EACH (u, count)
      if (buffer_offsets[u] != nowhere)
        DLF_EACH (k, 4)
          store_shared<4>(&shared.buffer[buffer_offsets[u] + 4 * k], {{in[u].words[k]}});
  }

  static DLF_DEVICE Base::In collect(const Shared &shared, uint32_t start, uint32_t in_period,
                                     ValidElements<vector_width> valid) {
    constexpr int word_bytes = from_bytes < 4 ? from_bytes : 4, element_words = from_bytes / word_bytes;
    const auto offsets = load_shared<2 * vector_width>(shared.offsets[swizzled(in_period)]);
    Vector<word_bytes> read[vector_width * element_words] = {};
    DLF_EACH (i, vector_width) {
      const uint32_t at = padded((start + offsets.template get<16>(i)) & 0xffff);
      if (valid.has(i))
        DLF_EACH (k, element_words)
          read[i * element_words + k] = load_shared<word_bytes>(&shared.buffer[at + 4 * k]);
    }
    typename Base::In in{};
    DLF_EACH (i, vector_width * element_words)
      in.set_element(i, read[i]);
    return in;
  }

  static DLF_DEVICE void store_rows(const Parameter &p, const Shared &shared, uint32_t thread) {
    const BricksShape &shape = p.shape;
    const Target origin = load_shared_target(&shared.target);
    const Vector<16> brick = load_shared<16>(&shared.brick);
    const auto length = static_cast<int32_t>(brick.words[1]);
    DLF_NO_UNROLL
    for (uint32_t item = thread; item < brick.words[2]; item += block_threads) {
      uint32_t row = item;
      const uint32_t vector = shape.dst_row_vectors.split(row);
      const Offsets at = shape.dst_rows.locate(row);
      const auto position =
          static_cast<int32_t>(vector * vector_width - (origin.address + at.dst) % Base::out_bytes / to_bytes);
      if (position >= length)
        continue;
      // Counted from `vector_width` periods early, because a row's first vector may start before it.
      uint32_t periods = position + vector_width * shape.period_size.value;
      const uint32_t in_period = shape.period_size.split(periods);
      const uint32_t start =
          brick.words[0] + static_cast<uint32_t>(at.src) + (periods - vector_width) * shape.period_stride;
      const auto valid = ValidElements<vector_width>::of(position, length);
      const Target target = origin.advanced(at.dst + position * to_bytes, at.linear + position);
      store_valid<Base::to>(target.address, Base::convert(p, collect(shared, start, in_period, valid), target), valid);
    }
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared &shared, Thread thread) {
    if constexpr (phase == 0) {
      const ItemStart origin = Base::find(p, p.shape.bricks, thread.block);
      fill_tables(p.shape, shared, origin, thread);
      if (!origin.skipped())
        load_rows(p.shape, shared, origin, thread.index);
    } else {
      store_rows(p, shared, thread.index);
    }
  }
};

} // namespace dlf::cuda
