// dlf_yuv_to_rgb and dlf_rgb_to_yuv.
#include "support/generator.hpp"
#include "support/video.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <cmath>

using namespace suite;

namespace {

Shape with_channels(Shape pixels, int64_t channels) {
  pixels.push_back(channels);
  return pixels;
}

Coding random_coding(Generator &random) {
  const auto between = [&](int low, int high) { return static_cast<uint32_t>(random.between(low, high)); };
  Coding coding{{sizeof(dlf_color), between(1, 3), between(0, 1), between(0, 1), between(0, 2)},
                random.pick({8, 8, 8, 10, 12, 16}),
                random.pick({1, 2, 2, 4}),
                random.pick({1, 2, 2, 4})};
  coding.color.bits = coding.bits == 16 ? 0 : coding.bits;
  return coding;
}

// Where a frame is so small that two factors give one size of plane, the library takes the smaller.
Shape random_pixels(Generator &random, const Coding &coding) {
  Shape pixels{random.between(coding.down / 2 + 1, 11), random.between(coding.across / 2 + 1, 45)};
  if (random.one_in(3))
    pixels.insert(pixels.begin(), random.between(1, 3));
  return pixels;
}

Values random_values(Generator &random, int64_t count, int64_t low, int64_t high, int steps = 1) {
  Values values(count);
  for (long double &value : values)
    value = static_cast<long double>(random.between(low * steps, high * steps)) / steps;
  return values;
}

PlaneValues random_codes(Generator &random, const Coding &coding, const Shape &pixels) {
  const int64_t top = (1 << coding.bits) - 1, samples = count_of(coding.chroma_shape(pixels));
  return {random_values(random, count_of(pixels), 0, top), random_values(random, samples, 0, top),
          random_values(random, samples, 0, top)};
}

// With any strides, and often all in one kind of memory.
Planes scattered(Generator &random, const Planes &like) {
  const Memory usual = random.pick(memories());
  const auto plane = [&](const Operand &other) {
    return Operand(random.one_in(6) ? random.pick(memories()) : usual,
                   random.layout(other.layout().dtype, other.layout().shape, false));
  };
  return {plane(like.y), plane(like.u), plane(like.v)};
}

// Whether `operand` holds the elements of `wanted`, and every other byte is as it was.
bool holds_only(const Operand &operand, const Bytes &before, const Operand &wanted) {
  const Bytes after = operand.bytes();
  operand.set_bytes(before);
  operand.set_codes(wanted.codes());
  return after == operand.bytes();
}

// Any type, axes and factors on the side of RGB, as a copy between that tensor and plain float32 RGB.
Transfer random_rgb_copy(Generator &random, const Shape &rgb_shape, bool to_rgb) {
  const DLDataType type = dtype(random.pick({"uint8", "uint8", "uint8", "float16", "float16", "float32", "bfloat16",
                                             "float64", "int16", "float8_e5m2", "uint4"}));
  const std::vector<int32_t> axes = random.permutation(rgb_shape.size());
  Shape shape(rgb_shape.size());
  for (size_t i = 0; i < axes.size(); i++)
    shape[to_rgb ? i : axes[i]] = rgb_shape[to_rgb ? axes[i] : i];
  const Operand plain(Memory::pageable, dense(dtype("float32"), rgb_shape));
  const Operand any(random.pick(memories()),
                    random.one_in(2) ? dense(type, shape) : random.layout(type, shape, !to_rgb));
  Transfer copy{to_rgb ? any : plain, to_rgb ? plain : any, axes, DLF_ROUND};
  if (random.one_in(2))
    random.add_factors(copy, copy.dst.layout().shape, {Memory::pageable});
  return copy;
}

} // namespace

TEST_CASE("the primaries have the codes that the standards publish", "[api][video]") {
  const std::tuple<uint32_t, int, PlaneValues> bars[] = {
      {DLF_COLOR_BT601, 8, {{{81, 145, 41, 235, 16}, {90, 54, 240, 128, 128}, {240, 34, 110, 128, 128}}}},
      {DLF_COLOR_BT709, 8, {{{63, 173, 32, 235, 16}, {102, 42, 240, 128, 128}, {240, 26, 118, 128, 128}}}},
      {DLF_COLOR_BT2020, 10, {{{294, 658, 116, 940, 64}, {387, 189, 960, 512, 512}, {960, 100, 476, 512, 512}}}}};
  const Values colors{255, 0, 0, 0, 255, 0, 0, 0, 255, 255, 255, 255, 0, 0, 0};
  for (const Memory memory : host_and_device())
    for (const auto &[matrix, bits, codes] : bars) {
      const Coding coding{
          {.struct_size = sizeof(dlf_color), .matrix = matrix, .bits = bits == 8 ? 0U : 10U}, bits, 1, 1};
      CAPTURE(memory, coding);
      const Planes planes = Planes::separate(memory, coding, {1, 5});
      must(planes.from_rgb({memory, dense(dtype("uint8"), {1, 5, 3}), colors}, coding.options()));
      CHECK(planes.values() == codes);
      const Operand back(memory, dense(dtype("uint8"), {1, 5, 3}));
      must(planes.to_rgb(back, coding.options()));
      CHECK(largest_difference(back.values(), colors) <= 1);
    }
}

TEST_CASE("YUV becomes the RGB of the formulas, and every route and layout gives the same bytes", "[api][video]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(300); round++) {
    const Coding coding = random_coding(random);
    const Shape pixels = random_pixels(random, coding);
    const int64_t channels = random.pick({3, 3, 4});
    const PlaneValues codes = random_codes(random, coding, pixels);
    const Planes plain = Planes::separate(Memory::pageable, coding, pixels), any = scattered(random, plain);
    const Transfer copy = random_rgb_copy(random, with_channels(pixels, channels), true);
    CAPTURE(round, coding, any.y, any.u, any.v, copy);
    plain.set_values(codes);
    any.set_values(codes);

    REQUIRE(outcome(plain.to_rgb(copy.src, coding.options())) == success);
    REQUIRE(largest_difference(copy.src.values(), coding.rgb_of(pixels, codes, channels)) <= float_tolerance);

    const Expected expected(copy);
    dlf_options options = copy.options();
    options.flags = 0;
    options.color = &coding.color;
    REQUIRE(outcome(any.to_rgb(copy.dst, options)) == success);
    REQUIRE(expected.mismatch() == "");
  }
}

TEST_CASE("RGB becomes the YUV of the formulas, and every route and layout gives the same bytes", "[api][video]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(300); round++) {
    const Coding coding = random_coding(random);
    const Shape pixels = random_pixels(random, coding);
    const int64_t channels = random.pick({3, 3, 4});
    const Planes plain = Planes::separate(Memory::pageable, coding, pixels), any = scattered(random, plain);
    const Transfer copy = random_rgb_copy(random, with_channels(pixels, channels), false);
    CAPTURE(round, coding, any.y, any.u, any.v, copy);
    if (copy.src.layout().dtype == dtype("float32"))
      copy.src.set_values(random_values(random, count_of(pixels) * channels, -20, 275, 1024));
    else if (copy.src.layout().dtype.bits > 8)
      random.fill(copy.src);

    REQUIRE(run_and_compare(copy) == "");
    REQUIRE(outcome(plain.from_rgb(copy.dst, coding.options())) == success);
    REQUIRE(largest_difference(plain.values(), coding.codes_of(pixels, copy.dst.values(), channels)) <= code_tolerance);

    const std::array before{any.y.bytes(), any.u.bytes(), any.v.bytes()};
    dlf_options options = copy.options();
    options.flags = 0;
    options.color = &coding.color;
    REQUIRE(outcome(any.from_rgb(copy.src, options)) == success);
    REQUIRE(holds_only(any.y, before[0], plain.y));
    REQUIRE(holds_only(any.u, before[1], plain.u));
    REQUIRE(holds_only(any.v, before[2], plain.v));
  }
}

TEST_CASE("the common layouts of a model's input give the bytes of a copy from float32", "[api][video]") {
  Generator random(Catch::getSeed());
  for (int round = 0; round < rounds(100); round++) {
    Coding coding = random_coding(random);
    coding.across = 2;
    const Shape pixels{random.between(1, 2), random.between(3, 9), 8 * random.between(1, 5)};
    const Shape shape = with_channels(pixels, 3), planar{shape[0], 3, shape[1], shape[2]};
    const bool is_planar = random.one_in(2);
    const Memory memory = random.pick(host_and_device());
    const DLDataType type = dtype(random.pick({"uint8", "int8", "float16", "bfloat16", "float32", "float8_e4m3fn"}));
    Transfer copy{{memory, dense(type, is_planar ? planar : shape)},
                  {Memory::pageable, dense(dtype("float32"), shape)},
                  is_planar ? std::vector{0, 3, 1, 2} : std::vector{0, 1, 2, 3},
                  DLF_ROUND | (random.one_in(2) ? DLF_SATURATE : 0)};
    for (std::optional<Operand> *factor : {&copy.scale, &copy.bias})
      if (random.one_in(2))
        factor->emplace(random.pick({Memory::pageable, memory}),
                        dense(dtype("float32"), is_planar ? Shape{3, 1, 1} : Shape{3}),
                        random_values(random, 3, -3, 3, 1024));
    const Planes plain = Planes::separate(Memory::pageable, coding, pixels);
    const Planes planes = Planes::separate(memory, coding, pixels);
    planes.set_values(plain.values());
    CAPTURE(round, coding, copy);
    must(plain.to_rgb(copy.src, coding.options()));

    const Expected expected(copy);
    dlf_options options = copy.options();
    options.color = &coding.color;
    must(planes.to_rgb(copy.dst, options));
    REQUIRE(expected.mismatch() == "");
  }
}

TEST_CASE("a frame that is cut among threads and tiles has no seams", "[api][video][host]") {
  Generator random(Catch::getSeed());
  const Shape pixels{130, 4300};
  Coding coding;
  coding.color.siting = DLF_SITING_TOP_LEFT;
  const Planes planes = Planes::semi_planar(Memory::pageable, coding, pixels);
  const Values wanted = coding.rgb_of(pixels, planes.values());
  for (const auto &[type, tolerance] : {std::pair{"uint8", code_tolerance}, {"float32", float_tolerance}}) {
    const Operand rgb(Memory::pageable, dense(dtype(type), with_channels(pixels, 3)));
    must(planes.to_rgb(rgb, coding.options()));
    CHECK(largest_difference(rgb.values(), wanted) <= tolerance);
  }
  const Operand noise(Memory::pageable, dense(dtype("uint8"), with_channels(pixels, 3)));
  must(planes.from_rgb(noise, coding.options()));
  CHECK(largest_difference(planes.values(), coding.codes_of(pixels, noise.values())) <= code_tolerance);
}

TEST_CASE("a frame that crosses the link in chunks has no seams", "[api][video]") {
  SKIP_WITHOUT_GPU();
  const Shape pixels{1502, 3000};
  Coding coding;
  coding.color.siting = DLF_SITING_TOP_LEFT;
  const Planes here = Planes::semi_planar(Memory::pageable, coding, pixels);
  const Planes there = Planes::semi_planar(Memory::device, coding, pixels);
  const Operand rgb(Memory::pageable, dense(dtype("uint8"), with_channels(pixels, 3)));
  there.y.set_bytes(here.y.bytes());
  must(here.from_rgb(rgb, coding.options()));
  must(there.from_rgb(rgb, coding.options()));
  CHECK((there.y.bytes() == here.y.bytes()));

  const Bytes blank = rgb.bytes();
  must(here.to_rgb(rgb, coding.options()));
  const Bytes wanted = rgb.bytes();
  rgb.set_bytes(blank);
  must(there.to_rgb(rgb, coding.options()));
  CHECK((rgb.bytes() == wanted));
}

TEST_CASE("YUY2 is three views of one buffer", "[api][video]") {
  const Coding coding{.across = 2, .down = 1};
  for (const Memory memory : host_and_device()) {
    const Operand all(memory, dense(dtype("uint8"), {5, 2 * 38}));
    const auto part = [&](size_t first, int64_t step) {
      Layout layout = all.layout();
      layout.shape[1] /= layout.strides[1] = step;
      layout.origin += first;
      return all.view(layout);
    };
    const Planes planes{part(0, 2), part(1, 4), part(3, 4)};
    for (const Memory other : host_and_device()) {
      const Operand rgb(other, dense(dtype("uint8"), {5, 38, 3}));
      must(planes.from_rgb(rgb, coding.options()));
      CHECK(largest_difference(planes.values(), coding.codes_of({5, 38}, rgb.values())) <= code_tolerance);
      must(planes.to_rgb(rgb, coding.options()));
      CHECK(largest_difference(rgb.values(), coding.rgb_of({5, 38}, planes.values())) <= code_tolerance);
    }
  }
}

TEST_CASE("bits above a sample's own are not read", "[api][video]") {
  Coding coding{.bits = 10, .across = 1, .down = 1};
  coding.color.bits = 10;
  for (const Memory memory : host_and_device()) {
    const Planes planes = Planes::separate(memory, coding, {1, 20});
    planes.set_values({Values(20, 0xfc00 + 64), Values(20, 0x8000 + 512), Values(20, 0x0400 + 512)});
    const Operand rgb(memory, dense(dtype("float32"), {1, 20, 3}));
    must(planes.to_rgb(rgb, coding.options()));
    CHECK(rgb.values() == Values(60, 0));
  }
}

TEST_CASE("a frame converts with an event, and in the background", "[api][video]") {
  const Coding coding;
  for (const Memory to : host_and_device())
    for (const uint32_t flags : {0U, DLF_BACKGROUND}) {
      const Planes planes = Planes::semi_planar(host_and_device().back(), coding, {6, 8});
      const Operand rgb(to, dense(dtype("float32"), {6, 8, 3}));
      dlf_options options = coding.options();
      options.flags = flags;
      Event done;
      must(planes.to_rgb(rgb, options, Into(done)));
      must(dlf_event_wait(done.get(), -1, nullptr));
      CHECK(largest_difference(rgb.values(), coding.rgb_of({6, 8}, planes.values())) <= float_tolerance);
    }
}

TEST_CASE("an empty frame is no error", "[api][video]") {
  const Coding coding;
  for (const Shape &pixels : {Shape{0, 4}, Shape{4, 0}, Shape{0, 4, 4}}) {
    const Planes planes = Planes::separate(Memory::pageable, coding, pixels);
    const Operand rgb(Memory::pageable, dense(dtype("uint8"), with_channels(pixels, 3)));
    CHECK(outcome(planes.to_rgb(rgb, coding.options())) == success);
    CHECK(outcome(planes.from_rgb(rgb, coding.options())) == success);
  }
}

TEST_CASE("a wrong video call names its rule, and changes nothing", "[api][video]") {
  const auto tensor = [](const char *type, const Shape &shape, uint16_t lanes = 1) {
    return Operand(Memory::pageable, dense(dtype(type, lanes), shape));
  };
  const Coding right;
  const Operand y = tensor("uint8", {8, 12}), u = tensor("uint8", {4, 6}), v = tensor("uint8", {4, 6});
  const Operand rgb = tensor("uint8", {8, 12, 3});
  const auto refuses = [](const Planes &planes, const Operand &image, const dlf_options &options, const Outcome &why) {
    const auto state = [&] { return std::array{planes.y.bytes(), planes.u.bytes(), planes.v.bytes(), image.bytes()}; };
    const auto before = state();
    auto *done = stale<dlf_event>();
    CHECK(outcome(planes.to_rgb(image, options, &done)) == why);
    CHECK(outcome(planes.from_rgb(image, options)) == why);
    CHECK((done == nullptr && state() == before));
  };
  const auto tensors = [&](const Planes &planes, const Operand &image, const Outcome &why) {
    refuses(planes, image, right.options(), why);
  };
  tensors({y, tensor("uint8", {4, 5}), tensor("uint8", {4, 5})}, rgb, invalid_argument("half or a quarter"));
  tensors({y, tensor("uint8", {3, 6}), tensor("uint8", {3, 6})}, rgb, invalid_argument("half or a quarter"));
  tensors({y, u, tensor("uint8", {8, 6})}, rgb, invalid_argument("equal"));
  tensors({y, u, tensor("uint16", {4, 6})}, rgb, invalid_argument("one type"));
  tensors({tensor("float32", {8, 12}), u, v}, rgb, invalid_argument("uint8 or uint16"));
  tensors({tensor("uint8", {96}), u, v}, rgb, invalid_argument("[height, width]"));
  tensors({tensor("uint8", {1, 8, 12}), u, v}, tensor("uint8", {1, 8, 12, 3}), invalid_argument("frames"));
  tensors({y, u, v}, tensor("uint8", {3, 8, 12}), invalid_argument("3 or 4"));
  tensors({y, u, v}, tensor("uint8", {8, 10, 3}), invalid_argument("3 or 4"));
  tensors({y, u, v}, tensor("uint8", {8, 12}), invalid_argument("3 or 4"));
  tensors({y, u, v}, tensor("complex64", {8, 12, 3}), unsupported("real"));
  Layout inside = rgb.layout();
  inside.shape = {8, 12};
  inside.strides = {12, 1};
  tensors({rgb.view(inside), u, v}, rgb, invalid_argument("overlaps"));
  CHECK(outcome(Planes{y, u, u}.from_rgb(rgb, right.options())).code == DLF_ERROR_INVALID_ARGUMENT);

  const auto color = [&](uint32_t dlf_color::*field, uint32_t value, const Outcome &why) {
    Coding wrong;
    wrong.color.*field = value;
    refuses({y, u, v}, rgb, wrong.options(), why);
  };
  color(&dlf_color::matrix, 0, invalid_argument("no default"));
  color(&dlf_color::matrix, 4, unsupported("matrix"));
  color(&dlf_color::range, 2, unsupported("range"));
  color(&dlf_color::chroma, 2, unsupported("chroma"));
  color(&dlf_color::siting, 3, unsupported("siting"));
  color(&dlf_color::bits, 10, invalid_argument("uint8"));
  color(&dlf_color::bits, 17, invalid_argument("8 to 16"));
  color(&dlf_color::struct_size, 0, invalid_argument("struct_size"));
  refuses({y, u, v}, rgb, default_options, invalid_argument("color"));

  dlf_options options = right.options();
  const Operand factor = tensor("float32", {5}), index(Memory::pageable, dense(dtype("int32"), {1}), {0});
  options.scale = factor.get();
  refuses({y, u, v}, rgb, options, invalid_argument("broadcast"));
  options = right.options();
  options.src_index = index.get();
  CHECK(outcome(Planes{y, u, v}.to_rgb(rgb, options)) != success);
  options = right.options();
  CHECK(outcome(dlf_yuv_to_rgb(rgb.get(), y.get(), nullptr, v.get(), &options, nullptr)) ==
        invalid_argument("u is NULL"));
}
