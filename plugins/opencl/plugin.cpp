// OpenCL 1.2 and later. `data` is a cl_mem, `native` a cl_context, and a stream a cl_command_queue.
#include "opencl/api.hpp"
#include "opencl/kernel.hpp"
#include "owned.hpp"
#include "table.hpp"

#include <dlfcn.h>
#include <vector>

namespace dlf::plugins {
namespace {

// Those of every platform, in the loader's order.
std::vector<cl_device_id> list_devices() {
  // PoCL makes a few of its own cl* functions global as it starts, and a library that is loaded later, such as SYCL,
  // would call those for every platform. This puts the loader's first, as in a program that links to it.
  dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  cl_uint count = 0;
  const cl_int status = clGetPlatformIDs(0, nullptr, &count);
  if (status == CL_PLATFORM_NOT_FOUND_KHR || (status == CL_SUCCESS && count == 0))
    throw Failure(DLF_ERROR_UNAVAILABLE, "no OpenCL driver was found; install one, or set OCL_ICD_VENDORS", status);
  require(status, "clGetPlatformIDs");
  std::vector<cl_platform_id> platforms(count);
  require(clGetPlatformIDs(count, platforms.data(), nullptr), "clGetPlatformIDs");

  std::vector<cl_device_id> devices;
  for (cl_platform_id platform : platforms) {
    // A driver without its hardware must not hide the others.
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS || count == 0)
      continue;
    devices.resize(devices.size() + count);
    require(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, &devices[devices.size() - count], nullptr),
            "clGetDeviceIDs");
  }
  return devices;
}

// Some drivers crash if two threads start them at once.
const std::vector<cl_device_id> &all_devices() {
  static const std::vector<cl_device_id> devices = list_devices();
  return devices;
}

class Device : public Identity {
public:
  using Event = Owned<cl_event, clReleaseEvent>;

  static int32_t count() { return static_cast<int32_t>(all_devices().size()); }

  explicit Device(int32_t position) {
    cl_device_id device = all_devices().at(position);
    const auto platform = property<cl_context_properties>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
    const cl_context_properties settings[] = {CL_CONTEXT_PLATFORM, platform, 0};
    cl_int status = CL_SUCCESS;
    context_.reset(clCreateContext(settings, 1, &device, nullptr, nullptr, &status));
    require(status, "clCreateContext");
    use(device);
  }

  explicit Device(void *context) {
    require(clRetainContext(static_cast<cl_context>(context)), "clRetainContext");
    context_.reset(static_cast<cl_context>(context));
    use(properties<cl_device_id>(clGetContextInfo, context_.get(), CL_CONTEXT_DEVICES).at(0));
  }

  void *allocate(uint64_t bytes) {
    require_allocatable(bytes, largest_buffer_);
    cl_int status = CL_SUCCESS;
    cl_mem memory = clCreateBuffer(context_.get(), CL_MEM_READ_WRITE, bytes, nullptr, &status);
    require(status, "clCreateBuffer");
    return memory;
  }

  // The runtime keeps the buffer until the work that is queued on it has run.
  void release(void *data) { clReleaseMemObject(buffer(data)); }

  void check(void *data, uint64_t offset, uint64_t bytes) {
    if (property<cl_mem_object_type>(clGetMemObjectInfo, buffer(data), CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER)
      throw Failure(DLF_ERROR_INVALID_ARGUMENT, "data is an image or a pipe; it must be a buffer");
    if (property<cl_context>(clGetMemObjectInfo, buffer(data), CL_MEM_CONTEXT) != context_.get())
      throw Failure(DLF_ERROR_INVALID_ARGUMENT, "the buffer belongs to another cl_context; adopt that one");
    require_within(offset, bytes, property<size_t>(clGetMemObjectInfo, buffer(data), CL_MEM_SIZE));
  }

  void read(void *data, const Rows &rows, std::byte *host) {
    const Rectangle r(rows);
    const cl_int status =
        rows.count == 1 ? clEnqueueReadBuffer(transfers_.get(), buffer(data), CL_TRUE, rows.offset, rows.bytes, host, 0,
                                              nullptr, nullptr)
                        : clEnqueueReadBufferRect(transfers_.get(), buffer(data), CL_TRUE, r.origin, r.host_origin,
                                                  r.region, rows.pitch, 0, rows.bytes, 0, host, 0, nullptr, nullptr);
    require_host_access(status, "reading a buffer");
  }

  void write(void *data, const Rows &rows, const std::byte *host) {
    const Rectangle r(rows);
    cl_event queued = nullptr;
    const cl_int status =
        rows.count == 1 ? clEnqueueWriteBuffer(transfers_.get(), buffer(data), CL_TRUE, rows.offset, rows.bytes, host,
                                               0, nullptr, &queued)
                        : clEnqueueWriteBufferRect(transfers_.get(), buffer(data), CL_TRUE, r.origin, r.host_origin,
                                                   r.region, rows.pitch, 0, rows.bytes, 0, host, 0, nullptr, &queued);
    const Event event(queued);
    require_host_access(status, "writing a buffer");
    // A blocking write promises only that the host's bytes have been taken.
    wait(event, true);
  }

  // Only a CPU device is sure to map its own bytes. Even there, a buffer over the application's memory may be a copy.
  void *map(void *data, uint64_t offset, uint64_t bytes, bool writable) {
    if (!is_cpu_ || property<cl_mem_flags>(clGetMemObjectInfo, buffer(data), CL_MEM_FLAGS) & CL_MEM_USE_HOST_PTR)
      return nullptr;
    cl_int status = CL_SUCCESS;
    void *host = clEnqueueMapBuffer(transfers_.get(), buffer(data), CL_TRUE, writable ? CL_MAP_WRITE : CL_MAP_READ,
                                    offset, bytes, 0, nullptr, nullptr, &status);
    // CL_INVALID_OPERATION also means that another thread has some of the range mapped for writing.
    if (status == CL_INVALID_OPERATION || status == CL_MAP_FAILURE)
      return nullptr;
    require(status, "clEnqueueMapBuffer");
    return host;
  }

  void unmap(void *data, void *host) {
    cl_event queued = nullptr;
    require(clEnqueueUnmapMemObject(transfers_.get(), buffer(data), host, 0, nullptr, &queued),
            "clEnqueueUnmapMemObject");
    wait(Event(queued), true);
  }

  void copy(void *on, void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    cl_command_queue queue = queue_of(on);
    const auto enqueue = [&](cl_mem target, uint64_t target_offset, cl_mem source, uint64_t source_offset) {
      require(clEnqueueCopyBuffer(queue, source, target, source_offset, target_offset, bytes, 0, nullptr, nullptr),
              "clEnqueueCopyBuffer");
      keep_order(queue);
    };
    keep_order(queue);
    // Two buffers can share memory, and drivers do not notice that overlap.
    const auto [dst_owner, dst_start] = locate(buffer(dst), to);
    const auto [src_owner, src_start] = locate(buffer(src), from);
    if (dst_owner == src_owner && dst_start < src_start + bytes && src_start < dst_start + bytes) {
      const Owned<cl_mem, clReleaseMemObject> temporary(buffer(allocate(bytes)));
      enqueue(temporary.get(), 0, buffer(src), from);
      enqueue(buffer(dst), to, temporary.get(), 0);
    } else {
      enqueue(buffer(dst), to, buffer(src), from);
    }
  }

  bool accepts(const dlf_plugin_job &job) const {
    const auto has_flag = [](void *data, cl_mem_flags flag) {
      return data && (property<cl_mem_flags>(clGetMemObjectInfo, buffer(data), CL_MEM_FLAGS) & flag);
    };
    return runs_kernels_ && !has_flag(job.dst, CL_MEM_READ_ONLY) && !has_flag(job.src, CL_MEM_WRITE_ONLY) &&
           (!job.dst || !job.src || job.dst == job.src || !share_memory(buffer(job.dst), buffer(job.src)));
  }

  void run(void *on, const dlf_plugin_job &job) {
    cl_command_queue queue = on == DLF_STREAM_NONE ? transfers_.get() : queue_of(on);
    Event last;
    try {
      keep_order(queue);
      kernel_.enqueue(context_.get(), queue, job, last);
      keep_order(queue);
      if (on == DLF_STREAM_NONE)
        wait(last, true);
    } catch (...) {
      if (last)
        clFinish(queue);
      throw;
    }
  }

  void synchronize(void *on) { require(clFinish(queue_of(on)), "clFinish"); }

  Event record(void *on) {
    cl_event marker = nullptr;
    require(clEnqueueMarkerWithWaitList(queue_of(on), 0, nullptr, &marker), "clEnqueueMarkerWithWaitList");
    Event event(marker);
    // Neither polling nor a wait in another queue would start the work.
    require(clFlush(queue_of(on)), "clFlush");
    return event;
  }

  bool wait(const Event &event, bool block) {
    cl_event handle = event.get();
    if (block) {
      require(clWaitForEvents(1, &handle), "clWaitForEvents");
      return true;
    }
    const auto state = property<cl_int>(clGetEventInfo, handle, CL_EVENT_COMMAND_EXECUTION_STATUS);
    require(std::min(state, CL_SUCCESS), "the queued work");
    return state == CL_COMPLETE;
  }

  void order(const Event &event, void *on) {
    cl_event handle = event.get();
    require(clEnqueueBarrierWithWaitList(queue_of(on), 1, &handle, nullptr), "clEnqueueBarrierWithWaitList");
  }

private:
  using Queue = Owned<cl_command_queue, clReleaseCommandQueue>;

  struct Rectangle {
    explicit Rectangle(const Rows &rows) : origin{rows.offset, 0, 0}, region{rows.bytes, rows.count, 1} {}
    size_t origin[3], region[3], host_origin[3] = {};
  };

  static void require_host_access(cl_int status, const char *call) {
    if (status == CL_INVALID_OPERATION)
      throw Failure(DLF_ERROR_UNSUPPORTED, std::string(call) + " is forbidden by its CL_MEM_HOST_* flags", status);
    require(status, call);
  }

  // Whose memory a byte of a buffer is, and its offset there. A sub-buffer's memory is its parent's. That of a buffer
  // over the application's memory is the host's, for which this gives NULL and an address.
  static std::pair<cl_mem, uint64_t> locate(cl_mem memory, uint64_t offset) {
    if (const auto host = property<uintptr_t>(clGetMemObjectInfo, memory, CL_MEM_HOST_PTR))
      return {nullptr, host + offset};
    auto *parent = property<cl_mem>(clGetMemObjectInfo, memory, CL_MEM_ASSOCIATED_MEMOBJECT);
    return {parent ? parent : memory, offset + property<size_t>(clGetMemObjectInfo, memory, CL_MEM_OFFSET)};
  }

  static bool share_memory(cl_mem a, cl_mem b) {
    const auto size = [](cl_mem memory) { return property<size_t>(clGetMemObjectInfo, memory, CL_MEM_SIZE); };
    const auto [a_owner, a_start] = locate(a, 0);
    const auto [b_owner, b_start] = locate(b, 0);
    return a_owner == b_owner && a_start < b_start + size(b) && b_start < a_start + size(a);
  }

  // Makes later commands wait for earlier ones, even if the queue is out of order.
  static void keep_order(cl_command_queue queue) {
    if (property<cl_command_queue_properties>(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES) &
        CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)
      require(clEnqueueBarrierWithWaitList(queue, 0, nullptr, nullptr), "clEnqueueBarrierWithWaitList");
  }

  // A sub-device has the index of its root device.
  static int32_t index_of(cl_device_id device) {
    const auto found = std::ranges::find(all_devices(), device);
    if (found != all_devices().end())
      return static_cast<int32_t>(found - all_devices().begin());
    auto *parent = property<cl_device_id>(clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE);
    return parent ? index_of(parent) : 0;
  }

  void use(cl_device_id device) {
    // An older driver has no markers and barriers with wait lists, and the loader would call them regardless.
    const std::string version = properties<char>(clGetDeviceInfo, device, CL_DEVICE_VERSION).data();
    if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1"))
      throw Failure(DLF_ERROR_UNSUPPORTED, "the device has only " + version + ", and 1.2 is needed");
    for (Queue *queue : {&default_, &transfers_}) {
      cl_int status = CL_SUCCESS;
      queue->reset(clCreateCommandQueue(context_.get(), device, 0, &status));
      require(status, "clCreateCommandQueue");
    }
    largest_buffer_ = property<cl_ulong>(clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    is_cpu_ = property<cl_device_type>(clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    runs_kernels_ = property<cl_bool>(clGetDeviceInfo, device, CL_DEVICE_COMPILER_AVAILABLE) &&
                    property<size_t>(clGetDeviceInfo, device, CL_DEVICE_MAX_WORK_GROUP_SIZE) >= group_threads;
    auto *platform = property<cl_platform_id>(clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
    index = index_of(device);
    description = std::string(properties<char>(clGetDeviceInfo, device, CL_DEVICE_NAME).data()) + ", " +
                  properties<char>(clGetPlatformInfo, platform, CL_PLATFORM_NAME).data();
    native = context_.get();
    stream = default_.get();
  }

  cl_command_queue queue_of(void *on) const { return on ? static_cast<cl_command_queue>(on) : default_.get(); }

  Owned<cl_context, clReleaseContext> context_;
  Queue default_;
  Queue transfers_; // for the host's reads and writes and their packing, which the application's work must not hold up
  uint64_t largest_buffer_ = 0;
  bool is_cpu_ = false, runs_kernels_ = false;
  Kernel kernel_;
};

constexpr dlf_plugin table = table_of<Device>("opencl", kDLOpenCL, DLF_PLUGIN_THREAD_SAFE);

} // namespace
} // namespace dlf::plugins

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  return &dlf::plugins::table;
}
