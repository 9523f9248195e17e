// The pipelines of kernel.comp, each of which is made on first use. Any thread may use them.
#pragma once
#include "jobs/launches.hpp"
#include "vulkan/gpu.hpp"

#include <mutex>

namespace dlf::plugins::vulkan {

class Kernel {
public:
  // The destination, the source and the table.
  static constexpr uint32_t bindings = 3;

  // False if the plugin was built without glslang.
  static bool is_built();

  struct Pipeline {
    VkPipeline handle;
    VkPipelineLayout layout;
    VkDescriptorSetLayout set_layout;
  };

  explicit Kernel(VkDevice device) : device_(device) {}

  Pipeline pipeline_for(Variant variant);

private:
  void create_layouts();
  Child<VkPipeline, vkDestroyPipeline> create_pipeline(Variant variant) const;

  VkDevice device_;
  std::mutex mutex_;
  Child<VkDescriptorSetLayout, vkDestroyDescriptorSetLayout> set_layout_;
  Child<VkPipelineLayout, vkDestroyPipelineLayout> layout_;
  std::array<Child<VkPipeline, vkDestroyPipeline>, Variant::count> pipelines_;
};

} // namespace dlf::plugins::vulkan
