// Picks the passes of each conversion. Highway compiles this file once for each target.
#define DLF_WITH_AVX512
#include "backends/host/highway.hpp"
#include "backends/host/pass_chain.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/host/conversions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dlf::host::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/host/integer_passes-inl.hpp"

#include "backends/host/float_passes-inl.hpp"

#include "backends/host/encoders-inl.hpp"

#include "backends/host/fused_passes-inl.hpp"

constexpr int float32_precision = std::numeric_limits<float>::digits;
constexpr int float64_precision = std::numeric_limits<double>::digits;

// Calls `pick` with a zero of the unsigned type that holds `bits`.
template <class Pick> Pass by_size(int bits, Pick pick) {
  return bits <= 8 ? pick(uint8_t{}) : bits == 16 ? pick(uint16_t{}) : bits == 32 ? pick(uint32_t{}) : pick(uint64_t{});
}

template <class Pick> Pass by_integer(const Format &format, Pick pick) {
  return by_size(format.bits,
                 [&]<class T>(T zero) { return is_signed(format) ? pick(std::make_signed_t<T>{}) : pick(zero); });
}

constexpr bool is_normalised(const Format &format) {
  return format.family == Family::unorm || format.family == Family::snorm;
}

// The type in which a value is held between decoding and encoding.
enum class Intermediate : uint8_t { float32, float64 };

// Appends the passes of one conversion. In general they decode the source to a float, and encode that as the result.
class Builder {
public:
  // `to_float16` is a pass that does most of the decoding, if there is one.
  explicit Builder(PassChain &chain, Pass to_float16 = nullptr)
      : passes_(chain.passes), rule_(chain.rule), to_float16_(to_float16) {}

  void convert() {
    if (to_.family == Family::boolean && from_.specials != Specials::power_of_two)
      return to_bool();
    if (is_integer(to_) && (is_integer(from_) || from_.family == Family::boolean))
      return between_integers();
    encode(decode(to_.mantissa_bits + 1));
  }

  void convert_with_factors() {
    if (decode(float32_precision) == Intermediate::float64)
      add(narrow<double, float>);
    add(apply_factors);
    encode(Intermediate::float32);
  }

private:
  void add(Pass pass) { passes_.push_back(pass); }

  void add_resize(const Format &from, int to_bits) {
    if (unpacked_bytes(from.bits) == unpacked_bytes(to_bits))
      return;
    add(by_integer(from, [&]<class From>(From) {
      return by_size(to_bits, []<class To>(To) -> Pass {
        if constexpr (sizeof(To) == sizeof(From))
          return nullptr;
        else
          return resize<std::conditional_t<(sizeof(To) > sizeof(From)), From, std::make_unsigned_t<From>>, To>;
      });
    }));
  }

  void to_bool() {
    if (from_.bits == 128)
      add(or_complex_parts);
    add(by_size(from_.bits, []<class T>(T) -> Pass { return source_to_bool<T>; }));
  }

  void to_whole_integer() {
    if (from_.family == Family::boolean)
      to_bool();
    else if (from_.bits < 8)
      add(extend_to_byte);
  }

  void between_integers() {
    to_whole_integer();
    if (rule_.saturate)
      add(by_integer(from_, []<class T>(T) -> Pass { return clamp_integer<T>; }));
    add_resize(from_, to_.bits);
    if (to_.bits < 8)
      add(clear_high_bits);
  }

  // Encoding will round the value to `precision` significant bits. Decoding is exact, or rounds in such a way that the
  // two together give the same result as one rounding.
  Intermediate decode(int precision) {
    if (from_.family != Family::floating)
      return decode_integer(precision);
    if (to_float16_) {
      add(to_float16_);
      add(decode_float16);
    } else if (from_.bits == 16)
      add(from_.mantissa_bits == 10 ? decode_float16 : widen<hwy::bfloat16_t, float>);
    else if (from_.bits <= 8)
      add(from_.specials == Specials::power_of_two ? decode_power_of_two : decode_small_float<uint8_t>);
    return from_.bits == 64 ? Intermediate::float64 : Intermediate::float32;
  }

  Intermediate decode_integer(int precision) {
    to_whole_integer();
    if (from_.bits >= 32 && is_signed(from_) && precision == float32_precision) {
      add(from_.bits == 32 ? integer_to_float<int32_t, float> : int64_to_float32);
      return Intermediate::float32;
    }
    if (from_.bits == 64 && precision < float64_precision)
      add(is_signed(from_) ? shorten_integer<int64_t> : shorten_integer<uint64_t>);
    add(by_integer(from_, []<class T>(T) -> Pass {
      return integer_to_float<T, std::conditional_t<sizeof(T) <= 2, float, double>>;
    }));
    if (is_normalised(from_))
      add(decode_normalised);
    return from_.bits <= 16 ? Intermediate::float32 : Intermediate::float64;
  }

  void encode(Intermediate intermediate) {
    const bool wide = intermediate == Intermediate::float64;
    if (to_.family == Family::boolean) {
      add(float32_to_bool);
    } else if (is_integer(to_)) {
      encode_integer(wide);
    } else if (is_normalised(to_)) {
      add(wide ? encode_normalised<double> : encode_normalised<float>);
      add_resize(format_of(Type::int32), to_.bits);
    } else if (to_.specials == Specials::power_of_two) {
      add(wide ? encode_power_of_two<double> : encode_power_of_two<float>);
    } else if (to_.family == Family::floating) {
      encode_float(wide, to_.bits);
    } else {
      encode_float(wide, to_.bits / 2);
      if (to_.bits == 128)
        add(float64_to_complex128);
      else
        add_resize({Family::unsigned_integer, static_cast<uint8_t>(to_.bits / 2)}, to_.bits);
    }
  }

  void encode_integer(bool wide) {
    if (to_.bits == 64 && !wide && is_signed(to_)) {
      add(float32_to_int64);
    } else if (to_.bits == 64) {
      if (!wide)
        add(widen<float, double>);
      add(is_signed(to_) ? float_to_integer<double, int64_t> : float_to_integer<double, uint64_t>);
    } else if (wide) {
      add(is_signed(to_) || to_.bits < 32 ? float_to_integer<double, int32_t> : float_to_integer<double, uint32_t>);
      add_resize(format_of(Type::int32), to_.bits);
    } else if (to_.bits == 32) {
      add(is_signed(to_) ? float_to_integer<float, int32_t> : float_to_integer<float, uint32_t>);
    } else if (to_.bits == 16) {
      add(float_to_integer<float, uint16_t>);
    } else {
      add(is_signed(to_) ? encode_with<ByteEncoder<int8_t>> : encode_with<ByteEncoder<uint8_t>>);
    }
    if (to_.bits < 8)
      add(clear_high_bits);
  }

  void encode_float(bool wide, int bits) {
    if (wide && bits < 64)
      add(bits == 32 ? narrow<double, float> : narrow_to_odd);
    if (!wide && bits == 64)
      add(widen<float, double>);
    if (bits <= 8)
      return add(encode_with<SmallFloatEncoder<int8_t>>);
    if (rule_.saturate)
      add(bits == 64 ? clamp_float<double> : clamp_float<float>);
    if (bits == 16)
      add(to_.mantissa_bits == 10 ? encode_float16 : encode_with<Bfloat16Encoder>);
  }

  decltype(PassChain::passes) &passes_;
  const Converter &rule_;
  Pass to_float16_;
  const Format &from_ = rule_.from, &to_ = rule_.to;
};

void make_table(CodeTable &table, const Conversion &conversion) {
  PassChain general{Converter::of(conversion)};
  Builder(general).convert();
  fill_table(table, general);
}

} // namespace

PassChain make_pass_chain(const Conversion &conversion, bool scaled) {
  PassChain chain{Converter::of(conversion)};
  if (chain.rule.same_type && !scaled) {
    if (conversion.from.padded())
      chain.passes.push_back(clear_high_bits);
    return chain;
  }
  Pass fused = fused_pass(conversion, scaled), table = table_pass(chain.rule.from);
  if (const Type to = conversion.to.type; table && !scaled && (to == Type::float16 || to == Type::bfloat16)) {
    make_table(chain.table, conversion);
    fused = table;
  }
  if (fused) {
    chain.is_fused = true;
    chain.passes.push_back(fused);
    return chain;
  }
  // float16 holds every value of a smaller float.
  if (table && chain.rule.from.family == Family::floating)
    make_table(chain.table, {conversion.from, element_of(Type::float16)});
  Builder builder(chain, table);
  scaled ? builder.convert_with_factors() : builder.convert();
  return chain;
}

} // namespace dlf::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
