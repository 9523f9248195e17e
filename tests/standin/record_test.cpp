// The stand-in answers as an H100 with driver 580 did, and is strict where that one forgave by luck.
#include "control.h"

#include <catch2/catch_test_macros.hpp>
#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <thread>
#include <vector>

#define OK(call) REQUIRE((call) == CUDA_SUCCESS)

namespace {

standin_census census() {
  standin_census result{};
  standin_take_census(&result);
  return result;
}

// Returns the child's wait status.
int in_child(int (*body)(CUdeviceptr), CUdeviceptr argument) {
  const pid_t child = fork();
  if (child == 0)
    _exit(body(argument));
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

// A context of its own, current, with two non-blocking streams, an event, and a word each of device and pinned memory.
struct Bench {
  Bench() {
    OK(cuInit(0));
    OK(cuCtxCreate(&context, 0, 0));
    OK(cuStreamCreate(&a, CU_STREAM_NON_BLOCKING));
    OK(cuStreamCreate(&b, CU_STREAM_NON_BLOCKING));
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(cuMemAlloc(&device, 4));
    OK(cuMemHostAlloc(reinterpret_cast<void **>(&host), 8, 0));
    pinned = reinterpret_cast<CUdeviceptr>(host);
    host[0] = host[1] = 0;
    OK(cuMemcpy(device, pinned, 4));
  }
  ~Bench() { cuCtxDestroy(context); }

  uint32_t read_on(CUstream stream) const {
    OK(cuMemcpyAsync(pinned, device, 4, stream));
    OK(cuStreamSynchronize(stream));
    return host[0];
  }
  void close_gate(CUstream stream) const { OK(cuStreamWaitValue32(stream, pinned + 4, 1, CU_STREAM_WAIT_VALUE_EQ)); }
  void open_gate() const { std::atomic_ref(host[1]).store(1); }

  CUcontext context{};
  CUstream a{}, b{};
  CUevent event{};
  CUdeviceptr device{}, pinned{};
  uint32_t *host{};
  CUgraph graph{};
};

} // namespace

TEST_CASE("a function is found only at a version that has it") {
  void *function = nullptr;
  OK(cuGetProcAddress("cuCtxCreate", &function, 11040, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
  CHECK(function == reinterpret_cast<void *>(cuCtxCreate_v3));
  OK(cuGetProcAddress("cuCtxCreate", &function, 11030, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
  CHECK(function == reinterpret_cast<void *>(cuCtxCreate_v2));
  OK(cuGetProcAddress("cuGreenCtxCreate", &function, 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr));
  CHECK(function == nullptr);
}

TEST_CASE_METHOD(Bench, "SMs split as recorded, and green contexts leak") {
  CUdevResource whole{}, rest{};
  std::array<CUdevResource, 66> groups{};
  OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
  // Flags and minimum; then groups, their size and the remainder.
  const std::vector<std::array<unsigned, 5>> record{{0, 132, 1, 132, 0}, {0, 66, 1, 72, 60}, {0, 33, 3, 40, 12},
                                                    {0, 9, 8, 16, 4},    {1, 0, 66, 2, 0},   {1, 8, 16, 8, 4},
                                                    {1, 33, 3, 34, 30},  {0, 0, 15, 8, 12}};
  for (const auto &row : record) {
    unsigned count = groups.size();
    OK(cuDevSmResourceSplitByCount(groups.data(), &count, &whole, &rest, row[0], row[1]));
    CHECK(std::array{row[0], row[1], count, groups[0].sm.smCount, rest.sm.smCount} == row);
  }
  unsigned count = 1;
  CHECK(cuDevSmResourceSplitByCount(nullptr, &count, &whole, nullptr, 0, 133) == 915);
  CHECK(cuDevSmResourceSplitByCount(nullptr, &count, groups.data(), nullptr, 0, 8) == 915);

  size_t before = 0, after = 0, total = 0;
  CUdevResourceDesc descriptor{};
  CUgreenCtx green{};
  CUcontext converted{};
  OK(cuMemGetInfo(&before, &total));
  OK(cuDevResourceGenerateDesc(&descriptor, groups.data(), 2));
  OK(cuGreenCtxCreate(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  OK(cuCtxFromGreenCtx(&converted, green));
  OK(cuCtxPushCurrent(converted));
  CUresult on_second_thread = CUDA_SUCCESS;
  std::thread([&] { on_second_thread = cuCtxPushCurrent(converted); }).join();
  CHECK(on_second_thread == CUDA_ERROR_INVALID_CONTEXT);
  OK(cuCtxPopCurrent(nullptr));
  OK(cuGreenCtxDestroy(green));
  OK(cuMemGetInfo(&after, &total));
  CHECK(before - after == 4 << 20);

  CUexecAffinityParam affinity{CU_EXEC_AFFINITY_TYPE_SM_COUNT, {{16}}};
  CHECK(cuCtxCreate_v3(&converted, &affinity, 1, 0, 0) == CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
}

TEST_CASE_METHOD(Bench, "memory is checked as recorded") {
  CUdeviceptr address = 0;
  std::array<char, 8192> pages{};
  CHECK(cuMemAlloc(&address, 0) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuMemAlloc(&address, size_t{1} << 40) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemcpyHtoD(device, pages.data(), 5) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemcpyHtoD(0, nullptr, 0));
  OK(cuMemAllocAsync(&address, pages.size(), a));
  CUcontext owner = context;
  OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, address));
  CHECK(owner == nullptr);
  OK(cuMemHostRegister(&pages[4096], 4096, 0));
  CHECK(cuMemHostRegister(pages.data(), 8192, 0) == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  CHECK(cuMemcpyHtoDAsync(address, pages.data(), pages.size(), a) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemHostUnregister(&pages[4096]));
  CHECK(cuMemFree(address + 8) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFree(address));
  CHECK(cuMemFree(address) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE_METHOD(Bench, "a copy may span the pieces of one reservation, but not two ranges") {
  constexpr size_t piece = 2 << 20;
  CUdeviceptr first = 0, second = 0;
  OK(cuMemAddressReserve(&first, 2 * piece, 0, 0, 0));
  OK(cuMemAddressReserve(&second, piece, 0, 0, 0));
  REQUIRE(second == first + 2 * piece);
  for (size_t i = 0; i < 3; i++)
    OK(cuMemMap(first + i * piece, piece, 0, 0, 0));
  OK(cuMemcpy(first + piece - 2, device, 4));
  CHECK(cuMemcpy(second - 2, device, 4) == CUDA_ERROR_INVALID_VALUE);
}

TEST_CASE_METHOD(Bench, "the host cannot read device memory, and a forked child has no driver") {
  const auto read = [](CUdeviceptr address) {
    std::signal(SIGSEGV, [](int) { _exit(7); });
    return int{*reinterpret_cast<volatile char *>(address)};
  };
  CHECK(WEXITSTATUS(in_child(read, device)) == 7);
  CHECK(WEXITSTATUS(in_child([](CUdeviceptr) { return int{cuInit(0)}; }, 0)) == CUDA_ERROR_NOT_INITIALIZED);
}

TEST_CASE_METHOD(Bench, "a wait runs only what it depends on") {
  OK(cuMemsetD32Async(device, 7, 1, a));
  OK(cuEventRecord(event, a));
  OK(cuMemsetD32Async(device, 8, 1, a));
  CHECK(read_on(b) == 0);
  CHECK(read_on(nullptr) == 0);
  OK(cuStreamWaitEvent(b, event, 0));
  CHECK(read_on(b) == 7);
  CHECK(read_on(a) == 8);
}

TEST_CASE_METHOD(Bench, "the legacy stream is ordered with blocking streams only") {
  CUstream blocking{};
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  OK(cuMemsetD32Async(device, 1, 1, blocking));
  CHECK(read_on(CU_STREAM_PER_THREAD) == 0);
  CHECK(read_on(CU_STREAM_LEGACY) == 1);
  OK(cuMemsetD32Async(device, 2, 1, nullptr));
  CHECK(read_on(a) == 1);
  CHECK(read_on(CU_STREAM_PER_THREAD) == 2);
}

TEST_CASE_METHOD(Bench, "polling never blocks, and finishes work that is not behind a gate") {
  close_gate(a);
  OK(cuMemsetD32Async(pinned, 7, 1, a));
  for (int i = 0; i < 3; ++i)
    CHECK(cuStreamQuery(a) == CUDA_ERROR_NOT_READY);
  open_gate();
  CHECK(host[0] == 0);
  OK(cuStreamQuery(a));
  CHECK(host[0] == 7);
}

TEST_CASE_METHOD(Bench, "a thread behind a gate blocks no other, except in cuMemFree") {
  CUdeviceptr spare = 0;
  OK(cuMemAlloc(&spare, 1));
  close_gate(a);
  const auto await_blocked = [](int64_t count) {
    while (census().blocked_threads < count)
      std::this_thread::yield();
  };
  const std::jthread waiter([&] { cuStreamSynchronize(a); });
  await_blocked(1);
  CHECK(read_on(b) == 0);
  const std::jthread freer([&] {
    cuCtxPushCurrent(context);
    cuMemFree(spare);
  });
  await_blocked(2);
  const std::jthread launcher([&] { cuMemsetD32Async(device, 1, 1, b); });
  await_blocked(3);
  open_gate();
}

TEST_CASE_METHOD(Bench, "a host function may not call the driver") {
  CUresult result = CUDA_SUCCESS;
  OK(cuLaunchHostFunc(a, [](void *user) { *static_cast<CUresult *>(user) = cuMemFree(0); }, &result));
  OK(cuStreamSynchronize(a));
  CHECK(result == CUDA_ERROR_NOT_PERMITTED);
}

TEST_CASE_METHOD(Bench, "work on unregistered memory ends its context and no other") {
  uint32_t word = 0;
  OK(cuMemHostRegister(&word, 4, 0));
  OK(cuMemcpyHtoDAsync(device, &word, 4, a));
  OK(cuMemHostUnregister(&word));
  const int64_t misuses = census().misuses;
  CHECK(cuStreamSynchronize(a) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(cuMemAlloc(&device, 4) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(census().misuses == misuses + 1);
  const Bench other;
  CHECK(other.read_on(other.a) == 0);
  CHECK(cuEventRecord(other.event, a) == CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_CASE_METHOD(Bench, "an event is recorded only in its own context, and awaited in any") {
  const Bench other;
  CHECK(cuEventRecord(other.event, a) == CUDA_ERROR_INVALID_HANDLE);
  OK(cuMemsetD32Async(other.device, 7, 1, a));
  OK(cuEventRecord(event, a));
  OK(cuStreamWaitEvent(other.a, event, 0));
  CHECK(other.read_on(other.a) == 7);
}

TEST_CASE_METHOD(Bench, "a reset frees everything, and keeps the handle but not the id") {
  CUcontext first{}, second{};
  unsigned long long first_id = 0, second_id = 0;
  const int64_t bytes = census().device_bytes;
  OK(cuDevicePrimaryCtxRetain(&first, 0));
  OK(cuCtxGetId(first, &first_id));
  OK(cuCtxPushCurrent(first));
  OK(cuMemAlloc(&device, 100));
  OK(cuCtxPopCurrent(nullptr));
  OK(cuDevicePrimaryCtxReset(0));
  CHECK(census().device_bytes == bytes);
  OK(cuDevicePrimaryCtxRetain(&second, 0));
  OK(cuCtxGetId(second, &second_id));
  CHECK(first == second);
  CHECK(first_id != second_id);
}

TEST_CASE_METHOD(Bench, "a capture follows a fork and a join, and runs only when launched") {
  OK(cuStreamBeginCapture(a, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(cuEventRecord(event, a));
  OK(cuStreamWaitEvent(b, event, 0));
  OK(cuMemsetD32Async(device, 7, 1, b));
  SECTION("not joined") { CHECK(cuStreamEndCapture(a, &graph) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED); }
  SECTION("joined") {
    OK(cuEventRecord(event, b));
    OK(cuStreamWaitEvent(a, event, 0));
    OK(cuStreamEndCapture(a, &graph));
    CHECK(cuEventQuery(event) == CUDA_ERROR_CAPTURED_EVENT);
    CHECK(read_on(b) == 0);
    CUgraphExec executable{};
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cuGraphLaunch(executable, a));
    CHECK(read_on(a) == 7);
  }
}

TEST_CASE_METHOD(Bench, "another thread breaks a capture as recorded") {
  CUstream blocking{};
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  const auto trial = [&](CUstream stream, CUstreamCaptureMode mode, auto call) {
    CUresult result = CUDA_SUCCESS;
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    std::thread([&] {
      cuCtxPushCurrent(context);
      cuThreadExchangeStreamCaptureMode(&mode);
      result = call();
    }).join();
    return std::array<int, 2>{result, cuStreamEndCapture(stream, &graph)};
  };
  constexpr auto global = CU_STREAM_CAPTURE_MODE_GLOBAL, relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
  constexpr std::array intact{0, 0}, broken{900, 901};
  unsigned long long id = 0;
  CUstreamCaptureStatus status{};
  const auto allocate = [&] { return cuMemAlloc(&device, 4); };
  const auto query = [&] { return cuEventQuery(event); };
  const auto record = [&] { return cuEventRecord(event, nullptr); };
  CHECK(trial(a, global, allocate) == broken);
  CHECK(trial(a, global, query) == broken);
  CHECK(trial(a, global, record) == intact);
  CHECK(trial(a, relaxed, allocate) == intact);
  CHECK(trial(a, relaxed, query) == intact);
  CHECK(trial(a, relaxed, cuCtxSynchronize) == broken);
  CHECK(trial(a, relaxed, [&] { return cuStreamGetId(a, &id); }) == broken);
  CHECK(trial(blocking, relaxed, record) == std::array{906, 901});
  CHECK(trial(blocking, relaxed, [&] { return cuStreamIsCapturing(nullptr, &status); }) == std::array{906, 0});
}

TEST_CASE_METHOD(Bench, "the chosen call fails, and calls are counted") {
  standin_reset_counts();
  standin_fail("cuMemAlloc", 2, CUDA_ERROR_OUT_OF_MEMORY, 0);
  OK(cuMemAlloc(&device, 10));
  OK(cuStreamQuery(a));
  CHECK(cuMemAlloc(&device, 10) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemAlloc(&device, 10));
  CHECK(standin_stop_failing() == 1);
  CHECK(standin_calls("cuMemAlloc") == 3);
  CHECK(standin_calls(nullptr) == 4);
  CHECK(standin_calls("cuMemAlloc_v2") == -1);
}
