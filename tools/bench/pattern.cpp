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

uint32_t hash(int64_t position) {
  uint64_t mixed = (static_cast<uint64_t>(position) + 1) * 0x9E3779B97F4A7C15;
  return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93 >> 32;
}

// Rounds to nearest even, for a value within the range of the smaller float.
uint32_t narrow(float value, int exponent_bits, int mantissa_bits) {
  uint32_t bias = (1U << (exponent_bits - 1)) - 1, dropped = 23 - mantissa_bits;
  uint32_t sign = static_cast<uint32_t>(std::signbit(value)) << (exponent_bits + mantissa_bits);
  auto magnitude = std::bit_cast<uint32_t>(std::abs(value));
  if (magnitude >> 23 <= 127 - bias) // subnormal
    return sign | std::lrint(std::ldexp(std::abs(value), static_cast<int>(bias) - 1 + mantissa_bits));
  magnitude += (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
  return sign | ((magnitude >> dropped) - ((127 - bias) << mantissa_bits));
}

// One of the types that workloads use. A code is an element's bits.
class Type {
public:
  explicit Type(const std::string &name) : dtype_(dtype_named(name)) {}

  int bytes() const { return dtype_.bits / 8; }
  // Floats lie between -8 and 8, and use all of their mantissa.
  uint32_t code_at(int64_t position) const {
    return dtype_.code == kDLUInt ? hash(position) & 255
                                  : encode(static_cast<float>(static_cast<int32_t>(hash(position))) * 0x1p-28F);
  }
  uint32_t encode(float value) const {
    if (dtype_.bits == 32)
      return std::bit_cast<uint32_t>(value);
    return dtype_.code == kDLBfloat ? narrow(value, 8, 7)
           : dtype_.bits == 16      ? narrow(value, 5, 10)
                                    : narrow(value, 4, 3);
  }
  // Only uint8, bfloat16 and float32 are converted from.
  float decode(uint32_t code) const {
    return dtype_.code == kDLUInt ? static_cast<float>(code) : std::bit_cast<float>(code << (32 - dtype_.bits));
  }
  // Returns the code that was there.
  uint32_t exchange(std::byte *data, int64_t position, uint32_t code) const {
    return bytes() == 4   ? std::exchange(reinterpret_cast<uint32_t *>(data)[position], code)
           : bytes() == 2 ? std::exchange(reinterpret_cast<uint16_t *>(data)[position], code)
                          : std::exchange(reinterpret_cast<uint8_t *>(data)[position], code);
  }

private:
  DLDataType dtype_;
};

// Where a run along the result's last axis starts on each side, and its index among the factors.
struct Cursor {
  int64_t from = 0, to = 0, factor = 0;
};

Cursor cursor_at(const Case &one, const Shape &from_strides, const Shape &to_strides, int factor_axis,
                 int64_t element) {
  Cursor cursor;
  for (int axis = static_cast<int>(one.axes.size()) - 1; axis >= 0; element /= one.to.shape[axis--]) {
    int64_t index = element % one.to.shape[axis];
    cursor.from += (axis == 0 && !one.from.rows.empty() ? one.from.rows[index] : index) * from_strides[one.axes[axis]];
    cursor.to += (axis == 0 && !one.to.rows.empty() ? one.to.rows[index] : index) * to_strides[axis];
    cursor.factor += axis == factor_axis ? index : 0;
  }
  return cursor;
}

} // namespace

float scale_at(int64_t index) { return 0.5F + static_cast<float>(index % 97) / 67; }
float bias_at(int64_t index) { return static_cast<float>(index % 89) / 3 - 100; }

void fill_source(Crew &crew, const Workload &workload, const Case &one, std::byte *data) {
  Type type(workload.dtype);
  crew.share(product(one.from.stored), [&](int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position)
      type.exchange(data, position, type.code_at(position));
  });
}

void fill_guard(Crew &crew, std::byte *data, int64_t bytes) {
  crew.share(bytes, [&](int64_t begin, int64_t end) { std::fill(data + begin, data + end, guard); });
}

void verify(Crew &crew, const Workload &workload, const Case &one, std::byte *data) {
  Type from(workload.dtype), to(workload.to_dtype);
  bool converts = workload.dtype != workload.to_dtype || workload.factor_axis;
  int factor_axis = workload.factor_axis.value_or(-1);
  Shape from_strides = dense_strides(one.from.stored), to_strides = dense_strides(one.to.stored);
  int64_t width = one.to.shape.back(), from_step = from_strides[one.axes.back()];
  int64_t factor_step = std::cmp_equal(factor_axis + 1, one.axes.size()) ? 1 : 0;

  auto expected = [&](const Cursor &at) {
    uint32_t code = from.code_at(at.from);
    if (!converts)
      return code;
    float value = from.decode(code);
    if (workload.factor_axis)
      value = std::fma(value, scale_at(at.factor), workload.bias ? bias_at(at.factor) : -0.0F);
    return to.encode(value);
  };

  // Each element that is checked becomes guard bytes, so that anything else left over was written by mistake.
  std::atomic<int64_t> wrong = 0, stray = 0;
  crew.share(product(one.to.shape), [&](int64_t element, int64_t end) {
    int64_t found = 0;
    while (element < end) {
      Cursor at = cursor_at(one, from_strides, to_strides, factor_axis, element);
      for (int64_t stop = std::min(end, element - element % width + width); element < stop; ++element) {
        found += to.exchange(data, at.to, 0x01010101U * static_cast<uint8_t>(guard)) != expected(at);
        at = {at.from + from_step, at.to + 1, at.factor + factor_step};
      }
    }
    wrong += found;
  });
  crew.share(product(one.to.stored) * to.bytes(),
             [&](int64_t begin, int64_t end) { stray += end - begin - std::count(data + begin, data + end, guard); });
  if (wrong > 0 || stray > 0)
    throw std::runtime_error("wrong result: " + std::to_string(wrong) + " elements differ, and " +
                             std::to_string(stray) + " bytes outside them changed");
}

} // namespace dlf::tool
