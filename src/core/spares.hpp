#pragma once
#include <array>
#include <atomic>
#include <cstddef>

namespace dlf {

// Up to N objects that are kept for reuse. It has no lock, so a forked child can go on using it.
template <class T, size_t N> class Spares {
public:
  // NULL if none is kept.
  T *take() {
    for (std::atomic<T *> &cell : cells_)
      if (T *spare = cell.load(std::memory_order_relaxed) ? cell.exchange(nullptr) : nullptr)
        return spare;
    return nullptr;
  }

  // False if there is no room, and the object is still the caller's.
  bool keep(T *spare) {
    for (std::atomic<T *> &cell : cells_)
      if (T *empty = nullptr; cell.compare_exchange_strong(empty, spare))
        return true;
    return false;
  }

private:
  std::array<std::atomic<T *>, N> cells_{};
};

} // namespace dlf
