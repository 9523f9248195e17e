// Verilog simulators, from a VPI module that one has loaded. `data` is the vpiHandle of a memory of the design.
#include "table.hpp"
#include "vpi/memory.hpp"

#include <optional>
#include <thread>
#include <unordered_map>

namespace dlf::plugins::vpi {
namespace {

// It bounds the working memory of a job.
constexpr uint64_t piece_bytes = 64 << 10;

// A design's memories are fixed when it is compiled, so what `allocate` gives is a plain buffer beside the design.
class Device : public Identity {
public:
  static int32_t count() {
    require_simulator();
    return 1;
  }

  explicit Device(int32_t /*position*/) { description = "the memories of the simulated design"; }

  void *allocate(uint64_t bytes) {
    auto buffer = std::make_unique_for_overwrite<std::byte[]>(bytes);
    void *data = buffer.get();
    buffers_.emplace(data, std::move(buffer));
    return data;
  }

  void release(void *data) { buffers_.erase(data); }

  void check(void *data, uint64_t offset, uint64_t bytes) const {
    require_within(offset, bytes, memory_of(data).size());
  }

  void read(void *data, const Rows &rows, std::byte *host) const {
    const Storage storage = storage_of(data);
    for (uint64_t row = 0; row < rows.count; row++)
      storage.read(rows.start(row), rows.bytes, host + row * rows.bytes);
  }

  void write(void *data, const Rows &rows, const std::byte *host) const {
    const Storage storage = storage_of(data);
    for (uint64_t row = 0; row < rows.count; row++)
      storage.write(rows.start(row), rows.bytes, host + row * rows.bytes);
  }

  // Jobs are not for speed here. Without them the library would read the gaps of a tensor too, and those may be
  // unknown. A simulator may give several handles for one memory.
  bool accepts(const dlf_plugin_job &job) const {
    return is_ours(job.dst) || is_ours(job.src) || job.dst == job.src ||
           memory_of(job.dst).name() != memory_of(job.src).name();
  }

  void run(void * /*stream*/, const dlf_plugin_job &job) const {
    const Storage dst = storage_of(job.dst), src = storage_of(job.src);
    const Nest nest(job);
    const uint64_t run_bytes = nest.loops[0].extent;
    std::vector<std::byte> piece(std::min(run_bytes, piece_bytes));
    nest.for_each_step(1, [&](Offsets at) {
      for (uint64_t done = 0; done < run_bytes; done += piece.size()) {
        const uint64_t bytes = std::min<uint64_t>(piece.size(), run_bytes - done);
        src.read(at.src + done, bytes, piece.data());
        dst.write(at.dst + done, bytes, piece.data());
      }
    });
  }

private:
  // A memory of the design, or else a buffer of ours.
  struct Storage {
    void read(uint64_t offset, uint64_t bytes, std::byte *host) const {
      memory ? memory->read(offset, bytes, host) : read_mapped(buffer, {offset, bytes}, host);
    }
    void write(uint64_t offset, uint64_t bytes, const std::byte *host) const {
      memory ? memory->write(offset, bytes, host) : write_mapped(buffer, {offset, bytes}, host);
    }

    std::optional<Memory> memory;
    std::byte *buffer;
  };

  // NULL stands for one that has yet to be allocated.
  bool is_ours(void *data) const { return !data || buffers_.contains(data); }

  Memory memory_of(void *data) const {
    if (std::this_thread::get_id() != thread_)
      throw Failure(DLF_ERROR_UNSUPPORTED, "a simulator may be called only on its own thread, which opened the device");
    return Memory(data);
  }

  Storage storage_of(void *data) const {
    return is_ours(data) ? Storage{std::nullopt, static_cast<std::byte *>(data)} : Storage{memory_of(data), nullptr};
  }

  std::thread::id thread_ = std::this_thread::get_id();
  std::unordered_map<void *, std::unique_ptr<std::byte[]>> buffers_;
};

constexpr dlf_plugin table = table_of<Device>("vpi", kDLVPI, DLF_PLUGIN_CALLING_THREAD);

} // namespace
} // namespace dlf::plugins::vpi

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  return &dlf::plugins::vpi::table;
}
