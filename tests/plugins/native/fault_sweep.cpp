#include "fault_sweep.hpp"

#include "own_memory.hpp"
#include "support/reference.hpp"

#include <catch2/catch_test_macros.hpp>

#include <functional>
#include <thread>

using namespace suite;

namespace sweep {
namespace {

const std::thread::id main_thread = std::this_thread::get_id();
thread_local int depth;
int64_t calls_until_failure, live_objects;
// Whether every call fails once one has.
bool failure_lasts, failing;
std::set<std::string> failed;

// Makes the call with its first call to the runtime failing, then its second, and so on, until it makes no more.
void fail_each_step(const std::function<dlf_error *()> &call, const std::function<void()> &check_result = [] {}) {
  for (int64_t step = 1;; step++) {
    CAPTURE(step);
    calls_until_failure = step;
    const Outcome result = outcome(call());
    const bool injected = std::exchange(calls_until_failure, 0) == 0;
    // A plugin may find a way round a failure.
    if (result != success) {
      REQUIRE(injected);
      REQUIRE(result == out_of_memory(device_name));
      must(call());
    }
    check_result();
    if (!injected)
      return;
  }
}

// The same with failures that last, so that the call cannot succeed, and keep what it has compiled, before the end.
void fail_first_use(const std::function<dlf_error *()> &call) {
  for (int64_t step = 1;; step++) {
    calls_until_failure = step;
    failure_lasts = true;
    const Outcome result = outcome(call());
    failure_lasts = failing = false;
    const bool injected = std::exchange(calls_until_failure, 0) == 0;
    REQUIRE((result == success || (injected && result == out_of_memory(device_name))));
    if (!injected)
      return;
  }
}

void sweep_transfer(const Transfer &transfer, bool with_event = false) {
  CAPTURE(transfer);
  const Bytes before = transfer.dst.bytes();
  const Expected expected(transfer);
  const auto call = [&] {
    Event done;
    dlf_error *error = with_event ? transfer.call(Into(done)) : transfer.call();
    return error || !with_event ? error : dlf_event_wait(done.get(), -1, nullptr);
  };
  fail_first_use(call);
  transfer.dst.set_bytes(before);
  fail_each_step(call, [&] {
    REQUIRE(expected.mismatch() == "");
    transfer.dst.set_bytes(before);
  });
}

void sweep_transfers(Memory device) {
  const DLDataType type = dtype("float32");
  const Layout square = dense(type, {16, 16}), gaps = strided(type, {16, 16}, {64, 3});
  const Operand host(Memory::pageable, square), a(device, square), b(device, square), sparse(device, gaps);
  const Operand index(Memory::pageable, dense(dtype("int32"), {16}), iota(16));
  sweep_transfer({a, host});
  sweep_transfer({host, b});
  sweep_transfer({a, b}, true);
  sweep_transfer({a, b, {1, 0}}, true);
  sweep_transfer({.dst = sparse, .src = b, .src_index = index});
  sweep_transfer({sparse, host});
  sweep_transfer({host, sparse});
  // The source is saved in a slot on the device first. It is symmetric, so a failure half way does not change it.
  const Operand symmetric(device, square, Values(256, 3));
  sweep_transfer({symmetric, symmetric, {1, 0}});
}

} // namespace

Call::Call(const char *name) : name_(name), is_plugins_(depth++ == 0 && std::this_thread::get_id() == main_thread) {}
Call::~Call() { depth--; }

bool Call::fails() const {
  if (!is_plugins_ || (!failing && calls_until_failure == 0))
    return false;
  if (!failing && --calls_until_failure > 0)
    return false;
  failing = failure_lasts;
  failed.insert(name_);
  return true;
}

void Call::count(int objects) const {
  if (is_plugins_)
    live_objects += objects;
}

TEST_CASE("whichever call to the runtime fails, the transfer says so, leaks nothing and works the next time") {
  if (Context context;
      outcome(dlf_context_open(device_name, Into(context))) != success && !std::getenv("DLFERRY_TEST_RUNTIMES"))
    SKIP("this machine has no such device");
  fail_each_step([] {
    Context context;
    return dlf_context_open(device_name, Into(context));
  });
  CHECK(live_objects == 0);
  {
    const OwnMemory device(device_name);
    fail_each_step([&] {
      const DLDataType type = dtype("int8");
      const int64_t extent = 100;
      Tensor tensor;
      return dlf_tensor_alloc(device.context(), &type, 1, &extent, Into(tensor));
    });
    sweep_transfers(device);
    CHECK(live_objects > 0);
  }
  CHECK(live_objects == 0);
  for (const std::string &name : must_fail) {
    CAPTURE(name);
    CHECK(failed.contains(name));
  }
}

} // namespace sweep
