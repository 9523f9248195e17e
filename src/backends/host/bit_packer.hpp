#pragma once
#include "backends/host/layouts.hpp"

namespace dlf::host {

// Moves a tile of a type smaller than a byte between its packed form and a buffer with one byte for each element.
class BitPacker {
public:
  // In each loop, `to` is the buffer's stride and `from` the packed side's, in elements.
  BitPacker(const Loops &loops, int bits);

  // The tile's first element lies `bit` bits from `packed`.
  void unpack(const LayoutKernels &kernels, std::byte *buffer, const std::byte *packed, int64_t bit) const;
  // Keeps the bits of each byte that belong to other elements. The buffer's unused high bits must be zero.
  void pack(const LayoutKernels &kernels, const std::byte *buffer, std::byte *packed, int64_t bit) const;

private:
  template <class One, class Groups> void each_piece(int64_t bit, const One &one, const Groups &groups) const;

  Loops outer_;
  Loop run_;
  int bits_;
};

} // namespace dlf::host
