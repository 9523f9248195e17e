// The table of CUDA array formats, and what describes one array. It needs no CUDA header.
#pragma once
#include "core/types.hpp"

#include <span>

namespace dlf {

// How a video format holds Y, U and V.
struct VideoSamples {
  enum Order : uint8_t {
    planes, // Y in the first, and U and V in one each or interleaved in the second
    yuyv,   // four values for two pixels
    vuya,
    uyva,
    uyva_word, // 10, 10, 10 and 2 bits of a uint32, from the lowest
  };

  Order order = planes;
  uint8_t across = 1, down = 1; // the pixels that share one U and V
  uint8_t bits = 0;             // of a sample, where it fills only the high bits of its value or a part of a word
};

struct ArrayFormat {
  enum Kind : uint8_t {
    plain,
    normalised, // integer codes that stand for [0, 1] or [-1, 1]
    compressed, // blocks of 4x4 texels
    packed,     // words that hold several channels each
    planar,
  };

  uint32_t number;  // the CUarray_format
  const char *name; // without CU_AD_FORMAT_
  Kind kind;
  Type stored;
  uint8_t channels = 0; // 0: the array chooses 1, 2 or 4
  uint8_t values = 0;   // of the stored type in one texel or block; 0 where the array or its planes decide
  uint8_t planes = 1;
  bool video = false, srgb = false;
  VideoSamples samples{};
  int since = 0; // the first driver that has it, as cuDriverGetVersion counts, where ours can be older

  int block_edge() const { return kind == compressed ? 4 : 1; }
  // Whether a float tensor can be had only from the texture unit.
  bool decoded() const { return kind == compressed || (kind == packed && !video); }
  // Whether a texture reads each stored integer as a fraction of the largest one. It does so for plain integers of 8
  // and 16 bits too, unless it has CU_TRSF_READ_AS_INTEGER.
  bool sampled_as_fractions() const;
  // The UNORM or SNORM type of those fractions.
  Type scaled() const;
  // The CUDA_ARRAY3D_* flags without which the driver refuses it.
  uint32_t needed_flags() const { return video ? 0x100 : 0; }
};

std::span<const ArrayFormat> array_formats();
// Both throw UNSUPPORTED if there is none. Three channels get a format of four.
const ArrayFormat &array_format(uint32_t number);
const ArrayFormat &array_format_for(DLDataType dtype, uint32_t channels, bool is_normalised);

struct ArrayDesc {
  const ArrayFormat *format;
  uint64_t width, height, depth; // in texels; 0 for an axis that is absent
  uint32_t channels, flags = 0, levels = 0;

  // A cell is what is stored as a whole: a texel, or a compressed block.
  int64_t cell_values() const { return format->values ? format->values : channels; }
  int64_t cell_bytes() const { return cell_values() * element_of(format->stored).bytes(); }
  bool two_dimensional() const { return height > 0 && depth == 0; }
};

} // namespace dlf
