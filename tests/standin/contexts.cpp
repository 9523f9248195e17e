// Primary and created contexts, and each thread's stack of current ones.
#include "arrays.hpp"

#include <algorithm>

namespace standin {

Device &device(CUdevice ordinal) {
  require(ordinal >= 0 && ordinal < machine().settings.gpus, CUDA_ERROR_INVALID_DEVICE);
  return machine().devices[ordinal];
}

Sms first_sms(unsigned count) { return ~(~Sms() << count); }

std::shared_ptr<Context> make_context(int ordinal, const Sms &sms, CUcontext handle) {
  Machine &state = machine();
  if (!handle && !state.spare_contexts.empty()) {
    handle = state.spare_contexts.back();
    state.spare_contexts.pop_back();
  }
  auto context = std::make_shared<Context>();
  context->handle = handle ? handle : state.new_handle<CUcontext>();
  context->id = ++state.serial;
  context->ordinal = ordinal;
  context->sms = sms;
  context->legacy = make_stream(context, false);
  context->legacy->legacy = true;
  return state.contexts[context->handle] = context;
}

std::shared_ptr<Context> retain_primary(CUdevice ordinal) {
  Device &gpu = device(ordinal);
  if (!gpu.primary || gpu.primary->destroyed) {
    gpu.primary = make_context(ordinal, first_sms(sms_per_gpu), gpu.primary_handle);
    gpu.primary->primary = true;
  }
  ++gpu.retained;
  return gpu.primary;
}

void release_primary(CUdevice ordinal) {
  Device &gpu = device(ordinal);
  if (gpu.retained == 0)
    misuse(CUDA_ERROR_INVALID_CONTEXT, "a primary context is released more often than it was retained");
  if (--gpu.retained == 0)
    destroy_context(gpu.primary);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the tables that hold the context lose it here
void destroy_context(std::shared_ptr<Context> context) {
  Machine &state = machine();
  if (context->destroyed)
    return;
  const auto dies = [&](const std::shared_ptr<Context> &other) { return other == context || other->parent == context; };
  Frontier its_work = context->root().queued;
  std::erase_if(its_work, [&](const auto &entry) { return !dies(entry.second->action.context); });
  wait_for(its_work);

  for (const std::shared_ptr<Capture> &capture : std::vector(state.captures))
    if (dies(capture->streams.front()->context))
      abandon_capture(*capture);
  std::erase_if(state.streams, [&](const auto &entry) { return dies(entry.second->context); });
  std::erase_if(state.events, [&](const auto &entry) { return dies(entry.second.context); });
  std::erase_if(state.functions, [&](const auto &entry) { return entry.second.context == context; });
  std::erase_if(state.green_contexts, [&](const auto &entry) { return dies(entry.second); });
  forget_arrays_of(*context);
  free_memory_of(*context);
  for (const auto &[handle, other] : state.contexts) {
    if (other->destroyed || !dies(other))
      continue;
    other->destroyed = true;
    other->legacy = nullptr;
    other->per_thread.clear();
    other->blocking.clear();
    if (!other->primary)
      state.spare_contexts.push_back(handle);
  }
}

std::shared_ptr<Context> find_context(CUcontext handle) {
  const auto found = machine().contexts.find(handle);
  require(found != machine().contexts.end(), CUDA_ERROR_INVALID_CONTEXT);
  return found->second;
}

void require_usable(Context &context) {
  require(!context.destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
  require(context.root().fault == CUDA_SUCCESS, context.root().fault);
}

namespace {

std::shared_ptr<Context> top_of_stack() {
  const std::vector<CUcontext> &stack = this_thread().stack;
  return find_context(stack.empty() ? nullptr : stack.back());
}

void push(CUcontext handle) {
  const std::shared_ptr<Context> context = find_context(handle);
  if (context->destroyed && !context->primary)
    misuse(CUDA_ERROR_INVALID_CONTEXT, "a destroyed context is made current");
  if (context->parent)
    for (const auto &[id, thread] : machine().threads)
      if (id != thread_id() && !thread.stack.empty() && thread.stack.back() == handle)
        misuse(CUDA_ERROR_INVALID_CONTEXT, "a green context is current on two threads");
  this_thread().stack.push_back(handle);
}

// The record: 1 and 7 give 8, and 33 gives 34.
unsigned granted_sms(const CUexecAffinityParam &request) {
  const unsigned count = request.param.smCount.val;
  require(machine().settings.mps && request.type == CU_EXEC_AFFINITY_TYPE_SM_COUNT && count >= 1 &&
              count <= sms_per_gpu,
          CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
  return std::max(8U, count + count % 2);
}

void create(CUcontext *result, unsigned flags, CUdevice ordinal, unsigned sm_count) {
  device(ordinal);
  require(result && (flags & ~CU_CTX_FLAGS_MASK) == 0);
  refuse_during_capture();
  *result = make_context(ordinal, first_sms(sm_count))->handle;
  push(*result);
}

} // namespace

std::shared_ptr<Context> current_context() {
  std::shared_ptr<Context> context = top_of_stack();
  require_usable(*context);
  return context;
}

} // namespace standin

using namespace standin;

CUresult cuDevicePrimaryCtxRetain(CUcontext *result, CUdevice ordinal) {
  return enter(__func__, [&] {
    require(result);
    *result = retain_primary(ordinal)->handle;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return enter(__func__, [&] { release_primary(ordinal); }, Call::completes);
}

CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) {
  return enter(__func__, [&] {
    if (device(ordinal).primary)
      destroy_context(device(ordinal).primary);
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
  return enter(__func__, [&] {
    out(active) = device(ordinal).primary && !device(ordinal).primary->destroyed;
    out(flags) = 0;
  });
}

CUresult cuCtxCreate(CUcontext *result, unsigned flags, CUdevice ordinal) {
  return enter(__func__, [&] { create(result, flags, ordinal, sms_per_gpu); });
}

CUresult cuCtxCreate_v3(CUcontext *result, CUexecAffinityParam *requests, int count, unsigned flags, CUdevice ordinal) {
  return enter(__func__, [&] {
    require(count == 0 || count == 1);
    create(result, flags, ordinal, count == 1 ? granted_sms(out(requests)) : sms_per_gpu);
  });
}

CUresult cuCtxDestroy(CUcontext handle) {
  const auto body = [&] {
    const std::shared_ptr<Context> context = find_context(handle);
    if (context->destroyed || context->primary || context->parent)
      misuse(CUDA_ERROR_INVALID_CONTEXT, "cuCtxDestroy is given no live context from cuCtxCreate");
    refuse_during_capture();
    destroy_context(context);
    if (std::vector<CUcontext> &stack = this_thread().stack; !stack.empty() && stack.back() == handle)
      stack.pop_back();
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuCtxPushCurrent(CUcontext handle) {
  return enter(__func__, [&] { push(handle); });
}

CUresult cuCtxPopCurrent(CUcontext *result) {
  const auto body = [&] {
    std::vector<CUcontext> &stack = this_thread().stack;
    require(!stack.empty(), CUDA_ERROR_INVALID_CONTEXT);
    if (result)
      *result = stack.back();
    stack.pop_back();
  };
  return enter(__func__, body, Call::restores);
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  return enter(__func__, [&] {
    std::vector<CUcontext> &stack = this_thread().stack;
    const auto depth = std::ssize(stack);
    if (handle)
      push(handle);
    if (depth > 0)
      stack.erase(stack.begin() + depth - 1);
  });
}

CUresult cuCtxGetCurrent(CUcontext *result) {
  return enter(__func__, [&] { out(result) = this_thread().stack.empty() ? nullptr : this_thread().stack.back(); });
}

CUresult cuCtxGetDevice(CUdevice *ordinal) {
  return enter(__func__, [&] {
    require(!top_of_stack()->destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    out(ordinal) = top_of_stack()->ordinal;
  });
}

CUresult cuCtxGetId(CUcontext handle, unsigned long long *id) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = handle ? find_context(handle) : top_of_stack();
    require(!context->destroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    out(id) = context->id;
  });
}

CUresult cuCtxGetExecAffinity(CUexecAffinityParam *affinity, CUexecAffinityType type) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    require(!context->parent, CUDA_ERROR_INVALID_CONTEXT);
    require(type == CU_EXEC_AFFINITY_TYPE_SM_COUNT, CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
    out(affinity).type = type;
    affinity->param.smCount.val = context->sms.count();
  });
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
  return enter(__func__, [&] {
    current_context();
    if (least)
      *least = 0;
    if (greatest)
      *greatest = -5;
  });
}

CUresult cuCtxSynchronize() {
  const auto body = [&] {
    const std::shared_ptr<Context> context = current_context();
    for (const std::shared_ptr<Capture> &capture : machine().captures)
      if (&capture->streams.front()->context->root() == &context->root())
        invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    Frontier its_work = context->root().queued;
    if (context->parent)
      std::erase_if(its_work, [&](const auto &entry) { return entry.second->action.context != context; });
    wait_for(its_work);
    require_usable(*context);
  };
  return enter(__func__, body, Call::completes);
}
