#include "operand.hpp"

#include "error.hpp"

#include <algorithm>
#include <numeric>

namespace dlf::ucx {
namespace {

constexpr DLDevice cpu{kDLCPU, 0};

dlf_tensor view_of(void *data, DLDevice device, DLDataType dtype, const Shape &shape, int64_t *strides = nullptr) {
  return {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
          .dl_tensor = {data, device, static_cast<int32_t>(shape.size()), dtype, const_cast<int64_t *>(shape.data()),
                        strides}};
}

// For check_copy, which touches no memory.
dlf_tensor placeholder(const Description &description) {
  alignas(256) static constexpr char nowhere = 0;
  return view_of(const_cast<char *>(&nowhere), cpu, description.dtype, description.shape);
}

void check_copy(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options &options) {
  char route = 0;
  must(dlf_explain(dst, src, &options, &route, 1));
}

// The entry i of the result is the entry axes[i]. Lanes stay last.
Shape permuted(Shape values, size_t ndim, const dlf_options &options) {
  if (options.axis_count == 0)
    return values;
  if (static_cast<size_t>(options.axis_count) != ndim)
    invalid("options.axis_count is ", options.axis_count, ", but the tensor has ", ndim, " axes");
  const Shape before = values;
  for (size_t i = 0; i < ndim; i++)
    values[i] = before[options.axes[i]];
  return values;
}

// As in dlf_clone: a type with lanes takes them from the last axis, and a scalar one gains that axis.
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

Tensor allocate_in(dlf_context *context, const Description &description) {
  dlf_tensor *made = nullptr;
  must(dlf_tensor_alloc(context, &description.dtype, static_cast<int32_t>(description.shape.size()),
                        description.shape.data(), &made));
  return Tensor(made);
}

} // namespace

Operand::Operand(const dlf_tensor &tensor, const dlf_options &options)
    : tensor_(tensor), options_(options), wire_{tensor.dl_tensor.dtype} {
  options_.dtype = {};
  options_.axis_count = 0;
  options_.axes = nullptr;
  const DLTensor &view = tensor.dl_tensor;
  const bool padded = view.dtype.bits < 8 && (tensor.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED);
  stored_bits_ = padded ? 8 : view.dtype.bits;
  shape_.assign(view.shape, view.shape + view.ndim);
  strides_.resize(view.ndim);
  const int64_t element_bits = int64_t{stored_bits_} * view.dtype.lanes;
  const bool empty = std::ranges::find(shape_, 0) != shape_.end();
  for (int64_t i = view.ndim - 1, dense = 1; i >= 0 && !empty; dense *= shape_[i--]) {
    int64_t stride = shape_[i] == 1 ? 0 : view.strides ? view.strides[i] : dense;
    // CuPy's negative strides are right only in bytes, and modulo 2^64.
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
  if (const uint32_t major = required(src, "src").version.major; major != DLPACK_MAJOR_VERSION)
    throw Error(DLF_ERROR_UNSUPPORTED,
                text("src is of DLPack ", major, ".x; ask its producer for version ", DLPACK_MAJOR_VERSION, ".x"));
  const DLTensor &view = src->dl_tensor;
  dlf_tensor *checked = nullptr;
  must(dlf_tensor_wrap(&view, src->flags, nullptr, nullptr, &checked), "src: ");
  dlf_tensor_release(checked);

  Operand operand(*src, options);
  operand.wire_ = converted({view.dtype, {view.shape, view.shape + view.ndim}}, options);
  const dlf_tensor on_wire = placeholder(operand.wire_);
  check_copy(&on_wire, src, options);
  operand.shape_ = permuted(operand.shape_, view.ndim, options);
  operand.strides_ = permuted(operand.strides_, view.ndim, options);
  operand.await_streams();
  return operand;
}

Operand Operand::destination(const dlf_tensor &dst, const dlf_options &options, const Description &sent) {
  const dlf_tensor on_wire = placeholder(sent);
  check_copy(&dst, &on_wire, options);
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
  dlf_options unpermuted = options;
  unpermuted.axis_count = 0;
  unpermuted.axes = nullptr;
  check_copy(dst, dst, unpermuted);
  Operand(*dst, options).await_streams();
}

// UCX knows no streams. Reading one scalar waits for them on any device, and by dlf_copy's rules.
void Operand::await_streams() const {
  if (std::ranges::find(shape_, 0) != shape_.end())
    return;
  std::array<uint8_t, 256 / 8> scalar{};
  pack({Shape(shape_.size(), 0), Shape(shape_.size(), 1)}, scalar.data());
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
  // The rest of a last byte is not the tensor's.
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
  // Without axes of length 1, even 64 axes and their lanes fit a tensor.
  Shape shape, strides;
  for (size_t i = 0; i < shape_.size(); i++)
    if (region.shape[i] != 1) {
      shape.push_back(region.shape[i]);
      strides.push_back(strides_[i]);
    }
  // The rest of the struct stays, since it tells dlferry whose memory this is.
  dlf_tensor part = tensor_;
  const DLTensor &whole = tensor_.dl_tensor;
  // `data` may be a handle, but then no element lies before it.
  const int64_t offset = offset_of(region), before = std::min<int64_t>(offset, 0);
  part.dl_tensor = view_of(reinterpret_cast<void *>(reinterpret_cast<uintptr_t>(whole.data) + before), whole.device,
                           {whole.dtype.code, whole.dtype.bits, 1}, shape, strides.data())
                       .dl_tensor;
  part.dl_tensor.byte_offset = offset - before;
  const dlf_tensor dense = view_of(slot, cpu, {wire_.dtype.code, wire_.dtype.bits, 1}, shape);
  must(to_slot ? dlf_copy(&dense, &part, &options_, nullptr) : dlf_copy(&part, &dense, &options_, nullptr));
}

void Operand::pack(const Region &region, void *slot) const {
  // Spare bits would hold what was last sent.
  static_cast<uint8_t *>(slot)[region.bytes(wire_.dtype.bits) - 1] = 0;
  copy(region, slot, true);
}

void Operand::unpack(const Region &region, void *slot) const { copy(region, slot, false); }

Tensor allocate(dlf_context *to, const dlf_options &options, const Description &sent, uint64_t max_bytes) {
  const Description wanted = converted(sent, options);
  if (bytes_of(wanted) > max_bytes)
    invalid("it needs ", bytes_of(wanted), " bytes, but the receiver's limits.max_bytes is ", max_bytes);
  dlf_context_info info{.struct_size = sizeof info};
  must(dlf_context_get_info(to, &info));
  if (info.device.device_type != kDLCUDA) {
    Tensor result = allocate_in(to, wanted);
    result->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
    return result;
  }
  // Device memory belongs to the stream that made it, and only a clone can name that. Its source is one element.
  const Tensor element = allocate_in(to, {wanted.dtype});
  Shape zeros(wanted.shape.size());
  const dlf_tensor repeated = view_of(element->dl_tensor.data, info.device, wanted.dtype, wanted.shape, zeros.data());
  const dlf_options on_stream{.struct_size = sizeof on_stream, .run_on = options.run_on, .stream = options.stream};
  dlf_tensor *made = nullptr;
  must(dlf_clone(&made, &repeated, to, &on_stream, nullptr));
  return Tensor(made);
}

Tensor allocate_slot(int64_t bytes) {
  dlf_context *opened = nullptr;
  must(dlf_context_open("cpu", &opened));
  const std::unique_ptr<dlf_context, Release> context(opened);
  return allocate_in(opened, {{kDLUInt, 8, 1}, {bytes}});
}

} // namespace dlf::ucx
