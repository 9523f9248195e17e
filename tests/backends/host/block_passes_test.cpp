// The API's tests hold the best instruction set to the reference. This holds each one's kernels to the plain rules.
#include "backends/host/simd.hpp"

#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>

namespace dlf::host {
namespace {

constexpr Element float32 = element_of(Type::float32);

// A row in which each block has a size of its own, and so a multiplier of its own.
struct Row {
  Row(Element from, int64_t count, int64_t block, Random &random) : bytes(count * from.bytes()), block(block) {
    const Converter narrow = Converter::of({float32, from}), widen = Converter::of({from, float32});
    std::normal_distribution<float> normal(0, 2);
    for (int64_t i = 0; i < count; i++) {
      if (i % block == 0) {
        multipliers.push_back(std::ldexp(1.0F, static_cast<int>(random() % 16) - 8));
        magnitudes.push_back(0);
      }
      const Bits code = narrow({rules::bits_of(normal(random) / multipliers.back())});
      std::memcpy(&bytes[i * from.bytes()], &code.low, from.bytes());
      values.push_back(rules::float_of(static_cast<uint32_t>(widen(code).low)));
      magnitudes.back() = std::max(magnitudes.back(), std::abs(values.back()));
    }
  }

  BlockRow get() const { return {bytes.data(), std::ssize(values), block, 0}; }

  std::vector<std::byte> divided(Element to) const {
    const Converter rule = Converter::of({float32, to, true, true});
    std::vector<std::byte> codes(values.size() * to.bits / 8);
    for (size_t i = 0; i < values.size(); i++) {
      const uint64_t code = rule({rules::bits_of(values[i] * multipliers[i / block])}).low & rules::ones(to.bits);
      codes[i * to.bits / 8] |= static_cast<std::byte>(code << (i * to.bits % 8));
    }
    return codes;
  }

  std::vector<std::byte> bytes;
  int64_t block;
  std::vector<float> values, magnitudes, multipliers;
};

TEST_CASE("every instruction set measures and divides rows of every length by the rules") {
  Random random = seeded(1);
  const Element from = element_of(GENERATE(Type::float32, Type::float16, Type::bfloat16));
  const Element to = element_of(GENERATE(Type::float8_e4m3fn, Type::float4_e2m1fn, Type::int8, Type::int4));
  for (const int64_t block : {16, 32, 48, 64})
    for (int64_t count = BlockPasses::divided_row; count <= 18 * block; count += BlockPasses::divided_row) {
      const Row row(from, count, block, random);
      for (const Simd &simd : supported_simd()) {
        CAPTURE(simd.name, name_of(from.type), name_of(to.type), block, count);
        const BlockPasses passes = simd.make_block_passes({from, to});
        std::vector<float> magnitudes(row.magnitudes.size());
        passes.measure(magnitudes.data(), row.get());
        REQUIRE((magnitudes == row.magnitudes));
        if (!passes.divide)
          continue;
        std::vector<std::byte> codes(count * to.bits / 8);
        passes.divide(codes.data(), row.get(), row.multipliers.data(), Converter::of({from, to, true, true}));
        REQUIRE((codes == row.divided(to)));
      }
    }
}

} // namespace
} // namespace dlf::host
