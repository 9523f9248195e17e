#include "fault_sweep.hpp"

#include <vulkan/vulkan.h>

const char *const sweep::device_name = "vulkan";
const std::set<std::string> sweep::must_fail{"vkCreateDevice",
                                             "vkCreateBuffer",
                                             "vkAllocateMemory",
                                             "vkBindBufferMemory",
                                             "vkMapMemory",
                                             "vkCreateCommandPool",
                                             "vkCreateShaderModule",
                                             "vkCreateComputePipelines",
                                             "vkCreateDescriptorPool",
                                             "vkAllocateDescriptorSets",
                                             "vkBeginCommandBuffer",
                                             "vkQueueSubmit",
                                             "vkWaitForFences"};

namespace {

using sweep::Call;

VkResult fallible(const Call &call, auto function, auto... arguments) {
  return call.fails() ? VK_ERROR_OUT_OF_HOST_MEMORY : function(arguments...);
}

// A wait that fails has still waited, or nothing could be cleaned up.
VkResult waits(const Call &call, auto function, auto... arguments) {
  const VkResult result = function(arguments...);
  return call.fails() ? VK_ERROR_OUT_OF_HOST_MEMORY : result;
}

VkResult creates(const Call &call, auto function, auto... arguments) {
  const VkResult result = fallible(call, function, arguments...);
  call.count(result == VK_SUCCESS);
  return result;
}

void destroys(const Call &call, auto function, auto... arguments) {
  call.count(-1);
  function(arguments...);
}

} // namespace

INTERCEPT(creates, vkCreateDevice, 4)
INTERCEPT(destroys, vkDestroyDevice, 2)
INTERCEPT(creates, vkCreateBuffer, 4)
INTERCEPT(destroys, vkDestroyBuffer, 3)
INTERCEPT(creates, vkAllocateMemory, 4)
INTERCEPT(destroys, vkFreeMemory, 3)
INTERCEPT(creates, vkCreateCommandPool, 4)
INTERCEPT(destroys, vkDestroyCommandPool, 3)
INTERCEPT(creates, vkCreateFence, 4)
INTERCEPT(destroys, vkDestroyFence, 3)
INTERCEPT(creates, vkCreateShaderModule, 4)
INTERCEPT(destroys, vkDestroyShaderModule, 3)
INTERCEPT(creates, vkCreateDescriptorSetLayout, 4)
INTERCEPT(destroys, vkDestroyDescriptorSetLayout, 3)
INTERCEPT(creates, vkCreatePipelineLayout, 4)
INTERCEPT(destroys, vkDestroyPipelineLayout, 3)
INTERCEPT(creates, vkCreateComputePipelines, 6)
INTERCEPT(destroys, vkDestroyPipeline, 3)
INTERCEPT(creates, vkCreateDescriptorPool, 4)
INTERCEPT(destroys, vkDestroyDescriptorPool, 3)
INTERCEPT(fallible, vkEnumeratePhysicalDevices, 3)
INTERCEPT(fallible, vkEnumerateDeviceExtensionProperties, 4)
INTERCEPT(fallible, vkBindBufferMemory, 4)
INTERCEPT(fallible, vkMapMemory, 6)
INTERCEPT(fallible, vkAllocateCommandBuffers, 3)
INTERCEPT(fallible, vkAllocateDescriptorSets, 3)
INTERCEPT(fallible, vkResetCommandPool, 3)
INTERCEPT(fallible, vkBeginCommandBuffer, 2)
INTERCEPT(fallible, vkEndCommandBuffer, 1)
INTERCEPT(fallible, vkQueueSubmit, 4)
INTERCEPT(fallible, vkResetFences, 3)
INTERCEPT(waits, vkWaitForFences, 5)
