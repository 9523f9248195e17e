// The kernels of block scaling and quantising. A thread works on items: one element, or in the wide kernels a vector
// of 8 that follow one another on both sides and share their factors.
#pragma once
#include "backends/cuda/kernels/access.hpp"
#include "backends/cuda/kernels/tuned.hpp"
#include "convert/scaling.hpp"

namespace dlf::cuda {

inline constexpr int wide_item = 8;

// One axis of the launch's region, in items.
struct BlockAxis {
  Divisor steps, block, blocks; // the region's steps, those of a block, and the blocks that the region touches
  uint32_t lead;                // the steps of the first block that lie before the region
  int64_t dst, src;             // from item to item, in elements
  int64_t scale, bias;          // from block to block
};

struct alignas(16) BlockParameter {
  Access dst, src, scale, bias, tensor_scale; // each at the region's first point
  Scaling rule;
  Cast cast; // for the wide kernels
  IndexOperand dst_index, src_index;
  uint64_t bad_index_flag;
  // The last axis counts slices, which the indexes pick for the operands that have these set.
  bool picks_dst, picks_src, picks_scale_by_dst, picks_scale_by_src, picks_bias;
  int16_t start_bit;
  uint16_t axis_count;
  // Transforms that differ only in their addresses share a launch. This is the offset of a table, which has how far
  // dst, src and scale are moved for each.
  uint16_t moves;
  uint32_t count;                                       // of items, or when quantising, of blocks
  uint32_t block_items;                                 // in a whole block
  uint32_t group_shift;                                 // when quantising, 2^group_shift threads share a block
  alignas(16) std::byte payload[parameter_limit - 512]; // the axes come first

  DLF_DEVICE const BlockAxis &axis(int k) const { return reinterpret_cast<const BlockAxis *>(payload)[k]; }
};

// Where an item and its factors lie: offsets in elements, and the moves of its transform in bytes.
struct BlockItem {
  int64_t dst, src, scale, bias;
  uint32_t transform;
  bool skipped;

  DLF_DEVICE uint64_t moved(const BlockParameter &p, int operand) const {
    const uint64_t table = reinterpret_cast<uint64_t>(&p) + p.moves;
    return load_generic<8>(table + (transform * 3 + operand) * sizeof(uint64_t)).get<64>(0);
  }

  // Takes the last axis. `number` counts its slices, and then the transforms.
  DLF_DEVICE void enter_slice(const BlockParameter &p, uint32_t number) {
    const BlockAxis &axis = p.axis(p.axis_count - 1);
    const uint32_t slice = axis.steps.split(number);
    const uint64_t to = entry_of(&p, p.dst_index, slice), from = entry_of(&p, p.src_index, slice);
    transform = number;
    skipped = to >= p.dst_index.limit || from >= p.src_index.limit;
    if (skipped)
      return report_unless_padding(p.bad_index_flag, to, from);
    note_destination(slice, to);
    dst += static_cast<int64_t>(p.picks_dst ? to : slice) * axis.dst;
    src += static_cast<int64_t>(p.picks_src ? from : slice) * axis.src;
    scale += static_cast<int64_t>(p.picks_scale_by_dst ? to : p.picks_scale_by_src ? from : slice) * axis.scale;
    bias += static_cast<int64_t>(p.picks_bias ? from : slice) * axis.bias;
  }
};

template <int width> struct BlockValues {
  float values[width];

  template <int bits> DLF_DEVICE void read_vector(const BlockParameter &p, uint64_t address) {
    if constexpr (bits == 32) {
      const Vector<16> halves[2] = {load<16>(address), load<16>(address + 16)};
      DLF_EACH (i, width)
        values[i] = same_bits<float>(halves[i / 4].words[i % 4]);
    } else {
      decode<bits>(p.cast, load<bits>(address), values);
    }
  }

  template <int bits> DLF_DEVICE void write_vector(const BlockParameter &p, uint64_t address) {
    const Vector<bits> out = encode<bits>(p.cast, values);
    if constexpr (bits == 32) {
      store(address, out.template element<128>(0));
      store(address + 16, out.template element<128>(1));
    } else {
      store(address, out);
    }
  }

  DLF_DEVICE void read(const BlockParameter &p, int64_t offset, uint64_t moved) {
    if constexpr (width == 1) {
      values[0] = p.src.value(&p, offset, 0, moved);
    } else {
      const int bits = p.src.bits;
      const uint64_t address = p.src.base.at + moved + offset * bits / 8;
      bits == 16   ? read_vector<16>(p, address)
      : bits == 32 ? read_vector<32>(p, address)
      : bits == 8  ? read_vector<8>(p, address)
                   : read_vector<4>(p, address);
    }
  }

  DLF_DEVICE void write(const BlockParameter &p, int64_t offset, uint64_t moved, float scale, float bias) {
    DLF_EACH (i, width)
      values[i] = fmaf(values[i], scale, bias);
    const int bits = p.dst.bits;
    if constexpr (width == 1) {
      const uint64_t code = p.dst.encoded(values[0], p.rule.saturate, p.rule.round);
      bits < 8 ? p.dst.write_packed(offset, code, p.start_bit, moved) : p.dst.write(offset, code, moved);
    } else {
      const uint64_t address = p.dst.base.at + moved + offset * bits / 8;
      bits == 16   ? write_vector<16>(p, address)
      : bits == 32 ? write_vector<32>(p, address)
      : bits == 8  ? write_vector<8>(p, address)
                   : write_vector<4>(p, address);
    }
  }
};

// The steps `multiply` and `divide`: one item a thread.
template <int width> struct ScaleBlocks {
  using Parameter = BlockParameter;
  using Shared = NoShared;
  static constexpr int phases = 1, least_blocks_per_sm = 4;

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    uint32_t number = thread.block * block_threads + thread.index;
    if (number >= p.count)
      return;
    BlockItem at{};
    DLF_NO_UNROLL
    for (int k = 0; k + 1 < p.axis_count; k++) {
      const BlockAxis &axis = p.axis(k);
      const uint32_t step = axis.steps.split(number), block = axis.block.quotient(step + axis.lead);
      at = {at.dst + step * axis.dst, at.src + step * axis.src, at.scale + block * axis.scale,
            at.bias + block * axis.bias};
    }
    at.enter_slice(p, number);
    if (at.skipped)
      return;
    BlockValues<width> item;
    item.read(p, at.src, at.moved(p, 1));
    const float scale = p.scale.value(&p, at.scale, 1, at.moved(p, 2)), level = p.tensor_scale.value(&p, 0, 1);
    item.write(p, at.dst, at.moved(p, 0),
               p.rule.step == Scaling::Step::divide ? Scaling::multiplier_for(scale, level) : scale * level,
               p.bias.value(&p, at.bias, -0.0F));
  }
};

// The steps `measure` and `quantize`. A group of threads shares each block:
//
// 0. Each thread finds the largest magnitude of its items.
// 1. One thread for each block, all in the first warps, derives the scale from those.
// 2. Each thread reads its items again, from the cache, and writes them.
template <int width> struct QuantizeBlocks {
  using Parameter = BlockParameter;
  struct Shared {
    uint32_t magnitudes[block_threads], multipliers[block_threads];
  };
  static constexpr int phases = 3, least_blocks_per_sm = 4;

  static DLF_DEVICE BlockItem corner_of(const Parameter &p, uint32_t number) {
    BlockItem at{};
    DLF_NO_UNROLL
    for (int k = 0; k + 1 < p.axis_count; k++) {
      const BlockAxis &axis = p.axis(k);
      const uint32_t block = axis.blocks.split(number), step = block * axis.block.value;
      at = {at.dst + step * axis.dst, at.src + step * axis.src, at.scale + block * axis.scale};
    }
    at.enter_slice(p, number);
    return at;
  }

  // Calls `visit` with each of the thread's items that lies inside the region, and its offset in the destination.
  template <class Visit>
  static DLF_DEVICE void for_each_item(const Parameter &p, const BlockItem &corner, uint32_t block, uint32_t first,
                                       const Visit &visit) {
    DLF_NO_UNROLL
    for (uint32_t next = first; next < p.block_items; next += 1U << p.group_shift) {
      int64_t dst = corner.dst, src = corner.src;
      uint32_t item = next, number = block;
      bool inside = true;
      DLF_NO_UNROLL
      for (int k = 0; k + 1 < p.axis_count; k++) {
        const BlockAxis &axis = p.axis(k);
        const uint32_t step = axis.block.split(item);
        inside &= axis.blocks.split(number) * axis.block.value + step < axis.steps.value;
        dst += step * axis.dst;
        src += step * axis.src;
      }
      if (!inside)
        continue;
      BlockValues<width> values;
      values.read(p, src, corner.moved(p, 1));
      visit(values, dst);
    }
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared &shared, Thread thread) {
    const uint32_t groups = block_threads >> p.group_shift, size = 1U << p.group_shift;
    const uint32_t group = phase == 1 ? thread.index : thread.index >> p.group_shift;
    const uint32_t block = thread.block * groups + group;
    if (group >= groups || block >= p.count || (phase == 2 && !p.dst.base.present()))
      return;
    const BlockItem corner = corner_of(p, block);
    if (corner.skipped)
      return;
    uint32_t largest = 0;
    if constexpr (phase == 0) {
      for_each_item(p, corner, block, thread.index % size, [&](const BlockValues<width> &item, int64_t /*dst*/) {
        DLF_EACH (i, width)
          largest = larger(largest, Scaling::magnitude_of(item.values[i]));
      });
      store_shared<4>(&shared.magnitudes[thread.index], {{largest}});
    } else if constexpr (phase == 1) {
      DLF_NO_UNROLL
      for (uint32_t i = 0; i < size; i++)
        largest = larger(largest, load_shared<4>(&shared.magnitudes[group * size + i]).words[0]);
      const float level = p.tensor_scale.value(&p, 0, 1), scale = p.rule.scale_for(largest, level);
      p.scale.write(corner.scale, p.scale.encoded(scale, false, false), corner.moved(p, 2));
      store_shared<4>(&shared.multipliers[group], {{rules::bits_of(Scaling::multiplier_for(scale, level))}});
    } else {
      const float multiplier = rules::float_of(load_shared<4>(&shared.multipliers[group]).words[0]);
      for_each_item(p, corner, block, thread.index % size, [&](BlockValues<width> &item, int64_t dst) {
        item.write(p, dst, corner.moved(p, 0), multiplier, -0.0F);
      });
    }
  }
};

#define DLF_BLOCK_KERNELS(X)                                                                                           \
  X(scale_elements, ScaleBlocks<1>)                                                                                    \
  X(scale_vectors, ScaleBlocks<wide_item>)                                                                             \
  X(quantize_elements, QuantizeBlocks<1>)                                                                              \
  X(quantize_vectors, QuantizeBlocks<wide_item>)

} // namespace dlf::cuda
