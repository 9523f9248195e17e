#pragma once
#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <memory>
#include <type_traits>
#include <utility>

namespace dlf {

// A vector of plain values that allocates only above N of them. Unused slots are never initialised or copied: a small
// copy has 0.2 us for all its checks and planning.
template <class T, size_t N> class SmallVector {
  static_assert(std::is_trivial_v<T>);

public:
  SmallVector() {} // NOLINT(modernize-use-equals-default): the default one would zero the slots
  SmallVector(std::initializer_list<T> values) {
    for (const T &value : values)
      push_back(value);
  }
  SmallVector(const SmallVector &other) { *this = other; }
  SmallVector &operator=(const SmallVector &other) {
    if (this != &other) {
      size_ = 0;
      for (const T &value : other)
        push_back(value);
    }
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T *begin() { return data_; }
  T *end() { return data_ + size_; }
  const T *begin() const { return data_; }
  const T *end() const { return data_ + size_; }
  T &operator[](size_t i) { return data_[i]; }
  const T &operator[](size_t i) const { return data_[i]; }
  T &back() { return data_[size_ - 1]; }
  const T &back() const { return data_[size_ - 1]; }

  void push_back(T value) {
    if (size_ == capacity_) [[unlikely]]
      grow();
    data_[size_++] = value;
  }
  void pop_back() { size_--; }
  // Keeps the first `size` values.
  void truncate(size_t size) { size_ = size; }
  void erase(const T *at) {
    std::copy(at + 1, std::as_const(*this).end(), data_ + (at - data_));
    size_--;
  }

private:
  [[gnu::noinline]] void grow() {
    auto larger = std::make_unique_for_overwrite<T[]>(2 * capacity_);
    std::copy(begin(), end(), larger.get());
    spilled_ = std::move(larger);
    data_ = spilled_.get();
    capacity_ *= 2;
  }

  std::array<T, N> slots_;
  T *data_ = slots_.data();
  size_t size_ = 0, capacity_ = N;
  std::unique_ptr<T[]> spilled_;
};

} // namespace dlf
