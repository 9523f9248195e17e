#include "backends/plugin/context.hpp"

#include "backends/plugin/runs.hpp"
#include "backends/plugin/strided_job.hpp"
#include "core/cleanup.hpp"
#include "core/error.hpp"

#include <pthread.h>

namespace dlf::plugin {
namespace {

// What plugin.h promises for one read or write.
constexpr uint64_t most_bytes_moved = 64 << 20;

std::atomic<bool> started, is_forked;

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { is_forked = started.load(); });
}

void throw_if(dlf_error *result, std::string_view name) {
  if (const std::unique_ptr<dlf_error, decltype(&dlf_error_release)> error{result, dlf_error_release})
    throw Error(static_cast<Code>(dlf_error_code(result)), text("{}: {}", name, dlf_error_message(result)),
                dlf_error_native_code(result));
}

} // namespace

void require_not_forked() {
  if (is_forked)
    fail(Code::unavailable,
         "plugins cannot be used in a process that was forked after one had started; spawn it instead");
}

Range Range::of(const Place &place, int64_t bit, int64_t bytes) {
  const int64_t offset = bit >> 3;
  // Only a pointer can have bytes before it.
  return {reinterpret_cast<void *>(place.base + std::min<int64_t>(offset, 0)),
          static_cast<uint64_t>(std::max<int64_t>(offset, 0)), static_cast<uint64_t>(bytes)};
}

template <class Slot, class... Args> void Context::call(Slot slot, Args... arguments) {
  std::unique_lock turn(turns_, std::defer_lock);
  constexpr bool gives_back = std::is_void_v<decltype(slot(device_.get(), arguments...))>;
  if (gives_back && is_forked)
    return;
  require_not_forked();
  if (!(table_.flags & DLF_PLUGIN_THREAD_SAFE))
    turn.lock();
  if constexpr (gives_back) {
    slot(device_.get(), arguments...);
  } else {
    if (lost_)
      fail(Code::device_lost, "{} has been lost; release what is made from it, and open it again", info_.name);
    dlf_error *result = slot(device_.get(), arguments...);
    if (dlf_error_code(result) == DLF_ERROR_DEVICE_LOST)
      lost_ = true;
    throw_if(result, info_.name);
  }
}

class Context::PluginBlock final : public Block {
public:
  PluginBlock(Context &context, int64_t bytes) : context_(context.shared_from_this()) {
    // The entry comes first, so that nothing can fail once the memory is there.
    auto entry = std::map<uintptr_t, int64_t>{{0, bytes}}.extract(0);
    place = {&context, reinterpret_cast<uintptr_t>(context.allocate_bytes(bytes)), 0, context.memory()};
    entry.key() = place.base;
    const std::scoped_lock lock(context.allocations_mutex_);
    context.allocations_.insert(std::move(entry));
  }

  ~PluginBlock() override {
    if (is_forked)
      return;
    {
      const std::scoped_lock lock(context_->allocations_mutex_);
      context_->allocations_.erase(place.base);
    }
    context_->call(context_->table_.free, reinterpret_cast<void *>(place.base));
  }

private:
  std::shared_ptr<Context> context_;
};

// Slots are kept from one transfer to the next, since a driver may take milliseconds to allocate and to free.
class Context::PluginSlot final : public Block {
public:
  explicit PluginSlot(Context &context) : context_(context.shared_from_this()) {
    void *data = nullptr;
    for (size_t i = 0; i < context.spare_slots_.size() && !data; i++)
      data = context.spare_slots_[i].exchange(nullptr);
    place = {&context, reinterpret_cast<uintptr_t>(data ? data : context.allocate_bytes(slot_bytes)), 0,
             context.memory()};
  }

  ~PluginSlot() override {
    void *data = reinterpret_cast<void *>(place.base);
    for (std::atomic<void *> &spare : context_->spare_slots_)
      if (void *none = nullptr; spare.compare_exchange_strong(none, data))
        return;
    context_->call(context_->table_.free, data);
  }

private:
  std::shared_ptr<Context> context_;
};

class Context::PluginFence final : public Fence {
public:
  PluginFence(Context &context, void *stream) : context_(context.shared_from_this()) {
    context.call(context.table_.record, stream, &event_);
  }
  ~PluginFence() override { context_->call(context_->table_.release_event, event_); }

  bool wait(int64_t timeout_ns) override {
    const auto passed = [&] {
      int32_t finished = 0;
      context_->call(context_->table_.wait, event_, timeout_ns < 0, &finished);
      return finished != 0 || timeout_ns < 0;
    };
    return poll(timeout_ns, passed);
  }

  void order(const Stream &stream) override { context_->call(context_->table_.order, event_, stream.handle); }

private:
  std::shared_ptr<Context> context_;
  dlf_plugin_event *event_ = nullptr;
};

class Context::PluginQueue final : public Queue {
public:
  PluginQueue(Context &context, void *stream) : context_(context), stream_(stream) {}

  void run(std::span<const Job> jobs) override {
    for (const Job &job : jobs) {
      if (on_host(job.dst.memory))
        read_runs(context_, job);
      else if (on_host(job.src.memory))
        write_runs(context_, job);
      else if (context_.copies(job))
        copy(job);
      else
        run_job(job, stream_);
    }
  }

  // The next hop may be a read, which waits for no stream. Nor should the application's streams hold up a chunk.
  void run_chunk(std::span<const Job> jobs, bool /*bypass_cache*/) override {
    for (const Job &job : jobs)
      context_.runs(job) ? run_job(job, DLF_STREAM_NONE) : run({&job, 1});
    if (has_queued_)
      wait();
  }

  bool has_queued() const override { return has_queued_; }
  bool is_idle() override { return !context_.table_.synchronize; }
  void wait() override {
    if (context_.table_.synchronize)
      context_.call(context_.table_.synchronize, stream_);
    has_queued_ = false;
  }
  std::unique_ptr<Fence> fence() override {
    return context_.table_.record ? std::make_unique<PluginFence>(context_, stream_) : nullptr;
  }

private:
  void copy(const Job &job) {
    const Range dst = Range::of(job.dst, job.dst.offset_bits, job.flat_bytes());
    const Range src = Range::of(job.src, job.src.offset_bits, job.flat_bytes());
    context_.call(context_.table_.copy, stream_, dst.data, dst.offset, src.data, src.offset, dst.bytes);
    has_queued_ = true;
  }

  void run_job(const Job &job, void *stream) {
    StridedJob(job).for_each_part([&](const dlf_plugin_job &part) {
      context_.call(context_.table_.run_job, stream, &part);
      has_queued_ |= stream != DLF_STREAM_NONE;
    });
  }

  Context &context_;
  void *stream_;
  bool has_queued_ = false;
};

void Context::Close::operator()(dlf_plugin_device *device) const {
  if (is_forked)
    return;
  const std::scoped_lock lock(*plugin->opening);
  plugin->table.close(device);
}

Context::Context(const Plugin &plugin, int32_t index)
    : Device(Kind::plugin), table_(plugin.table), device_(nullptr, Close{&plugin}) {
  start([&](int32_t devices, dlf_plugin_device **device, dlf_plugin_device_info *info) {
    if (index >= devices)
      fail(Code::unavailable, "there is no {}:{}: its plugin sees {} device{}", table_.name, index, devices,
           devices == 1 ? "" : "s");
    info->index = index;
    return table_.open(index, device, info);
  });
}

Context::Context(const Plugin &plugin, void *native)
    : Device(Kind::plugin), table_(plugin.table), device_(nullptr, Close{&plugin}) {
  if (!table_.adopt)
    fail(Code::unsupported, "the plugin {} cannot adopt a context; open one instead", table_.name);
  start([&](int32_t, dlf_plugin_device **device, dlf_plugin_device_info *info) {
    return table_.adopt(native, device, info);
  });
}

void Context::start(FunctionRef<dlf_error *(int32_t devices, dlf_plugin_device **, dlf_plugin_device_info *)> open) {
  require_not_forked();
  started = true;
  const std::scoped_lock lock(*device_.get_deleter().plugin->opening);
  int32_t devices = 0;
  throw_if(table_.count_devices(&devices), table_.name);
  dlf_plugin_device *device = nullptr;
  dlf_plugin_device_info info{sizeof info};
  throw_if(open(devices, &device, &info), table_.name);
  device_.reset(device);
  ordinal_ = info.index;
  default_stream_ = info.stream;
  info_ = {text("{}:{}", table_.name, ordinal_), info.description ? info.description : table_.name, info.native};
}

Memory Context::memory() const {
  return table_.flags & DLF_PLUGIN_HOST_MEMORY ? Memory::pageable
         : table_.flags & DLF_PLUGIN_POINTERS  ? Memory::plugin_pointer
                                               : Memory::plugin_handle;
}

Stream Context::stream(void *handle) {
  // DLPack has 1 for a default stream too. What 2 means is particular to CUDA.
  if (reinterpret_cast<uintptr_t>(handle) <= 1)
    return {this, nullptr};
  if (!table_.synchronize || is_default_stream(handle))
    fail(Code::unsupported, "the stream {} is to order {}, which has no {}; leave it out", handle, info_.name,
         table_.synchronize ? "per-thread stream" : "streams");
  return {this, handle == default_stream_ ? nullptr : handle};
}

std::optional<int64_t> Context::allocated_from(uintptr_t data) {
  require_not_forked();
  const std::scoped_lock lock(allocations_mutex_);
  const auto after = allocations_.upper_bound(data);
  if (after == allocations_.begin())
    return std::nullopt;
  const auto &[start, bytes] = *std::prev(after);
  const uint64_t inside = data - start;
  return inside < (memory() == Memory::plugin_handle ? 1U : static_cast<uint64_t>(bytes))
             ? std::optional<int64_t>(bytes - inside)
             : std::nullopt;
}

void Context::check(const Range &range) {
  if (table_.check)
    call(table_.check, range.data, range.offset, range.bytes);
}

template <class Slot, class RowsSlot, class Byte>
void Context::move(Slot slot, RowsSlot rows_slot, const Range &range, Byte *host, int64_t rows, int64_t pitch) {
  if (rows > 1 && rows_slot) {
    call(rows_slot, range.data, range.offset, range.bytes, pitch, rows, host);
    return;
  }
  for (int64_t row = 0; row < rows; row++)
    for (uint64_t done = 0; done < range.bytes; done += most_bytes_moved)
      call(slot, range.data, range.offset + row * pitch + done, std::min(most_bytes_moved, range.bytes - done),
           host + row * range.bytes + done);
}

void Context::read(const Range &range, std::byte *host, int64_t rows, int64_t pitch) {
  move(table_.read, table_.read_rows, range, host, rows, pitch);
}

void Context::write(const Range &range, const std::byte *host, int64_t rows, int64_t pitch) {
  move(table_.write, table_.write_rows, range, host, rows, pitch);
}

bool Context::with_mapping(const Job &job, Side side, FunctionRef<void(const Job &)> use) {
  const Place &place = place_of(job, side);
  const auto [begin, end] = extent_of(job, side);
  const Range range = Range::of(place, begin, ((end + 7) >> 3) - (begin >> 3));
  void *host = nullptr;
  call(table_.map, range.data, range.offset, range.bytes, side == &Axis::dst, &host);
  if (!host)
    return false;
  const auto use_mapped = [&] {
    Job mapped = job;
    place_of(mapped, side) = {&host_device(), reinterpret_cast<uintptr_t>(host), place.offset_bits - (begin >> 3) * 8};
    use(mapped);
  };
  const auto unmap = [&] { call(table_.unmap, range.data, host); };
  on_failure(use_mapped, unmap);
  unmap();
  return true;
}

void *Context::allocate_bytes(int64_t bytes) {
  void *data = nullptr;
  call(table_.allocate, bytes, &data);
  if (!data)
    fail(Code::internal, "{} allocated {} bytes at NULL", info_.name, bytes);
  return data;
}

std::unique_ptr<Block> Context::take_slot(Memory memory, int64_t bytes) {
  return bytes <= slot_bytes ? std::make_unique<PluginSlot>(*this) : allocate(memory, bytes * 8, std::nullopt);
}

void Context::free_spare_slots() {
  for (std::atomic<void *> &spare : spare_slots_)
    if (void *data = spare.exchange(nullptr))
      call(table_.free, data);
}

std::unique_ptr<Block> Context::allocate(Memory /*memory*/, int64_t bits, std::optional<Stream> /*maker*/) {
  auto block = std::make_unique<PluginBlock>(*this, (bits + 7) / 8);
  if (constexpr std::byte zero{}; bits % 8 != 0)
    write(Range::of(block->place, bits, 1), &zero);
  return block;
}

void Context::with_queue(void *stream, FunctionRef<void(Queue &)> use) {
  PluginQueue queue(*this, stream);
  use(queue);
}

} // namespace dlf::plugin
