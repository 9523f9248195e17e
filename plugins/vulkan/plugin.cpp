// Vulkan 1.1 and later. `data` is a VkBuffer, `native` a dlf_vulkan_device, and the one stream its VkQueue.
#include "table.hpp"
#include "vulkan/channel.hpp"

#include <unordered_map>
#include <vector>

namespace dlf::plugins::vulkan {
namespace {

VkBuffer buffer(void *data) { return static_cast<VkBuffer>(data); }

class Device : public Identity {
public:
  static int32_t count() { return Gpu::count(); }
  explicit Device(int32_t position) : gpu_(position) {
    identify();
    gpu_.native().user = this;
    gpu_.native().is_storage_buffer = [](void *self, void *data) -> int32_t {
      return static_cast<Device *>(self)->is_ours(data);
    };
  }
  explicit Device(void *borrowed) : gpu_(*static_cast<const dlf_vulkan_device *>(borrowed)) { identify(); }

  void *allocate(uint64_t bytes) {
    Buffer made = gpu_.allocate(bytes);
    void *data = made.handle.get();
    const std::scoped_lock lock(mutex_);
    buffers_.emplace(data, std::move(made));
    return data;
  }

  void release(void *data) {
    std::unique_lock lock(mutex_);
    const auto freed = buffers_.extract(data);
    lock.unlock();
    // The application's work on it may still be queued, even if there is no memory for a submission of ours.
    try {
      synchronize(nullptr);
    } catch (...) {
      gpu_.wait_idle();
    }
  }

  // Vulkan tells no buffer's size, only that of the memory behind it, which may be rounded up.
  void check(void *data, uint64_t offset, uint64_t bytes) {
    VkMemoryRequirements needs{};
    vkGetBufferMemoryRequirements(gpu_.device(), buffer(data), &needs);
    require_within(offset, bytes, needs.size);
  }

  void read(void *data, const Rows &rows, std::byte *host) {
    if (const std::byte *mapped = mapping_of(data))
      read_mapped(mapped, rows, host);
    else
      with_channel([&](Channel &channel) { channel.read(buffer(data), rows, host); });
  }

  void write(void *data, const Rows &rows, const std::byte *host) {
    if (std::byte *mapped = mapping_of(data))
      write_mapped(mapped, rows, host);
    else
      with_channel([&](Channel &channel) { channel.write(buffer(data), rows, host); });
  }

  void *map(void *data, uint64_t offset, uint64_t /*bytes*/, bool /*writable*/) {
    std::byte *mapped = mapping_of(data);
    return mapped ? mapped + offset : nullptr;
  }

  // The memory is coherent, so the next submission sees the changes.
  void unmap(void * /*data*/, void * /*host*/) {}

  void copy(void *queue, void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    require_own(queue);
    with_channel([&](Channel &channel) { channel.copy(buffer(dst), buffer(src), {from, to, bytes}); });
  }

  // Each buffer of ours has memory of its own, but Vulkan does not tell whether two of the application's share theirs.
  bool accepts(const dlf_plugin_job &job) {
    const dlf_vulkan_device &about = gpu_.native();
    const auto can_bind = [&](void *data) {
      return is_ours(data) || (about.is_storage_buffer && about.is_storage_buffer(about.user, data));
    };
    return runs_shaders_ && can_bind(job.dst) && can_bind(job.src) &&
           (job.dst == job.src || is_ours(job.dst) || is_ours(job.src));
  }

  void run(void *queue, const dlf_plugin_job &job) {
    require_own(queue == DLF_STREAM_NONE ? nullptr : queue);
    const KernelLimits limits{gpu_.limits().maxStorageBufferRange, gpu_.limits().maxComputeWorkGroupCount[0], true};
    with_channel([&](Channel &channel) { channel.run(kernel_, limits, job); });
  }

  void synchronize(void *queue) {
    require_own(queue);
    with_channel([](Channel &channel) { channel.synchronize(); });
  }

private:
  void identify() {
    index = gpu_.index();
    description = gpu_.name() + (Kernel::is_built() ? "" : " (no shaders: the plugin was built without glslang)");
    runs_shaders_ = Kernel::is_built() && gpu_.computes();
    native = &gpu_.native();
    stream = gpu_.native().queue;
  }

  void require_own(void *queue) const {
    if (queue && queue != stream)
      throw Failure(DLF_ERROR_UNSUPPORTED, "the only stream is the context's own VkQueue; pass that, or NULL");
  }

  // NULL stands for one that has yet to be allocated.
  bool is_ours(void *data) {
    const std::scoped_lock lock(mutex_);
    return !data || buffers_.contains(data);
  }

  // NULL for the application's buffers, whose memory we do not know.
  std::byte *mapping_of(void *data) {
    const std::scoped_lock lock(mutex_);
    const auto found = buffers_.find(data);
    return found == buffers_.end() ? nullptr : found->second.host;
  }

  template <class Use> void with_channel(Use use) {
    std::unique_ptr<Channel> channel;
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      channel = std::move(idle_.back());
      idle_.pop_back();
    }
    if (!channel)
      channel = std::make_unique<Channel>(gpu_);
    use(*channel);
    if (const std::scoped_lock lock(mutex_); idle_.size() < max_idle_channels)
      idle_.push_back(std::move(channel));
  }

  static constexpr size_t max_idle_channels = 8;

  Gpu gpu_;
  Kernel kernel_{gpu_.device()};
  bool runs_shaders_ = false;
  std::mutex mutex_;
  std::unordered_map<void *, Buffer> buffers_;
  std::vector<std::unique_ptr<Channel>> idle_;
};

constexpr dlf_plugin table = table_of<Device>("vulkan", kDLVulkan, DLF_PLUGIN_THREAD_SAFE);

} // namespace
} // namespace dlf::plugins::vulkan

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  return &dlf::plugins::vulkan::table;
}
