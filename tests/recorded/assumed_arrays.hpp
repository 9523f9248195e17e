// The formats of CUDA 13.1, which no GPU has been asked about. Each is taken to behave as a recorded one, or where none
// has its planes, as one with other planes. Names, numbers and subsampling are those of cuda.h.
#pragma once
#include "recorded/arrays.hpp"

namespace recorded {

inline constexpr int assumed_since = 13010;

inline const std::vector<Format> &assumed_formats() {
  static const std::vector<Format> all = [] {
    std::vector<Format> made;
    const auto add = [&](const std::string &name, const char *like) -> Format & {
      Format &format = made.emplace_back(*std::ranges::find(formats(), like, &Format::name));
      format.name = name;
      format.number = 0x50 + static_cast<unsigned>(made.size());
      return format;
    };
    add("UINT8_PACKED_422", "YUY2");
    add("UINT8_PACKED_444", "AYUV");
    for (const bool semi : {true, false})
      for (const std::string sampling : {"420", "422", "444"})
        for (const unsigned bytes : {1, 2}) {
          const std::string name = "UINT" + std::to_string(8 * bytes) + (semi ? "_SEMIPLANAR_" : "_PLANAR_") + sampling;
          // UNSIGNED_INT8 and UNSIGNED_INT16 have the numbers 1 and 2.
          const Plane chroma{sampling == "444" ? 1U : 2U, sampling == "420" ? 2U : 1U, bytes, semi ? 2U : 1U};
          std::vector<Plane> &planes = add(name, "NV12").planes = {{1, 1, bytes, 1}};
          planes.resize(semi ? 2 : 3, chroma);
        }
    return made;
  }();
  return all;
}

// NULL if a driver of that version has none.
inline const Format *find_format(unsigned number, int driver_version) {
  const auto found = std::ranges::find(assumed_formats(), number, &Format::number);
  return found != assumed_formats().end() && driver_version >= assumed_since ? &*found : find_format(number);
}

} // namespace recorded
