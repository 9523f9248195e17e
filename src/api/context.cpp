#include "api/context.hpp"

#include "api/boundary.hpp"
#include "backends/cuda/backend.hpp"
#include "backends/host/threads.hpp"
#include "core/device_names.hpp"

#include <dlferry/cuda.h>

using namespace dlf;

namespace {

constexpr size_t first_info_size = 40;

std::unique_ptr<dlf_context> cuda_context(std::shared_ptr<Device> device, DLDeviceType type = kDLCUDA) {
  const Memory memory = type == kDLCUDA ? Memory::device : type == kDLCUDAHost ? Memory::pinned : Memory::managed;
  const char *kind = type == kDLCUDA ? "" : type == kDLCUDAHost ? "pinned memory for " : "managed memory on ";
  // dlpack.h gives pinned and managed memory the index 0.
  const DLDevice label{type, type == kDLCUDA ? device->ordinal() : 0};
  std::string description = kind + device->info().description;
  return std::make_unique<dlf_context>(std::move(device), memory, label, std::move(description));
}

void require_cuda(DLDeviceType type) {
  if (type != kDLCUDA && type != kDLCUDAHost && type != kDLCUDAManaged)
    fail(Code::unavailable, "there is no back end for {}; this version has cpu, cuda, cuda_host and cuda_managed",
         device_type_name(type));
}

void require_ordinal(int32_t ordinal) {
  if (ordinal < 0)
    invalid("ordinal is {}; GPUs are counted from 0", ordinal);
}

} // namespace

dlf_error *dlf_context_open(const char *name, dlf_context **context) {
  return guarded([&] {
    dlf_context *&result = cleared(context, "context");
    const auto [type, index] = parse_context_name(&required(name, "name"));
    if (type != kDLCPU) {
      require_cuda(type);
      result = cuda_context(cuda::open_primary(index.value_or(0)), type).release();
    } else if (index.value_or(0) != 0) {
      fail(Code::unavailable, "there is no {}: the host is one device, cpu:0", quote(name));
    } else {
      const int threads = host::thread_count();
      result = std::make_unique<dlf_context>(nullptr, Memory::pageable, DLDevice{kDLCPU, 0},
                                             text("the host, on {} thread{}", threads, threads == 1 ? "" : "s"))
                   .release();
    }
  });
}

dlf_error *dlf_context_adopt(const char *name, void *native, dlf_context **context) {
  return guarded([&] {
    dlf_context *&result = cleared(context, "context");
    const auto [type, index] = parse_context_name(&required(name, "name"));
    if (type == kDLCPU)
      invalid("the cpu has no native context to adopt; open it instead");
    if (!native)
      invalid("native is NULL");
    require_cuda(type);
    std::shared_ptr<Device> device = cuda::adopt(native);
    if (index && *index != device->ordinal())
      invalid("name is {}, but native is a context on cuda:{}", quote(name), device->ordinal());
    result = cuda_context(std::move(device), type).release();
  });
}

dlf_error *dlf_context_get_info(dlf_context *context, dlf_context_info *info) {
  return guarded([&] {
    Device *device = required(context, "context").device.get();
    write_struct(info,
                 {.device = context->label,
                  .description = context->description.c_str(),
                  .native = device ? device->info().native : nullptr,
                  .stream = device ? device->public_stream() : nullptr},
                 first_info_size, "info");
  });
}

dlf_error *dlf_context_trim(dlf_context *context) {
  return guarded([&] {
    if (const auto &device = required(context, "context").device)
      device->trim();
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
    if (!device)
      invalid("context is the cpu, which has no SMs");
    if (sm_count)
      *sm_count = device->info().sm_count;
    if (mechanism)
      *mechanism = device->info().partition;
  });
}
