// The options of a transfer, and the pairs of a batch. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/tensor.hpp>
#include <dlferry/video.h>

#include <optional>

namespace dlferry {

// How the samples of a video frame stand for colours, as dlf_color.
struct Color {
  enum class Matrix : uint32_t { bt601 = DLF_COLOR_BT601, bt709 = DLF_COLOR_BT709, bt2020 = DLF_COLOR_BT2020 };
  enum class Range : uint32_t { limited = DLF_RANGE_LIMITED, full = DLF_RANGE_FULL };
  enum class Chroma : uint32_t { bilinear = DLF_CHROMA_BILINEAR, nearest = DLF_CHROMA_NEAREST };
  enum class Siting : uint32_t { left = DLF_SITING_LEFT, center = DLF_SITING_CENTER, top_left = DLF_SITING_TOP_LEFT };

  Matrix matrix{}; // it must be given, since a guess would give wrong colours in silence
  Range range = Range::limited;
  Chroma chroma = Chroma::bilinear;
  Siting siting = Siting::left;
  uint32_t bits = 0; // of a sample in uint16 planes that keep them low; with 0 they are the high bits
};

// As dlf_options, for designated initialisers: {.dtype = dlferry::float16, .axes = {1, 0}}.
struct Options {
  DLDataType dtype{};
  std::vector<int32_t> axes{}; // none keeps their order
  // These make a copy, or every pair of a batch, an indexed one along `axis`.
  const Tensor *dst_index = nullptr;
  const Tensor *src_index = nullptr;
  int32_t axis = 0;
  std::vector<int64_t> block{}; // an extent for each axis of the quantised tensor, or -1 for a whole axis
  const Tensor *scale = nullptr;
  const Tensor *bias = nullptr;
  const Tensor *scale_out = nullptr;        // quantises, and receives one scale for each block
  const Tensor *tensor_scale = nullptr;     // a second level, which multiplies every block's scale
  const Tensor *tensor_scale_out = nullptr; // receives a second level that is derived from the whole source
  bool scale_up = false;                    // rounds `scale_out` up, so that no value saturates
  bool saturate = false;
  bool round = false;
  std::optional<Color> color{};
  const Context *run_on = nullptr;
  void *stream = nullptr; // or DLF_STREAM_NONE
  std::optional<void *> source_stream{};
  // For the _async calls: any route returns at once. Nothing follows such a transfer, not even later work on its own
  // stream, until its event is waited for or ordered.
  bool background = false;
};

namespace detail {

// The options that are tensors, by what a transfer does to them.
inline constexpr std::array read_options{&Options::dst_index, &Options::src_index, &Options::scale, &Options::bias,
                                         &Options::tensor_scale};
inline constexpr std::array written_options{&Options::scale_out, &Options::tensor_scale_out};

// A dlf_options, which points into this object and into the Options that it was made from.
class COptions {
public:
  dlf_options options = sized<dlf_options>();

  explicit COptions(const Options &given) {
    const auto get = [](const auto *owner) { return owner ? owner->get() : nullptr; };
    options.flags = (given.saturate ? DLF_SATURATE : 0) | (given.round ? DLF_ROUND : 0) |
                    (given.source_stream ? DLF_SOURCE_STREAM : 0) | (given.background ? DLF_BACKGROUND : 0) |
                    (given.scale_up ? DLF_SCALE_UP : 0);
    options.dtype = given.dtype;
    options.axis_count = count_of(given.axes.size());
    options.axes = given.axes.empty() ? nullptr : given.axes.data();
    options.run_on = get(given.run_on);
    options.stream = given.stream;
    options.source_stream = given.source_stream.value_or(nullptr);
    options.scale = get(given.scale);
    options.bias = get(given.bias);
    options.dst_index = get(given.dst_index);
    options.src_index = get(given.src_index);
    options.axis = given.axis;
    options.block_count = count_of(given.block.size());
    options.block = given.block.empty() ? nullptr : given.block.data();
    options.scale_out = get(given.scale_out);
    options.tensor_scale = get(given.tensor_scale);
    options.tensor_scale_out = get(given.tensor_scale_out);
    if (given.color) {
      color_.matrix = static_cast<uint32_t>(given.color->matrix);
      color_.range = static_cast<uint32_t>(given.color->range);
      color_.chroma = static_cast<uint32_t>(given.color->chroma);
      color_.siting = static_cast<uint32_t>(given.color->siting);
      color_.bits = given.color->bits;
      options.color = &color_;
    }
  }
  COptions(const COptions &) = delete;
  COptions &operator=(const COptions &) = delete;

  // Gives one of a batch's `count` pairs options of its own.
  void set_pair(size_t index, size_t count, const COptions &own) {
    pairs_.resize(count);
    pairs_[index] = &own.options;
    options.pairs = pairs_.data();
  }

private:
  dlf_color color_ = sized<dlf_color>();
  std::vector<const dlf_options *> pairs_;
};

} // namespace detail

// One copy of a batch. It keeps its tensors, so that they may be temporary views.
class Pair {
public:
  Pair(const Tensor &dst, const Tensor &src) : dst_(dst.duplicate()), src_(src.duplicate()) {}
  // What `options` sets replaces the batch's for this pair. It may set axes, axis, block, the five tensors of factors,
  // scale_up, saturate and round. The pair keeps those tensors too.
  Pair(const Tensor &dst, const Tensor &src, Options options) : Pair(dst, src) {
    own_ = std::make_shared<const OwnOptions>(std::move(options));
  }
  Pair(const Pair &other) : Pair(other.dst_, other.src_) { own_ = other.own_; }
  Pair &operator=(const Pair &other) { return *this = Pair(other); }
  Pair(Pair &&) noexcept = default;
  Pair &operator=(Pair &&) noexcept = default;

private:
  friend class Plan;
  friend detail::Transfer;

  struct OwnOptions {
    std::array<Tensor, detail::read_options.size() + detail::written_options.size()> tensors;
    Options given; // its tensors are those above
    detail::COptions converted;

    explicit OwnOptions(Options options) : given(kept(std::move(options))), converted(given) {}
    Options kept(Options options) {
      size_t used = 0;
      const auto keep = [&](const Tensor *Options::*field) {
        if (options.*field)
          options.*field = &(tensors[used++] = (options.*field)->duplicate());
      };
      std::ranges::for_each(detail::read_options, keep);
      std::ranges::for_each(detail::written_options, keep);
      return options;
    }
  };

  Tensor dst_, src_;
  std::shared_ptr<const OwnOptions> own_;
};

} // namespace dlferry
