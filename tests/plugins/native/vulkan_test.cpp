#include "application.hpp"
#include "support/fresh_process.hpp"

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <dlfcn.h>
#include <dlferry/vulkan.h>
#include <vulkan/vulkan.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <functional>
#include <mutex>
#include <ranges>
#include <set>

namespace {

std::atomic<VkResult> next_submission = VK_SUCCESS;
std::atomic<int> idle_waits;

template <auto &ours> auto *loaders(const char *name) {
  return reinterpret_cast<decltype(&ours)>(dlsym(RTLD_NEXT, name));
}

} // namespace

// The plugin finds these before the loader's.
VkResult vkQueueSubmit(VkQueue queue, uint32_t submitCount, const VkSubmitInfo *pSubmits, VkFence fence) {
  const VkResult failure = next_submission.exchange(VK_SUCCESS);
  return failure != VK_SUCCESS ? failure : loaders<vkQueueSubmit>("vkQueueSubmit")(queue, submitCount, pSubmits, fence);
}

VkResult vkQueueWaitIdle(VkQueue queue) {
  idle_waits++;
  return loaders<vkQueueWaitIdle>("vkQueueWaitIdle")(queue);
}

void vkCmdCopyBuffer(VkCommandBuffer commandBuffer, VkBuffer srcBuffer, VkBuffer dstBuffer, uint32_t regionCount,
                     const VkBufferCopy *pRegions) {
  suite::counted<vkCmdCopyBuffer>("vkCmdCopyBuffer")(commandBuffer, srcBuffer, dstBuffer, regionCount, pRegions);
}

void vkCmdDispatch(VkCommandBuffer commandBuffer, uint32_t groupCountX, uint32_t groupCountY, uint32_t groupCountZ) {
  suite::counted<vkCmdDispatch>("vkCmdDispatch")(commandBuffer, groupCountX, groupCountY, groupCountZ);
}

namespace suite {
namespace {

class Vulkan final : public Application {
public:
  explicit Vulkan(int32_t index) {
    const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo about{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    REQUIRE(vkCreateInstance(&about, nullptr, &instance_) == VK_SUCCESS);
    undo_.emplace_back([this] { vkDestroyInstance(instance_, nullptr); });
    VkPhysicalDevice devices[16];
    uint32_t count = 16;
    REQUIRE(vkEnumeratePhysicalDevices(instance_, &count, devices) == VK_SUCCESS);
    physical_ = devices[index];

    const float priority = 1;
    const VkDeviceQueueCreateInfo queues{
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    const VkDeviceCreateInfo info{
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues};
    REQUIRE(vkCreateDevice(physical_, &info, nullptr, &device_) == VK_SUCCESS);
    undo_.emplace_back([this] { vkDestroyDevice(device_, nullptr); });
    vkGetDeviceQueue(device_, 0, 0, &queue_);

    const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO};
    REQUIRE(vkCreateCommandPool(device_, &pool, nullptr, &pool_) == VK_SUCCESS);
    undo_.emplace_back([this] { vkDestroyCommandPool(device_, pool_, nullptr); });

    dlf_vulkan_device description = describe();
    adopted_ = adopt_context(&description);
  }

  ~Vulkan() override {
    adopted_.reset();
    vkDeviceWaitIdle(device_);
    for (const auto &undo : std::views::reverse(undo_))
      undo();
  }

  dlf_vulkan_device describe() {
    const auto lock = [](void *self) {
      static_cast<Vulkan *>(self)->mutex_.lock();
      static_cast<Vulkan *>(self)->locks++;
    };
    const auto unlock = [](void *self) { static_cast<Vulkan *>(self)->mutex_.unlock(); };
    const auto is_storage = [](void *self, void *buffer) -> int32_t {
      return static_cast<Vulkan *>(self)->storage_buffers_.contains(buffer);
    };
    return {sizeof(dlf_vulkan_device), 0, instance_, physical_, device_, queue_, lock, unlock, this, is_storage};
  }

  // It does not wait for the upload.
  void *make_buffer(const Bytes &contents) override {
    VkBuffer buffer = allocate(contents.size(), VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT).first;
    upload(buffer, contents);
    return buffer;
  }

  void upload(void *data, const Bytes &contents) {
    const auto [staging, host] = allocate(contents.size(), coherent);
    std::memcpy(host, contents.data(), contents.size());
    submit_copy(static_cast<VkBuffer>(data), staging, contents.size());
  }

  Bytes contents_of(void *data, size_t size) override {
    const auto [staging, host] = allocate(size, coherent);
    submit_copy(staging, static_cast<VkBuffer>(data), size);
    const VkMemoryBarrier barrier{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_TRANSFER_WRITE_BIT,
                                  VK_ACCESS_HOST_READ_BIT};
    submit([&](VkCommandBuffer commands) {
      vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0,
                           nullptr, 0, nullptr);
    });
    REQUIRE(vkQueueWaitIdle(queue_) == VK_SUCCESS);
    return {host, host + size};
  }

  dlf_context *context() override { return adopted_.get(); }

  int locks = 0;
  VkBufferUsageFlags more_usage = 0; // of new buffers

private:
  static constexpr VkMemoryPropertyFlags coherent =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;

  std::pair<VkBuffer, uint8_t *> allocate(size_t size, VkMemoryPropertyFlags flags) {
    const VkBufferCreateInfo about{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = size,
                                   .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
                                            more_usage};
    VkBuffer buffer = VK_NULL_HANDLE;
    REQUIRE(vkCreateBuffer(device_, &about, nullptr, &buffer) == VK_SUCCESS);
    if (more_usage & VK_BUFFER_USAGE_STORAGE_BUFFER_BIT)
      storage_buffers_.insert(buffer);
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(device_, buffer, &needs);
    VkPhysicalDeviceMemoryProperties kinds;
    vkGetPhysicalDeviceMemoryProperties(physical_, &kinds);
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) || (kinds.memoryTypes[type].propertyFlags & flags) != flags)
      type++;
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size, type};
    VkDeviceMemory memory = VK_NULL_HANDLE;
    REQUIRE(vkAllocateMemory(device_, &info, nullptr, &memory) == VK_SUCCESS);
    undo_.emplace_back([this, buffer, memory] {
      vkDestroyBuffer(device_, buffer, nullptr);
      vkFreeMemory(device_, memory, nullptr);
    });
    REQUIRE(vkBindBufferMemory(device_, buffer, memory, 0) == VK_SUCCESS);
    void *host = nullptr;
    if (flags == coherent)
      REQUIRE(vkMapMemory(device_, memory, 0, size, 0, &host) == VK_SUCCESS);
    return {buffer, static_cast<uint8_t *>(host)};
  }

  void submit(const std::function<void(VkCommandBuffer)> &record) {
    const VkCommandBufferAllocateInfo about{
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = pool_, .commandBufferCount = 1};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    REQUIRE(vkAllocateCommandBuffers(device_, &about, &commands) == VK_SUCCESS);
    const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    REQUIRE(vkBeginCommandBuffer(commands, &begin) == VK_SUCCESS);
    record(commands);
    REQUIRE(vkEndCommandBuffer(commands) == VK_SUCCESS);
    const VkSubmitInfo info{
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
    REQUIRE(vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE) == VK_SUCCESS);
  }

  // With no barrier: those between its work and dlferry's are for the plugin to make.
  void submit_copy(VkBuffer dst, VkBuffer src, size_t size) {
    const VkBufferCopy region{0, 0, size};
    submit([&](VkCommandBuffer commands) { vkCmdCopyBuffer(commands, src, dst, 1, &region); });
  }

  VkInstance instance_ = VK_NULL_HANDLE;
  VkPhysicalDevice physical_ = VK_NULL_HANDLE;
  VkDevice device_ = VK_NULL_HANDLE;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  std::mutex mutex_;
  std::vector<std::function<void()>> undo_;
  std::set<void *> storage_buffers_;
  Context adopted_;
};

} // namespace

const char *const device_name = "vulkan";
std::unique_ptr<Application> start_application(int32_t index) { return std::make_unique<Vulkan>(index); }

TEST_CASE("many short rows take a few commands") {
  Vulkan application(device_indexes().front());
  const CommandCounts counts = write_and_read_alternate_words(application, 65'536);
  CHECK(counts.write == 4);
  CHECK(counts.read == 4);
}

TEST_CASE("the application's buffers stay on the device if it says that they are storage buffers") {
  Vulkan application(device_indexes().front());
  require_kernels(application.context());
  const bool storage = GENERATE(false, true);
  application.more_usage = storage ? VK_BUFFER_USAGE_STORAGE_BUFFER_BIT : 0;
  const Bytes source = pattern(256, 2);
  void *target = application.make_buffer(Bytes(256));
  const Tensor dst = application.view(target, 0, {256});
  const Tensor reversed = application.view(application.make_buffer(source), 255, {256}, {-1});
  CHECK((route_of(dst, reversed).find("host") == std::string::npos) == storage);
  must(dlf_copy(dst.get(), reversed.get(), nullptr, nullptr));
  CHECK(application.contents_of(target, 256) == Bytes(source.rbegin(), source.rend()));
}

// In every other test, its trap would end the process.
TEST_CASE("the validation layer traps on an error") {
  if (!std::getenv("VK_KHRONOS_VALIDATION_DEBUG_ACTION"))
    SKIP("the layer is not installed");
  Vulkan application(device_indexes().front());
  static std::atomic<int> traps;
  const auto before = std::signal(SIGTRAP, [](int) { traps++; });
  const VkBufferCreateInfo without_usage{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = 4};
  auto *const device = static_cast<VkDevice>(application.describe().device);
  if (VkBuffer buffer = VK_NULL_HANDLE; vkCreateBuffer(device, &without_usage, nullptr, &buffer) == VK_SUCCESS)
    vkDestroyBuffer(device, buffer, nullptr);
  std::signal(SIGTRAP, before);
  CHECK(traps > 0);
}

TEST_CASE("an adopted device is shown as it was described, and its queue is used under its lock") {
  const int32_t index = GENERATE(from_range(device_indexes()));
  Vulkan application(index);
  const dlf_vulkan_device described = application.describe();
  const dlf_context_info info = info_of(application.context());
  CHECK(info.device == DLDevice{kDLVulkan, index});
  CHECK(std::memcmp(info.native, &described, sizeof described) == 0);
  CHECK(info.stream == described.queue);

  Bytes bytes(256);
  const Tensor theirs = application.view(application.make_buffer(bytes), 0, {256});
  const dlf_options options = on_stream(info.stream);
  must(dlf_copy(host_view(bytes).get(), theirs.get(), &options, nullptr));
  CHECK(application.locks > 0);
}

TEST_CASE("our tensor is read, and released, only after the work that the application has submitted on it") {
  Vulkan application(GENERATE(from_range(device_indexes())));
  const Bytes late = pattern(16 << 20, 1);
  Bytes bytes(late.size());
  Tensor ours;
  must(dlf_clone(Into(ours), host_view(bytes).get(), application.context(), nullptr, nullptr));
  application.upload(ours->dl_tensor.data, late);
  // The upload reaches the last bytes last.
  Bytes last(256);
  must(dlf_copy(host_view(last).get(), application.view(ours->dl_tensor.data, late.size() - 256, {256}).get(), nullptr,
                nullptr));
  CHECK(last == Bytes(late.end() - 256, late.end()));
  application.upload(ours->dl_tensor.data, late);
  ours.reset();
}

TEST_CASE("a release that cannot submit still waits for the queue") {
  Vulkan application(device_indexes().front());
  Bytes bytes(256);
  Tensor ours;
  must(dlf_clone(Into(ours), host_view(bytes).get(), application.context(), nullptr, nullptr));
  application.upload(ours->dl_tensor.data, bytes);
  idle_waits = 0;
  next_submission = GENERATE(VK_ERROR_OUT_OF_HOST_MEMORY, VK_ERROR_DEVICE_LOST);
  ours.reset();
  CHECK(next_submission.exchange(VK_SUCCESS) == VK_SUCCESS);
  CHECK(idle_waits == 1);
}

TEST_CASE("a lack of memory passes, and a lost device is reported as lost") {
  Vulkan application(device_indexes().front());
  Bytes bytes(256);
  const Tensor theirs = application.view(application.make_buffer(bytes), 0, {256});
  const auto read = [&](VkResult submission) {
    next_submission = submission;
    return outcome(dlf_copy(host_view(bytes).get(), theirs.get(), nullptr, nullptr));
  };
  CHECK(read(VK_ERROR_OUT_OF_DEVICE_MEMORY) == out_of_memory("vkQueueSubmit"));
  CHECK(read(VK_SUCCESS) == success);
  CHECK(read(VK_ERROR_DEVICE_LOST) == Outcome{DLF_ERROR_DEVICE_LOST, "vkQueueSubmit"});
}

TEST_CASE("an opened device shows its handles and a lock for its queue") {
  device_indexes();
  const Context context = open_context("vulkan");
  const auto &native = *static_cast<const dlf_vulkan_device *>(info_of(context.get()).native);
  REQUIRE(native.struct_size == sizeof native);
  VkQueue queue = VK_NULL_HANDLE;
  vkGetDeviceQueue(static_cast<VkDevice>(native.device), native.queue_family, 0, &queue);
  CHECK(queue == native.queue);
  native.lock_queue(native.user);
  CHECK(vkQueueWaitIdle(queue) == VK_SUCCESS);
  native.unlock_queue(native.user);
}

TEST_CASE("a description that is short, incomplete or from the future is refused") {
  Vulkan application(device_indexes().front());
  struct Longer {
    dlf_vulkan_device device;
    uint64_t later;
  };
  const auto adopt = [&](void (*change)(Longer &)) {
    Longer description{application.describe(), 0};
    change(description);
    Context context;
    return outcome(dlf_context_adopt("vulkan", &description, Into(context)));
  };
  CHECK(adopt([](Longer &d) { d.device.struct_size = 8; }) == invalid_argument("struct_size"));
  CHECK(adopt([](Longer &d) { d.device.struct_size = offsetof(dlf_vulkan_device, is_storage_buffer); }) == success);
  CHECK(adopt([](Longer &d) { d.device.queue = nullptr; }) == invalid_argument("NULL"));
  CHECK(adopt([](Longer &d) { d.device.unlock_queue = nullptr; }) == invalid_argument("unlock_queue"));
  CHECK(adopt([](Longer &d) { d.device.queue_family = 1000; }) == invalid_argument("queue_family"));
  CHECK(adopt([](Longer &d) { d.device.struct_size = sizeof d; }) == success);
  CHECK(adopt([](Longer &d) { d.later = d.device.struct_size = sizeof d; }) == unsupported("later release"));
}

TEST_CASE("without a Vulkan driver the device is unavailable") {
  if (!in_fresh_process({"VK_DRIVER_FILES=/nonexistent.json"}))
    return;
  Context context;
  CHECK(outcome(dlf_context_open("vulkan", Into(context))) == unavailable("no Vulkan driver"));
}

} // namespace suite
