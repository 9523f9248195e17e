// What stored values mean: scaling, alpha, decoding, and the objects for a user's own kernels.
#include "arrays.hpp"
#include "support/generator.hpp"

#include <catch2/generators/catch_generators.hpp>

#include <cmath>

using namespace suite;

namespace {

// An array whose cells are the format's recorded ones in a random order, with the texels that an H100 read from them.
struct Sampled {
  Sampled(dlf_context *context, const Desc &desc)
      : format(*recorded::find_format(desc.format)), array(create(context, desc)), desc(desc_of(array)) {
    Generator random(desc.format);
    Bytes bytes;
    while (bytes.size() < layout_of(array).size) {
      cells.push_back(&format.samples[random.bits() % format.samples.size()]);
      bytes.insert(bytes.end(), cells.back()->stored.begin(), cells.back()->stored.end());
    }
    set_bytes(array, bytes);
  }

  // Of a box that is [depth, height, width, channels].
  Values texels(const Origin &origin, const Shape &box) const {
    const uint64_t edge = format.block_edge;
    const uint64_t columns = (desc.width + edge - 1) / edge,
                   rows = (std::max<uint64_t>(desc.height, 1) + edge - 1) / edge;
    Values values;
    for (uint64_t z = origin[2]; z < origin[2] + box[0]; z++)
      for (uint64_t y = origin[1]; y < origin[1] + box[1]; y++)
        for (uint64_t x = origin[0]; x < origin[0] + box[2]; x++)
          std::copy_n(&cells[(z * rows + y / edge) * columns + x / edge]->texels[(y % edge * edge + x % edge) * 4],
                      box[3], std::back_inserter(values));
    return values;
  }

  Values read_texels(Memory memory, const Origin &origin, Shape box, dlf_context *run_on = nullptr) const {
    if (desc.height == 0)
      box.erase(box.begin() + 1);
    if (desc.depth == 0)
      box.erase(box.begin());
    const Operand dst(memory, dense(dtype("float32"), box));
    REQUIRE(read(dst, array, origin, {.struct_size = sizeof(dlf_options), .run_on = run_on}) == success);
    return dst.values();
  }

  const recorded::Format &format;
  Array array;
  Desc desc;
  std::vector<const recorded::Cell *> cells;
};

std::vector<const recorded::Format *> sampled_formats() {
  std::vector<const recorded::Format *> found;
  for (const recorded::Format &format : recorded::formats())
    if (!format.samples.empty())
      found.push_back(&format);
  return found;
}

uint64_t texture_of(const Array &array, const dlf_cuda_texture_desc *desc = nullptr) {
  uint64_t texture = 0;
  must(dlf_cuda_array_get_texture(array.get(), desc, &texture));
  return texture;
}

CUDA_TEXTURE_DESC sampling_of(uint64_t texture) {
  const Current current(primary_context());
  CUDA_TEXTURE_DESC desc{};
  must(cu().cuTexObjectGetTextureDesc(&desc, texture));
  return desc;
}

} // namespace

TEST_CASE_METHOD(Cuda, "a float tensor gets what the texture unit read") {
  REQUIRE(sampled_formats().size() == 19);
  for (const recorded::Format *format : sampled_formats()) {
    CAPTURE(format->name);
    const Sampled image(gpu.get(), {format->number, 31, 17});
    const Shape whole{1, 17, 31, image.desc.channels}, inner{1, 6, 9, std::min(image.desc.channels, 3U)};
    CHECK(image.read_texels(Memory::device, {}, whole) == image.texels({}, whole));
    CHECK(image.read_texels(Memory::pageable, {22, 7}, inner) == image.texels({22, 7}, inner));
  }
}

TEST_CASE_METHOD(Cuda, "texels are decoded from every shape of array, by any context") {
  const Context other = create_context(), partition = green_partition(16);
  Generator random(2);
  for (const uint32_t format : {CU_AD_FORMAT_BC1_UNORM_SRGB, CU_AD_FORMAT_BC6H_SF16, CU_AD_FORMAT_UNORM_INT_101010_2}) {
    std::vector<Desc> descs{{format, 19, 14},
                            {format, 1, 1},
                            {format, 19, 14, 3},
                            {format, 19, 14, 2, 0, CUDA_ARRAY3D_LAYERED},
                            {format, 9, 9, 6, 0, CUDA_ARRAY3D_CUBEMAP}};
    if (recorded::find_format(format)->takes_shape("1d"))
      descs.insert(descs.end(), {{format, 19}, {format, 19, 0, 3, 0, CUDA_ARRAY3D_LAYERED}});
    for (const Desc &desc : descs) {
      const Sampled sampled(gpu.get(), desc);
      for (int round = 0; round < 12; round++) {
        Origin origin{};
        Shape box{1, 1, 1, sampled.desc.channels};
        for (const auto &[axis, size] : {std::pair{0, desc.width}, {1, desc.height}, {2, desc.depth}}) {
          const int64_t extent = std::max<int64_t>(size, 1), first = random.between(0, extent - 1);
          origin[axis] = first;
          box[2 - axis] = random.between(1, extent - first);
        }
        dlf_context *run_on = std::array{gpu.get(), other.get(), partition.get()}[round % 3];
        CAPTURE(desc, origin, box, round);
        CHECK(sampled.read_texels(random.pick(memories()), origin, box, run_on) == sampled.texels(origin, box));
      }
    }
  }
}

TEST_CASE_METHOD(Cuda, "a large image is decoded in bands, which may start inside a block") {
  // Just over 64 MiB of decoded texels, of which only the rows at the seam are compared.
  constexpr int64_t width = 2051, height = 2052, seam = (64 << 20) / (width * 16), first = seam - 5;
  const Sampled layer(gpu.get(), {CU_AD_FORMAT_BC4_UNORM, width, height + 1, 1, 0, CUDA_ARRAY3D_LAYERED});
  const Operand dst(Memory::device, dense(dtype("float32"), {1, height, width}));
  REQUIRE(read(dst, layer.array, {0, 1, 0}) == success);
  Layout last_rows = dst.layout();
  last_rows.shape[1] -= first;
  last_rows.origin += first * width * sizeof(float);
  CHECK((dst.view(last_rows).values() == layer.texels({0, first + 1, 0}, {1, height - first, width, 1})));
}

TEST_CASE_METHOD(Cuda, "decoded texels convert to any float type") {
  const Sampled image(gpu.get(), {CU_AD_FORMAT_BC4_SNORM, 7, 5});
  const Operand halves(Memory::pageable, dense(dtype("float16"), {5, 7}));
  const Operand wanted(Memory::pageable, halves.layout(), image.texels({}, {1, 5, 7, 1}));
  CHECK(read(halves, image.array) == success);
  CHECK(halves.codes() == wanted.codes());
}

TEST_CASE_METHOD(Cuda, "floats are clamped, scaled and rounded to even, and integers are codes") {
  const Values floats{NAN, -INFINITY, -1.5, -1, -0.5, -0.0, 0.25, 0.5, 1, 7, INFINITY};
  const std::pair<uint32_t, Values> cases[] = {
      {CU_AD_FORMAT_UNORM_INT8X1, {0, 0, 0, 0, 0, 0, 64, 128, 255, 255, 255}},
      {CU_AD_FORMAT_SNORM_INT8X1, {0, -127, -127, -127, -64, 0, 32, 64, 127, 127, 127}},
      {CU_AD_FORMAT_UNORM_INT16X1, {0, 0, 0, 0, 0, 0, 16384, 32768, 65535, 65535, 65535}},
      {CU_AD_FORMAT_SNORM_INT16X1, {0, -32767, -32767, -32767, -16384, 0, 8192, 16384, 32767, 32767, 32767}}};
  for (const auto &[format, codes] : cases) {
    const Array array = create(gpu.get(), {format, floats.size()});
    for (const Memory memory : host_and_device()) {
      for (const char *type : {"float16", "bfloat16", "float32", "float64", "int32"}) {
        CAPTURE(format, memory, type);
        set_bytes(array, noise(layout_of(array).size, 1));
        const Operand src(memory, dense(dtype(type), {11}), dtype(type).code == kDLInt ? codes : floats);
        CHECK(write(array, src) == success);
        CHECK(values_of(array) == codes);
      }
      const Operand integers(memory, dense(dtype("int64"), {11}));
      CHECK(read(integers, array) == success);
      CHECK(integers.values() == codes);
    }
  }
}

TEST_CASE_METHOD(Cuda, "every code of eight bits survives a trip through floats") {
  for (const uint32_t format : {CU_AD_FORMAT_UNORM_INT8X2, CU_AD_FORMAT_SNORM_INT8X4}) {
    const Array array = create(gpu.get(), {format, format == CU_AD_FORMAT_UNORM_INT8X2 ? 128U : 64U});
    Bytes codes;
    for (int code = 0; code < 256; code++)
      codes.push_back(code);
    for (const Memory memory : host_and_device()) {
      set_bytes(array, codes);
      const Operand floats(memory, dense(dtype("float32"), layout_of(array).shape));
      CHECK(read(floats, array) == success);
      set_bytes(array, Bytes(256));
      CHECK(write(array, floats) == success);
      Bytes wanted = codes;
      wanted[128] += format == CU_AD_FORMAT_SNORM_INT8X4; // -128 and -127 both mean -1
      CHECK(bytes_of(array) == wanted);
    }
  }
}

TEST_CASE_METHOD(Cuda, "three channels fit an array of four, with an alpha that a texture reads as one") {
  const std::pair<uint32_t, long double> alphas[] = {{CU_AD_FORMAT_UNSIGNED_INT8, 255},
                                                     {CU_AD_FORMAT_SIGNED_INT8, 127},
                                                     {CU_AD_FORMAT_UNSIGNED_INT16, 65535},
                                                     {CU_AD_FORMAT_SIGNED_INT16, 32767},
                                                     {CU_AD_FORMAT_SIGNED_INT32, 1},
                                                     {CU_AD_FORMAT_UNSIGNED_INT32, 1},
                                                     {CU_AD_FORMAT_HALF, 1},
                                                     {CU_AD_FORMAT_FLOAT, 1},
                                                     {CU_AD_FORMAT_UNORM_INT8X4, 255},
                                                     {CU_AD_FORMAT_SNORM_INT8X4, 127},
                                                     {CU_AD_FORMAT_UNORM_INT16X4, 65535},
                                                     {CU_AD_FORMAT_SNORM_INT16X4, 32767}};
  for (const auto &[format, alpha] : alphas) {
    const Array array = create(gpu.get(), {format, 3, 1, 0, 4});
    for (const Memory memory : memories()) {
      CAPTURE(format, memory);
      set_bytes(array, Bytes(layout_of(array).size));
      const Operand rgb(memory, dense(layout_of(array).dtype, {1, 2, 3}), {2, 3, 4, 5, 6, 7});
      CHECK(write(array, rgb, {1, 0, 0}) == success);
      CHECK(values_of(array) == Values{0, 0, 0, 0, 2, 3, 4, alpha, 5, 6, 7, alpha});
      CHECK(ArrayTransfer{array, {1, 0, 0}, {1, 2, 3}}.read_and_compare(rgb) == "");
    }
  }
}

TEST_CASE_METHOD(Cuda, "a planar float image goes into an RGBA UNORM array in one call, and back") {
  const Array array = create(gpu.get(), {CU_AD_FORMAT_UNORM_INT8X4, 2, 1});
  const Operand planes(GENERATE(Memory::pageable, Memory::device), dense(dtype("float32"), {3, 1, 2}),
                       {0, 1, 0.2F, 0.4F, 0.6F, 0.8F});
  const int32_t to_texels[] = {1, 2, 0}, to_planes[] = {2, 0, 1};
  CHECK(write(array, planes, {}, {.struct_size = sizeof(dlf_options), .axis_count = 3, .axes = to_texels}) == success);
  CHECK(values_of(array) == Values{0, 51, 153, 255, 255, 102, 204, 255});
  const Operand back(planes.memory(), planes.layout());
  CHECK(read(back, array, {}, {.struct_size = sizeof(dlf_options), .axis_count = 3, .axes = to_planes}) == success);
  CHECK(back.values() == planes.values());
}

TEST_CASE_METHOD(Cuda, "a texture gets the flags that its array needs") {
  const std::pair<Desc, unsigned> cases[] = {{{CU_AD_FORMAT_UNSIGNED_INT8, 8, 8}, 0},
                                             {{CU_AD_FORMAT_SIGNED_INT32, 8, 8}, CU_TRSF_READ_AS_INTEGER},
                                             {{CU_AD_FORMAT_BC7_UNORM_SRGB, 8, 8}, CU_TRSF_SRGB},
                                             {{CU_AD_FORMAT_FLOAT, 8, 8, 0, 1, 0, 4}, CU_TRSF_NORMALIZED_COORDINATES}};
  for (const auto &[desc, flags] : cases) {
    CAPTURE(desc);
    const Array array = create(gpu.get(), desc);
    const CUDA_TEXTURE_DESC sampling = sampling_of(texture_of(array));
    CHECK(sampling.flags == flags);
    CHECK(sampling.maxMipmapLevelClamp == (desc.levels ? 3 : 0));
  }
  for (const recorded::Format &format : recorded::formats())
    if (!format.texture_flags.empty())
      CHECK(texture_of(create(gpu.get(), {format.number, 8, 8})) != 0);
}

TEST_CASE_METHOD(Cuda, "an array keeps one object for each way of sampling it, until it is released") {
  const int64_t before = census().array_objects;
  Array array = create(gpu.get(), {CU_AD_FORMAT_FLOAT, 8, 8, 0, 1, CUDA_ARRAY3D_SURFACE_LDST});
  const dlf_cuda_texture_desc zeros{sizeof zeros}, smooth{sizeof smooth,
                                                          CU_TRSF_NORMALIZED_COORDINATES,
                                                          CU_TR_FILTER_MODE_LINEAR,
                                                          {CU_TR_ADDRESS_MODE_MIRROR, CU_TR_ADDRESS_MODE_BORDER}};
  CHECK(texture_of(array) == texture_of(array, &zeros));
  CHECK(texture_of(array, &smooth) == texture_of(array, &smooth));
  const CUDA_TEXTURE_DESC sampling = sampling_of(texture_of(array, &smooth));
  CHECK(sampling.filterMode == CU_TR_FILTER_MODE_LINEAR);
  CHECK(sampling.addressMode[0] == CU_TR_ADDRESS_MODE_MIRROR);
  CHECK(sampling.addressMode[1] == CU_TR_ADDRESS_MODE_BORDER);
  const dlf_cuda_texture_desc ignored{sizeof ignored, 0, 0, {CU_TR_ADDRESS_MODE_MIRROR}};
  uint64_t refused = 0;
  CHECK(outcome(dlf_cuda_array_get_texture(array.get(), &ignored, &refused)) == invalid_argument("NORMALIZED"));
  std::array<uint64_t, 2> surfaces{};
  for (uint64_t &surface : surfaces)
    must(dlf_cuda_array_get_surface(array.get(), &surface));
  CHECK(surfaces[0] == surfaces[1]);
  CHECK(census().array_objects - before == (on_standin() ? 3 : 0));
  array.reset();
  CHECK(census().array_objects == before);
}

TEST_CASE_METHOD(Cuda, "an array's texture outlives the work that is queued at its release") {
  SKIP_ON_REAL_GPU();
  Array array = create(gpu.get(), {CU_AD_FORMAT_FLOAT, 8, 8});
  texture_of(array);
  const int64_t objects = census().array_objects;
  const Stream stream;
  const Gate gate(stream);
  std::jthread release([&] { array.reset(); });
  await_blocked_threads(1);
  CHECK(census().array_objects == objects);
  CHECK(gate.open());
  release.join();
  CHECK(census().array_objects == objects - 1);
}
