// How a transform's kernel reads and writes single elements of an operand, whatever its type, alignment and memory.
#pragma once
#include "backends/cuda/kernels/general.hpp"

namespace dlf::cuda {

// A pageable operand that is only read travels in the parameter, if its window has at most this many bytes.
inline constexpr int64_t most_carried_bytes = 512;

struct Access {
  Operand base;
  Format format;
  uint8_t first_bit, bits; // where element 0 starts in its byte, and the size of an element in memory

  // `offset` counts elements from element 0. `moved` is added to the address, in bytes.
  DLF_DEVICE uint64_t code(const void *parameter, int64_t offset, uint64_t moved = 0) const {
    const int64_t at = first_bit + offset * bits;
    const int bit = static_cast<int>(at & 7);
    return General::read(base.address(parameter) + moved + (at >> 3), (bit + bits + 7) / 8) >> bit;
  }

  // Rounded to float32, or `otherwise` if the operand is absent.
  DLF_DEVICE float value(const void *parameter, int64_t offset, float otherwise = 0, uint64_t moved = 0) const {
    if (!base.present())
      return otherwise;
    const uint64_t stored = code(parameter, offset, moved);
    if (format.family == Family::floating && format.bits == 32)
      return rules::float_of(static_cast<uint32_t>(stored));
    constexpr Format float32 = format_of(Type::float32);
    return rules::float_of(static_cast<uint32_t>(rules::encode_float(rules::decode(stored, format), float32, false)));
  }

  DLF_DEVICE uint64_t encoded(float value, bool saturate, bool round) const {
    constexpr Format float32 = format_of(Type::float32);
    return rules::encode(rules::decode_float(rules::bits_of(value), float32), format, saturate, round);
  }

  // For elements of whole bytes.
  DLF_DEVICE void write(int64_t offset, uint64_t code, uint64_t moved = 0) const {
    General::write(base.at + moved + offset * (bits / 8), bits / 8, code);
  }

  // A packed element is written only by the launch for its start bit: see General::start_bit_period.
  DLF_DEVICE void write_packed(int64_t offset, uint64_t code, int start_bit, uint64_t moved = 0) const {
    const int64_t at = first_bit + offset * bits;
    if ((at & (General::start_bit_period - 1)) != start_bit)
      return;
    const int bit = static_cast<int>(at & 7), bytes = (bit + bits + 7) / 8;
    const uint64_t address = base.at + moved + (at >> 3);
    General::write(address, bytes, (General::read(address, bytes) & ~(rules::ones(bits) << bit)) | code << bit);
  }
};

} // namespace dlf::cuda
