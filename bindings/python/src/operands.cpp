#include "operands.hpp"

#include <algorithm>

namespace dlf::python {

// The library may not have checked the tensor yet. Unsigned products wrap, as CuPy's negative strides need.
ByteRange bytes_of(const DLTensor &view) {
  if (!view.data || (view.ndim > 0 && !view.shape))
    return {};
  const uint64_t element_bytes = uint64_t{(view.dtype.bits + 7U) / 8} * view.dtype.lanes;
  const uintptr_t first = reinterpret_cast<uintptr_t>(view.data) + view.byte_offset;
  ByteRange bytes{first, first + element_bytes};
  uint64_t dense_stride = 1;
  for (int32_t axis = view.ndim - 1; axis >= 0; --axis) {
    const auto extent = static_cast<uint64_t>(view.shape[axis]);
    if (extent == 0)
      return {};
    const uint64_t stride = view.strides ? static_cast<uint64_t>(view.strides[axis]) : dense_stride;
    const uint64_t reach = (extent - 1) * stride * element_bytes;
    (static_cast<int64_t>(reach) < 0 ? bytes.begin : bytes.end) += reach;
    dense_stride *= extent;
  }
  return bytes;
}

bool Operands::meets(std::vector<ByteRange> &merged, bool are_destinations, ByteRange bytes) const {
  if (merged.empty()) {
    std::vector<ByteRange> ranges;
    for (const Operand &operand : all)
      if ((operand.role == Role::destination) == are_destinations)
        ranges.push_back(bytes_of(operand.tensor()->dl_tensor));
    std::ranges::sort(ranges, {}, &ByteRange::begin);
    for (const ByteRange &range : ranges)
      if (!merged.empty() && range.begin <= merged.back().end)
        merged.back().end = std::max(merged.back().end, range.end);
      else
        merged.push_back(range);
  }
  const auto next = std::ranges::upper_bound(merged, bytes.begin, {}, &ByteRange::end);
  return !bytes.empty() && next != merged.end() && next->begin < bytes.end;
}

} // namespace dlf::python
