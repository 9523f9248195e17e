#include "vulkan/gpu.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <string_view>
#include <vector>

namespace dlf::plugins::vulkan {
namespace {

constexpr VkMemoryPropertyFlags coherent = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                                cached = coherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
// Memory of these types may be used only with a feature that we do not enable.
constexpr VkMemoryPropertyFlags special = VK_MEMORY_PROPERTY_PROTECTED_BIT | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD;
constexpr VkBufferUsageFlags transfers = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
constexpr size_t first_native_size = 64, largest_native_size = 4096;

// Guards every queue that came without a lock. There is only one, since two contexts may have adopted the same queue.
std::mutex queue_mutex;

VkInstance create_instance() {
  const VkApplicationInfo application{
      .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "dlferry", .apiVersion = VK_API_VERSION_1_1};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  const VkResult result = vkCreateInstance(&info, nullptr, &instance);
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER)
    throw Failure(DLF_ERROR_UNAVAILABLE, "no Vulkan driver was found; install one, or set VK_DRIVER_FILES", result);
  require(result, "vkCreateInstance");
  return instance;
}

// The instance is never destroyed, so that a device keeps its index for the life of the process.
VkInstance own_instance() {
  static VkInstance instance = create_instance();
  return instance;
}

std::vector<VkPhysicalDevice> devices_of(VkInstance instance) {
  uint32_t count = 0;
  const VkResult result = vkEnumeratePhysicalDevices(instance, &count, nullptr);
  // The loader gives this error if drivers are installed, but none of them finds its hardware.
  if (result == VK_ERROR_INITIALIZATION_FAILED)
    return {};
  require(result, "vkEnumeratePhysicalDevices");
  std::vector<VkPhysicalDevice> devices(count);
  require(vkEnumeratePhysicalDevices(instance, &count, devices.data()), "vkEnumeratePhysicalDevices");
  devices.resize(count);
  return devices;
}

std::vector<VkQueueFamilyProperties> families_of(VkPhysicalDevice device) {
  uint32_t count = 0;
  vkGetPhysicalDeviceQueueFamilyProperties(device, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families.data());
  return families;
}

uint64_t largest_buffer_of(VkPhysicalDevice device) {
  uint32_t count = 0;
  require(vkEnumerateDeviceExtensionProperties(device, nullptr, &count, nullptr), "listing extensions");
  std::vector<VkExtensionProperties> extensions(count);
  require(vkEnumerateDeviceExtensionProperties(device, nullptr, &count, extensions.data()), "listing extensions");
  const bool limits_buffers = std::ranges::any_of(extensions, [](const VkExtensionProperties &extension) {
    return std::string_view(extension.extensionName) == VK_KHR_MAINTENANCE_4_EXTENSION_NAME;
  });

  VkPhysicalDeviceMaintenance4PropertiesKHR buffers{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES_KHR, .maxBufferSize = UINT64_MAX};
  VkPhysicalDeviceMaintenance3Properties memory{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES,
                                                .pNext = limits_buffers ? &buffers : nullptr};
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &memory};
  vkGetPhysicalDeviceProperties2(device, &properties);
  return std::min(buffers.maxBufferSize, memory.maxMemoryAllocationSize);
}

// As in every struct that may grow, a later release's fields are accepted only if they are zero.
dlf_vulkan_device checked(const dlf_vulkan_device &given) {
  const auto invalid = [](const std::string &fault) {
    return Failure(DLF_ERROR_INVALID_ARGUMENT, "native must point to a dlf_vulkan_device, but " + fault);
  };
  if (given.struct_size < first_native_size || given.struct_size > largest_native_size)
    throw invalid("its struct_size is " + std::to_string(given.struct_size));
  const auto *bytes = reinterpret_cast<const char *>(&given);
  const size_t known = std::min<size_t>(given.struct_size, sizeof given);
  dlf_vulkan_device theirs{};
  std::memcpy(&theirs, bytes, known);
  if (std::any_of(bytes + known, bytes + given.struct_size, [](char byte) { return byte != 0; }))
    throw Failure(DLF_ERROR_UNSUPPORTED, "the dlf_vulkan_device sets fields that only a later release knows");
  if (!theirs.instance || !theirs.physical_device || !theirs.device || !theirs.queue)
    throw invalid("its instance, physical_device, device or queue is NULL");
  if (!theirs.lock_queue != !theirs.unlock_queue)
    throw invalid("it has only one of lock_queue and unlock_queue");
  const auto families = families_of(static_cast<VkPhysicalDevice>(theirs.physical_device));
  if (theirs.queue_family >= families.size() ||
      !(families[theirs.queue_family].queueFlags &
        (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT | VK_QUEUE_TRANSFER_BIT)))
    throw invalid("its queue_family, " + std::to_string(theirs.queue_family) + ", is none that can do transfers");
  return theirs;
}

} // namespace

void require(VkResult result, const char *call) {
  if (result >= VK_SUCCESS)
    return;
  const auto failure = [&](int32_t code, const char *meaning) {
    return Failure(code, std::string(call) + " failed with VkResult " + std::to_string(result) + meaning, result);
  };
  switch (result) {
  case VK_ERROR_OUT_OF_HOST_MEMORY:
  case VK_ERROR_OUT_OF_DEVICE_MEMORY:
  case VK_ERROR_MEMORY_MAP_FAILED:
  case VK_ERROR_TOO_MANY_OBJECTS:
    throw failure(DLF_ERROR_OUT_OF_MEMORY, ": out of memory");
  case VK_ERROR_DEVICE_LOST:
    throw failure(DLF_ERROR_DEVICE_LOST, ": the device is lost");
  default:
    throw failure(DLF_ERROR_DEVICE, "");
  }
}

int32_t Gpu::count() { return static_cast<int32_t>(devices_of(own_instance()).size()); }

Gpu::Gpu(int32_t index) {
  native_.instance = own_instance();
  native_.physical_device = devices_of(own_instance()).at(index);
  prepare();

  const auto families = families_of(physical());
  const auto computes = std::ranges::find_if(
      families, [](const VkQueueFamilyProperties &family) { return family.queueFlags & VK_QUEUE_COMPUTE_BIT; });
  if (computes == families.end())
    throw Failure(DLF_ERROR_UNSUPPORTED, name() + " has no queue for compute");
  native_.queue_family = computes - families.begin();

  const float priority = 1;
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = native_.queue_family,
                                       .queueCount = 1,
                                       .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queues};
  VkDevice device = VK_NULL_HANDLE;
  require(vkCreateDevice(physical(), &info, nullptr, &device), "vkCreateDevice");
  owned_.reset(device);
  VkQueue queue = VK_NULL_HANDLE;
  vkGetDeviceQueue(device, native_.queue_family, 0, &queue);
  native_.device = device;
  native_.queue = queue;
}

Gpu::Gpu(const dlf_vulkan_device &borrowed) : native_(checked(borrowed)) { prepare(); }

void Gpu::prepare() {
  native_.struct_size = sizeof native_;
  if (!native_.lock_queue) {
    native_.lock_queue = [](void *) { queue_mutex.lock(); };
    native_.unlock_queue = [](void *) { queue_mutex.unlock(); };
  }
  vkGetPhysicalDeviceProperties(physical(), &properties_);
  if (properties_.apiVersion < VK_API_VERSION_1_1)
    throw Failure(DLF_ERROR_UNSUPPORTED, name() + " has only Vulkan 1.0, and 1.1 is needed");
  vkGetPhysicalDeviceMemoryProperties(physical(), &memory_);
  largest_buffer_ = largest_buffer_of(physical());
}

void Gpu::Close::operator()(VkDevice device) const {
  vkDeviceWaitIdle(device);
  vkDestroyDevice(device, nullptr);
}

bool Gpu::computes() const { return families_of(physical())[native_.queue_family].queueFlags & VK_QUEUE_COMPUTE_BIT; }

int32_t Gpu::index() const {
  const auto devices = devices_of(static_cast<VkInstance>(native_.instance));
  const auto found = std::ranges::find(devices, physical());
  if (found == devices.end())
    throw Failure(DLF_ERROR_INVALID_ARGUMENT, "the physical_device is not one of the instance's");
  return static_cast<int32_t>(found - devices.begin());
}

Buffer Gpu::allocate(uint64_t bytes) {
  const VkBufferUsageFlags usage = transfers | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
                                   VK_BUFFER_USAGE_VERTEX_BUFFER_BIT | VK_BUFFER_USAGE_INDEX_BUFFER_BIT;
  // A shader reads and writes whole words.
  require_allocatable(bytes, largest_buffer_);
  return allocate((bytes + 3) / 4 * 4, usage, VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | cached,
                  VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
}

Buffer Gpu::allocate_staging(uint64_t bytes) {
  return allocate(bytes, transfers | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, cached, coherent);
}

Buffer Gpu::allocate(uint64_t bytes, VkBufferUsageFlags usage, VkMemoryPropertyFlags preferred,
                     VkMemoryPropertyFlags required) {
  require_allocatable(bytes, largest_buffer_);
  Buffer buffer{.allocation_count{&allocations_}};
  if (const uint32_t most = properties_.limits.maxMemoryAllocationCount; allocations_++ >= most)
    throw Failure(DLF_ERROR_OUT_OF_MEMORY, "the device allows only " + std::to_string(most) + " allocations at once");
  buffer.handle = create<vkDestroyBuffer>(
      vkCreateBuffer, "vkCreateBuffer", device(),
      VkBufferCreateInfo{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = bytes, .usage = usage});
  VkMemoryRequirements needs{};
  vkGetBufferMemoryRequirements(device(), buffer.handle.get(), &needs);

  // Vulkan lists plainer and faster types first, and promises one that is local and one that is coherent.
  const auto first_with = [&](VkMemoryPropertyFlags flags) {
    uint32_t type = 0;
    while (type < memory_.memoryTypeCount && !((needs.memoryTypeBits >> type & 1) &&
                                               (memory_.memoryTypes[type].propertyFlags & (flags | special)) == flags))
      type++;
    return type;
  };
  const VkMemoryPropertyFlags flags = first_with(preferred) < memory_.memoryTypeCount ? preferred : required;
  const uint32_t type = first_with(flags);
  if (type == memory_.memoryTypeCount)
    throw Failure(DLF_ERROR_UNSUPPORTED, name() + " has no ordinary type of memory for a buffer");
  require_allocatable(needs.size, memory_.memoryHeaps[memory_.memoryTypes[type].heapIndex].size);
  buffer.memory = create<vkFreeMemory>(vkAllocateMemory, "vkAllocateMemory", device(),
                                       VkMemoryAllocateInfo{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                                            .allocationSize = needs.size,
                                                            .memoryTypeIndex = type});
  require(vkBindBufferMemory(device(), buffer.handle.get(), buffer.memory.get(), 0), "vkBindBufferMemory");
  if (flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT) {
    void *host = nullptr;
    require(vkMapMemory(device(), buffer.memory.get(), 0, VK_WHOLE_SIZE, 0, &host), "vkMapMemory");
    buffer.host = static_cast<std::byte *>(host);
  }
  return buffer;
}

void Gpu::submit(VkCommandBuffer commands, VkFence fence) const {
  const VkSubmitInfo info{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands};
  native_.lock_queue(native_.user);
  const VkResult result = vkQueueSubmit(static_cast<VkQueue>(native_.queue), 1, &info, fence);
  native_.unlock_queue(native_.user);
  require(result, "vkQueueSubmit");
}

void Gpu::wait_idle() const {
  native_.lock_queue(native_.user);
  const VkResult result = vkQueueWaitIdle(static_cast<VkQueue>(native_.queue));
  native_.unlock_queue(native_.user);
  require(result, "vkQueueWaitIdle");
}

} // namespace dlf::plugins::vulkan
