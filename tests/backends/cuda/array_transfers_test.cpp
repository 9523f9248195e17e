// Stored values go into any box of any array and come back, from any memory and layout.
#include "arrays.hpp"
#include "support/generator.hpp"

#include <catch2/generators/catch_generators.hpp>

using namespace suite;

namespace {

constexpr uint32_t layered = CUDA_ARRAY3D_LAYERED, cubemap = CUDA_ARRAY3D_CUBEMAP, surface = CUDA_ARRAY3D_SURFACE_LDST;

// Every kind of array that the driver took for a format, at odd sizes where it took those.
std::vector<Desc> descs_of(const recorded::Format &format, uint32_t channels) {
  const uint64_t width = format.takes_shape("31x17") ? 13 : 14, height = format.takes_shape("31x17") ? 5 : 6;
  const uint32_t number = format.number;
  const std::pair<const char *, Desc> kinds[] = {{"30x18", {number, width, height, 0, channels}},
                                                 {"1x1", {number, 1, 1, 0, channels}},
                                                 {"1d", {number, width, 0, 0, channels}},
                                                 {"1d", {number, width, 0, 3, channels, layered}},
                                                 {"3d", {number, width, height, 3, channels}},
                                                 {"layered", {number, width, height, 2, channels, layered}},
                                                 {"cubemap", {number, 5, 5, 6, channels, cubemap}},
                                                 {"cubemap", {number, 3, 3, 12, channels, cubemap | layered}},
                                                 {"surface", {number, 16, height, 0, channels, surface}},
                                                 {"mipmap", {number, width, height, 0, channels, 0, 4}}};
  std::vector<Desc> descs;
  for (const auto &[shape, desc] : kinds)
    if (format.takes_shape(shape))
      descs.push_back(desc);
  return descs;
}

// The array itself, or its levels or planes.
std::vector<Array> parts_of(const Array &array) {
  const Desc desc = desc_of(array);
  std::vector<Array> parts;
  for (uint32_t level = 0; level < std::max(desc.levels, 1U); level++)
    for (uint32_t plane = 0; plane < std::max<size_t>(recorded::find_format(desc.format)->planes.size(), 1); plane++)
      parts.push_back(part_of(array, level, plane));
  return parts;
}

// Column-major, with every axis running backwards.
Layout reversed_and_transposed(const Layout &layout) {
  Shape strides;
  int64_t step = -1;
  for (const int64_t extent : layout.shape)
    strides.push_back(std::exchange(step, step * extent));
  return strided(layout.dtype, layout.shape, strides);
}

// A random box of the array's cells.
ArrayTransfer random_box(Generator &random, const Array &array) {
  const Desc desc = desc_of(array);
  const uint64_t edge = recorded::find_format(desc.format)->block_edge;
  ArrayTransfer transfer{array, {}, layout_of(array).shape};
  size_t axis = 0;
  for (const auto &[present, coordinate] : {std::pair{desc.depth, 2}, {desc.height, 1}, {desc.width, 0}}) {
    if (!present)
      continue;
    int64_t &extent = transfer.extents[axis++];
    const int64_t first = random.one_in(2) ? 0 : random.between(0, extent - 1);
    extent = random.one_in(2) ? extent - first : random.between(1, extent - first);
    transfer.origin[coordinate] = first * (coordinate < 2 ? edge : 1);
  }
  if (transfer.extents.back() == 1 && random.one_in(2))
    transfer.extents.pop_back();
  return transfer;
}

int64_t launches_of(const std::string &kernel) {
  return std::ranges::count(launches(), kernel, &standin_launch::kernel);
}

} // namespace

TEST_CASE_METHOD(Cuda, "every format round-trips in every shape, through dense and through turned views") {
  for (const recorded::Format &format : recorded::formats()) {
    for (const std::string &channels : format.channels) {
      for (const Desc &desc : descs_of(format, std::stoul(channels))) {
        CAPTURE(desc);
        for (const Array &part : parts_of(create(gpu.get(), desc))) {
          const Layout whole = layout_of(part), turned = reversed_and_transposed(whole);
          const ArrayTransfer transfer{part, {}, whole.shape};
          const bool flat_image = desc.depth == 0 && desc.levels == 0;
          REQUIRE(transfer.write_and_compare({Memory::device, whole}) == "");
          REQUIRE(transfer.read_and_compare({Memory::device, whole}) == "");
          REQUIRE(transfer.write_and_compare({flat_image ? Memory::pageable : Memory::device, turned}) == "");
          REQUIRE(transfer.read_and_compare({flat_image ? Memory::pageable : Memory::device, turned}) == "");
        }
      }
    }
  }
}

TEST_CASE_METHOD(Cuda, "any tensor in any memory goes into a box, and out of one") {
  Generator random(1);
  for (int round = 0; round < rounds(1500); round++) {
    // Half the rounds go to the plain formats, the first eight, which convert.
    const recorded::Format &format = recorded::formats()[random.between(0, random.one_in(2) ? 7 : 50)];
    const Desc desc = random.pick(descs_of(format, std::stoul(random.pick(format.channels))));
    const std::vector<Array> parts = parts_of(create(gpu.get(), desc));
    const Array &part = parts[random.bits() % parts.size()];
    ArrayTransfer transfer = random_box(random, part);
    transfer.options.flags = random.bits() % 4;

    const DLDataType stored = layout_of(part).dtype;
    DLDataType type = format.channels.size() > 1 && random.one_in(2) ? random.type().dtype() : stored;
    const bool writes = random.one_in(2);
    if (type.code == kDLOpaqueHandle || (writes && type.code == kDLComplex))
      type = stored;
    Shape shape = transfer.extents;
    if (shape.size() == layout_of(part).shape.size() && shape.back() > 1 && random.one_in(4)) {
      type.lanes = shape.back();
      shape.pop_back();
    } else if (random.one_in(2)) {
      transfer.axes = random.permutation(shape.size());
      for (size_t i = 0; i < shape.size(); i++)
        shape[writes ? transfer.axes[i] : i] = transfer.extents[writes ? i : transfer.axes[i]];
    }
    const Operand tensor(random.pick(memories()), random.layout(type, shape, writes));
    random.fill(tensor);
    CAPTURE(round, desc, transfer.origin, transfer.extents, transfer.axes, writes, tensor);
    REQUIRE((writes ? transfer.write_and_compare(tensor) : transfer.read_and_compare(tensor)) == "");
  }
}

TEST_CASE_METHOD(Cuda, "a row's pitch may skip padding, repeat a row or flip the rows") {
  const Array array = create(gpu.get(), {CU_AD_FORMAT_UNSIGNED_INT8, 5, 3, 0, 4});
  for (const Memory memory : memories()) {
    for (const int64_t pitch : {32, 0, -20}) {
      CAPTURE(memory, pitch);
      const Operand src(memory, strided(dtype("uint8"), {3, 5, 4}, {pitch, 4, 1}));
      const Bytes bytes = src.bytes();
      Bytes wanted;
      for (int64_t row = 0; row < 3; row++)
        std::copy_n(&bytes[src.layout().origin + row * pitch], 20, std::back_inserter(wanted));
      CHECK(write(array, src) == success);
      CHECK(bytes_of(array) == wanted);
      if (pitch != 0)
        CHECK(ArrayTransfer{array, {}, {3, 5, 4}}.read_and_compare(src) == "");
    }
  }
}

TEST_CASE_METHOD(Cuda, "slices may lie at any distance from each other") {
  const Array volume = create(gpu.get(), {CU_AD_FORMAT_FLOAT, 5, 3, 4});
  const Array lines = create(gpu.get(), {CU_AD_FORMAT_FLOAT, 5, 0, 4, 1, layered});
  for (const int64_t step : {-24, 0, 1, 8, 16, 21, 24, 25, 40}) {
    CAPTURE(step);
    const Operand slices(Memory::device, strided(dtype("float32"), {4, 3, 5}, {step, 8, 1}));
    CHECK(ArrayTransfer{volume, {}, {4, 3, 5}}.write_and_compare(slices) == "");
    const Operand rows(Memory::pinned, strided(dtype("float32"), {4, 5}, {step, 1}));
    CHECK(ArrayTransfer{lines, {}, {4, 5}}.write_and_compare(rows) == "");
  }
}

TEST_CASE_METHOD(Cuda, "a tensor that needs no change is copied straight, by the surface kernel where all is aligned") {
  const Array image = create(gpu.get(), {CU_AD_FORMAT_UNORM_INT8X4, 100, 40, 0, 0, surface});
  const Context partition = green_partition(16), other = create_context();
  struct Case {
    Memory memory;
    uint64_t x;
    int64_t width, pitch, offset;
    dlf_context *run_on;
    bool by_kernel;
  };
  const Case cases[] = {{Memory::device, 0, 100, 400, 0, nullptr, true},
                        {Memory::device, 12, 68, 512, 16, partition.get(), true},
                        {Memory::device_created, 12, 68, 512, 16, nullptr, true},
                        {Memory::device, 13, 68, 512, 16, nullptr, false},
                        {Memory::device, 12, 67, 512, 16, nullptr, false},
                        {Memory::device, 12, 68, 516, 16, nullptr, false},
                        {Memory::device, 12, 68, 512, 4, nullptr, false},
                        {Memory::device, 12, 68, 512, 16, other.get(), false},
                        {Memory::pinned, 12, 68, 512, 16, nullptr, false}};
  for (const Case &one : cases) {
    CAPTURE(&one - cases);
    const Operand tensor(one.memory,
                         strided(dtype("uint8"), {35, one.width, 4}, {one.pitch, 4, 1}).with_guards(one.offset, 64));
    ArrayTransfer transfer{image, {one.x, 3, 0}, tensor.layout().shape};
    transfer.options.run_on = one.run_on;
    if (on_standin())
      STANDIN(standin_reset_counts)();
    CHECK(transfer.write_and_compare(tensor) == "");
    CHECK(transfer.read_and_compare(tensor) == "");
    if (!on_standin())
      continue;
    CHECK(calls("cuMemAlloc") == 0);
    CHECK(launches().size() == (one.by_kernel ? 2 : 0));
    CHECK(launches_of("dlf_store_surface") == one.by_kernel);
    for (const standin_launch &launch : launches())
      CHECK(launch.sm_count == (one.run_on ? 16 : 132));
  }
}

TEST_CASE_METHOD(Cuda, "a large transfer goes in chunks, in bounded memory") {
  // Just over 64 MiB, which is cut between rows: of one slice, and of each of several.
  const Desc desc = GENERATE(Desc{CU_AD_FORMAT_FLOAT, 4099, 1025, 0, 4}, Desc{CU_AD_FORMAT_FLOAT, 1025, 1025, 5, 4});
  const Array array = create(gpu.get(), desc);
  const Layout layout = layout_of(array);
  const Operand tensor(Memory::pageable, layout);
  const Bytes sent = tensor.bytes();
  must(dlf_context_trim(gpu.get()));
  if (on_standin())
    STANDIN(standin_reset_counts)();
  const int64_t before = census().device_bytes;
  REQUIRE(write(array, tensor) == success);
  if (on_standin()) {
    CHECK(calls("cuMemcpy3DAsync") >= 16);
    CHECK(calls("cuMemcpy3DAsync") <= 200);
    CHECK(census().peak_device_bytes - before <= 256 << 20);
  }
  CHECK((bytes_of(array) == sent));
  tensor.set_bytes(Bytes(sent.size()));
  REQUIRE(read(tensor, array) == success);
  CHECK((tensor.bytes() == sent));
}

TEST_CASE_METHOD(Cuda, "levels halve what is not layers, and planes have the recorded sizes") {
  const auto extents = [](const Array &array) {
    const Desc desc = desc_of(array);
    return std::vector<uint64_t>{desc.width, desc.height, desc.depth, desc.channels, desc.levels};
  };
  const Array volume = create(gpu.get(), {CU_AD_FORMAT_HALF, 21, 6, 9, 2, 0, 5});
  CHECK(extents(volume) == std::vector<uint64_t>{21, 6, 9, 2, 5});
  CHECK(extents(part_of(volume, 3, 0)) == std::vector<uint64_t>{2, 1, 1, 2, 0});
  const Array layers = create(gpu.get(), {CU_AD_FORMAT_HALF, 21, 6, 9, 2, layered, 5});
  CHECK(extents(part_of(layers, 1, 0)) == std::vector<uint64_t>{10, 3, 9, 2, 0});

  const Array nv12 = create(gpu.get(), {CU_AD_FORMAT_NV12, 30, 18});
  CHECK(desc_of(nv12).flags == CUDA_ARRAY3D_VIDEO_ENCODE_DECODE);
  CHECK(extents(nv12) == std::vector<uint64_t>{30, 18, 0, 3, 0});
  CHECK(extents(part_of(nv12, 0, 0)) == std::vector<uint64_t>{30, 18, 0, 1, 0});
  CHECK(extents(part_of(nv12, 0, 1)) == std::vector<uint64_t>{15, 9, 0, 2, 0});
}

TEST_CASE_METHOD(Cuda, "an array may live in a created context, a partition or another GPU") {
  std::vector<Context> contexts;
  contexts.push_back(create_context());
  contexts.push_back(green_partition(16));
  if (gpu_count() > 1)
    contexts.push_back(open_context("cuda:1"));
  for (const Context &context : contexts) {
    const Array array = create(context.get(), {CU_AD_FORMAT_SIGNED_INT16, 8, 3, 0, 2, surface});
    for (const Memory memory : memories()) {
      CAPTURE(info_of(context.get()).description, memory);
      const Operand src(memory, layout_of(array)), dst(memory, layout_of(array));
      CHECK(write(array, src) == success);
      CHECK(read(dst, array) == success);
      CHECK(dst.values() == src.values());
    }
  }
}

TEST_CASE_METHOD(Cuda, "an empty tensor moves nothing") {
  const Array array = create(gpu.get(), {CU_AD_FORMAT_UNSIGNED_INT8, 5, 3, 0, 4});
  const Bytes before = bytes_of(array);
  for (const Shape &shape : {Shape{0, 5, 4}, Shape{3, 0, 3}}) {
    const Operand empty(Memory::device, dense(dtype("float32"), shape));
    empty->data = nullptr;
    CHECK(write(array, empty) == success);
    CHECK(read(empty, array) == success);
  }
  CHECK(bytes_of(array) == before);
}
