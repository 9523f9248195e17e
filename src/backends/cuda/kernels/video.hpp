// The kernels of video, and the one that packs UNORM_INT_101010_2. Coordinates are those of the whole frame.
#pragma once
#include "backends/cuda/kernels/access.hpp"
#include "backends/cuda/kernels/encode.hpp"
#include "backends/cuda/kernels/loops.hpp"
#include "convert/packing.hpp"
#include "convert/video.hpp"

namespace dlf::cuda {

struct Pixel {
  int64_t x, y, frame;
};

// RGB, a factor, or the samples of one component. The offset of the first and the strides count elements.
struct Strided {
  Access access;
  int64_t first, x, y, frame, channel;

  DLF_DEVICE int64_t offset(const Pixel &at, int number = 0) const {
    return first + at.x * x + at.y * y + at.frame * frame + number * channel;
  }
};

struct alignas(16) VideoParameter {
  Strided rgb, scale, bias, components[4];
  Video rule;
  Cast cast; // for the wide kernel
  int64_t width, height;
  // Each thread has one item, of `item_width` by `item_height` pixels.
  Pixel corner;
  Divisor columns, rows;
  uint32_t count, item_width, item_height;
  int channels, start_bit;
  alignas(16) std::byte payload[5 * (most_carried_bytes + sizeof(uint64_t))];

  // Returns false for a thread that has no item.
  DLF_DEVICE bool find_item(Thread thread, Pixel &at) const {
    uint32_t number = thread.block * block_threads + thread.index;
    const bool exists = number < count;
    const uint32_t column = columns.split(number), row = rows.split(number);
    at = {corner.x + int64_t{column} * item_width, corner.y + int64_t{row} * item_height, corner.frame + number};
    return exists;
  }

  // A stored value as a code, less that of black or grey.
  DLF_DEVICE float level(int component, uint32_t stored) const {
    const uint32_t code = stored >> rule.fields[component].first_bit & rule.top_code;
    return static_cast<float>(code) - (component == Video::luma ? rule.black : rule.grey);
  }

  DLF_DEVICE float scale_at(const Pixel &at, int channel) const {
    return scale.access.value(this, scale.offset(at, channel), 1);
  }
  DLF_DEVICE float bias_at(const Pixel &at, int channel) const {
    return bias.access.value(this, bias.offset(at, channel), -0.0F);
  }
};

struct VideoKernel {
  using Parameter = VideoParameter;
  using Shared = NoShared;
  static constexpr int phases = 1, least_blocks_per_sm = 4;

  static DLF_DEVICE float blend(float from, float to, float weight) { return fmaf(to - from, weight, from); }
};

// One pixel a thread, for any operands.
struct ToRgbPixels : VideoKernel {
  static DLF_DEVICE float level_at(const Parameter &p, int component, const Pixel &at) {
    const Strided &plane = p.components[component];
    return p.level(component, static_cast<uint32_t>(plane.access.code(&p, plane.offset(at))));
  }

  static DLF_DEVICE float chroma_at(const Parameter &p, int component, const Pixel &at) {
    const Subsampling::Between across = p.rule.across.samples_around(at.x), down = p.rule.down.samples_around(at.y);
    float sum = 0;
    DLF_NO_UNROLL
    for (int corner = 0; corner < 4; corner++) {
      const int right = corner % 2, below = corner / 2;
      const float weight = (right ? across.weight : 1 - across.weight) * (below ? down.weight : 1 - down.weight);
      const Pixel sample{Subsampling::within(across.first + right, p.rule.across.samples_for(p.width)),
                         Subsampling::within(down.first + below, p.rule.down.samples_for(p.height)), at.frame};
      if (weight != 0) // and else the sample may lie outside the window
        sum = fmaf(level_at(p, component, sample), weight, sum);
    }
    return sum;
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Pixel at{};
    if (!p.find_item(thread, at))
      return;
    const Video::Color color =
        p.rule.rgb_of(level_at(p, Video::luma, at), chroma_at(p, Video::blue, at), chroma_at(p, Video::red, at));
    const auto [red, green, blue] = color.values;
    const Access &to = p.rgb.access;
    DLF_NO_UNROLL
    for (int channel = 0; channel < p.channels; channel++) {
      const float value = channel == 0 ? red : channel == 1 ? green : channel == 2 ? blue : Video::white;
      const uint64_t code =
          to.encoded(fmaf(value, p.scale_at(at, channel), p.bias_at(at, channel)), p.rule.saturate, true);
      const int64_t offset = p.rgb.offset(at, channel);
      to.bits < 8 ? to.write_packed(offset, code, p.start_bit) : to.write(offset, code);
    }
  }
};

// Eight pixels of a row a thread, written as three aligned vectors: one for each channel, or interleaved. Chroma is
// halved across, the planes are aligned and in memory, and the factors are aligned float32 that do not change along a
// row.
struct ToRgbVectors : VideoKernel {
  static constexpr int pixels = 8, own_samples = pixels / 2;

  // So that a step along a row fits 32 bits, which saves registers.
  static constexpr int64_t most_stride = 1 << 24;

  static DLF_DEVICE uint64_t address_of(const Strided &plane, const Pixel &at) {
    return plane.access.base.at + plane.offset(at) * (plane.access.bits / 8);
  }

  // Of the sample that lies `steps` along the row from an address.
  static DLF_DEVICE float level_at(const Parameter &p, int component, uint64_t address, int steps) {
    const Strided &plane = p.components[component];
    address += static_cast<int64_t>(steps * (static_cast<int>(plane.x) * (plane.access.bits / 8)));
    return p.level(component, plane.access.bits == 8 ? load<1>(address).words[0] : load<2>(address).words[0]);
  }

  static DLF_DEVICE float factor_at(const Parameter &p, const Strided &factor, const Pixel &at, int channel,
                                    float otherwise) {
    const Operand &base = factor.access.base;
    return base.present()
               ? same_bits<float>(load_generic<4>(base.address(&p) + 4 * factor.offset(at, channel)).words[0])
               : otherwise;
  }

  static DLF_DEVICE void read_chroma(const Parameter &p, int component, const Pixel &at, float (&out)[pixels]) {
    const Strided &plane = p.components[component];
    const Subsampling::Between down = p.rule.down.samples_around(at.y);
    const int64_t rows = p.rule.down.samples_for(p.height);
    const uint64_t above = address_of(plane, {at.x / 2, Subsampling::within(down.first, rows), at.frame});
    const uint64_t below =
        address_of(plane, {at.x / 2, Subsampling::within(down.first + (down.weight != 0), rows), at.frame});
    // The item's own samples, and one more at each end if that may be read.
    const int first = p.rule.across.nearest || at.x == 0 ? 0 : -1;
    const int last = own_samples - (p.rule.across.nearest || at.x + pixels == p.width);
    float samples[own_samples + 2];
    DLF_EACH (i, own_samples + 2) {
      const int along = smaller(larger(i - 1, first), last);
      samples[i] = blend(level_at(p, component, above, along), level_at(p, component, below, along), down.weight);
    }
    const Subsampling::Between even = p.rule.across.samples_around(0), odd = p.rule.across.samples_around(1);
    DLF_EACH (i, own_samples) {
      out[2 * i] = even.first < 0 ? blend(samples[i], samples[i + 1], even.weight) : samples[i + 1];
      out[2 * i + 1] = blend(samples[i + 1], samples[i + 2], odd.weight);
    }
  }

  static DLF_DEVICE void write(const Parameter &p, int64_t offset, float (&values)[pixels]) {
    const uint64_t address = p.rgb.access.base.at + offset * (p.rgb.access.bits / 8);
    if (p.rgb.access.bits == 8)
      return store(address, encode<8>(p.cast, values));
    if (p.rgb.access.bits == 16)
      return store(address, encode<16>(p.cast, values));
    const Vector<32> words = encode<32>(p.cast, values);
    store(address, words.element<128>(0));
    store(address + 16, words.element<128>(1));
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Pixel at{};
    if (!p.find_item(thread, at))
      return;
    float blue[pixels], red[pixels];
    read_chroma(p, Video::blue, at, blue);
    read_chroma(p, Video::red, at, red);
    const uint64_t luma = address_of(p.components[Video::luma], at);
    Video::Color colors[pixels];
    DLF_EACH (i, pixels)
      colors[i] = p.rule.rgb_of(level_at(p, Video::luma, luma, i), blue[i], red[i]);
    DLF_EACH (channel, 3) {
      const float scale = factor_at(p, p.scale, at, channel, 1), bias = factor_at(p, p.bias, at, channel, -0.0F);
      DLF_EACH (i, pixels)
        colors[i].values[channel] = fmaf(colors[i].values[channel], scale, bias);
    }
    const bool planar = p.rgb.x == 1;
    DLF_EACH (k, 3) {
      float values[pixels];
      DLF_EACH (i, pixels)
        values[i] = planar ? colors[i].values[k] : colors[(k * pixels + i) / 3].values[(k * pixels + i) % 3];
      write(p, p.rgb.offset(at) + k * (planar ? p.rgb.channel : pixels), values);
    }
  }
};

// A thread has one chroma sample, and the pixels that share it.
struct ToYuv : VideoKernel {
  static DLF_DEVICE Video::Color color_at(const Parameter &p, const Pixel &at) {
    const Access &from = p.rgb.access;
    const bool is_byte = from.format.family == Family::unsigned_integer && from.format.bits == 8;
    float red = 0, green = 0, blue = 0;
    DLF_NO_UNROLL
    for (int channel = 0; channel < 3; channel++) {
      const int64_t offset = p.rgb.offset(at, channel);
      const float value =
          is_byte ? static_cast<float>(load<1>(from.base.at + offset).words[0]) : from.value(&p, offset);
      red = green;
      green = blue;
      blue = Video::clamped(fmaf(value, p.scale_at(at, channel), p.bias_at(at, channel)), Video::white);
    }
    return {{red, green, blue}};
  }

  static DLF_DEVICE void add(Video::Color &sum, const Video::Color &color, float weight) {
    DLF_EACH (channel, 3)
      sum.values[channel] = fmaf(color.values[channel], weight, sum.values[channel]);
  }

  // First down, and then across, as the host sums.
  static DLF_DEVICE Video::Color mean_around(const Parameter &p, const Pixel &at) {
    const Subsampling::Taps across = p.rule.across.taps(), down = p.rule.down.taps();
    Video::Color mean{};
    DLF_NO_UNROLL
    for (int i = 0; i < across.count; i++) {
      const int64_t x = Subsampling::within(at.x + across.first + i, p.width);
      Video::Color column{};
      DLF_NO_UNROLL
      for (int j = 0; j < down.count; j++)
        add(column, color_at(p, {x, Subsampling::within(at.y + down.first + j, p.height), at.frame}), down.weight(j));
      add(mean, column, across.weight(i));
    }
    return mean;
  }

  static DLF_DEVICE void write(const Parameter &p, int component, const Pixel &at, uint32_t code) {
    p.components[component].access.write(p.components[component].offset(at), code);
  }

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Pixel at{};
    if (!p.find_item(thread, at))
      return;
    const Video &rule = p.rule;
    const Video::Color mean = mean_around(p, at);
    const uint32_t blue = rule.code_of(Video::blue, mean), red = rule.code_of(Video::red, mean);
    if (rule.in_one_word)
      return write(p, Video::luma, at, rule.code_of(Video::luma, mean) | blue | red | rule.opaque());
    const Pixel sample{at.x >> rule.across.shift, at.y >> rule.down.shift, at.frame};
    write(p, Video::blue, sample, blue);
    write(p, Video::red, sample, red);
    if (rule.has_alpha)
      write(p, Video::alpha, at, rule.opaque());
    DLF_NO_UNROLL
    for (uint32_t i = 0; i < p.item_width * p.item_height; i++) {
      const Pixel own{at.x + (i & (p.item_width - 1)), at.y + (i >> rule.across.shift), at.frame};
      if (own.x < p.width && own.y < p.height)
        write(p, Video::luma, own, rule.code_of(Video::luma, color_at(p, own)));
    }
  }
};

// One texel a thread, from `rgb` to the first component.
struct PackTexels : VideoKernel {
  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    Pixel at{};
    if (!p.find_item(thread, at))
      return;
    uint32_t word = p.channels == 3 ? Packing::opaque : 0;
    DLF_NO_UNROLL
    for (int channel = 0; channel < p.channels; channel++)
      word |= Packing::field_of(channel, p.rgb.access.value(&p, p.rgb.offset(at, channel)));
    p.components[0].access.write(p.components[0].offset(at), word);
  }
};

#define DLF_VIDEO_KERNELS(X)                                                                                           \
  X(video_to_rgb_pixels, ToRgbPixels)                                                                                  \
  X(video_to_rgb_vectors, ToRgbVectors)                                                                                \
  X(video_to_yuv, ToYuv)                                                                                               \
  X(pack_texels, PackTexels)

} // namespace dlf::cuda
