// Checked tensors in, the transform of a video frame out. These throw where the tensors do not fit each other.
#pragma once
#include "core/array_format.hpp"
#include "plan/transform.hpp"

#include <dlferry/video.h>

namespace dlf {

// The side of a call that holds RGB.
struct RgbSide {
  // `tensor` has the axes of the result, against which the factors broadcast. Those of a written one are a permutation,
  // `axes`, of RGB's own. Either factor may be NULL.
  RgbSide(const View &tensor, bool written, std::span<const int32_t> axes, const View *scale, const View *bias);

  // Throws unless it has 3 or 4 channels, a width and a height, and frames just if `has_frames`.
  void require_image(bool has_frames) const;

  const View &tensor, *scale, *bias;
  bool written;
  // Channels, x, y and frames, as far as the tensor has them. Its own strides are those of the destination.
  Nest nest;
};

// How three tensors hold Y, U and V.
VideoSamples samples_in(const View &y, const View &u, const View &v, const RgbSide &rgb);

// Each plane is [frames, rows, columns, values], and for the order `yuyv` a column is two pixels. `color` is valid, and
// no tensor is empty.
Transform plan_video(const RgbSide &rgb, std::span<const View> planes, const VideoSamples &samples,
                     const dlf_color &color, bool saturate);
// Throws unless `color.bits` suits such planes.
void require_bits(const dlf_color &color, const View &plane);

// Both are [depth, height, width, values].
Transform plan_packing(const View &words, const View &texels);

// Where a kernel finds the samples of one component, in elements of their operand.
struct SampleStrides {
  int64_t first, x, y, frame;
};
SampleStrides strides_of(const Video &rule, const Transform &transform, int component);

} // namespace dlf
