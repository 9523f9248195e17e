#include "video.hpp"

#include "request.hpp"

namespace dlf::python {
namespace {

using namespace nb::literals;

// In the order of their numbers in video.h.
constexpr std::array matrices{"bt601", "bt709", "bt2020"}, sitings{"left", "center", "top_left"};
constexpr std::array ranges{"limited", "full"}, chroma_filters{"bilinear", "nearest"};

dlf_color take_required_color(const nb::kwargs &keywords) {
  const std::optional<dlf_color> color = take_color(keywords);
  if (!color)
    nb::raise_type_error("color must be given, as 'bt601', 'bt709' or 'bt2020': a guess would give wrong colours");
  return *color;
}

nb::object yuv_to_rgb(nb::handle dst, nb::handle y, nb::handle u, nb::handle v, bool non_blocking, bool background,
                      const nb::kwargs &keywords) {
  const dlf_color color = take_required_color(keywords);
  Request request(keywords, mode_of(non_blocking, background));
  const dlf_tensor *rgb = request.destination(dst, "dst");
  const std::array planes{request.source(y, "y"), request.source(u, "u"), request.source(v, "v")};
  dlf_options &options = request.options(planes[0]->dl_tensor.ndim + 1);
  options.color = &color;
  request.check(
      without_gil([&] { return dlf_yuv_to_rgb(rgb, planes[0], planes[1], planes[2], &options, request.done()); }));
  return request.finish();
}

nb::object rgb_to_yuv(nb::handle y, nb::handle u, nb::handle v, nb::handle src, bool non_blocking, bool background,
                      const nb::kwargs &keywords) {
  const dlf_color color = take_required_color(keywords);
  Request request(keywords, mode_of(non_blocking, background));
  const std::array planes{request.destination(y, "y"), request.destination(u, "u"), request.destination(v, "v")};
  const dlf_tensor *rgb = request.source(src, "src");
  dlf_options &options = request.options(rgb->dl_tensor.ndim);
  options.color = &color;
  request.check(
      without_gil([&] { return dlf_rgb_to_yuv(planes[0], planes[1], planes[2], rgb, &options, request.done()); }));
  return request.finish();
}

} // namespace

std::optional<dlf_color> take_color(const nb::kwargs &keywords) {
  if (keywords.empty())
    return std::nullopt;
  const auto take = [&](const char *keyword) { return keywords.attr("pop")(keyword, nb::none()); };
  const nb::object matrix = take("color");
  const auto take_detail = [&](const char *keyword) {
    nb::object value = take(keyword);
    if (matrix.is_none() && !value.is_none())
      invalid("{} needs color, which is 'bt601', 'bt709' or 'bt2020'", keyword);
    return value;
  };
  const auto take_choice = [&](const char *keyword, std::span<const char *const> names) {
    const nb::object value = take_detail(keyword);
    return value.is_none() ? 0 : choice_of(value, keyword, names);
  };
  dlf_color color{.struct_size = sizeof(color),
                  .range = take_choice("range", ranges),
                  .chroma = take_choice("chroma", chroma_filters),
                  .siting = take_choice("siting", sitings)};
  if (const nb::object bits = take_detail("bits"); !bits.is_none())
    color.bits = integer_of(bits, "bits", 8, 16);
  if (matrix.is_none())
    return std::nullopt;
  color.matrix = DLF_COLOR_BT601 + choice_of(matrix, "color", matrices);
  return color;
}

void bind_video(nb::module_ &module) {
  module.def("yuv_to_rgb", yuv_to_rgb, "dst"_a.none(), "y"_a.none(), "u"_a.none(), "v"_a.none(), nb::kw_only(),
             "non_blocking"_a = false, "background"_a = false, "options"_a,
             R"(Converts three planes, with any strides, to RGB from 0 to 255 in `dst`, with the options of copy().

`y` is [height, width], and `u` and `v` may be subsampled. `axes` permutes [height, width, channels]. All four may have
one more axis in front.

color: 'bt601', 'bt709' or 'bt2020'. It must be given.
range: 'limited' (the default) or 'full'.
chroma: 'bilinear' (the default) or 'nearest'.
siting: where chroma samples lie: 'left' (the default, as in H.264), 'center' (JPEG) or 'top_left'.
bits: the depth of uint16 planes that keep their samples in the low bits, as yuv420p10 does.)");
  module.def("rgb_to_yuv", rgb_to_yuv, "y"_a.none(), "u"_a.none(), "v"_a.none(), "src"_a.none(), nb::kw_only(),
             "non_blocking"_a = false, "background"_a = false, "options"_a,
             "Converts RGB from 0 to 255 into three planes, with the options of yuv_to_rgb(). `color` must be given.");
}

} // namespace dlf::python
