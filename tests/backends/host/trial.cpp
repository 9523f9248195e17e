#include "trial.hpp"

#include "backends/host/tiled_job.hpp"
#include "core/error.hpp"
#include "core/function_ref.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

namespace dlf::host {
namespace {

bool one_in(Random &random, int64_t count) { return between(random, 1, count) == 1; }

Bits load(Place place, int bits, int64_t index) {
  place.offset_bits += index * bits;
  std::array<uint64_t, 2> words{};
  std::memcpy(words.data(), place.pointer(), (place.bit() + bits + 7) / 8);
  return {(words[0] >> place.bit()) & rules::ones(bits), words[1]};
}

void store(Place place, int bits, int64_t index, Bits value) {
  place.offset_bits += index * bits;
  const size_t bytes = (place.bit() + bits + 7) / 8;
  std::array<uint64_t, 2> words{};
  std::memcpy(words.data(), place.pointer(), bytes);
  words = {(words[0] & ~(rules::ones(bits) << place.bit())) | value.low << place.bit(), value.high};
  std::memcpy(place.pointer(), words.data(), bytes);
}

int64_t slice_of(const std::optional<Index> &index, int64_t i) {
  if (!index)
    return i;
  const uint64_t entry = load(index->place, index->wide ? 64 : 32, i * index->stride).low;
  return entry < static_cast<uint64_t>(index->limit) ? static_cast<int64_t>(entry) : -1;
}

// Calls `visit` with each element's index in the four operands.
void each_element(const Job &job, size_t axes, const Axis &at, FunctionRef<void(const Axis &)> visit) {
  if (axes == 0)
    return visit(at);
  const Axis &axis = job.nest[axes - 1];
  for (int64_t i = 0; i < axis.extent; i++) {
    const bool last = axes == job.nest.size();
    const int64_t dst = last ? slice_of(job.dst_index, i) : i, src = last ? slice_of(job.src_index, i) : i;
    if (dst >= 0 && src >= 0)
      each_element(
          job, axes - 1,
          {0, at.dst + dst * axis.dst, at.src + src * axis.src, at.scale + i * axis.scale, at.bias + i * axis.bias},
          visit);
  }
}

// The same place in a copy of `pages`.
Place in_copy(Place place, std::span<std::byte> pages, const std::vector<std::byte> &copy) {
  place.base += reinterpret_cast<uintptr_t>(copy.data()) - reinterpret_cast<uintptr_t>(pages.data());
  return place;
}

Element random_element(Random &random) {
  constexpr std::array everyday{Type::uint8, Type::float16, Type::float32, Type::float64, Type::complex128, Type::int4};
  Element element = element_of(one_in(random, 2) ? everyday[between(random, 0, everyday.size() - 1)]
                                                 : static_cast<Type>(between(random, 0, type_count - 2)));
  if (element.packed() && one_in(random, 4))
    element.bits = 8;
  return element;
}

// Dense in a random order, or else with steps, gaps, reversals and, where `repeats`, broadcasts.
void give_strides(std::span<Axis> axes, int64_t Axis::*operand, bool repeats, Random &random) {
  std::vector<size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin() + std::min<int64_t>(between(random, 0, 2), std::ssize(order)), order.end(), random);
  const bool dense = one_in(random, 2);
  int64_t stride = !dense && one_in(random, 3) ? between(random, 2, 4) : 1;
  for (const size_t i : order) {
    if (!dense && repeats && one_in(random, 6))
      continue;
    axes[i].*operand = !dense && one_in(random, 4) ? -stride : stride;
    stride = stride * axes[i].extent + (!dense && one_in(random, 3) ? between(random, 1, 9) : 0);
  }
}

// Dense over some of the axes, as NumPy's broadcasting gives.
void give_factor_strides(std::span<Axis> axes, int64_t Axis::*operand, Random &random) {
  int64_t stride = one_in(random, 8) ? -2 : 1;
  for (Axis &axis : axes)
    if (one_in(random, 3))
      axis.*operand = std::exchange(stride, stride * axis.extent);
}

} // namespace

const char *name_of(Type type) {
#define DLF_TYPE(name, ...) #name,
  return std::array{DLF_TYPES(DLF_TYPE)}[static_cast<size_t>(type)];
#undef DLF_TYPE
}

FencedBytes::FencedBytes(size_t size, Random &random) {
  const size_t page = sysconf(_SC_PAGESIZE), inner = (size + 64 + page - 1) / page * page, whole = inner + 2 * page;
  mapping_.reset(mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                 [=](void *at) { munmap(at, whole); });
  pages_ = {static_cast<std::byte *>(mapping_.get()) + page, inner};
  if (mprotect(pages_.data(), inner, PROT_READ | PROT_WRITE) != 0)
    throw std::bad_alloc();
  std::generate_n(reinterpret_cast<uint64_t *>(pages_.data()), inner / 8, std::ref(random));
  data_ = pages_.data() + std::array<size_t, 3>{0, inner - size, random() % 64}[random() % 3];
}

Layout random_layout(Random &random, int64_t elements) {
  Layout layout;
  const Element from = random_element(random);
  Element to = one_in(random, 2) ? from : random_element(random);
  const bool from_complex = format_of(from.type).family == Family::complex;
  if (from_complex && to != from)
    to = element_of(Type::bool8);
  layout.conversion = {from, to, one_in(random, 2), one_in(random, 2)};

  for (int64_t left = between(random, 1, 6); left > 0; left--) {
    const std::array extents{between(random, 1, 5), between(random, 2, 20), between(random, 10, 300),
                             int64_t{1} << between(random, 1, 10), between(random, 1, elements)};
    const int64_t extent = std::min(extents[left == 1 && one_in(random, 2) ? 4 : random() % 4], elements);
    layout.axes.push_back({extent, 0, 0, 0, 0});
    elements /= extent;
  }
  std::ranges::shuffle(layout.axes, random);
  give_strides(layout.axes, &Axis::dst, false, random);
  give_strides(layout.axes, &Axis::src, true, random);

  if (!from_complex && format_of(to.type).family != Family::complex && one_in(random, 4)) {
    layout.scale = !one_in(random, 4);
    layout.bias = !layout.scale || one_in(random, 2);
  }
  if (layout.scale)
    give_factor_strides(layout.axes, &Axis::scale, random);
  if (layout.bias)
    give_factor_strides(layout.axes, &Axis::bias, random);
  if (one_in(random, 6)) {
    layout.dst_index = !one_in(random, 3);
    layout.src_index = !layout.dst_index || one_in(random, 2);
  }
  return layout;
}

Trial::Trial(const Layout &layout, Random &random) {
  const Element from = layout.conversion.from, to = layout.conversion.to;
  job_.conversion = layout.conversion;
  for (const Axis &axis : layout.axes)
    job_.nest.push_back(axis);
  job_.dst = place(layout, &Axis::dst, to.bits, random);
  job_.src = place(layout, &Axis::src, from.bits, random);
  if (layout.scale)
    job_.scale = factors(layout, &Axis::scale, random);
  if (layout.bias)
    job_.bias = factors(layout, &Axis::bias, random);
  if (layout.dst_index)
    job_.dst_index = index(layout.axes.back().extent, random);
  if (layout.src_index)
    job_.src_index = index(layout.axes.back().extent, random);

  const std::span<std::byte> pages = memory_[0].pages();
  before_.assign(pages.begin(), pages.end());
  expected_ = before_;
  const Place expected = in_copy(job_.dst, pages, expected_);
  const Converter convert = Converter::of(job_.conversion);
  const auto factor = [](const std::optional<Place> &values, int64_t index, float absent) {
    return values ? rules::float_of(load(*values, 32, index).low) : absent;
  };
  each_element(job_, job_.nest.size(), {}, [&](const Axis &at) {
    const Bits in = load(job_.src, from.bits, at.src);
    store(expected, to.bits, at.dst,
          job_.scaled() ? convert(in, factor(job_.scale, at.scale, 1.0F), factor(job_.bias, at.bias, -0.0F))
                        : convert(in));
  });
  normalise(job_);
}

Place Trial::place(const Layout &layout, int64_t Axis::*stride, int bits, Random &random) {
  int64_t below = 0, span = 1;
  for (const Axis &axis : layout.axes) {
    span += (axis.extent - 1) * std::abs(axis.*stride);
    below += (axis.extent - 1) * std::max<int64_t>(-(axis.*stride), 0);
  }
  const int64_t first_bit = bits < 8 && one_in(random, 3) ? between(random, 0, 3) * bits % 8 : 0;
  memory_.emplace_back((first_bit + span * bits + 7) / 8, random);
  return {nullptr, reinterpret_cast<uintptr_t>(memory_.back().data()), first_bit + below * bits};
}

// Of modest size, or nearly every result would be zero or infinite.
Place Trial::factors(const Layout &layout, int64_t Axis::*stride, Random &random) {
  const Place result = place(layout, stride, 32, random);
  const FencedBytes &bytes = memory_.back();
  std::uniform_real_distribution<float> values(-4, 4);
  for (std::byte *at = bytes.data(); at + sizeof(float) <= std::to_address(bytes.pages().end()); at += sizeof(float)) {
    const float value = values(random);
    std::memcpy(at, &value, sizeof value);
  }
  return result;
}

// A permutation, with some entries out of range.
Index Trial::index(int64_t slices, Random &random) {
  const bool wide = one_in(random, 2);
  const int bits = wide ? 64 : 32;
  const int64_t stride = std::array{1, 1, 3, -1}[random() % 4];
  const Index result{place({{}, {{slices, stride, 0, 0, 0}}}, &Axis::dst, bits, random), stride, slices, wide};
  std::vector<uint64_t> entries(slices);
  std::iota(entries.begin(), entries.end(), 0);
  std::ranges::shuffle(entries, random);
  const std::array<uint64_t, 4> wrong{rules::ones(bits), entries.size(), rules::ones(bits - 1),
                                      uint64_t{1} << (wide ? 32 : 31)};
  for (int64_t i = 0; i < slices; i++)
    store(result.place, bits, i * stride, {one_in(random, 10) ? wrong[random() % 4] : entries[i]});
  return result;
}

void Trial::run(const Simd &simd, bool non_temporal) const {
  const TiledJob tiled(job_, simd, non_temporal);
  TiledJob::Runner(tiled).run(0, tiled.tiling().tile_count());
}

std::string Trial::take_fault() const {
  const std::span<std::byte> pages = memory_[0].pages();
  const auto right = [&] { return std::memcmp(pages.data(), expected_.data(), pages.size()) == 0; };
  const Element from = job_.conversion.from, to = job_.conversion.to;
  if (!right() && (job_.scaled() || from.type != to.type)) {
    const Place expected = in_copy(job_.dst, pages, expected_);
    each_element(job_, job_.nest.size(), {}, [&](const Axis &at) {
      const Bits wanted = load(expected, to.bits, at.dst);
      if (same_value(load(job_.dst, to.bits, at.dst), wanted, format_of(to.type)))
        store(job_.dst, to.bits, at.dst, wanted);
    });
  }
  std::string fault;
  if (!right()) {
    fault =
        text("byte {} is wrong: {} ({} bits) to {} ({} bits){}{};",
             std::to_address(std::ranges::mismatch(pages, expected_).in1) - job_.dst.pointer(), name_of(from.type),
             from.bits, name_of(to.type), to.bits, job_.scaled() ? ", scaled" : "", job_.indexed() ? ", indexed" : "");
    for (const Axis &axis : job_.nest)
      fault += text(" {{{}, {}, {}, {}, {}}}", axis.extent, axis.dst, axis.src, axis.scale, axis.bias);
  }
  std::ranges::copy(before_, pages.begin());
  return fault;
}

bool same_value(Bits one, Bits other, const Format &format) {
  if (one.low == other.low || one.high != other.high || format.exponent_bits == 0)
    return one.high == other.high && one.low == other.low;
  const uint64_t real_part = rules::ones(1 + format.exponent_bits + format.mantissa_bits);
  return ((one.low ^ other.low) & ~real_part) == 0 && rules::decode(one.low, format).kind == rules::Value::nan &&
         rules::decode(other.low, format).kind == rules::Value::nan;
}

} // namespace dlf::host
