#include "web_gpu/gpu.hpp"

#include <atomic>
#include <thread>
#include <vector>

namespace dlf::plugins::web_gpu {
namespace {

using Adapter = Owned<WGPUAdapter, wgpuAdapterRelease>;

// The runtime's messages run over several indented lines.
std::string one_line(WGPUStringView text) {
  std::string line;
  if (!text.data)
    return line;
  for (const char c : text.length == WGPU_STRLEN ? text.data : std::string_view(text.data, text.length))
    if (c != '\n' && c != ' ')
      line += c;
    else if (!line.empty() && line.back() != ' ')
      line += ' ';
  if (line.ends_with(' '))
    line.pop_back();
  return line;
}

WGPUInstance create_instance() {
  // The OpenGL back end would list the same hardware again, and looks for a display.
  const WGPUInstanceExtras extras{.chain{.sType = static_cast<WGPUSType>(WGPUSType_InstanceExtras)},
                                  .backends = WGPUInstanceBackend_Primary};
  const WGPUInstanceDescriptor descriptor{.nextInChain = &extras.chain};
  WGPUInstance instance = wgpuCreateInstance(&descriptor);
  if (!instance)
    throw Failure(DLF_ERROR_UNAVAILABLE, "wgpuCreateInstance failed");
  return instance;
}

std::vector<Adapter> list_adapters() {
  static WGPUInstance instance = create_instance();
  std::vector<WGPUAdapter> handles(wgpuInstanceEnumerateAdapters(instance, nullptr, nullptr));
  if (handles.empty())
    throw Failure(DLF_ERROR_UNAVAILABLE, "wgpu found no adapter; install a Vulkan driver, or set VK_DRIVER_FILES");
  wgpuInstanceEnumerateAdapters(instance, nullptr, handles.data());
  return {handles.begin(), handles.end()};
}

// With all of the adapter's limits, since the default ones allow no buffer above 256 MiB.
WGPUDevice request_device(WGPUAdapter adapter) {
  WGPULimits limits{};
  wgpuAdapterGetLimits(adapter, &limits);
  // Calls on a lost device fail by themselves, and errors outside our scopes are the application's.
  const WGPUDeviceDescriptor descriptor{
      .requiredLimits = &limits,
      .deviceLostCallbackInfo{
          .mode = WGPUCallbackMode_AllowSpontaneous,
          .callback = [](const WGPUDevice *, WGPUDeviceLostReason, WGPUStringView, void *, void *) {}},
      .uncapturedErrorCallbackInfo{
          .callback = [](const WGPUDevice *, WGPUErrorType, WGPUStringView, void *, void *) {}}};
  WGPUDevice device = nullptr;
  std::string reason;
  // wgpu-native answers before it returns.
  const auto answer = [](WGPURequestDeviceStatus, WGPUDevice made, WGPUStringView message, void *device, void *reason) {
    *static_cast<WGPUDevice *>(device) = made;
    *static_cast<std::string *>(reason) = one_line(message);
  };
  wgpuAdapterRequestDevice(adapter, &descriptor,
                           {nullptr, WGPUCallbackMode_AllowSpontaneous, answer, &device, &reason});
  if (!device)
    throw Failure(DLF_ERROR_UNAVAILABLE, "wgpuAdapterRequestDevice failed: " + reason);
  return device;
}

} // namespace

void record_copies(WGPUCommandEncoder encoder, WGPUBuffer dst, WGPUBuffer src, std::span<const Region> regions) {
  for (const Region &region : regions)
    wgpuCommandEncoderCopyBufferToBuffer(encoder, src, region.from, dst, region.to, region.bytes);
}

// Runs `calls`, and throws the first error that the runtime reports for them. They must not throw.
template <class Calls> void Gpu::checked(const char *what, Calls calls) {
  constexpr WGPUErrorFilter filters[] = {WGPUErrorFilter_Validation, WGPUErrorFilter_OutOfMemory};
  for (const WGPUErrorFilter filter : filters)
    wgpuDevicePushErrorScope(device(), filter);
  calls();

  struct Caught {
    WGPUErrorType type = WGPUErrorType_NoError;
    std::string message;
  } caught;
  // wgpu-native answers before it returns.
  const auto answer = [](WGPUPopErrorScopeStatus, WGPUErrorType type, WGPUStringView message, void *user, void *) {
    if (auto &first = *static_cast<Caught *>(user); first.type == WGPUErrorType_NoError)
      first = {type, one_line(message)};
  };
  for ([[maybe_unused]] const WGPUErrorFilter filter : filters)
    wgpuDevicePopErrorScope(device(), {nullptr, WGPUCallbackMode_AllowSpontaneous, answer, &caught, nullptr});
  if (caught.type == WGPUErrorType_NoError)
    return;
  // Only the maker of a device is called back when it is lost, so for an adopted one the text is all there is.
  const int32_t code = caught.type == WGPUErrorType_OutOfMemory     ? DLF_ERROR_OUT_OF_MEMORY
                       : caught.message.ends_with("device is lost") ? DLF_ERROR_DEVICE_LOST
                                                                    : DLF_ERROR_INVALID_ARGUMENT;
  throw Failure(code, std::string(what) + " failed: " + caught.message, caught.type);
}

int32_t Gpu::count() { return static_cast<int32_t>(list_adapters().size()); }

Gpu::Gpu(int32_t index) {
  const Adapter adapter = std::move(list_adapters().at(index));
  WGPUAdapterInfo info{.adapterType = WGPUAdapterType_Unknown};
  wgpuAdapterGetInfo(adapter.get(), &info);
  name_ = one_line(info.device);
  wgpuAdapterInfoFreeMembers(info);
  device_.reset(request_device(adapter.get()));
  queue_.reset(wgpuDeviceGetQueue(device()));
}

Gpu::Gpu(WGPUDevice borrowed) : name_("the application's WGPUDevice") {
  wgpuDeviceAddRef(borrowed);
  device_.reset(borrowed);
  queue_.reset(wgpuDeviceGetQueue(device()));
}

Buffer Gpu::allocate(uint64_t bytes, WGPUBufferUsage usage) {
  WGPULimits limits{};
  wgpuDeviceGetLimits(device(), &limits);
  require_allocatable(bytes, round_down(limits.maxBufferSize));
  const WGPUBufferDescriptor descriptor{.usage = usage, .size = round_up(bytes)};
  Buffer buffer;
  checked("creating a buffer", [&] { buffer.reset(wgpuDeviceCreateBuffer(device(), &descriptor)); });
  return buffer;
}

void Gpu::require_own(WGPUBuffer buffer) {
  checked("checking the buffer", [&] { wgpuQueueWriteBuffer(queue_.get(), buffer, 0, this, 0); });
}

Owned<WGPUComputePipeline, wgpuComputePipelineRelease> Gpu::compile(const char *source) {
  Owned<WGPUComputePipeline, wgpuComputePipelineRelease> pipeline;
  checked("compiling a shader", [&] {
    const WGPUShaderSourceWGSL wgsl{.chain{.sType = WGPUSType_ShaderSourceWGSL}, .code{source, WGPU_STRLEN}};
    const WGPUShaderModuleDescriptor about{.nextInChain = &wgsl.chain};
    const Owned<WGPUShaderModule, wgpuShaderModuleRelease> shader(wgpuDeviceCreateShaderModule(device(), &about));
    const WGPUComputePipelineDescriptor descriptor{.compute{.module = shader.get(), .entryPoint{nullptr, WGPU_STRLEN}}};
    pipeline.reset(wgpuDeviceCreateComputePipeline(device(), &descriptor));
  });
  return pipeline;
}

void Gpu::record_dispatch(WGPUCommandEncoder encoder, WGPUComputePipeline pipeline,
                          std::span<const WGPUBindGroupEntry> entries, uint32_t groups) const {
  const Owned<WGPUBindGroupLayout, wgpuBindGroupLayoutRelease> layout(
      wgpuComputePipelineGetBindGroupLayout(pipeline, 0));
  const WGPUBindGroupDescriptor descriptor{
      .layout = layout.get(), .entryCount = entries.size(), .entries = entries.data()};
  const Owned<WGPUBindGroup, wgpuBindGroupRelease> group(wgpuDeviceCreateBindGroup(device(), &descriptor));
  const Owned<WGPUComputePassEncoder, wgpuComputePassEncoderRelease> pass(
      wgpuCommandEncoderBeginComputePass(encoder, nullptr));
  wgpuComputePassEncoderSetPipeline(pass.get(), pipeline);
  wgpuComputePassEncoderSetBindGroup(pass.get(), 0, group.get(), 0, nullptr);
  wgpuComputePassEncoderDispatchWorkgroups(pass.get(), groups, 1, 1);
  wgpuComputePassEncoderEnd(pass.get());
}

WGPUSubmissionIndex Gpu::submit(const char *what, const std::function<void(WGPUCommandEncoder)> &record) {
  // An invalid command buffer aborts the process once it is submitted, so its errors are collected first.
  Owned<WGPUCommandBuffer, wgpuCommandBufferRelease> commands;
  checked(what, [&] {
    const Owned<WGPUCommandEncoder, wgpuCommandEncoderRelease> encoder(
        wgpuDeviceCreateCommandEncoder(device(), nullptr));
    record(encoder.get());
    commands.reset(wgpuCommandEncoderFinish(encoder.get(), nullptr));
  });
  WGPUCommandBuffer handle = commands.get();
  return wgpuQueueSubmitForIndex(queue_.get(), 1, &handle);
}

WGPUSubmissionIndex Gpu::copy(WGPUBuffer dst, WGPUBuffer src, std::span<const Region> regions) {
  return submit("copying between buffers",
                [&](WGPUCommandEncoder encoder) { record_copies(encoder, dst, src, regions); });
}

void Gpu::write(WGPUBuffer dst, const void *host, std::span<const Region> regions) {
  checked("writing a buffer", [&] {
    for (const Region &region : regions)
      wgpuQueueWriteBuffer(queue_.get(), dst, region.to, static_cast<const std::byte *>(host) + region.from,
                           region.bytes);
  });
}

void Gpu::wait(WGPUSubmissionIndex submission) { wgpuDevicePoll(device(), true, &submission); }

const std::byte *Gpu::map(WGPUBuffer buffer, uint64_t bytes, WGPUSubmissionIndex submission) {
  // Whichever thread polls the device gives the answer, and that may be one of the application's.
  constexpr WGPUMapAsyncStatus unanswered = WGPUMapAsyncStatus_Force32;
  std::atomic<WGPUMapAsyncStatus> status = unanswered;
  const auto answer = [](WGPUMapAsyncStatus result, WGPUStringView, void *user, void *) {
    *static_cast<std::atomic<WGPUMapAsyncStatus> *>(user) = result;
  };
  try {
    checked("mapping a buffer", [&] {
      wgpuBufferMapAsync(buffer, WGPUMapMode_Read, 0, bytes,
                         {nullptr, WGPUCallbackMode_AllowSpontaneous, answer, &status, nullptr});
    });
  } catch (const Failure &) {
    // A refused request has had its answer. Otherwise the error was another thread's, and `status` is still needed.
    if (status != unanswered && status != WGPUMapAsyncStatus_Success)
      throw;
  }
  for (wait(submission); status == unanswered; wait(submission))
    std::this_thread::yield();
  if (status != WGPUMapAsyncStatus_Success)
    throw Failure(DLF_ERROR_DEVICE, "wgpuBufferMapAsync failed", status);
  return static_cast<const std::byte *>(wgpuBufferGetConstMappedRange(buffer, 0, bytes));
}

} // namespace dlf::plugins::web_gpu
