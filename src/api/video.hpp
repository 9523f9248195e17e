// What the calls of video.h share with those of arrays.
#pragma once
#include "api/request.hpp"
#include "backends/cuda/array.hpp"
#include "plan/video.hpp"

namespace dlf {

// One conversion between RGB and planes. The options and the tensor outlive it.
class VideoCall {
public:
  VideoCall(const dlf_tensor *rgb, bool to_rgb, const Options &options);
  VideoCall(const VideoCall &) = delete;
  VideoCall &operator=(const VideoCall &) = delete;
  ~VideoCall() = default;

  const dlf_color &color() const { return color_; }
  const RgbSide &rgb() const { return side_; }
  // The planes are as for plan_video.
  void plan(Transfer &transfer, std::span<View> planes, const VideoSamples &samples);

private:
  const Options &options_;
  dlf_color color_;
  View tensor_;
  std::optional<View> scale_, bias_;
  RgbSide side_;
};

// Reads or writes a box of a video array as RGB, for options that have a colour. `origin` may be NULL.
void transfer_rgb(const std::shared_ptr<cuda::Array> &array, const uint64_t *origin, const dlf_tensor *tensor,
                  Direction direction, const Options &options, dlf_event **done);

// Whether a write of this tensor packs floats into the words of UNORM_INT_101010_2, and then that write.
bool packs_texels(const ArrayDesc &array, const View &tensor);
void add_packing(Request &request, Plan &plan, cuda::Array &array, std::span<const uint64_t, 3> origin, View texels);

} // namespace dlf
