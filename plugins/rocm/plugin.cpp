// ROCm's device memory and pinned memory. `data` is a HIP pointer, and a stream a hipStream_t.
#include "jobs/rectangles.hpp"
#include "rocm/hip.h"
#include "table.hpp"

#include <algorithm>
#include <cstring>
#include <dlfcn.h>
#include <optional>
#include <unistd.h>
#include <utility>

namespace dlf::plugins {
namespace {

void *open_newest(int flags) {
  for (const char *name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"})
    if (void *library = dlopen(name, RTLD_NOW | RTLD_NODELETE | flags))
      return library;
  return nullptr;
}

void *open_runtime() {
  // One that the application has loaded goes first, since its pointers would mean nothing to another.
  if (void *library = open_newest(RTLD_NOLOAD))
    return library;
  // HIP brings an LLVM that can abort a process which has another, so it is not loaded in vain. WSL has /dev/dxg.
  if (access("/dev/kfd", F_OK) != 0 && access("/dev/dxg", F_OK) != 0)
    throw Failure(DLF_ERROR_UNAVAILABLE, "this machine has no AMD GPU driver: there is neither /dev/kfd nor /dev/dxg");
  if (void *library = open_newest(0))
    return library;
  throw Failure(DLF_ERROR_UNAVAILABLE,
                std::string("the HIP runtime cannot be loaded; install ROCm, or set LD_LIBRARY_PATH: ") + dlerror());
}

void *find(const char *name) {
  static void *const runtime = open_runtime();
  void *function = dlsym(runtime, name);
  if (!function)
    throw Failure(DLF_ERROR_UNAVAILABLE, std::string("the HIP runtime has no ") + name);
  return function;
}

// The runtime's function of that name, looked up once.
#define HIP(name)                                                                                                      \
  ([] {                                                                                                                \
    static const auto function = reinterpret_cast<decltype(&name)>(find(#name));                                       \
    return function;                                                                                                   \
  }())
#define REQUIRE(name, ...) require(HIP(name)(__VA_ARGS__), #name)

// HIP keeps a thread's last error, where the application would take ours for its own.
hipError_t forgotten(hipError_t error) {
  if (error != hipSuccess)
    HIP(hipGetLastError)();
  return error;
}

int32_t code_of(hipError_t error) {
  switch (error) {
  case hipErrorOutOfMemory:
    return DLF_ERROR_OUT_OF_MEMORY;
  case hipErrorInsufficientDriver:
  case hipErrorNoDevice:
  case hipErrorInvalidDevice:
    return DLF_ERROR_UNAVAILABLE;
  case hipErrorInvalidHandle:
  case hipErrorContextIsDestroyed: // its answer to a stream that does not exist
    return DLF_ERROR_INVALID_ARGUMENT;
  case hipErrorECCNotCorrectable:
  case hipErrorIllegalAddress:
  case hipErrorLaunchTimeOut:
  case hipErrorAssert:
  case hipErrorLaunchFailure:
    return DLF_ERROR_DEVICE_LOST;
  default:
    return DLF_ERROR_DEVICE;
  }
}

void require(hipError_t error, const char *call) {
  if (forgotten(error) != hipSuccess)
    throw Failure(code_of(error), std::string(call) + " failed with " + HIP(hipGetErrorName)(error), error);
}

// While it lives, this thread's calls do not break another thread's graph capture.
class RelaxedCapture {
public:
  RelaxedCapture() { REQUIRE(hipThreadExchangeStreamCaptureMode, &mode_); }
  RelaxedCapture(const RelaxedCapture &) = delete;
  ~RelaxedCapture() { forgotten(HIP(hipThreadExchangeStreamCaptureMode)(&mode_)); }

private:
  hipStreamCaptureMode mode_ = hipStreamCaptureModeRelaxed;
};

// While it lives, a device is current too: the caller's choice is neither needed nor changed.
class Current : RelaxedCapture {
public:
  explicit Current(int device) {
    int previous = 0;
    REQUIRE(hipGetDevice, &previous);
    if (previous == device)
      return;
    REQUIRE(hipSetDevice, device);
    previous_ = previous;
  }
  Current(const Current &) = delete;
  ~Current() {
    if (previous_)
      forgotten(HIP(hipSetDevice)(*previous_));
  }

private:
  std::optional<int> previous_;
};

struct Destroy {
  void operator()(hipStream_t stream) const { forgotten(HIP(hipStreamDestroy)(stream)); }
  void operator()(hipEvent_t event) const { forgotten(HIP(hipEventDestroy)(event)); }
};

std::byte *at(void *data, uint64_t offset) { return static_cast<std::byte *>(data) + offset; }
hipStream_t stream_of(void *on) { return static_cast<hipStream_t>(on); }

// An allocation, or one piece from hipMemMap. Older releases of HIP refuse a copy that leaves its piece.
struct Range {
  std::byte *begin, *end;
};

Range range_at(std::byte *address) {
  void *base = nullptr;
  size_t size = 0;
  const hipError_t error = forgotten(HIP(hipMemGetAddressRange)(&base, &size, address));
  // Releases differ in their answer to an address that they do not know.
  if (code_of(error) == DLF_ERROR_DEVICE_LOST)
    require(error, "hipMemGetAddressRange");
  if (error != hipSuccess || address >= at(base, size))
    throw Failure(DLF_ERROR_INVALID_ARGUMENT, "the tensor does not lie in memory that HIP allocated", error);
  return {at(base, 0), at(base, size)};
}

uint64_t bytes_left_at(std::byte *address) { return range_at(address).end - address; }

// What the two kinds of memory share. The default stream is HIP's null stream.
class Gpu : public Identity {
public:
  static int32_t count() {
    int devices = 0;
    REQUIRE(hipGetDeviceCount, &devices);
    return devices;
  }

  explicit Gpu(int32_t ordinal) {
    char name[256] = {};
    REQUIRE(hipDeviceGetName, name, sizeof name - 1, ordinal);
    index = ordinal;
    description = name;
  }

  void synchronize(void *on) {
    const Current current(index);
    REQUIRE(hipStreamSynchronize, stream_of(on));
  }
};

class DeviceMemory : public Gpu {
public:
  using Event = std::unique_ptr<ihipEvent_t, Destroy>;

  explicit DeviceMemory(int32_t ordinal) : Gpu(ordinal) {
    const Current current(index);
    hipStream_t made = nullptr;
    REQUIRE(hipStreamCreateWithFlags, &made, hipStreamNonBlocking);
    own_.reset(made);
  }

  void *allocate(uint64_t bytes) {
    const Current current(index);
    void *data = nullptr;
    REQUIRE(hipMalloc, &data, bytes);
    return data;
  }

  // hipFree waits for the work that is queued on the device.
  void release(void *data) {
    const Current current(index);
    REQUIRE(hipFree, data);
  }

  void check(void *data, uint64_t offset, uint64_t bytes) {
    const Current current(index);
    std::byte *first = at(data, offset);
    const Range range = range_at(first);
    std::byte *end = range.end;
    // An application maps pieces one after another on purpose. Any other neighbour is somebody else's allocation.
    while (std::cmp_less(end - first, bytes) && is_mapped_piece(end - 1) && is_mapped_piece(end))
      end = range_at(end).end;
    require_within(first - range.begin, bytes, end - range.begin);
  }

  void read(void *data, const Rows &rows, std::byte *host) {
    move(host, rows.bytes, at(data, rows.offset), rows.pitch, at(data, rows.offset), rows);
  }

  void write(void *data, const Rows &rows, const std::byte *host) {
    move(at(data, rows.offset), rows.pitch, host, rows.bytes, at(data, rows.offset), rows);
  }

  void copy(void *on, void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    const Current current(index);
    for (uint64_t done = 0, part = 0; done < bytes; done += part) {
      part = std::min({bytes - done, bytes_left_at(at(dst, to + done)), bytes_left_at(at(src, from + done))});
      REQUIRE(hipMemcpyAsync, at(dst, to + done), at(src, from + done), part, hipMemcpyDefault, stream_of(on));
    }
  }

  bool accepts(const dlf_plugin_job &job) const { return Rectangles(job).are_worthwhile(); }

  void run(void *on, const dlf_plugin_job &job) {
    const Current current(index);
    hipStream_t queue = on == DLF_STREAM_NONE ? own_.get() : stream_of(on);
    try {
      Rectangles(job).for_each([&](const Rectangle &rectangle) { copy_rectangle(queue, rectangle); });
    } catch (...) {
      forgotten(HIP(hipStreamSynchronize)(queue));
      throw;
    }
    if (on == DLF_STREAM_NONE)
      REQUIRE(hipStreamSynchronize, queue);
  }

  Event record(void *on) {
    const Current current(index);
    hipEvent_t made = nullptr;
    REQUIRE(hipEventCreateWithFlags, &made, hipEventDisableTiming);
    Event event(made);
    REQUIRE(hipEventRecord, made, stream_of(on));
    return event;
  }

  bool wait(const Event &event, bool block) {
    const RelaxedCapture relaxed;
    const hipError_t state = block ? HIP(hipEventSynchronize)(event.get()) : HIP(hipEventQuery)(event.get());
    if (forgotten(state) == hipErrorNotReady)
      return false;
    require(state, "the queued work");
    return true;
  }

  void order(const Event &event, void *on) {
    const Current current(index);
    REQUIRE(hipStreamWaitEvent, stream_of(on), event.get(), 0);
  }

private:
  bool is_mapped_piece(void *address) const {
    const hipMemLocation device{hipMemLocationTypeDevice, index};
    unsigned long long access = 0;
    return forgotten(HIP(hipMemGetAccess)(&access, &device, address)) == hipSuccess && access != 0;
  }

  // It takes as many rows at a time as lie in one piece on both sides.
  void copy_rectangle(hipStream_t queue, const Rectangle &r) {
    const auto rows_left = [&](std::byte *start, uint64_t pitch) {
      const uint64_t left = bytes_left_at(start);
      return left < r.bytes ? 1 : (left - r.bytes) / pitch + 1;
    };
    for (uint64_t row = 0, together = 0; row < r.rows; row += together) {
      std::byte *to = r.dst + row * r.dst_pitch, *from = r.src + row * r.src_pitch;
      together = std::min({r.rows - row, rows_left(to, r.dst_pitch), rows_left(from, r.src_pitch)});
      if (together == 1)
        copy(queue, to, 0, from, 0, r.bytes);
      else
        REQUIRE(hipMemcpy2DAsync, to, r.dst_pitch, from, r.src_pitch, r.bytes, together, hipMemcpyDefault, queue);
    }
  }

  // `on_device` is whichever of `dst` and `src` is the device's side.
  void move(std::byte *dst, uint64_t dst_pitch, const std::byte *src, uint64_t src_pitch, std::byte *on_device,
            const Rows &rows) {
    const Current current(index);
    for (uint64_t row = 0, column = 0; row < rows.count;) {
      std::byte *to = dst + row * dst_pitch + column;
      const std::byte *from = src + row * src_pitch + column;
      const uint64_t left = bytes_left_at(on_device + row * rows.pitch + column);
      // A pitch may be at most hipDeviceAttributeMaxPitch, which is an int.
      if (column == 0 && row + 1 < rows.count && rows.pitch <= INT32_MAX && left >= rows.pitch + rows.bytes) {
        const uint64_t together = std::min(rows.count - row, (left - rows.bytes) / rows.pitch + 1);
        REQUIRE(hipMemcpy2DAsync, to, dst_pitch, from, src_pitch, rows.bytes, together, hipMemcpyDefault, own_.get());
        row += together;
      } else {
        const uint64_t part = std::min(rows.bytes - column, left);
        REQUIRE(hipMemcpyAsync, to, from, part, hipMemcpyDefault, own_.get());
        column = (column + part) % rows.bytes;
        row += column == 0;
      }
      REQUIRE(hipStreamSynchronize, own_.get());
    }
  }

  // For the host's reads and writes, which the application's work must not hold up.
  std::unique_ptr<ihipStream_t, Destroy> own_;
};

class PinnedMemory : public Gpu {
public:
  using Gpu::Gpu;

  void *allocate(uint64_t bytes) {
    const Current current(index);
    void *data = nullptr;
    REQUIRE(hipHostMalloc, &data, bytes, hipHostMallocPortable);
    return data;
  }

  void release(void *data) {
    const Current current(index);
    REQUIRE(hipHostFree, data);
  }

  void read(void *data, const Rows &rows, std::byte *host) {
    for (uint64_t row = 0; row < rows.count; row++)
      std::memcpy(host + row * rows.bytes, at(data, rows.start(row)), rows.bytes);
  }

  void write(void *data, const Rows &rows, const std::byte *host) {
    for (uint64_t row = 0; row < rows.count; row++)
      std::memcpy(at(data, rows.start(row)), host + row * rows.bytes, rows.bytes);
  }
};

constexpr uint32_t flags = DLF_PLUGIN_THREAD_SAFE | DLF_PLUGIN_POINTERS;
constexpr dlf_plugin pinned = table_of<PinnedMemory>("rocm_host", kDLROCMHost, flags | DLF_PLUGIN_HOST_MEMORY);
constexpr dlf_plugin table = table_of<DeviceMemory>("rocm", kDLROCM, flags, &pinned);

} // namespace
} // namespace dlf::plugins

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  return &dlf::plugins::table;
}
