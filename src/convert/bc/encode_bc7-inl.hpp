// The BC7 encoder. See fit-inl.hpp for the types. It tries these modes, and keeps the one with the least squared error:
//
//   6     one line through all four channels
//   4, 5  one line through three channels, and another for the channel that follows them least
//   1, 3  two subsets, if the block is opaque
//   7     two subsets, if it is not
//
// It leaves out modes 0 and 2, which have three subsets.

// The best block so far, with the fields of a Bc7Block.
struct Bc7Choice {
  Int mode, partition, rotation, swaps_indexes, endpoints[4], indexes[2], second_indexes[2];
  Float error;

  DLF_PORTABLE void keep_better(const Bc7Choice &other) {
    const auto better = other.error < error;
    const auto take = [&](Int &mine, const Int &theirs) { mine = better ? theirs : mine; };
    take(mode, other.mode);
    take(partition, other.partition);
    take(rotation, other.rotation);
    take(swaps_indexes, other.swaps_indexes);
    for (int i = 0; i < 4; i++)
      take(endpoints[i], other.endpoints[i]);
    for (int i = 0; i < 2; i++) {
      take(indexes[i], other.indexes[i]);
      take(second_indexes[i], other.second_indexes[i]);
    }
    error = better ? other.error : error;
  }

  // Adds a line of one subset, whose channels start at `channel`.
  template <int channels> DLF_PORTABLE void add(const Fit<channels> &fit, int subset, int channel, bool second) {
    for (int i = 0; i < 2; i++) {
      for (int c = 0; c < channels; c++)
        endpoints[2 * subset + i] |= fit.codes[i][c] << 8 * (channel + c);
      (second ? second_indexes : indexes)[i] |= fit.indexes[i];
    }
    error += fit.error;
  }

  DLF_PORTABLE Block pack(int i) const {
    const auto word = [&](const Int &value) { return static_cast<uint32_t>(lane(value, i)); };
    return Bc7Block{lane(mode, i),
                    lane(partition, i),
                    lane(rotation, i),
                    lane(swaps_indexes, i),
                    {word(endpoints[0]), word(endpoints[1]), word(endpoints[2]), word(endpoints[3])},
                    {word(indexes[0]) | uint64_t{word(indexes[1])} << 32},
                    {word(second_indexes[0]) | uint64_t{word(second_indexes[1])} << 32}}
        .pack();
  }
};

// The sums of some texels' channels and of their products, from which their scatter follows. They are whole numbers
// below 2^24, and so exact.
template <int channels> struct Moments {
  static constexpr int size = channels * (channels + 3) / 2;
  Float sums[size];

  DLF_PORTABLE void add(const Channel *texels, int texel) {
    for (int c = 0, next = channels; c < channels; c++) {
      sums[c] += texels[c][texel];
      for (int k = 0; k <= c; k++)
        sums[next++] += texels[c][texel] * texels[k][texel];
    }
  }

  static DLF_PORTABLE Moments of_block(const Channel *texels) {
    Moments moments{};
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      moments.add(texels, i);
    return moments;
  }

  DLF_PORTABLE Moments without(const Moments &other) const {
    Moments rest;
    for (int i = 0; i < size; i++)
      rest.sums[i] = sums[i] - other.sums[i];
    return rest;
  }

  DLF_PORTABLE Scatter<channels> scatter(int count) const {
    const float share = 1 / static_cast<float>(count);
    Scatter<channels> result;
    for (int c = 0, next = channels; c < channels; c++)
      for (int k = 0; k <= c; k++)
        result.of[c][k] = result.of[k][c] = sums[next++] - sums[c] * sums[k] * share;
    return result;
  }
};

// About the error that one line would leave: all the scatter off its axis, and a little of that along it.
template <int channels> DLF_PORTABLE Float estimated_error(const Scatter<channels> &scatter) {
  Float axis[channels];
  return scatter.total() - 0.98F * scatter.principal_axis(axis, 2);
}

// On scikit-image's photographs a third round gains 0.04 dB, and takes 40% longer.
inline constexpr int tried_partitions = 3, bc7_rounds = 2;

// Finds the partitions into two subsets that promise the least error, the best first.
template <int channels> DLF_NOT_INLINED void rank_partitions(const Channel *texels, Int (&best)[tried_partitions]) {
  const auto whole = Moments<channels>::of_block(texels);
  Float errors[tried_partitions];
  for (int i = 0; i < tried_partitions; i++) {
    errors[i] = all(huge_error);
    best[i] = Int{};
  }
  DLF_ROLLED
  for (int number = 0; number < 64; number++) {
    Moments<channels> second{};
    int count = 0;
    DLF_ROLLED
    for (int rest = Partition::second_subset(number); rest != 0; count++) {
      const int texel = rules::highest_bit(rest);
      second.add(texels, texel);
      rest ^= 1 << texel;
    }
    Float error =
        estimated_error(second.scatter(count)) + estimated_error(whole.without(second).scatter(block_texels - count));
    Int partition = all(number);
    for (int i = 0; i < tried_partitions; i++) {
      const auto better = error < errors[i];
      const Float worse_error = better ? errors[i] : error;
      const Int worse = better ? best[i] : partition;
      errors[i] = better ? error : errors[i];
      best[i] = better ? partition : best[i];
      error = worse_error;
      partition = worse;
    }
  }
}

// Any mode with one set of indexes. The result's error starts at `handicap`.
template <int channels>
DLF_NOT_INLINED Bc7Choice fit_mode(const Channel *texels, int number, Int partition, Float handicap) {
  const Bc7Mode mode = Bc7Mode::numbered(number);
  const CodePrecision precision{{mode.colour_bits, mode.colour_bits, mode.colour_bits, mode.alpha_bits}, mode.p_bits};
  const Int second =
      from_lanes([&](int i) { return mode.subsets == 2 ? Partition::second_subset(lane(partition, i)) : 0; });
  Bc7Choice choice{.mode = all(number), .partition = partition, .error = handicap};
  DLF_ROLLED
  for (int subset = 0; subset < mode.subsets; subset++)
    choice.add(fit_line<channels>(texels, subset ? second : ~second, precision, 1 << mode.index_bits, bc7_rounds),
               subset, 0, false);
  return choice;
}

// The rotation that moves to alpha the channel without which the others lie nearest to a line.
DLF_PORTABLE Int best_rotation(const Channel *texels) {
  const Scatter<4> scatter = Moments<4>::of_block(texels).scatter(block_texels);
  Int best{};
  Float least = all(huge_error);
  DLF_ROLLED
  for (int rotation = 0; rotation < 4; rotation++) {
    const int alone = (rotation + 3) % 4;
    Scatter<3> others;
    for (int c = 0; c < 3; c++)
      for (int k = 0; k < 3; k++)
        others.of[c][k] = scatter.of[c == alone ? 3 : c][k == alone ? 3 : k];
    const Float error = estimated_error(others) + 0.02F * scatter.of[alone][alone];
    best = error < least ? all(rotation) : best;
    least = lesser(error, least);
  }
  return best;
}

// A second call undoes it.
DLF_PORTABLE void rotate(Channel *texels, Int rotation) {
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++)
    for (int c = 0; c < 3; c++) {
      const Float alpha = texels[3][i];
      texels[3][i] = rotation == c + 1 ? texels[c][i] : alpha;
      texels[c][i] = rotation == c + 1 ? alpha : texels[c][i];
    }
}

DLF_PORTABLE void try_separate_channel(Channel *texels, Bc7Choice &best) {
  const Int rotation = best_rotation(texels);
  rotate(texels, rotation);
  // Mode 5, and then mode 4 with its indexes each way round.
  DLF_ROLLED
  for (int variant = 0; variant < 3; variant++) {
    const int number = variant == 0 ? 5 : 4;
    const bool swaps = variant == 2;
    const Bc7Mode mode = Bc7Mode::numbered(number);
    const CodePrecision colour{{mode.colour_bits, mode.colour_bits, mode.colour_bits}}, alpha{{mode.alpha_bits}};
    const int first = 1 << mode.index_bits, second = 1 << mode.second_index_bits;
    Bc7Choice choice{.mode = all(number), .rotation = rotation, .swaps_indexes = all(int{swaps})};
    choice.add(fit_line<3>(texels, all(whole_block), colour, swaps ? second : first, bc7_rounds), 0, 0, swaps);
    choice.add(fit_line<1>(texels + 3, all(whole_block), alpha, swaps ? first : second, bc7_rounds), 0, 3, !swaps);
    best.keep_better(choice);
  }
  rotate(texels, rotation);
}

DLF_NOT_INLINED void encode_bc7(Channel *texels, Block *blocks) {
  Bc7Choice best = fit_mode<4>(texels, 6, Int{}, Float{});
  try_separate_channel(texels, best);

  Float least_alpha = texels[3][0];
  DLF_ROLLED
  for (int i = 1; i < block_texels; i++)
    least_alpha = lesser(least_alpha, texels[3][i]);
  Int partitions[tried_partitions];
  if (const auto wanted = (least_alpha == 255.0F) & (best.error > 0.0F); any(wanted)) {
    rank_partitions<3>(texels, partitions);
    DLF_ROLLED
    for (int i = 0; i < 2 * tried_partitions; i++)
      best.keep_better(fit_mode<3>(texels, i % 2 ? 3 : 1, partitions[i / 2], wanted ? Float{} : all(huge_error)));
  }
  if (const auto wanted = (least_alpha < 255.0F) & (best.error > 0.0F); any(wanted)) {
    rank_partitions<4>(texels, partitions);
    DLF_ROLLED
    for (const Int &partition : partitions)
      best.keep_better(fit_mode<4>(texels, 7, partition, wanted ? Float{} : all(huge_error)));
  }
  DLF_ROLLED
  for (int i = 0; i < lanes; i++)
    blocks[i] = best.pack(i);
}
