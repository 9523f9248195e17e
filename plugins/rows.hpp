// The bytes that one read or write touches on a device. On the host they are adjacent.
#pragma once
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace dlf::plugins {

// `count` runs of `bytes`, which start `pitch` apart.
struct Rows {
  uint64_t offset, bytes, pitch = 0, count = 1;

  uint64_t total() const { return bytes * count; }
  uint64_t start(uint64_t row) const { return offset + row * pitch; }
};

// Cuts `all` into pieces of bounded size, and calls `visit(piece, its offset on the host)` for each in turn.
template <class Visit> void for_each_piece(const Rows &all, uint64_t max_bytes, uint64_t max_rows, Visit visit) {
  const uint64_t step = std::clamp<uint64_t>(max_bytes / all.bytes, 1, max_rows);
  for (uint64_t row = 0; row < all.count; row += step)
    for (uint64_t done = 0; done < all.bytes; done += max_bytes)
      visit(Rows{all.start(row) + done, std::min(max_bytes, all.bytes - done), all.pitch,
                 std::min(step, all.count - row)},
            row * all.bytes + done);
}

// For memory that the CPU can address.
inline void read_mapped(const std::byte *mapped, const Rows &rows, std::byte *host) {
  for (uint64_t row = 0; row < rows.count; row++)
    std::memcpy(host + row * rows.bytes, mapped + rows.start(row), rows.bytes);
}

inline void write_mapped(std::byte *mapped, const Rows &rows, const std::byte *host) {
  for (uint64_t row = 0; row < rows.count; row++)
    std::memcpy(mapped + rows.start(row), host + row * rows.bytes, rows.bytes);
}

} // namespace dlf::plugins
