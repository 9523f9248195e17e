// Converts video on the host, row by row. The planes are read and written where they lie, whatever their strides. So is
// the RGB of a display or of a model; any other passes through a tile of planar float32.
#include "backends/host/video.hpp"

#include "backends/host/run.hpp"
#include "backends/host/simd.hpp"
#include "backends/host/transform_tiles.hpp"
#include "plan/video.hpp"

namespace dlf::host {
namespace {

constexpr Element float32 = element_of(Type::float32);
// In pixels. A tile of float32 stays in the second-level cache. Without one, larger tiles upsample fewer rows twice.
constexpr int64_t buffered_capacity = 16 << 10, direct_capacity = 128 << 10;

// How RGB is written.
enum class Output : uint8_t {
  bytes,  // interleaved uint8 without factors
  planes, // three planes of a common float, with factors that do not change along a row
  buffered,
};

Output output_of(const VideoKernels &kernels, const Video &rule, const Transform &transform) {
  const Operand &to = transform.operands[Video::rgb];
  const Operand &scale = transform.operands[Video::scale], &bias = transform.operands[Video::bias];
  if (to.element.type == Type::uint8 && to.channels.stride == 1 && to.axes[0].stride == to.channels.extent &&
      !scale.present() && !bias.present())
    return Output::bytes;
  const auto varies = [](const Operand &factor) { return factor.present() && factor.axes[0].stride != 0; };
  const bool planar = to.channels.extent == 3 && to.axes[0].stride == 1 && !varies(scale) && !varies(bias);
  return planar && !rule.saturate && kernels.planar_kernel(to.element.type) ? Output::planes : Output::buffered;
}

std::byte *address_at(const Operand &operand, int64_t x, int64_t y, int64_t frame, int64_t channel = 0) {
  return address_of(operand, std::array{x, y, frame}) + channel * operand.channels.stride * operand.element.bytes();
}

float *floats_at(const Operand &buffer, int64_t x, int64_t y, int64_t frame, int64_t channel) {
  return reinterpret_cast<float *>(address_at(buffer, x, y, frame, channel));
}

// The scale and the bias.
std::array<Operand, 2> float_factors(TransformTile &tile) {
  std::array<Operand, 2> factors{tile.operands[Video::scale], tile.operands[Video::bias]};
  for (Operand &factor : factors)
    if (factor.present() && factor.element != float32)
      factor = tile.gather(factor, float32);
  return factors;
}

// Runs the copy between RGB and its buffer, in which the factors apply.
void copy_rgb(TransformTile &tile, const Operand &to, const Operand &from, bool saturate) {
  const auto [scale, bias] = float_factors(tile);
  Job job = copy_window(tile, to, from, scale.present() ? &scale : nullptr, bias.present() ? &bias : nullptr);
  job.conversion.saturate = saturate;
  job.conversion.round = true;
  run_here(job, false);
}

// What both directions know of a tile.
class Rows {
protected:
  Rows(const VideoKernels &kernels, const Video &rule, TransformTile &tile)
      : kernels(kernels), rule(rule), tile(tile), rgb(tile.operands[Video::rgb]), x(tile.region[0].first),
        width(tile.region[0].size()), first_sample(x >> rule.across.shift), samples(rule.across.samples_for(width)),
        pitch_((width + margin - 1) / margin * margin + 2 * margin) {
    for (int component = Video::luma; component <= Video::alpha; component++)
      strides_[component] = strides_of(rule, tile, component);
    const Operand::Axis once{1, 0, 0, 1, 1};
    const Operand rows{.axes = {once, once, once}, .channels = {row_count * pitch_, 1}};
    rows_ = reinterpret_cast<float *>(tile.room_for(rows, float32).place.pointer()) + margin;
  }

  // Working memory for the tile's width, with a margin at both ends.
  float *row(int number) const { return rows_ + number * pitch_; }

  SampleRun run_at(int component, int64_t column, int64_t y, int64_t frame) const {
    const Operand &operand = tile.operands[rule.fields[component].operand];
    const SampleStrides &strides = strides_[component];
    const int bytes = operand.element.bytes();
    Place place = operand.place;
    place.offset_bits += (strides.first + column * strides.x + y * strides.y + frame * strides.frame) * bytes * 8;
    return {place.pointer(), strides.x * bytes, bytes};
  }

  const VideoKernels &kernels;
  const Video &rule;
  TransformTile &tile;
  const Operand &rgb;
  const int64_t x, width, first_sample, samples;

private:
  static constexpr int64_t row_count = 6, margin = 4 * video_step;

  std::array<SampleStrides, 4> strides_{};
  int64_t pitch_;
  float *rows_ = nullptr;
};

class Decoder : Rows {
public:
  Decoder(const VideoKernels &kernels, const Video &rule, TransformTile &tile) : Rows(kernels, rule, tile) {}

  void run(Output output) {
    const auto channels = static_cast<int>(rgb.channels.extent);
    in_pairs_ = output == Output::bytes && channels == 3 && rule.across.nearest && rule.across.shift == 1 &&
                width % 2 == 0 && width >= 2 * kernels.lanes && run_at(Video::luma, x, 0, 0).stride == 1;
    if (output == Output::bytes)
      return for_each_row([&](const YuvRow &from, int64_t y, int64_t frame) {
        kernels.to_rgb_bytes(address_at(rgb, x, y, frame), channels, from, width, rule);
      });
    const bool direct = output == Output::planes;
    const Operand to = direct ? rgb : tile.room_for(rgb, float32, true);
    const auto [scale, bias] = direct ? float_factors(tile) : std::array<Operand, 2>{};
    const PlanarKernel kernel = kernels.planar_kernel(to.element.type);
    for_each_row([&](const YuvRow &from, int64_t y, int64_t frame) {
      PlanarRow out{};
      for (int channel = 0; channel < 3; channel++) {
        out.channels[channel] = address_at(to, x, y, frame, channel);
        if (scale.present())
          std::memcpy(&out.scales[channel], address_at(scale, x, y, frame, channel), sizeof(float));
        if (bias.present())
          std::memcpy(&out.biases[channel], address_at(bias, x, y, frame, channel), sizeof(float));
      }
      kernel(out, from, width, rule);
      if (channels == 4)
        std::fill_n(floats_at(to, x, y, frame, 3), width, Video::white);
    });
    if (!direct)
      copy_rgb(tile, rgb, to, rule.saturate);
  }

private:
  // Two rows of blue and two of red come first. Chroma's row j is kept in those that j % 2 names.
  static constexpr int luma_row = 4, samples_row = 5;

  template <class Write> void for_each_row(Write write) {
    const int64_t chroma_rows = rule.down.samples_for(rgb.axes[1].extent);
    for (int64_t frame = tile.region[2].first; frame < tile.region[2].last; frame++) {
      kept_ = {-1, -1};
      for (int64_t y = tile.region[1].first; y < tile.region[1].last; y++) {
        const auto [above, weight] = rule.down.samples_around(y);
        YuvRow from{.weight = weight, .in_pairs = in_pairs_};
        for (int i = 0; i < (weight == 0 ? 1 : 2); i++) {
          const int kept = keep_chroma(Subsampling::within(above + i, chroma_rows), frame);
          from.blue[i] = row(kept);
          from.red[i] = row(2 + kept);
        }
        const SampleRun luma = run_at(Video::luma, x, y, frame);
        if (luma.stride == 1 && (in_pairs_ || width % kernels.lanes == 0))
          from.luma_bytes = luma.first;
        else
          from.luma = read(row(luma_row), Video::luma, luma, width);
        write(from, y, frame);
      }
    }
  }

  float *read(float *to, int component, SampleRun from, int64_t count) const {
    kernels.read_samples(to, from, count, rule.fields[component].first_bit, rule.top_code,
                         component == Video::luma ? rule.black : rule.grey);
    return to;
  }

  // Returns which of the two rows holds it.
  int keep_chroma(int64_t y, int64_t frame) {
    const int kept = static_cast<int>(y % 2);
    if (std::exchange(kept_[kept], y) != y)
      for (const int component : {Video::blue, Video::red})
        upsample(row(2 * (component - Video::blue) + kept), component, y, frame);
    return kept;
  }

  void upsample(float *to, int component, int64_t y, int64_t frame) const {
    if (rule.across.shift == 0 || in_pairs_) {
      read(to, component, run_at(component, first_sample, y, frame), samples);
      return;
    }
    const int64_t before = !rule.across.nearest && first_sample > 0;
    const int64_t after = !rule.across.nearest && x + width < rgb.axes[0].extent;
    float *const own = row(samples_row);
    read(own - before, component, run_at(component, first_sample - before, y, frame), before + samples + after);
    own[-1] = own[-before];
    own[samples] = own[samples - 1 + after];
    kernels.upsample(to, own, samples, rule.across);
  }

  std::array<int64_t, 2> kept_{};
  bool in_pairs_ = false;
};

class Encoder : Rows {
public:
  Encoder(const VideoKernels &kernels, const Video &rule, TransformTile &tile)
      : Rows(kernels, rule, tile), buffer_(tile.room_for(rgb, float32, true)), window_(window_of(rgb, tile.region)) {}

  void run() {
    copy_rgb(tile, buffer_, rgb, false);
    if (rgb.element.type != Type::uint8 || tile.operands[Video::scale].present() ||
        tile.operands[Video::bias].present())
      kernels.clamp(floats_at(buffer_, window_[0].first, window_[1].first, window_[2].first, 0),
                    window_count(rgb, tile.region));
    for (int64_t frame = tile.region[2].first; frame < tile.region[2].last; frame++)
      for (int64_t y = tile.region[1].first; y < tile.region[1].last; y++)
        rule.in_one_word ? write_words(y, frame) : write_samples(y, frame);
  }

private:
  // The three channels of a row of chroma come first.
  static constexpr int column_sums_row = 3, codes_row = 4, words_row = 5;

  uint32_t *codes(int number = codes_row) const { return reinterpret_cast<uint32_t *>(row(number)); }

  std::array<float *, 3> pixels(int64_t y, int64_t frame) const {
    return {floats_at(buffer_, x, y, frame, 0), floats_at(buffer_, x, y, frame, 1), floats_at(buffer_, x, y, frame, 2)};
  }

  void write_samples(int64_t y, int64_t frame) const {
    kernels.to_codes(codes(), pixels(y, frame), width, rule, Video::luma);
    kernels.write_samples(run_at(Video::luma, x, y, frame), codes(), width);
    if (y % rule.down.factor() != 0)
      return;
    const bool subsampled = rule.across.shift > 0 || rule.down.shift > 0;
    const std::array colors = subsampled
                                  ? std::array{subsample(0, y, frame), subsample(1, y, frame), subsample(2, y, frame)}
                                  : pixels(y, frame);
    for (const int component : {Video::blue, Video::red}) {
      kernels.to_codes(codes(), colors, samples, rule, component);
      kernels.write_samples(run_at(component, first_sample, y >> rule.down.shift, frame), codes(), samples);
    }
    if (rule.has_alpha) {
      std::fill_n(codes(), width, rule.opaque());
      kernels.write_samples(run_at(Video::alpha, x, y, frame), codes(), width);
    }
  }

  void write_words(int64_t y, int64_t frame) const {
    uint32_t *const words = codes(words_row);
    std::fill_n(words, width, rule.opaque());
    for (const int component : {Video::luma, Video::blue, Video::red}) {
      kernels.to_codes(codes(), pixels(y, frame), width, rule, component);
      std::transform(words, words + width, codes(), words, std::bit_or());
    }
    kernels.write_samples(run_at(Video::luma, x, y, frame), words, width);
  }

  // One channel's mean around each sample of the chroma row that starts at `y`: first down, and then across.
  float *subsample(int channel, int64_t y, int64_t frame) const {
    constexpr int most_taps = 5;
    std::array<const float *, most_taps> taps{};
    const Subsampling::Taps down = rule.down.taps(), across = rule.across.taps();
    for (int tap = 0; tap < down.count; tap++)
      taps[tap] = floats_at(buffer_, window_[0].first, Subsampling::within(y + down.first + tap, rgb.axes[1].extent),
                            frame, channel);
    float *const sums = row(column_sums_row), *const first = sums + (window_[0].first - x), *const means = row(channel);
    float *const last = first + window_[0].size() - 1;
    kernels.filter(first, taps.data(), window_[0].size(), down);
    std::fill(first - most_taps, first, *first);
    std::fill_n(last + 1, most_taps, *last);

    for (int tap = 0; tap < across.count; tap++)
      taps[tap] = sums + across.first + tap;
    kernels.filter(means, taps.data(), width, across);
    for (int shift = rule.across.shift; shift-- > 0;)
      kernels.halve(means, means, samples << shift);
    return means;
  }

  Operand buffer_;
  Region window_;
};

} // namespace

void run_video(const VideoKernels &kernels, const Video &rule, const Transform &transform, int threads) {
  const Output output = rule.to_rgb ? output_of(kernels, rule, transform) : Output::buffered;
  for_each_tile(transform, output == Output::buffered ? buffered_capacity : direct_capacity, threads,
                [&](TransformTile &tile) {
                  rule.to_rgb ? Decoder(kernels, rule, tile).run(output) : Encoder(kernels, rule, tile).run();
                });
}

void run_rule(const Video &rule, const Transform &transform, int threads) {
  run_video(*supported_simd().back().video, rule, transform, threads);
}

void run_rule(const Packing & /*rule*/, const Transform &transform, int threads) {
  for_each_tile(transform, buffered_capacity, threads, [](TransformTile &tile) {
    const Operand &to = tile.operands[Packing::words];
    const Operand texels = tile.gather(tile.operands[Packing::texels], float32), words = tile.room_for(to, to.element);
    const std::array corner{tile.region[0].first, tile.region[1].first, tile.region[2].first};
    const auto *values = reinterpret_cast<const float *>(address_of(texels, corner));
    for (uint32_t &word : std::span(reinterpret_cast<uint32_t *>(address_of(words, corner)), tile.count())) {
      word = texels.channels.extent == 3 ? Packing::opaque : 0;
      for (int channel = 0; channel < texels.channels.extent; channel++)
        word |= Packing::field_of(channel, *values++);
    }
    tile.scatter(to, words);
  });
}

} // namespace dlf::host
