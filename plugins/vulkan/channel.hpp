// What one thread needs to run copies and shaders on a Vulkan queue.
#pragma once
#include "rows.hpp"
#include "vulkan/gpu.hpp"
#include "vulkan/kernel.hpp"

#include <span>

namespace dlf::plugins::vulkan {

// Each call follows all that was submitted before it, and has finished on return. If one throws, the channel may only
// be destroyed, which waits for its work.
class Channel {
public:
  explicit Channel(Gpu &gpu) : submissions_{Submission(gpu), Submission(gpu)} {}

  void read(VkBuffer buffer, const Rows &rows, std::byte *host);
  void write(VkBuffer buffer, const Rows &rows, const std::byte *host);
  void copy(VkBuffer dst, VkBuffer src, const VkBufferCopy &region);
  void run(Kernel &kernel, const KernelLimits &limits, const dlf_plugin_job &job);
  // Also lets the host see what the device has written.
  void synchronize();

private:
  // A command buffer, its fence and a staging buffer, which are used again once the fence has been waited for.
  class Submission {
  public:
    explicit Submission(Gpu &gpu);
    Submission(const Submission &) = delete;
    ~Submission();

    const Buffer &staging();
    void submit(VkBuffer dst, VkBuffer src, std::span<const VkBufferCopy> regions);
    void submit(const Kernel::Pipeline &pipeline, const dlf_plugin_job &job, const Launch &launch);
    void wait();

  private:
    void begin();
    void end_and_submit();
    VkDescriptorSet descriptors(VkDescriptorSetLayout layout);

    Gpu &gpu_;
    Child<VkCommandPool, vkDestroyCommandPool> pool_;
    Child<VkFence, vkDestroyFence> fence_;
    VkCommandBuffer commands_ = VK_NULL_HANDLE;
    Buffer staging_; // it also holds a launch's table
    Child<VkDescriptorPool, vkDestroyDescriptorPool> descriptor_pool_;
    VkDescriptorSet descriptors_ = VK_NULL_HANDLE;
    bool running_ = false;
  };

  // The host fills or empties the staging buffer of one while the device runs the other.
  Submission submissions_[2];
};

} // namespace dlf::plugins::vulkan
