// Random shapes, layouts, types and transfers. A seed gives the same ones on every machine.
#pragma once
#include "support/reference.hpp"

#include <random>

namespace suite {

// `count`, scaled by DLFERRY_TEST_PERCENT: lower under a sanitizer, and higher to search for rare faults.
int rounds(int count);

class Generator {
public:
  explicit Generator(uint64_t seed) : engine_(seed) {}

  uint64_t bits();
  // Both ends included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(bits() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T> T pick(const std::vector<T> &choices) { return choices[bits() % choices.size()]; }
  template <class T> T pick(std::initializer_list<T> choices) { return choices.begin()[bits() % choices.size()]; }
  std::vector<int32_t> permutation(size_t count);

  // With at most `limit` elements, and at least `least_axes`.
  Shape shape(int64_t limit, size_t least_axes = 0);
  // With more than half of `count` elements.
  Shape large_shape(int64_t count);
  const Type &type();
  // A type that `from` converts to; often `from` itself.
  const Type &type_after(const Type &from);
  // Any order of axes, with steps, gaps, reversals, offsets and misalignment. Only a source may repeat elements.
  Layout layout(DLDataType dtype, const Shape &shape, bool is_source);
  // Numbers of everyday sizes with special ones among them, where noise would mostly overflow or vanish.
  void fill(const Operand &operand);

  // Between random types, which are real and have no lanes if `for_factors`. The source's axes from `first_free_axis`
  // on may be permuted.
  Transfer transfer(Memory to, Memory from, const Shape &shape, bool for_factors = false, size_t first_free_axis = 0);
  // Adds a scale, a bias or both, which broadcast against `shape`, each in one of `places`.
  void add_factors(Transfer &transfer, const Shape &shape, const std::vector<Memory> &places);

private:
  Operand factor(const Shape &shape, Memory memory);

  std::mt19937_64 engine_;
};

} // namespace suite
