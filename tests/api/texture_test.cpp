// dlf_compress and dlf_decompress. bench/test_textures.py compares them with another encoder and decoder.
#include "recorded/recorded_blocks.hpp"
#include "support/textures.hpp"

#include <catch2/catch_test_macros.hpp>

using namespace suite;

namespace {

const DLDataType uint8 = dtype("uint8"), float32 = dtype("float32");

Bytes elements_of(const Operand &operand, size_t size) {
  const Bytes all = operand.bytes();
  const auto first = all.begin() + static_cast<ptrdiff_t>(operand.layout().origin);
  return {first, first + static_cast<ptrdiff_t>(size)};
}

uint64_t fnv1a(const Bytes &bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const uint8_t byte : bytes)
    hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

// In decibels, where the values span 1.
double psnr(const Values &a, const Values &b) {
  long double sum = 0;
  for (size_t i = 0; i < a.size(); i++)
    sum += (a[i] - b[i]) * (a[i] - b[i]);
  return static_cast<double>(-10 * std::log10(sum / a.size()));
}

Values round_trip(const Codec &codec, const Operand &texels) {
  return codec.decompress(codec.compress(texels), dense(texels.layout().dtype, texels.layout().shape)).values();
}

// One block for each colour.
Operand flat_blocks(DLDataType type, const Values &colours, int64_t channels) {
  const int64_t count = std::ssize(colours) / channels;
  return {Memory::pageable, strided(type, {count, 4, 4, channels}, {channels, 0, 0, 1}), [&] {
            Values values;
            for (int64_t i = 0; i < count * 16 * channels; i++)
              values.push_back(colours[i / (16 * channels) * channels + i % channels]);
            return values;
          }()};
}

} // namespace

TEST_CASE("random blocks decode to the very floats that an H100 read", "[api]") {
  const auto rows = recorded::rows_of(recorded::blocks_text);
  REQUIRE(rows.size() == 14);
  for (const auto &row : rows) {
    const Codec codec = Codec::named(row[0]);
    const Bytes stored = recorded::parse_cell({row[0], row[2], ""}).stored;
    const Shape shape{128, 128, codec.channels};
    const Operand blocks(Memory::pageable, dense(uint8, codec.blocks_for(shape)), {stored.begin(), stored.end()});
    for (const Memory memory : host_and_device()) {
      CAPTURE(codec.name, memory);
      const Operand texels = codec.decompress(blocks, dense(float32, shape), memory);
      CHECK(fnv1a(elements_of(texels, count_of(shape) * sizeof(float))) == std::stoull(row[1], nullptr, 16));
    }
  }
}

TEST_CASE("a picture survives every format", "[api][host]") {
  // About 1 dB below what the worse variant of each reaches on this picture.
  const std::pair<const char *, double> least_psnr[] = {{"BC1", 37}, {"BC2", 37},  {"BC3", 38}, {"BC4", 39},
                                                        {"BC5", 39}, {"BC6H", 42}, {"BC7", 42}};
  for (const Codec &codec : Codec::all()) {
    CAPTURE(codec.name);
    const Shape shape{22, 37, codec.is("BC1") ? 3 : codec.channels};
    // BC6H keeps relative errors small, so a block that crosses zero fares badly. Here they are all negative.
    Values values = fractions(shape, codec.is("SNORM"));
    for (long double &value : values)
      value *= codec.is("SF16") ? -1 : 1;
    const auto *least = std::ranges::find_if(least_psnr, [&](const auto &entry) { return codec.is(entry.first); });
    CHECK(psnr(round_trip(codec, {Memory::pageable, dense(float32, shape), values}), values) > least->second);
  }
}

TEST_CASE("flat colours are exact in all but the 5:6:5 formats, where they are within 2", "[api][host]") {
  Generator random(3);
  for (const Codec &codec : Codec::all()) {
    CAPTURE(codec.name);
    const bool coarse = codec.is("BC1") || codec.is("BC2") || codec.is("BC3");
    const int64_t channels = coarse ? 3 : codec.channels, lowest = codec.is_signed() ? -127 : 0;
    Values colours;
    for (int i = 0; i < 60 * channels; i++)
      colours.push_back(codec.is("BC6H")
                            ? std::ldexp(random.between(lowest * 16, 2047), static_cast<int>(random.between(-24, 5)))
                            : random.between(lowest, lowest ? 127 : 255));
    const Operand texels =
        flat_blocks(codec.is("BC6H") ? float32 : dtype(lowest ? "int8" : "uint8"), colours, channels);
    CHECK(largest_difference(round_trip(codec, texels), texels.values()) <= (coarse ? 2 : 0));
  }
}

TEST_CASE("alpha is kept as well as its format can, and opaque blocks stay opaque", "[api][host]") {
  const Shape shape{12, 40, 4};
  const Operand texels(Memory::pageable, dense(uint8, shape), picture(shape));
  const Values given = texels.values();
  for (const auto &[name, tolerance] :
       {std::pair{"BC1_UNORM", 0}, {"BC2_UNORM", 8}, {"BC3_UNORM", 6}, {"BC7_UNORM", 16}}) {
    const Codec codec = Codec::named(name);
    const Values found = round_trip(codec, texels);
    for (size_t i = 3; i < given.size(); i += 4) {
      CAPTURE(name, i);
      const size_t x = i / 4 % 40; // the blocks left of 20 are opaque, and those from 36 on clear
      const long double wanted = !codec.is("BC1") ? given[i] : given[i] >= 128 ? 255 : 0;
      CHECK(std::abs(found[i] - wanted) <= (x < 20 || x >= 36 ? 0 : tolerance));
    }
    const Operand rgb = texels.view(strided(uint8, {12, 40, 3}, {160, 4, 1}));
    const Values with_alpha = codec.decompress(codec.compress(rgb), dense(uint8, shape)).values();
    for (size_t i = 3; i < with_alpha.size(); i += 4)
      CHECK(with_alpha[i] == 255);
  }
}

TEST_CASE("floats are linear in an sRGB format, and integers are its codes", "[api]") {
  const Codec srgb = Codec::named("BC7_UNORM_SRGB"), plain = Codec::named("BC7_UNORM");
  Values codes, light;
  for (int code = 0; code < 256; code++)
    for (int channel = 0; channel < 4; channel++) {
      codes.push_back(code);
      // Each colour lies near an edge of what rounds to its code.
      light.push_back(channel == 3 ? code / 255.0L : srgb_to_linear((code + (channel - 1) * 0.49L) / 255));
    }
  const Operand coded = flat_blocks(uint8, codes, 4), linear = flat_blocks(float32, light, 4);
  const Operand blocks = srgb.compress(coded);
  CHECK(blocks.codes() == plain.compress(coded).codes());
  CHECK(blocks.codes() == srgb.compress(linear).codes());
  // What a texture reads is coarser than the curve, but still nearest to its own code.
  CHECK(blocks.codes() == srgb.compress(srgb.decompress(blocks, dense(float32, coded.layout().shape))).codes());
}

TEST_CASE("values that a format lacks are clamped, and NaN becomes zero", "[api]") {
  const Values odd{NAN, -INFINITY, -1e6, -1, 0, 1, 1e6, INFINITY};
  const std::pair<const char *, Values> cases[] = {{"BC4_UNORM", {0, 0, 0, 0, 0, 1, 1, 1}},
                                                   {"BC5_SNORM", {0, -1, -1, -1, 0, 1, 1, 1}},
                                                   {"BC7_UNORM_SRGB", {0, 0, 0, 0, 0, 1, 1, 1}},
                                                   {"BC6H_UF16", {0, 0, 0, 0, 0, 1, 65504, 65504}},
                                                   {"BC6H_SF16", {0, -65504, -65504, -1, 0, 1, 65504, 65504}}};
  for (const auto &[name, wanted] : cases)
    for (const Memory memory : host_and_device()) {
      CAPTURE(name, memory);
      const Codec codec = Codec::named(name);
      const Operand values(memory, dense(float32, {8}), odd);
      const Operand blocks = codec.compress(values.view(strided(float32, {8, 1, 1, codec.channels}, {1, 0, 0, 0})));
      const Operand found = codec.decompress(blocks, dense(float32, {8, 1, 1, codec.channels}));
      for (int64_t i = 0; i < 8 * codec.channels; i++)
        CHECK(found.values()[i] == wanted[i / codec.channels]);
    }
}

TEST_CASE("BC6H stays near the range of each block, even one whose signs differ", "[api][host]") {
  const Values columns{0.5, 0.5, 0, 0.5, -0.5, 0, -0.5, 0.5, 0, 0.5, 0.5, 0};
  const Operand row(Memory::pageable, dense(float32, {1, 4, 3}), columns);
  for (const char *name : {"BC6H_UF16", "BC6H_SF16"})
    for (const long double value : round_trip(Codec::named(name), row))
      CHECK(std::abs(value) < 0.55);
}

TEST_CASE("integers wrap to codes as in a copy, unless they saturate", "[api]") {
  const Codec codec = Codec::named("BC4_UNORM");
  for (const Memory memory : host_and_device()) {
    const Operand texels(memory, dense(dtype("int32"), {2, 1, 1, 1}), {300, -1});
    const auto codes = [&](uint32_t flags) {
      const Operand blocks = codec.compress(texels, memory, {.struct_size = sizeof(dlf_options), .flags = flags});
      return codec.decompress(blocks, dense(dtype("int32"), {2, 1, 1}), memory).values();
    };
    CHECK(codes(0) == Values{44, 255});
    CHECK(codes(DLF_SATURATE) == Values{255, 0});
  }
}

TEST_CASE("every memory, layout and type gives the same blocks and texels", "[api]") {
  Generator random(4);
  for (int round = 0; round < rounds(6); round++)
    for (const Codec &codec : Codec::all()) {
      Shape shape{random.between(1, 13), random.between(1, 41),
                  codec.channels == 4 && random.one_in(3) ? 3 : codec.channels};
      if (random.one_in(3))
        shape.insert(shape.begin(), 2);
      const bool floats = codec.is("BC6H") || random.one_in(2);
      const DLDataType plain = floats ? float32 : dtype(codec.is_signed() ? "int8" : "uint8");
      const DLDataType other = random.one_in(3) ? plain
                               : floats         ? dtype(random.pick({"float16", "float64"}))
                                                : dtype(random.pick({"int16", "int64"}));
      Values values = floats ? fractions(shape, codec.is_signed()) : picture(shape);
      for (long double &value : values)
        value -= !floats && codec.is_signed() ? 128 : 0;
      const Operand wanted = codec.compress({Memory::pageable, dense(plain, shape), values});

      const Operand texels(random.pick(memories()), random.layout(other, shape, false), values);
      const Operand blocks(random.pick(memories()), random.layout(uint8, codec.blocks_for(shape), false));
      CAPTURE(codec.name, texels, blocks);
      // Each call must leave the bytes that setting the same elements would, and so nothing between them changed.
      const auto check_call = [](const Operand &dst, const Operand &result, const auto &call) {
        const Bytes before = dst.bytes();
        must(call());
        const Bytes after = dst.bytes();
        dst.set_bytes(before);
        dst.set_values(result.values());
        CHECK((dst.bytes() == after));
      };
      check_call(blocks, wanted,
                 [&] { return dlf_compress(blocks.get(), texels.get(), codec.number, nullptr, nullptr); });
      check_call(texels, codec.decompress(wanted, dense(plain, shape)),
                 [&] { return dlf_decompress(texels.get(), blocks.get(), codec.number, nullptr, nullptr); });
    }
}

TEST_CASE("a block is the same whatever its neighbours, and an image's last texels fill its last blocks",
          "[api][host]") {
  for (const Codec &codec : Codec::all()) {
    CAPTURE(codec.name);
    const int64_t channels = codec.channels;
    const Values values = fractions({6, 35, channels}, codec.is_signed());
    const Values whole = codec.compress({Memory::pageable, dense(float32, {6, 35, channels}), values}).values();
    Values apart; // each block as an image of its own
    for (int64_t block = 0; block < 18; block++)
      for (int64_t i = 0; i < 16; i++) {
        const int64_t y = std::min<int64_t>(block / 9 * 4 + i / 4, 5), x = std::min<int64_t>(block % 9 * 4 + i % 4, 34);
        std::copy_n(&values[(y * 35 + x) * channels], channels, std::back_inserter(apart));
      }
    CHECK(codec.compress({Memory::pageable, dense(float32, {18, 4, 4, channels}), apart}).values() == whole);
  }
}

TEST_CASE("an image of several tiles and chunks has no seams", "[api]") {
  const Codec codec = Codec::named("BC5_UNORM");
  constexpr int64_t height = 1030, width = 262;
  const Layout layout = dense(uint8, {height, width, 2});
  const Operand on_host(Memory::pageable, layout);
  const auto bytes_of = [](const Operand &operand) { return elements_of(operand, count_of(operand.layout().shape)); };
  Bytes wanted;
  for (int64_t y = 0; y < height; y += 4) {
    Layout rows = layout;
    rows.shape[0] = std::min<int64_t>(4, height - y);
    rows.origin += y * width * 2;
    std::ranges::copy(bytes_of(codec.compress(on_host.view(rows))), std::back_inserter(wanted));
  }
  for (const Memory memory : host_and_device()) {
    const Operand texels(memory, layout);
    texels.set_bytes(on_host.bytes());
    const Operand blocks = codec.compress(texels);
    CHECK((bytes_of(blocks) == wanted));
    CHECK((bytes_of(codec.decompress(blocks, layout, memory)) == bytes_of(codec.decompress(blocks, layout))));
  }
}

TEST_CASE("axes permute the image, in both directions", "[api]") {
  const Codec codec = Codec::named("BC3_UNORM");
  const Operand planes(Memory::pageable, dense(uint8, {4, 6, 9}));
  const Layout interleaved = strided(uint8, {6, 9, 4}, {9, 1, 54});
  const int32_t to_texels[] = {1, 2, 0}, to_planes[] = {2, 0, 1};
  dlf_options options{.struct_size = sizeof options, .axis_count = 3, .axes = to_texels};
  const Operand blocks(Memory::pageable, dense(uint8, {2, 3, 16}));
  must(dlf_compress(blocks.get(), planes.get(), codec.number, &options, nullptr));
  CHECK(blocks.codes() == codec.compress(planes.view(interleaved)).codes());
  options.axes = to_planes;
  must(dlf_decompress(planes.get(), blocks.get(), codec.number, &options, nullptr));
  CHECK(planes.view(interleaved).codes() == codec.decompress(blocks, dense(uint8, {6, 9, 4})).codes());
}

TEST_CASE("compression gives an event, and runs in the background", "[api]") {
  const Codec codec = Codec::named("BC1_UNORM");
  for (const Memory memory : host_and_device())
    for (const uint32_t flags : {0U, uint32_t{DLF_BACKGROUND}}) {
      const Operand texels(memory, dense(uint8, {8, 8, 3})), blocks(memory, dense(uint8, {2, 2, 8}));
      const dlf_options options{.struct_size = sizeof options, .flags = flags};
      Event done;
      must(dlf_compress(blocks.get(), texels.get(), codec.number, &options, Into(done)));
      must(dlf_event_wait(done.get(), -1, nullptr));
      CHECK(blocks.codes() == codec.compress(texels).codes());
    }
}

TEST_CASE("tensors that do not fit a format are refused, and nothing changes", "[api]") {
  constexpr uint32_t bc1 = 0x91, bc6h = 0x9b, rgba8 = 0xc2;
  struct Case {
    uint32_t format;
    Layout texels, blocks;
    Outcome wanted;
  };
  const Layout image = dense(uint8, {5, 9, 4}), fitting = dense(uint8, {2, 3, 8});
  const Case cases[] = {
      {rgba8, image, fitting, invalid_argument("not compressed")},
      {0x7777, image, fitting, unsupported("CUarray_format")},
      {bc1, image, dense(uint8, {1, 3, 8}), invalid_argument("need 2 along its axis 0")},
      {bc1, image, dense(uint8, {2, 4, 8}), invalid_argument("need 3 along its axis 1")},
      {bc1, dense(uint8, {4, 5, 9, 4}), dense(uint8, {1, 2, 3, 8}), invalid_argument("need 4 along its axis 0")},
      {bc1, image, dense(uint8, {2, 3, 16}), invalid_argument("uint8 [rows, columns, 8]")},
      {bc1, image, dense(dtype("int8"), {2, 3, 8}), invalid_argument("are uint8")},
      {bc1, image, dense(uint8, {}), invalid_argument("are uint8")},
      {bc1, dense(uint8, {5, 9}), fitting, invalid_argument("[height, width, channels]")},
      {bc1, dense(uint8, {5, 9, 2}), fitting, invalid_argument("2 channels, but BC1_UNORM has 4")},
      {bc1, dense(dtype("complex64"), {5, 9, 4}), fitting, unsupported("real floats")},
      {bc6h, dense(uint8, {5, 9, 3}), dense(uint8, {2, 3, 16}), invalid_argument("use a float tensor")},
      {bc1, dense(uint8, {0, 9, 4}), dense(uint8, {0, 3, 8}), success}};
  for (const Case &one : cases) {
    CAPTURE(one.texels, one.blocks);
    const Operand texels(Memory::pageable, one.texels), blocks(Memory::pageable, one.blocks);
    const std::pair before(texels.bytes(), blocks.bytes());
    CHECK(outcome(dlf_compress(blocks.get(), texels.get(), one.format, nullptr, nullptr)) == one.wanted);
    CHECK(outcome(dlf_decompress(texels.get(), blocks.get(), one.format, nullptr, nullptr)) == one.wanted);
    CHECK((std::pair(texels.bytes(), blocks.bytes()) == before));
  }

  const Operand texels(Memory::pageable, image), blocks(Memory::pageable, fitting),
      one(Memory::pageable, dense(float32, {}));
  const Operand nibbles(Memory::pageable, dense(dtype("uint4"), image.shape));
  const dlf_options scaled{.struct_size = sizeof scaled, .scale = one.get()};
  CHECK(outcome(dlf_compress(blocks.get(), texels.get(), bc1, &scaled, nullptr)) == unsupported("options.scale"));
  CHECK(outcome(dlf_compress(texels.view(fitting).get(), texels.get(), bc1, nullptr, nullptr)) ==
        invalid_argument("overlaps"));
  CHECK(outcome(dlf_compress(nullptr, texels.get(), bc1, nullptr, nullptr)) == invalid_argument("blocks"));
  CHECK(outcome(dlf_decompress(nibbles.get(), blocks.get(), bc1, nullptr, nullptr)) == unsupported("8 bits or more"));
}
