// Whole video arrays as RGB, and floats in UNORM_INT_101010_2. The driver alone reads and sets the stored values.
#include "arrays.hpp"
#include "recorded/assumed_arrays.hpp"
#include "support/video.hpp"

#include <cmath>

using namespace suite;

namespace {

// Where one component lies in each row of a plane's stored values.
struct Field {
  uint32_t plane;
  size_t first, step;
  int first_bit = 0;
};

struct Stored {
  int bits;
  int64_t across, down;
  std::array<Field, 3> fields; // Y, U and V
  std::optional<Field> alpha{};
  int64_t texel_pixels = 1;
};

// As Microsoft defines these FOURCC codes.
Stored stored_in(const recorded::Format &format) {
  const std::string &name = format.name;
  const bool ten = name.ends_with("10");
  const int low = ten ? 6 : 0;
  if (name == "YUY2" || name == "UINT8_PACKED_422")
    return {8, 2, 1, {{{0, 0, 2}, {0, 1, 4}, {0, 3, 4}}}, {}, 2};
  if (name == "Y210" || name == "Y216")
    return {16 - low, 2, 1, {{{0, 0, 2, low}, {0, 1, 4, low}, {0, 3, 4, low}}}};
  if (name == "AYUV" || name == "UINT8_PACKED_444")
    return {8, 1, 1, {{{0, 2, 4}, {0, 1, 4}, {0, 0, 4}}}, Field{0, 3, 4}};
  if (name == "Y416")
    return {16, 1, 1, {{{0, 1, 4}, {0, 0, 4}, {0, 2, 4}}}, Field{0, 3, 4}};
  if (name == "Y410")
    return {10, 1, 1, {{{0, 0, 1, 10}, {0, 0, 1, 0}, {0, 0, 1, 20}}}, Field{0, 0, 1, 30}};
  const recorded::Plane &chroma = format.planes.at(1);
  const bool semi = chroma.channels == 2;
  return {chroma.format == CU_AD_FORMAT_UNSIGNED_INT8 ? 8 : 16 - low,
          chroma.x_step,
          chroma.y_step,
          {{{0, 0, 1, low}, {1, 0, chroma.channels, low}, {semi ? 1U : 2U, semi ? 1U : 0U, chroma.channels, low}}}};
}

Values codes_in(const Array &array, const Field &field, int bits) {
  const Values values = values_of(part_of(array, 0, field.plane));
  Values codes;
  for (size_t i = field.first; i < values.size(); i += field.step)
    codes.push_back(static_cast<uint64_t>(values[i]) >> field.first_bit & ((1U << bits) - 1));
  return codes;
}

PlaneValues codes_in(const Array &array, const Stored &stored) {
  const auto &[y, u, v] = stored.fields;
  return {codes_in(array, y, stored.bits), codes_in(array, u, stored.bits), codes_in(array, v, stored.bits)};
}

void fill_with_noise(const Array &array, const recorded::Format &format) {
  for (uint32_t plane = 0; plane < std::max<size_t>(format.planes.size(), 1); plane++) {
    const Array part = part_of(array, 0, plane);
    set_bytes(part, noise(bytes_of(part).size(), plane + 1));
  }
}

void check_as_rgb(dlf_context *gpu, const recorded::Format &format) {
  const Stored stored = stored_in(format);
  const Coding coding{.bits = stored.bits, .across = stored.across, .down = stored.down};
  for (const Memory memory : host_and_device())
    for (const uint64_t layers : {0, 2}) {
      CAPTURE(format.name, memory, layers);
      const Array array = create(gpu, {format.number, 22, 6, layers, 0, layers ? CUDA_ARRAY3D_LAYERED : 0U});
      Shape pixels{6, 22 * stored.texel_pixels};
      if (layers)
        pixels.insert(pixels.begin(), 2);
      Shape shape = pixels;
      shape.push_back(3);

      fill_with_noise(array, format);
      const Operand floats(memory, dense(dtype("float32"), shape)), bytes(memory, dense(dtype("uint8"), shape));
      REQUIRE(read(floats, array, {}, coding.options()) == success);
      CHECK(largest_difference(floats.values(), coding.rgb_of(pixels, codes_in(array, stored))) <= float_tolerance);

      REQUIRE(write(array, bytes, {}, coding.options()) == success);
      CHECK(largest_difference(codes_in(array, stored), coding.codes_of(pixels, bytes.values())) <= code_tolerance);
      if (const int bits = stored.bits == 10 ? 2 : stored.bits; stored.alpha)
        CHECK(codes_in(array, *stored.alpha, bits) == Values(count_of(pixels), (1 << bits) - 1));
    }
}

} // namespace

TEST_CASE_METHOD(Cuda, "every recorded video format is read and written as RGB", "[video]") {
  int count = 0;
  for (const recorded::Format &format : recorded::formats())
    if (format.flags & CUDA_ARRAY3D_VIDEO_ENCODE_DECODE) {
      check_as_rgb(gpu.get(), format);
      count++;
    }
  CHECK(count == 16);
}

TEST_CASE("the formats of CUDA 13.1 work on such a driver, and are unsupported on an older one", "[video]") {
  if (!in_fresh_processes("STANDIN_DRIVER_VERSION", {"13000", "13010"}))
    return;
  const Cuda cuda;
  int version = 0;
  must(reinterpret_cast<PFN_cuDriverGetVersion_v2020>(driver_symbol("cuDriverGetVersion"))(&version));
  for (const recorded::Format &format : recorded::assumed_formats()) {
    Array array;
    if (version < recorded::assumed_since)
      CHECK(try_create(cuda.gpu.get(), {format.number, 4, 4}, array) == unsupported("needs a driver for CUDA 13.1"));
    else
      check_as_rgb(cuda.gpu.get(), format);
  }
}

TEST_CASE_METHOD(Cuda, "NV12 on a GPU becomes a model's input in one launch, which a graph can hold", "[video]") {
  const Coding coding;
  const Planes planes = Planes::semi_planar(Memory::device, coding, {6, 16});
  const Operand rgb(Memory::device, dense(dtype("float32"), {6, 16, 3}));
  const Operand scale(Memory::pageable, dense(dtype("float32"), {3}), {1, 1, 1});
  const Stream stream;
  dlf_options options = coding.options();
  options.scale = scale.get();
  options.stream = stream.get();
  must(planes.to_rgb({Memory::device, rgb.layout()}, options)); // loads the kernels
  const Graph graph(stream, [&] {
    Event done;
    must(planes.to_rgb(rgb, options, Into(done)));
  });
  if (on_standin())
    STANDIN(standin_reset_counts)();
  graph.launch(stream);
  stream.synchronize();
  CHECK(largest_difference(rgb.values(), coding.rgb_of({6, 16}, planes.values())) <= float_tolerance);
  if (on_standin()) {
    REQUIRE(launches().size() == 1);
    CHECK(launches()[0].kernel == std::string("dlf_video_to_rgb_vectors"));
  }
}

TEST_CASE_METHOD(Cuda, "a box of a video array is a frame of its own", "[video]") {
  const Coding coding;
  const Array array = create(gpu.get(), {CU_AD_FORMAT_NV12, 12, 8});
  const recorded::Format &format = *recorded::find_format(CU_AD_FORMAT_NV12);
  // The positions of a box in a plane whose rows are `pitch` long.
  const auto box = [](int64_t x, int64_t y, int64_t width, int64_t height, int64_t pitch) {
    std::vector<int64_t> positions;
    positions.reserve(width * height);
    for (int64_t i = 0; i < width * height; i++)
      positions.push_back((y + i / width) * pitch + x + i % width);
    return positions;
  };
  const std::array positions{box(4, 2, 6, 4, 12), box(2, 1, 3, 2, 6), box(2, 1, 3, 2, 6)};
  for (const Memory memory : host_and_device()) {
    fill_with_noise(array, format);
    PlaneValues outside = codes_in(array, stored_in(format)), inside;
    const Operand rgb(memory, dense(dtype("uint8"), {4, 6, 3}));
    REQUIRE(write(array, rgb, {4, 2}, coding.options()) == success);
    const PlaneValues after = codes_in(array, stored_in(format));
    for (size_t plane = 0; plane < 3; plane++)
      for (const int64_t position : positions[plane])
        inside[plane].push_back(outside[plane][position] = after[plane][position]);
    CHECK(after == outside);
    CHECK(largest_difference(inside, coding.codes_of({4, 6}, rgb.values())) <= code_tolerance);

    // Into planes, with a factor.
    const Operand planar(memory, dense(dtype("float32"), {3, 4, 6}));
    const Operand scale(Memory::pageable, dense(dtype("float32"), {}), {2});
    const int32_t axes[] = {2, 0, 1};
    dlf_options options = coding.options();
    options.axis_count = 3;
    options.axes = axes;
    options.scale = scale.get();
    REQUIRE(read(planar, array, {4, 2}, options) == success);
    Values wanted(72);
    for (size_t i = 0; const long double value : coding.rgb_of({4, 6}, inside)) {
      wanted[i % 3 * 24 + i / 3] = 2 * value;
      i++;
    }
    CHECK(largest_difference(planar.values(), wanted) <= 2 * float_tolerance);
  }
}

TEST_CASE_METHOD(Cuda, "a wrong transfer of RGB names its rule, and leaves the array as it was", "[video]") {
  const Coding coding;
  const Array nv12 = create(gpu.get(), {CU_AD_FORMAT_NV12, 12, 8}), luma = part_of(nv12, 0, 0);
  fill_with_noise(nv12, *recorded::find_format(CU_AD_FORMAT_NV12));
  const Bytes before = bytes_of(luma);
  const auto rgb = [](const Shape &shape) { return Operand(Memory::pageable, dense(dtype("uint8"), shape)); };
  const auto refuses = [](const Array &array, const Operand &tensor, const Origin &origin, const dlf_options &options,
                          const Outcome &why) {
    CHECK(write(array, tensor, origin, options) == why);
    CHECK(read(tensor, array, origin, options) == why);
  };
  refuses(nv12, rgb({4, 4, 3}), {1, 0}, coding.options(), invalid_argument("chroma grid"));
  refuses(nv12, rgb({4, 4, 3}), {0, 1}, coding.options(), invalid_argument("chroma grid"));
  refuses(nv12, rgb({4, 4, 3}), {10, 0}, coding.options(), invalid_argument("outside the array"));
  refuses(nv12, rgb({4, 4, 3}), {0, 0, 1}, coding.options(), invalid_argument("outside the array"));
  refuses(nv12, rgb({4, 4, 3}), {~uint64_t{1}, 0}, coding.options(), invalid_argument("outside the array"));
  refuses(nv12, rgb({8, 12, 2}), {}, coding.options(), invalid_argument("3 or 4"));
  refuses(nv12, rgb({8, 12}), {}, coding.options(), invalid_argument("3 or 4"));
  refuses(luma, rgb({8, 12, 3}), {}, coding.options(), invalid_argument("no video format"));
  CHECK(write(nv12, rgb({3, 4, 3}), {}, coding.options()) == invalid_argument("chroma grid"));
  CHECK(read(rgb({3, 5, 3}), nv12, {}, coding.options()) == success);
  Coding low_bits;
  low_bits.color.bits = 10;
  refuses(create(gpu.get(), {CU_AD_FORMAT_P010, 4, 4}), rgb({4, 4, 3}), {}, low_bits.options(),
          invalid_argument("P010"));
  CHECK(bytes_of(luma) == before);
}

TEST_CASE_METHOD(Cuda, "floats are rounded into the fields of UNORM_INT_101010_2", "[video]") {
  // The recorded texels are what the hardware read from those words.
  const std::vector<recorded::Cell> &samples = recorded::find_format(CU_AD_FORMAT_UNORM_INT_101010_2)->samples;
  Values texels{NAN, -1, 7, 0.5, 0.5, 0.4996F / 1023, 0.5004F / 1023, 0.16F}, words{0xbff00000, 0x00100200};
  for (const recorded::Cell &cell : samples) {
    texels.insert(texels.end(), cell.texels.begin(), cell.texels.end());
    words.push_back(static_cast<uint32_t>(load_bits(cell.stored.data(), 0, 32)));
  }
  const int64_t count = std::ssize(words);
  for (const Memory memory : host_and_device()) {
    const Array line = create(gpu.get(), {CU_AD_FORMAT_UNORM_INT_101010_2, words.size()});
    REQUIRE(write(line, {memory, dense(dtype("float32"), {count, 4}), texels}) == success);
    CHECK(values_of(line) == words);

    // Three channels are opaque, and nothing outside the box changes.
    const Array volume = create(gpu.get(), {CU_AD_FORMAT_UNORM_INT_101010_2, 3, 2, 2});
    set_bytes(volume, Bytes(48));
    REQUIRE(write(volume, {memory, dense(dtype("float16"), {2, 1, 1, 3}), {1, 0, 0, 0, 0, 1}}, {2, 1}) == success);
    CHECK(values_of(volume) == Values{0, 0, 0, 0, 0, 0xc00003ff, 0, 0, 0, 0, 0, 0xfff00000});
    CHECK(write(line, {memory, dense(dtype("float32"), {count, 2})}) == invalid_argument("channels"));
    CHECK(write(line, {memory, dense(dtype("float32"), {count, 4})}, {1}) == invalid_argument("outside the array"));
  }
}
