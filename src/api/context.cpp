#include "api/context.hpp"

#include "api/boundary.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/plugin/registry.hpp"
#include "core/device_names.hpp"

#include <dlferry/cuda.h>

using namespace dlf;

namespace {

constexpr size_t first_info_size = 40;

std::unique_ptr<dlf_context> cuda_context(std::shared_ptr<Device> device, DLDeviceType type = kDLCUDA) {
  const Memory memory = type == kDLCUDA       ? Memory::device
                        : type == kDLCUDAHost ? cuda::pinned_memory_of(*device)
                                              : Memory::managed;
  const char *kind = type == kDLCUDA ? "" : type == kDLCUDAHost ? "pinned memory for " : "managed memory on ";
  // dlpack.h gives pinned and managed memory the index 0.
  const DLDevice label{type, type == kDLCUDA ? device->ordinal() : 0};
  std::string description = kind + device->info().description;
  return std::make_unique<dlf_context>(std::move(device), memory, label, std::move(description));
}

std::unique_ptr<dlf_context> plugin_context(const std::shared_ptr<plugin::Context> &device) {
  return std::make_unique<dlf_context>(device, device->memory(), device->label(), device->info().description);
}

std::unique_ptr<dlf_context> open_context(std::string_view name) {
  const auto [device, index] = parse_context_name(name);
  const std::optional<DLDeviceType> type = find_device_type(device);
  if (!type || !is_built_in(*type))
    return plugin_context(plugin::open(plugin::find(device), index.value_or(0)));
  if (type != kDLCPU)
    return cuda_context(cuda::open_primary(index.value_or(0)), *type);
  if (index.value_or(0) != 0)
    fail(Code::unavailable, "there is no {}: the host is one device, cpu:0", quote(name));
  const int threads = host_device().threads();
  return std::make_unique<dlf_context>(host_device().shared(), Memory::pageable, DLDevice{kDLCPU, 0},
                                       text("the host, on {} thread{}", threads, threads == 1 ? "" : "s"));
}

std::unique_ptr<dlf_context> adopt_context(std::string_view name, void *native) {
  const auto [device, index] = parse_context_name(name);
  const std::optional<DLDeviceType> type = find_device_type(device);
  if (type == kDLCPU)
    invalid("the cpu has no native context to adopt; open it instead");
  if (!native)
    invalid("native is NULL");
  auto context = type && is_built_in(*type) ? cuda_context(cuda::adopt(native), *type)
                                            : plugin_context(plugin::adopt(plugin::find(device), native));
  if (index && *index != context->device->ordinal())
    invalid("name is {}, but native is a context on {}", quote(name), context->device->info().name);
  return context;
}

void require_ordinal(int32_t ordinal) {
  if (ordinal < 0)
    invalid("ordinal is {}; GPUs are counted from 0", ordinal);
}

} // namespace

dlf_error *dlf_context_open(const char *name, dlf_context **context) {
  return guarded([&] {
    dlf_context *&result = cleared(context, "context");
    result = open_context(&required(name, "name")).release();
  });
}

dlf_error *dlf_context_adopt(const char *name, void *native, dlf_context **context) {
  return guarded([&] {
    dlf_context *&result = cleared(context, "context");
    result = adopt_context(&required(name, "name"), native).release();
  });
}

dlf_error *dlf_context_get_info(dlf_context *context, dlf_context_info *info) {
  return guarded([&] {
    Device *device = required(context, "context").device.get();
    write_struct(info,
                 {.device = context->label,
                  .description = context->description.c_str(),
                  .native = device->info().native,
                  .stream = device->public_stream()},
                 first_info_size, "info");
  });
}

dlf_error *dlf_context_trim(dlf_context *context) {
  return guarded([&] {
    required(context, "context").device->trim();
    host_device().trim(); // whose slots serve every device
  });
}

void dlf_context_retain(dlf_context *context) {
  if (context)
    context->references++;
}

void dlf_context_release(dlf_context *context) {
  if (context && --context->references == 0)
    std::default_delete<dlf_context>()(context);
}

dlf_error *dlf_cuda_context_create(int32_t ordinal, uint32_t cu_ctx_flags, dlf_context **context) {
  return guarded([&] {
    dlf_context *&result = cleared(context, "context");
    require_ordinal(ordinal);
    result = cuda_context(cuda::create(ordinal, cu_ctx_flags)).release();
  });
}

dlf_error *dlf_cuda_partition(int32_t ordinal, int32_t mechanism, size_t count, const uint32_t *sm_counts,
                              dlf_context **contexts) {
  return guarded([&] {
    if (count == 0)
      invalid("count is 0; ask for at least one partition");
    std::fill_n(&required(contexts, "contexts"), count, nullptr);
    const std::span counts(&required(sm_counts, "sm_counts"), count);
    require_ordinal(ordinal);
    if (mechanism != DLF_CUDA_PARTITION_GREEN && mechanism != DLF_CUDA_PARTITION_EXEC_AFFINITY)
      invalid("mechanism is {}; use DLF_CUDA_PARTITION_GREEN or DLF_CUDA_PARTITION_EXEC_AFFINITY", mechanism);
    if (std::ranges::count(counts, 0U) > 1)
      invalid("sm_counts holds more than one 0, but only one partition can take the SMs that are left");

    std::vector<std::unique_ptr<dlf_context>> made;
    for (auto &device : mechanism == DLF_CUDA_PARTITION_GREEN ? cuda::partition_green(ordinal, counts)
                                                              : cuda::partition_by_affinity(ordinal, counts))
      made.push_back(cuda_context(std::move(device)));
    for (size_t i = 0; i < count; i++)
      contexts[i] = made[i].release();
  });
}

dlf_error *dlf_cuda_context_get_sms(dlf_context *context, uint32_t *sm_count, int32_t *mechanism) {
  return guarded([&] {
    const Device *device = required(context, "context").device.get();
    if (device->kind() != Device::Kind::gpu)
      invalid("context is {}, which has no SMs", device->info().name);
    if (sm_count)
      *sm_count = device->info().sm_count;
    if (mechanism)
      *mechanism = device->info().partition;
  });
}
