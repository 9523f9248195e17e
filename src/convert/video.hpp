// The rules of video, for the host and the GPU alike. docs/video.md states them for users.
//
// All arithmetic is in float32. Chroma weights are multiples of 1/8, so interpolating is exact, and the other steps are
// fused multiply-adds in the order written here. A faster kernel must keep that order to give the same bytes.
#pragma once
#include "convert/rules.hpp"

namespace dlf {

// How chroma is subsampled along one axis. With a factor of 2, its samples (o) lie among the pixels (x) like this:
//
//   cosited   x   x   x   x      centred   x   x   x   x
//             o       o                      o       o
struct Subsampling {
  uint8_t shift; // the factor is 1 << shift, and at most 4
  bool centred, nearest;

  bool operator==(const Subsampling &) const = default;

  DLF_PORTABLE int factor() const { return 1 << shift; }
  DLF_PORTABLE int64_t samples_for(int64_t pixels) const { return (pixels + factor() - 1) >> shift; }
  // Beyond an edge, the last sample or pixel is repeated.
  static DLF_PORTABLE int64_t within(int64_t at, int64_t count) { return at < 0 ? 0 : at < count ? at : count - 1; }

  // A pixel's chroma lies `weight` of the way from the sample `first`, which may be -1, to the next.
  struct Between {
    int64_t first;
    float weight;
  };
  DLF_PORTABLE Between samples_around(int64_t pixel) const {
    if (nearest)
      return {pixel >> shift, 0};
    const int64_t eighths = (2 * pixel - (centred ? factor() - 1 : 0)) * (4 >> shift);
    return {eighths >> 3, static_cast<float>(eighths & 7) / 8};
  }

  // A sample is the mean of the `factor` pixels around it. For a cosited one, that span cuts a pixel in half at each
  // end, so a factor of 2 gives the weights 1/4, 1/2 and 1/4.
  struct Taps {
    int first, count; // `first` counts from the first pixel that shares the sample
    float inner, outer;

    DLF_PORTABLE float weight(int tap) const { return tap == 0 || tap == count - 1 ? outer : inner; }
  };
  DLF_PORTABLE Taps taps() const {
    const float share = static_cast<float>(4 >> shift) / 4;
    if (nearest || shift == 0)
      return {centred ? (factor() - 1) / 2 : 0, 1, 1, 1};
    return centred ? Taps{0, factor(), share, share} : Taps{-factor() / 2, factor() + 1, share, share / 2};
  }
};

// Conversion between RGB and Y'CbCr, as the rule of a Transform. Its grid is the pixels: x, y and the frame.
struct Video {
  // Where planes hold several components, as the second of NV12 does, `v` or also `u` is absent.
  enum OperandNumber : uint8_t { rgb, y, u, v, scale, bias, operand_count };
  enum Component : uint8_t { luma, blue, red, alpha };

  // Where one component's samples are stored.
  struct Field {
    uint8_t operand, channel, first_bit;

    bool operator==(const Field &) const = default;
  };
  // What Y, U and V are multiplied by to give one channel of RGB, or the other way round.
  struct Weights {
    float first, second, third;

    bool operator==(const Weights &) const = default;
  };

  static constexpr float white = 255;

  bool to_rgb, saturate;
  Subsampling across, down;
  Field fields[4];
  bool has_alpha;    // a packed format's fourth value, which is written as opaque
  bool in_one_word;  // all four fields, alpha included, as in Y410
  uint32_t top_code; // of a sample, and so also its mask
  float black, grey; // the codes of no light, and of no colour
  Weights matrix[3];

  bool operator==(const Video &) const = default;

  const char *name() const { return to_rgb ? "YUV to RGB" : "RGB to YUV"; }

  struct Color {
    float values[3];
  };

  // NaN becomes 0.
  static DLF_PORTABLE float clamped(float value, float highest) {
    return value > 0 ? (value < highest ? value : highest) : 0;
  }

  // The arguments are codes, less `black` or `grey`. Red does not depend on U, nor blue on V.
  DLF_PORTABLE Color rgb_of(float light, float cb, float cr) const {
    const float gain = matrix[0].first;
    return {{clamped(fmaf(light, gain, cr * matrix[0].third), white),
             clamped(fmaf(light, gain, fmaf(cb, matrix[1].second, cr * matrix[1].third)), white),
             clamped(fmaf(light, gain, cb * matrix[2].second), white)}};
  }

  // Of a colour that has been clamped. The code is shifted into its field.
  DLF_PORTABLE uint32_t code_of(int component, const Color &color) const {
    const Weights &row = matrix[component];
    const float value =
        fmaf(color.values[0], row.first,
             fmaf(color.values[1], row.second, fmaf(color.values[2], row.third, component == luma ? black : grey)));
    return static_cast<uint32_t>(rintf(clamped(value, static_cast<float>(top_code)))) << fields[component].first_bit;
  }

  DLF_PORTABLE uint32_t opaque() const { return top_code << fields[alpha].first_bit; }
};

} // namespace dlf
