// What the tuned kernels have in common: their parameter, how they find a slice, and how they convert a vector.
#pragma once
#include "backends/cuda/kernels/convert.hpp"
#include "backends/cuda/kernels/unaligned.hpp"

namespace dlf::cuda {

enum class Form : uint8_t { rows, gather, tiles, small_tiles, ragged_tiles, split_channels, join_channels, bricks };
inline constexpr size_t form_count = static_cast<size_t>(Form::bricks) + 1;

// Each form is compiled in two modes. A plain kernel only copies, and its parameter is small. A full one also converts,
// scales and picks slices.
struct Mode {
  int from, to; // bits of an element
  bool plain;

  // Elements of a vector: 16 bytes on the wider side, but no more floats than fit the registers.
  constexpr int lanes() const {
    const int filling = 128 / (from > to ? from : to);
    return plain || filling < 8 ? filling : 8;
  }
};

constexpr Mode copying(int bits) { return {bits, bits, true}; }
constexpr Mode converting(int from, int to) { return {from, to, false}; }

// Of slice 0.
struct Sides {
  uint64_t dst, src;
  Span span; // `begin` counts from `src`
  int32_t order;
};

struct Options {
  Cast cast;
  Factors factors;
  // A batch's table of addresses is a pair of indexes too, into slices that start at 0 and are a byte apart.
  Picker dst_index, src_index;
  int64_t dst_slice, src_slice; // in bytes
  uint64_t bad_index_flag;

  DLF_DEVICE bool sliced() const { return dst_index.entries.present() || src_index.entries.present(); }
};

template <class Shape> struct PlainParameter {
  Sides sides;
  Shape shape;
};

// It starts as a plain one does, so that a planner fills only this.
template <class Shape> struct FullParameter {
  Sides sides;
  Shape shape;
  Options options;
  alignas(16) std::byte payload[payload_bytes];
};

// Where a vector goes. A null address skips it.
struct Target {
  uint64_t address;
  int32_t order;
  uint32_t slice;

  DLF_DEVICE Target advanced(int64_t bytes, int32_t elements) const {
    return {address + bytes, static_cast<int32_t>(int64_t{order} + elements), slice};
  }
};

DLF_DEVICE void share(Vector<16> *at, const Target &target) {
  store_shared<16>(at, {{static_cast<uint32_t>(target.address), static_cast<uint32_t>(target.address >> 32),
                         static_cast<uint32_t>(target.order), target.slice}});
}

DLF_DEVICE Target shared_target(const Vector<16> *at) {
  const Vector<16> words = load_shared<16>(at);
  return {words.get<64>(0), static_cast<int32_t>(words.words[2]), words.words[3]};
}

// Where an item lies on both sides.
struct Origin {
  Target dst;
  uint64_t src;
  Span span;

  DLF_DEVICE bool skipped() const { return dst.address == 0; }
};

DLF_DEVICE uint64_t entry_of(const void *parameter, const Picker &picker, uint32_t slice) {
  if (!picker.entries.present())
    return slice;
  const uint64_t address = picker.entries.address(parameter) + slice * picker.stride;
  return picker.wide ? load_generic<8>(address).get<64>(0) : widen_entry(load_generic<4>(address).words[0]);
}

// A tuned kernel names its own as `F`.
template <Form its_form, class Shape, Mode its_mode, int its_lanes = its_mode.lanes()> struct Frame {
  static constexpr Form form = its_form;
  static constexpr Mode mode = its_mode;
  static constexpr bool plain = its_mode.plain;
  static constexpr int from = its_mode.from, to = its_mode.to, lanes = its_lanes;
  static constexpr int in_bytes = from * lanes / 8, out_bytes = to * lanes / 8;
  using In = Vector<in_bytes>;
  using Out = Vector<out_bytes>;
  using Parameter = std::conditional_t<plain, PlainParameter<Shape>, FullParameter<Shape>>;

  // Items count through `loops`, and then through slices.
  template <int capacity>
  static DLF_DEVICE Origin find(const Parameter &p, const Loops<capacity> &loops, uint32_t item) {
    const Offsets at = loops.split(item);
    uint64_t dst = p.sides.dst, src = p.sides.src;
    if constexpr (!plain) {
      if (const Options &options = p.options; options.sliced()) {
        const uint64_t dst_entry = entry_of(&p, options.dst_index, item),
                       src_entry = entry_of(&p, options.src_index, item);
        if (dst_entry >= options.dst_index.limit || src_entry >= options.src_index.limit) {
          report_unless_padding(options.bad_index_flag, dst_entry, src_entry);
          return {};
        }
        note_destination(item, dst_entry);
        dst += dst_entry * options.dst_slice;
        src += src_entry * options.src_slice;
      }
    }
    return {
        {dst + at.dst, p.sides.order + at.order, item}, src + at.src, {src + p.sides.span.begin, p.sides.span.size}};
  }

  static DLF_DEVICE Out convert(const Parameter &p, const In &in, const Target &target) {
    if constexpr (plain)
      return in;
    else
      return convert_vector<from, to, lanes>(&p, p.options.cast, p.options.factors, in, target.slice, target.order);
  }

  // Calls visit(values[i]) for each i below `count`, which is at least 1. In a full kernel the values rotate instead of
  // the loop being unrolled, so that the conversion is compiled once.
  template <class T, int capacity, class Visit>
  static DLF_DEVICE void for_each(T (&values)[capacity], int count, const Visit &visit) {
    if constexpr (plain) {
      DLF_EACH (i, capacity)
        if (i < count)
          visit(values[i]);
    } else {
      DLF_NO_UNROLL
      do {
        visit(values[0]);
        DLF_EACH (k, capacity - 1)
          values[k] = values[k + 1];
      } while (--count > 0);
    }
  }
};

} // namespace dlf::cuda
