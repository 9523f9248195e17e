#include "rig.hpp"

#include "backends/cuda/kernels/launch.hpp"

#include <catch2/catch_test_macros.hpp>

namespace rig {
namespace {

using namespace dlf;

// Allocation i starts near (i + 1) << 32, so a stray address is in none.
constexpr int allocation_shift = 32;

Numbers strides_of(const Layout &layout, const Numbers &shape) {
  if (!layout.strides.empty())
    return layout.strides;
  Numbers strides(shape.size(), 1);
  for (size_t k = shape.size(); k-- > 1;)
    strides[k - 1] = strides[k] * shape[k];
  return strides;
}

Job unplaced(const Transfer &t) {
  Job job{.conversion = {t.src.element, t.dst.element, t.saturate, t.round}};
  const Numbers dst = strides_of(t.dst, t.shape), src = strides_of(t.src, t.shape);
  for (size_t k = t.shape.size(); k-- > 0;)
    job.nest.push_back(
        {t.shape[k], dst[k], src[k], t.scale ? t.scale->strides[k] : 0, t.bias ? t.bias->strides[k] : 0});
  return job;
}

Bits read_bits(const std::byte *at, int bit, int bits) {
  Bits value;
  std::memcpy(static_cast<void *>(&value), at, (bit + bits + 7) / 8);
  value.low = value.low >> bit & rules::ones(bits);
  return value;
}

void write_bits(std::byte *at, int bit, int bits, Bits value) {
  if (bits < 8)
    value.low = (read_bits(at, 0, (bit + bits + 7) / 8 * 8).low & ~(rules::ones(bits) << bit)) | value.low << bit;
  std::memcpy(at, &value, (bit + bits + 7) / 8);
}

// Calls visit(at) with the offsets of each element of the nest's first `axes` axes.
template <class Visit> void each_element(const Nest &nest, size_t axes, Axis at, const Visit &visit) {
  if (axes == 0)
    return visit(at);
  const Axis &axis = nest[axes - 1];
  for (int64_t i = 0; i < axis.extent; i++)
    each_element(nest, axes - 1,
                 {0, at.dst + i * axis.dst, at.src + i * axis.src, at.scale + i * axis.scale, at.bias + i * axis.bias},
                 visit);
}

} // namespace

Transfer permutation(const Numbers &source_shape, const Numbers &axes, Type from, Type to) {
  const Numbers dense = strides_of({}, source_shape);
  Transfer transfer{.dst = {element_of(to)}, .src = {element_of(from)}};
  for (const int64_t axis : axes) {
    transfer.shape.push_back(source_shape[axis]);
    transfer.src.strides.push_back(dense[axis]);
  }
  return transfer;
}

std::vector<std::string> kernels_of(std::span<const Job> jobs) {
  std::vector<std::string> names;
  cuda::plan_launches(jobs,
                      [&](const cuda::Launch &launch) { names.emplace_back(cuda::kernel_names()[launch.kernel]); });
  return names;
}

Job unbacked(const Transfer &t) {
  const auto far = [](uint64_t number, int offset_bits) {
    return Place{nullptr, number << 40, offset_bits, Memory::device};
  };
  Job job = unplaced(t);
  job.dst = far(1, t.dst.offset_bits);
  job.src = far(2, t.src.offset_bits);
  if (t.scale)
    job.scale = far(3, 0);
  if (t.bias)
    job.bias = far(4, 0);
  if (t.dst_index)
    job.dst_index = {far(5, 0), 1, t.dst_index->limit, t.dst_index->wide};
  if (t.src_index)
    job.src_index = {far(6, 0), 1, t.src_index->limit, t.src_index->wide};
  normalise(job);
  return job;
}

uint64_t Rig::allocate(size_t bytes, size_t offset) {
  std::vector<std::byte> &allocation = allocations_.emplace_back(bytes);
  for (size_t i = 0; i < bytes; i += sizeof(uint64_t)) {
    const uint64_t word = random_();
    std::memcpy(&allocation[i], &word, std::min(sizeof word, bytes - i));
  }
  offsets_.push_back(offset);
  return (allocations_.size() << allocation_shift) + offset;
}

standin::Region Rig::region(uint64_t address) {
  const uint64_t i = (address >> allocation_shift) - 1;
  if (i >= allocations_.size())
    throw standin::Fault(700, "no allocation holds this address");
  return {((i + 1) << allocation_shift) + offsets_[i], allocations_[i].size(), allocations_[i].data()};
}

std::byte *Rig::at(uint64_t address) {
  const standin::Region found = region(address);
  return found.bytes + (address - found.address);
}

std::byte *Rig::at(const Place &place, int64_t bits) {
  const uint64_t address = place.base + ((place.offset_bits + bits) >> 3);
  return place.memory == Memory::pageable ? reinterpret_cast<std::byte *>(address) : at(address);
}

Place Rig::place(const Numbers &shape, const Numbers &strides, int bits, int offset_bits, Memory memory) {
  int64_t below = 0, above = 1;
  for (size_t k = 0; k < shape.size(); k++)
    (strides[k] < 0 ? below : above) += std::abs(strides[k]) * (shape[k] - 1);
  const size_t bytes = (offset_bits % 8 + (below + above) * bits + 7) / 8;
  const uint64_t base = memory == Memory::pageable ? reinterpret_cast<uint64_t>(pageable_.emplace_back(bytes).data())
                                                   : allocate(bytes, offset_bits / 8);
  return {nullptr, base, offset_bits % 8 + below * bits, memory};
}

Job &Rig::add(const Transfer &t, std::span<const std::byte> source) {
  Job job = unplaced(t);
  const auto tensor = [&](const Layout &layout, const std::optional<Indexes> &index) {
    Numbers shape = t.shape;
    if (index)
      shape[0] = index->limit;
    return place(shape, strides_of(layout, shape), layout.element.bits, layout.offset_bits, Memory::device);
  };
  job.dst = tensor(t.dst, t.dst_index);
  job.src = tensor(t.src, t.src_index);
  std::ranges::copy(source, at(job.src));

  const auto factor = [&](const std::optional<Factor> &given, int64_t Axis::*stride) -> std::optional<Place> {
    if (!given)
      return {};
    const Place values = place(t.shape, given->strides, 32, given->offset_bytes * 8, given->memory);
    each_element(job.nest, job.nest.size(), {}, [&](const Axis &offsets) {
      const float value = static_cast<float>(random_() % 4001) / 1000 - 2;
      std::memcpy(at(values, offsets.*stride * 32), &value, sizeof value);
    });
    return values;
  };
  job.scale = factor(t.scale, &Axis::scale);
  job.bias = factor(t.bias, &Axis::bias);

  const auto index = [&](const std::optional<Indexes> &given) -> std::optional<Index> {
    if (!given)
      return {};
    const int bits = given->wide ? 64 : 32;
    const Place entries = place({t.shape[0]}, {given->stride}, bits, given->offset_bytes * 8, given->memory);
    for (int64_t i = 0; i < t.shape[0]; i++)
      std::memcpy(at(entries, i * given->stride * bits), &given->entries[i], bits / 8);
    return Index{entries, given->stride, given->limit, given->wide};
  };
  job.dst_index = index(t.dst_index);
  job.src_index = index(t.src_index);
  if (job.indexed() && t.reports_bad_indexes) {
    job.bad_index_flag = allocate(sizeof(uint32_t));
    write_bits(at(job.bad_index_flag), 0, 32, {0});
  }
  normalise(job);
  return jobs.emplace_back(job);
}

void Rig::move_plainly(const Job &job) {
  const Converter convert = Converter::of(job.conversion);
  const int from = job.conversion.from.bits, to = job.conversion.to.bits;
  const auto factor = [&](const std::optional<Place> &values, int64_t offset, float otherwise) {
    return values ? rules::float_of(read_bits(at(*values, offset * 32), 0, 32).low) : otherwise;
  };
  const auto move = [&](const Axis &o) {
    const Bits in = read_bits(at(job.src, o.src * from), (job.src.offset_bits + o.src * from) & 7, from);
    write_bits(at(job.dst, o.dst * to), (job.dst.offset_bits + o.dst * to) & 7, to,
               job.scaled() ? convert(in, factor(job.scale, o.scale, 1), factor(job.bias, o.bias, -0.0F))
                            : convert(in));
  };
  if (!job.indexed())
    return each_element(job.nest, job.nest.size(), {}, move);

  const auto pick = [&](const std::optional<Index> &index, int64_t i) -> int64_t {
    if (!index)
      return i;
    const int bits = index->wide ? 64 : 32;
    const uint64_t stored = read_bits(at(index->place, i * index->stride * bits), 0, bits).low;
    return index->wide ? static_cast<int64_t>(stored) : static_cast<int32_t>(stored);
  };
  const auto in_range = [](const std::optional<Index> &index, int64_t entry) {
    return !index || (entry >= 0 && entry < index->limit);
  };
  const Axis &slices = job.nest.back();
  for (int64_t i = 0; i < slices.extent; i++) {
    const int64_t dst = pick(job.dst_index, i), src = pick(job.src_index, i);
    if (in_range(job.dst_index, dst) && in_range(job.src_index, src))
      each_element(job.nest, job.nest.size() - 1,
                   {0, dst * slices.dst, src * slices.src, i * slices.scale, i * slices.bias}, move);
    else if (job.bad_index_flag && dst != -1 && src != -1)
      write_bits(at(job.bad_index_flag), 0, 32, {1});
  }
}

// Takes the kernels' NaN for the plain loop's, wherever both made one: its sign and payload are free.
void Rig::accept_nans(const Job &job, const std::deque<std::vector<std::byte>> &actual) {
  const Type type = job.conversion.to.type;
  const Format format = format_of(type == Type::complex64 ? Type::float32 : type);
  const size_t i = (job.dst.base >> allocation_shift) - 1;
  std::vector<std::byte> &expected = allocations_[i];
  if (job.is_copy() || format.family != Family::floating || format.bits < 8 || expected == actual[i])
    return;
  const auto is_nan = [&](const std::byte *at) {
    return rules::decode(read_bits(at, 0, format.bits).low, format).kind == rules::Value::nan;
  };
  for (size_t byte = 0; byte < expected.size(); byte += format.bits / 8)
    if (is_nan(&expected[byte]) && is_nan(&actual[i][byte]))
      std::memcpy(&expected[byte], &actual[i][byte], format.bits / 8);
}

std::vector<std::string> Rig::run() {
  std::deque<std::vector<std::byte>> actual = allocations_;
  std::vector<std::string> names;
  std::fesetround(rounding_mode);
  cuda::plan_launches(jobs, [&](const cuda::Launch &launch) {
    names.emplace_back(cuda::kernel_names()[launch.kernel]);
    try {
      standin::find_kernel(names.back())->run(launch.parameter, launch.blocks, launch.threads, *this);
    } catch (const standin::Fault &fault) {
      FAIL(names.back() << ": " << fault.what());
    }
  });

  const int mode_left = std::fegetround();
  std::fesetround(FE_TONEAREST);
  REQUIRE(mode_left == rounding_mode);

  std::swap(actual, allocations_);
  for (const Job &job : jobs)
    move_plainly(job);
  for (const Job &job : jobs)
    accept_nans(job, actual);
  for (size_t i = 0; i < actual.size(); i++) {
    if (actual[i] == allocations_[i])
      continue;
    const auto [got, wanted] = std::ranges::mismatch(actual[i], allocations_[i]);
    FAIL(names[0] << ": byte " << got - actual[i].begin() << " of allocation " << i << " is " << static_cast<int>(*got)
                  << ", not " << static_cast<int>(*wanted));
  }

  jobs.clear();
  return names;
}

} // namespace rig
