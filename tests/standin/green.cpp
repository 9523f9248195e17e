// SM resources and green contexts.
#include "machine.hpp"

#include <algorithm>
#include <cstring>
#include <span>

using namespace standin;

namespace {

constexpr int64_t leak_per_green_context = 4 << 20;

// What the driver keeps in a resource's private bytes.
struct Share {
  Sms sms;
  int ordinal;
  uint64_t split; // the call that made it, or 0
};

CUdevResource resource_of(const Share &share) {
  CUdevResource resource{};
  static_assert(sizeof share <= sizeof resource._internal_padding);
  if (share.sms.any()) {
    resource.type = CU_DEV_RESOURCE_TYPE_SM;
    resource.sm.smCount = share.sms.count();
    std::memcpy(resource._internal_padding, &share, sizeof share);
  }
  return resource;
}

Share share_of(const CUdevResource &resource) {
  require(resource.type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
  Share share;
  std::memcpy(static_cast<void *>(&share), resource._internal_padding, sizeof share);
  return share;
}

void describe(CUdevResource *result, CUdevResourceType type, int ordinal, const Sms &sms) {
  require(type == CU_DEV_RESOURCE_TYPE_SM, CUDA_ERROR_INVALID_RESOURCE_TYPE);
  out(result) = resource_of({sms, ordinal, 0});
}

// Every split hands out the lowest SMs first, so that two splits overlap, as they did on the real GPU.
Sms take_lowest(Sms &from, unsigned count) {
  Sms taken;
  for (size_t i = 0; taken.count() < count; ++i)
    taken[i] = from[i];
  from &= ~taken;
  return taken;
}

std::shared_ptr<Context> find_green(CUgreenCtx handle) {
  const auto found = machine().green_contexts.find(handle);
  if (found == machine().green_contexts.end())
    misuse(CUDA_ERROR_INVALID_CONTEXT, "a handle names no live green context");
  return found->second;
}

CUgreenCtx green_handle(const std::shared_ptr<Context> &context) {
  for (const auto &[handle, green] : machine().green_contexts)
    if (green == context)
      return handle;
  return nullptr;
}

} // namespace

CUresult cuDeviceGetDevResource(CUdevice ordinal, CUdevResource *result, CUdevResourceType type) {
  return enter(__func__, [&] {
    device(ordinal);
    describe(result, type, ordinal, first_sms(sms_per_gpu));
  });
}

CUresult cuCtxGetDevResource(CUcontext handle, CUdevResource *result, CUdevResourceType type) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = find_context(handle);
    require_usable(*context);
    describe(result, type, context->ordinal, context->sms);
  });
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx handle, CUdevResource *result, CUdevResourceType type) {
  return enter(__func__, [&] { describe(result, type, find_green(handle)->ordinal, find_green(handle)->sms); });
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned *count, const CUdevResource *input,
                                     CUdevResource *remaining, unsigned flags, unsigned minimum) {
  return enter(__func__, [&] {
    Share left = share_of(out(input));
    const unsigned total = left.sms.count();
    require(left.split == 0 && minimum <= total, CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    const unsigned step = flags & CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING ? 2 : 8;
    const unsigned size = std::min(total, (std::max(minimum, 1U) + step - 1) / step * step);
    // The recorded GPU's clusters hold only 15 groups of 8.
    const unsigned possible = step == 8 ? std::min(total / size, 15U) : total / size;
    out(count) = groups ? std::min(out(count), possible) : possible;
    if (!groups)
      return;
    left.split = ++machine().serial;
    for (CUdevResource &group : std::span(groups, *count))
      group = resource_of({take_lowest(left.sms, size), left.ordinal, left.split});
    if (remaining)
      *remaining = resource_of(left);
  });
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *result, CUdevResource *resources, unsigned count) {
  return enter(__func__, [&] {
    require(result && resources && count > 0);
    const Share first = share_of(resources[0]);
    Sms joined = first.sms;
    for (const CUdevResource &resource : std::span(resources, count).subspan(1)) {
      const Share share = share_of(resource);
      require(share.split != 0 && share.split == first.split && (joined & share.sms).none(),
              CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
      joined |= share.sms;
    }
    *result = machine().new_handle<CUdevResourceDesc>();
    machine().descriptors[*result] = {first.ordinal, joined};
  });
}

CUresult cuGreenCtxCreate(CUgreenCtx *result, CUdevResourceDesc descriptor, CUdevice ordinal, unsigned flags) {
  return enter(__func__, [&] {
    Device &gpu = device(ordinal);
    const auto [described, sms] = look_up(machine().descriptors, descriptor, "resource descriptor");
    require(result && described == ordinal && flags == CU_GREEN_CTX_DEFAULT_STREAM);
    refuse_during_capture();
    if (gpu.primary && !gpu.primary->destroyed)
      require_usable(*gpu.primary);
    require(gpu.used + leak_per_green_context <= gpu.limit, CUDA_ERROR_OUT_OF_MEMORY);
    gpu.used += leak_per_green_context;
    ++machine().census.green_contexts_made;
    const std::shared_ptr<Context> green = make_context(ordinal, sms);
    green->parent = retain_primary(ordinal);
    *result = machine().new_handle<CUgreenCtx>();
    machine().green_contexts[*result] = green;
  });
}

CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
  const auto body = [&] {
    const std::shared_ptr<Context> green = find_green(handle);
    refuse_during_capture();
    destroy_context(green);
    release_primary(green->ordinal);
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuCtxFromGreenCtx(CUcontext *result, CUgreenCtx handle) {
  return enter(__func__, [&] { out(result) = find_green(handle)->handle; });
}

CUresult cuGreenCtxStreamCreate(CUstream *result, CUgreenCtx handle, unsigned flags, int /*priority*/) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> green = find_green(handle);
    require_usable(*green);
    require(result && flags == CU_STREAM_NON_BLOCKING);
    const std::shared_ptr<Stream> stream = make_stream(green, false);
    stream->from_green_call = true;
    *result = publish_stream(stream);
  });
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *result) {
  return enter(__func__, [&] { out(result) = green_handle(find_stream(stream)->context); });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext *result) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    // cuda.h 12.9 says that this is refused, and a 13.0 driver answered.
    require(!stream->from_green_call || machine().settings.driver_version >= 13000, CUDA_ERROR_NOT_SUPPORTED);
    out(result) = stream->context->handle;
  });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext *result, CUgreenCtx *green) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = find_stream(handle)->context;
    out(result) = context->root().handle;
    out(green) = green_handle(context);
  });
}
