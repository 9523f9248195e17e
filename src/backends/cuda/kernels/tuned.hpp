// What the tuned kernels have in common: their parameter, how they find a slice, and how they convert a vector.
#pragma once
#include "backends/cuda/kernels/convert.hpp"
#include "backends/cuda/kernels/unaligned.hpp"

namespace dlf::cuda {

// How a kernel walks through memory. Each is described in its own header.
enum class Form : uint8_t { rows, gather, tiles, small_tiles, ragged_tiles, split_channels, join_channels, bricks };
inline constexpr size_t form_count = static_cast<size_t>(Form::bricks) + 1;

// A mode is two element sizes, and whether the kernel is plain or full. A plain kernel only copies, and its parameter
// is small. A full one also converts, scales, and follows indexes or a batch's table. table.hpp lists the modes in
// which each form is compiled.
struct Mode {
  int from, to; // bits of an element
  bool plain;

  // A full kernel holds a float, a scale and a bias for each element of a vector, and more would not fit its registers.
  static constexpr int most_converted_width = 8;

  // As many elements as fill the widest access on the side with the wider type.
  constexpr int vector_width() const {
    const int filling = most_vector_bits / (from > to ? from : to);
    return plain || filling < most_converted_width ? filling : most_converted_width;
  }
};

constexpr Mode copying(int bits) { return {bits, bits, true}; }
constexpr Mode converting(int from, int to) { return {from, to, false}; }

// Where slice 0 starts. In a batch both addresses are 0, and the table of addresses adds each job's.
struct Bases {
  uint64_t dst, src;
  SourceSpan span; // `begin` counts from `src`
  int32_t linear;
};

// What a full kernel takes beyond a plain one.
struct KernelOptions {
  Cast cast;
  Factors factors;
  // A batch's table of addresses is a pair of indexes too, into slices that start at 0 and are a byte apart.
  IndexOperand dst_index, src_index;
  int64_t dst_slice, src_slice; // from one slice to the next, in bytes
  uint64_t bad_index_flag;
  // Indexed jobs that share a launch each take this many of its slices. Their pairs of addresses lie at the offset
  // `job_table` of the parameter, which is 0 for any other launch.
  Divisor job_slices;
  uint32_t job_table;

  DLF_DEVICE bool sliced() const { return dst_index.entries.present() || src_index.entries.present(); }
};

template <class Shape> struct PlainParameter {
  Bases bases;
  Shape shape;
};

// Its first members are those of a plain parameter, so the planner fills a full one for either mode.
template <class Shape> struct FullParameter {
  Bases bases;
  Shape shape;
  KernelOptions options;
  alignas(16) std::byte payload[payload_bytes];
};

// Where a vector goes. A null address skips it.
struct Target {
  uint64_t address;
  int32_t linear;
  uint32_t slice;

  DLF_DEVICE Target advanced(int64_t bytes, int32_t elements) const {
    return {address + bytes, static_cast<int32_t>(int64_t{linear} + elements), slice};
  }
};

DLF_DEVICE void store_shared_target(Vector<16> *at, const Target &target) {
  store_shared<16>(at, {{static_cast<uint32_t>(target.address), static_cast<uint32_t>(target.address >> 32),
                         static_cast<uint32_t>(target.linear), target.slice}});
}

DLF_DEVICE Target load_shared_target(const Vector<16> *at) {
  const Vector<16> words = load_shared<16>(at);
  return {words.get<64>(0), static_cast<int32_t>(words.words[2]), words.words[3]};
}

// Where an item starts on both sides.
struct ItemStart {
  Target dst;
  uint64_t src;
  SourceSpan span;

  DLF_DEVICE bool skipped() const { return dst.address == 0; }
};

DLF_DEVICE uint64_t entry_of(const void *parameter, const IndexOperand &index, uint32_t slice) {
  if (!index.entries.present())
    return slice;
  const uint64_t address = index.entries.address(parameter) + slice * index.stride;
  return index.wide ? load_generic<8>(address).get<64>(0) : widen_entry(load_generic<4>(address).words[0]);
}

// Each tuned kernel names its own instance of this `Base`. `Shape` holds the loops that are particular to its form.
template <Form its_form, class Shape, Mode its_mode, int its_vector_width = its_mode.vector_width()> struct Tuned {
  static constexpr Form form = its_form;
  static constexpr Mode mode = its_mode;
  static constexpr bool plain = its_mode.plain;
  static constexpr int from = its_mode.from, to = its_mode.to, vector_width = its_vector_width;
  static constexpr int in_bytes = from * vector_width / 8, out_bytes = to * vector_width / 8;
  using In = Vector<in_bytes>;
  using Out = Vector<out_bytes>;
  using Parameter = std::conditional_t<plain, PlainParameter<Shape>, FullParameter<Shape>>;

  // Items count through `loops`, and then through slices. An item is skipped if an index entry is out of range.
  template <int capacity>
  static DLF_DEVICE ItemStart find(const Parameter &p, const Loops<capacity> &loops, uint32_t item) {
    const Offsets at = loops.split(item);
    uint64_t dst = p.bases.dst, src = p.bases.src;
    if constexpr (!plain) {
      if (const KernelOptions &options = p.options; options.sliced()) {
        uint32_t slice = item;
        if (uint32_t job = item; options.job_table) {
          slice = options.job_slices.split(job);
          const auto addresses = load_generic<16>(reinterpret_cast<uint64_t>(&p) + options.job_table + job * 16);
          dst += addresses.template get<64>(0);
          src += addresses.template get<64>(1);
        }
        const uint64_t dst_entry = entry_of(&p, options.dst_index, slice),
                       src_entry = entry_of(&p, options.src_index, slice);
        if (dst_entry >= options.dst_index.limit || src_entry >= options.src_index.limit) {
          report_unless_padding(options.bad_index_flag, dst_entry, src_entry);
          return {};
        }
        note_destination(slice, dst_entry);
        dst += dst_entry * options.dst_slice;
        src += src_entry * options.src_slice;
      }
    }
    return {
        {dst + at.dst, p.bases.linear + at.linear, item}, src + at.src, {src + p.bases.span.begin, p.bases.span.size}};
  }

  static DLF_DEVICE Out convert(const Parameter &p, const In &in, const Target &target) {
    if constexpr (plain)
      return in;
    else
      return convert_vector<from, to, vector_width>(&p, p.options.cast, p.options.factors, in, target.slice,
                                                    target.linear);
  }

  // Calls visit(values[i]) for each i below `count`, which is at least 1. A full kernel does not unroll the loop, so
  // that the conversion is compiled once. It shifts the values down instead, since indexing them needs local memory.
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
