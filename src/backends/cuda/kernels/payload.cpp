#include "backends/cuda/kernels/payload.hpp"

#include <algorithm>
#include <limits>

namespace dlf::cuda {
namespace {

// So that a kernel can read four values at once.
constexpr size_t factor_alignment = 16;

size_t bytes_of(const Nest &nest, const std::optional<Place> &factor, Stride stride) {
  if (!is_pageable(factor))
    return 0;
  size_t bytes = sizeof(float);
  for (const Axis &axis : nest)
    bytes *= axis.*stride ? axis.extent : 1;
  return bytes + factor_alignment;
}

bool needs_wide_entries(const Index &index) { return index.limit > std::numeric_limits<int32_t>::max(); }

template <class T> T read(const std::byte *at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

} // namespace

size_t factor_bytes(const Job &job) {
  return bytes_of(job.nest, job.scale, &Axis::scale) + bytes_of(job.nest, job.bias, &Axis::bias);
}

size_t entry_bytes(const std::optional<Index> &index) {
  return !is_pageable(index) ? 0 : needs_wide_entries(*index) ? sizeof(int64_t) : sizeof(int32_t);
}

size_t entry_bytes(const Job &job) { return entry_bytes(job.dst_index) + entry_bytes(job.src_index); }

Operand Payload::copy_factor(const Nest &nest, const Place &factor, Stride stride) {
  align(factor_alignment);
  const Operand operand{used_, Where::parameter};
  copy_values(nest.begin(), nest.end(), stride, factor.pointer());
  return operand;
}

void Payload::copy_values(const Axis *first, const Axis *end, Stride stride, const std::byte *values) {
  if (first == end) {
    add(read<uint32_t>(values));
    return;
  }
  const Axis &axis = end[-1];
  for (int64_t i = 0; i < (axis.*stride ? axis.extent : 1); i++)
    copy_values(first, end - 1, stride, values + i * (axis.*stride) * int64_t{sizeof(float)});
}

IndexOperand Payload::operand_of(const Index &index, int64_t slices) {
  const int64_t stride = index.stride * (index.wide ? 8 : 4);
  const auto limit = static_cast<uint64_t>(index.limit);
  if (index.place.memory != Memory::pageable)
    return {{index.place.address(), Where::memory}, stride, limit, index.wide};

  const bool wide = needs_wide_entries(index);
  align(sizeof(int64_t));
  const IndexOperand operand{{used_, Where::parameter}, wide ? 8 : 4, limit, wide};
  for (int64_t i = 0; i < slices; i++) {
    const std::byte *at = index.place.pointer() + i * stride;
    const int64_t entry = index.wide ? read<int64_t>(at) : read<int32_t>(at);
    if (wide)
      add(entry);
    else // clamping leaves a bad entry bad, and padding as it is
      add(static_cast<int32_t>(std::clamp<int64_t>(entry, INT32_MIN, INT32_MAX)));
  }
  return operand;
}

} // namespace dlf::cuda
