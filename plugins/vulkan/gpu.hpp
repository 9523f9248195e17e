// A Vulkan device with one queue, and its buffers.
#pragma once
#include "failure.hpp"

#include <dlferry/vulkan.h>
#include <vulkan/vulkan.h>

#include <atomic>
#include <memory>

namespace dlf::plugins::vulkan {

void require(VkResult result, const char *call);

template <auto destroy> struct Destroyer {
  VkDevice device;
  template <class Handle> void operator()(Handle handle) const { destroy(device, handle, nullptr); }
};

// Owns an object of a device.
template <class Handle, auto destroy> using Child = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<destroy>>;

template <auto destroy, class Handle, class Info>
Child<Handle, destroy> create(VkResult (*function)(VkDevice, const Info *, const VkAllocationCallbacks *, Handle *),
                              const char *call, VkDevice device, const Info &info) {
  Handle handle = VK_NULL_HANDLE;
  require(function(device, &info, nullptr, &handle), call);
  return {handle, {device}};
}

struct Buffer {
  struct Decrement {
    void operator()(std::atomic<uint32_t> *allocations) const { --*allocations; }
  };

  std::unique_ptr<std::atomic<uint32_t>, Decrement> allocation_count; // the device's, which includes this buffer
  Child<VkDeviceMemory, vkFreeMemory> memory;
  Child<VkBuffer, vkDestroyBuffer> handle;
  std::byte *host = nullptr; // coherent; NULL unless it is mapped
};

class Gpu {
public:
  static int32_t count();
  explicit Gpu(int32_t index);
  explicit Gpu(const dlf_vulkan_device &borrowed);

  int32_t index() const;
  // Whether its queue can run shaders.
  bool computes() const;
  const VkPhysicalDeviceLimits &limits() const { return properties_.limits; }
  std::string name() const { return properties_.deviceName; }
  dlf_vulkan_device &native() { return native_; }
  VkDevice device() const { return static_cast<VkDevice>(native_.device); }

  // In the device's own memory, and mapped if the CPU caches that too.
  Buffer allocate(uint64_t bytes);
  // Always mapped.
  Buffer allocate_staging(uint64_t bytes);
  void submit(VkCommandBuffer commands, VkFence fence) const;
  // Needs no new object, but holds the queue's lock while it waits.
  void wait_idle() const;

private:
  struct Close {
    void operator()(VkDevice device) const;
  };

  VkPhysicalDevice physical() const { return static_cast<VkPhysicalDevice>(native_.physical_device); }
  void prepare();
  Buffer allocate(uint64_t bytes, VkBufferUsageFlags usage, VkMemoryPropertyFlags preferred,
                  VkMemoryPropertyFlags required);

  std::unique_ptr<VkDevice_T, Close> owned_;
  dlf_vulkan_device native_{};
  VkPhysicalDeviceProperties properties_{};
  VkPhysicalDeviceMemoryProperties memory_{};
  uint64_t largest_buffer_ = 0;
  std::atomic<uint32_t> allocations_ = 0;
};

} // namespace dlf::plugins::vulkan
