#include "backends/host/untiled.hpp"

#include "backends/host/bit_packer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

namespace dlf::host {
namespace {

// Planning a tile takes about as long as copying this many elements one by one, on an EPYC 7003.
constexpr int64_t max_few_copied = 512;
// Converting may move each element twice, into a buffer and out of another.
constexpr int64_t max_few_converted = max_few_copied / 2;

constexpr int64_t max_element_bytes = 16;

using Operand = int64_t Axis::*;

// `To` and `From` point to the members of a Step that hold the strides, in elements, of the side that is written and of
// the side that is read.
template <int64_t Bytes, auto To, auto From, class Step>
void copy_each(std::byte *to, const std::byte *from, std::span<const Step> loops) {
  const int64_t extent = loops.back().extent, to_step = loops.back().*To * Bytes,
                from_step = loops.back().*From * Bytes;
  if (loops.size() == 1) {
    for (int64_t i = 0; i < extent; i++)
      std::memcpy(to + i * to_step, from + i * from_step, Bytes);
    return;
  }
  for (int64_t i = 0; i < extent; i++)
    copy_each<Bytes, To, From>(to + i * to_step, from + i * from_step, loops.first(loops.size() - 1));
}

template <auto To, auto From, class Step>
void copy_elements(std::byte *to, const std::byte *from, const SmallVector<Step, 8> &loops, int element_bytes) {
  static constexpr std::array by_size{copy_each<1, To, From, Step>, copy_each<2, To, From, Step>,
                                      copy_each<4, To, From, Step>, copy_each<8, To, From, Step>,
                                      copy_each<16, To, From, Step>};
  by_size[std::countr_zero<unsigned>(element_bytes)](to, from, loops);
}

bool is_plain_copy(const Job &job) { return job.is_copy() && !job.conversion.to.packed(); }

// Whether the operand's elements follow one another in the nest's order.
bool is_dense(const Nest &nest, Operand operand) {
  int64_t stride = 1;
  for (const Axis &axis : nest) {
    if (axis.*operand != stride)
      return false;
    stride *= axis.extent;
  }
  return true;
}

// Loops whose `to` strides are those of a dense buffer, and whose `from` strides are the operand's.
Loops buffer_loops(const Nest &nest, Operand operand) {
  Loops loops;
  int64_t stride = 1;
  for (const Axis &axis : nest) {
    loops.push_back({axis.extent, stride, axis.*operand});
    stride *= axis.extent;
  }
  return loops;
}

// Returns the operand's elements as one dense run: where they lie if they already are one, and otherwise in `buffer`.
const std::byte *gather(const Nest &nest, Operand operand, const Place &place, int element_bytes, std::byte *buffer) {
  if (is_dense(nest, operand))
    return place.pointer();
  copy_elements<&Loop::to, &Loop::from>(buffer, place.pointer(), buffer_loops(nest, operand), element_bytes);
  return buffer;
}

Factor gather_factor(const Nest &nest, Operand operand, const Place &place, std::byte *buffer) {
  if (std::ranges::all_of(nest, [&](const Axis &axis) { return axis.*operand == 0; }))
    return {place.pointer(), false};
  return {gather(nest, operand, place, sizeof(float), buffer), true};
}

} // namespace

bool has_few_elements(const Job &job) {
  return !job.indexed() && job.count() <= (is_plain_copy(job) ? max_few_copied : max_few_converted);
}

const PassChain &UntiledRunner::chain_for(const Job &job) {
  if (floats_ && job.conversion == conversion_ && job.scaled() == scaled_)
    return chain_;
  conversion_ = job.conversion;
  scaled_ = job.scaled();
  chain_ = simd_.make_pass_chain(conversion_, scaled_);
  if (!floats_)
    floats_.emplace();
  return chain_;
}

void UntiledRunner::convert_flat(const Job &job, int64_t first, int64_t last, bool non_temporal) {
  const PassChain &chain = chain_for(job);
  Prefetcher no_prefetch;
  chain(job.dst.pointer() + first * job.conversion.to.bytes(), job.src.pointer() + first * job.conversion.from.bytes(),
        last - first, {.rule = chain.rule, .non_temporal = non_temporal}, no_prefetch);
}

void UntiledRunner::move_one_by_one(const Job &job) {
  if (is_plain_copy(job))
    copy_elements<&Axis::dst, &Axis::src>(job.dst.pointer(), job.src.pointer(), job.nest, job.conversion.to.bytes());
  else
    convert_few(job);
}

// Gathers each operand into a dense run, converts that with SIMD, and scatters the result.
void UntiledRunner::convert_few(const Job &job) {
  const Nest &nest = job.nest;
  const Element from = job.conversion.from, to = job.conversion.to;
  std::array<std::byte, max_few_converted * max_element_bytes> source, result;
  std::array<std::byte, max_few_converted * sizeof(float)> scales, biases;

  const std::byte *in = source.data();
  if (from.packed())
    BitPacker(buffer_loops(nest, &Axis::src), from.bits)
        .unpack(*simd_.layouts, source.data(), job.src.pointer(), job.src.bit());
  else
    in = gather(nest, &Axis::src, job.src, from.bytes(), source.data());

  const PassChain &chain = chain_for(job);
  PassArguments arguments{chain.rule};
  if (job.scale)
    arguments.scale = gather_factor(nest, &Axis::scale, *job.scale, scales.data());
  if (job.bias)
    arguments.bias = gather_factor(nest, &Axis::bias, *job.bias, biases.data());
  const bool writes_directly = !to.packed() && is_dense(nest, &Axis::dst);
  Prefetcher no_prefetch;
  chain(writes_directly ? job.dst.pointer() : result.data(), in, job.count(), arguments, no_prefetch);

  if (to.packed())
    BitPacker(buffer_loops(nest, &Axis::dst), to.bits)
        .pack(*simd_.layouts, result.data(), job.dst.pointer(), job.dst.bit());
  else if (!writes_directly)
    copy_elements<&Loop::from, &Loop::to>(job.dst.pointer(), result.data(), buffer_loops(nest, &Axis::dst), to.bytes());
}

} // namespace dlf::host
