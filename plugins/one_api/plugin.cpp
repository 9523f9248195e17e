// oneAPI, through the host side of SYCL. `data` is a USM pointer; `native` and a stream each point to a sycl::queue.
#include "one_api/job_runner.hpp"
#include "one_api/row_copier.hpp"
#include "table.hpp"

#include <sycl/sycl.hpp>

#include <string_view>

namespace dlf::plugins::one_api {
namespace {

// Without a handler, a queue's late error would end the process.
void rethrow(const sycl::exception_list &errors) {
  for (const std::exception_ptr &error : errors)
    std::rethrow_exception(error);
}

// SYCL has no code for a lost device. DPC++ reports its backends' errors as errc::runtime, and names them in the text.
int32_t code_of(const std::exception &error) {
  const auto names = [&](std::string_view result) {
    return std::string_view(error.what()).find(result) != std::string_view::npos;
  };
  if (names("UR_RESULT_ERROR_DEVICE_LOST") || names("UR_RESULT_ERROR_DEVICE_REQUIRES_RESET"))
    return DLF_ERROR_DEVICE_LOST;
  const auto *thrown = dynamic_cast<const sycl::exception *>(&error);
  if ((thrown && thrown->code() == sycl::errc::memory_allocation) || names("UR_RESULT_ERROR_OUT_OF_HOST_MEMORY") ||
      names("UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"))
    return DLF_ERROR_OUT_OF_MEMORY;
  return DLF_ERROR_DEVICE;
}

sycl::queue queue_on(const sycl::context &context, const sycl::device &device) {
  return {context, device, rethrow, sycl::property::queue::in_order()};
}

// DLPack's producers bind their memory to the platform's default context, which a queue has unless it is given another.
sycl::queue queue_on(const sycl::device &device) {
  return sycl::queue(device, rethrow, sycl::property::queue::in_order());
}

constexpr size_t allocation_alignment = 256; // as plugin.h requires

std::byte *at(void *data, uint64_t offset) { return static_cast<std::byte *>(data) + offset; }

class Device : public Identity {
public:
  using Event = sycl::event;

  static int32_t count() {
    const size_t devices = sycl::device::get_devices().size();
    if (devices == 0)
      throw Failure(DLF_ERROR_UNAVAILABLE, "SYCL found no device; install a Level Zero or OpenCL driver");
    return static_cast<int32_t>(devices);
  }

  explicit Device(int32_t position) : Device(queue_on(sycl::device::get_devices().at(position))) {}
  explicit Device(void *queue) : Device(*static_cast<const sycl::queue *>(queue)) {}

  // A CPU device's memory is the host's, but only shared allocations say that the host may use it.
  void *allocate(uint64_t bytes) {
    require_allocatable(bytes, device_.get_info<sycl::info::device::max_mem_alloc_size>());
    void *data = sycl::aligned_alloc(allocation_alignment, bytes, default_,
                                     maps_shared_ ? sycl::usm::alloc::shared : sycl::usm::alloc::device);
    if (!data)
      throw Failure(DLF_ERROR_OUT_OF_MEMORY, "cannot allocate " + std::to_string(bytes) + " bytes of USM");
    return data;
  }

  // SYCL does not promise that free waits for the work that uses the memory.
  void release(void *data) {
    try {
      default_.wait();
    } catch (...) {
      // The default context outlives a lost device, and would keep the memory.
      sycl::free(data, context_);
      throw;
    }
    sycl::free(data, context_);
  }

  // SYCL does not tell where an allocation ends. A context may span devices, of which only host USM serves all.
  void check(void *data, uint64_t offset, uint64_t bytes) {
    for (const uint64_t edge : {offset, offset + bytes - 1}) {
      const sycl::usm::alloc kind = sycl::get_pointer_type(at(data, edge), context_);
      if (kind == sycl::usm::alloc::unknown)
        throw Failure(DLF_ERROR_INVALID_ARGUMENT,
                      "byte " + std::to_string(edge) +
                          " from data is no USM of this SYCL context; check the tensor, or adopt a queue of its own");
      if (kind == sycl::usm::alloc::host)
        continue;
      // Over OpenCL, DPC++ 2025.3 names the context's first device whatever the pointer, so that answer tells nothing.
      const sycl::device owner = sycl::get_pointer_device(at(data, edge), context_);
      if (context_.get_backend() != sycl::backend::opencl || owner != context_.get_devices().front())
        require_here(owner, "the tensor's memory");
    }
  }

  void read(void *data, const Rows &rows, std::byte *host) {
    if (rows.count > 1 && is_mapped(at(data, rows.offset)))
      read_mapped(at(data, 0), rows, host);
    else
      copier_.read(at(data, 0), rows, host);
  }

  void write(void *data, const Rows &rows, const std::byte *host) {
    if (rows.count > 1 && is_mapped(at(data, rows.offset)))
      write_mapped(at(data, 0), rows, host);
    else
      copier_.write(at(data, 0), rows, host);
  }

  void *map(void *data, uint64_t offset, uint64_t /*bytes*/, bool /*writable*/) {
    return is_mapped(at(data, offset)) ? at(data, offset) : nullptr;
  }

  void unmap(void * /*data*/, void * /*host*/) {}

  void copy(void *on, void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    sycl::queue &queue = queue_of(on);
    require_here(queue.get_device(), "the stream that is to run the copy");
    keep_order(queue);
    // DPC++ 2025.3 lets queue::memcpy pass a barrier that is waiting for a host task.
    queue.submit([&](sycl::handler &handler) { handler.memcpy(at(dst, to), at(src, from), bytes); });
    keep_order(queue);
  }

  bool accepts(const dlf_plugin_job &job) const { return jobs_.accepts(job); }

  void run(void *on, const dlf_plugin_job &job) {
    sycl::queue &queue = on == DLF_STREAM_NONE ? own_ : queue_of(on);
    require_here(queue.get_device(), "the stream that is to run the copy");
    try {
      keep_order(queue);
      sycl::event last = jobs_.enqueue(queue, job);
      keep_order(queue);
      if (on == DLF_STREAM_NONE)
        last.wait_and_throw();
    } catch (...) {
      queue.wait();
      throw;
    }
  }

  void synchronize(void *on) { queue_of(on).wait_and_throw(); }

  Event record(void *on) { return queue_of(on).ext_oneapi_submit_barrier(); }

  bool wait(Event &event, bool block) {
    if (!block &&
        event.get_info<sycl::info::event::command_execution_status>() != sycl::info::event_command_status::complete)
      return false;
    event.wait_and_throw();
    return true;
  }

  // DPC++ 2025.3 has two ways to wait for an event, and each has a fault if the event follows an unfinished host task.
  // A barrier with `depends_on` lets a later queue::memcpy pass it, unless the queue is in order. A barrier that is
  // given the event is always right, but blocks this thread until the task ends, so only out-of-order queues get that
  // one.
  void order(const Event &event, void *on) {
    sycl::queue &queue = queue_of(on);
    queue.submit([&](sycl::handler &handler) {
      if (queue.is_in_order()) {
        handler.depends_on(event);
        handler.ext_oneapi_barrier();
      } else {
        handler.ext_oneapi_barrier({event});
      }
    });
  }

private:
  explicit Device(const sycl::queue &queue)
      : context_(queue.get_context()), device_(queue.get_device()), default_(queue), own_(queue_on(context_, device_)),
        copier_(own_), jobs_(device_),
        maps_shared_(device_.is_cpu() && device_.has(sycl::aspect::usm_shared_allocations)) {
    description = device_.get_info<sycl::info::device::name>() + ", " +
                  device_.get_platform().get_info<sycl::info::platform::name>();
    if (!device_.has(sycl::aspect::usm_device_allocations))
      throw Failure(DLF_ERROR_UNSUPPORTED, description + " has no unified shared memory");
    index = index_of(device_);
    native = stream = &default_;
  }

  // A sub-device has the index of its root device.
  static int32_t index_of(const sycl::device &device) {
    const std::vector<sycl::device> all = sycl::device::get_devices();
    const auto found = std::find(all.begin(), all.end(), device);
    return found != all.end() ? static_cast<int32_t>(found - all.begin())
                              : index_of(device.get_info<sycl::info::device::parent_device>());
  }

  void require_here(const sycl::device &owner, const char *what) const {
    if (const int32_t theirs = owner == device_ ? index : index_of(owner); theirs != index)
      throw Failure(DLF_ERROR_INVALID_ARGUMENT, std::string(what) + " belongs to one_api:" + std::to_string(theirs) +
                                                    ", not to one_api:" + std::to_string(index));
  }

  sycl::queue &queue_of(void *on) {
    sycl::queue &queue = on ? *static_cast<sycl::queue *>(on) : default_;
    if (queue.get_context() != context_)
      throw Failure(DLF_ERROR_INVALID_ARGUMENT, "the stream is a queue of another SYCL context");
    return queue;
  }

  // Whether the CPU uses the memory directly. On a GPU, shared memory would migrate page by page.
  bool is_mapped(const void *data) const {
    const sycl::usm::alloc kind = sycl::get_pointer_type(data, context_);
    return kind == sycl::usm::alloc::host || (kind == sycl::usm::alloc::shared && maps_shared_);
  }

  sycl::context context_;
  sycl::device device_;
  sycl::queue default_;
  sycl::queue own_; // for the host's reads and writes and their packing, which the application's work must not hold up
  RowCopier copier_;
  JobRunner jobs_;
  bool maps_shared_;
};

constexpr dlf_plugin table = table_of<Device>("one_api", kDLOneAPI, DLF_PLUGIN_THREAD_SAFE | DLF_PLUGIN_POINTERS);

} // namespace
} // namespace dlf::plugins::one_api

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  dlf::plugins::code_of_exception = dlf::plugins::one_api::code_of;
  return &dlf::plugins::one_api::table;
}
