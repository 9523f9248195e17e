// What one thread needs to run copies on a Vulkan queue.
#pragma once
#include "rows.hpp"
#include "vulkan/gpu.hpp"

#include <span>

namespace dlf::plugins::vulkan {

// Each call follows all that was submitted before it, and has finished on return. If one throws, the channel may only
// be destroyed, which waits for its work.
class Channel {
public:
  explicit Channel(Gpu &gpu) : stages_{Stage(gpu), Stage(gpu)} {}

  void read(VkBuffer buffer, const Rows &rows, std::byte *host);
  void write(VkBuffer buffer, const Rows &rows, const std::byte *host);
  void copy(VkBuffer dst, VkBuffer src, const VkBufferCopy &region);
  // Also lets the host see what the device has written.
  void synchronize();

private:
  class Stage {
  public:
    explicit Stage(Gpu &gpu);
    Stage(const Stage &) = delete;
    ~Stage();

    const Buffer &staging();
    void submit(VkBuffer dst, VkBuffer src, std::span<const VkBufferCopy> regions);
    void wait();

  private:
    Gpu &gpu_;
    Child<VkCommandPool, vkDestroyCommandPool> pool_;
    Child<VkFence, vkDestroyFence> fence_;
    VkCommandBuffer commands_ = VK_NULL_HANDLE;
    Buffer staging_;
    bool running_ = false;
  };

  // The host fills or empties one while the device does the other.
  Stage stages_[2];
};

} // namespace dlf::plugins::vulkan
