#include "machine.hpp"

#include <array>

namespace dlf::tool {
namespace {

Context create_context() {
  dlf_context *context = nullptr;
  check(dlf_cuda_context_create(0, 0, &context));
  return Context(context);
}

std::byte *data_of(const dlf_tensor &tensor) { return static_cast<std::byte *>(tensor.dl_tensor.data); }

bool on_plugin(const dlf_tensor &tensor) {
  DLDeviceType type = tensor.dl_tensor.device.device_type;
  return type != kDLCPU && type != kDLCUDA && type != kDLCUDAHost;
}

Tensor allocate_like(dlf_context *context, const DLTensor &model) {
  return allocate(context, model.dtype, {model.shape, static_cast<size_t>(model.ndim)});
}

// The library weighs the affinity mask, the cgroup's quota and DLFERRY_NUM_THREADS, and says the outcome only here.
int library_threads() {
  std::string description = info_of(open_context("cpu").get()).description;
  return std::stoi(description.substr(description.find_first_of("123456789")));
}

} // namespace

Machine::Machine() : crew(library_threads()) {}

dlf_context *Machine::context(const std::string &memory) {
  if (!contexts_.contains(memory))
    contexts_.emplace(memory, memory == "cuda_created" ? create_context() : open_context(memory));
  return contexts_.at(memory).get();
}

const Driver &Machine::driver() {
  if (!driver_) {
    dlf_context_info gpu = info_of(context("cuda"));
    driver_.emplace(gpu.native, gpu.stream);
  }
  return *driver_;
}

std::map<std::string, std::string> Machine::descriptions() const {
  std::map<std::string, std::string> descriptions;
  for (const auto &[name, context] : contexts_)
    if (!name.starts_with("cuda_"))
      descriptions[name] = info_of(context.get()).description;
  return descriptions;
}

void Machine::write(const dlf_tensor &tensor, const std::function<void(std::byte *)> &work) {
  if (on_plugin(tensor)) {
    Tensor mirror = allocate_like(context("cpu"), tensor.dl_tensor);
    work(data_of(*mirror));
    return check(dlf_copy(&tensor, mirror.get(), nullptr, nullptr));
  }
  if (tensor.dl_tensor.device.device_type != kDLCUDA)
    return work(data_of(tensor));
  Tensor mirror = allocate(context("cpu"), dtype_named("uint8"), std::array{bytes_of(tensor)});
  work(data_of(*mirror));
  driver().copy(data_of(tensor), data_of(*mirror), bytes_of(tensor));
  driver().wait();
}

void Machine::read(const dlf_tensor &tensor, const std::function<void(std::byte *)> &work) {
  if (on_plugin(tensor)) {
    Tensor mirror = allocate_like(context("cpu"), tensor.dl_tensor);
    check(dlf_copy(mirror.get(), &tensor, nullptr, nullptr));
    return work(data_of(*mirror));
  }
  if (tensor.dl_tensor.device.device_type != kDLCUDA)
    return work(data_of(tensor));
  Tensor mirror = allocate(context("cpu"), dtype_named("uint8"), std::array{bytes_of(tensor)});
  driver().copy(data_of(*mirror), data_of(tensor), bytes_of(tensor));
  driver().wait();
  work(data_of(*mirror));
}

} // namespace dlf::tool
