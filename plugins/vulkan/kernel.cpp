#include "vulkan/kernel.hpp"

namespace dlf::plugins::vulkan {
namespace {

// SPIR-V for each size of unit.
#ifdef DLF_HAS_SPIRV
#include "spirv_1.h"
#include "spirv_16.h"
#include "spirv_2.h"
#include "spirv_4.h"
#include "spirv_8.h"
constexpr std::array<std::span<const uint32_t>, 5> modules{spirv_1, spirv_2, spirv_4, spirv_8, spirv_16};
#else
constexpr std::array<std::span<const uint32_t>, 5> modules{};
#endif

} // namespace

bool Kernel::is_built() { return !modules[0].empty(); }

Kernel::Pipeline Kernel::pipeline_for(Variant variant) {
  const std::scoped_lock lock(mutex_);
  if (!layout_)
    create_layouts();
  auto &pipeline = pipelines_[variant.number()];
  if (!pipeline)
    pipeline = create_pipeline(variant);
  return {pipeline.get(), layout_.get(), set_layout_.get()};
}

void Kernel::create_layouts() {
  std::array<VkDescriptorSetLayoutBinding, bindings> buffers{};
  for (uint32_t i = 0; i < bindings; i++)
    buffers[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  set_layout_ = create<vkDestroyDescriptorSetLayout>(
      vkCreateDescriptorSetLayout, "vkCreateDescriptorSetLayout", device_,
      VkDescriptorSetLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                      .bindingCount = bindings,
                                      .pBindings = buffers.data()});
  VkDescriptorSetLayout set = set_layout_.get();
  const VkPushConstantRange parameters{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Parameters)};
  layout_ =
      create<vkDestroyPipelineLayout>(vkCreatePipelineLayout, "vkCreatePipelineLayout", device_,
                                      VkPipelineLayoutCreateInfo{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                                                 .setLayoutCount = 1,
                                                                 .pSetLayouts = &set,
                                                                 .pushConstantRangeCount = 1,
                                                                 .pPushConstantRanges = &parameters});
}

Child<VkPipeline, vkDestroyPipeline> Kernel::create_pipeline(Variant variant) const {
  const std::span<const uint32_t> code = modules[variant.number() / 2];
  const auto shader = create<vkDestroyShaderModule>(
      vkCreateShaderModule, "vkCreateShaderModule", device_,
      VkShaderModuleCreateInfo{
          .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO, .codeSize = code.size_bytes(), .pCode = code.data()});
  const VkBool32 tiled = variant.tiled;
  const VkSpecializationMapEntry entry{0, 0, sizeof tiled};
  const VkSpecializationInfo constants{1, &entry, sizeof tiled, &tiled};
  const VkComputePipelineCreateInfo info{.sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
                                         .stage{.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                                                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                                                .module = shader.get(),
                                                .pName = "main",
                                                .pSpecializationInfo = &constants},
                                         .layout = layout_.get()};
  VkPipeline pipeline = VK_NULL_HANDLE;
  require(vkCreateComputePipelines(device_, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline), "vkCreateComputePipelines");
  return {pipeline, {device_}};
}

} // namespace dlf::plugins::vulkan
