// Fills the end of a kernel's parameter with what the GPU could not reach otherwise: pageable factors and indexes.
#pragma once
#include "backends/cuda/kernels/operands.hpp"
#include "plan/job.hpp"

#include <memory>

namespace dlf::cuda {

using Stride = int64_t Axis::*;

template <class T> bool is_pageable(const std::optional<T> &operand) {
  if constexpr (std::is_same_v<T, Index>)
    return operand && operand->place.memory == Memory::pageable;
  else
    return operand && operand->memory == Memory::pageable;
}

// What the job puts in a payload, padding included: for its factors, and for each slice.
size_t factor_bytes(const Job &job);
size_t entry_bytes(const Job &job);
size_t entry_bytes(const std::optional<Index> &index);

// Gives a factor's stride along each axis in turn, from the fastest, as a kernel finds it: a pageable one is made
// dense.
class FactorStrides {
public:
  FactorStrides(const std::optional<Place> &factor, Stride stride) : dense_(is_pageable(factor)), stride_(stride) {}

  // In bytes.
  int64_t next(const Axis &axis) {
    if (!dense_ || axis.*stride_ == 0)
      return axis.*stride_ * int64_t{sizeof(float)};
    return std::exchange(size_, size_ * axis.extent);
  }

private:
  bool dense_;
  Stride stride_;
  int64_t size_ = sizeof(float);
};

// The caller has checked that what it adds fits.
class Payload {
public:
  template <class Parameter>
  explicit Payload(Parameter &parameter)
      : start_(reinterpret_cast<std::byte *>(&parameter)), used_(parameter.payload - start_) {}

  // The offset of what is added next.
  size_t used() const { return used_; }
  template <class T> T &add(const T &value) {
    return *std::construct_at(reinterpret_cast<T *>(start_ + std::exchange(used_, used_ + sizeof(T))), value);
  }
  void align(size_t alignment) { used_ = (used_ + alignment - 1) & ~(alignment - 1); }

  Operand add_factor(const Nest &nest, const std::optional<Place> &factor, Stride stride) {
    if (is_pageable(factor))
      return copy_factor(nest, *factor, stride);
    return {factor ? factor->address() : 0, factor ? Where::memory : Where::absent};
  }
  IndexOperand add_index(const std::optional<Index> &index, int64_t slices) {
    return index ? operand_of(*index, slices) : IndexOperand{.limit = ~uint64_t{0}};
  }

private:
  Operand copy_factor(const Nest &nest, const Place &factor, Stride stride);
  void copy_values(const Axis *first, const Axis *end, Stride stride, const std::byte *values);
  IndexOperand operand_of(const Index &index, int64_t slices);

  std::byte *start_;
  size_t used_;
};

} // namespace dlf::cuda
