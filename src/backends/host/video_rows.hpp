// The SIMD kernels of video, each of which works along one row. They give the bytes of the rules in convert/video.hpp.
#pragma once
#include "convert/video.hpp"

#include <array>
#include <cstddef>

namespace dlf::host {

// The most elements that a kernel takes at once. Floats and codes are working memory, in which it rounds counts up.
inline constexpr int64_t video_step = 16;

// A row of one component, in a tensor. It may have any alignment.
struct SampleRun {
  std::byte *first;
  int64_t stride; // in bytes
  int bytes;      // of the value that holds a sample
};

// What the pixels of one row are made of, less the codes of black and grey.
struct YuvRow {
  // One of these is NULL. The second is a tensor's own dense uint8 codes, if the pixels fill whole vectors.
  const float *luma;
  const std::byte *luma_bytes;
  // Rows of chroma, already with one value for each pixel. The pixels lie `weight` of the way to the second.
  std::array<const float *, 2> blue, red;
  float weight;
  // Instead, each value serves two pixels. Only `to_rgb_bytes` takes that, for 3 channels, with `luma_bytes`, no
  // weight, and an even number of pixels that fill at least two vectors.
  bool in_pairs;
};

// A dense row of each of R, G and B, with any alignment, and their factors.
struct PlanarRow {
  std::array<std::byte *, 3> channels;
  std::array<float, 3> scales{1, 1, 1}, biases{-0.0F, -0.0F, -0.0F};
};

// It writes just `count` pixels, and does not saturate.
using PlanarKernel = void (*)(const PlanarRow &out, const YuvRow &row, int64_t count, const Video &rule);

struct VideoKernels {
  int64_t lanes; // the pixels of a vector
  // out = a component's samples - zero
  void (*read_samples)(float *out, SampleRun run, int64_t count, int first_bit, uint32_t mask, float zero);
  // Gives each pixel its chroma. `in` also has the sample before its first, and the one after its last.
  void (*upsample)(float *out, const float *in, int64_t samples, Subsampling across);
  // NULL if the type has none. float32 always has one.
  PlanarKernel (*planar_kernel)(Type type);
  // Interleaved uint8, of 3 or 4 channels. It writes just `count` pixels.
  void (*to_rgb_bytes)(std::byte *out, int channels, const YuvRow &row, int64_t count, const Video &rule);

  // Brings values into the range of RGB.
  void (*clamp)(float *values, int64_t count);
  // out[i] = the weighted sum of rows[tap][i]
  void (*filter)(float *out, const float *const *rows, int64_t count, Subsampling::Taps taps);
  // out[i] = in[2 * i]; the two may be one.
  void (*halve)(float *out, const float *in, int64_t count);
  void (*to_codes)(uint32_t *out, const std::array<float *, 3> &rgb, int64_t count, const Video &rule, int component);
  void (*write_samples)(SampleRun run, const uint32_t *codes, int64_t count);
};

} // namespace dlf::host
