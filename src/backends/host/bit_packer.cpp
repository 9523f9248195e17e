#include "backends/host/bit_packer.hpp"

#include "backends/host/loops.hpp"

namespace dlf::host {

BitPacker::BitPacker(const Loops &loops, int bits) : outer_(merged(loops)), run_(take_first(outer_)), bits_(bits) {}

// Eight packed elements fill whole bytes, and SIMD handles such groups. This calls `groups` for those of a contiguous
// run, from its first element that starts on a byte, and `one` for each remaining element.
template <class One, class Groups> void BitPacker::each_piece(int64_t bit, const One &one, const Groups &groups) const {
  const Loop run = run_;
  const int bits = bits_;
  walk(outer_, {0, 0}, [&](Offset at) {
    const int64_t start = bit + at.from * bits;
    int64_t i = 0;
    if (run.from == 1 && run.to == 1 && run.extent >= 16) {
      for (; i < 8 && (start + i * bits) % 8 != 0; i++)
        one(at.to + i, start + i * bits);
      if (i < 8) {
        groups(at.to + i, (start + i * bits) / 8, (run.extent - i) / 8);
        i += (run.extent - i) / 8 * 8;
      }
    }
    for (; i < run.extent; i++)
      one(at.to + i * run.to, start + i * run.from * bits);
  });
}

void BitPacker::unpack(const LayoutKernels &kernels, std::byte *buffer, const std::byte *packed, int64_t bit) const {
  const int bits = bits_;
  const auto one = [=](int64_t index, int64_t position) {
    const std::byte *bytes = packed + (position >> 3);
    const int shift = static_cast<int>(position & 7);
    std::byte code = bytes[0] >> shift;
    if (shift + bits > 8)
      code |= bytes[1] << (8 - shift);
    buffer[index] = code & ~(std::byte{0xff} << bits);
  };
  each_piece(bit, one, [&](int64_t index, int64_t byte, int64_t groups) {
    kernels.unpack(buffer + index, packed + byte, groups, bits);
  });
}

void BitPacker::pack(const LayoutKernels &kernels, const std::byte *buffer, std::byte *packed, int64_t bit) const {
  const int bits = bits_;
  const auto one = [=](int64_t index, int64_t position) {
    std::byte *bytes = packed + (position >> 3);
    const int shift = static_cast<int>(position & 7);
    const std::byte code = buffer[index], mask = ~(std::byte{0xff} << bits);
    bytes[0] = (bytes[0] & ~(mask << shift)) | code << shift;
    if (shift + bits > 8)
      bytes[1] = (bytes[1] & ~(mask >> (8 - shift))) | code >> (8 - shift);
  };
  each_piece(bit, one, [&](int64_t index, int64_t byte, int64_t groups) {
    kernels.pack(packed + byte, buffer + index, groups, bits);
  });
}

} // namespace dlf::host
