// The way into the driver, its planned failures, and the functions of control.h.
#include "machine.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <pthread.h>
#include <thread>

namespace standin {
namespace {

struct Refusal {
  CUresult result;
};

std::atomic<bool> initialised, forked;
bool spares_entry; // of the planned failure
thread_local bool in_callback;

int setting(const char *name, int otherwise) {
  const char *text = std::getenv(name);
  return text ? std::stoi(text) : otherwise;
}

Settings read_settings() {
  return {.driver_version = setting("STANDIN_DRIVER_VERSION", 13000),
          .gpus = setting("STANDIN_GPUS", 1),
          .init_result = setting("STANDIN_INIT_RESULT", 0),
          .peer_access = setting("STANDIN_PEER_ACCESS", 0) != 0,
          .mps = setting("STANDIN_MPS", 0) != 0,
          .other_pointers = setting("STANDIN_OTHER_POINTERS", 0) != 0,
          .copy_on_fork = setting("STANDIN_COPY_ON_FORK", 1) != 0,
          .memory = int64_t{setting("STANDIN_MEMORY_MIB", 4096)} << 20};
}

bool ends_context(CUresult result) {
  constexpr std::array sticky{214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  return std::ranges::count(sticky, result) != 0;
}

CUresult planned_failure(std::string_view name) {
  std::optional<PlannedFailure> &plan = machine().failure;
  if (!plan || (!plan->function.empty() && plan->function != name))
    return CUDA_SUCCESS;
  --plan->countdown;
  const bool spared = !plan->for_good || (spares_entry && (name == "cuCtxGetId" || name == "cuCtxPushCurrent"));
  if (plan->countdown > 0 || (plan->countdown < 0 && spared))
    return CUDA_SUCCESS;
  ++plan->failed;
  if (ends_context(plan->result)) {
    // With no context current, the call may have named any.
    const std::vector<CUcontext> &stack = this_thread().stack;
    for (const auto &[handle, context] : machine().contexts)
      if (stack.empty() || stack.back() == handle)
        context->root().fault = plan->result;
  }
  return plan->result;
}

} // namespace

Machine::Machine() : settings(read_settings()) {
  for (int i = 0; i < settings.gpus; ++i)
    devices.push_back({.primary_handle = new_handle<CUcontext>(), .limit = settings.memory});
  pthread_atfork(nullptr, settings.copy_on_fork ? nullptr : strand_private_pages, [] { forked = initialised.load(); });
}

Machine &machine() {
  // Never destroyed, since deleters call the driver at exit.
  static Machine *const the_machine = std::make_unique<Machine>().release();
  return *the_machine;
}

uint64_t thread_id() {
  static std::atomic<uint64_t> count;
  thread_local const uint64_t id = ++count;
  return id;
}

CUresult enter(std::string_view symbol, dlf::FunctionRef<void()> body, Call call) {
  if (forked)
    return CUDA_ERROR_NOT_INITIALIZED;
  if (in_callback)
    return CUDA_ERROR_NOT_PERMITTED;
  const std::string_view name = symbol.substr(0, symbol.find('_'));
  const std::scoped_lock lock(machine().mutex);
  ++machine().calls[name];
  if (!initialised && call != Call::before_init)
    return CUDA_ERROR_NOT_INITIALIZED;
  const CUresult planned = call == Call::restores ? CUDA_SUCCESS : planned_failure(name);
  if (planned != CUDA_SUCCESS && call != Call::completes)
    return planned;
  try {
    body();
  } catch (const Refusal &refusal) {
    return planned != CUDA_SUCCESS ? planned : refusal.result;
  }
  return planned;
}

void refuse(CUresult result) { throw Refusal{result}; }

void note_misuse(std::string_view what) {
  ++machine().census.misuses;
  std::fprintf(stderr, "stand-in CUDA driver: %.*s\n", static_cast<int>(what.size()), what.data());
}

void misuse(CUresult result, std::string_view what) {
  note_misuse(what);
  refuse(result);
}

void run_as_callback(const std::function<bool()> &function) {
  in_callback = true;
  function();
  in_callback = false;
}

void block_briefly() {
  Machine &state = machine();
  ++state.census.blocked_threads;
  state.mutex.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds(200));
  state.mutex.lock();
  --state.census.blocked_threads;
}

} // namespace standin

using namespace standin;

CUresult cuInit(unsigned flags) {
  const auto body = [&] {
    require(flags == 0);
    const int result = machine().settings.init_result;
    require(result == 0, static_cast<CUresult>(result));
    require(!machine().devices.empty(), CUDA_ERROR_NO_DEVICE);
    initialised = true;
  };
  return enter(__func__, body, Call::before_init);
}

void standin_fail(const char *function, int64_t nth, int32_t result, int32_t for_good) {
  const std::scoped_lock lock(machine().mutex);
  machine().failure = {function ? function : "", nth, static_cast<CUresult>(result), for_good != 0};
  spares_entry = for_good == 2;
}

int64_t standin_stop_failing() {
  const std::scoped_lock lock(machine().mutex);
  const std::optional<PlannedFailure> plan = std::exchange(machine().failure, std::nullopt);
  return plan ? plan->failed : 0;
}

void standin_fault_next_work(int32_t result) {
  const std::scoped_lock lock(machine().mutex);
  machine().next_fault = static_cast<CUresult>(result);
}

void standin_limit_memory(int64_t bytes) {
  const std::scoped_lock lock(machine().mutex);
  for (Device &gpu : machine().devices)
    gpu.limit = bytes < 0 ? machine().settings.memory : gpu.used + bytes;
}

void standin_take_census(standin_census *census) {
  Machine &state = machine();
  const std::scoped_lock lock(state.mutex);
  *census = state.census;
  census->green_contexts = std::ssize(state.green_contexts);
  census->streams = std::ssize(state.streams);
  census->events = std::ssize(state.events);
  for (const auto &[handle, context] : state.contexts) {
    census->contexts += !context->destroyed && !context->parent;
    census->queued += std::ssize(context->queued);
  }
}

int64_t standin_calls(const char *function) {
  const std::scoped_lock lock(machine().mutex);
  if (function && !is_driver_function(function))
    return -1;
  int64_t sum = 0;
  for (const auto &[name, count] : machine().calls)
    sum += !function || name == function ? count : 0;
  return sum;
}

int64_t standin_launches(standin_launch *launches, int64_t capacity) {
  const std::scoped_lock lock(machine().mutex);
  std::copy_n(machine().launches.begin(), std::min(capacity, std::ssize(machine().launches)), launches);
  return machine().launch_count;
}

void standin_reset_counts() {
  Machine &state = machine();
  const std::scoped_lock lock(state.mutex);
  state.calls.clear();
  state.launches.clear();
  state.launch_count = 0;
  state.census.waits = 0;
  state.census.peak_device_bytes = state.census.device_bytes;
  state.census.peak_pinned_bytes = state.census.pinned_bytes;
}
