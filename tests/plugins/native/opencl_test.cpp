#include "application.hpp"
#include "owned.hpp"
#include "support/fresh_process.hpp"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <dlfcn.h>

#include <cstring>

namespace {
bool plays_version_1_1;
}

// The plugin calls this in place of the loader's.
cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name, size_t param_value_size, void *param_value,
                       size_t *param_value_size_ret) {
  static const auto next = reinterpret_cast<decltype(&clGetDeviceInfo)>(dlsym(RTLD_NEXT, "clGetDeviceInfo"));
  const cl_int status = next(device, param_name, param_value_size, param_value, param_value_size_ret);
  if (plays_version_1_1 && param_name == CL_DEVICE_VERSION && param_value)
    std::strncpy(static_cast<char *>(param_value), "OpenCL 1.1 ", param_value_size - 1);
  return status;
}

// The plugin's rows must go through these two.
cl_int clEnqueueWriteBufferRect(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_write,
                                const size_t *buffer_origin, const size_t *host_origin, const size_t *region,
                                size_t buffer_row_pitch, size_t buffer_slice_pitch, size_t host_row_pitch,
                                size_t host_slice_pitch, const void *ptr, cl_uint num_events_in_wait_list,
                                const cl_event *event_wait_list, cl_event *event) {
  return suite::counted<clEnqueueWriteBufferRect>("clEnqueueWriteBufferRect")(
      command_queue, buffer, blocking_write, buffer_origin, host_origin, region, buffer_row_pitch, buffer_slice_pitch,
      host_row_pitch, host_slice_pitch, ptr, num_events_in_wait_list, event_wait_list, event);
}

cl_int clEnqueueReadBufferRect(cl_command_queue command_queue, cl_mem buffer, cl_bool blocking_read,
                               const size_t *buffer_origin, const size_t *host_origin, const size_t *region,
                               size_t buffer_row_pitch, size_t buffer_slice_pitch, size_t host_row_pitch,
                               size_t host_slice_pitch, void *ptr, cl_uint num_events_in_wait_list,
                               const cl_event *event_wait_list, cl_event *event) {
  return suite::counted<clEnqueueReadBufferRect>("clEnqueueReadBufferRect")(
      command_queue, buffer, blocking_read, buffer_origin, host_origin, region, buffer_row_pitch, buffer_slice_pitch,
      host_row_pitch, host_slice_pitch, ptr, num_events_in_wait_list, event_wait_list, event);
}

cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel, cl_uint work_dim,
                              const size_t *global_work_offset, const size_t *global_work_size,
                              const size_t *local_work_size, cl_uint num_events_in_wait_list,
                              const cl_event *event_wait_list, cl_event *event) {
  return suite::counted<clEnqueueNDRangeKernel>("clEnqueueNDRangeKernel")(
      command_queue, kernel, work_dim, global_work_offset, global_work_size, local_work_size, num_events_in_wait_list,
      event_wait_list, event);
}

namespace suite {
namespace {

using dlf::plugins::Owned;
using Queue = Owned<cl_command_queue, clReleaseCommandQueue>;

cl_device_id device_at(int32_t index) {
  cl_platform_id platforms[16];
  cl_uint platform_count = 0;
  REQUIRE(clGetPlatformIDs(16, platforms, &platform_count) == CL_SUCCESS);
  std::vector<cl_device_id> all;
  for (cl_uint i = 0; i < platform_count; i++) {
    cl_device_id devices[16];
    if (cl_uint count = 0; clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, 16, devices, &count) == CL_SUCCESS)
      all.insert(all.end(), devices, devices + count);
  }
  return all.at(index);
}

struct OpenCl final : Application {
  explicit OpenCl(int32_t index) : device(device_at(index)) {}

  Queue make_queue(cl_command_queue_properties properties) {
    return Queue(clCreateCommandQueue(native.get(), device, properties, nullptr));
  }

  void *make_buffer(cl_mem_flags flags, size_t bytes, const void *host) {
    cl_mem buffer = clCreateBuffer(native.get(), flags, bytes, const_cast<void *>(host), nullptr);
    REQUIRE(buffer);
    return buffers.emplace_back(buffer).get();
  }

  void *make_buffer(const Bytes &contents) override {
    return make_buffer(CL_MEM_COPY_HOST_PTR, contents.size(), contents.data());
  }

  Bytes contents_of(void *data, size_t size) override {
    Bytes bytes(size);
    REQUIRE(clEnqueueReadBuffer(queue.get(), static_cast<cl_mem>(data), CL_TRUE, 0, size, bytes.data(), 0, nullptr,
                                nullptr) == CL_SUCCESS);
    return bytes;
  }

  dlf_context *context() override { return adopted.get(); }

  cl_device_id device;
  Owned<cl_context, clReleaseContext> native{clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr)};
  Queue queue = make_queue(0);
  std::vector<Owned<cl_mem, clReleaseMemObject>> buffers;
  Context adopted = adopt_context(native.get());
};

} // namespace

const char *const device_name = "opencl";
std::unique_ptr<Application> start_application(int32_t index) { return std::make_unique<OpenCl>(index); }

TEST_CASE("many short rows take one command") {
  OpenCl application(GENERATE(from_range(device_indexes())));
  const CommandCounts counts = write_and_read_alternate_words(application, 65'536);
  CHECK(counts.write == 1);
  CHECK(counts.read == 1);
}

TEST_CASE("a device older than OpenCL 1.2 is refused") {
  device_indexes();
  Context context;
  plays_version_1_1 = true;
  CHECK(outcome(dlf_context_open("opencl", Into(context))) == unsupported("1.2 is needed"));
  plays_version_1_1 = false;
}

TEST_CASE("an adopted cl_context has its device's index, and a queue of its own") {
  const int32_t index = GENERATE(from_range(device_indexes()));
  OpenCl application(index);
  const dlf_context_info info = info_of(application.context());
  CHECK(info.device == DLDevice{kDLOpenCL, index});
  CHECK(info.native == application.native.get());
  void *owner = nullptr;
  clGetCommandQueueInfo(static_cast<cl_command_queue>(info.stream), CL_QUEUE_CONTEXT, sizeof owner, &owner, nullptr);
  CHECK(owner == info.native);
}

TEST_CASE("a copy is queued behind the application's work, even on a queue that keeps no order") {
  OpenCl application(GENERATE(from_range(device_indexes())));
  const Queue queue = application.make_queue(GENERATE(0, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
  const Bytes late = pattern(256, 1);
  void *source = application.make_buffer(Bytes(256)), *target = application.make_buffer(Bytes(256));
  const Owned<cl_event, clReleaseEvent> gate(clCreateUserEvent(application.native.get(), nullptr));
  cl_event closed = gate.get();
  REQUIRE(clEnqueueWriteBuffer(queue.get(), static_cast<cl_mem>(source), CL_FALSE, 0, 256, late.data(), 1, &closed,
                               nullptr) == CL_SUCCESS);

  Event done;
  const dlf_options options = on_stream(queue.get());
  // The second is a kernel's, which reads what the first has written.
  void *between = application.make_buffer(Bytes(256));
  must(dlf_copy(application.view(between, 0, {256}).get(), application.view(source, 0, {256}).get(), &options,
                Into(done)));
  must(dlf_copy(application.view(target, 0, {256}).get(), application.view(between, 255, {256}, {-1}).get(), &options,
                Into(done)));
  CHECK(!has_finished(done));
  must(dlf_event_order(done.get(), application.queue.get()));
  REQUIRE(clSetUserEventStatus(closed, CL_COMPLETE) == CL_SUCCESS);
  CHECK(application.contents_of(target, 256) == Bytes(late.rbegin(), late.rend()));
  CHECK(outcome(dlf_event_wait(done.get(), -1, nullptr)) == success);
}

TEST_CASE("a buffer over the application's unaligned memory, which cannot be mapped, takes rows") {
  Bytes memory = pattern(4097, 2), expected(memory.begin() + 1, memory.end()), rows = pattern(30 * 70, 3),
        back(30 * 70);
  OpenCl application(GENERATE(from_range(device_indexes())));
  void *data = application.make_buffer(CL_MEM_USE_HOST_PTR, 4096, &memory[1]);
  // The last row ends with the buffer, and the first starts beyond one pitch.
  constexpr int pitch = 130, offset = 4096 - 29 * pitch - 70;
  const Tensor theirs = application.view(data, offset, {30, 70}, {pitch, 1});
  must(dlf_copy(theirs.get(), host_view(rows, {30, 70}).get(), nullptr, nullptr));
  for (size_t i = 0; i < rows.size(); i++)
    expected[offset + i / 70 * pitch + i % 70] = rows[i];
  CHECK(application.contents_of(data, 4096) == expected);
  must(dlf_copy(host_view(back, {30, 70}).get(), theirs.get(), nullptr, nullptr));
  CHECK(back == rows);
}

TEST_CASE("a buffer is transposed and shifted into its own sub-buffer") {
  OpenCl application(GENERATE(from_range(device_indexes())));
  constexpr int64_t edge = 512;
  const Bytes before = pattern(edge * edge, 4);
  void *whole = application.make_buffer(before);
  const cl_buffer_region region{0, before.size()};
  const Owned<cl_mem, clReleaseMemObject> part(
      clCreateSubBuffer(static_cast<cl_mem>(whole), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, nullptr));
  must(dlf_copy(application.view(part.get(), 0, {edge, edge}).get(),
                application.view(whole, 0, {edge, edge}, {1, edge}).get(), nullptr, nullptr));
  Bytes expected(before.size());
  for (size_t i = 0; i < expected.size(); i++)
    expected[i] = before[i % edge * edge + i / edge];
  CHECK((application.contents_of(whole, before.size()) == expected));

  constexpr int64_t shifted = edge * edge - 3;
  must(dlf_copy(application.view(part.get(), 3, {shifted}).get(), application.view(whole, 0, {shifted}).get(), nullptr,
                nullptr));
  std::copy_backward(expected.begin(), expected.begin() + shifted, expected.end());
  CHECK((application.contents_of(whole, before.size()) == expected));
}

TEST_CASE("a copy between two buffers over the same host memory may overlap") {
  Bytes memory = pattern(1 << 20, 5), expected = memory;
  OpenCl application(GENERATE(from_range(device_indexes())));
  if (cl_device_type type = 0;
      clGetDeviceInfo(application.device, CL_DEVICE_TYPE, sizeof type, &type, nullptr) != CL_SUCCESS ||
      !(type & CL_DEVICE_TYPE_CPU))
    SKIP("a GPU may keep a copy of each buffer");
  // A CPU device uses the memory itself only if it is aligned.
  constexpr int64_t alignment = 4096, bytes = 512 << 10;
  const size_t start = -reinterpret_cast<uintptr_t>(memory.data()) % alignment;
  void *lower = application.make_buffer(CL_MEM_USE_HOST_PTR, bytes, &memory[start]);
  void *upper = application.make_buffer(CL_MEM_USE_HOST_PTR, bytes, &memory[start + alignment]);
  must(
      dlf_copy(application.view(upper, 0, {bytes}).get(), application.view(lower, 0, {bytes}).get(), nullptr, nullptr));
  std::memmove(&expected[start + alignment], &expected[start], bytes);
  CHECK((memory == expected));
}

TEST_CASE("a buffer that no kernel may write takes a strided copy as a flat one") {
  OpenCl application(device_indexes().front());
  const Bytes source = pattern(256, 6);
  void *target = application.make_buffer(CL_MEM_READ_ONLY, 256, nullptr);
  const Tensor reversed = application.view(application.make_buffer(source), 255, {256}, {-1});
  const Tensor dst = application.view(target, 0, {256});
  CHECK(route_of(dst, reversed).find("flat copy by the plugin") != std::string::npos);
  must(dlf_copy(dst.get(), reversed.get(), nullptr, nullptr));
  CHECK(application.contents_of(target, 256) == Bytes(source.rbegin(), source.rend()));
}

TEST_CASE("a buffer of another context, or one that the host may not use, is refused") {
  const int32_t index = GENERATE(from_range(device_indexes()));
  OpenCl application(index), other(index);
  Bytes bytes(256);
  const dlf_options options{.struct_size = sizeof options, .run_on = application.context()};
  const auto read = [&](void *data) {
    return outcome(dlf_copy(host_view(bytes).get(), application.view(data, 0, {256}).get(), &options, nullptr));
  };
  CHECK(read(other.make_buffer(bytes)) == invalid_argument("another cl_context"));
  CHECK(read(application.make_buffer(CL_MEM_HOST_NO_ACCESS, 256, nullptr)) == unsupported("CL_MEM_HOST_"));
}

TEST_CASE("without an OpenCL driver the device is unavailable") {
  if (!in_fresh_process({"OCL_ICD_VENDORS=/nonexistent", "OCL_ICD_FILENAMES="}))
    return;
  Context context;
  CHECK(outcome(dlf_context_open("opencl", Into(context))) == unavailable("no OpenCL driver"));
}

} // namespace suite
