// Conversion between RGB and three planes.
#include "api/video.hpp"

#include "api/boundary.hpp"
#include "api/event.hpp"

using namespace dlf;

namespace {

dlf_color read_color(const dlf_color *given) {
  constexpr size_t first_size = 24;
  if (!given)
    invalid("options.color is missing; a frame needs one, since its matrix has no default");
  const dlf_color color = read_struct(given, first_size, "options.color");
  if (color.matrix == 0)
    invalid("the colour names no matrix; there is no default, since a guess would give wrong colours in silence");
  for (const auto &[value, last, name] :
       {std::tuple<uint32_t, uint32_t, const char *>{color.matrix, DLF_COLOR_BT2020, "matrix"},
        {color.range, DLF_RANGE_FULL, "range"},
        {color.chroma, DLF_CHROMA_NEAREST, "chroma"},
        {color.siting, DLF_SITING_TOP_LEFT, "siting"}})
    if (value > last)
      fail(Code::unsupported, "the colour's {} is {}, which this version does not know", name, value);
  return color;
}

View rgb_of(const dlf_tensor *tensor, bool written, const Options &options) {
  if (!written)
    return source_of(tensor, options);
  View view = destination_of(tensor, options), check = view;
  permute(check, options);
  return view;
}

std::optional<View> factor_of(const dlf_tensor *tensor, std::string_view name) {
  return tensor ? std::optional(source_of(tensor, {}, name)) : std::nullopt;
}

View *or_null(std::optional<View> &view) { return view ? &*view : nullptr; }

void convert(const dlf_tensor *rgb, const std::array<const dlf_tensor *, 3> &yuv, bool to_rgb, const dlf_options *given,
             dlf_event **done) {
  clear(done);
  const Options options = read_options(given, takes::color);
  VideoCall call(rgb, to_rgb, options);
  const auto plane = [&](size_t i, std::string_view name) {
    return to_rgb ? source_of(yuv[i], {}, name) : destination_of(yuv[i], options, name);
  };
  std::array planes{plane(0, "y"), plane(1, "u"), plane(2, "v")};
  const VideoSamples samples = samples_in(planes[0], planes[1], planes[2], call.rgb());
  for (View &view : planes) {
    const Dim single{1, 0}, *const own = view.dims.end() - 2;
    view.dims = SmallVector<Dim, 8>{view.ndim() == 3 ? view.dims[0] : single, own[0], own[1], single};
  }
  Transfer transfer;
  call.plan(transfer, planes, samples);
  const Ordering ordering = transfer.streams.ordering(options.run);
  std::move(transfer).run_once(options, ordering, done);
}

} // namespace

VideoCall::VideoCall(const dlf_tensor *rgb, bool to_rgb, const Options &options)
    : options_(options), color_(read_color(options.color)), tensor_(rgb_of(rgb, to_rgb, options)),
      scale_(factor_of(options.scale, "options.scale")), bias_(factor_of(options.bias, "options.bias")),
      side_(tensor_, to_rgb, options.axes, or_null(scale_), or_null(bias_)) {}

void VideoCall::plan(Transfer &transfer, std::span<View> planes, const VideoSamples &samples) {
  require_bits(color_, planes[0]);
  Request request(options_, transfer);
  for (View &plane : planes)
    side_.written ? request.add_streams(tensor_, plane) : request.add_streams(plane, tensor_);
  if (!tensor_.empty()) {
    for (View *factor : {or_null(scale_), or_null(bias_)})
      if (factor)
        side_.written ? request.add_operand(*factor, tensor_, planes[0])
                      : request.add_operand(*factor, planes[0], tensor_);
    const auto plane = [&](size_t i) { return i < planes.size() ? &planes[i] : nullptr; };
    if (side_.written)
      require_apart({&tensor_}, {plane(0), plane(1), plane(2), side_.scale, side_.bias});
    else
      require_apart({plane(0), plane(1), plane(2)}, {&tensor_, side_.scale, side_.bias});
    transfer.plan.transforms.push_back(plan_video(side_, planes, samples, color_, options_.saturate));
  }
  request.finish();
}

dlf_error *dlf_yuv_to_rgb(const dlf_tensor *dst, const dlf_tensor *y, const dlf_tensor *u, const dlf_tensor *v,
                          const dlf_options *options, dlf_event **done) {
  return guarded([&] { convert(dst, {y, u, v}, true, options, done); });
}

dlf_error *dlf_rgb_to_yuv(const dlf_tensor *y, const dlf_tensor *u, const dlf_tensor *v, const dlf_tensor *src,
                          const dlf_options *options, dlf_event **done) {
  return guarded([&] { convert(src, {y, u, v}, false, options, done); });
}
