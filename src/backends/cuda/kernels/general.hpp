// The general kernel: it runs any job at all, one element a thread, and several different jobs in one launch.
#pragma once
#include "backends/cuda/kernels/operands.hpp"
#include "convert/rules.hpp"

namespace dlf::cuda {

struct General {
  static constexpr int phases = 1;
  // With four, the compiler spills on sm_120.
  static constexpr int least_blocks_per_sm = 3;
  using Shared = NoShared;

  // Tensors' strides are in bits, and factors' in bytes.
  struct Loop {
    uint64_t extent;
    int64_t dst, src, scale, bias;
  };

  // One job. Its loops follow it, and then the one that counts slices.
  struct Task {
    uint64_t dst, src;
    uint64_t slice_elements, elements;
    Operand scale, bias;
    IndexOperand dst_index, src_index;
    Converter converter;
    uint8_t dst_bit, src_bit, dst_bits, src_bits, loop_count;

    DLF_DEVICE const Loop *loops() const { return reinterpret_cast<const Loop *>(this + 1); }
  };

  // Indexed slices of a packed destination may share bytes, and the host cannot know which. They take several launches.
  // Each writes only the elements whose bit offset, modulo this period, is its `start_bit`, and no two of those touch
  // the same byte. So uint4 takes four launches, for the bits 0, 4, 8 and 12.
  static constexpr int start_bit_period = 16;
  static constexpr int any_start_bit = -1;

  static constexpr size_t most_tasks = 20;
  struct alignas(16) Parameter {
    uint32_t first_block[most_tasks + 1];
    uint16_t task_offset[most_tasks];
    int16_t start_bit;
    uint64_t bad_index_flag; // an indexed job has a launch to itself
    alignas(16) std::byte payload[parameter_limit - 144];
  };

  struct Offsets {
    int64_t dst, src, scale, bias;
  };

  static DLF_DEVICE Offsets locate(const Task &task, Offsets at, uint64_t element) {
    DLF_NO_UNROLL
    for (int k = 0; k < task.loop_count; k++) {
      const Loop &loop = task.loops()[k];
      const uint64_t outer = element < loop.extent ? 0 : element / loop.extent;
      const auto step = static_cast<int64_t>(element - outer * loop.extent);
      at = {at.dst + step * loop.dst, at.src + step * loop.src, at.scale + step * loop.scale,
            at.bias + step * loop.bias};
      element = outer;
    }
    return at;
  }

  // Up to 8 bytes, at any alignment.
  static DLF_DEVICE uint64_t read(uint64_t address, int bytes) {
    if (bytes == 8 && address % 8 == 0)
      return load_generic<8>(address).get<64>(0);
    if (bytes == 4 && address % 4 == 0)
      return load_generic<4>(address).words[0];
    if (bytes == 2 && address % 2 == 0)
      return load_generic<2>(address).words[0];
    uint64_t value = 0;
    DLF_NO_UNROLL
    for (int i = 0; i < bytes; i++)
      value |= uint64_t{load_generic<1>(address + i).words[0]} << 8 * i;
    return value;
  }

  static DLF_DEVICE void write(uint64_t address, int bytes, uint64_t value) {
    const auto low = static_cast<uint32_t>(value);
    if (bytes == 8 && address % 8 == 0) {
      store<8>(address, {{low, static_cast<uint32_t>(value >> 32)}});
    } else if (bytes == 4 && address % 4 == 0) {
      store<4>(address, {{low}});
    } else if (bytes == 2 && address % 2 == 0) {
      store<2>(address, {{low}});
    } else {
      DLF_NO_UNROLL
      for (int i = 0; i < bytes; i++)
        store<1>(address + i, {{static_cast<uint32_t>(value >> 8 * i)}});
    }
  }

  static DLF_DEVICE float factor(const Parameter &p, const Operand &operand, int64_t offset, float otherwise) {
    return operand.present() ? same_bits<float>(static_cast<uint32_t>(read(operand.address(&p) + offset, 4)))
                             : otherwise;
  }

  static DLF_DEVICE Bits converted(const Parameter &p, const Task &task, const Offsets &at) {
    const uint64_t address = task.src + (at.src >> 3);
    const int bit = static_cast<int>(at.src & 7);
    const bool wide = task.src_bits == 128;
    const Bits in{read(address, wide ? 8 : (bit + task.src_bits + 7) / 8) >> bit, wide ? read(address + 8, 8) : 0};
    if (!task.scale.present() && !task.bias.present())
      return task.converter(in);
    return task.converter(in, factor(p, task.scale, at.scale, 1), factor(p, task.bias, at.bias, -0.0F));
  }

  static DLF_DEVICE uint64_t entry_of(const Parameter &p, const IndexOperand &index, uint64_t slice) {
    if (!index.entries.present())
      return slice;
    const uint64_t entry = read(index.entries.address(&p) + slice * index.stride, index.wide ? 8 : 4);
    return index.wide ? entry : widen_entry(static_cast<uint32_t>(entry));
  }

  // Elements ascend through the destination, so the thread of the first one that touches a byte converts the later ones
  // in that byte too, and stores it once. In a launch with a `start_bit`, each thread writes only its own element.
  static DLF_DEVICE void move_packed(const Parameter &p, const Task &task, const Offsets &slice, uint64_t element) {
    const int bits = task.dst_bits;
    const Offsets own = locate(task, slice, element);
    const bool alone = p.start_bit != any_start_bit;
    if (alone && (own.dst & (start_bit_period - 1)) != p.start_bit)
      return;
    int64_t byte = own.dst >> 3;
    if (!alone && element > 0 && (locate(task, slice, element - 1).dst + bits - 1) >> 3 == byte)
      byte++;
    const uint64_t end = alone ? element + 1 : task.slice_elements;
    DLF_NO_UNROLL
    for (; byte * 8 < own.dst + bits; byte++) {
      // The byte lies in bits 8 to 15 of these, which leaves room for an element that starts in the byte before.
      uint32_t value = 0, mask = 0;
      Offsets at = own;
      DLF_NO_UNROLL
      for (uint64_t next = element + 1; at.dst < byte * 8 + 8; at = locate(task, slice, next++)) {
        const int shift = static_cast<int>(at.dst - byte * 8) + 8;
        value |= static_cast<uint32_t>(converted(p, task, at).low) << shift;
        mask |= ((1U << bits) - 1) << shift;
        if (next == end)
          break;
      }
      const uint32_t kept = ~mask >> 8 & 0xff;
      store<1>(task.dst + byte, {{value >> 8 | (kept ? load_generic<1>(task.dst + byte).words[0] & kept : 0)}});
    }
  }

  static DLF_DEVICE void move(const Parameter &p, const Task &task, uint64_t element) {
    Offsets first{task.dst_bit, task.src_bit, 0, 0};
    if (task.dst_index.entries.present() || task.src_index.entries.present()) {
      const uint64_t slice = element / task.slice_elements;
      element -= slice * task.slice_elements;
      const uint64_t dst = entry_of(p, task.dst_index, slice), src = entry_of(p, task.src_index, slice);
      if (dst >= task.dst_index.limit || src >= task.src_index.limit)
        return report_unless_padding(p.bad_index_flag, dst, src);
      note_destination(slice, dst);
      const Loop &loop = task.loops()[task.loop_count];
      const auto step = static_cast<int64_t>(slice);
      first = {first.dst + static_cast<int64_t>(dst) * loop.dst, first.src + static_cast<int64_t>(src) * loop.src,
               step * loop.scale, step * loop.bias};
    }
    if (task.dst_bits < 8)
      return move_packed(p, task, first, element);
    const Offsets at = locate(task, first, element);
    const Bits out = converted(p, task, at);
    const uint64_t address = task.dst + (at.dst >> 3);
    write(address, task.dst_bits == 128 ? 8 : task.dst_bits / 8, out.low);
    if (task.dst_bits == 128)
      write(address + 8, 8, out.high);
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    int t = 0;
    while (thread.block >= p.first_block[t + 1])
      t++;
    const auto &task = *reinterpret_cast<const Task *>(reinterpret_cast<const std::byte *>(&p) + p.task_offset[t]);
    const uint64_t threads = uint64_t{p.first_block[t + 1] - p.first_block[t]} * block_threads;
    DLF_NO_UNROLL
    for (uint64_t element = uint64_t{thread.block - p.first_block[t]} * block_threads + thread.index;
         element < task.elements; element += threads)
      move(p, task, element);
  }
};

} // namespace dlf::cuda
