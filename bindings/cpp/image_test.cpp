// Video frames and block compression. These need no GPU.
#include "checks.hpp"

using namespace dlferry;

TEST_CASE("Red goes to the planes of NV12 and back") {
  const std::vector<uint8_t> red{255, 0, 0};
  std::vector<uint8_t> bytes(6);
  const Tensor frame(bytes, {3, 2}), y = frame.slice(0, 0, 2), chroma = frame.slice(0, 2, 3);
  const Tensor u = chroma.slice(1, 0, 2, 2), v = chroma.slice(1, 1, 2, 2);
  const Tensor picture = Tensor(red).view({.shape = {2, 2, 3}, .strides = {0, 0, 1}});
  rgb_to_yuv(y, u, v, picture, {.color = Color{Color::Matrix::bt709}});
  CHECK(bytes == std::vector<uint8_t>{63, 63, 63, 63, 102, 240});

  const Color jpeg{.matrix = Color::Matrix::bt601, .range = Color::Range::full, .siting = Color::Siting::center};
  rgb_to_yuv_async(y, u, v, picture, {.color = jpeg, .background = true}).wait();
  CHECK(bytes == std::vector<uint8_t>{76, 76, 76, 76, 85, 255});
  const Tensor planar(Context("cpu"), dtype_of<uint8_t>, {3, 2, 2});
  const Event event = yuv_to_rgb_async(planar, y, u, v, {.axes = {2, 0, 1}, .color = jpeg, .background = true});
  CHECK(values_of<int32_t>(planar.select(1, 0)) == Ints{254, 254, 0, 0, 0, 0});
  CHECK_FAILS(invalid_argument, "options.color", yuv_to_rgb(planar, y, u, v, {.axes = {2, 0, 1}}));
}

TEST_CASE("Texels are compressed and decompressed") {
  const Context cpu("cpu");
  const Tensor texels(cpu, dtype_of<uint8_t>, {4, 6, 1}), blocks(cpu, dtype_of<uint8_t>, {1, 2, 8});
  const Tensor back(cpu, dtype_of<uint8_t>, {4, 6, 1});
  const uint32_t bc4 = parse_array_format("BC4_UNORM");
  fill(texels, 10);
  fill(texels.select(1, 1), 200);
  SECTION("at once") {
    compress(blocks, texels, bc4);
    decompress(back, blocks, bc4);
  }
  SECTION("in the background") {
    compress_async(blocks, texels, bc4, {.background = true}).wait();
    decompress_async(back, blocks, bc4, {.background = true}).wait();
  }
  CHECK(values_of<int32_t>(back[3]) == Ints{10, 200, 10, 10, 10, 10});
  CHECK_FAILS(invalid_argument, "is no array format", parse_array_format("BC8"));
}
