// WebGPU, through wgpu-native. `data` is a WGPUBuffer and `native` a WGPUDevice. All work is on its one queue.
//
// WebGPU copies only whole words of 4 bytes, so part of a word is changed by reading it and writing it back. The table
// does not claim to be thread-safe, so no other thread's write can come between the two.
#include "table.hpp"
#include "web_gpu/gpu.hpp"

#include <cstring>
#include <utility>
#include <vector>

namespace dlf::plugins::web_gpu {
namespace {

// Small enough that the host and the device overlap within a chunk. Chosen on lavapipe, and not tuned on a GPU.
constexpr uint64_t piece_bytes = 2 << 20, piece_rows = 4 << 10;
// A row grows by less than a word at each end.
constexpr uint64_t staging_bytes = piece_bytes + 8 * piece_rows;
// Above this, two more submissions for a run's edges cost less than reading all of it. Not tuned on a GPU.
constexpr uint64_t most_bytes_reread = 256 << 10;

constexpr uint64_t round_down(uint64_t offset) { return offset / 4 * 4; }
constexpr uint64_t round_up(uint64_t offset) { return round_down(offset + 3); }

// The words that hold some rows, packed together in a staging buffer.
struct Words {
  Words() = default;

  explicit Words(const Rows &rows) : row_bytes(rows.bytes), row_starts(rows.count) {
    for (uint64_t row = 0; row < rows.count; row++) {
      const uint64_t begin = round_down(rows.start(row)), end = round_up(rows.start(row) + rows.bytes);
      if (regions.empty() || begin > regions.back().from + regions.back().bytes)
        regions.push_back({bytes, begin, 0});
      Region &last = regions.back();
      last.bytes = end - last.from;
      bytes = last.to + last.bytes;
      row_starts[row] = last.to + rows.start(row) - last.from;
    }
  }

  uint64_t bytes = 0, row_bytes = 0;
  std::vector<uint64_t> row_starts; // in the staging buffer
  std::vector<Region> regions;      // into the staging buffer
};

struct Stage {
  Buffer buffer;
  WGPUSubmissionIndex last_use = 0;
};

// A staging buffer, while the host has it.
class Mapping {
public:
  Mapping(Gpu &gpu, Stage &stage, uint64_t size)
      : bytes(gpu.map(stage.buffer.get(), size, stage.last_use)), unmap_(stage.buffer.get()) {}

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
      Stage *next = &downloads_[0], *last = &downloads_[1];
      Words awaited;
      const auto collect = [&] {
        if (awaited.bytes == 0)
          return;
        const Mapping staged(gpu_, *last, awaited.bytes);
        for (const uint64_t start : awaited.row_starts)
          host = std::copy_n(staged.bytes + start, awaited.row_bytes, host);
      };
      for_each_piece(rows, piece_bytes, piece_rows, [&](const Rows &piece, uint64_t) {
        Words words(piece);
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
      const auto send = [&](const Rows &part, const std::byte *from) {
        for_each_piece(part, piece_bytes, piece_rows,
                       [&](const Rows &piece, uint64_t at) { upload(data, Words(piece), from + at); });
      };
      if (rows.bytes <= most_bytes_reread)
        return send(rows, host);
      for (uint64_t row = 0; row < rows.count; row++) {
        const uint64_t begin = rows.start(row), end = begin + rows.bytes;
        const uint64_t cuts[] = {begin, round_up(begin), round_down(end), end};
        for (int i = 0; i < 3; i++)
          if (cuts[i] < cuts[i + 1])
            send({cuts[i], cuts[i + 1] - cuts[i]}, host + row * rows.bytes + (cuts[i] - begin));
      }
    });
  }

  void copy(void * /*stream*/, void *dst, uint64_t to, void *src, uint64_t from, uint64_t bytes) {
    // WebGPU copies neither within one buffer nor to another place in a word.
    if (dst == src || to % 4 != from % 4)
      return copy_through_host(dst, to, src, from, bytes);
    const uint64_t head = std::min(bytes, round_up(to) - to), body = round_down(bytes - head);
    copy_through_host(dst, to, src, from, head);
    if (const Region region{to + head, from + head, body}; body > 0)
      gpu_.wait(gpu_.submit(buffer(dst), buffer(src), {&region, 1}));
    copy_through_host(dst, to + head + body, src, from + head + body, bytes - head - body);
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

  void download(Stage &stage, void *data, const Words &words) {
    if (!stage.buffer)
      stage.buffer = gpu_.allocate(staging_bytes, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst);
    unfinished_ = stage.last_use = gpu_.submit(stage.buffer.get(), buffer(data), words.regions);
  }

  void upload(void *data, Words words, const std::byte *host) {
    std::vector<std::byte> merged;
    if (words.bytes != words.row_bytes * words.row_starts.size()) {
      download(downloads_[0], data, words);
      const Mapping old(gpu_, downloads_[0], words.bytes);
      merged.assign(old.bytes, old.bytes + words.bytes);
      for (size_t row = 0; row < words.row_starts.size(); row++)
        std::memcpy(&merged[words.row_starts[row]], host + row * words.row_bytes, words.row_bytes);
      host = merged.data();
    }
    for (Region &region : words.regions)
      std::swap(region.to, region.from);
    // The runtime stages each piece until it has run, so only two are kept in flight.
    if (const WGPUSubmissionIndex earlier = std::exchange(unfinished_, gpu_.write(buffer(data), host, words.regions)))
      gpu_.wait(earlier);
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
  Stage downloads_[2]; // the host empties one while the device fills the other
  WGPUSubmissionIndex unfinished_ = 0;
};

constexpr dlf_plugin table = table_of<Device>("web_gpu", kDLWebGPU, 0);

} // namespace
} // namespace dlf::plugins::web_gpu

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  dlf::plugins::services = host;
  return &dlf::plugins::web_gpu::table;
}
