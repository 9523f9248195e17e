#include "api/tensor.hpp"

#include "api/boundary.hpp"
#include "api/context.hpp"
#include "api/stream_rules.hpp"

namespace dlf {
namespace {

// Checks a tensor that has no memory yet.
View view_without_data(DLTensor tensor, std::string_view name) {
  tensor.data = &tensor;
  View view(tensor, 0, name);
  view.place = {};
  return view;
}

DLTensor checked_dense(const dlf_context &context, DLDataType dtype, int32_t ndim, const int64_t *shape) {
  const DLTensor tensor{nullptr, context.label, ndim, dtype, const_cast<int64_t *>(shape), nullptr, 0};
  view_without_data(tensor, "the new tensor");
  return tensor;
}

} // namespace

template <class Managed> void Tensor::destroy(Managed *managed) {
  if (managed)
    std::default_delete<Tensor>()(static_cast<Tensor *>(managed->manager_ctx));
}

template <class Managed> void Tensor::run_deleter(void *managed) {
  if (auto *tensor = static_cast<Managed *>(managed); tensor->deleter)
    tensor->deleter(tensor);
}

template <class Managed> Block *Tensor::block_behind(const Managed *managed) {
  return managed->deleter == &destroy<Managed> ? static_cast<Tensor *>(managed->manager_ctx)->memory_ : nullptr;
}

Tensor::Tensor(const DLTensor &view, uint64_t flags)
    : versioned_{{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION}, this, &destroy<dlf_tensor>, flags, view} {
  for (int i = 0; i < view.ndim; i++)
    shape_and_strides_.push_back(view.shape[i]);
  for (int i = 0; i < view.ndim; i++)
    shape_and_strides_.push_back(view.strides ? view.strides[i] : 1);
  DLTensor &tensor = versioned_.dl_tensor;
  tensor.shape = shape_and_strides_.begin();
  tensor.strides = tensor.shape + view.ndim;
  // An empty tensor's other extents may be of any size, and its strides mean nothing.
  for (int i = view.ndim - 1; !view.strides && i > 0; i--)
    if (__builtin_mul_overflow(tensor.strides[i], std::max<int64_t>(view.shape[i], 1), &tensor.strides[i - 1]))
      tensor.strides[i - 1] = 1;
}

Tensor::Tensor(const dlf_context &context, DLDataType dtype, int32_t ndim, const int64_t *shape, uint64_t flags)
    : Tensor(checked_dense(context, dtype, ndim, shape), flags) {}

Tensor::~Tensor() {
  if (release_)
    release_(user_);
}

View Tensor::blank_view(const dlf_context &context, std::string_view name) const {
  View view = view_without_data(versioned_.dl_tensor, name);
  view.place = context.place();
  return view;
}

uintptr_t Tensor::allocate(const View &blank, std::optional<Stream> maker) {
  const int64_t bits = blank.count * std::max(blank.element.bits, blank.dtype.bits);
  block_ = blank.place.owner->allocate(blank.place.memory, bits, maker);
  memory_ = block_.get();
  versioned_.dl_tensor.data = block_->place.pointer();
  return block_->place.base;
}

void Tensor::own(void (*release)(void *), void *user) {
  release_ = release;
  user_ = user;
}

void Tensor::own(dlf_tensor *inner) {
  own(&run_deleter<dlf_tensor>, inner);
  memory_ = block_behind(inner);
}

void Tensor::own(DLManagedTensor *inner) {
  own(&run_deleter<DLManagedTensor>, inner);
  memory_ = block_behind(inner);
}

dlf_tensor *Tensor::hand_out(std::unique_ptr<Tensor> tensor) { return &tensor.release()->versioned_; }

DLManagedTensor *Tensor::hand_out_legacy(std::unique_ptr<Tensor> tensor) {
  tensor->legacy_ = {tensor->versioned_.dl_tensor, tensor.get(), &destroy<DLManagedTensor>};
  return &tensor.release()->legacy_;
}

Block *Tensor::block_of(const dlf_tensor *tensor) { return block_behind(tensor); }
Block *Tensor::block_of(const DLManagedTensor *tensor) { return block_behind(tensor); }

} // namespace dlf

using namespace dlf;

dlf_error *dlf_tensor_alloc(dlf_context *context, const DLDataType *dtype, int32_t ndim, const int64_t *shape,
                            dlf_tensor **tensor) {
  return dlf_tensor_alloc_on_stream(context, dtype, ndim, shape, nullptr, tensor);
}

dlf_error *dlf_tensor_alloc_on_stream(dlf_context *context, const DLDataType *dtype, int32_t ndim, const int64_t *shape,
                                      void *stream, dlf_tensor **tensor) {
  return guarded([&] {
    dlf_tensor *&result = cleared(tensor, "tensor");
    refuse_any_stream(stream, "stream");
    auto made = std::make_unique<Tensor>(required(context, "context"), required(dtype, "dtype"), ndim, shape, 0);
    if (const View view = made->blank_view(*context, "the new tensor"); !view.empty()) {
      std::optional<Stream> maker;
      if (view.place.memory == Memory::device && stream != DLF_STREAM_NONE)
        maker = stream_of(view.place.owner, stream);
      if (maker && !maker->device->shares_memory_with(*view.place.owner))
        invalid("stream belongs to {}, but context is {}", maker->device->info().name, view.place.owner->info().name);
      if (maker && stream && maker->device->capture(maker->handle))
        fail(Code::unsupported, "stream is capturing, and an allocation cannot be captured");
      made->allocate(view, maker);
    }
    result = Tensor::hand_out(std::move(made));
  });
}

dlf_error *dlf_tensor_wrap(const DLTensor *view, uint64_t dlpack_flags, void (*release)(void *), void *user,
                           dlf_tensor **tensor) {
  return guarded([&] {
    dlf_tensor *&result = cleared(tensor, "tensor");
    const View checked(required(view, "view"), dlpack_flags, "view");
    auto made = std::make_unique<Tensor>(*view, dlpack_flags);
    made->own(release, user);
    result = Tensor::hand_out(std::move(made));
  });
}

dlf_error *dlf_tensor_from_legacy(DLManagedTensor *legacy, dlf_tensor **tensor) {
  return guarded([&] {
    dlf_tensor *&result = cleared(tensor, "tensor");
    const View checked(required(legacy, "legacy").dl_tensor, 0, "legacy");
    auto made = std::make_unique<Tensor>(legacy->dl_tensor, 0);
    made->own(legacy);
    result = Tensor::hand_out(std::move(made));
  });
}

dlf_error *dlf_tensor_to_legacy(dlf_tensor *tensor, DLManagedTensor **legacy) {
  return guarded([&] {
    DLManagedTensor *&result = cleared(legacy, "legacy");
    const View view(tensor, "tensor");
    if (view.read_only || view.element.padded())
      fail(Code::unsupported, "tensor is {}, which the legacy struct cannot say; copy it first",
           view.read_only ? "read-only" : "padded");
    auto made = std::make_unique<Tensor>(tensor->dl_tensor, 0);
    made->own(tensor);
    result = Tensor::hand_out_legacy(std::move(made));
  });
}

dlf_error *dlf_tensor_record_stream(dlf_tensor *tensor, void *stream) {
  return guarded([&] {
    if (Block *block = Tensor::block_of(&readable(tensor, "tensor")); block && stream != DLF_STREAM_NONE)
      block->record_stream(stream);
  });
}

void dlf_tensor_release(dlf_tensor *tensor) {
  if (tensor && tensor->deleter)
    tensor->deleter(tensor);
}
