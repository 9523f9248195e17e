// The sRGB curve, between linear light and codes of 8 bits. It is tabulated, so the host and the GPU give the same
// bits.
#pragma once
#include "convert/rules.hpp"

#include <bit>

namespace dlf::srgb {

// IEC 61966-2-1. x^2.4 is x^2 times the fifth root of x^2, which Newton's method finds at compile time.
constexpr double curve(double encoded) {
  if (encoded <= 0.04045)
    return encoded / 12.92;
  const double base = (encoded + 0.055) / 1.055, square = base * base;
  double root = 1;
  for (int i = 0; i < 12; i++)
    root = (4 * root + square / (root * root * root * root)) / 5;
  return square * root;
}

struct Table {
  float at[256];

  static constexpr Table from(double first_code) {
    Table table{};
    for (int i = 0; i < 256; i++)
      table.at[i] = static_cast<float>(curve((first_code + i) / 255));
    return table;
  }
};

DLF_PORTABLE float to_linear(int code) {
  static constexpr Table linear = Table::from(0);
  return linear.at[code];
}

// Finds the nearest code without a search. The highest 16 bits of a float32 name a range so narrow that the code
// changes at most once within it.
struct Encoder {
  static constexpr uint32_t darkest = 0x39000000, brightest = 0x3f7fffff; // 2^-13, which is code 0, and just below 1

  Table next; // the light at which each code gives way to the next
  uint8_t first_codes[((brightest - darkest) >> 16) + 1];

  // CUDA 12.8 allows a static on the device no constructor.
  static constexpr Encoder make() {
    Encoder encoder{Table::from(0.5), {}};
    for (uint32_t range = 0, code = 0; range < sizeof encoder.first_codes; range++) {
      code += std::bit_cast<float>(darkest + (range << 16)) >= encoder.next.at[code];
      encoder.first_codes[range] = static_cast<uint8_t>(code);
    }
    return encoder;
  }
};

// NaN gives 0.
DLF_PORTABLE int to_code(float linear) {
  static constexpr Encoder encoder = Encoder::make();
  const uint32_t given = linear > 0 ? rules::bits_of(linear) : 0;
  const uint32_t bits = given < Encoder::darkest     ? Encoder::darkest
                        : given > Encoder::brightest ? Encoder::brightest
                                                     : given;
  const int code = encoder.first_codes[(bits - Encoder::darkest) >> 16];
  return code + (rules::float_of(bits) >= encoder.next.at[code]);
}

// What an H100's texture unit reads for a code. It keeps 8 significant bits, so it is up to 0.6% from the curve.
DLF_PORTABLE float as_sampled(int code) {
  static constexpr uint16_t sampled[256] = {
      0,     5,     10,    15,    20,    25,    30,    35,    40,    45,    50,    55,    60,    66,    72,    78,
      85,    92,    99,    107,   115,   123,   131,   140,   150,   159,   169,   180,   190,   201,   213,   224,
      236,   250,   262,   276,   290,   304,   318,   332,   348,   364,   380,   396,   412,   430,   448,   466,
      484,   504,   524,   544,   564,   584,   604,   624,   648,   672,   692,   716,   740,   764,   788,   816,
      840,   864,   896,   920,   944,   976,   1000,  1032,  1064,  1088,  1120,  1152,  1184,  1216,  1248,  1280,
      1312,  1352,  1384,  1416,  1456,  1488,  1528,  1560,  1600,  1640,  1672,  1712,  1752,  1792,  1832,  1872,
      1920,  1952,  2000,  2048,  2080,  2128,  2176,  2224,  2272,  2320,  2368,  2416,  2464,  2512,  2560,  2608,
      2656,  2704,  2752,  2816,  2864,  2912,  2976,  3024,  3072,  3136,  3184,  3248,  3296,  3360,  3424,  3472,
      3536,  3600,  3664,  3712,  3776,  3840,  3904,  3968,  4032,  4096,  4160,  4224,  4288,  4352,  4416,  4512,
      4576,  4640,  4704,  4768,  4864,  4928,  4992,  5056,  5152,  5216,  5280,  5376,  5440,  5536,  5600,  5696,
      5760,  5824,  5920,  6016,  6080,  6176,  6240,  6336,  6400,  6496,  6592,  6688,  6752,  6848,  6944,  7008,
      7104,  7200,  7296,  7392,  7488,  7584,  7680,  7744,  7872,  7936,  8064,  8128,  8256,  8320,  8448,  8512,
      8640,  8768,  8832,  8960,  9024,  9152,  9280,  9344,  9472,  9600,  9664,  9792,  9920,  9984,  10112, 10240,
      10304, 10432, 10560, 10688, 10816, 10880, 11008, 11136, 11264, 11392, 11456, 11584, 11712, 11840, 11968, 12096,
      12224, 12352, 12480, 12608, 12736, 12864, 12992, 13120, 13248, 13376, 13504, 13632, 13760, 13888, 14016, 14144,
      14272, 14400, 14528, 14656, 14848, 14976, 15104, 15232, 15360, 15488, 15616, 15744, 16000, 16128, 16256, 16384};
  return static_cast<float>(sampled[code]) / 16384;
}

} // namespace dlf::srgb
