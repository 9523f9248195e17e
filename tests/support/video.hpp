// Frames for tests, and the formulas of BT.601, BT.709 and BT.2020 in float64. They share nothing with the library.
#pragma once
#include "support/operand.hpp"

#include <dlferry/video.h>

#include <array>

namespace suite {

// Y, U and V, each in row-major order.
using PlaneValues = std::array<Values, 3>;

struct Coding {
  dlf_color color{sizeof color, DLF_COLOR_BT709};
  int bits = 8;
  int64_t across = 2, down = 2; // the pixels that share one U and V

  // `pixels` is [height, width], or [frames, height, width].
  Shape chroma_shape(Shape pixels) const;
  // Neither rounds. RGB is in row-major order, and runs from 0 to 255.
  Values rgb_of(const Shape &pixels, const PlaneValues &codes, int64_t channels = 3) const;
  PlaneValues codes_of(const Shape &pixels, const Values &rgb, int64_t channels = 3) const;
  // Refers to `color`.
  dlf_options options() const { return {.struct_size = sizeof(dlf_options), .color = &color}; }
};
std::ostream &operator<<(std::ostream &stream, const Coding &coding);

struct Planes {
  Operand y, u, v;

  // Three dense tensors.
  static Planes separate(Memory memory, const Coding &coding, const Shape &pixels);
  // One buffer, as in NV12, for an even [height, width].
  static Planes semi_planar(Memory memory, const Coding &coding, const Shape &pixels);

  PlaneValues values() const { return {y.values(), u.values(), v.values()}; }
  void set_values(const PlaneValues &values) const;
  dlf_error *to_rgb(const Operand &dst, const dlf_options &options, dlf_event **done = nullptr) const {
    return dlf_yuv_to_rgb(dst.get(), y.get(), u.get(), v.get(), &options, done);
  }
  dlf_error *from_rgb(const Operand &src, const dlf_options &options, dlf_event **done = nullptr) const {
    return dlf_rgb_to_yuv(y.get(), u.get(), v.get(), src.get(), &options, done);
  }
};

// Infinity if the sizes differ, or either has a NaN.
double largest_difference(const Values &one, const Values &other);
double largest_difference(const PlaneValues &one, const PlaneValues &other);

// How far a result may be from the formula: float32's own error, and for an integer half a code more.
inline constexpr double float_tolerance = 0.001, code_tolerance = 0.52;

} // namespace suite
