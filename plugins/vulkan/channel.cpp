#include "vulkan/channel.hpp"

#include <cstring>
#include <utility>
#include <vector>

namespace dlf::plugins::vulkan {
namespace {

// The limits of one submission, large enough to hide its cost. Neither has been tuned on a GPU.
constexpr uint64_t staging_bytes = 2 << 20, max_regions = 16 << 10;
static_assert(staging_bytes >= most_table_bytes);

void record_full_barrier(VkCommandBuffer commands) {
  const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                .srcAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                .dstAccessMask = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT |
                                                 VK_ACCESS_HOST_READ_BIT | VK_ACCESS_HOST_WRITE_BIT};
  vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                       VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, nullptr, 0,
                       nullptr);
}

std::vector<VkBufferCopy> regions_of(const Rows &rows, bool to_staging) {
  std::vector<VkBufferCopy> regions(rows.count);
  for (uint64_t row = 0; row < rows.count; row++) {
    const uint64_t original = rows.start(row), staged = row * rows.bytes;
    regions[row] = {to_staging ? original : staged, to_staging ? staged : original, rows.bytes};
  }
  return regions;
}

} // namespace

Channel::Submission::Submission(Gpu &gpu)
    : gpu_(gpu),
      pool_(create<vkDestroyCommandPool>(vkCreateCommandPool, "vkCreateCommandPool", gpu.device(),
                                         VkCommandPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                                                 .flags = VK_COMMAND_POOL_CREATE_TRANSIENT_BIT,
                                                                 .queueFamilyIndex = gpu.native().queue_family})),
      fence_(create<vkDestroyFence>(vkCreateFence, "vkCreateFence", gpu.device(),
                                    VkFenceCreateInfo{.sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO})) {
  const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                         .commandPool = pool_.get(),
                                         .level = VK_COMMAND_BUFFER_LEVEL_PRIMARY,
                                         .commandBufferCount = 1};
  require(vkAllocateCommandBuffers(gpu.device(), &info, &commands_), "vkAllocateCommandBuffers");
}

Channel::Submission::~Submission() {
  if (VkFence fence = fence_.get(); running_)
    vkWaitForFences(gpu_.device(), 1, &fence, VK_TRUE, UINT64_MAX);
}

const Buffer &Channel::Submission::staging() {
  if (!staging_.handle)
    staging_ = gpu_.allocate_staging(staging_bytes);
  return staging_;
}

VkDescriptorSet Channel::Submission::descriptors(VkDescriptorSetLayout layout) {
  if (descriptors_)
    return descriptors_;
  const VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, Kernel::bindings};
  descriptor_pool_ =
      create<vkDestroyDescriptorPool>(vkCreateDescriptorPool, "vkCreateDescriptorPool", gpu_.device(),
                                      VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                                 .maxSets = 1,
                                                                 .poolSizeCount = 1,
                                                                 .pPoolSizes = &size});
  const VkDescriptorSetAllocateInfo info{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                         .descriptorPool = descriptor_pool_.get(),
                                         .descriptorSetCount = 1,
                                         .pSetLayouts = &layout};
  require(vkAllocateDescriptorSets(gpu_.device(), &info, &descriptors_), "vkAllocateDescriptorSets");
  return descriptors_;
}

void Channel::Submission::begin() {
  require(vkResetCommandPool(gpu_.device(), pool_.get(), 0), "vkResetCommandPool");
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  require(vkBeginCommandBuffer(commands_, &info), "vkBeginCommandBuffer");
  record_full_barrier(commands_);
}

void Channel::Submission::end_and_submit() {
  require(vkEndCommandBuffer(commands_), "vkEndCommandBuffer");
  gpu_.submit(commands_, fence_.get());
  running_ = true;
}

void Channel::Submission::submit(VkBuffer dst, VkBuffer src, std::span<const VkBufferCopy> regions) {
  begin();
  if (!regions.empty()) {
    vkCmdCopyBuffer(commands_, src, dst, regions.size(), regions.data());
    record_full_barrier(commands_);
  }
  end_and_submit();
}

void Channel::Submission::submit(const Kernel::Pipeline &pipeline, const dlf_plugin_job &job, const Launch &launch) {
  const VkDescriptorBufferInfo source{static_cast<VkBuffer>(job.src), launch.src.offset, launch.src.bytes};
  // A launch without a table still needs some buffer in its place.
  VkDescriptorBufferInfo buffers[Kernel::bindings] = {
      {static_cast<VkBuffer>(job.dst), launch.dst.offset, launch.dst.bytes}, source, source};
  if (const size_t bytes = std::span(launch.table).size_bytes()) {
    std::memcpy(staging().host, launch.table.data(), bytes);
    buffers[2] = {staging().handle.get(), 0, bytes};
  }
  VkDescriptorSet set = descriptors(pipeline.set_layout);
  const VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                   .dstSet = set,
                                   .descriptorCount = Kernel::bindings,
                                   .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                   .pBufferInfo = buffers};
  vkUpdateDescriptorSets(gpu_.device(), 1, &write, 0, nullptr);

  begin();
  vkCmdBindPipeline(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
  vkCmdBindDescriptorSets(commands_, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &set, 0, nullptr);
  vkCmdPushConstants(commands_, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(Parameters),
                     &launch.parameters);
  vkCmdDispatch(commands_, launch.groups, 1, 1);
  record_full_barrier(commands_);
  end_and_submit();
}

void Channel::Submission::wait() {
  if (!running_)
    return;
  VkFence fence = fence_.get();
  require(vkWaitForFences(gpu_.device(), 1, &fence, VK_TRUE, UINT64_MAX), "vkWaitForFences");
  running_ = false;
  require(vkResetFences(gpu_.device(), 1, &fence), "vkResetFences");
}

void Channel::read(VkBuffer buffer, const Rows &rows, std::byte *host) {
  Submission *next = &submissions_[0], *last = &submissions_[1];
  std::span<std::byte> awaited;
  const auto collect = [&] {
    last->wait();
    if (!awaited.empty())
      std::memcpy(awaited.data(), last->staging().host, awaited.size());
  };
  for_each_piece(rows, staging_bytes, max_regions, [&](const Rows &piece, uint64_t at) {
    next->submit(next->staging().handle.get(), buffer, regions_of(piece, true));
    collect();
    awaited = {host + at, piece.total()};
    std::swap(next, last);
  });
  collect();
}

void Channel::write(VkBuffer buffer, const Rows &rows, const std::byte *host) {
  Submission *next = &submissions_[0], *last = &submissions_[1];
  for_each_piece(rows, staging_bytes, max_regions, [&](const Rows &piece, uint64_t at) {
    next->wait();
    std::memcpy(next->staging().host, host + at, piece.total());
    next->submit(buffer, next->staging().handle.get(), regions_of(piece, false));
    std::swap(next, last);
  });
  next->wait();
  last->wait();
}

void Channel::copy(VkBuffer dst, VkBuffer src, const VkBufferCopy &region) {
  submissions_[0].submit(dst, src, {&region, 1});
  submissions_[0].wait();
}

void Channel::run(Kernel &kernel, const KernelLimits &limits, const dlf_plugin_job &job) {
  Submission *next = &submissions_[0], *last = &submissions_[1];
  for_each_launch(Nest(job), limits, [&](const Launch &launch) {
    next->wait();
    next->submit(kernel.pipeline_for(launch.variant), job, launch);
    std::swap(next, last);
  });
  next->wait();
  last->wait();
}

void Channel::synchronize() {
  submissions_[0].submit(VK_NULL_HANDLE, VK_NULL_HANDLE, {});
  submissions_[0].wait();
}

} // namespace dlf::plugins::vulkan
