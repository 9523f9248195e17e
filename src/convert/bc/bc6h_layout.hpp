// The fields of a BC6H block, in each of its 14 modes. A mode scatters the bits of its endpoints over the block.
#pragma once
#include "convert/bc/block.hpp"

namespace dlf::bc {

struct Bc6hMode {
  uint8_t number;         // the block's lowest 2 bits if they are 0 or 1, and else its lowest 5
  uint8_t count = 0;      // of endpoint bits
  uint8_t first_bits = 0; // of each channel of the first endpoint
  // Of the others. If they have fewer bits than the first, they are signed differences from it.
  uint8_t other_bits[3] = {};
  uint8_t places[75] = {}; // where each stored bit belongs: 16 * (3 * endpoint + channel) + bit

  // `layout` has the specification's notation. g2[3:0] is four bits of green in endpoint 2, of which bit 0 comes first.
  constexpr Bc6hMode(uint8_t mode_number, const char *layout) : number(mode_number) {
    const auto read_number = [&] {
      int value = 0;
      for (layout++; *layout >= '0' && *layout <= '9'; layout++)
        value = value * 10 + *layout - '0';
      return value;
    };
    while (*layout) {
      const int channel = *layout == 'r' ? 0 : *layout == 'g' ? 1 : 2, endpoint = read_number();
      const int last = read_number(), first = *layout == ':' ? read_number() : last, step = first <= last ? 1 : -1;
      for (int bit = first; bit != last + step; bit += step) {
        places[count++] = static_cast<uint8_t>(16 * (3 * endpoint + channel) + bit);
        first_bits += endpoint == 0 && channel == 0;
        other_bits[channel] += endpoint == 1;
      }
      layout += layout[1] ? 2 : 1;
    }
  }

  DLF_PORTABLE int subsets() const { return number % 4 == 3 ? 1 : 2; }

  // NULL for the four numbers that are reserved.
  static DLF_PORTABLE const Bc6hMode *numbered(int number);
};

DLF_PORTABLE const Bc6hMode *Bc6hMode::numbered(int number) {
  // clang-format off
  static constexpr Bc6hMode modes[] = {
      {0,  "g2[4] b2[4] b3[4] r0[9:0] g0[9:0] b0[9:0] r1[4:0] g3[4] g2[3:0] g1[4:0] b3[0] g3[3:0] b1[4:0] b3[1] "
           "b2[3:0] r2[4:0] b3[2] r3[4:0] b3[3]"},
      {1,  "g2[5] g3[4] g3[5] r0[6:0] b3[0] b3[1] b2[4] g0[6:0] b2[5] b3[2] g2[4] b0[6:0] b3[3] b3[5] b3[4] r1[5:0] "
           "g2[3:0] g1[5:0] g3[3:0] b1[5:0] b2[3:0] r2[5:0] r3[5:0]"},
      {2,  "r0[9:0] g0[9:0] b0[9:0] r1[4:0] r0[10] g2[3:0] g1[3:0] g0[10] b3[0] g3[3:0] b1[3:0] b0[10] b3[1] b2[3:0] "
           "r2[4:0] b3[2] r3[4:0] b3[3]"},
      {6,  "r0[9:0] g0[9:0] b0[9:0] r1[3:0] r0[10] g3[4] g2[3:0] g1[4:0] g0[10] g3[3:0] b1[3:0] b0[10] b3[1] b2[3:0] "
           "r2[3:0] b3[0] b3[2] r3[3:0] g2[4] b3[3]"},
      {10, "r0[9:0] g0[9:0] b0[9:0] r1[3:0] r0[10] b2[4] g2[3:0] g1[3:0] g0[10] b3[0] g3[3:0] b1[4:0] b0[10] b2[3:0] "
           "r2[3:0] b3[1] b3[2] r3[3:0] b3[4] b3[3]"},
      {14, "r0[8:0] b2[4] g0[8:0] g2[4] b0[8:0] b3[4] r1[4:0] g3[4] g2[3:0] g1[4:0] b3[0] g3[3:0] b1[4:0] b3[1] "
           "b2[3:0] r2[4:0] b3[2] r3[4:0] b3[3]"},
      {18, "r0[7:0] g3[4] b2[4] g0[7:0] b3[2] g2[4] b0[7:0] b3[3] b3[4] r1[5:0] g2[3:0] g1[4:0] b3[0] g3[3:0] b1[4:0] "
           "b3[1] b2[3:0] r2[5:0] r3[5:0]"},
      {22, "r0[7:0] b3[0] b2[4] g0[7:0] g2[5] g2[4] b0[7:0] g3[5] b3[4] r1[4:0] g3[4] g2[3:0] g1[5:0] g3[3:0] b1[4:0] "
           "b3[1] b2[3:0] r2[4:0] b3[2] r3[4:0] b3[3]"},
      {26, "r0[7:0] b3[1] b2[4] g0[7:0] b2[5] g2[4] b0[7:0] b3[5] b3[4] r1[4:0] g3[4] g2[3:0] g1[4:0] b3[0] g3[3:0] "
           "b1[5:0] b2[3:0] r2[4:0] b3[2] r3[4:0] b3[3]"},
      {30, "r0[5:0] g3[4] b3[0] b3[1] b2[4] g0[5:0] g2[5] b2[5] b3[2] g2[4] b0[5:0] g3[5] b3[3] b3[5] b3[4] r1[5:0] "
           "g2[3:0] g1[5:0] g3[3:0] b1[5:0] b2[3:0] r2[5:0] r3[5:0]"},
      {3,  "r0[9:0] g0[9:0] b0[9:0] r1[9:0] g1[9:0] b1[9:0]"},
      {7,  "r0[9:0] g0[9:0] b0[9:0] r1[8:0] r0[10] g1[8:0] g0[10] b1[8:0] b0[10]"},
      {11, "r0[9:0] g0[9:0] b0[9:0] r1[7:0] r0[10:11] g1[7:0] g0[10:11] b1[7:0] b0[10:11]"},
      {15, "r0[9:0] g0[9:0] b0[9:0] r1[3:0] r0[10:15] g1[3:0] g0[10:15] b1[3:0] b0[10:15]"}};
  // clang-format on
  DLF_ROLLED
  for (const Bc6hMode &mode : modes)
    if (mode.number == number)
      return &mode;
  return nullptr;
}

} // namespace dlf::bc
