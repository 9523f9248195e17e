#include "backends/host/simd.hpp"
#include "convert/bc/encode.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <random>

using namespace dlf;

TEST_CASE("every instruction set encodes the blocks that a GPU's thread does") {
  constexpr int count = 67, width = count * bc::block_edge;
  std::mt19937 random(Catch::getSeed());
  for (uint32_t number = 0x91; number <= 0x9e; number++) {
    const auto format = bc::BlockFormat::of(number);
    const bool halves = format.codec == bc::Codec::bc6h;
    const Compression rule{format, false, halves ? Type::float16 : format.is_signed ? Type::int8 : Type::uint8};
    // Each block is noise of its own strength. Half of them are opaque.
    uint16_t texels[bc::block_edge][width][4];
    std::vector<std::byte> wanted(count * format.bytes());
    for (int block = 0; block < count; block++) {
      int32_t bits[4][bc::block_texels];
      const uint32_t spread = 1U << random() % (halves ? 17 : 9);
      for (int c = 0; c < 4; c++)
        for (uint32_t i = 0, base = random(); i < bc::block_texels; i++)
          bits[c][i] = texels[i / 4][block * 4 + i % 4][c] =
              (c == 3 && block % 2 ? 255 : base + random() % spread) & (halves ? 0xffff : 0xff);
      bc::Block encoded;
      bc::one_lane::encode([&](int channel, int texel) { return bits[channel][texel]; }, 4, rule, &encoded);
      std::memcpy(&wanted[block * format.bytes()], &encoded, format.bytes());
    }
    host::TexelRows rows{{}, width, sizeof texels[0][0], sizeof texels[0][0][0], 4};
    for (int y = 0; y < bc::block_edge; y++)
      rows.rows[y] = reinterpret_cast<const std::byte *>(texels[y]);
    for (const host::Simd &simd : host::supported_simd()) {
      CAPTURE(number, simd.name);
      std::vector<std::byte> found(wanted.size());
      simd.encode_blocks(rule, rows, found.data());
      CHECK((found == wanted));
    }
  }
}
