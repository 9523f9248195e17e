#include "operand.hpp"

#include "error.hpp"

#include <algorithm>
#include <numeric>

namespace dlf::ucx {
namespace {

constexpr DLDevice cpu{kDLCPU, 0};

// A dense tensor in host memory. With NULL `data` it stands for the tensor on the wire, in dlf_copy_await.
dlf_tensor host_tensor(void *data, DLDataType dtype, const Shape &shape) {
  return {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
          .dl_tensor = {data, cpu, static_cast<int32_t>(shape.size()), dtype, const_cast<int64_t *>(shape.data())}};
}

// Checks a caller's tensor on its own, which must come before its shape is read.
Description describe(const dlf_tensor *tensor, std::string_view name) {
  if (const uint32_t major = required(tensor, name).version.major; major != DLPACK_MAJOR_VERSION)
    throw Error(DLF_ERROR_UNSUPPORTED,
                text(name, " is of DLPack ", major, ".x; ask its producer for version ", DLPACK_MAJOR_VERSION, ".x"));
  const DLTensor &view = tensor->dl_tensor;
  dlf_tensor *checked = nullptr;
  must(dlf_tensor_wrap(&view, tensor->flags, nullptr, nullptr, &checked), text(name, ": "));
  dlf_tensor_release(checked);
  return {view.dtype, {view.shape, view.shape + view.ndim}};
}

dlf_options without_axes(dlf_options options) {
  options.axis_count = 0;
  options.axes = nullptr;
  return options;
}

// Entry i of the result is entry axes[i] of `values`. The axis of a vector type's lanes stays last.
Shape permuted(Shape values, size_t ndim, const dlf_options &options) {
  if (options.axis_count == 0)
    return values;
  if (static_cast<size_t>(options.axis_count) != ndim)
    invalid("options.axes has ", options.axis_count, " entries, but the tensor has ", ndim, " axes");
  const Shape before = values;
  for (size_t i = 0; i < ndim; i++)
    values[i] = before[options.axes[i]];
  return values;
}

// The result of dlf_clone. A vector type takes its lanes from the last axis, and a scalar type gains that axis.
Description converted(const Description &from, const dlf_options &options) {
  const bool keeps_type = !options.dtype.code && !options.dtype.bits && !options.dtype.lanes;
  Description to{keeps_type ? from.dtype : options.dtype, permuted(from.shape, from.shape.size(), options)};
  if (from.dtype.lanes > 1)
    to.shape.push_back(from.dtype.lanes);
  if (to.dtype.lanes > 1) {
    if (to.shape.empty() || to.shape.back() != to.dtype.lanes)
      invalid("options.dtype has ", to.dtype.lanes, " lanes, but the tensor's last axis does not have that extent");
    to.shape.pop_back();
  }
  return to;
}

// Saturates, since a wider type may have more bytes than any tensor.
uint64_t bytes_of(const Description &description) {
  uint64_t bits = description.dtype.bits * description.dtype.lanes;
  for (const int64_t extent : description.shape)
    if (__builtin_mul_overflow(bits, extent, &bits))
      bits = UINT64_MAX - 7;
  return bits / 8 + (bits % 8 != 0);
}

} // namespace

Operand::Operand(const dlf_tensor &tensor, const dlf_options &options)
    : tensor_(tensor), options_(without_axes(options)), wire_{tensor.dl_tensor.dtype} {
  options_.dtype = {};
  const DLTensor &view = tensor.dl_tensor;
  const bool padded = view.dtype.bits < 8 && (tensor.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
  stored_bits_ = padded ? 8 : view.dtype.bits;
  shape_.assign(view.shape, view.shape + view.ndim);
  strides_.resize(view.ndim);
  const int64_t element_bits = int64_t{stored_bits_} * view.dtype.lanes;
  const bool empty = std::ranges::find(shape_, 0) != shape_.end();
  for (int64_t i = view.ndim - 1, dense = 1; i >= 0 && !empty; dense *= shape_[i--]) {
    int64_t stride = shape_[i] == 1 ? 0 : view.strides ? view.strides[i] : dense;
    // CuPy exports a negative stride as a large positive one, which is right only after conversion to bytes modulo
    // 2^64.
    if (element_bits % 8 == 0)
      stride = static_cast<int64_t>(static_cast<uint64_t>(stride) * (element_bits / 8)) / (element_bits / 8);
    strides_[i] = stride * view.dtype.lanes;
  }
  if (view.dtype.lanes > 1) {
    shape_.push_back(view.dtype.lanes);
    strides_.push_back(1);
  }
}

Operand Operand::source(const dlf_tensor *src, const dlf_options &options) {
  const Description wire = converted(describe(src, "src"), options);
  const dlf_tensor on_wire = host_tensor(nullptr, wire.dtype, wire.shape);
  must(dlf_copy_await(&on_wire, src, &options));
  Operand operand(*src, options);
  operand.wire_ = wire;
  operand.shape_ = permuted(operand.shape_, src->dl_tensor.ndim, options);
  operand.strides_ = permuted(operand.strides_, src->dl_tensor.ndim, options);
  return operand;
}

Operand Operand::destination(const dlf_tensor &dst, const dlf_options &options, const Description &sent) {
  const dlf_tensor on_wire = host_tensor(nullptr, sent.dtype, sent.shape);
  must(dlf_copy_await(&dst, &on_wire, &options));
  const Operand given(dst, options);
  Operand operand = given;
  operand.wire_ = sent;
  for (int32_t i = 0; i < options.axis_count; i++) {
    operand.shape_[options.axes[i]] = given.shape_[i];
    operand.strides_[options.axes[i]] = given.strides_[i];
  }
  return operand;
}

void await_destination(const dlf_tensor *dst, const dlf_options &options) {
  const Description same = describe(dst, "dst");
  const dlf_tensor on_wire = host_tensor(nullptr, same.dtype, same.shape);
  const dlf_options unpermuted = without_axes(options);
  must(dlf_copy_await(dst, &on_wire, &unpermuted));
}

Shape Operand::alignments() const {
  Shape alignments;
  for (const int64_t stride : strides_)
    alignments.push_back(8 / std::gcd(8, stride % 8 * stored_bits_));
  return alignments;
}

int64_t Operand::offset_of(const Region &region) const {
  const int64_t scalars = std::inner_product(region.origin.begin(), region.origin.end(), strides_.begin(), int64_t{0});
  return static_cast<int64_t>(tensor_.dl_tensor.byte_offset) + scalars * stored_bits_ / 8;
}

void *Operand::dense_address(const Region &region) const {
  const DLDataType dtype = tensor_.dl_tensor.dtype;
  // A region that ends inside a byte cannot be moved in place, since the rest of that byte may hold other elements.
  if (dtype.code != wire_.dtype.code || dtype.bits != wire_.dtype.bits || stored_bits_ != dtype.bits ||
      region.bits(dtype.bits) % 8 != 0)
    return nullptr;
  int64_t dense = 1;
  for (size_t i = shape_.size(); i-- > 0; dense *= region.shape[i])
    if (region.shape[i] != 1 && strides_[i] != dense)
      return nullptr;
  return reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(tensor_.dl_tensor.data) + offset_of(region));
}

void Operand::copy(const Region &region, void *slot, bool to_slot) const {
  // Axes of length 1 are left out, so that 64 axes and the lanes of a vector type still fit in a tensor.
  Shape shape, strides;
  for (size_t i = 0; i < shape_.size(); i++)
    if (region.shape[i] != 1) {
      shape.push_back(region.shape[i]);
      strides.push_back(strides_[i]);
    }
  dlf_tensor part = tensor_;
  DLTensor &view = part.dl_tensor;
  view.dtype.lanes = 1;
  view.ndim = static_cast<int32_t>(shape.size());
  view.shape = shape.data();
  view.strides = strides.data();
  // `byte_offset` is unsigned, so a region before `data` moves that instead. Where `data` is a handle, there is none.
  const int64_t offset = offset_of(region), before = std::min<int64_t>(offset, 0);
  view.data = reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(view.data) + before);
  view.byte_offset = offset - before;
  const dlf_tensor dense = host_tensor(slot, {wire_.dtype.code, wire_.dtype.bits, 1}, shape);
  must(to_slot ? dlf_copy(&dense, &part, &options_, nullptr) : dlf_copy(&part, &dense, &options_, nullptr));
}

void Operand::pack(const Region &region, void *slot) const {
  // Otherwise the unused bits of the last byte would leak what the slot held before.
  static_cast<uint8_t *>(slot)[region.bytes(wire_.dtype.bits) - 1] = 0;
  copy(region, slot, true);
}

void Operand::unpack(const Region &region, void *slot) const { copy(region, slot, false); }

Tensor allocate(dlf_context *to, const dlf_options &options, const Description &sent, uint64_t max_bytes) {
  const Description wanted = converted(sent, options);
  if (bytes_of(wanted) > max_bytes)
    invalid("it needs ", bytes_of(wanted), " bytes, but the receiver's limit, max_bytes, is ", max_bytes);
  dlf_tensor *made = nullptr;
  must(dlf_tensor_alloc_on_stream(to, &wanted.dtype, static_cast<int32_t>(wanted.shape.size()), wanted.shape.data(),
                                  options.stream, &made));
  made->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  return Tensor(made);
}

Tensor allocate_slot(int64_t bytes) {
  dlf_context *opened = nullptr;
  must(dlf_context_open("cpu", &opened));
  const std::unique_ptr<dlf_context, Release> context(opened);
  constexpr DLDataType byte{kDLUInt, 8, 1};
  dlf_tensor *made = nullptr;
  must(dlf_tensor_alloc(opened, &byte, 1, &bytes, &made));
  return Tensor(made);
}

} // namespace dlf::ucx
