// The source of the video workloads: a batch of NV12 frames in BT.709 and limited range, with bilinear chroma.
#pragma once
#include "workloads.hpp"

#include <dlferry/video.h>

#include <array>

namespace dlf::tool {

class Frames {
public:
  static constexpr dlf_color color{.struct_size = sizeof(dlf_color), .matrix = DLF_COLOR_BT709};

  // RGB is [frames, height, width, 3] before the case's axes are applied.
  explicit Frames(const Case &one) {
    for (size_t axis = 0; axis < one.axes.size(); ++axis)
      rgb_[one.axes[axis]] = one.to.shape[axis];
  }

  // Of the uint8 tensor that holds them, in which each frame's rows of luma are followed by its rows of U and V.
  Shape stored() const { return {rgb_[0], rgb_[1] + half(1), 2 * half(2)}; }

  struct Plane {
    int64_t first;
    std::array<int64_t, 3> shape, strides;
  };
  // 0 is Y, 1 is U and 2 is V.
  Plane plane(int number) const {
    const int64_t pitch = 2 * half(2), frame = (rgb_[1] + half(1)) * pitch;
    if (number == 0)
      return {0, {rgb_[0], rgb_[1], rgb_[2]}, {frame, pitch, 1}};
    return {rgb_[1] * pitch + number - 1, {rgb_[0], half(1), half(2)}, {frame, pitch, 2}};
  }

  // One value of RGB by the standard's formula, given the code at each position of the stored tensor.
  template <class CodeAt> double value_at(const std::array<int64_t, 4> &index, CodeAt code_at) const {
    const auto [frame, y, x, channel] = index;
    const auto sample = [&](int number, int64_t row, int64_t column) {
      const auto [first, shape, strides] = plane(number);
      return static_cast<double>(code_at(first + index[0] * strides[0] +
                                         std::clamp<int64_t>(row, 0, shape[1] - 1) * strides[1] +
                                         std::min(column, shape[2] - 1) * strides[2]));
    };
    const auto chroma = [&](int number) {
      const auto across = [&](int64_t row) {
        return (sample(number, row, x / 2) + sample(number, row, (x + 1) / 2)) / 2;
      };
      return (0.75 * across(y / 2) + 0.25 * across(y / 2 + (y % 2 ? 1 : -1)) - 128) / 224;
    };
    constexpr double kr = 0.2126, kb = 0.0722;
    const double luma = (sample(0, y, x) - 16) / 219;
    const double red = luma + 2 * (1 - kr) * chroma(2), blue = luma + 2 * (1 - kb) * chroma(1);
    const std::array rgb{red, (luma - kr * red - kb * blue) / (1 - kr - kb), blue};
    return 255 * std::clamp(rgb[channel], 0.0, 1.0);
  }

private:
  int64_t half(size_t axis) const { return (rgb_[axis] + 1) / 2; }

  std::array<int64_t, 4> rgb_{};
};

} // namespace dlf::tool
