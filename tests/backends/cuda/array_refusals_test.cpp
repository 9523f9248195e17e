// Each refusal names the rule that was broken, and changes nothing.
#include "arrays.hpp"

using namespace suite;

namespace {

constexpr uint32_t layered = CUDA_ARRAY3D_LAYERED, cubemap = CUDA_ARRAY3D_CUBEMAP, surface = CUDA_ARRAY3D_SURFACE_LDST;
constexpr uint32_t bytes = CU_AD_FORMAT_UNSIGNED_INT8;

} // namespace

TEST_CASE_METHOD(Cuda, "an array that cannot be is refused by its rule, before the driver is asked") {
  const std::pair<Desc, Outcome> cases[] = {
      {{0x77, 4, 4}, unsupported("0x77")},
      {{bytes, 4, 4, 0, 1, 0x1000}, unsupported("0x1000")},
      {{bytes, 4, 4, 0, 1, CUDA_ARRAY3D_SPARSE}, unsupported("adopt")},
      {{bytes, 4, 4, 0, 3}, invalid_argument("1, 2 or 4 channels")},
      {{bytes, 4, 4, 0, 5}, invalid_argument("1, 2 or 4 channels")},
      {{CU_AD_FORMAT_BC5_UNORM, 4, 4, 0, 4}, invalid_argument("has 2 channels")},
      {{bytes, 0, 4}, invalid_argument("width is 0")},
      {{bytes, 4, 0, 4}, invalid_argument("only a layered")},
      {{bytes, 4, 4, 0, 1, layered}, invalid_argument("at least one layer")},
      {{bytes, 4, 5, 6, 1, cubemap}, invalid_argument("square")},
      {{bytes, 4, 4, 12, 1, cubemap}, invalid_argument("depth of 6")},
      {{bytes, 4, 4, 7, 1, cubemap | layered}, invalid_argument("multiple of 6")},
      {{bytes, 4, 4, 4, 1, CUDA_ARRAY3D_TEXTURE_GATHER}, invalid_argument("two-dimensional")},
      {{bytes, 7, 4, 0, 1, 0, 4}, invalid_argument("after 3 levels")},
      {{bytes, 4, 4, 64, 1, layered, 4}, invalid_argument("after 3 levels")},
      {{CU_AD_FORMAT_BC1_UNORM, 4}, invalid_argument("one-dimensional")},
      {{CU_AD_FORMAT_BC1_UNORM, 4, 4, 0, 0, surface}, invalid_argument("cannot be a surface")},
      {{CU_AD_FORMAT_NV12, 31, 18}, invalid_argument("even")},
      {{CU_AD_FORMAT_AYUV, 30, 17}, invalid_argument("even")},
      {{CU_AD_FORMAT_NV12, 30, 18, 2}, invalid_argument("two-dimensional or layered")},
      {{CU_AD_FORMAT_NV12, 30, 18, 0, 0, 0, 2}, invalid_argument("mipmap")},
      {{bytes, 1 << 20}, invalid_argument("limit of cuda:0 for a 1D array")},
      {{bytes, 4, UINT64_MAX}, invalid_argument("the height is 18446744073709551615, but the limit")},
      {{bytes, 4, 4, 1 << 20}, invalid_argument("limit of cuda:0 for a 3D array")},
      {{bytes, 4, 4, 1 << 20, 1, layered}, invalid_argument("limit of cuda:0 for a layered 2D array")},
      {{bytes, 65536, 4, 0, 1, 0, 2}, invalid_argument("limit of cuda:0 for a mipmapped 2D array")},
      {{bytes, 65536, 0, 0, 1, surface}, invalid_argument("limit of cuda:0 for a 1D surface")}};
  for (const auto &[desc, wanted] : cases) {
    CAPTURE(desc);
    Array array;
    const Outcome result = try_create(gpu.get(), desc, array);
    CHECK(result == wanted);
    CHECK(result.native == 0);
    CHECK(array == nullptr);
  }
}

TEST_CASE_METHOD(Cuda, "the library takes exactly the shapes and channels that the driver took") {
  for (const recorded::Format &format : recorded::formats()) {
    const uint32_t number = format.number;
    const std::pair<const char *, Desc> shapes[] = {{"1d", {number, 64}},
                                                    {"3d", {number, 64, 32, 4}},
                                                    {"layered", {number, 64, 32, 4, 0, layered}},
                                                    {"cubemap", {number, 32, 32, 6, 0, cubemap}},
                                                    {"surface", {number, 64, 32, 0, 0, surface}},
                                                    {"31x17", {number, 31, 17}},
                                                    {"1x1", {number, 1, 1}},
                                                    {"mipmap", {number, 64, 32, 0, 0, 0, 3}}};
    const auto check = [&](const Desc &desc, bool taken) {
      CAPTURE(desc);
      Array array;
      const Outcome result = try_create(gpu.get(), desc, array);
      CHECK(result == (taken ? success : invalid_argument()));
      CHECK(result.native == 0);
    };
    for (const auto &[shape, desc] : shapes)
      check(desc, format.takes_shape(shape));
    for (uint32_t channels = 1; channels <= 4; channels++)
      check({number, 64, 32, 0, channels}, format.takes_channels(channels));
  }
}

TEST_CASE_METHOD(Cuda, "an array may be as large as the device allows") {
  SKIP_ON_REAL_GPU();
  for (const Desc &desc :
       {Desc{bytes, 131072, 1}, Desc{bytes, 1, 65536}, Desc{bytes, 16384, 1, 1}, Desc{bytes, 1, 1, 32768}}) {
    CAPTURE(desc);
    Array array;
    CHECK(try_create(gpu.get(), desc, array) == success);
    CHECK(try_create(gpu.get(), {bytes, desc.width + 1, desc.height + 1, desc.depth + (desc.depth > 0)}, array) ==
          invalid_argument("limit"));
  }
}

TEST_CASE_METHOD(Cuda, "a tensor that does not fit is refused, and neither side changes") {
  const Desc rgba{bytes, 5, 3, 0, 4}, bc1{CU_AD_FORMAT_BC1_UNORM, 10, 6}, y410{CU_AD_FORMAT_Y410, 4, 2};
  struct Case {
    Desc desc;
    const char *type;
    Shape shape;
    Origin origin;
    Outcome writing, reading = writing;
  };
  const Case cases[] = {
      {rgba, "uint8", {3, 5, 2}, {}, invalid_argument("2 channels, but the array has 4")},
      {rgba, "uint8", {3, 5}, {}, invalid_argument("1 channels, but the array has 4")},
      {{bytes, 5, 3, 0, 2}, "uint8", {3, 5, 3}, {}, invalid_argument("3 channels, but the array has 2")},
      {rgba, "uint8", {60}, {}, invalid_argument("[height, width, channels]")},
      {rgba, "uint8", {1, 3, 5, 4}, {}, invalid_argument("[height, width, channels]")},
      {rgba, "uint8", {5, 3, 4}, {}, invalid_argument("outside the array")},
      {rgba, "uint8", {3, 5, 4}, {1, 0, 0}, invalid_argument("width is 5")},
      {rgba, "uint8", {1, 1, 4}, {0, UINT64_MAX, 0}, invalid_argument("height is 3")},
      {rgba, "uint8", {1, 1, 4}, {0, 0, 1}, invalid_argument("depth is 0")},
      {rgba, "uint8", {0, 1, 4}, {6, 0, 0}, invalid_argument("outside the array")},
      {rgba, "opaque", {3, 5, 4}, {}, unsupported("opaque")},
      {bc1, "uint8", {1, 1, 8}, {2, 0, 0}, invalid_argument("block grid")},
      {bc1, "uint8", {2, 3, 8}, {0, 4, 0}, invalid_argument("outside the array")},
      {bc1, "uint8", {2, 3, 16}, {}, invalid_argument("last axis of 8")},
      {bc1, "int16", {2, 3, 8}, {}, invalid_argument("are uint8")},
      {bc1, "uint8", {4, 4, 4}, {2, 0, 0}, invalid_argument("block grid")},
      {bc1, "uint8", {6, 10, 2}, {}, invalid_argument("texels have 4 channels")},
      {bc1, "float32", {6, 10, 2}, {}, invalid_argument("channels")},
      {bc1, "float32", {8, 12, 4}, {}, invalid_argument("outside the array")},
      {y410, "float32", {2, 4}, {}, unsupported("stored words")},
      {{CU_AD_FORMAT_AYUV, 4, 2}, "uint8", {2, 4, 3}, {}, invalid_argument("stored words")},
      {{CU_AD_FORMAT_UNORM_INT_101010_2, 4, 2}, "float32", {2, 4, 1}, {}, invalid_argument("channels")}};
  for (const Case &one : cases) {
    CAPTURE(one.desc, one.type, one.shape);
    const Array array = create(gpu.get(), one.desc);
    const Operand tensor(Memory::device, dense(dtype(one.type), one.shape));
    const Bytes cells = noise(layout_of(array).size, 1), before = tensor.bytes();
    set_bytes(array, cells);
    CHECK(write(array, tensor, one.origin) == one.writing);
    CHECK(read(tensor, array, one.origin) == one.reading);
    CHECK(bytes_of(array) == cells);
    CHECK(tensor.bytes() == before);
  }
}

TEST_CASE_METHOD(Cuda, "options and tensors are checked as in any copy, and factors do not apply") {
  const Array array = create(gpu.get(), {CU_AD_FORMAT_UNORM_INT8X1, 4, 4});
  const Operand tensor(Memory::device, dense(dtype("float32"), {4, 4})),
      one(Memory::pageable, dense(dtype("float32"), {}));
  const Bytes before = bytes_of(array);
  const int32_t repeated[] = {0, 0};
  constexpr uint32_t size = sizeof(dlf_options);
  const std::pair<dlf_options, Outcome> cases[] = {
      {{.struct_size = size, .scale = one.get()}, unsupported("options.scale")},
      {{.struct_size = size, .bias = one.get()}, unsupported("options.bias")},
      {{.struct_size = size, .dtype = dtype("int64")}, invalid_argument("options.dtype")},
      {{.struct_size = size, .axis_count = 2, .axes = repeated}, invalid_argument("permutation")},
      {{.struct_size = size, .axis_count = 1, .axes = repeated}, invalid_argument("options.axes has 1 entries")},
      {{.struct_size = size, .run_on = cpu.get()}, invalid_argument("run_on")}};
  for (const auto &[options, wanted] : cases) {
    CHECK(write(array, tensor, {}, options) == wanted);
    CHECK(read(tensor, array, {}, options) == wanted);
  }
  CHECK(write(array, {Memory::pageable, dense(dtype("complex64"), {4, 4})}) == unsupported("complex64 to uint8"));
  CHECK(read({Memory::pageable, strided(dtype("uint8"), {4, 4}, {0, 1})}, array) == invalid_argument("collide"));
  tensor.get()->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  CHECK(read(tensor, array) == invalid_argument("read-only"));
  tensor->byte_offset += uint64_t{1} << 32;
  CHECK(write(array, tensor) == invalid_argument("src"));
  CHECK(bytes_of(array) == before);
}

TEST_CASE_METHOD(Cuda, "a whole planar or mipmapped array says to use its parts") {
  const Array nv12 = create(gpu.get(), {CU_AD_FORMAT_NV12, 4, 4, 0, 0, surface});
  const Array mipmapped = create(gpu.get(), {bytes, 4, 4, 0, 1, surface, 2});
  const Operand tensor(Memory::pageable, dense(dtype("uint8"), {4, 4}));
  uint64_t object = 0;
  Array part;
  CHECK(write(nv12, tensor) == invalid_argument("use its 2 planes"));
  CHECK(read(tensor, nv12) == invalid_argument("planes"));
  CHECK(read(tensor, mipmapped) == invalid_argument("use its levels"));
  CHECK(outcome(dlf_cuda_array_get_texture(nv12.get(), nullptr, &object)) == invalid_argument("one plane"));
  CHECK(outcome(dlf_cuda_array_get_surface(nv12.get(), &object)) == invalid_argument("one plane"));
  CHECK(outcome(dlf_cuda_array_get_surface(mipmapped.get(), &object)) == invalid_argument("one level"));
  CHECK(outcome(dlf_cuda_array_get_surface(part_of(mipmapped, 1, 0).get(), &object)) == success);
  CHECK(outcome(dlf_cuda_array_part(nv12.get(), 0, 2, Into(part))) == invalid_argument("last plane of NV12 is 1"));
  CHECK(outcome(dlf_cuda_array_part(nv12.get(), 1, 0, Into(part))) == invalid_argument("last level is 0"));
  CHECK(outcome(dlf_cuda_array_part(mipmapped.get(), 2, 0, Into(part))) == invalid_argument("last level is 1"));
}

TEST_CASE_METHOD(Cuda, "an object that cannot be is refused by its rule") {
  const Array array = create(gpu.get(), {CU_AD_FORMAT_SIGNED_INT32, 4, 4});
  constexpr uint32_t size = sizeof(dlf_cuda_texture_desc);
  const std::pair<dlf_cuda_texture_desc, Outcome> cases[] = {
      {{4}, invalid_argument("struct_size")},
      {{size, 0x1000}, unsupported("0x1000")},
      {{size, CU_TRSF_SEAMLESS_CUBEMAP}, invalid_argument("no cubemap")},
      {{size, 0, 2}, invalid_argument("CUfilter_mode")},
      {{size, 0, CU_TR_FILTER_MODE_LINEAR}, invalid_argument("only floats")},
      {{size, 0, 0, {0, 0, 4}}, invalid_argument("CUaddress_mode")}};
  uint64_t object = 1;
  for (const auto &[desc, wanted] : cases)
    CHECK(outcome(dlf_cuda_array_get_texture(array.get(), &desc, &object)) == wanted);
  CHECK(outcome(dlf_cuda_array_get_surface(array.get(), &object)) == invalid_argument("SURFACE_LDST"));
  CHECK(object == 0);
}

TEST_CASE_METHOD(Cuda, "an array needs a GPU's own context, a whole description and no NULL") {
  Array array;
  for (const char *name : {"cpu", "cuda_host", "cuda_managed"})
    CHECK(try_create(open_context(name).get(), {bytes, 4}, array) == invalid_argument("\"cuda\""));
  dlf_cuda_array_desc desc{sizeof desc - 4, bytes, 4};
  CHECK(outcome(dlf_cuda_array_create(gpu.get(), &desc, Into(array))) == invalid_argument("struct_size"));
  desc = {.struct_size = sizeof desc, .format = bytes, .width = 4, .reserved = 1};
  CHECK(outcome(dlf_cuda_array_create(gpu.get(), &desc, Into(array))) == unsupported("reserved"));

  const Array line = create(gpu.get(), {bytes, 4});
  const Operand tensor(Memory::pageable, dense(dtype("uint8"), {4}));
  uint64_t object = 0;
  for (dlf_error *error :
       {dlf_cuda_array_create(nullptr, &desc, nullptr), dlf_cuda_array_create(gpu.get(), nullptr, Into(array)),
        dlf_cuda_array_adopt(gpu.get(), nullptr, Into(array)), dlf_cuda_array_part(nullptr, 0, 0, Into(array)),
        dlf_cuda_array_part(line.get(), 0, 0, nullptr), dlf_cuda_array_get_desc(nullptr, &desc, nullptr),
        dlf_cuda_array_get_desc(line.get(), nullptr, nullptr), dlf_cuda_array_get_surface(nullptr, &object),
        dlf_cuda_array_get_texture(line.get(), nullptr, nullptr),
        dlf_cuda_array_write(nullptr, nullptr, tensor.get(), nullptr, nullptr),
        dlf_cuda_array_write(line.get(), nullptr, nullptr, nullptr, nullptr),
        dlf_cuda_array_read(nullptr, line.get(), nullptr, nullptr, nullptr),
        dlf_cuda_array_read(tensor.get(), nullptr, nullptr, nullptr, nullptr)})
    CHECK(outcome(error) == invalid_argument("is NULL"));
  dlf_cuda_array_release(nullptr);
}
