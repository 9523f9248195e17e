// Converts and scales one vector.
#pragma once
#include "backends/cuda/kernels/decode.hpp"
#include "backends/cuda/kernels/encode.hpp"
#include "backends/cuda/kernels/factors.hpp"

namespace dlf::cuda {

// Clamped, and extended to the width of T.
template <class T> DLF_DEVICE T integer_of(const Cast &cast, T code) {
  const auto sign = static_cast<T>(cast.from.sign);
  const T flipped = (code & static_cast<T>(cast.from.mask)) ^ sign;
  return smaller(larger(flipped, static_cast<T>(cast.lowest)), static_cast<T>(cast.highest)) - sign;
}

// Every path but the one through float32.
template <int from, int to, int count>
DLF_DEVICE Vector<to * count / 8> convert_directly(const Cast &cast, const Vector<from * count / 8> &in) {
  if constexpr (from == to)
    if (cast.path == Cast::Path::copy)
      return in;
  Vector<to * count / 8> out{};
  if constexpr (from >= 32 && to >= 32 && from + to > 64) {
    if (cast.path == Cast::Path::float64) {
      if constexpr (to == 64) {
        if (cast.from.kind == Cast::Kind::integer) {
          DLF_EACH (i, count)
            out.template set<64>(i, same_bits<uint64_t>(from_wide_integer<double>(cast, in.template get<from>(i))));
          return out;
        }
      }
      double values[count];
      DLF_EACH (i, count)
        values[i] = same_bits<double>(uint64_t{in.template get<from>(i)});
      encode_integers<to>(cast, values, out);
      return out;
    }
  }
  using Wide = Unsigned<(from > to ? from : to)>;
  DLF_EACH (i, count) {
    const Wide value = integer_of<Wide>(cast, in.template get<from>(i));
    const bool is_bool = to == 8 && cast.to.kind == Cast::Kind::boolean;
    out.template set<to>(i, is_bool ? value != 0 : value & static_cast<Wide>(cast.to.mask));
  }
  return out;
}

template <int from, int to, int count>
DLF_SHARED_CODE Vector<to * count / 8> convert_vector(const void *parameter, const Cast &cast, const Factors &factors,
                                                      Vector<from * count / 8> in, uint32_t slice, int32_t linear) {
  if constexpr (from == 8)
    DLF_EACH (k, in.size)
      in.words[k] >>= cast.from_shift;
  if (cast.path != Cast::Path::float32)
    return convert_directly<from, to, count>(cast, in);
  float values[count];
  decode<from>(cast, in, values);
  if (factors.any)
    factors.apply(parameter, slice, linear, values);
  return encode<to>(cast, values);
}

} // namespace dlf::cuda
