#include "calls.hpp"

#include <dlferry/cuda.h>

namespace dlf::ucx {
namespace {

// What a small tensor takes beyond its elements: its struct, and its alignment.
constexpr uint64_t bytes_for_each_tensor = 512;

Options read_options(const dlf_options *given, Direction direction, std::optional<size_t> count, bool in_background) {
  Options options(given, direction, count);
  if (options.in_background && !in_background)
    invalid("a transfer in the background needs an event to tell when it has finished, and this call gives none");
  options.in_background = in_background;
  return options;
}

std::shared_ptr<Batch> batch_of(Batch::Tensors tensors, const dlf_options *options, Direction direction,
                                bool in_background) {
  auto batch = std::make_shared<Batch>(read_options(options, direction, tensors.size(), in_background));
  batch->set_tensors(tensors);
  batch->record_streams(tensors);
  return batch;
}

void require_count(const std::vector<Description> &sent, size_t expected) {
  if (const size_t count = count_of(sent); count != expected)
    invalid("the sender has ", count, count == 1 ? " tensor" : " tensors", ", but the receiver expects ", expected);
}

DLDeviceType device_type_of(dlf_context *context) {
  dlf_context_info info{.struct_size = sizeof info};
  must(dlf_context_get_info(context, &info));
  return info.device.device_type;
}

bool is_partition(dlf_context *context) {
  int32_t mechanism = DLF_CUDA_PARTITION_NONE;
  if (device_type_of(context) == kDLCUDA)
    must(dlf_cuda_context_get_sms(context, nullptr, &mechanism));
  return mechanism != DLF_CUDA_PARTITION_NONE;
}

Context retained(dlf_context *context) {
  dlf_context_retain(context);
  return Context(context);
}

// Saturates, since a wider type may have more bytes than any tensor.
uint64_t bytes_of(const Form &form) {
  uint64_t bits = bits_of(form.dtype);
  for (const int64_t extent : form.shape)
    if (__builtin_mul_overflow(bits, extent, &bits))
      bits = UINT64_MAX - 7;
  return bits / 8 + (bits % 8 != 0);
}

// Calls `use` with the form that dlf_clone would give each tensor that is sent.
template <class Use>
void for_each_result(const std::vector<Description> &sent, const Options &options, const Use &use) {
  size_t i = 0;
  for (const Description &description : sent) {
    const TensorOptions *known = nullptr;
    Form form{};
    for (const size_t end = i + description.count; i < end; i++) {
      if (std::exchange(known, &options.of(i)) != &options.of(i))
        form = converted({description.dtype, description.shape}, options.dtype, *known);
      use(form);
    }
  }
}

std::vector<Tensor> allocate(const std::vector<Description> &sent, dlf_context *to, const Options &options,
                             uint64_t max_bytes) {
  const size_t count = count_of(sent);
  uint64_t bytes = count > 1 ? count * bytes_for_each_tensor : 0;
  for_each_result(sent, options, [&](const Form &form) {
    if (__builtin_add_overflow(bytes, bytes_of(form), &bytes))
      bytes = UINT64_MAX;
  });
  if (bytes > max_bytes)
    invalid("it needs ", bytes, " bytes, but the receiver's limit, max_bytes, is ", max_bytes);
  std::vector<Tensor> tensors;
  tensors.reserve(count);
  for_each_result(sent, options, [&](const Form &form) {
    dlf_tensor *made = nullptr;
    must(dlf_tensor_alloc_on_stream(to, &form.dtype, static_cast<int32_t>(form.shape.size()), form.shape.data(),
                                    options.stream, &made));
    tensors.emplace_back(made)->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  });
  return tensors;
}

} // namespace

void Received::set(std::vector<Tensor> tensors) noexcept {
  const std::lock_guard lock(mutex_);
  tensors_ = std::move(tensors);
}

size_t Received::count() const {
  const std::lock_guard lock(mutex_);
  return tensors_.size();
}

dlf_tensor *Received::take(size_t index) {
  const std::lock_guard lock(mutex_);
  return index < tensors_.size() ? tensors_[index].release() : nullptr;
}

Call send_call(Batch::Tensors src, const dlf_options *options, bool in_background) {
  return {batch_of(src, options, Direction::send, in_background)};
}

Call receive_into_call(Batch::Tensors dst, const dlf_options *options, bool in_background) {
  return {batch_of(dst, options, Direction::receive, in_background),
          [count = dst.size()](const std::vector<Description> &sent) { require_count(sent, count); }};
}

Call receive_call(const std::shared_ptr<Received> &result, std::optional<size_t> count, dlf_context *to,
                  uint64_t max_bytes, const dlf_options *options, bool in_background) {
  Options checked = read_options(options, Direction::receive, count, in_background);
  if (!to)
    invalid("to is NULL");
  if (checked.index)
    invalid("options.dst_index names slices of a tensor that exists; receive into that tensor");
  // As in dlf_clone, kernels for a partition run there, unless the caller says otherwise.
  if (!checked.run_on && is_partition(to))
    checked.run_on = retained(to);
  const auto batch = std::make_shared<Batch>(std::move(checked));
  const DLDeviceType memory = device_type_of(to);
  batch->record_streams({}, memory == kDLCPU || is_cuda(memory));

  struct Destination {
    Context context;
    std::vector<Tensor> tensors;
  };
  const auto destination = std::make_shared<Destination>(retained(to));
  const auto prepare = [=](const std::vector<Description> &sent) {
    if (count)
      require_count(sent, *count);
    destination->tensors = allocate(sent, destination->context.get(), batch->options(), max_bytes);
    std::vector<const dlf_tensor *> tensors;
    tensors.reserve(destination->tensors.size());
    for (const Tensor &tensor : destination->tensors)
      tensors.push_back(tensor.get());
    batch->set_tensors(tensors, false);
    // The memory may be a block that work on the stream is still using.
    batch->record_streams(tensors);
    batch->await_streams([] {});
  };
  return {batch, prepare, [=] { result->set(std::move(destination->tensors)); }};
}

} // namespace dlf::ucx
