#include "support/random_transfers.hpp"

#include <algorithm>

namespace suite {
namespace {

// Where factors and indexes may lie: on the host, or on the GPU if the ends leave no doubt which one runs the transfer.
std::vector<Memory> places_for_options(Ends ends) {
  std::vector<Memory> places{Memory::pageable};
  if (gpu_count())
    places.insert(places.end(), {Memory::pinned, Memory::pinned_as_cpu});
  const DLDevice to = label_of(ends.to), from = label_of(ends.from);
  const bool one_gpu = to.device_id == from.device_id || ends.to == Memory::pageable || ends.from == Memory::pageable;
  for (const Memory end : {ends.to, ends.from})
    if (one_gpu && label_of(end).device_type == kDLCUDA)
      places.insert(places.end(), {end, end});
  return places;
}

// Gives one side of `transfer` more slices, and an index that names as many as it had.
void add_index(Generator &random, Transfer &transfer, bool is_source, Memory place) {
  Operand &side = is_source ? transfer.src : transfer.dst;
  Shape shape = side.layout().shape;
  const int64_t named = shape[0];
  shape[0] = random.between(is_source ? 1 : named, 2 * named + 1);
  side = Operand(side.memory(), random.layout(side.layout().dtype, shape, is_source));
  random.fill(side);

  const DLDataType type = dtype(random.pick({"int32", "int64"}));
  const long double too_far = type.bits == 64 ? 0x1p32L : INT32_MAX, too_low = type.bits == 64 ? -0x1p63L : INT32_MIN;
  const bool with_bad = label_of(place).device_type != kDLCPU && random.one_in(2);
  const std::vector<int32_t> distinct = random.permutation(shape[0]);
  Values slices(named);
  for (int64_t i = 0; i < named; i++) {
    slices[i] = is_source ? random.between(0, shape[0] - 1) : distinct[i];
    if (with_bad && random.one_in(4))
      slices[i] = random.pick<long double>({-1, static_cast<long double>(shape[0]), too_far, too_low});
  }
  (is_source ? transfer.src_index : transfer.dst_index) = Operand(place, random.layout(type, {named}, false), slices);
}

} // namespace

Transfer plain(Generator &random, Ends ends, const Shape &shape) { return random.transfer(ends.to, ends.from, shape); }

Transfer scaled(Generator &random, Ends ends, const Shape &shape) {
  Transfer transfer = random.transfer(ends.to, ends.from, shape, true);
  random.add_factors(transfer, shape, places_for_options(ends));
  return transfer;
}

Transfer indexed(Generator &random, Ends ends, const Shape &any_shape) {
  const Shape shape = any_shape.empty() ? Shape{5} : any_shape;
  const bool with_factors = random.one_in(3);
  const std::vector<Memory> places = places_for_options(ends);
  Transfer transfer = random.transfer(ends.to, ends.from, shape, with_factors, 1);
  if (with_factors)
    random.add_factors(transfer, shape, places);
  const int64_t sides = random.between(0, 2);
  if (sides != 0)
    add_index(random, transfer, true, random.pick(places));
  if (sides != 1)
    add_index(random, transfer, false, random.pick(places));
  return transfer;
}

Transfer overlapping(Generator &random, Ends ends, const Shape &shape) {
  Transfer transfer = random.one_in(5) ? scaled(random, {Memory::pageable, Memory::pageable}, shape)
                                       : plain(random, {Memory::pageable, Memory::pageable}, shape);
  Layout to = transfer.dst.layout(), from = transfer.src.layout();
  Layout &shifted = random.one_in(2) ? to : from;
  const size_t shift = random.pick<int64_t>({0, 16, random.between(0, static_cast<int64_t>(shifted.size))});
  shifted.origin += shift;
  shifted.size += shift;
  to.size = from.size = std::max(to.size, from.size);
  transfer.src = Operand(ends.to, from);
  transfer.dst = transfer.src.view(to);
  return transfer;
}

Transfer shifted(Generator &random, Ends ends, const Shape &shape) {
  const auto [from_type, to_type] = random.pick<std::pair<const char *, const char *>>(
      {{"uint8", "uint8"}, {"int32", "float32"}, {"float16", "bfloat16"}, {"float64", "float64"}, {"uint4", "uint4"}});
  Layout from = random.layout(dtype(from_type), shape, false), to = from;
  to.dtype = dtype(to_type);
  const size_t shift = random.pick<int64_t>({0, 1, 8, random.between(0, static_cast<int64_t>(from.size))});
  (random.one_in(2) ? to : from).origin += shift;
  to.size = from.size += shift;
  const Operand src(ends.to, from);
  Transfer transfer{src.view(to), src};
  if (random.one_in(2))
    random.add_factors(transfer, shape, {Memory::pageable});
  return transfer;
}

} // namespace suite
