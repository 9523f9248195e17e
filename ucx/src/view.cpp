#include "view.hpp"

#include "chunks.hpp"
#include "error.hpp"

#include <algorithm>
#include <numeric>

namespace dlf::ucx {
namespace {

const dlf_tensor &checked(const dlf_tensor *tensor, std::string_view name) {
  if (const uint32_t major = required(tensor, name).version.major; major != DLPACK_MAJOR_VERSION)
    throw Error(DLF_ERROR_UNSUPPORTED,
                text(name, " is of DLPack ", major, ".x; ask its producer for version ", DLPACK_MAJOR_VERSION, ".x"));
  dlf_tensor *wrapped = nullptr;
  must(dlf_tensor_wrap(&tensor->dl_tensor, tensor->flags, nullptr, nullptr, &wrapped), text(name, ": "));
  dlf_tensor_release(wrapped);
  return *tensor;
}

} // namespace

Tensor allocate_slot(int64_t bytes) {
  dlf_context *opened = nullptr;
  must(dlf_context_open("cpu", &opened));
  const Context context(opened);
  constexpr DLDataType byte{kDLUInt, 8, 1};
  dlf_tensor *made = nullptr;
  must(dlf_tensor_alloc(opened, &byte, 1, &bytes, &made));
  return Tensor(made);
}

View::View(const dlf_tensor *tensor, std::string_view name) : tensor_(checked(tensor, name)) {
  const DLTensor &given = tensor->dl_tensor;
  shape_.assign(given.shape, given.shape + given.ndim);
  make_dense({});
  const int64_t bits = element_bits();
  for (int32_t i = 0; i < given.ndim && given.strides && !is_empty(shape_); i++) {
    strides_[i] = shape_[i] == 1 ? 0 : given.strides[i];
    // CuPy exports a negative stride as a large positive one, which is right only after conversion to bytes modulo
    // 2^64.
    if (bits % 8 == 0)
      strides_[i] = static_cast<int64_t>(static_cast<uint64_t>(strides_[i]) * (bits / 8)) / (bits / 8);
  }
}

View::View(void *data, DLDataType dtype, Shape shape, const Order &order)
    : tensor_{.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
              .dl_tensor = {data, {kDLCPU, 0}, static_cast<int32_t>(shape.size()), dtype}},
      shape_(std::move(shape)) {
  make_dense(order);
}

// An empty order is row-major.
void View::make_dense(const Order &order) {
  strides_.assign(shape_.size(), 0);
  // Unsigned, because a shape that is too large is refused only later, by libdlferry.
  uint64_t stride = is_empty(shape_) ? 0 : 1;
  for (size_t i = shape_.size(); i-- > 0;) {
    const size_t axis = order.empty() ? i : order[i];
    strides_[axis] = shape_[axis] == 1 ? 0 : static_cast<int64_t>(stride);
    stride *= shape_[axis];
  }
}

int64_t View::element_bits() const {
  const bool padded = dtype().bits < 8 && (tensor_.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
  return padded ? int64_t{8} * dtype().lanes : bits_of(dtype());
}

int64_t View::alignment(size_t axis) const { return 8 / std::gcd(8, strides_[axis] % 8 * element_bits()); }

std::pair<int64_t, int64_t> View::reach() const {
  if (is_empty(shape_))
    return {};
  int64_t low = 0, high = element_bits();
  for (size_t i = 0; i < shape_.size(); i++)
    (strides_[i] < 0 ? low : high) += strides_[i] * (shape_[i] - 1) * element_bits();
  return {low >> 3, (high + 7) >> 3};
}

void View::narrow(size_t axis, int64_t origin, int64_t extent) {
  offset_ += origin * strides_[axis] * element_bits() / 8;
  shape_[axis] = extent;
}

dlf_tensor View::at(const Address &address) const {
  dlf_tensor part = tensor_;
  part.manager_ctx = address.manager_ctx;
  part.deleter = address.deleter;
  DLTensor &view = part.dl_tensor;
  view.shape = const_cast<int64_t *>(shape_.data());
  view.strides = const_cast<int64_t *>(strides_.data());
  // `byte_offset` is unsigned, so a part before `data` moves that instead. Where `data` is a handle, there is none.
  const int64_t offset = static_cast<int64_t>(address.byte_offset) + offset_, before = std::min<int64_t>(offset, 0);
  view.data = reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(address.data) + before);
  view.byte_offset = offset - before;
  return part;
}

bool has_same_layout(const dlf_tensor *tensor, const dlf_tensor &checked) {
  if (!tensor || tensor->version.major != checked.version.major || tensor->flags != checked.flags)
    return false;
  const DLTensor &own = tensor->dl_tensor, &other = checked.dl_tensor;
  const auto same = [&](const int64_t *values, const int64_t *others) {
    return values == others || (values && others && std::equal(values, values + own.ndim, others));
  };
  // A large offset takes the full check, which holds it to its limit.
  return own.data && own.byte_offset < uint64_t{1} << 48 && own.device.device_type == other.device.device_type &&
         own.device.device_id == other.device.device_id && same_type(own.dtype, other.dtype) &&
         own.ndim == other.ndim && same(own.shape, other.shape) && same(own.strides, other.strides);
}

} // namespace dlf::ucx
