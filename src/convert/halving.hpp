// Makes one mipmap level from the level above, as the rule of a Transform. Its grid is the new level's texels: x, y and
// z. The host and the GPU share this arithmetic, which is all in float32.
#pragma once
#include "convert/srgb.hpp"

namespace dlf {

// Along one axis, the texels above that a new texel covers, and the share of it that each fills. From 5 texels to 2,
// the first takes 2/5 of texel 0, 2/5 of texel 1 and 1/5 of texel 2, and the second the rest.
struct Taps {
  int64_t first;
  int count;
  float weights[3];

  // `above` and `extent` are the sizes of the two levels.
  static DLF_PORTABLE Taps of(int64_t index, int64_t above, int64_t extent) {
    if (above == extent)
      return {index, 1, {1}};
    if (above % 2 == 0)
      return {2 * index, 2, {0.5F, 0.5F}};
    const auto share = [&](int64_t parts) { return static_cast<float>(parts) / static_cast<float>(above); };
    return {2 * index, 3, {share(extent - index), share(extent), share(index + 1)}};
  }
};

struct Halving {
  // The new level goes to `kept` as float32, for the next step to read, and to `stored` in the array's own type. Either
  // may be absent.
  enum OperandNumber : uint8_t { above, kept, stored };

  // Values above are converted to this type, as a copy would, and then to float32.
  Type read_as = Type::float32;
  bool saturate = false, round = false;
  // Then `linear` makes them what a texture reads.
  float largest_code = 1;
  bool srgb_codes = false, clamps = false;
  float lowest = 0, highest = 0;
  float opaque = 1; // the alpha of `stored`, if the level above has none

  bool operator==(const Halving &) const = default;
  const char *name() const { return "filter mipmaps"; }

  DLF_PORTABLE float linear(float value, int channel) const {
    if (srgb_codes && channel < 3)
      return srgb::to_linear(static_cast<int>(value));
    if (!clamps)
      return value;
    const float fraction = value / largest_code; // NaN becomes 0
    return fraction > highest ? highest : fraction >= lowest ? fraction : fraction < lowest ? lowest : 0;
  }

  // The mean of the box. `read(x, y, z, channel)` gives the linear values above.
  template <class Read>
  static DLF_PORTABLE void filter(const Taps &x, const Taps &y, const Taps &z, int channels, float *sums, Read read) {
    for (int c = 0; c < channels; c++)
      sums[c] = 0;
    for (int k = 0; k < z.count; k++)
      for (int j = 0; j < y.count; j++)
        for (int i = 0; i < x.count; i++)
          for (int c = 0; c < channels; c++)
            sums[c] += z.weights[k] * y.weights[j] * x.weights[i] * read(x.first + i, y.first + j, z.first + k, c);
  }
};

} // namespace dlf
