// An open device of a plugin.
#pragma once
#include "backends/device.hpp"
#include "backends/plugin/catalog.hpp"

#include <array>
#include <atomic>
#include <map>
#include <mutex>

namespace dlf::plugin {

// Throws in the child of a process that had started a plugin's driver.
void require_not_forked();

// Bytes of a plugin's memory, as its slots take them.
struct Range {
  // `bytes` from the one that holds `bit`, which counts from the place's base.
  static Range of(const Place &place, int64_t bit, int64_t bytes);

  void *data;
  uint64_t offset, bytes;
};

class Context final : public Device, public std::enable_shared_from_this<Context> {
public:
  // The plugin's device at an index, or the application's own.
  Context(const Plugin &plugin, int32_t index);
  Context(const Plugin &plugin, void *native);
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;
  ~Context() override { free_spare_slots(); }

  static Context &of(Device *device) { return static_cast<Context &>(*device); }

  const dlf_plugin &table() const { return table_; }
  DLDevice label() const { return {static_cast<DLDeviceType>(table_.device_type), ordinal_}; }
  Memory memory() const;
  bool lost() const { return lost_; }
  // Whether the application has opened or adopted it, and not just passed in a pointer on its device.
  bool claimed() const { return claimed_; }
  void claim() { claimed_ = true; }
  // Throws if the handle cannot be one of its streams.
  Stream stream(void *handle);

  // The bytes from `data` to the end of the allocation of ours that it names, if any does.
  std::optional<int64_t> allocated_from(uintptr_t data);
  void check(const Range &range);

  // Each moves `rows` ranges, which start `pitch` apart on the device and are adjacent on the host.
  void read(const Range &range, std::byte *host, int64_t rows = 1, int64_t pitch = 0);
  void write(const Range &range, const std::byte *host, int64_t rows = 1, int64_t pitch = 0);

  std::shared_ptr<Device> shared() override { return shared_from_this(); }
  bool needs_calling_thread() const override { return table_.flags & DLF_PLUGIN_CALLING_THREAD; }
  // Flat jobs between its memory and the host's. Within its memory, flat ones and those that the plugin accepts.
  Acceptance accepts(const Job &job) const override;
  // The slot is on the device if the plugin can pack or unpack that side, and that is of use. Otherwise it is a mirror.
  Detached detach(Job &job, Side side) const override;
  bool may_map(const Job &job, Side side) const override;
  // A job that the plugin copies by itself does not count: only it can tell.
  bool may_alias(const Job &job) override;
  std::string describe(const Job &job) const override;
  std::unique_ptr<Block> allocate(Memory memory, int64_t bits, std::optional<Stream> maker) override;
  std::unique_ptr<Block> take_slot(Memory memory, int64_t bytes) override;
  void trim() override { free_spare_slots(); }
  bool with_mapping(const Job &job, Side side, FunctionRef<void(const Job &)> use) override;
  void with_queue(void *stream, FunctionRef<void(Queue &)> use) override;
  void *public_stream() override { return default_stream_; }

private:
  class PluginBlock;
  class PluginFence;
  class PluginQueue;
  class PluginSlot;
  struct Close {
    const Plugin *plugin;
    void operator()(dlf_plugin_device *device) const;
  };

  bool owns(const Place &place) const { return on_plugin(place.memory) && place.owner == this; }
  // Whether the slots `copy` and `run_job` take the job.
  bool copies(const Job &job) const;
  bool runs(const Job &job) const;
  // Whether it can take the job in two hops, through a slot of its own.
  bool relays(const Job &job) const;
  void *allocate_bytes(int64_t bytes);
  void free_spare_slots();
  void start(FunctionRef<dlf_error *(int32_t devices, dlf_plugin_device **, dlf_plugin_device_info *)> open);
  template <class Slot, class... Args> void call(Slot slot, Args... arguments);
  template <class Slot, class RowsSlot, class Byte>
  void move(Slot slot, RowsSlot rows_slot, const Range &range, Byte *host, int64_t rows, int64_t pitch);

  const dlf_plugin &table_;
  std::unique_ptr<dlf_plugin_device, Close> device_;
  void *default_stream_ = nullptr;
  std::atomic<bool> lost_, claimed_;
  mutable std::mutex turns_; // for a plugin that is not thread-safe
  std::mutex allocations_mutex_;
  std::map<uintptr_t, int64_t> allocations_;
  std::array<std::atomic<void *>, 8> spare_slots_{}; // each is NULL, or an idle allocation of slot_bytes
};

} // namespace dlf::plugin
