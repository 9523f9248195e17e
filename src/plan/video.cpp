#include "plan/video.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "plan/pairing.hpp"

#include <bit>

namespace dlf {
namespace {

constexpr size_t channel_axis = 0, grid_axes = 3;
// A region starts on a multiple of this many columns, which suits every subsampling and the widest kernel.
constexpr int64_t column_grain = 8;

// ---- Checks ----

bool is_real(const View &view) {
  const Family family = format_of(view.element.type).family;
  return family != Family::complex && family != Family::opaque;
}

// The smallest factor that gives so many samples.
uint8_t factor_between(const View &luma, const View &chroma, size_t axis) {
  for (const uint8_t factor : {1, 2, 4})
    if (chroma.dims[axis].extent == (luma.dims[axis].extent + factor - 1) / factor)
      return factor;
  invalid("{} has the shape {}, and {} has {}; chroma must have luma's size, or half or a quarter of it, rounded up",
          chroma.name, chroma.shape_text(), luma.name, luma.shape_text());
}

// ---- The rule ----

void set_fields(Video &rule, const VideoSamples &samples, size_t planes, uint8_t first_bit) {
  using Fields = std::array<Video::Field, 4>;
  const auto in_channels = [&](uint8_t y, uint8_t u, uint8_t v) {
    return Fields{{{Video::y, y, first_bit}, {Video::y, u, first_bit}, {Video::y, v, first_bit}, {Video::y, 3, 0}}};
  };
  Fields fields{};
  switch (samples.order) {
  case VideoSamples::planes:
    fields = {{{Video::y, 0, first_bit}, {Video::u, 0, first_bit}, {Video::v, 0, first_bit}, {Video::y, 0, 0}}};
    if (planes == 2)
      fields[Video::red] = {Video::u, 1, first_bit};
    break;
  case VideoSamples::yuyv:
    fields = in_channels(0, 1, 3);
    break;
  case VideoSamples::vuya:
    fields = in_channels(2, 1, 0);
    break;
  case VideoSamples::uyva:
    fields = in_channels(1, 0, 2);
    break;
  case VideoSamples::uyva_word:
    fields = {{{Video::y, 0, 10}, {Video::y, 0, 0}, {Video::y, 0, 20}, {Video::y, 0, 30}}};
    break;
  }
  std::ranges::copy(fields, rule.fields);
  rule.has_alpha = samples.order == VideoSamples::vuya || samples.order == VideoSamples::uyva;
  rule.in_one_word = samples.order == VideoSamples::uyva_word;
}

// The standards define Y' = kr R' + kg G' + kb B', Cb = (B' - Y') / (2 - 2 kb) and Cr = (R' - Y') / (2 - 2 kr).
struct Matrices {
  Video::Weights to_rgb[3], to_yuv[3];
};

constexpr Matrices matrices_of(double kr, double kb, double luma_range, double chroma_range) {
  const double kg = 1 - kr - kb, blue = 2 - 2 * kb, red = 2 - 2 * kr;
  const double y = luma_range / Video::white, c = chroma_range / Video::white;
  const auto row = [](double first, double second, double third) {
    return Video::Weights{static_cast<float>(first), static_cast<float>(second), static_cast<float>(third)};
  };
  return {{row(1 / y, 0, red / c), row(1 / y, -blue * kb / kg / c, -red * kr / kg / c), row(1 / y, blue / c, 0)},
          {row(y * kr, y * kg, y * kb), row(-c * kr / blue, -c * kg / blue, c / 2),
           row(c / 2, -c * kg / red, -c * kb / red)}};
}

constexpr int least_bits = 8, most_bits = 16;
// By matrix, range and depth. The compiler works them out, so that the caller's rounding mode changes nothing.
constexpr auto all_matrices = [] {
  constexpr std::array<std::array<double, 2>, 3> red_and_blue{{{0.299, 0.114}, {0.2126, 0.0722}, {0.2627, 0.0593}}};
  std::array<std::array<std::array<Matrices, most_bits - least_bits + 1>, 2>, 3> all{};
  for (size_t matrix = 0; matrix < all.size(); matrix++)
    for (int extra = 0; extra <= most_bits - least_bits; extra++) {
      const auto [kr, kb] = red_and_blue[matrix];
      all[matrix][DLF_RANGE_LIMITED][extra] = matrices_of(kr, kb, 219 << extra, 224 << extra);
      all[matrix][DLF_RANGE_FULL][extra] = matrices_of(kr, kb, (256 << extra) - 1, (256 << extra) - 1);
    }
  return all;
}();

Video rule_of(bool to_rgb, std::span<const View> planes, const VideoSamples &samples, const dlf_color &color) {
  const int stored_bits = planes[0].element.bits;
  const int bits = samples.bits ? samples.bits : color.bits ? static_cast<int>(color.bits) : stored_bits;
  const auto subsampling = [&](uint8_t factor, bool centred) {
    return Subsampling{static_cast<uint8_t>(std::countr_zero(factor)), centred, color.chroma == DLF_CHROMA_NEAREST};
  };
  Video rule{.to_rgb = to_rgb,
             .across = subsampling(samples.across, color.siting == DLF_SITING_CENTER),
             .down = subsampling(samples.down, color.siting != DLF_SITING_TOP_LEFT),
             .top_code = (1U << bits) - 1,
             .black = static_cast<float>(color.range == DLF_RANGE_FULL ? 0 : 16 << (bits - least_bits)),
             .grey = static_cast<float>(128 << (bits - least_bits))};
  set_fields(rule, samples, planes.size(), static_cast<uint8_t>(samples.bits ? stored_bits - bits : 0));
  const Matrices &matrices = all_matrices[color.matrix - DLF_COLOR_BT601][color.range][bits - least_bits];
  std::ranges::copy(to_rgb ? matrices.to_rgb : matrices.to_yuv, rule.matrix);
  return rule;
}

// ---- Operands ----

// A view of [frames, rows, columns, values] with one element for each point.
Operand operand_of(const View &view, bool written) {
  Operand operand{
      .place = view.place, .element = view.element, .channels = view.dims[3], .written = written, .name = view.name};
  for (size_t i = grid_axes; i-- > 0;)
    operand.axes.push_back({view.dims[i].extent, view.dims[i].stride, 1, 1, 0});
  return operand;
}

// RGB or one of its factors.
Operand operand_of(const View *view, const RgbSide &rgb, int64_t Axis::*stride, const Video &rule) {
  if (!view)
    return {};
  const Axis &channels = rgb.nest[channel_axis];
  Operand operand{.place = view->place,
                  .element = view->element,
                  .channels = {rule.to_rgb ? channels.extent : 3, channels.*stride},
                  .written = rule.to_rgb && view == &rgb.tensor,
                  .name = view->name};
  const std::array margins{-rule.across.taps().first, -rule.down.taps().first, 0};
  for (size_t i = 0; i < grid_axes; i++) {
    const Axis axis = i + 1 < rgb.nest.size() ? rgb.nest[i + 1] : Axis{1, 0, 0, 0, 0};
    if (view != &rgb.tensor && axis.*stride == 0)
      operand.axes.push_back({1, 0, 1, axis.extent, 0});
    else
      operand.axes.push_back({axis.extent, axis.*stride, 1, 1, rule.to_rgb ? 0 : std::max(margins[i], 0)});
  }
  return operand;
}

Region region_of(const Operand &operand) {
  Region region;
  for (const Operand::Axis &axis : operand.axes)
    region.push_back({0, axis.extent});
  return region;
}

} // namespace

RgbSide::RgbSide(const View &tensor, bool written, std::span<const int32_t> axes, const View *scale, const View *bias)
    : tensor(tensor), scale(scale), bias(bias), written(written) {
  if (!is_real(tensor))
    fail(Code::unsupported, "{} is {}, but RGB needs a real type", tensor.name, dtype_name(tensor.dtype));
  const size_t rank = tensor.dims.size();
  for (size_t i = rank; i-- > 0;)
    nest.push_back({tensor.dims[i].extent, tensor.dims[i].stride, 0, 0, 0});
  for (const auto &[factor, stride] : {std::pair{scale, &Axis::scale}, {bias, &Axis::bias}}) {
    if (factor && (!is_real(*factor) || factor->dtype.lanes > 1))
      invalid("{} is {}; it must have a real type without lanes", factor->name, dtype_name(factor->dtype));
    if (factor)
      broadcast(nest, stride, *factor, {});
  }
  const Nest permuted = nest;
  for (size_t i = 0; written && i < axes.size(); i++)
    nest[rank - 1 - axes[i]] = permuted[rank - 1 - i];
}

void RgbSide::require_image(bool has_frames) const {
  if (nest.size() != grid_axes + has_frames || (nest[channel_axis].extent != 3 && nest[channel_axis].extent != 4))
    invalid("{} has the shape {}, but this RGB is [{}height, width, 3 or 4]; options.axes can state another order",
            tensor.name, tensor.shape_text(), has_frames ? "frames, " : "");
}

VideoSamples samples_in(const View &y, const View &u, const View &v, const RgbSide &rgb) {
  for (const View *plane : {&y, &u, &v}) {
    if (plane->dtype != dtype_of(Type::uint8) && plane->dtype != dtype_of(Type::uint16))
      invalid("{} is {}, but planes are uint8 or uint16", plane->name, dtype_name(plane->dtype));
    if (plane->dtype != y.dtype)
      invalid("{} is {}, but y is {}; the planes must have one type", plane->name, dtype_name(plane->dtype),
              dtype_name(y.dtype));
    if (plane->ndim() != 2 && plane->ndim() != 3)
      invalid("{} has the shape {}, but a plane is [height, width], or [frames, height, width]", plane->name,
              plane->shape_text());
    if (plane->ndim() != y.ndim() || (y.ndim() == 3 && plane->dims[0].extent != y.dims[0].extent))
      invalid("{} has the shape {}, and y has {}; the planes must have the same frames", plane->name,
              plane->shape_text(), y.shape_text());
  }
  if (!std::ranges::equal(u.dims, v.dims, {}, &Dim::extent, &Dim::extent))
    invalid("u has the shape {}, and v has {}; they must be equal", u.shape_text(), v.shape_text());
  const size_t rank = y.ndim();
  const VideoSamples samples{.across = factor_between(y, u, rank - 1), .down = factor_between(y, u, rank - 2)};
  rgb.require_image(rank == 3);
  for (size_t i = 0; i < rank; i++)
    if (rgb.nest[rank - i].extent != y.dims[i].extent)
      invalid("{} has the shape {}, but RGB has the shape of y, {}, and then 3 or 4 channels", rgb.tensor.name,
              rgb.tensor.shape_text(), y.shape_text());
  return samples;
}

void require_bits(const dlf_color &color, const View &plane) {
  if (color.bits != 0 && (color.bits < least_bits || color.bits > most_bits))
    invalid("the colour has {} bits; a sample has {} to {}", color.bits, least_bits, most_bits);
  if (color.bits > plane.element.bits)
    invalid("the colour has {} bits, but {} is {}", color.bits, plane.name, dtype_name(plane.dtype));
}

Transform plan_video(const RgbSide &rgb, std::span<const View> planes, const VideoSamples &samples,
                     const dlf_color &color, bool saturate) {
  Video rule = rule_of(rgb.written, planes, samples, color);
  rule.saturate = saturate;
  std::vector<Operand> operands(Video::operand_count);
  operands[Video::rgb] = operand_of(&rgb.tensor, rgb, &Axis::dst, rule);
  operands[Video::scale] = operand_of(rgb.scale, rgb, &Axis::scale, rule);
  operands[Video::bias] = operand_of(rgb.bias, rgb, &Axis::bias, rule);
  for (size_t i = 0; i < planes.size(); i++) {
    Operand &plane = operands[Video::y + i] = operand_of(planes[i], !rule.to_rgb);
    if (Video::y + i < rule.fields[Video::blue].operand) // it holds only luma
      continue;
    for (size_t axis = 0; const Subsampling &along : {rule.across, rule.down}) {
      plane.axes[axis].over = along.factor();
      plane.axes[axis++].margin = rule.to_rgb && along.shift > 0 && !along.nearest;
    }
  }
  return {.rule = rule,
          .region = region_of(operands[Video::rgb]),
          .grains = {column_grain, rule.down.factor(), 1},
          .operands = std::move(operands),
          .home = Video::rgb};
}

Transform plan_packing(const View &words, const View &texels) {
  std::vector operands{operand_of(words, true), operand_of(texels, false)};
  return {.rule = Packing{},
          .region = region_of(operands[Packing::words]),
          .grains = {1, 1, 1},
          .operands = std::move(operands),
          .home = Packing::texels};
}

SampleStrides strides_of(const Video &rule, const Transform &transform, int component) {
  const Video::Field &field = rule.fields[component];
  const Operand &operand = transform.operands[field.operand];
  // A column of Y, U, Y and V has a luma sample in every other value.
  const bool two_in_a_column = component == Video::luma && operand.axes[0].over == 2;
  return {field.channel * operand.channels.stride,
          two_in_a_column ? 2 * operand.channels.stride : operand.axes[0].stride, operand.axes[1].stride,
          operand.axes[2].stride};
}

} // namespace dlf
