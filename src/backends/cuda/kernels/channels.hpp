// The channels kernels: two to four channels are interleaved on one side (RGBRGB) and in planes on the other (RRGGBB).
// Splitting makes planes, and joining interleaves them. A thread transposes one vector for each channel in its
// registers. For three uint8 channels to float16 planes, a prototype reached 0.97 of a flat copy's speed on an H100.
#pragma once
#include "backends/cuda/kernels/tuned.hpp"

namespace dlf::cuda {

struct ChannelsShape {
  static constexpr int most_channels = 4;

  Loops<4> vectors; // of pixels
  Loop channel;
  uint32_t items;
};

template <int bits, int vector_width> struct Pixels {
  static constexpr int bytes = bits * vector_width / 8;
  Vector<bytes> vectors[ChannelsShape::most_channels];

  template <bool to_planes, int channels> DLF_DEVICE Pixels transposed() const {
    // Where byte i of the result lies, counting through all the vectors.
    const auto source = [](int i) {
      const int element = i / (bits / 8);
      const int from = to_planes ? element % vector_width * channels + element / vector_width
                                 : element % channels * vector_width + element / channels;
      return from * (bits / 8) + i % (bits / 8);
    };
    const auto word = [&](int byte) { return vectors[byte / bytes].words[byte % bytes / 4]; };
    const auto two_bytes = [&](int a, int b) { return permuted(word(a), word(b), a % 4 | (4 + b % 4) << 4); };
    Pixels out{};
    DLF_EACH (k, channels * bytes / 4) {
      const int a = source(4 * k), b = source(4 * k + 1), c = source(4 * k + 2), d = source(4 * k + 3);
      uint32_t &result = out.vectors[4 * k / bytes].words[k % (bytes / 4)];
      if constexpr (bits == 8)
        result = permuted(two_bytes(a, b), two_bytes(c, d), 0x5410);
      else if constexpr (bits == 16)
        result = permuted(word(a), word(c), 0x5410 + a % 4 * 0x11 + c % 4 * 0x1100);
      else
        result = word(a);
    }
    return out;
  }

  template <bool to_planes>
  static DLF_SHARED_CODE Pixels load_transposed(uint64_t address, int64_t stride, int channels) {
    Pixels in{};
    DLF_EACH (c, ChannelsShape::most_channels)
      if (c < 2 || c < channels)
        in.vectors[c] = load<bytes>(address + c * stride);
    return channels == 2   ? in.transposed<to_planes, 2>()
           : channels == 3 ? in.transposed<to_planes, 3>()
                           : in.transposed<to_planes, 4>();
  }
};

template <Mode mode> struct SplitChannels {
  using Base = Tuned<Form::split_channels, ChannelsShape, mode>;
  using Parameter = Base::Parameter;
  using Shared = NoShared;
  static constexpr int phases = 1;

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared & /*shared*/, Thread thread) {
    const Loop &channel = p.shape.channel;
    const uint32_t item = thread.block * block_threads + thread.index;
    if (item >= p.shape.items)
      return;
    const ItemStart origin = Base::find(p, p.shape.vectors, item);
    if (origin.skipped())
      return;
    auto planes = Pixels<Base::from, Base::vector_width>::template load_transposed<true>(origin.src, Base::in_bytes,
                                                                                         channel.extent.value);
    Target target = origin.dst;
    Base::for_each(planes.vectors, channel.extent.value, [&](const Base::In &in) {
      store(target.address, Base::convert(p, in, target));
      target = target.advanced(channel.dst, channel.linear);
    });
  }
};

// A thread's own vectors are neighbours in the destination, so storing them directly would not be coalesced. They pass
// through shared memory instead, and neighbouring threads store neighbouring vectors. Splitting needs no such step,
// since the cache joins scattered loads, while scattered stores to pinned memory would cross PCIe one by one.
template <Mode mode> struct JoinChannels {
  using Base = Tuned<Form::join_channels, ChannelsShape, mode>;
  using Parameter = Base::Parameter;
  static constexpr int phases = 2;

  struct alignas(16) Shared {
    Base::In vectors[block_threads * ChannelsShape::most_channels];
    Vector<16> targets[block_threads];
  };

  template <int phase> static DLF_DEVICE void run(const Parameter &p, Shared &shared, Thread thread) {
    const Loop &channel = p.shape.channel;
    const uint32_t channels = channel.extent.value;
    if constexpr (phase == 0) {
      const uint32_t item = thread.block * block_threads + thread.index;
      const ItemStart origin = item < p.shape.items ? Base::find(p, p.shape.vectors, item) : ItemStart{};
      store_shared_target(&shared.targets[thread.index], origin.dst);
      if (origin.skipped())
        return;
      const auto pixels =
          Pixels<Base::from, Base::vector_width>::template load_transposed<false>(origin.src, channel.src, channels);
      DLF_EACH (c, ChannelsShape::most_channels)
        if (c < static_cast<int>(channels))
          store_shared(&shared.vectors[thread.index * channels + c], pixels.vectors[c]);
    } else {
      DLF_NO_UNROLL
      for (uint32_t vector = thread.index; vector < channels * block_threads; vector += block_threads) {
        uint32_t owner = vector;
        const uint32_t nth = channel.extent.split(owner);
        if (const Target first = load_shared_target(&shared.targets[owner]); first.address) {
          const Target target = first.advanced(nth * Base::out_bytes, nth * Base::vector_width);
          store(target.address, Base::convert(p, load_shared<Base::in_bytes>(&shared.vectors[vector]), target));
        }
      }
    }
  }
};

} // namespace dlf::cuda
