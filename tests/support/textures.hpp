// Pictures and calls for the tests of block compression and mipmaps.
#pragma once
#include "recorded/arrays.hpp"
#include "support/generator.hpp"

#include <dlferry/texture.h>

#include <cmath>

namespace suite {

// One of BC1 to BC7, as the record of the driver describes it.
struct Codec {
  std::string name;
  uint32_t number;
  int64_t channels, bytes;

  static Codec named(const std::string &name) {
    const recorded::Format &format = *std::ranges::find(recorded::formats(), name, &recorded::Format::name);
    return {name, format.number, std::stol(format.channels.front()), format.cell_bytes};
  }
  static std::vector<Codec> all() {
    std::vector<Codec> codecs;
    for (const recorded::Format &format : recorded::formats())
      if (format.block_edge == 4)
        codecs.push_back(named(format.name));
    return codecs;
  }

  bool is(const char *part) const { return name.find(part) != std::string::npos; }
  bool is_signed() const { return is("SNORM") || is("SF16"); }
  // For texels whose last axis is their channels.
  Shape blocks_for(Shape texels) const {
    texels.back() = bytes;
    for (int64_t &extent : std::span(texels).last(3).first(2))
      extent = (extent + 3) / 4;
    return texels;
  }

  // Into new dense blocks.
  Operand compress(const Operand &texels, Memory memory = Memory::pageable,
                   const dlf_options &options = default_options) const {
    Operand blocks(memory, dense(dtype("uint8"), blocks_for(texels.layout().shape)));
    must(dlf_compress(blocks.get(), texels.get(), number, &options, nullptr));
    return blocks;
  }
  Operand decompress(const Operand &blocks, const Layout &layout, Memory memory = Memory::pageable) const {
    Operand texels(memory, layout);
    must(dlf_decompress(texels.get(), blocks.get(), number, nullptr, nullptr));
    return texels;
  }
};

// Whole numbers from 0 to 255, for the shape [..., height, width, channels]: waves of colour, with a sharp edge and a
// little noise. Alpha is opaque on the left, and fades to clear on the right.
inline Values picture(const Shape &shape) {
  const int64_t channels = shape.back(), width = shape[shape.size() - 2];
  Generator random(1);
  Values values;
  for (int64_t i = 0; i < count_of(shape); i++) {
    const auto c = static_cast<double>(i % channels), x = static_cast<double>(i / channels % width);
    const int64_t row = i / channels / width;
    const auto y = static_cast<double>(row);
    const double wave = 90 + 50 * std::sin(x / 9 + c / 2) * std::cos(y / 11),
                 edge = 2 * x > 3 * y + 5 ? 70 + 15 * c : 0;
    const double value = c == 3 ? 700 - 20 * x - y : wave + edge + static_cast<double>(random.between(-2, 2));
    values.push_back(std::round(std::clamp(value, 0.0, 255.0)));
  }
  return values;
}

// The same picture as fractions, which float16 holds exactly: up to 1, and from 0, or from -1 if the format is signed.
inline Values fractions(const Shape &shape, bool is_signed) {
  Values values = picture(shape);
  for (long double &value : values)
    value = is_signed ? (value - 128) / 128 : value / 256;
  return values;
}

inline long double largest_difference(const Values &a, const Values &b) {
  long double largest = a.size() == b.size() ? 0 : INFINITY;
  for (size_t i = 0; i < std::min(a.size(), b.size()); i++)
    largest = std::isnan(a[i] - b[i]) ? INFINITY : std::max(largest, std::abs(a[i] - b[i]));
  return largest;
}

// IEC 61966-2-1.
inline long double srgb_to_linear(long double encoded) {
  return encoded <= 0.04045L ? encoded / 12.92L : std::pow((encoded + 0.055L) / 1.055L, 2.4L);
}

} // namespace suite
