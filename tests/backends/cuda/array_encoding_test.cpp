// Texels into compressed arrays, and whole mipmapped arrays.
#include "arrays.hpp"
#include "support/textures.hpp"

using namespace suite;

namespace {

const DLDataType uint8 = dtype("uint8"), float32 = dtype("float32");

Shape shape_of(const Desc &desc, int64_t channels) {
  Shape shape;
  for (const uint64_t extent : {desc.depth, desc.height, desc.width})
    if (extent > 0)
      shape.push_back(static_cast<int64_t>(extent));
  shape.push_back(channels);
  return shape;
}

// The plain way to filter: along each axis, every texel gives each new one the part of it that it covers.
Values resized(Values values, Shape from, const Shape &to) {
  for (size_t axis = 0; axis + 1 < to.size(); axis++) {
    const int64_t inner = dense_strides(from)[axis], old = from[axis], now = to[axis];
    from[axis] = now;
    Values next(count_of(from));
    for (int64_t i = 0; i < std::ssize(next); i++)
      for (int64_t k = 0, at = i / inner % now; k < old; k++)
        if (const int64_t shared = std::min((at + 1) * old, (k + 1) * now) - std::max(at * old, k * now); shared > 0)
          next[i] += values[(i / inner / now * old + k) * inner + i % inner] * shared / old;
    values = next;
  }
  return values;
}

Values floats_of(const Array &array, int64_t channels) {
  const Operand floats(Memory::pageable, dense(float32, shape_of(desc_of(array), channels)));
  REQUIRE(read(floats, array) == success);
  return floats.values();
}

std::vector<Bytes> levels_of(const Array &array) {
  std::vector<Bytes> levels;
  for (uint32_t level = 0; level < desc_of(array).levels; level++)
    levels.push_back(bytes_of(part_of(array, level, 0)));
  return levels;
}

} // namespace

TEST_CASE_METHOD(Cuda,
                 "texels written to a compressed array are its blocks, and the texture unit reads what we decode") {
  Generator random(1);
  for (const Codec &codec : Codec::all())
    for (const Desc &desc : {Desc{codec.number, 39, 10}, Desc{codec.number, 6, 5, 2, 0, CUDA_ARRAY3D_LAYERED}}) {
      const Shape shape = shape_of(desc, codec.channels);
      const Operand texels(random.pick(memories()), random.layout(float32, shape, false),
                           fractions(shape, codec.is_signed()));
      CAPTURE(desc, texels);
      const Array array = create(gpu.get(), desc);
      const Operand blocks = codec.compress(texels);
      CHECK(write(array, texels) == success);
      CHECK(values_of(array) == blocks.values());
      CHECK(floats_of(array, codec.channels) == codec.decompress(blocks, dense(float32, shape)).values());
      if (!codec.is("BC6H")) {
        const Operand codes(random.pick(memories()), dense(dtype("int16"), shape));
        CHECK(read(codes, array) == success);
        CHECK(codes.values() == codec.decompress(blocks, codes.layout()).values());
      }
    }
}

TEST_CASE_METHOD(Cuda, "a box of texels changes only its own blocks") {
  const Codec codec = Codec::named("BC1_UNORM");
  const Array array = create(gpu.get(), {codec.number, 14, 12});
  for (const Memory memory : host_and_device()) {
    Bytes wanted = noise(layout_of(array).size, 1);
    set_bytes(array, wanted);
    const Operand texels(memory, dense(uint8, {4, 6, 3})), back(memory, dense(uint8, {3, 5, 3}));
    CHECK(write(array, texels, {8, 4, 0}) == success);
    const Operand blocks = codec.compress(texels);
    std::ranges::copy(blocks.values(), wanted.begin() + (4 + 2) * codec.bytes);
    CHECK(bytes_of(array) == wanted);
    CHECK(read(back, array, {8, 4, 0}) == success);
    CHECK(back.values() == codec.decompress(blocks, back.layout()).values());
    CHECK(write(array, texels, {4, 4, 0}) == invalid_argument("ends at x = 10, which is off the block grid"));
    CHECK(write(array, texels, {8, 2, 0}) == invalid_argument("origin[1] is 2, which is off the block grid"));
    CHECK(bytes_of(array) == wanted);
  }
}

TEST_CASE_METHOD(Cuda, "only blocks cross the link") {
  SKIP_ON_REAL_GPU();
  const Array array = create(gpu.get(), {CU_AD_FORMAT_BC1_UNORM, 64, 64});
  for (const Memory memory : {Memory::pageable, Memory::pinned, Memory::device}) {
    const Operand texels(memory, dense(uint8, {64, 64, 4}));
    STANDIN(standin_reset_counts)();
    CHECK(write(array, texels) == success);
    CHECK(launches().size() == (memory == Memory::device ? 1 : 0));
    CHECK(calls("cuMemcpy3DAsync") == 1);
  }
}

TEST_CASE_METHOD(Cuda, "each level is the mean of the area above it, in every shape of array") {
  const Desc descs[] = {{CU_AD_FORMAT_FLOAT, 13, 6, 0, 2, 0, 4},
                        {CU_AD_FORMAT_FLOAT, 21, 0, 0, 1, 0, 5},
                        {CU_AD_FORMAT_FLOAT, 2, 3, 11, 4, 0, 4},
                        {CU_AD_FORMAT_FLOAT, 7, 8, 3, 1, CUDA_ARRAY3D_LAYERED, 3},
                        {CU_AD_FORMAT_FLOAT, 9, 0, 4, 1, CUDA_ARRAY3D_LAYERED, 2},
                        {CU_AD_FORMAT_HALF, 5, 5, 6, 1, CUDA_ARRAY3D_CUBEMAP, 3},
                        {CU_AD_FORMAT_UNSIGNED_INT8, 15, 9, 0, 4, CUDA_ARRAY3D_SURFACE_LDST, 4},
                        {CU_AD_FORMAT_SIGNED_INT16, 8, 8, 0, 2, 0, 1},
                        {CU_AD_FORMAT_UNORM_INT8X2, 10, 7, 0, 2, 0, 4},
                        {CU_AD_FORMAT_SNORM_INT16X1, 67, 259, 0, 1, 0, 2}}; // more than one of the host's tiles
  Generator random(2);
  for (const Desc &desc : descs) {
    Shape shape = shape_of(desc, desc.channels);
    Values wanted = picture(shape);
    const Array array = create(gpu.get(), desc), twin = create(gpu.get(), desc);
    CAPTURE(desc);
    CHECK(write(array, {Memory::pageable, dense(uint8, shape), wanted}) == success);
    CHECK(write(twin, {Memory::device, random.layout(dtype("int32"), shape, false), wanted}) == success);
    CHECK((levels_of(array) == levels_of(twin)));
    const double tolerance = desc.format == CU_AD_FORMAT_FLOAT  ? 1e-4
                             : desc.format == CU_AD_FORMAT_HALF ? 0.0626
                                                                : 0.501;
    for (uint32_t level = 0; level < desc.levels; level++) {
      CAPTURE(level);
      const Array part = part_of(array, level, 0);
      const Shape smaller = shape_of(desc_of(part), desc.channels);
      wanted = resized(wanted, std::exchange(shape, smaller), smaller);
      CHECK(largest_difference(values_of(part), wanted) <= tolerance);
    }
  }
}

TEST_CASE_METHOD(Cuda, "levels are filtered from clamped floats, and three channels make them all opaque") {
  for (const Memory memory : memories()) {
    CAPTURE(memory);
    const Array unorm = create(gpu.get(), {CU_AD_FORMAT_UNORM_INT8X4, 4, 0, 0, 0, 0, 3});
    CHECK(write(unorm, {memory, dense(float32, {4, 3}), {9, NAN, 0.2, 0.2, 0.8, 0.2, -3, 1, 0, 0.4, 1, 0}}) == success);
    CHECK(values_of(part_of(unorm, 1, 0)) == Values{153, 102, 51, 255, 51, 255, 0, 255});
    CHECK(values_of(part_of(unorm, 2, 0))[3] == 255);
    const Array plain = create(gpu.get(), {CU_AD_FORMAT_SIGNED_INT16, 2, 0, 0, 4, 0, 2});
    CHECK(write(plain, {memory, dense(dtype("int8"), {2, 3}), {-2, 1, 2, -4, 2, 3}}) == success);
    CHECK(values_of(part_of(plain, 1, 0)) == Values{-3, 2, 2, 32767});
  }
}

TEST_CASE_METHOD(Cuda, "sRGB levels are filtered in linear light, and alpha is not") {
  Values stripes;
  for (int i = 0; i < 8 * 8 * 4; i++)
    stripes.push_back(i / 4 % 2 ? 254 : 0);
  for (const Memory memory : host_and_device())
    for (const auto &[format, grey] :
         {std::pair{CU_AD_FORMAT_BC7_UNORM_SRGB, 187.0L}, {CU_AD_FORMAT_BC7_UNORM, 127.0L}}) {
      const Array array = create(gpu.get(), {static_cast<uint32_t>(format), 8, 8, 0, 0, 0, 4});
      const Operand last(Memory::pageable, dense(uint8, {1, 1, 4}));
      CHECK(write(array, {memory, dense(uint8, {8, 8, 4}), stripes}) == success);
      CHECK(read(last, part_of(array, 3, 0)) == success);
      CHECK(last.values() == Values{grey, grey, grey, 127});
    }
}

TEST_CASE_METHOD(Cuda, "compressed levels are filtered before they are encoded") {
  for (const Codec &codec : Codec::all()) {
    CAPTURE(codec.name);
    // These sizes halve evenly, so the means of these fractions are exact, and so are the blocks that they must give.
    Shape shape{8, 40, codec.channels};
    Values wanted = fractions(shape, codec.is_signed());
    const Desc desc{codec.number, 40, 8, 0, 0, 0, 4};
    const Array array = create(gpu.get(), desc), twin = create(gpu.get(), desc);
    CHECK(write(array, {Memory::pageable, dense(float32, shape), wanted}) == success);
    CHECK(write(twin, {Memory::device, dense(dtype("float16"), shape), wanted}) == success);
    CHECK((levels_of(array) == levels_of(twin)));
    for (uint32_t level = 0; level < desc.levels; level++) {
      const Shape smaller{8 >> level, 40 >> level, codec.channels};
      wanted = resized(wanted, std::exchange(shape, smaller), smaller);
      CHECK(values_of(part_of(array, level, 0)) ==
            codec.compress({Memory::pageable, dense(float32, shape), wanted}).values());
    }
  }
}

TEST_CASE_METHOD(Cuda, "a mipmapped array takes only a whole image that can be filtered") {
  struct Case {
    uint32_t format;
    Layout tensor;
    Origin origin;
    Outcome wanted;
  };
  const Case cases[] = {
      {CU_AD_FORMAT_FLOAT, dense(float32, {8, 4}), {}, invalid_argument("must cover all of it")},
      {CU_AD_FORMAT_FLOAT, dense(float32, {4, 8}), {0, 4, 0}, invalid_argument("must cover all of it")},
      {CU_AD_FORMAT_FLOAT, dense(float32, {0, 8}), {}, invalid_argument("must cover all of it")},
      {CU_AD_FORMAT_FLOAT, dense(float32, {8, 9}), {}, invalid_argument("outside the array")},
      {CU_AD_FORMAT_BC4_UNORM, dense(uint8, {2, 2, 8}), {}, invalid_argument("holds blocks")},
      {CU_AD_FORMAT_BC6H_UF16, dense(uint8, {8, 8, 3}), {}, invalid_argument("use a float tensor")},
      {CU_AD_FORMAT_UNSIGNED_INT32, dense(uint8, {8, 8}), {}, unsupported("mipmaps of UNSIGNED_INT32")}};
  for (const Case &one : cases) {
    CAPTURE(one.format, one.tensor);
    const Array array = create(gpu.get(), {one.format, 8, 8, 0, 0, 0, 2});
    const std::vector<Bytes> before = levels_of(array);
    CHECK(write(array, {Memory::pageable, one.tensor}, one.origin) == one.wanted);
    CHECK((levels_of(array) == before));
  }
}
