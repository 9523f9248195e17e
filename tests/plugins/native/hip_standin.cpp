#include "hip_standin.h"

#include <cstdint>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <sys/mman.h>
#include <utility>

struct ihipStream_t {
  void run_until(uint64_t end) {
    while (started < end) {
      started++;
      const std::function<void()> next = std::move(work.front());
      work.pop_front();
      next();
    }
  }
  uint64_t end() const { return started + work.size(); }
  void drain() { run_until(end()); }

  int device = 0;
  std::deque<std::function<void()>> work;
  uint64_t started = 0;
};

struct ihipEvent_t {
  void reach() const {
    if (stream)
      stream->run_until(position);
  }

  int device = 0;
  std::shared_ptr<ihipStream_t> stream;
  uint64_t position = 0;
  bool polled = false;
};

namespace {

constexpr int device_count = 2;
constexpr size_t memory_bytes = size_t{8} << 30;

struct Allocation {
  size_t bytes;
  char *contents; // the allocation's own address, if it is pinned
  int device;
  bool mapped = false; // by hipMemMap
};

struct Runtime {
  std::mutex mutex;
  std::map<const char *, Allocation> allocations;
  std::shared_ptr<ihipStream_t> null_streams[device_count] = {std::make_shared<ihipStream_t>(0),
                                                              std::make_shared<ihipStream_t>(1)};
  std::map<hipStream_t, std::shared_ptr<ihipStream_t>> streams;
  std::map<hipEvent_t, std::unique_ptr<ihipEvent_t>> events;
  std::map<std::string, hipError_t> failures;
  bool capturing = false;
};

// Like a real runtime, it starts on first use and is gone once its exit handler has run.
Runtime &runtime() {
  static Runtime state;
  return state;
}

thread_local int current;
thread_local hipError_t last_error;
thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

// `body` returns an error by throwing it.
template <class Body> hipError_t serve(const char *function, Body body) {
  const std::scoped_lock lock(runtime().mutex);
  if (const auto failure = runtime().failures.extract(function))
    return last_error = failure.mapped();
  try {
    body();
    return hipSuccess;
  } catch (const hipError_t &error) {
    return last_error = error;
  }
}

void require(bool condition, hipError_t error) {
  if (!condition)
    throw hipError_t{error};
}

void refuse_during_capture() {
  require(!runtime().capturing || capture_mode == hipStreamCaptureModeRelaxed, hipErrorStreamCaptureUnsupported);
}

const std::pair<const char *const, Allocation> *allocation_at(const void *data) {
  const auto *address = static_cast<const char *>(data);
  auto found = runtime().allocations.upper_bound(address);
  if (found == runtime().allocations.begin())
    return nullptr;
  --found;
  return address < found->first + found->second.bytes ? &*found : nullptr;
}

char *contents_at(const void *data, size_t bytes) {
  const auto *allocation = allocation_at(data);
  if (!allocation)
    return static_cast<char *>(const_cast<void *>(data));
  const size_t offset = static_cast<const char *>(data) - allocation->first;
  require(offset + bytes <= allocation->second.bytes, hipErrorInvalidValue);
  return allocation->second.contents + offset;
}

std::shared_ptr<ihipStream_t> stream_of(hipStream_t handle) {
  if (!handle)
    return runtime().null_streams[current];
  require(runtime().streams.contains(handle), hipErrorContextIsDestroyed);
  return runtime().streams[handle];
}

ihipEvent_t &event_of(hipEvent_t handle) {
  require(runtime().events.contains(handle), hipErrorInvalidHandle);
  return *handle;
}

void allocate(void **data, size_t bytes, bool pinned) {
  refuse_during_capture();
  require(bytes <= memory_bytes, hipErrorOutOfMemory);
  const auto pages = [&](int access) {
    void *start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(start != MAP_FAILED, hipErrorOutOfMemory);
    return static_cast<char *>(start);
  };
  char *contents = pages(PROT_READ | PROT_WRITE), *address = pinned ? contents : pages(PROT_NONE);
  runtime().allocations[address] = {bytes, contents, current};
  *data = address;
}

void release(void *data, bool pinned) {
  refuse_during_capture();
  const auto *found = allocation_at(data);
  require(found && found->first == data && (found->second.contents == data) == pinned, hipErrorInvalidValue);
  for (const auto &stream : runtime().null_streams)
    stream->drain();
  for (const auto &[handle, stream] : runtime().streams)
    stream->drain();
  munmap(found->second.contents, found->second.bytes);
  if (!pinned)
    munmap(data, found->second.bytes);
  runtime().allocations.erase(static_cast<char *>(data));
}

void copy(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t bytes, size_t rows,
          hipStream_t stream) {
  require(dst_pitch >= bytes && src_pitch >= bytes && rows > 0, hipErrorInvalidValue);
  char *to = contents_at(dst, (rows - 1) * dst_pitch + bytes);
  const char *from = contents_at(src, (rows - 1) * src_pitch + bytes);
  stream_of(stream)->work.emplace_back([=] {
    for (size_t row = 0; row < rows; row++)
      std::memcpy(to + row * dst_pitch, from + row * src_pitch, bytes);
  });
}

} // namespace

void standin_hip_fail(const char *function, hipError_t error) {
  serve(__func__, [&] { runtime().failures[function] = error; });
}

void standin_hip_set_capturing(int capturing) {
  serve(__func__, [&] { runtime().capturing = capturing; });
}

void *standin_hip_adjacent(size_t count, size_t bytes, int mapped) {
  void *data = nullptr;
  serve(__func__, [&] {
    allocate(&data, count * bytes, false);
    const auto *start = static_cast<const char *>(data);
    char *contents = runtime().allocations[start].contents;
    for (size_t i = 0; i < count; i++)
      runtime().allocations[start + i * bytes] = {bytes, contents + i * bytes, current, mapped != 0};
  });
  return data;
}

size_t standin_hip_live_objects() {
  const std::scoped_lock lock(runtime().mutex);
  return runtime().allocations.size() + runtime().streams.size() + runtime().events.size();
}

int standin_hip_device_of(const void *data) {
  const std::scoped_lock lock(runtime().mutex);
  return allocation_at(data)->second.device;
}

const char *hipGetErrorName(hipError_t /*error*/) { return "the stand-in's error"; }
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipGetDeviceCount(int *count) {
  return serve(__func__, [&] { *count = device_count; });
}
hipError_t hipGetDevice(int *device) {
  return serve(__func__, [&] { *device = current; });
}

hipError_t hipSetDevice(int device) {
  return serve(__func__, [&] {
    require(device >= 0 && device < device_count, hipErrorInvalidDevice);
    current = device;
  });
}

hipError_t hipDeviceGetName(char *name, int capacity, int device) {
  return serve(__func__, [&] { std::snprintf(name, capacity, "Stand-in HIP device %d", device); });
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode *mode) {
  return serve(__func__, [&] { std::swap(*mode, capture_mode); });
}

hipError_t hipMalloc(void **data, size_t bytes) {
  return serve(__func__, [&] { allocate(data, bytes, false); });
}
hipError_t hipFree(void *data) {
  return serve(__func__, [&] { release(data, false); });
}
hipError_t hipHostMalloc(void **data, size_t bytes, unsigned /*flags*/) {
  return serve(__func__, [&] { allocate(data, bytes, true); });
}
hipError_t hipHostFree(void *data) {
  return serve(__func__, [&] { release(data, true); });
}

hipError_t hipMemGetAddressRange(void **base, size_t *bytes, void *data) {
  return serve(__func__, [&] {
    const auto *found = allocation_at(data);
    require(found, hipErrorNotFound);
    *base = const_cast<char *>(found->first);
    *bytes = found->second.bytes;
  });
}

hipError_t hipMemGetAccess(unsigned long long *flags, const hipMemLocation *location, void *data) {
  return serve(__func__, [&] {
    const auto *found = allocation_at(data);
    require(location->type == hipMemLocationTypeDevice && found && found->second.mapped, hipErrorInvalidValue);
    *flags = location->id == found->second.device ? hipMemAccessFlagsProtReadWrite : 0;
  });
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t bytes, hipMemcpyKind /*kind*/, hipStream_t stream) {
  return serve(__func__, [&] { copy(dst, bytes, src, bytes, bytes, 1, stream); });
}

hipError_t hipMemcpy2DAsync(void *dst, size_t dst_pitch, const void *src, size_t src_pitch, size_t bytes, size_t rows,
                            hipMemcpyKind /*kind*/, hipStream_t stream) {
  return serve(__func__, [&] {
    require(dst_pitch <= INT32_MAX && src_pitch <= INT32_MAX, hipErrorInvalidPitchValue);
    copy(dst, dst_pitch, src, src_pitch, bytes, rows, stream);
  });
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned /*flags*/) {
  return serve(__func__, [&] {
    const auto made = std::make_shared<ihipStream_t>(current);
    runtime().streams[ *stream = made.get()] = made;
  });
}

hipError_t hipStreamDestroy(hipStream_t stream) {
  return serve(__func__, [&] {
    stream_of(stream)->drain();
    runtime().streams.erase(stream);
  });
}

hipError_t hipStreamSynchronize(hipStream_t stream) {
  return serve(__func__, [&] {
    refuse_during_capture();
    stream_of(stream)->drain();
  });
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned /*flags*/) {
  return serve(__func__, [&] { stream_of(stream)->work.emplace_back([mark = event_of(event)] { mark.reach(); }); });
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned /*flags*/) {
  return serve(__func__, [&] {
    auto made = std::make_unique<ihipEvent_t>(current);
    *event = made.get();
    runtime().events[*event] = std::move(made);
  });
}

hipError_t hipEventDestroy(hipEvent_t event) {
  return serve(__func__, [&] { require(runtime().events.erase(event) == 1, hipErrorInvalidHandle); });
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return serve(__func__, [&] {
    const auto queue = stream_of(stream);
    require(event_of(event).device == queue->device, hipErrorInvalidHandle);
    *event = {queue->device, queue, queue->end()};
  });
}

// Work is unfinished the first time that it is asked about, and finished the second.
hipError_t hipEventQuery(hipEvent_t event) {
  return serve(__func__, [&] {
    refuse_during_capture();
    ihipEvent_t &mark = event_of(event);
    require(!mark.stream || mark.stream->started >= mark.position || std::exchange(mark.polled, true),
            hipErrorNotReady);
    mark.reach();
  });
}

hipError_t hipEventSynchronize(hipEvent_t event) {
  return serve(__func__, [&] {
    refuse_during_capture();
    event_of(event).reach();
  });
}
