// Fits a line to texels, which is the heart of every encoder.
//
// The encoders work on several blocks at once, one in each SIMD lane. Whoever includes them first defines, in a
// namespace of its own:
//
//   lanes                the number of blocks
//   Float, Int           a float32 or an int32 for each block; a comparison gives what `?:`, `&` and `|` take
//   to_float, to_int     conversions; the second truncates
//   any(condition)       whether it holds in some lane
//   lane(Int, i), from_lanes(function of i)
//
// A GPU thread has one lane, and plain numbers. Every machine gives the same bytes, because only IEEE additions,
// multiplications and divisions are used, in one order, and `any` only skips work whose result no lane would take.

using namespace ::dlf::bc;

using Channel = Float[block_texels];

inline constexpr float huge_error = 1e30F;

DLF_PORTABLE Float all(float value) { return Float{} + value; }
DLF_PORTABLE Int all(int value) { return Int{} + value; }
template <class T> DLF_PORTABLE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> DLF_PORTABLE T greater(T a, T b) { return a > b ? a : b; }
DLF_PORTABLE Float clamped(Float value, float low, float high) { return lesser(greater(value, all(low)), all(high)); }
// To the nearest integer: a float32 of this size has no fraction. The value is below 2^22.
DLF_PORTABLE Float rounded(Float value) { return (value + 0x1.8p23F) - 0x1.8p23F; }

template <int channels> DLF_PORTABLE Float dot(const Float (&a)[channels], const Float (&b)[channels]) {
  Float sum = a[0] * b[0];
  for (int c = 1; c < channels; c++)
    sum += a[c] * b[c];
  return sum;
}

// The sums of the products of texels' distances from their mean.
template <int channels> struct Scatter {
  Float of[channels][channels];

  DLF_PORTABLE Float total() const {
    Float sum = of[0][0];
    for (int c = 1; c < channels; c++)
      sum += of[c][c];
    return sum;
  }

  // Finds the direction in which the texels spread most, by power iteration from the widest channel. Returns the part
  // of `total` that lies along it.
  DLF_PORTABLE Float principal_axis(Float (&axis)[channels], int iterations) const {
    const Float scale = 1.0F / greater(total(), all(1e-3F));
    Float widest = all(-huge_error), next[channels] = {};
    for (int c = 0; c < channels; c++) {
      for (int k = 0; k < channels; k++)
        next[k] = of[c][c] > widest ? of[c][k] : next[k];
      widest = greater(widest, of[c][c]);
    }
    for (int i = 0; i < iterations; i++) {
      for (int c = 0; c < channels; c++)
        axis[c] = next[c] * scale;
      for (int c = 0; c < channels; c++)
        next[c] = dot(of[c], axis);
    }
    return dot(axis, next) / (dot(axis, axis) + 1e-20F);
  }
};

// The endpoints that would be best if they could be any numbers.
template <int channels> struct Line {
  Float ends[2][channels];
  // When rounding moves the first endpoint, the second does best to move this many times as far the other way.
  Float coupling;
};

// Endpoints that a block can store, and what they decode to.
template <int channels> struct Endpoints {
  Int codes[2][channels];
  Float values[2][channels];
  Int mode; // for a format in which the endpoints decide it
};

template <int channels> struct Fit {
  Int codes[2][channels], mode;
  Int indexes[2]; // 4 bits for each texel, counting levels from the first endpoint; 0 outside the subset
  Float error;    // the sum of squares

  DLF_PORTABLE Int index(int texel) const { return indexes[texel / 8] >> 4 * (texel % 8) & 15; }
};

// The texels of a block that share one line.
template <int channels> class Subset {
public:
  // `members` has a bit for each texel.
  DLF_PORTABLE Subset(const Channel *texels, Int members) : texels_(texels) {
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++) {
      member_[i] = to_float(members >> i & 1);
      count_ += member_[i];
      for (int c = 0; c < channels; c++)
        mean_[c] += member_[i] * texels[c][i];
    }
    count_ = greater(count_, all(1.0F));
    for (int c = 0; c < channels; c++)
      mean_[c] /= count_;
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      for (int c = 0; c < channels; c++)
        offsets_[i][c] = (texels[c][i] - mean_[c]) * member_[i];
  }

  // The principal axis, from the first texel on it to the last.
  DLF_PORTABLE Line<channels> principal_line() const {
    Scatter<channels> scatter{};
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++)
      for (int c = 0; c < channels; c++)
        for (int k = 0; k <= c; k++)
          scatter.of[c][k] += offsets_[i][c] * offsets_[i][k];
    for (int c = 0; c < channels; c++)
      for (int k = 0; k < c; k++)
        scatter.of[k][c] = scatter.of[c][k];
    Float axis[channels], least{}, most{};
    scatter.principal_axis(axis, channels == 1 ? 1 : 4);
    DLF_ROLLED
    for (int i = 0; i < block_texels; i++) {
      least = lesser(least, dot(offsets_[i], axis));
      most = greater(most, dot(offsets_[i], axis));
    }
    const Float scale = 1.0F / (dot(axis, axis) + 1e-20F);
    Line<channels> line{};
    for (int c = 0; c < channels; c++) {
      line.ends[0][c] = mean_[c] + least * scale * axis[c];
      line.ends[1][c] = mean_[c] + most * scale * axis[c];
    }
    return line;
  }

  // Gives each texel its nearest level, and keeps the result in `best` where it is better. Returns the line that suits
  // those levels best, by least squares.
  DLF_PORTABLE Line<channels> try_endpoints(const Endpoints<channels> &endpoints, int levels,
                                            Fit<channels> &best) const {
    const auto last = static_cast<float>(levels - 1);
    Float span[channels], start[channels], first[channels];
    for (int c = 0; c < channels; c++) {
      span[c] = endpoints.values[1][c] - endpoints.values[0][c];
      start[c] = mean_[c] - endpoints.values[0][c];
      first[c] = endpoints.values[0][c] + (channels > 1 ? 0x1p-7F : 0); // so that halves round up, as in a decoder
    }
    const Float scale = last / (dot(span, span) + 1e-20F), mean_along = dot(start, span);
    Float error{}, weights{}, squares{}, moments[channels] = {};
    Int indexes[2];
    for (int half = 0; half < 2; half++) {
      Int digits{};
      DLF_ROLLED
      for (int i = 8 * half + 7; i >= 8 * half; i--) {
        const Float index = rounded(clamped((dot(offsets_[i], span) + mean_along) * scale, 0, last)) * member_[i];
        const Float weight = rounded(index * (64 / last)) * 0x1p-6F;
        Float misses[channels];
        for (int c = 0; c < channels; c++) {
          const Float value = first[c] + span[c] * weight;
          misses[c] = (channels > 1 ? rounded(value) : value) - texels_[c][i]; // BC4 does not round to 8 bits
          moments[c] += weight * offsets_[i][c];
        }
        error += dot(misses, misses) * member_[i];
        weights += weight;
        squares += weight * weight;
        digits = digits << 4 | to_int(index);
      }
      indexes[half] = digits;
    }

    const auto better = error < best.error;
    for (int end = 0; end < 2; end++) {
      for (int c = 0; c < channels; c++)
        best.codes[end][c] = better ? endpoints.codes[end][c] : best.codes[end][c];
      best.indexes[end] = better ? indexes[end] : best.indexes[end];
    }
    best.mode = better ? endpoints.mode : best.mode;
    best.error = better ? error : best.error;
    return least_squares(weights, squares, moments, levels);
  }

private:
  // The arguments are the sums of the texels' weights, of their squares, and of the weights times the offsets.
  DLF_PORTABLE Line<channels> least_squares(Float weights, Float squares, const Float (&moments)[channels],
                                            int levels) const {
    const Float mean_weight = weights / count_, spread = squares - weights * mean_weight;
    const auto flat = spread < 1e-3F; // every texel has one level
    const Float scale = flat ? all(0.0F) : 1.0F / greater(spread, all(1e-3F));
    Line<channels> line;
    for (int c = 0; c < channels; c++) {
      line.ends[0][c] = mean_[c] - moments[c] * scale * mean_weight;
      line.ends[1][c] = line.ends[0][c] + moments[c] * scale;
    }
    // A flat colour aims for a level near the middle, which has finer steps than an endpoint.
    const int middle = (levels - 1) / 2;
    const float flat_coupling = static_cast<float>(levels - 1 - middle) / static_cast<float>(middle);
    line.coupling = flat ? all(flat_coupling) : (weights - squares) / greater(squares, all(1e-3F));
    return line;
  }

  const Channel *texels_;
  Float member_[block_texels];            // 1 or 0
  Float offsets_[block_texels][channels]; // from the mean; 0 outside the subset
  Float count_{}, mean_[channels] = {};
};

// Starts from the principal axis, and then chooses levels for the endpoints and endpoints for the levels in turn.
// `precision.round(line)` gives the endpoints that the format can store.
template <int channels, class Precision>
DLF_NOT_INLINED Fit<channels> fit_line(const Channel *texels, Int members, const Precision &precision, int levels,
                                       int rounds) {
  const Subset<channels> subset(texels, members);
  Line<channels> line = subset.principal_line();
  Fit<channels> best{.error = all(huge_error)};
  DLF_ROLLED
  for (int i = 0; i < rounds; i++)
    line = subset.try_endpoints(precision.round(line), levels, best);
  return best;
}

// The endpoints of every format but BC6H: a few bits for each channel, which are widened to 8.
struct CodePrecision {
  int bits[4]; // with the p-bit
  PBits p_bits = PBits::none;

  template <int channels> DLF_PORTABLE Endpoints<channels> round(const Line<channels> &line) const {
    Endpoints<channels> result{};
    if (p_bits == PBits::none) {
      round_end(line, 0, Int{}, result);
      round_end(line, 1, Int{}, result);
    } else if (p_bits == PBits::per_subset) {
      const Float even = round_end(line, 0, all(0), result), both_even = even + round_end(line, 1, all(0), result);
      const Float odd = round_end(line, 0, all(1), result), both_odd = odd + round_end(line, 1, all(1), result);
      const Int p = both_odd < both_even ? all(1) : all(0);
      round_end(line, 0, p, result);
      round_end(line, 1, p, result);
    } else {
      for (int end = 0; end < 2; end++) {
        const Float even = round_end(line, end, all(0), result), odd = round_end(line, end, all(1), result);
        round_end(line, end, odd < even ? all(1) : all(0), result);
      }
    }
    return result;
  }

private:
  // Sets one endpoint of `result`, the first before the second, and returns its squared error.
  template <int channels>
  DLF_PORTABLE Float round_end(const Line<channels> &line, int end, Int p, Endpoints<channels> &result) const {
    const int shift = p_bits != PBits::none;
    Float error{};
    for (int c = 0; c < channels; c++) {
      const Float moved = end == 0 ? Float{} : (result.values[0][c] - line.ends[0][c]) * line.coupling;
      const Float wanted = clamped(line.ends[end][c] - moved, 0, 255);
      const int largest = (1 << bits[c]) - 1;
      const Float steps = (wanted * (static_cast<float>(largest) / 255) - to_float(p)) * (shift ? 0.5F : 1.0F);
      const Int code = to_int(rounded(clamped(steps, 0, static_cast<float>(largest >> shift)))) << shift | p;
      result.codes[end][c] = code;
      result.values[end][c] = to_float(code << (8 - bits[c]) | code >> (2 * bits[c] - 8));
      const Float miss = result.values[end][c] - wanted;
      error += miss * miss;
      // An alpha that is opaque or clear must stay so, whatever p-bit the colour would like.
      if (c == 3)
        error += ((wanted > 254.5F) | (wanted < 0.5F)) ? miss * miss * 1000.0F : Float{};
    }
    return error;
  }
};

inline constexpr int whole_block = 0xffff;
