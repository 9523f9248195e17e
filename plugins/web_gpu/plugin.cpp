// WebGPU, through wgpu-native. `data` is a WGPUBuffer and `native` a WGPUDevice. All work is on its one queue.
// The table does not claim to be thread-safe, so the library lets one thread at a time use a device.
#include "table.hpp"
#include "web_gpu/gpu.hpp"
#include "web_gpu/kernel.hpp"
#include "web_gpu/uploader.hpp"

#include <utility>
#include <vector>

namespace dlf::plugins::web_gpu {
namespace {

// Reading a gap of this size takes less time than a command for the row after it. Not tuned on a GPU.
constexpr uint64_t small_gap_bytes = 1024;
// The rows of one submission, where each takes a command.
constexpr uint64_t piece_rows = 4 << 10;
// A row grows by less than a word at each end.
constexpr uint64_t staging_bytes = piece_bytes + 2 * word_bytes * piece_rows;

// The words that hold some rows, and where a download puts them in a staging buffer.
struct Words {
  Words() = default;

  // `with_gaps` reads everything from the first row to the last in one region.
  Words(const Rows &all, bool with_gaps) : rows(all) {
    const Rows runs = with_gaps ? Rows{all.offset, (all.count - 1) * all.pitch + all.bytes} : all;
    for (uint64_t run = 0; run < runs.count; run++) {
      const uint64_t begin = round_down(runs.start(run)), end = round_up(runs.start(run) + runs.bytes);
      regions.push_back({bytes, begin, end - begin});
      bytes += end - begin;
    }
  }

  // Copies the rows out of the staging buffer, and returns their end on the host.
  std::byte *extract(const std::byte *staged, std::byte *host) const {
    for (uint64_t row = 0; row < rows.count; row++) {
      const Region &region = regions[regions.size() == 1 ? 0 : row];
      host = std::copy_n(staged + region.to + (rows.start(row) - region.from), rows.bytes, host);
    }
    return host;
  }

  Rows rows{};
  std::vector<Region> regions;
  uint64_t bytes = 0; // of all regions
};

struct Staging {
  Buffer buffer;
  WGPUSubmissionIndex last_use = 0;
};

// A staging buffer, while the host has it.
class Mapping {
public:
  Mapping(Gpu &gpu, Staging &staging, uint64_t size)
      : bytes(gpu.map(staging.buffer.get(), size, staging.last_use)), unmap_(staging.buffer.get()) {}

  const std::byte *const bytes;

private:
  Owned<WGPUBuffer, wgpuBufferUnmap> unmap_;
};

WGPUBuffer buffer(void *data) { return static_cast<WGPUBuffer>(data); }

class Device : public Identity {
public:
  static int32_t count() { return Gpu::count(); }
  explicit Device(int32_t position) : gpu_(position) { identify(position); }
  // wgpu-native cannot tell which adapter a device has.
  explicit Device(void *borrowed) : gpu_(static_cast<WGPUDevice>(borrowed)) { identify(0); }

  void *allocate(uint64_t bytes) {
    return gpu_
        .allocate(bytes, WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst | WGPUBufferUsage_Storage |
                             WGPUBufferUsage_Uniform | WGPUBufferUsage_Vertex | WGPUBufferUsage_Index)
        .release();
  }

  // The runtime keeps the buffer until the work that is queued on it has run.
  void release(void *data) { wgpuBufferRelease(buffer(data)); }

  void check(void *data, uint64_t offset, uint64_t bytes) {
    const uint64_t size = wgpuBufferGetSize(buffer(data));
    require_within(offset, bytes, size);
    if (offset + bytes > round_down(size))
      throw Failure(DLF_ERROR_UNSUPPORTED, "WebGPU cannot reach the end of a buffer of " + std::to_string(size) +
                                               " bytes; make its size a multiple of 4");
    gpu_.require_own(buffer(data));
  }

  void read(void *data, const Rows &rows, std::byte *host) {
    draining([&] {
      Staging *next = &downloads_[0], *last = &downloads_[1];
      Words awaited;
      const auto collect = [&] {
        if (awaited.bytes > 0)
          host = awaited.extract(Mapping(gpu_, *last, awaited.bytes).bytes, host);
      };
      const bool with_gaps = rows.count > 1 && rows.pitch - rows.bytes <= small_gap_bytes;
      const uint64_t max_rows = with_gaps ? std::max<uint64_t>(piece_bytes / rows.pitch, 1) : piece_rows;
      for_each_piece(rows, piece_bytes, max_rows, [&](const Rows &piece, uint64_t) {
        Words words(piece, with_gaps);
        download(*next, data, words);
        collect();
        awaited = std::move(words);
        std::swap(next, last);
      });
      collect();
    });
  }

  void write(void *data, const Rows &rows, const std::byte *host) {
    draining([&] {
      // The runtime stages each piece until it has run, so only two are kept in flight.
      uploader_.write(buffer(data), rows, host, [&](WGPUSubmissionIndex submission) {
        if (const WGPUSubmissionIndex earlier = std::exchange(unfinished_, submission))
          gpu_.wait(earlier);
      });
    });
  }

  void copy(void * /*stream*/, void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    // WebGPU copies neither within one buffer nor parts of words, but a shader can.
    if ((dst == src || (to | from | bytes) % word_bytes != 0) && Kernel::can_bind(buffer(dst)) &&
        Kernel::can_bind(buffer(src)))
      return copy_by_shader(dst, to, src, from, bytes);
    if (dst == src || to % word_bytes != from % word_bytes)
      return copy_through_host(dst, to, src, from, bytes);
    const uint64_t head = std::min(bytes, round_up(to) - to), body = round_down(bytes - head);
    copy_through_host(dst, to, src, from, head);
    if (const Region region{to + head, from + head, body}; body > 0)
      gpu_.wait(gpu_.copy(buffer(dst), buffer(src), {&region, 1}));
    copy_through_host(dst, to + head + body, src, from + head + body, bytes - head - body);
  }

  // A shader cannot read through one binding the buffer that it writes through another.
  bool accepts(const dlf_plugin_job &job) const {
    return Kernel::can_bind(buffer(job.dst)) && Kernel::can_bind(buffer(job.src)) && (!job.dst || job.dst != job.src);
  }

  void run(void * /*stream*/, const dlf_plugin_job &job) {
    draining([&] { kernel_.run(job, [&](WGPUSubmissionIndex submission) { unfinished_ = submission; }); });
  }

private:
  void identify(int32_t position) {
    index = position;
    description = gpu_.name();
    native = gpu_.device();
  }

  // Leaves no work in flight, even if `work` throws.
  template <class Work> void draining(Work work) {
    const auto drain = [](Device *self) {
      if (const WGPUSubmissionIndex submission = std::exchange(self->unfinished_, 0))
        self->gpu_.wait(submission);
    };
    const std::unique_ptr<Device, decltype(drain)> at_end(this);
    work();
  }

  void download(Staging &staging, void *data, const Words &words) {
    if (!staging.buffer)
      staging.buffer = gpu_.allocate(staging_bytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    unfinished_ = staging.last_use = gpu_.copy(staging.buffer.get(), buffer(data), words.regions);
  }

  void copy_by_shader(void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    if (dst != src) {
      const dlf_plugin_axis axis{static_cast<int64_t>(bytes), 1, 1};
      return run(nullptr, {sizeof(dlf_plugin_job), 0, 1, 1, &axis, dst, to, src, from});
    }
    if (!relay_)
      relay_ = gpu_.allocate(piece_bytes, WGPUBufferUsage_Storage);
    for (uint64_t done = 0; done < bytes; done += piece_bytes) {
      const uint64_t part = std::min(piece_bytes, bytes - done);
      copy_by_shader(relay_.get(), 0, src, from + done, part);
      copy_by_shader(dst, to + done, relay_.get(), 0, part);
    }
  }

  void copy_through_host(void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    std::vector<std::byte> host(std::min(bytes, piece_bytes));
    for (uint64_t done = 0; done < bytes; done += host.size()) {
      const uint64_t part = std::min<uint64_t>(host.size(), bytes - done);
      read(src, {from + done, part}, host.data());
      write(dst, {to + done, part}, host.data());
    }
  }

  Gpu gpu_;
  Uploader uploader_{gpu_};
  Kernel kernel_{gpu_};
  Buffer relay_;         // for a copy within one buffer
  Staging downloads_[2]; // the host empties one while the device fills the other
  WGPUSubmissionIndex unfinished_ = 0;
};

constexpr dlf_plugin table = table_of<Device>("web_gpu", kDLWebGPU, 0);

} // namespace
} // namespace dlf::plugins::web_gpu

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  return &dlf::plugins::web_gpu::table;
}
