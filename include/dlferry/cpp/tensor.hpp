// Tensors that are owned, borrowed or views. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/context.hpp>
#include <dlferry/cpp/layout.hpp>
#include <dlferry/cpp/pending.hpp>

#include <tuple>
#include <utility>

namespace dlferry {

class Tensor {
public:
  Tensor() = default;
  Tensor(Tensor &&) noexcept = default;
  Tensor &operator=(Tensor &&) noexcept = default;

  // Both take ownership of any producer's tensor, unless they throw an Error.
  explicit Tensor(dlf_tensor *owned) {
    if (owned && owned->version.major != DLPACK_MAJOR_VERSION)
      throw Error(Code::unsupported, "the tensor is of DLPack " + std::to_string(owned->version.major));
    dlf_tensor_release(wrapped(owned ? &owned->dl_tensor : nullptr, owned ? owned->flags : 0, nullptr));
    own(owned);
  }
  explicit Tensor(DLManagedTensor *owned) {
    dlf_tensor *tensor = nullptr;
    check(dlf_tensor_from_legacy(owned, &tensor));
    own(tensor);
  }
  // Allocates a dense row-major tensor with undefined contents.
  Tensor(const Context &context, DLDataType dtype, List<int64_t> shape) {
    dlf_tensor *tensor = nullptr;
    check(dlf_tensor_alloc(context.get(), &dtype, detail::count_of(shape.size()), shape.data(), &tensor));
    own(tensor);
  }
  // Borrows a span, vector or array, which the shape must fill. Const elements make it read-only.
  template <detail::Borrowed Range> Tensor(Range &&values, List<int64_t> shape) {
    using T = std::remove_reference_t<std::ranges::range_reference_t<Range>>;
    const std::span<T> all(values);
    const DLTensor view = described(const_cast<std::remove_const_t<T> *>(all.data()), {kDLCPU, 0}, dtype_of<T>, shape);
    own(wrapped(&view, std::is_const_v<T> ? DLPACK_FLAG_BITMASK_READ_ONLY : 0, nullptr));
    if (size() != all.size())
      detail::invalid("the shape has " + std::to_string(size()) + " elements, but the range has " +
                      std::to_string(all.size()));
  }
  template <detail::Borrowed Range> explicit Tensor(Range &&values) : Tensor(values, {std::ssize(values)}) {}

  // Makes a tensor of any memory, whose size the caller vouches for. `owner` is kept for as long as that is in use.
  static Tensor wrap(void *data, DLDevice device, const Layout &layout, std::shared_ptr<const void> owner = nullptr) {
    if (!layout.strides.empty() && layout.strides.size() != layout.shape.size())
      detail::invalid("the layout has " + std::to_string(layout.shape.size()) + " axes, but " +
                      std::to_string(layout.strides.size()) + " strides");
    DLTensor view = described(data, device, layout.dtype, layout.shape);
    view.strides = layout.strides.empty() ? nullptr : const_cast<int64_t *>(layout.strides.data());
    view.byte_offset = static_cast<uint64_t>(layout.byte_offset);
    Tensor tensor;
    tensor.own(wrapped(&view, layout.flags, std::move(owner)));
    return tensor;
  }

  // A tensor of the same memory, which it keeps alive. It must lie within this one's bytes, and its offset counts from
  // this one's first element.
  Tensor view(Layout layout) const {
    const DLTensor &whole = get()->dl_tensor;
    const int64_t offset = layout.byte_offset;
    const auto [lowest, highest] = bytes();
    layout.flags |= get()->flags & DLPACK_FLAG_BITMASK_READ_ONLY;
    if (layout.dtype.bits == 0) {
      layout.dtype = whole.dtype;
      layout.flags |= get()->flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED;
    }
    // DLPack has no negative offset. Only an address, never a handle, can have elements before it.
    const auto from_data = static_cast<int64_t>(whole.byte_offset + static_cast<uint64_t>(offset));
    const uintptr_t data =
        reinterpret_cast<uintptr_t>(whole.data) + static_cast<uintptr_t>(std::min<int64_t>(from_data, 0));
    layout.byte_offset = std::max<int64_t>(from_data, 0);
    Tensor part = wrap(reinterpret_cast<void *>(data), whole.device, layout, tensor_);
    if (const auto [start, end] = part.bytes(); start != end && (offset < lowest - start || offset > highest - end))
      detail::invalid("the view at byte " + std::to_string(offset) + " leaves the tensor's " +
                      std::to_string(highest - lowest) + " bytes");
    part.share_memory_of(*this);
    return part;
  }
  // These are views too, on any device. A negative axis counts from the last.
  //
  // Every `step`th element from `start` up to `stop`. A negative step takes the same range from its end.
  Tensor slice(int32_t axis, int64_t start, int64_t stop, int64_t step = 1) const {
    return view(detail::slice(layout(), detail::axis_in(layout(), axis), start, stop, step));
  }
  // One index of an axis, which the result lacks.
  Tensor select(int32_t axis, int64_t index) const {
    const size_t dropped = detail::axis_in(layout(), axis);
    Layout part = detail::slice(layout(), dropped, index, std::min(index, INT64_MAX - 1) + 1, 1);
    part.shape.erase(part.shape.begin() + static_cast<ptrdiff_t>(dropped));
    part.strides.erase(part.strides.begin() + static_cast<ptrdiff_t>(dropped));
    return view(std::move(part));
  }
  Tensor operator[](int64_t index) const { return select(0, index); }
  // The same elements in row-major order, if the strides allow it. One extent may be -1, for all that is left.
  Tensor reshape(List<int64_t> shape) const {
    return view(detail::reshape(layout(), detail::shape_of_size(shape, static_cast<int64_t>(size()))));
  }
  // Axis i of the result is axis axes[i] of this tensor. None reverses them.
  Tensor transpose(List<int32_t> axes = {}) const { return view(detail::transpose(layout(), axes)); }
  // The same bits as another type. One of another size changes the last axis, which must then be dense.
  Tensor reinterpret(DLDataType dtype) const { return view(detail::reinterpret(layout(), dtype)); }

  DLDataType dtype() const { return get()->dl_tensor.dtype; }
  DLDevice device() const { return get()->dl_tensor.device; }
  std::span<const int64_t> shape() const {
    return {get()->dl_tensor.shape, static_cast<size_t>(get()->dl_tensor.ndim)};
  }
  size_t ndim() const { return shape().size(); }
  // In elements.
  std::vector<int64_t> strides() const {
    const DLTensor &tensor = get()->dl_tensor;
    if (tensor.strides)
      return {tensor.strides, tensor.strides + tensor.ndim};
    std::vector<int64_t> steps(ndim(), 1);
    for (size_t axis = ndim(); axis > 1; axis--)
      steps[axis - 2] = detail::wrapping_product(steps[axis - 1], std::max<int64_t>(tensor.shape[axis - 1], 1));
    return steps;
  }
  // Of the elements alone, without any gaps between them.
  size_t nbytes() const { return (size() * static_cast<size_t>(detail::element_bits(dtype(), get()->flags)) + 7) / 8; }
  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape())
      count *= static_cast<size_t>(extent);
    return count;
  }
  // The elements of a dense row-major tensor of T that the CPU can reach. It first waits for the
  // transfers that write them, if their Event is alive.
  template <Element T> std::span<T> span() const & {
    const DLTensor &tensor = get()->dl_tensor;
    const uintptr_t first = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
    const DLDeviceType type = tensor.device.device_type;
    constexpr DLDataType wanted = dtype_of<T>;
    if (type != kDLCPU && type != kDLCUDAHost && type != kDLCUDAManaged)
      detail::invalid("the tensor is on " + std::string(name_of(type)) + "; move or clone it to the CPU first");
    if (tensor.dtype.code != wanted.code || tensor.dtype.bits != wanted.bits || tensor.dtype.lanes != wanted.lanes)
      detail::invalid("the tensor holds " + name_of(tensor.dtype) + ", not " + name_of(wanted));
    if (size() == 0)
      return {};
    if (!dense() || first % alignof(T) != 0)
      detail::invalid("the tensor is not dense, row-major and aligned; clone it first");
    if (!std::is_const_v<T> && (get()->flags & DLPACK_FLAG_BITMASK_READ_ONLY))
      detail::invalid("the tensor is read-only; ask for a span of const elements");
    wait_for_writes();
    return {reinterpret_cast<T *>(first), size()};
  }
  template <Element T> void span() const && = delete; // it would dangle

  void record_stream(void *stream) const { check(dlf_tensor_record_stream(get(), stream)); }

  dlf_tensor *get() const { return detail::alive(tensor_, "the tensor"); }
  explicit operator bool() const noexcept { return tensor_ != nullptr; }
  // Both hand the tensor to a consumer, who calls its deleter, once the transfers that write it have finished. This
  // one is then empty, unless they throw.
  [[nodiscard]] dlf_tensor *release() {
    ready_for_consumer();
    dlf_tensor *tensor = sole_owner() ? tensor_.get() : alias().release();
    if (tensor == tensor_.get())
      std::get_deleter<Deleter>(tensor_)->armed = false;
    tensor_.reset();
    return tensor;
  }
  [[nodiscard]] DLManagedTensor *release_legacy() {
    ready_for_consumer();
    auto versioned = alias();
    DLManagedTensor *legacy = nullptr;
    check(dlf_tensor_to_legacy(versioned.get(), &legacy));
    std::ignore = versioned.release();
    tensor_.reset();
    return legacy;
  }

private:
  friend class Pair;
  friend class Plan;
  friend detail::Transfer;
  using Keeper = std::shared_ptr<const void>;
  struct Deleter {
    bool armed = true;
    void operator()(dlf_tensor *tensor) const noexcept { dlf_tensor_release(armed ? tensor : nullptr); }
  };

  static DLTensor described(void *data, DLDevice device, DLDataType dtype, List<int64_t> shape) {
    return {data, device, detail::count_of(shape.size()), dtype, const_cast<int64_t *>(shape.data()), nullptr, 0};
  }
  // The library checks the view.
  static dlf_tensor *wrapped(const DLTensor *view, uint64_t flags, Keeper owner) {
    auto kept = owner.use_count() > 0 ? std::make_unique<Keeper>(std::move(owner)) : nullptr;
    const auto drop = [](void *keeper) { std::default_delete<Keeper>()(static_cast<Keeper *>(keeper)); };
    dlf_tensor *tensor = nullptr;
    check(dlf_tensor_wrap(view, flags, drop, kept.get(), &tensor));
    std::ignore = kept.release();
    return tensor;
  }
  detail::Owner<dlf_tensor, dlf_tensor_release> alias() const {
    return detail::Owner<dlf_tensor, dlf_tensor_release>(wrapped(&get()->dl_tensor, get()->flags, tensor_));
  }
  const std::shared_ptr<dlf_tensor> &shared() const {
    get();
    return tensor_;
  }
  void own(dlf_tensor *tensor) {
    tensor_.reset(tensor, Deleter{});
    writes_ = std::make_shared<detail::PendingWrites>();
  }
  // The library tells whose memory a tensor is by its manager_ctx and deleter. So a view lends a struct with those of
  // the whole, and that struct must never be released.
  void share_memory_of(const Tensor &whole) {
    const auto lent = std::make_shared<std::pair<dlf_tensor, std::shared_ptr<dlf_tensor>>>(*tensor_, tensor_);
    lent->first.manager_ctx = whole.get()->manager_ctx;
    lent->first.deleter = whole.get()->deleter;
    tensor_ = {lent, &lent->first};
    writes_ = whole.writes_;
  }
  // Whether the struct may be given away: it is not lent, and nothing else uses it.
  bool sole_owner() const { return shared().use_count() == 1 && std::get_deleter<Deleter>(tensor_); }
  detail::Addresses addresses() const {
    const uintptr_t first = reinterpret_cast<uintptr_t>(get()->dl_tensor.data) + get()->dl_tensor.byte_offset;
    const auto [start, end] = bytes();
    return {first + static_cast<uintptr_t>(start), first + static_cast<uintptr_t>(end)};
  }
  void wait_for_writes() const {
    const detail::Addresses own = addresses();
    writes_->wait(own);
  }
  // A consumer may release the tensor while its own streams still use it, and DLPack gives it no way to name them.
  void ready_for_consumer() const {
    wait_for_writes();
    record_stream(DLF_STREAM_ANY);
  }
  Tensor duplicate() const {
    Tensor same;
    same.tensor_ = shared();
    same.writes_ = writes_;
    return same;
  }
  Layout layout() const {
    return {dtype(),
            {shape().begin(), shape().end()},
            strides(),
            0,
            get()->flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED};
  }
  // The tensor is not empty.
  bool dense() const {
    const DLTensor &tensor = get()->dl_tensor;
    int64_t stride = 1;
    for (int i = tensor.strides ? tensor.ndim : 0; i-- > 0; stride *= tensor.shape[i])
      if (tensor.shape[i] > 1 && tensor.strides[i] != stride)
        return false;
    return true;
  }
  // The range that the elements take, counted from the first. Products wrap, as CuPy's negative strides need.
  std::pair<int64_t, int64_t> bytes() const {
    const DLTensor &tensor = get()->dl_tensor;
    if (size() == 0)
      return {0, 0};
    const auto bits = static_cast<uint64_t>(detail::element_bits(tensor.dtype, get()->flags));
    int64_t start = 0, end = static_cast<int64_t>(tensor.strides ? bits : bits * size());
    for (int i = 0; tensor.strides && i < tensor.ndim; i++) {
      const auto reach = static_cast<int64_t>(static_cast<uint64_t>(tensor.shape[i] - 1) *
                                              static_cast<uint64_t>(tensor.strides[i]) * bits);
      (reach < 0 ? start : end) += reach;
    }
    return {start >> 3, (end + 7) >> 3};
  }

  std::shared_ptr<dlf_tensor> tensor_; // shared with views, pairs and events only
  std::shared_ptr<detail::PendingWrites> writes_;
};

} // namespace dlferry
