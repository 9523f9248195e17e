#include "backends/cuda/registry.hpp"

#include "backends/cuda/backend.hpp"
#include "core/cleanup.hpp"
#include "core/error.hpp"
#include "core/immortal.hpp"

#include <map>

namespace dlf::cuda {
namespace {

class Registry {
public:
  std::shared_ptr<Context> find(CUcontext handle) {
    std::shared_ptr<Context> context;
    {
      const std::scoped_lock lock(mutex_);
      if (const auto entry = entries_.find(handle); entry != entries_.end())
        context = entry->second.any.lock();
    }
    return context && context->exists() ? context : nullptr;
  }

  // Returns another thread's context instead, if that came first. One that we own lives only while it is used.
  std::shared_ptr<Context> add(const std::shared_ptr<Context> &context, bool owned) {
    std::shared_ptr<Context> earlier; // destroyed after the lock is released
    {
      const std::scoped_lock lock(mutex_);
      std::erase_if(entries_, [](const auto &item) {
        const Entry &entry = item.second;
        return entry.any.expired() ||
               (entry.borrowed && !entry.borrowed->held() && entry.borrowed->memory().orphaned());
      });
      Entry &entry = entries_[context->handle()];
      earlier = entry.any.lock();
      if (earlier && earlier->exists())
        return earlier;
      entry = {context, owned ? nullptr : context};
    }
    // The first job that needs them tries again, and reports.
    ignoring_errors([&] { context->load_kernels(); });
    return context;
  }

  std::shared_ptr<Context> primary(int32_t ordinal) {
    const std::scoped_lock lock(mutex_);
    const auto entry = primaries_.find(ordinal);
    return entry != primaries_.end() && entry->second->exists() ? entry->second : nullptr;
  }

  // Whether it is the device's first.
  bool set_primary(const std::shared_ptr<Context> &context) {
    const std::scoped_lock lock(mutex_);
    return primaries_.insert_or_assign(context->ordinal(), context).second;
  }

  std::vector<std::weak_ptr<Context>> all() {
    std::vector<std::weak_ptr<Context>> contexts;
    const std::scoped_lock lock(mutex_);
    contexts.reserve(entries_.size());
    for (const auto &[handle, entry] : entries_)
      contexts.push_back(entry.any);
    return contexts;
  }

  void postpone(const std::shared_ptr<Context> &context) {
    const std::scoped_lock lock(mutex_);
    postponed_.push_back(context);
  }

  std::vector<std::shared_ptr<Context>> take_postponed() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(postponed_, {});
  }

private:
  struct Entry {
    std::weak_ptr<Context> any;
    std::shared_ptr<Context> borrowed;
  };

  std::mutex mutex_;
  std::map<CUcontext, Entry> entries_;
  std::map<int32_t, std::shared_ptr<Context>> primaries_;
  std::vector<std::shared_ptr<Context>> postponed_;
};

Registry &registry() {
  driver(); // a forked child must stop before it takes a lock
  static Immortal<Registry> registry;
  return registry.value;
}

Context::Identity identify(CUcontext handle) {
  // A green context may be current on only one thread at a time.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  const Current current(handle);
  CUdevice device = 0;
  driver().CtxGetDevice(&device);
  Context::Identity identity{handle, 0};
  while (device_at(identity.ordinal) != device)
    identity.ordinal++;
  if (driver().StreamGetGreenCtx.raw)
    driver().StreamGetGreenCtx(CU_STREAM_LEGACY, &identity.green);
  return identity;
}

// Asks without starting the primary context.
bool is_primary(const Context::Identity &identity) {
  const CUdevice device = device_at(identity.ordinal);
  unsigned flags = 0;
  int active = 0;
  driver().DevicePrimaryCtxGetState(device, &flags, &active);
  if (!active)
    return false;
  const RelaxedCapture relaxed;
  CUcontext primary = nullptr;
  driver().DevicePrimaryCtxRetain(&primary, device);
  driver().DevicePrimaryCtxRelease.raw(device);
  return primary == identity.handle;
}

// A green context may be current on another thread, and then must not be pushed to ask about it.
std::shared_ptr<Context> green_context_of(CUgreenCtx green, CUcontext primary) {
  CUcontext handle = nullptr;
  driver().CtxFromGreenCtx(&handle, green);
  if (auto context = registry().find(handle))
    return context;
  const std::shared_ptr<Context> home = context_of(primary);
  return registry().add(std::make_shared<Context>(Context::Identity{handle, home->ordinal(), green, home}), false);
}

} // namespace

std::shared_ptr<Context> context_of(CUcontext handle) {
  if (auto context = registry().find(handle))
    return context;
  Context::Identity identity = identify(handle);
  if (identity.green)
    identity.primary = primary_context(identity.ordinal);
  else if (is_primary(identity))
    return primary_context(identity.ordinal);
  return registry().add(std::make_shared<Context>(std::move(identity)), false);
}

std::shared_ptr<Context> primary_context(int32_t ordinal) {
  if (auto context = registry().primary(ordinal))
    return context;
  const CUdevice device = device_at(ordinal);
  const RelaxedCapture relaxed;
  CUcontext handle = nullptr;
  driver().DevicePrimaryCtxRetain(&handle, device);
  try {
    auto context = registry().add(std::make_shared<Context>(Context::Identity{handle, ordinal}), false);
    // One reference serves for ever: a reset does not take it away.
    if (!registry().set_primary(context))
      driver().DevicePrimaryCtxRelease.raw(device);
    context->keep();
    return context;
  } catch (...) {
    driver().DevicePrimaryCtxRelease.raw(device);
    throw;
  }
}

std::shared_ptr<Context> create_context(int32_t ordinal, uint32_t cu_flags, std::optional<uint32_t> sm_count) {
  const CUdevice device = device_at(ordinal);
  destroy_postponed();
  const RelaxedCapture relaxed;
  CUexecAffinityParam affinity{CU_EXEC_AFFINITY_TYPE_SM_COUNT, {{sm_count.value_or(0)}}};
  CUcontext handle = nullptr;
  const CUresult result =
      driver().CtxCreate.raw(&handle, sm_count ? &affinity : nullptr, sm_count ? 1 : 0, cu_flags, device);
  if (result == CUDA_ERROR_INVALID_VALUE && cu_flags != 0)
    throw Error(Code::invalid_argument, text("cu_ctx_flags is {:#x}, which is no set of CUctx_flags", cu_flags),
                result);
  driver().CtxCreate.check(result);

  std::shared_ptr<Context> context;
  try {
    CUcontext popped = nullptr;
    driver().CtxPopCurrent(&popped); // creating it has made it current
    context = std::make_shared<Context>(Context::Identity{.handle = handle, .ordinal = ordinal, .capped = !!sm_count});
  } catch (...) {
    driver().CtxDestroy.raw(handle);
    throw;
  }
  context->own();
  return registry().add(context, true);
}

std::shared_ptr<Context> enrol_green_context(CUgreenCtx green, int32_t ordinal) {
  CUcontext handle = nullptr;
  driver().CtxFromGreenCtx(&handle, green);
  auto context = std::make_shared<Context>(Context::Identity{handle, ordinal, green, primary_context(ordinal)});
  context->keep();
  return registry().add(context, false);
}

void destroy_later(const std::shared_ptr<Context> &context) { registry().postpone(context); }

void destroy_postponed() { registry().take_postponed(); }

std::vector<std::shared_ptr<Context>> held_contexts() {
  std::vector<std::shared_ptr<Context>> contexts;
  for (const auto &entry : registry().all())
    if (auto context = entry.lock(); context && context->held())
      contexts.push_back(std::move(context));
  return contexts;
}

void empty_all_caches() {
  destroy_postponed();
  for (const auto &context : held_contexts())
    context->free([&memory = context->memory()] { memory.clear(); });
}

std::shared_ptr<Device> open_primary(int32_t ordinal) { return primary_context(ordinal); }

std::shared_ptr<Device> create(int32_t ordinal, uint32_t cu_flags) {
  return create_context(ordinal, cu_flags, std::nullopt);
}

std::shared_ptr<Device> adopt(void *cu_context) {
  try {
    return context_of(static_cast<CUcontext>(cu_context))->hold();
  } catch (const Error &error) {
    if (error.native != CUDA_ERROR_INVALID_CONTEXT && error.native != CUDA_ERROR_CONTEXT_IS_DESTROYED)
      throw;
    throw Error(Code::invalid_argument, text("native is {}, which is no live CUcontext", cu_context), error.native);
  }
}

Stream find_stream(void *handle, Device *context) {
  if (is_default_stream(handle))
    return {context ? &context->home() : primary_context(0).get(), handle ? handle : CU_STREAM_LEGACY};
  auto *stream = static_cast<CUstream>(handle);
  const RelaxedCapture relaxed;
  CUcontext owner = nullptr;
  CUgreenCtx green = nullptr;
  const CUresult result = driver().StreamGetBothCtx.raw ? driver().StreamGetBothCtx.raw(stream, &owner, &green)
                                                        : driver().StreamGetCtx.raw(stream, &owner);
  if (result == CUDA_ERROR_INVALID_HANDLE)
    throw Error(Code::invalid_argument, text("{} is no live CUDA stream", handle), result);
  driver().StreamGetCtx.check(result);
  return {(green ? green_context_of(green, owner) : context_of(owner)).get(), handle};
}

} // namespace dlf::cuda
