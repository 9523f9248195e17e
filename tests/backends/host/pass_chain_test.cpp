#include "backends/host/pass_chain.hpp"

#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <array>
#include <cstring>

namespace dlf::host {
namespace {

using Words = std::array<uint64_t, 2>;

std::vector<Type> numeric_types() {
  std::vector<Type> types;
  for (size_t i = 0; i + 1 < type_count; i++)
    types.push_back(static_cast<Type>(i));
  return types;
}

// The values at which a conversion to `to` may change its result: its own, and those half way between two. A type with
// too many gives a sample.
std::vector<rules::Value> boundaries(const Format &to, Random &random) {
  std::vector<rules::Value> values;
  const auto add = [&](int exponent, uint64_t significand) {
    if (significand != 0)
      values.push_back({rules::Value::finite, false, exponent, significand});
  };
  for (int power = -160; power < 130; power++)
    for (const uint64_t significand : {2, 3})
      add(power, significand);
  const int bits = std::min<int>(to.exponent_bits ? to.exponent_bits + to.mantissa_bits : to.bits, 63);
  for (uint64_t i = 0; i < std::min<uint64_t>(rules::ones(bits) + 1, to.bits == 16 ? 65536 : 4096); i++) {
    const uint64_t code = to.bits <= 16 ? i : (random() & rules::ones(bits)) >> (to.exponent_bits ? 0 : i % bits);
    if (to.family == Family::unorm || to.family == Family::snorm) {
      const uint64_t one = rules::ones(to.bits - (to.family == Family::snorm));
      __extension__ using Wide = unsigned __int128;
      add(-61, static_cast<uint64_t>((Wide{2 * code + 1} << 60) / one));
    } else if (const rules::Value value = rules::decode(code, to); value.kind <= rules::Value::finite) {
      add(value.exponent, value.significand);
      add(value.exponent - 1, 2 * value.significand + 1);
    }
  }
  add(to.bias - to.mantissa_bits - 1, rules::ones(to.mantissa_bits + 2)); // where an IEEE type overflows
  return values;
}

// Every code of a narrow type. Of a wide one, the codes around each boundary, on both sides of zero, and random ones.
std::vector<Bits> codes(const Format &from, const std::vector<rules::Value> &boundaries, Random &random) {
  std::vector<Bits> result;
  if (from.bits <= 16) {
    for (uint64_t code = 0; code <= rules::ones(std::max<int>(from.bits, 8)); code++)
      result.push_back({code});
    return result;
  }
  const uint64_t mask = rules::ones(from.bits);
  const auto around = [&](uint64_t code) {
    for (const uint64_t near : {code - 1, code, code + 1})
      result.push_back({near & mask});
  };
  for (rules::Value value : boundaries) {
    value.negative = from.family != Family::unsigned_integer && random() % 2;
    const uint64_t code = rules::encode(value, from, false, false);
    if (result.empty() || (code > 1 && code != result[result.size() - 2].low))
      around(code);
  }
  for (int bit = 0; bit < 64; bit++) {
    around(uint64_t{1} << bit);
    around(~uint64_t{0} << bit);
    around(rules::ones(from.bits - 1) >> bit << bit);
    result.push_back({0, from.bits == 128 ? uint64_t{1} << bit : 0});
  }
  for (int i = 0; i < 2000; i++)
    result.push_back({(random() & mask) >> (i % 2 ? i % std::min<int>(from.bits, 64) : 0)});
  return result;
}

// `factors` holds a scale for each code and then a bias for each, or nothing.
void require_rules(const Conversion &conversion, const std::vector<Bits> &codes,
                   const std::vector<float> &factors = {}) {
  const Converter rule = Converter::of(conversion);
  const size_t count = codes.size(), from_bytes = conversion.from.bytes(), to_bytes = conversion.to.bytes();
  std::vector<std::byte> in(count * from_bytes), out(count * to_bytes);
  std::vector<Bits> expected(count);
  for (size_t i = 0; i < count; i++) {
    std::memcpy(&in[i * from_bytes], &codes[i], from_bytes);
    expected[i] = factors.empty() ? rule(codes[i]) : rule(codes[i], factors[i], factors[count + i]);
  }
  const std::vector<float> values = factors.empty() ? std::vector{1.0F, -0.0F} : factors;
  const auto *scales = reinterpret_cast<const std::byte *>(values.data());
  const Factor scale{scales, !factors.empty()}, bias{scales + values.size() / 2 * sizeof(float), !factors.empty()};

  Prefetcher no_prefetch;
  for (const Simd &simd : supported_simd()) {
    const PassChain chain = simd.make_pass_chain(conversion, !factors.empty());
    std::ranges::fill(out, std::byte{0xa5});
    if (chain.passes.empty())
      out = in;
    else
      chain(out.data(), in.data(), std::ssize(codes), {rule, scale, bias}, no_prefetch);
    size_t i = 0;
    Words got{};
    for (; i < count; i++) {
      std::memcpy(got.data(), &out[i * to_bytes], to_bytes);
      if (!same_value({got[0], got[1]}, expected[i], rule.to))
        break;
    }
    const size_t at = std::min(i, count - 1);
    CAPTURE(simd.name, name_of(conversion.from.type), name_of(conversion.to.type), rule.saturate, rule.round,
            codes[at].low, got[0], expected[at].low);
    CHECK(i == count);
  }
}

Element padded(Type type) { return {type, std::max<uint8_t>(format_of(type).bits, 8)}; }

TEST_CASE("every pair of types converts by the rules, at every code and rounding boundary") {
  Random random = seeded(1);
  for (const Type to : numeric_types()) {
    const Format result = format_of(to);
    const bool to_integer = result.family == Family::signed_integer || result.family == Family::unsigned_integer;
    const auto values = boundaries(result, random);
    for (const Type from : numeric_types()) {
      const Format source = format_of(from);
      if (source.family == Family::complex && to != Type::bool8)
        continue;
      const auto inputs = codes(source, values, random);
      require_rules({padded(from), padded(to), false, false}, inputs);
      require_rules({padded(from), padded(to), true, to_integer}, inputs);
    }
  }
}

TEST_CASE("factors apply in float32, between any two types") {
  Random random = seeded(2);
  const auto values = boundaries(format_of(Type::float32), random);
  for (const Type from : numeric_types()) {
    if (format_of(from).family == Family::complex)
      continue;
    auto inputs = codes(format_of(from), values, random);
    std::ranges::shuffle(inputs, random);
    inputs.resize(std::min<size_t>(inputs.size(), 4000));
    std::vector<float> factors(2 * inputs.size());
    for (float &factor : factors)
      factor = random() % 4 ? std::normal_distribution<float>(0, 3)(random) : rules::float_of(random());
    for (const Type to : numeric_types())
      if (format_of(to).family != Family::complex)
        require_rules({padded(from), padded(to), random() % 2 == 0, random() % 2 == 0}, inputs, factors);
  }
}

TEST_CASE("runs of every short length convert whole, with and without factors") {
  Random random = seeded(3);
  std::normal_distribution<float> normal(0, 30);
  for (const Type to : {Type::int8, Type::float8_e4m3fn, Type::bfloat16, Type::int16}) {
    std::vector<Bits> inputs;
    std::vector<float> factors;
    while (std::ssize(inputs) <= 2 * min_run) {
      inputs.push_back({rules::bits_of(normal(random))});
      factors.insert(factors.end(), {normal(random) / 30, normal(random) / 30});
      require_rules({element_of(Type::float32), element_of(to)}, inputs);
      require_rules({element_of(Type::float32), element_of(to)}, inputs, factors);
    }
  }
}

TEST_CASE("a scale and a bias round once, even where float64 would round twice") {
  // Each product lies half way between two floats, and a bias far below float64's last place decides.
  std::vector<Bits> inputs;
  std::vector<float> factors;
  for (int odd = 4097; odd < 4297; odd += 2)
    inputs.push_back({rules::bits_of(static_cast<float>(odd))});
  factors.resize(inputs.size(), 4097.0F);
  for (size_t i = 0; i < inputs.size(); i++)
    factors.push_back(i % 3 ? 0x1p-60F : -0x1p-60F);
  require_rules({element_of(Type::float32), element_of(Type::float32)}, inputs, factors);
}

} // namespace
} // namespace dlf::host
