#include "faults/faults.hpp"

#include "backends/plugin/plugin_memory.hpp"
#include "faults/system.hpp"
#include "standin/control.h"
#include "support/driver.hpp"

using namespace suite;

namespace faults {
namespace {

// Until the mock is loaded, a state that nothing changes.
mock::State &plugin() {
  static mock::State unloaded, *loaded;
  loaded = loaded ? loaded : state_of(MOCK_PLUGIN);
  return loaded ? *loaded : unloaded;
}

standin_census gpus() {
  standin_census census{};
  STANDIN(standin_take_census)(&census);
  return census;
}

template <Resource &resource> Fault of_system(const char *name, const Outcome &error) {
  return {name, [](int64_t nth, bool for_good) { resource.fail(nth, for_good); },
          [] { return resource.stop_failing(); }, error};
}

template <CUresult result> Fault of_driver(const char *name, int32_t code) {
  const auto arm = [](int64_t nth, bool for_good) {
    // Nobody could stop their work, or free anything, in a context that they may not enter.
    constexpr int32_t for_good_but_entry = 2;
    STANDIN(standin_fail)(result == CUDA_ERROR_OUT_OF_MEMORY ? "cuMemAlloc" : nullptr, nth, result,
                          for_good ? for_good_but_entry : 0);
  };
  return {name, arm, [] { return STANDIN(standin_stop_failing)(); }, {code, "CUDA_ERROR_", result}};
}

template <int32_t code> Fault of_plugin(const char *name) {
  const auto arm = [](int64_t nth, bool for_good) {
    plugin().failure_code = code;
    plugin().fails_for_good = for_good;
    plugin().failing_call = plugin().calls + nth;
  };
  const auto disarm = [] {
    plugin().failing_call = 0;
    return plugin().failures.exchange(0);
  };
  return {name, arm, disarm, {code, "the failure that was asked for", mock::native_code}};
}

} // namespace

std::span<const Fault> all_faults() {
  static const std::array faults{
      of_system<heap>("heap allocations", out_of_memory("memory")),
      of_system<mappings>("mappings", {DLF_ERROR_OUT_OF_MEMORY, "mmap", CUDA_ERROR_OUT_OF_MEMORY}),
      of_system<threads>("thread starts", out_of_memory("thread")),
      of_driver<CUDA_ERROR_OUT_OF_MEMORY>("GPU allocations", DLF_ERROR_OUT_OF_MEMORY),
      of_driver<CUDA_ERROR_UNKNOWN>("driver calls", DLF_ERROR_DEVICE),
      of_plugin<DLF_ERROR_DEVICE>("plugin calls"),
      of_driver<CUDA_ERROR_ILLEGAL_ADDRESS>("driver calls that end a context", DLF_ERROR_DEVICE_LOST),
      of_plugin<DLF_ERROR_DEVICE_LOST>("plugin calls that end a context"),
  };
  return faults;
}

int64_t queued_work() { return gpus().queued + plugin().queued; }

bool misused() { return gpus().misuses + plugin().misuses > 0; }

Holdings holdings() {
  for (const char *name : {"cuda:0", "cuda:1"})
    must(dlf_context_trim(open_context(name).get()));
  const standin_census gpu = gpus();
  return {{{"heap blocks", heap.held},
           {"mappings", mappings.held},
           {"contexts", gpu.contexts},
           {"green contexts", gpu.green_contexts},
           {"streams", gpu.streams},
           {"events", gpu.events},
           {"textures and surfaces", gpu.array_objects},
           {"device bytes", gpu.device_bytes},
           {"managed bytes", gpu.managed_bytes},
           {"pinned bytes", gpu.pinned_bytes},
           {"pieces of queued work", queued_work()},
           {"plugin devices", plugin().devices},
           {"plugin buffers", plugin().buffers},
           {"plugin events", plugin().events},
           {"plugin mappings", plugin().mappings}}};
}

void reset_gpus() {
  for (const CUdevice gpu : {0, 1}) {
    CUcontext restarted = nullptr;
    must(cu().cuDevicePrimaryCtxReset(gpu));
    must(cu().cuDevicePrimaryCtxRetain(&restarted, gpu));
  }
}

} // namespace faults
