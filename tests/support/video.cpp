#include "support/video.hpp"

#include <algorithm>
#include <cmath>

namespace suite {
namespace {

struct Standard {
  explicit Standard(const Coding &coding) {
    const uint32_t matrix = coding.color.matrix;
    kr = matrix == DLF_COLOR_BT601 ? 0.299 : matrix == DLF_COLOR_BT709 ? 0.2126 : 0.2627;
    kb = matrix == DLF_COLOR_BT601 ? 0.114 : matrix == DLF_COLOR_BT709 ? 0.0722 : 0.0593;
    const double step = std::ldexp(1.0, coding.bits - 8);
    const bool full = coding.color.range == DLF_RANGE_FULL;
    top = 256 * step - 1;
    black = full ? 0 : 16 * step;
    grey = 128 * step;
    luma_range = full ? top : 219 * step;
    chroma_range = full ? top : 224 * step;
  }

  double kr, kb, top, black, grey, luma_range, chroma_range;
};

using Weights = std::vector<std::pair<int64_t, double>>;

// One axis. Pixel i lies at i, and sample j at j * factor + offset.
struct Line {
  Line(int64_t pixels, int64_t factor, bool centred, bool nearest)
      : pixels(pixels), factor(factor), samples((pixels + factor - 1) / factor),
        offset(centred ? static_cast<double>(factor - 1) / 2 : 0), nearest(nearest) {}

  Weights samples_of(int64_t pixel) const {
    if (nearest)
      return {{pixel / factor, 1}};
    const double at = std::clamp((static_cast<double>(pixel) - offset) / static_cast<double>(factor), 0.0,
                                 static_cast<double>(samples - 1));
    const double part = at - std::floor(at);
    return {{std::lround(std::floor(at)), 1 - part}, {std::lround(std::ceil(at)), part}};
  }

  // Each pixel counts by how much of it lies in a span of `factor` around the sample.
  Weights pixels_of(int64_t sample) const {
    const double at = static_cast<double>(sample * factor) + offset, span = static_cast<double>(factor);
    if (nearest)
      return {{std::min(static_cast<int64_t>(at), pixels - 1), 1}};
    Weights weights;
    for (int64_t pixel = (sample - 1) * factor; pixel < (sample + 2) * factor; pixel++)
      if (const double part = std::min(1.0, (span + 1) / 2 - std::abs(static_cast<double>(pixel) - at)); part > 0)
        weights.emplace_back(std::clamp<int64_t>(pixel, 0, pixels - 1), part / span);
    return weights;
  }

  int64_t pixels, factor, samples;
  double offset;
  bool nearest;
};

std::array<Line, 2> lines_of(const Coding &coding, const Shape &pixels) {
  const bool nearest = coding.color.chroma == DLF_CHROMA_NEAREST;
  return {Line(pixels[pixels.size() - 2], coding.down, coding.color.siting != DLF_SITING_TOP_LEFT, nearest),
          Line(pixels.back(), coding.across, coding.color.siting == DLF_SITING_CENTER, nearest)};
}

template <class ValueAt> double mix(const Weights &rows, const Weights &columns, ValueAt value_at) {
  double sum = 0;
  for (const auto &[row, row_weight] : rows)
    for (const auto &[column, column_weight] : columns)
      sum += row_weight * column_weight * static_cast<double>(value_at(row, column));
  return sum;
}

DLDataType sample_type(const Coding &coding) { return dtype(coding.bits > 8 ? "uint16" : "uint8"); }

} // namespace

Shape Coding::chroma_shape(Shape pixels) const {
  const auto [rows, columns] = lines_of(*this, pixels);
  pixels[pixels.size() - 2] = rows.samples;
  pixels.back() = columns.samples;
  return pixels;
}

Values Coding::rgb_of(const Shape &pixels, const PlaneValues &codes, int64_t channels) const {
  const Standard standard(*this);
  const auto [rows, columns] = lines_of(*this, pixels);
  Values rgb;
  for (int64_t i = 0; i < count_of(pixels); i++) {
    const int64_t line = i / columns.pixels, first_row = line / rows.pixels * rows.samples;
    const auto chroma = [&](const Values &plane) {
      const double code = mix(rows.samples_of(line % rows.pixels), columns.samples_of(i % columns.pixels),
                              [&](int64_t y, int64_t x) { return plane.at((first_row + y) * columns.samples + x); });
      return (code - standard.grey) / standard.chroma_range;
    };
    const double luma = (static_cast<double>(codes[0].at(i)) - standard.black) / standard.luma_range;
    const double blue = luma + 2 * (1 - standard.kb) * chroma(codes[1]);
    const double red = luma + 2 * (1 - standard.kr) * chroma(codes[2]);
    const double green = (luma - standard.kr * red - standard.kb * blue) / (1 - standard.kr - standard.kb);
    const std::array values{red, green, blue, 1.0};
    for (int64_t channel = 0; channel < channels; channel++)
      rgb.push_back(255 * std::clamp(values[channel], 0.0, 1.0));
  }
  return rgb;
}

PlaneValues Coding::codes_of(const Shape &pixels, const Values &rgb, int64_t channels) const {
  const Standard standard(*this);
  const auto [rows, columns] = lines_of(*this, pixels);
  const auto light = [&](int64_t pixel, int channel) {
    const auto value = static_cast<double>(rgb.at(pixel * channels + channel));
    return std::isnan(value) ? 0 : std::clamp(value / 255, 0.0, 1.0);
  };
  const auto luma = [&](int64_t pixel) {
    return standard.kr * light(pixel, 0) + (1 - standard.kr - standard.kb) * light(pixel, 1) +
           standard.kb * light(pixel, 2);
  };
  PlaneValues codes;
  for (int64_t i = 0; i < count_of(pixels); i++)
    codes[0].push_back(standard.black + standard.luma_range * luma(i));
  for (int64_t i = 0; i < count_of(chroma_shape(pixels)); i++) {
    const int64_t line = i / columns.samples, first_row = line / rows.samples * rows.pixels;
    for (const auto &[plane, channel, k] : {std::tuple{1, 2, standard.kb}, {2, 0, standard.kr}}) {
      const double difference =
          mix(rows.pixels_of(line % rows.samples), columns.pixels_of(i % columns.samples), [&](int64_t y, int64_t x) {
            const int64_t pixel = (first_row + y) * columns.pixels + x;
            return light(pixel, channel) - luma(pixel);
          });
      codes[plane].push_back(
          std::min(standard.grey + standard.chroma_range * difference / (2 * (1 - k)), standard.top));
    }
  }
  return codes;
}

std::ostream &operator<<(std::ostream &stream, const Coding &coding) {
  const dlf_color &color = coding.color;
  return stream << "matrix " << color.matrix << ", range " << color.range << ", chroma " << color.chroma << ", siting "
                << color.siting << ", " << coding.bits << " bits, " << coding.across << 'x' << coding.down;
}

Planes Planes::separate(Memory memory, const Coding &coding, const Shape &pixels) {
  const Layout chroma = dense(sample_type(coding), coding.chroma_shape(pixels));
  return {{memory, dense(sample_type(coding), pixels)}, {memory, chroma}, {memory, chroma}};
}

Planes Planes::semi_planar(Memory memory, const Coding &coding, const Shape &pixels) {
  const Shape chroma = coding.chroma_shape(pixels);
  const Operand all(memory, dense(sample_type(coding), {count_of(pixels) + 2 * count_of(chroma)}));
  const auto part = [&](int64_t first, const Shape &shape, int64_t step) {
    Layout layout = all.layout();
    layout.shape = shape;
    layout.strides = {shape[1] * step, step};
    layout.origin += first * layout.dtype.bits / 8;
    return all.view(layout);
  };
  return {part(0, pixels, 1), part(count_of(pixels), chroma, 2), part(count_of(pixels) + 1, chroma, 2)};
}

void Planes::set_values(const PlaneValues &values) const {
  y.set_values(values[0]);
  u.set_values(values[1]);
  v.set_values(values[2]);
}

double largest_difference(const Values &one, const Values &other) {
  double largest = one.size() == other.size() ? 0 : INFINITY;
  for (size_t i = 0; i < std::min(one.size(), other.size()); i++) {
    const auto difference = static_cast<double>(std::abs(one[i] - other[i]));
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

double largest_difference(const PlaneValues &one, const PlaneValues &other) {
  return std::max({largest_difference(one[0], other[0]), largest_difference(one[1], other[1]),
                   largest_difference(one[2], other[2])});
}

} // namespace suite
