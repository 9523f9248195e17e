// The encoders of BC1 to BC6H, and the choice among all of them. See fit-inl.hpp for the types.

// Half a block, of 64 bits.
struct Words {
  Int low, high;

  // Sets a field that is still zero.
  DLF_PORTABLE void put(Int value, int at, int bits) {
    if (at < 32)
      low |= value << at;
    if (at + bits > 32)
      high |= at < 32 ? value >> (32 - at) : value << (at - 32);
  }

  DLF_PORTABLE uint64_t of_lane(int i) const {
    return static_cast<uint32_t>(lane(low, i)) | uint64_t{static_cast<uint32_t>(lane(high, i))} << 32;
  }
};

template <class Condition> DLF_PORTABLE Words either(Condition condition, const Words &a, const Words &b) {
  return {condition ? a.low : b.low, condition ? a.high : b.high};
}

// A bit for each texel whose value lies from `least` to `most`.
DLF_PORTABLE Int texels_within(const Channel &values, float least, float most) {
  Int members{};
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++)
    members |= ((values[i] >= least) & (values[i] <= most)) ? all(1 << i) : Int{};
  return members;
}

// The layout of BC1 to BC5: two endpoints, whose order tells the number of levels, and then the indexes. Indexes 0 and
// 1 are the endpoints, and the levels between them follow. A texel that is not a member takes `outside(texel)`.
template <int index_bits, int channels, class Outside>
DLF_PORTABLE Words pack_line(Int first, Int second, const Fit<channels> &fit, int levels, Int members,
                             Outside outside) {
  constexpr int endpoint_bits = 32 - 8 * index_bits, mask = (1 << endpoint_bits) - 1;
  const auto reversed = levels == 1 << index_bits ? first < second : first > second;
  Words words{((reversed ? second : first) & mask) | ((reversed ? first : second) & mask) << endpoint_bits, Int{}};
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++) {
    const Int level = reversed ? levels - 1 - fit.index(i) : fit.index(i);
    const Int index = ((level == 0) | (first == second)) ? Int{} : level == levels - 1 ? all(1) : level + 1;
    words.put((members >> i & 1) != 0 ? index : outside(i), 2 * endpoint_bits + index_bits * i, index_bits);
  }
  return words;
}

// With 3 levels, the texels that are not members are transparent.
DLF_NOT_INLINED Words encode_colours(const Channel *texels, Int members, int levels) {
  const Fit<3> fit = fit_line<3>(texels, members, CodePrecision{{5, 6, 5}}, levels, 2);
  const auto colour = [&](int end) { return fit.codes[end][0] << 11 | fit.codes[end][1] << 5 | fit.codes[end][2]; };
  return pack_line<2>(colour(0), colour(1), fit, levels, members, [](int) { return all(3); });
}

DLF_PORTABLE Words encode_bc1(const Channel *texels) {
  const Int opaque = texels_within(texels[3], 128, 255);
  const Words solid = encode_colours(texels, all(whole_block), 4);
  return any(opaque != whole_block) ? either(opaque != whole_block, encode_colours(texels, opaque, 3), solid) : solid;
}

DLF_PORTABLE Words encode_bc2_alpha(const Channel &alpha) {
  Words words{};
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++)
    words.put(to_int(rounded(alpha[i] * (1.0F / 17))), 4 * i, 4);
  return words;
}

// One channel of BC4 or BC5, or BC3's alpha. Signed values are 128 too high, from 1 to 255.
DLF_NOT_INLINED Words encode_channel(const Channel &values, bool is_signed) {
  const int lowest = is_signed ? 1 : 0;
  const auto encode = [&](Int members, int levels, Float &error) {
    const Fit<1> fit = fit_line<1>(&values, members, CodePrecision{{8}}, levels, 3);
    const auto endpoint = [&](int end) { return greater(fit.codes[end][0], all(lowest)) - 128 * lowest; };
    error = fit.error;
    return pack_line<3>(endpoint(0), endpoint(1), fit, levels, members,
                        [&](int i) { return values[i] < 128.0F ? all(6) : all(7); });
  };
  Float error_of_eight, error_of_six;
  const Words eight = encode(all(whole_block), 8, error_of_eight);
  // With 6 levels, the two extremes have indexes of their own.
  const Int inner = texels_within(values, static_cast<float>(lowest) + 0.25F, 254.75F);
  if (!any(inner != whole_block))
    return eight;
  const Words six = encode(inner, 6, error_of_six);
  return either((inner != whole_block) & (error_of_six <= error_of_eight), six, eight);
}

// The endpoints of BC6H's four modes with one subset. Those with more bits store the second endpoint as a shorter
// difference from the first, so this takes the finest mode that can span the line.
struct Bc6hPrecision {
  bool is_signed;
  // The range of the block's texels. A line that left it would overshoot exponentially.
  Float least[3], most[3];

  static DLF_PORTABLE int endpoint_bits(int mode) { return mode == 3 ? 16 : 10 + mode; }
  static DLF_PORTABLE int second_bits(int mode) { return mode == 3 ? 4 : 10 - mode; }

  DLF_PORTABLE Endpoints<3> round(const Line<3> &line) const {
    const int highest = is_signed ? 0x7fff : 0xffff;
    const auto limit = static_cast<float>(highest);
    Float ends[2][3], longest{};
    for (int c = 0; c < 3; c++) {
      for (int end = 0; end < 2; end++)
        ends[end][c] = clamped(lesser(greater(line.ends[end][c], least[c]), most[c]), is_signed ? -limit : 0, limit);
      longest = greater(longest, greater(ends[1][c] - ends[0][c], ends[0][c] - ends[1][c]));
    }
    Endpoints<3> result{};
    Float step = all(64.0F);
    for (int mode = 1; mode < 4; mode++) {
      const int mode_step = 1 << (16 - endpoint_bits(mode)), reach = ((1 << (second_bits(mode) - 1)) - 1) * mode_step;
      const auto spans = longest < static_cast<float>(reach);
      result.mode = spans ? all(mode) : result.mode;
      step = spans ? all(static_cast<float>(mode_step)) : step;
    }
    const Float per_step = 1.0F / step;
    for (int end = 0; end < 2; end++)
      for (int c = 0; c < 3; c++) {
        // This follows widen_bc6h.
        const Int code = to_int(ends[end][c] * per_step);
        const Float start = to_float(greater(code, -code)) * step;
        const Float wide = code == 0 ? Float{} : start + step > limit ? all(limit) : start + step * 0.5F;
        result.codes[end][c] = code;
        result.values[end][c] = code < 0 ? -wide : wide;
      }
    return result;
  }
};

// The values are float16's bits, as a sign and a magnitude. Errors in those are nearly relative errors of the light.
DLF_NOT_INLINED void encode_bc6h(Channel *texels, bool is_signed, Block *blocks) {
  Bc6hPrecision precision{is_signed, {}, {}};
  // The decoder scales by 31/64 or 31/32 and truncates, so this aims at the middle of what gives each value.
  DLF_ROLLED
  for (int i = 0; i < block_texels; i++)
    for (int c = 0; c < 3; c++) {
      const Float half = texels[c][i], middle = half > 0.0F ? half + 0.5F : half < 0.0F ? half - 0.5F : half;
      texels[c][i] = rounded(middle * (is_signed ? 32.0F / 31 : 64.0F / 31));
      precision.least[c] = i == 0 ? texels[c][i] : lesser(precision.least[c], texels[c][i]);
      precision.most[c] = i == 0 ? texels[c][i] : greater(precision.most[c], texels[c][i]);
    }
  const Fit<3> fit = fit_line<3>(texels, all(whole_block), precision, 16, 3);

  // The anchor's index must be in the lower half.
  const auto reversed = fit.index(0) > 7;
  Words head{fit.mode << 2 | 3, Int{}};
  Words tail{reversed ? ~fit.indexes[0] : fit.indexes[0], reversed ? ~fit.indexes[1] : fit.indexes[1]};
  tail.low = (tail.low & ~15) | (tail.low & 7) << 1;
  for (int c = 0; c < 3; c++) {
    const Int first = reversed ? fit.codes[1][c] : fit.codes[0][c],
              second = reversed ? fit.codes[0][c] : fit.codes[1][c];
    // The second endpoint shares its 10 bits with the first one's highest, which lie in reverse order.
    Int shared = second & 1023;
    for (int mode = 1; mode < 4; mode++) {
      Int field = (second - first) & ((1 << Bc6hPrecision::second_bits(mode)) - 1);
      for (int bit = 10; bit < Bc6hPrecision::endpoint_bits(mode); bit++)
        field |= (first >> bit & 1) << (19 - bit);
      shared = fit.mode == mode ? field : shared;
    }
    head.put(first & 1023, 5 + 10 * c, 10);
    head.put(shared, 35 + 10 * c, 10);
    tail.low |= c == 2 ? shared >> 9 : Int{};
  }
  DLF_ROLLED
  for (int i = 0; i < lanes; i++)
    blocks[i] = {head.of_lane(i), tail.of_lane(i)};
}

// One value of the type `rule.texel`, as the encoders take it.
DLF_PORTABLE Float value_of(Int bits, const Compression &rule, int channel) {
  const BlockFormat format = rule.format;
  if (rule.texel == Type::uint8)
    return to_float(bits);
  if (rule.texel == Type::int8)
    return to_float(greater(bits ^ 128, all(1)));
  if (rule.texel == Type::float16) {
    const Int magnitude = bits & 0x7fff, finite = magnitude > 0x7c00 ? Int{} : lesser(magnitude, all(0x7bff));
    return to_float(bits < 0x8000 ? finite : format.is_signed ? -finite : Int{});
  }
  if (format.srgb && channel < 3)
    return to_float(from_lanes([&](int i) { return srgb::to_code(rules::float_of(lane(bits, i))); }));
  const Int number = (bits & 0x7fffffff) > 0x7f800000 ? Int{} : bits;
  Float fraction;
  memcpy(&fraction, &number, sizeof fraction);
  const Float code = format.is_signed ? clamped(fraction, -1, 1) * 127.0F + 128.0F : clamped(fraction, 0, 1) * 255.0F;
  return format.interpolates_finely() ? code : rounded(code);
}

// Encodes `lanes` blocks, whose values are `bits_of(channel, texel)`. Alpha is opaque with fewer than four channels.
template <class BitsOf> DLF_PORTABLE void encode(BitsOf bits_of, int channels, const Compression &rule, Block *blocks) {
  Channel texels[4];
  DLF_ROLLED
  for (int c = 0; c < 4; c++) {
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      texels[c][i] = c < channels ? value_of(bits_of(c, i), rule, c) : all(255.0F);
  }
  const BlockFormat format = rule.format;
  if (format.codec == Codec::bc7)
    return encode_bc7(texels, blocks);
  if (format.codec == Codec::bc6h)
    return encode_bc6h(texels, format.is_signed, blocks);
  Words first{}, second{};
  if (format.codec == Codec::bc1)
    first = encode_bc1(texels);
  else if (format.codec == Codec::bc2)
    first = encode_bc2_alpha(texels[3]);
  else
    first = encode_channel(texels[format.codec == Codec::bc3 ? 3 : 0], format.is_signed);
  if (format.codec == Codec::bc5)
    second = encode_channel(texels[1], format.is_signed);
  else if (format.bytes() == 16)
    second = encode_colours(texels, all(whole_block), 4);
  DLF_ROLLED
  for (int i = 0; i < lanes; i++)
    blocks[i] = {first.of_lane(i), second.of_lane(i)};
}
