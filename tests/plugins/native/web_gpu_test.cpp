#include "application.hpp"
#include "owned.hpp"
#include "support/fresh_process.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <dlfcn.h>
#include <wgpu.h>

#include <array>
#include <functional>
#include <utility>

namespace {
// What another thread of the application does just as the next buffer is mapped.
std::function<void()> before_next_map;
// And just before the plugin next submits its commands.
std::function<void()> before_next_submission;
} // namespace

// The plugin calls these in place of the runtime's.
WGPUFuture wgpuBufferMapAsync(WGPUBuffer buffer, WGPUMapMode mode, size_t offset, size_t size,
                              WGPUBufferMapCallbackInfo callbackInfo) {
  static const auto next = reinterpret_cast<decltype(&wgpuBufferMapAsync)>(dlsym(RTLD_NEXT, "wgpuBufferMapAsync"));
  if (before_next_map)
    std::exchange(before_next_map, {})();
  return next(buffer, mode, offset, size, callbackInfo);
}

WGPUSubmissionIndex wgpuQueueSubmitForIndex(WGPUQueue queue, size_t commandCount, const WGPUCommandBuffer *commands) {
  const auto next = suite::counted<wgpuQueueSubmitForIndex>("wgpuQueueSubmitForIndex");
  if (before_next_submission)
    std::exchange(before_next_submission, {})();
  return next(queue, commandCount, commands);
}

void wgpuQueueWriteBuffer(WGPUQueue queue, WGPUBuffer buffer, uint64_t bufferOffset, const void *data, size_t size) {
  suite::counted<wgpuQueueWriteBuffer>("wgpuQueueWriteBuffer")(queue, buffer, bufferOffset, data, size);
}

void wgpuCommandEncoderCopyBufferToBuffer(WGPUCommandEncoder commandEncoder, WGPUBuffer source, uint64_t sourceOffset,
                                          WGPUBuffer destination, uint64_t destinationOffset, uint64_t size) {
  suite::counted<wgpuCommandEncoderCopyBufferToBuffer>("wgpuCommandEncoderCopyBufferToBuffer")(
      commandEncoder, source, sourceOffset, destination, destinationOffset, size);
}

namespace suite {
namespace {

using dlf::plugins::Owned;

WGPUDevice request_device(int32_t index) {
  const WGPUInstanceExtras extras{.chain{.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
                                  .backends = WGPUInstanceBackend_Primary};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  static WGPUInstance instance = wgpuCreateInstance(&descriptor);
  std::vector<WGPUAdapter> handles(wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  wgpuInstanceEnumerateAdapters(instance, nullptr, handles.data());
  const std::vector<Owned<WGPUAdapter, wgpuAdapterRelease>> adapters(handles.begin(), handles.end());

  WGPUDevice device = nullptr;
  const auto answer = [](WGPURequestDeviceStatus, WGPUDevice made, WGPUStringView, void *result, void *) {
    *static_cast<WGPUDevice *>(result) = made;
  };
  wgpuAdapterRequestDevice(handles.at(index), nullptr, {nullptr, WGPUCallbackMode_AllowSpontaneous, answer, &device});
  REQUIRE(device);
  return device;
}

// Its device has no error callback, so an error that the plugin lets through aborts the test.
struct WebGpu final : Application {
  static constexpr WGPUBufferUsage copies = WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst;

  explicit WebGpu(int32_t index) : device(request_device(index)) {}

  WGPUBuffer make_buffer(WGPUBufferUsage usage, size_t size) {
    const WGPUBufferDescriptor descriptor{.usage = usage, .size = size};
    return buffers.emplace_back(wgpuDeviceCreateBuffer(device.get(), &descriptor)).get();
  }

  // It does not submit the write.
  void *make_buffer(const Bytes &contents) override {
    WGPUBuffer buffer = make_buffer(usage_of_new_buffers, contents.size());
    wgpuQueueWriteBuffer(queue.get(), buffer, 0, contents.data(), contents.size());
    return buffer;
  }

  Bytes contents_of(void *data, size_t size) override {
    WGPUBuffer staging = make_buffer(WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst, size);
    const Owned<WGPUCommandEncoder, wgpuCommandEncoderRelease> encoder(
        wgpuDeviceCreateCommandEncoder(device.get(), nullptr));
    wgpuCommandEncoderCopyBufferToBuffer(encoder.get(), static_cast<WGPUBuffer>(data), 0, staging, 0, size);
    WGPUCommandBuffer commands = wgpuCommandEncoderFinish(encoder.get(), nullptr);
    wgpuQueueSubmit(queue.get(), 1, &commands);
    wgpuCommandBufferRelease(commands);
    map(staging, size);
    const auto *bytes = static_cast<const uint8_t *>(wgpuBufferGetConstMappedRange(staging, 0, size));
    return {bytes, bytes + size};
  }

  void map(WGPUBuffer buffer, size_t size) {
    wgpuBufferMapAsync(
        buffer, WGPUMapMode_Read, 0, size,
        {nullptr, WGPUCallbackMode_AllowSpontaneous, [](WGPUMapAsyncStatus, WGPUStringView, void *, void *) {}});
    wgpuDevicePoll(device.get(), true, nullptr);
  }

  dlf_context *context() override { return adopted.get(); }

  Outcome read(void *data, int64_t size) {
    Bytes bytes(size);
    const dlf_options options{.struct_size = sizeof options, .run_on = context()};
    return outcome(dlf_copy(host_view(bytes).get(), view(data, 0, {size}).get(), &options, nullptr));
  }

  Outcome write(void *data, int64_t size) {
    Bytes bytes(size);
    const dlf_options options{.struct_size = sizeof options, .run_on = context()};
    return outcome(dlf_copy(view(data, 0, {size}).get(), host_view(bytes).get(), &options, nullptr));
  }

  WGPUBufferUsage usage_of_new_buffers = copies;
  Owned<WGPUDevice, wgpuDeviceRelease> device;
  Owned<WGPUQueue, wgpuQueueRelease> queue{wgpuDeviceGetQueue(device.get())};
  std::vector<Owned<WGPUBuffer, wgpuBufferRelease>> buffers;
  Context adopted = adopt_context(device.get());
};

struct FirstDevice {
  WebGpu application{device_indexes().front()};
};

} // namespace

const char *const device_name = "web_gpu";
std::unique_ptr<Application> start_application(int32_t index) { return std::make_unique<WebGpu>(index); }

TEST_CASE_METHOD(FirstDevice, "a buffer needs only the usages that the transfer takes") {
  WGPUBuffer source = application.make_buffer(WGPUBufferUsage_CopySrc, 256);
  WGPUBuffer target = application.make_buffer(WGPUBufferUsage_CopyDst, 256);
  CHECK(application.read(source, 255) == success);
  CHECK(application.write(source, 256) == invalid_argument("COPY_DST"));
  CHECK(application.write(target, 256) == success);
  CHECK(application.write(target, 255) == invalid_argument("COPY_SRC"));
  CHECK(application.read(target, 256) == invalid_argument("COPY_SRC"));
  CHECK(application.write(target, 256) == success);
}

TEST_CASE_METHOD(FirstDevice, "many short rows of a storage buffer take a few commands") {
  application.usage_of_new_buffers |= WGPUBufferUsage_Storage;
  const CommandCounts counts = write_and_read_alternate_words(application, 65'536);
  CHECK(counts.write <= 8);
  CHECK(counts.read <= 8);
}

TEST_CASE_METHOD(FirstDevice, "rows of a storage buffer may start and end anywhere in a word") {
  application.usage_of_new_buffers |= WGPUBufferUsage_Storage;
  for (const auto [offset, bytes, pitch, rows] : {std::array<uint64_t, 4>{1, 1, 2, 70'000},
                                                  {259, 255, 257, 3000},
                                                  {1002, 301, 302, 50},
                                                  {7, 20'001, 70'000, 3}}) {
    const Bytes before = pattern((offset + pitch * rows + 255) / 256 * 256, 1);
    write_and_read_rows(application, application.make_buffer(before), before, offset, bytes, pitch, rows);
  }
}

TEST_CASE_METHOD(FirstDevice, "a write to part of a word does not undo the application's write to the rest") {
  application.usage_of_new_buffers |= GENERATE(WGPUBufferUsage_None, WGPUBufferUsage_Storage);
  void *data = application.make_buffer(Bytes(256));
  uint8_t latest = 0;
  const std::function<void()> write_word = [&] {
    const Bytes word(4, ++latest);
    wgpuQueueWriteBuffer(application.queue.get(), static_cast<WGPUBuffer>(data), 0, word.data(), word.size());
    before_next_submission = write_word;
  };
  before_next_submission = write_word;
  CHECK(application.write(data, 1) == success);
  before_next_submission = {};
  REQUIRE(latest > 0);
  CHECK(application.contents_of(data, 4) == Bytes{0, latest, latest, latest});
}

TEST_CASE_METHOD(FirstDevice, "the bytes after a buffer's last whole word are refused") {
  WGPUBuffer odd = application.make_buffer(WebGpu::copies, 10);
  CHECK(application.read(odd, 8) == success);
  CHECK(application.read(odd, 9) == unsupported("multiple of 4"));
}

TEST_CASE_METHOD(FirstDevice, "a buffer of another device is refused") {
  WebGpu other(0);
  CHECK(application.read(other.make_buffer(WebGpu::copies, 256), 256) == invalid_argument("checking the buffer"));
}

TEST_CASE_METHOD(FirstDevice, "a destroyed device is lost") {
  WGPUBuffer buffer = application.make_buffer(WebGpu::copies, 256);
  REQUIRE(application.read(buffer, 256) == success);
  wgpuDeviceDestroy(application.device.get());
  CHECK(application.read(buffer, 256) == Outcome{DLF_ERROR_DEVICE_LOST});
}

TEST_CASE_METHOD(FirstDevice, "an error of the application's does not abandon a mapping that is under way") {
  WGPUBuffer buffer = application.make_buffer(WebGpu::copies, 256);
  before_next_map = [&] { application.make_buffer(WGPUBufferUsage_None, 256); };
  CHECK(application.read(buffer, 256) == success);
  CHECK(!before_next_map);
  CHECK(application.read(buffer, 256) == success);
}

TEST_CASE_METHOD(FirstDevice, "a device that is destroyed during a read is lost") {
  WGPUBuffer buffer = application.make_buffer(WebGpu::copies, 256);
  before_next_map = [&] { wgpuDeviceDestroy(application.device.get()); };
  CHECK(application.read(buffer, 256) == Outcome{DLF_ERROR_DEVICE_LOST});
}

TEST_CASE("without a driver the device is unavailable") {
  if (!in_fresh_process({"VK_DRIVER_FILES=/nonexistent.json"}))
    return;
  Context context;
  CHECK(outcome(dlf_context_open("web_gpu", Into(context))) == unavailable("no adapter"));
}

} // namespace suite
