#include "support/boundaries.hpp"
#include "support/generator.hpp"

#include <catch2/catch_test_macros.hpp>

#include <algorithm>
#include <cmath>

using namespace suite;

namespace {

void check_every_conversion(Memory memory) {
  // A shorter run takes every nth pair of types.
  const int stride = std::max(1, 100 / rounds(100));
  int pair = 0;
  for (const Type &from : types())
    for (const Type &to : types()) {
      if (!converts(from, to) || pair++ % stride != 0)
        continue;
      const std::vector<Code> codes = boundary_codes(from, to);
      const Shape shape{std::ssize(codes)};
      const Operand src(memory, dense(from.dtype(), shape));
      src.set_codes(codes);
      std::vector<uint32_t> flag_sets{0, DLF_SATURATE | DLF_ROUND};
      // Only here do both flags have a meaning, and so a way to interfere.
      if (to.is_integer() && from.is_float())
        flag_sets.insert(flag_sets.end(), {DLF_SATURATE, DLF_ROUND});
      for (const uint32_t flags : flag_sets)
        CHECK(run_and_compare({.dst{memory, dense(to.dtype(), shape)}, .src = src, .flags = flags}) == "");
    }
}

struct Example {
  const char *from;
  long double value;
  const char *to;
  uint32_t flags;
  uint64_t code;
};

// Worked out from the formats' definitions, so that they pin the reference as well as the library.
const std::vector<Example> examples{
    {"float32", 65519, "float16", 0, 0x7bff},
    {"float32", 65520, "float16", 0, 0x7c00},
    {"float32", -INFINITY, "float16", DLF_SATURATE, 0xfbff},
    {"float32", 0x1p-24L, "float16", 0, 0x0001},
    {"float32", -0x1p-25L, "float16", 0, 0x8000},
    {"float32", 0x3p-25L, "float16", 0, 0x0002},
    // Rounding to float32 first would make each of these a tie, and round it down.
    {"float64", 1 + 0x1p-11L + 0x1p-40L, "float16", 0, 0x3c01},
    {"float64", 1 + 0x1p-8L + 0x1p-40L, "bfloat16", 0, 0x3f81},
    {"int64", 0x1p40L + 0x1p32L + 1, "bfloat16", 0, 0x5381},
    {"uint64", 0x1p63L + 0x1p39L + 1, "float32", 0, 0x5f000001},
    {"float64", 1e300L, "float32", DLF_SATURATE, 0x7f7fffff},
    {"float32", 15.5, "float8_e3m4", 0, 0x6f},
    {"float32", 248, "float8_e4m3", 0, 0x78},
    {"float32", 30, "float8_e4m3b11fnuz", 0, 0x7f},
    {"float32", 464, "float8_e4m3fn", 0, 0x7e},
    {"float32", -0.0L, "float8_e4m3fnuz", 0, 0x00},
    {"float32", 248, "float8_e4m3fnuz", 0, 0x80},
    {"float32", -248, "float8_e4m3fnuz", DLF_SATURATE, 0xff},
    {"float32", 61440, "float8_e5m2", 0, 0x7c},
    {"float32", 57344, "float8_e5m2fnuz", 0, 0x7f},
    {"float32", 1.5, "float8_e8m0fnu", 0, 128},
    {"float32", 3, "float8_e8m0fnu", 0, 129},
    {"float32", 0x1p-140L, "float8_e8m0fnu", 0, 0},
    {"float32", 0, "float8_e8m0fnu", DLF_SATURATE, 255},
    {"float32", -1, "float8_e8m0fnu", DLF_SATURATE, 255},
    {"float32", INFINITY, "float8_e8m0fnu", DLF_SATURATE, 254},
    {"float32", -100, "float6_e2m3fn", 0, 0x3f},
    {"float32", 28, "float6_e3m2fn", 0, 0x1f},
    {"float32", -NAN, "float4_e2m1fn", 0, 0x7},
    {"float32", 2.5, "float4_e2m1fn", 0, 0x4},
    {"float32", -2.75, "int8", 0, 0xfe},
    {"float32", 2.5, "int8", DLF_ROUND, 2},
    {"float32", -3.5, "int8", DLF_ROUND, 0xfc},
    {"float32", 0x1p31L, "int32", 0, 0x7fffffff},
    {"float64", 0x1p64L, "uint64", 0, UINT64_MAX},
    {"float64", NAN, "int64", 0, 0},
    {"int32", 300, "uint8", 0, 44},
    {"int32", 300, "uint8", DLF_SATURATE, 255},
    {"int8", -1, "uint64", 0, UINT64_MAX},
    {"int8", -9, "int4", DLF_SATURATE, 0x8},
    {"bool", 1, "int1", 0, 1},
    {"bool", 1, "int1", DLF_SATURATE, 0},
    {"int64", 0x1p32L, "bool", 0, 1},
    {"int8", -2, "complex64", 0, 0xc0000000},
};

} // namespace

TEST_CASE("conversions give the codes that the formats define", "[convert]") {
  for (const auto &[from, value, to, flags, code] : examples) {
    CAPTURE(from, value, to, flags);
    CHECK(static_cast<uint64_t>(convert(type_named(from), type_named(to), code_of(type_named(from), value), flags)) ==
          code);
    for (const Memory memory : host_and_device()) {
      const Transfer transfer{
          .dst{memory, dense(dtype(to), {})}, .src{memory, dense(dtype(from), {}), {value}}, .flags = flags};
      REQUIRE(outcome(transfer.call()) == success);
      CHECK(static_cast<uint64_t>(transfer.dst.codes()[0]) == code);
    }
  }
}

TEST_CASE("conversions on the host are exact at every code and rounding boundary", "[convert][host]") {
  check_every_conversion(Memory::pageable);
}

TEST_CASE("conversions on the GPU are exact at every code and rounding boundary", "[convert]") {
  SKIP_WITHOUT_GPU();
  check_every_conversion(Memory::device);
}

TEST_CASE("equal types are copied bit for bit, whatever the flags", "[convert]") {
  // A signalling NaN with a payload, an infinity, and a true that is not 1.
  const std::vector<std::pair<const char *, Code>> oddities{{"float32", 0xff800123},
                                                            {"float16", 0x7c00},
                                                            {"bfloat16", 0x7f81},
                                                            {"bool", 0x80},
                                                            {"opaque", 0x0123456789abcdef}};
  for (const Memory memory : host_and_device())
    for (const auto &oddity : oddities) {
      const DLDataType type = dtype(oddity.first);
      const Transfer transfer{
          {memory, dense(type, {40, 50})}, {memory, dense(type, {50, 40})}, {1, 0}, DLF_SATURATE | DLF_ROUND};
      transfer.src.set_codes(std::vector<Code>(2000, oddity.second));
      CHECK(run_and_compare(transfer) == "");
    }
}

TEST_CASE("complex numbers convert to no real type but bool, and opaque handles to nothing", "[convert]") {
  std::vector<const Type *> all{&type_named("opaque")};
  for (const Type &type : types())
    all.push_back(&type);
  for (const Type *from : all)
    for (const Type *to : all) {
      if (converts(*from, *to))
        continue;
      const Transfer transfer{{Memory::pageable, dense(to->dtype(), {3})},
                              {Memory::pageable, dense(from->dtype(), {3})}};
      CAPTURE(transfer);
      CHECK(refusal_of(transfer) == unsupported());
    }
}

TEST_CASE("a factor is applied with one rounding, and a missing bias keeps the sign of zero", "[convert]") {
  for (const Memory memory : host_and_device()) {
    const auto floats = [&](const Values &values) {
      return Operand(memory, dense(dtype("float32"), {std::ssize(values)}), values);
    };
    // The product is 1 + 2^-11 + 2^-24, whose last term a multiplication of its own would lose.
    const Transfer fused{
        .dst = floats({7}), .src = floats({1 + 0x1p-12L}), .scale = floats({1 + 0x1p-12L}), .bias = floats({-1})};
    REQUIRE(outcome(fused.call()) == success);
    CHECK(fused.dst.values() == Values{0x1p-11L + 0x1p-24L});

    const Transfer zeros{.dst = floats({7, 7}), .src = floats({0, -0.0L}), .scale = floats({2})};
    REQUIRE(outcome(zeros.call()) == success);
    CHECK((zeros.dst.codes() == std::vector<Code>{0, 0x80000000}));
  }
}
