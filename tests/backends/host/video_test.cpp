// The API's tests hold the best instruction set to the formulas, and to the GPU's bytes. This holds the others to it.
#include "backends/host/simd.hpp"
#include "backends/host/video.hpp"
#include "plan/video.hpp"

#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>

#include <random>

using namespace dlf;

namespace {

using Bytes = std::vector<uint8_t>;

// Its last axis of rows has `step` elements to a column. The bytes are noise, and end with the last element.
View noisy(Bytes &bytes, DLDataType dtype, std::array<int64_t, 4> shape, int64_t step, std::mt19937 &random) {
  std::array<int64_t, 4> strides{0, shape[2] * step, step, 1};
  bytes.resize(((shape[1] * shape[2] - 1) * step + shape[3]) * dtype.bits / 8);
  std::ranges::generate(bytes, [&] { return static_cast<uint8_t>(random()); });
  return {DLTensor{bytes.data(), {kDLCPU, 0}, 4, dtype, shape.data(), strides.data(), 0}, 0, "tensor"};
}

// Makes the case that `seed` names, and returns the bytes of all its tensors.
std::array<Bytes, 4> convert(const host::Simd &simd, uint32_t seed) {
  std::mt19937 random(seed);
  const auto below = [&](uint32_t count) { return static_cast<uint32_t>(random() % count); };
  const dlf_color color{sizeof color, 1 + below(3), below(2), below(2), below(3), 0};
  const bool deep = below(2);
  const VideoSamples samples{VideoSamples::planes, static_cast<uint8_t>(1 << below(3)),
                             static_cast<uint8_t>(1 << below(3)), static_cast<uint8_t>(deep && below(2) ? 10 : 0)};
  const int64_t height = 1 + below(6), width = 1 + below(80), channels = 3 + below(2);

  std::array<Bytes, 4> bytes;
  std::vector<View> planes;
  for (size_t i = 0; i < 3; i++) {
    const int64_t across = i ? samples.across : 1, down = i ? samples.down : 1;
    planes.push_back(noisy(bytes[i], {kDLUInt, static_cast<uint8_t>(deep ? 16 : 8), 1},
                           {1, (height + down - 1) / down, (width + across - 1) / across, 1}, 1 + below(4), random));
  }
  const DLDataType type = std::array<DLDataType, 3>{{{kDLUInt, 8, 1}, {kDLFloat, 16, 1}, {kDLFloat, 32, 1}}}[below(3)];
  View rgb = noisy(bytes[3], type, {1, height, width, channels}, channels, random);
  if (below(2)) // planar
    rgb.dims = {{1, 0}, {height, width}, {width, 1}, {channels, height * width}};
  const Transform transform = plan_video({rgb, below(2) == 0, {}, nullptr, nullptr}, planes, samples, color, false);
  host::run_video(*simd.video, std::get<Video>(transform.rule), transform, 1);
  return bytes;
}

} // namespace

TEST_CASE("every instruction set converts video to the same bytes") {
  const std::span<const host::Simd> sets = host::supported_simd();
  if (sets.size() == 1)
    SKIP("this processor has one instruction set");
  for (const host::Simd &simd : sets.first(sets.size() - 1))
    for (uint32_t round = 0; round < 4000; round++) {
      const uint32_t seed = Catch::getSeed() + round;
      CAPTURE(simd.name, seed);
      REQUIRE((convert(simd, seed) == convert(sets.back(), seed)));
    }
}
