#pragma once
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <new>

namespace dlf {

// A base for the few small, final classes that each queued transfer needs, so that a loop of such transfers allocates
// nothing. The first 64 objects that are alive at once lie in static memory. It has no lock, so it survives a fork.
template <class T> class Pooled {
public:
  static void *operator new(size_t bytes) {
    for (uint64_t seen = taken; seen != UINT64_MAX;)
      if (const int cell = std::countr_one(seen); taken.compare_exchange_weak(seen, seen | uint64_t{1} << cell))
        return cells() + cell * sizeof(T);
    return ::operator new(bytes);
  }

  static void operator delete(void *memory) {
    const uintptr_t cell = (reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(cells())) / sizeof(T);
    if (cell < cell_count)
      taken &= ~(uint64_t{1} << cell);
    else
      ::operator delete(memory);
  }

private:
  friend T;
  Pooled() = default;

  static constexpr size_t cell_count = 64;
  static std::byte *cells() {
    alignas(T) static std::array<std::byte, cell_count * sizeof(T)> memory;
    return memory.data();
  }
  static constinit inline std::atomic<uint64_t> taken = 0; // a bit for each cell
};

} // namespace dlf
