#include "pattern.hpp"

#include "../library.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

namespace dlf::tool {
namespace {

constexpr std::byte guard{0xA5};

uint64_t hash(int64_t position) {
  uint64_t mixed = (static_cast<uint64_t>(position) + 1) * 0x9E3779B97F4A7C15;
  return std::rotr((mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93, 32);
}

uint64_t ones(int bits) { return ~uint64_t{0} >> (64 - bits); }

// One of the types that workloads use. A code is an element's bits.
class Type {
public:
  explicit Type(const std::string &name) : Type(dtype_named(name)) {}

  int bits() const { return bits_; }
  uint64_t noise_at(int64_t position) const { return hash(position) & ones(bits_); }
  // Floats lie between -8 and 8, and use all of their mantissa. Integers have at most 32 bits of their own.
  uint64_t number_at(int64_t position) const {
    const auto number = static_cast<int32_t>(hash(position));
    return exponent_bits_ ? encode(number * 0x1p-28) : number & ones(bits_);
  }

  // Truncates or wraps to an integer, and rounds to the nearest even float. Only float4 meets values beyond its range.
  uint64_t encode(double value) const {
    if (!exponent_bits_)
      return static_cast<int64_t>(value) & ones(bits_);
    if (bits_ == 64)
      return std::bit_cast<uint64_t>(value);
    const uint64_t sign = uint64_t{std::signbit(value)} << (bits_ - 1);
    auto magnitude = std::bit_cast<uint64_t>(std::abs(value));
    if (magnitude >> 52 <= rebias()) // subnormal
      return sign | std::lrint(std::abs(value) / least_);
    const int dropped = 52 - mantissa_bits();
    magnitude += ones(dropped - 1) + (magnitude >> dropped & 1);
    return sign | std::min((magnitude >> dropped) - (rebias() << mantissa_bits()), ones(bits_ - 1));
  }

  double decode(uint64_t code) const {
    if (!exponent_bits_)
      return static_cast<double>(is_signed_ ? static_cast<int64_t>(code << (64 - bits_)) >> (64 - bits_)
                                            : static_cast<int64_t>(code));
    const uint64_t magnitude = code & ones(bits_ - 1);
    const double size = magnitude >> mantissa_bits()
                            ? std::bit_cast<double>((magnitude << (52 - mantissa_bits())) + (rebias() << 52))
                            : static_cast<double>(magnitude) * least_;
    return std::bit_cast<double>(std::bit_cast<uint64_t>(size) | code >> (bits_ - 1) << 63);
  }

  // Returns the code that was there.
  uint64_t exchange(std::byte *data, int64_t position, uint64_t code) const {
    switch (bits_) {
    case 64:
      return std::exchange(reinterpret_cast<uint64_t *>(data)[position], code);
    case 32:
      return std::exchange(reinterpret_cast<uint32_t *>(data)[position], code);
    case 16:
      return std::exchange(reinterpret_cast<uint16_t *>(data)[position], code);
    case 8:
      return std::exchange(reinterpret_cast<uint8_t *>(data)[position], code);
    default:
      uint8_t &byte = reinterpret_cast<uint8_t *>(data)[position * bits_ / 8];
      const int64_t shift = position * bits_ % 8;
      const uint64_t old = byte >> shift & ones(bits_);
      byte ^= (old ^ code) << shift;
      return old;
    }
  }
  uint64_t guard_at(int64_t position) const {
    return 0x0101010101010101U * static_cast<uint8_t>(guard) >> position * bits_ % 8 & ones(bits_);
  }

private:
  explicit Type(DLDataType dtype)
      : bits_(dtype.bits), exponent_bits_(exponent_bits_of(dtype)), is_signed_(dtype.code == kDLInt),
        least_(exponent_bits_ ? std::ldexp(1.0, 2 - (1 << (exponent_bits_ - 1)) - mantissa_bits()) : 1) {}

  static int exponent_bits_of(DLDataType dtype) {
    switch (dtype.code) {
    case kDLInt:
    case kDLUInt:
      return 0;
    case kDLFloat:
      return dtype.bits == 64 ? 11 : dtype.bits == 32 ? 8 : 5;
    case kDLBfloat:
      return 8;
    case kDLFloat8_e5m2:
      return 5;
    case kDLFloat8_e4m3fn:
      return 4;
    case kDLFloat4_e2m1fn:
      return 2;
    default:
      throw std::logic_error("the benchmark cannot verify this type");
    }
  }
  int mantissa_bits() const { return bits_ - 1 - exponent_bits_; }
  // A double's bias, less this type's.
  uint64_t rebias() const { return 1024 - (1U << (exponent_bits_ - 1)); }

  int bits_, exponent_bits_; // none for an integer
  bool is_signed_;
  double least_; // above zero
};

bool converts(const Workload &workload) { return workload.dtype != workload.to_dtype || workload.factor_axis; }

// The exponent of an MX block's scale, for a result of float8_e4m3fn or float4_e2m1fn.
int mx_exponent(const Type &from, const Type &to, int64_t block, int64_t number) {
  double largest = 0;
  for (int64_t position = number * block; position < (number + 1) * block; ++position)
    largest = std::max(largest, std::abs(from.decode(from.number_at(position))));
  return std::ilogb(largest) - (to.bits() == 8 ? 8 : 2);
}

// Where a run along the result's last axis starts on each side, and its index among the factors.
struct Cursor {
  int64_t from = 0, to = 0, factor = 0;
};

Cursor cursor_at(const Case &one, const Cursor &first, const Shape &from_strides, const Shape &to_strides,
                 int factor_axis, int64_t element) {
  Cursor cursor = first;
  for (int axis = static_cast<int>(one.axes.size()) - 1; axis >= 0; element /= one.to.shape[axis--]) {
    int64_t index = element % one.to.shape[axis];
    const auto in = [&](const Side &side) {
      return axis == side.index_axis && !side.rows.empty() ? side.rows[index] : index;
    };
    cursor.from += in(one.from) * from_strides[one.axes[axis]];
    cursor.to += in(one.to) * to_strides[axis];
    cursor.factor += axis == factor_axis ? index : 0;
  }
  return cursor;
}

} // namespace

float scale_at(int64_t index) { return 0.5F + static_cast<float>(index % 97) / 67; }
float bias_at(int64_t index) { return static_cast<float>(index % 89) / 3 - 100; }

void fill_source(Crew &crew, const Workload &workload, const Case &one, std::byte *data) {
  Type type(workload.dtype);
  bool numbers = converts(workload);
  crew.share(product(one.from.stored), [&](int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position)
      type.exchange(data, position, numbers ? type.number_at(position) : type.noise_at(position));
  });
}

void fill_guard(Crew &crew, std::byte *data, int64_t bytes) {
  crew.share(bytes, [&](int64_t begin, int64_t end) { std::fill(data + begin, data + end, guard); });
}

void verify(Crew &crew, const Workload &workload, const Case &one, std::byte *data) {
  Type from(workload.dtype), to(workload.to_dtype);
  bool numbers = converts(workload);
  int factor_axis = workload.factor_axis.value_or(-1);
  Shape from_strides = one.from.strides(), to_strides = one.to.strides();
  Cursor first{one.from.first(), one.to.first()};
  const bool rows_are_indexed = !one.from.rows.empty() && std::cmp_equal(one.from.index_axis + 1, one.axes.size());
  const int64_t block = workload.mx_block, width = rows_are_indexed ? 1 : block ? block : one.to.shape.back();
  int64_t from_step = from_strides[one.axes.back()];
  int64_t factor_step = std::cmp_equal(factor_axis + 1, one.axes.size()) ? 1 : 0;

  // `exponent` is that of the element's MX block.
  auto expected = [&](const Cursor &at, int exponent) {
    if (!numbers)
      return from.noise_at(at.from);
    double value = from.decode(from.number_at(at.from));
    if (workload.factor_axis)
      value = std::fma(static_cast<float>(value), scale_at(at.factor), workload.bias ? bias_at(at.factor) : -0.0F);
    return to.encode(workload.mx_block ? std::clamp(std::ldexp(value, -exponent), -448.0, 448.0) : value);
  };

  // Each element that is checked becomes guard bytes, so that anything else left over was written by mistake.
  std::atomic<int64_t> wrong = 0, stray = 0;
  crew.share(product(one.to.shape), [&](int64_t element, int64_t end) {
    int64_t found = 0;
    while (element < end) {
      Cursor at = cursor_at(one, first, from_strides, to_strides, factor_axis, element);
      const int exponent = block ? mx_exponent(from, to, block, element / block) : 0;
      for (int64_t stop = std::min(end, element - element % width + width); element < stop; ++element) {
        found += to.exchange(data, at.to, to.guard_at(at.to)) != expected(at, exponent);
        at = {at.from + from_step, at.to + to_strides.back(), at.factor + factor_step};
      }
    }
    wrong += found;
  });
  crew.share(product(one.to.stored) * to.bits() / 8,
             [&](int64_t begin, int64_t end) { stray += end - begin - std::count(data + begin, data + end, guard); });
  if (wrong > 0 || stray > 0)
    throw std::runtime_error("wrong result: " + std::to_string(wrong) + " elements differ, and " +
                             std::to_string(stray) + " bytes outside them changed");
}

void verify_scales(Crew &crew, const Workload &workload, std::span<const std::byte> scales) {
  const Type from(workload.dtype), to(workload.to_dtype);
  std::atomic<int64_t> wrong = 0;
  crew.share(std::ssize(scales), [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number)
      if (std::to_integer<int>(scales[number]) != 127 + mx_exponent(from, to, workload.mx_block, number))
        ++wrong;
  });
  if (wrong > 0)
    throw std::runtime_error("wrong result: " + std::to_string(wrong) + " scales differ");
}

} // namespace dlf::tool
