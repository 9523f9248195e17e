#include "operands.hpp"

#include <algorithm>
#include <span>

namespace dlf::python {

namespace {

// Takes the shortest stride that leaves gaps.
void find_gaps(ByteRange &bytes, const DLTensor &view, uint64_t element_bytes) {
  if (!view.strides || view.dtype.bits < 8)
    return;
  const auto stride_of = [&](int32_t axis) {
    const auto stride = static_cast<uint64_t>(view.strides[axis]) * element_bytes;
    return view.shape[axis] == 1 ? 0 : std::min(stride, -stride);
  };
  for (int32_t candidate = 0; candidate < view.ndim; candidate++) {
    const uint64_t period = stride_of(candidate);
    uint64_t width = element_bytes;
    for (int32_t axis = 0; period != 0 && axis < view.ndim; axis++)
      width += stride_of(axis) % period == 0 ? 0 : stride_of(axis) * (view.shape[axis] - 1);
    if (width < period && (bytes.period == 0 || period < bytes.period)) {
      bytes.period = period;
      bytes.width = width;
    }
  }
}

// Whether each lies in the other's gaps.
bool interleave(ByteRange one, ByteRange other) {
  if (one.period == 0 || one.period != other.period)
    return false;
  if (one.begin > other.begin)
    std::swap(one, other);
  const uint64_t distance = (other.begin - one.begin) % one.period;
  return distance >= one.width && distance + other.width <= one.period;
}

} // namespace

// The library may not have checked the tensor yet. Unsigned products wrap, as CuPy's negative strides need.
ByteRange bytes_of(const DLTensor &view) {
  if (!view.data || (view.ndim > 0 && !view.shape))
    return {};
  if (const DLDeviceType type = view.device.device_type; type == kDLOpenCL || type == kDLVulkan || type == kDLWebGPU)
    return {reinterpret_cast<uintptr_t>(view.data), reinterpret_cast<uintptr_t>(view.data) + 1};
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
  find_gaps(bytes, view, element_bytes);
  return bytes;
}

std::atomic<Descriptors::Storage *> Descriptors::spare_;

Descriptors::~Descriptors() {
  constexpr size_t most_kept_bytes = 16 << 20;
  if (tensors_ && tensors_->capacity() * sizeof(dlf_tensor) <= most_kept_bytes)
    tensors_.reset(spare_.exchange(tensors_.release()));
}

void Descriptors::reserve(size_t count) {
  constexpr size_t least_worth_it = 256;
  if (count < least_worth_it)
    return;
  tensors_.reset(spare_.exchange(nullptr));
  if (!tensors_)
    tensors_ = std::make_unique<Storage>();
  tensors_->clear();
  tensors_->reserve(count);
  arrays_ = keep(nb::list());
}

TensorPtr Descriptors::replace(TensorPtr tensor, nb::handle array) {
  const DLTensor &view = tensor->dl_tensor;
  if (!tensors_ || tensors_->size() == tensors_->capacity() || view.ndim <= 0 || !view.strides)
    return tensor;
  const std::span shape(view.shape, view.ndim), strides(view.strides, view.ndim);
  const auto is_same = [&](std::span<const int64_t> layout) {
    return layout.size() == 2 * shape.size() && std::ranges::equal(layout.first(shape.size()), shape) &&
           std::ranges::equal(layout.last(shape.size()), strides);
  };
  if (layouts_.empty() || !is_same(layouts_.front())) {
    std::vector<int64_t> &layout = layouts_.emplace_front(shape.begin(), shape.end());
    layout.insert(layout.end(), strides.begin(), strides.end());
  }
  if (PyList_Append(static_cast<PyObject *>(arrays_.get()), array.ptr()) != 0)
    throw nb::python_error();
  dlf_tensor &copy = tensors_->emplace_back(tensor->version, nullptr, nullptr, tensor->flags, view);
  copy.dl_tensor.shape = layouts_.front().data();
  copy.dl_tensor.strides = copy.dl_tensor.shape + view.ndim;
  return TensorPtr(&copy);
}

bool Operands::meets(Ranges &known, bool are_destinations, ByteRange bytes) const {
  if (!known) {
    std::vector<ByteRange> ranges, merged;
    for (const Operand &operand : all)
      if ((operand.role == Role::destination) == are_destinations)
        ranges.push_back(bytes_of(operand.tensor()->dl_tensor));
    std::ranges::sort(ranges, {}, &ByteRange::begin);
    for (const ByteRange &range : ranges)
      if (!merged.empty() && range.begin <= merged.back().end)
        merged.back() = {merged.back().begin, std::max(merged.back().end, range.end)};
      else
        merged.push_back(range);
    known = std::move(merged);
  }
  const std::vector<ByteRange> &merged = *known;
  for (auto next = std::ranges::upper_bound(merged, bytes.begin, {}, &ByteRange::end);
       !bytes.empty() && next != merged.end() && next->begin < bytes.end; ++next)
    if (!interleave(*next, bytes))
      return true;
  return false;
}

} // namespace dlf::python
