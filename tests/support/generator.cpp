#include "support/generator.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>

namespace suite {

int rounds(int count) {
  const char *percent = std::getenv("DLFERRY_TEST_PERCENT");
  return percent ? std::max(1, count * std::stoi(percent) / 100) : count;
}

uint64_t Generator::bits() { return engine_(); }

std::vector<int32_t> Generator::permutation(size_t count) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  // Not std::shuffle, whose result differs between standard libraries.
  for (size_t i = count; i > 1; i--)
    std::swap(order[i - 1], order[bits() % i]);
  return order;
}

Shape Generator::shape(int64_t limit, size_t least_axes) {
  const bool many = one_in(25);
  const size_t ndim =
      std::max<size_t>(least_axes, many ? pick({7, 12, 33, 63, 64}) : pick({0, 1, 2, 2, 2, 3, 3, 4, 5}));
  Shape shape(ndim);
  for (const int32_t axis : permutation(ndim)) {
    // Channels, whole vectors and tiles, and whatever lies between them.
    const int64_t wanted =
        many ? between(1, 3)
             : pick({between(1, 4), between(1, 20), int64_t{1} << between(1, 7), between(15, 140), between(1, limit)});
    shape[axis] = std::min(wanted, limit);
    limit /= shape[axis];
  }
  if (ndim > 0 && one_in(50))
    shape[bits() % ndim] = 0;
  return shape;
}

Shape Generator::large_shape(int64_t count) {
  Shape shape = this->shape(count / 64);
  shape.resize(std::min<size_t>(shape.size(), 4));
  std::ranges::replace(shape, 0, 1);
  const int64_t rest = count / count_of(shape);
  shape.insert(shape.begin() + between(0, std::ssize(shape)), one_in(2) ? rest : rest - between(0, rest / 4));
  return shape;
}

const Type &Generator::type() {
  if (one_in(2))
    return types()[bits() % types().size()];
  // The types with tuned kernels.
  return type_named(pick(
      {"uint8", "int8", "float16", "bfloat16", "float32", "float32", "int32", "float64", "int64", "float8_e4m3fn"}));
}

const Type &Generator::type_after(const Type &from) {
  if (from.code == kDLOpaqueHandle || one_in(3))
    return type_of(from.dtype());
  while (true)
    if (const Type &to = type(); converts(from, to))
      return to;
}

Layout Generator::layout(DLDataType dtype, const Shape &shape, bool is_source) {
  Layout layout{dtype, shape, Shape(shape.size()), dtype.bits < 8 && one_in(3)};
  std::vector<int32_t> order = permutation(shape.size());
  if (one_in(2))
    std::ranges::sort(order, std::greater());
  // Half of all layouts are dense in some order, as the tuned kernels like them.
  const bool plain = one_in(2);
  int64_t span = 1, count = 1;
  for (const int32_t axis : order) {
    int64_t &stride = layout.strides[axis];
    stride = span;
    if (!plain && span <= 3 * count && one_in(3))
      stride = pick({span * 2, span * 3, span + between(1, 5), (span + 15) / 16 * 16});
    span = stride * std::max<int64_t>(shape[axis], 1);
    count *= std::max<int64_t>(shape[axis], 1);
    if (!plain && is_source && one_in(8))
      stride = pick({0, 0, 0, 1, 2});
    if (!plain && one_in(5))
      stride = -stride;
    if (shape[axis] <= 1 && one_in(2))
      stride = pick<int64_t>({0, -1, 7, INT64_MAX, INT64_MIN});
  }

  const int64_t bytes = std::max(1, layout.stored_bits() / 8);
  layout.with_guards(pick<int64_t>({0, 256, 256, bytes * between(1, 16), between(1, 64)}), pick({0, 256}));
  if (one_in(3))
    layout.byte_offset = between(0, static_cast<int64_t>(layout.origin));
  return layout;
}

void Generator::fill(const Operand &operand) {
  const Layout &layout = operand.layout();
  const Type &part = layout.type().part();
  if (part.bits <= 8 || part.code == kDLOpaqueHandle)
    return;
  // A pool, since making a code is slow. Its size is prime, so that it lines up with no axis.
  std::vector<Code> pool(std::min<size_t>(layout.size, 1021));
  for (Code &code : pool)
    code = one_in(8) ? bits() & low_bits(part.bits)
                     : code_of(part, one_in(20) ? pick<long double>({0, -0.0L, INFINITY, -INFINITY, NAN})
                                                : std::ldexp(between(-4096, 4096), between(-14, 2)));
  Bytes bytes = operand.bytes();
  const size_t step = part.bits / 8;
  for (size_t at = layout.origin % step; at + step <= bytes.size(); at += step)
    store_bits(&bytes[at], 0, part.bits, pick(pool));
  operand.set_bytes(bytes);
}

Transfer Generator::transfer(Memory to, Memory from, const Shape &shape, bool for_factors, size_t first_free_axis) {
  const Type *from_type = nullptr, *to_type = nullptr;
  do {
    from_type = one_in(100) ? &type_named("opaque") : &type();
    to_type = &type_after(*from_type);
  } while (for_factors && (from_type->is_complex() || to_type->is_complex() || to_type->code == kDLOpaqueHandle));

  // Either side, or both, may hold the last axis as lanes.
  const bool has_lanes =
      !for_factors && shape.size() > first_free_axis && shape.back() > 1 && shape.back() <= 32 && one_in(4);
  const auto side = [&](const Type &type, bool in_lanes) {
    return std::pair{type.dtype(in_lanes ? shape.back() : 1), Shape(shape.begin(), shape.end() - in_lanes)};
  };
  const auto [dst_dtype, dst_shape] = side(*to_type, has_lanes && !one_in(3));
  const auto [src_dtype, seen_shape] = side(*from_type, has_lanes && !one_in(3));

  std::vector<int32_t> axes;
  Shape src_shape = seen_shape;
  if (one_in(2)) {
    axes.resize(first_free_axis);
    std::iota(axes.begin(), axes.end(), 0);
    for (const int32_t axis : permutation(seen_shape.size() - first_free_axis))
      axes.push_back(static_cast<int32_t>(axis + first_free_axis));
    for (size_t i = 0; i < axes.size(); i++)
      src_shape[axes[i]] = seen_shape[i];
  }

  Transfer transfer{{to, layout(dst_dtype, dst_shape, false)},
                    {from, layout(src_dtype, src_shape, true)},
                    axes,
                    pick({0U, 0U, DLF_SATURATE, DLF_ROUND, DLF_SATURATE | DLF_ROUND})};
  if (from_type != to_type || for_factors)
    fill(transfer.src);
  return transfer;
}

Operand Generator::factor(const Shape &shape, Memory memory) {
  // One number, one for each index of one axis, one for each element, or any other shape that broadcasts.
  const int64_t form = between(0, 4), chosen = between(0, std::max<int64_t>(std::ssize(shape) - 1, 0));
  Shape own = shape;
  for (int64_t axis = 0; axis < std::ssize(own); axis++)
    if (form == 0 || (form <= 2 && axis != chosen) || (form == 4 && one_in(2)))
      own[axis] = 1;
  while (!own.empty() && own.front() == 1 && !one_in(4))
    own.erase(own.begin());
  Operand factor(memory, one_in(2) ? dense(dtype("float32"), own) : layout(dtype("float32"), own, true));
  fill(factor);
  return factor;
}

void Generator::add_factors(Transfer &transfer, const Shape &shape, const std::vector<Memory> &places) {
  const int64_t which = between(0, 3);
  if (which != 0)
    transfer.scale = factor(shape, pick(places));
  if (which != 1)
    transfer.bias = factor(shape, pick(places));
}

} // namespace suite
