#include "web_gpu/uploader.hpp"

#include <utility>

namespace dlf::plugins::web_gpu {
namespace {

// These three were chosen on lavapipe, and are not tuned on a GPU.
// Patching a shorter row takes less time than a command that copies it.
constexpr uint64_t short_row_bytes = 256;
// A shorter row is staged with its neighbours, since each wgpuQueueWriteBuffer allocates a buffer of its own.
constexpr uint64_t long_row_bytes = 16 << 10;
// What one submission takes of rows that are only patched. A patch is three times the size of its word.
constexpr uint64_t patched_piece_bytes = 256 << 10;

constexpr uint64_t piece_rows = 32 << 10;
// Each row may end in part of a word on both sides.
constexpr uint64_t max_patches = patched_piece_bytes / word_bytes + 2 * piece_rows;
// Every device can bind this much of a storage buffer, from any multiple of this alignment.
constexpr uint64_t max_binding_bytes = 64 << 20, binding_alignment = 256;

constexpr uint32_t workgroup_size = 64;
constexpr const char *shader = R"(
  struct Patch { word: u32, value: u32, mask: u32 }
  @group(0) @binding(0) var<storage, read_write> words: array<atomic<u32>>;
  @group(0) @binding(1) var<storage, read> patches: array<Patch>;

  @compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    if (id.x >= arrayLength(&patches)) {
      return;
    }
    let change = patches[id.x];
    if (change.mask == 0xffffffffu) {
      atomicStore(&words[change.word], change.value);
    } else {
      atomicAnd(&words[change.word], ~change.mask);
      atomicOr(&words[change.word], change.value);
    }
  })";

bool has_usage(WGPUBuffer buffer, WGPUBufferUsage usage) { return (wgpuBufferGetUsage(buffer) & usage) != 0; }

} // namespace

// The rows of one submission, sorted by the way in which their bytes reach the buffer.
struct Uploader::Piece {
  Piece(const Rows &rows, const std::byte *host, bool only_patches)
      : start(rows.offset / binding_alignment * binding_alignment),
        end(round_up(rows.start(rows.count - 1) + rows.bytes)) {
    for (uint64_t row = 0; row < rows.count; row++) {
      const uint64_t first = rows.start(row), last = first + rows.bytes, on_host = row * rows.bytes;
      const uint64_t first_whole = round_up(first), last_whole = round_down(last);
      if (only_patches || first_whole >= last_whole) {
        patch(first, last, host + on_host);
        continue;
      }
      patch(first, first_whole, host + on_host);
      patch(last_whole, last, host + on_host + (last_whole - first));
      const Region whole{first_whole, on_host + (first_whole - first), last_whole - first_whole};
      if (rows.count == 1 || rows.bytes >= long_row_bytes) {
        from_host.push_back(whole);
      } else {
        from_staged.push_back({whole.to, staged.size(), whole.bytes});
        staged.insert(staged.end(), host + whole.from, host + whole.from + whole.bytes);
      }
    }
  }

  // Adds the bytes of the buffer from `at` up to `last`. Two rows may meet in one word, which then has one patch.
  void patch(uint64_t at, uint64_t last, const std::byte *values) {
    for (; at < last; at++, values++) {
      const auto word = static_cast<uint32_t>((at - start) / word_bytes);
      if (patches.empty() || patches.back().word != word)
        patches.push_back({word, 0, 0});
      const uint64_t shift = at % word_bytes * 8;
      patches.back().value |= std::to_integer<uint32_t>(*values) << shift;
      patches.back().mask |= uint32_t{0xff} << shift;
    }
  }

  // Makes patch i apply to word i, and returns the copies that put the buffer's words there.
  std::vector<Region> gather_patched_words() {
    std::vector<Region> regions;
    for (uint32_t i = 0; i < patches.size(); i++) {
      const uint64_t from = start + word_bytes * std::exchange(patches[i].word, i);
      if (regions.empty() || regions.back().from + regions.back().bytes != from)
        regions.push_back({word_bytes * i, from, 0});
      regions.back().bytes += word_bytes;
    }
    return regions;
  }

  uint64_t start, end; // of the part of the buffer that holds the rows; patches count words from `start`
  std::vector<Patch> patches;
  std::vector<Region> from_host, from_staged;
  std::vector<std::byte> staged;
};

void Uploader::write(WGPUBuffer dst, const Rows &rows, const std::byte *host,
                     const std::function<void(WGPUSubmissionIndex)> &submitted) {
  const bool whole_words = (rows.offset | rows.bytes | rows.pitch) % word_bytes == 0;
  const bool is_storage = has_usage(dst, WGPUBufferUsage_Storage);
  // The runtime would refuse only the piece that needs the usage, with earlier ones already written.
  if (!has_usage(dst, WGPUBufferUsage_CopyDst))
    throw Failure(DLF_ERROR_INVALID_ARGUMENT, "writing a buffer needs its usage COPY_DST");
  if (!whole_words && !is_storage && !has_usage(dst, WGPUBufferUsage_CopySrc))
    throw Failure(DLF_ERROR_INVALID_ARGUMENT, "writing part of a word of 4 bytes needs the usage STORAGE or COPY_SRC");

  const bool only_patches = rows.count > 1 && rows.bytes < short_row_bytes && (is_storage || !whole_words);
  const uint64_t max_rows = std::clamp<uint64_t>(max_binding_bytes / std::max(rows.pitch, rows.bytes), 1, piece_rows);
  for_each_piece(rows, only_patches ? patched_piece_bytes : piece_bytes, max_rows, [&](const Rows &some, uint64_t at) {
    Piece piece(some, host + at, only_patches);
    submitted(submit(dst, piece, host + at));
  });
}

WGPUSubmissionIndex Uploader::submit(WGPUBuffer dst, Piece &piece, const std::byte *host) {
  if (!piece.staged.empty()) {
    if (!staged_)
      staged_ = gpu_.allocate(piece_bytes, WGPUBufferUsage_CopyDst | WGPUBufferUsage_CopySrc);
    gpu_.write(staged_.get(), piece.staged.data(), {{{0, 0, piece.staged.size()}}});
  }
  WGPUBindGroupEntry target{.buffer = dst, .offset = piece.start, .size = piece.end - piece.start};
  std::vector<Region> copied_out;
  if (!piece.patches.empty()) {
    if (!pipeline_)
      create_pipeline();
    if (!has_usage(dst, WGPUBufferUsage_Storage)) {
      copied_out = piece.gather_patched_words();
      target = {.buffer = copied_out_.get(), .size = word_bytes * piece.patches.size()};
    }
    gpu_.write(patches_.get(), piece.patches.data(), {{{0, 0, sizeof(Patch) * piece.patches.size()}}});
  }
  gpu_.write(dst, host, piece.from_host);
  return gpu_.submit("writing a buffer", [&](WGPUCommandEncoder encoder) {
    record_copies(encoder, dst, staged_.get(), piece.from_staged);
    record_copies(encoder, copied_out_.get(), dst, copied_out);
    if (!piece.patches.empty())
      dispatch(encoder, target, piece.patches.size());
    for (Region &region : copied_out)
      std::swap(region.to, region.from);
    record_copies(encoder, dst, copied_out_.get(), copied_out);
  });
}

void Uploader::create_pipeline() {
  constexpr WGPUBufferUsage usage = WGPUBufferUsage_Storage | WGPUBufferUsage_CopyDst | WGPUBufferUsage_CopySrc;
  patches_ = gpu_.allocate(max_patches * sizeof(Patch), usage);
  copied_out_ = gpu_.allocate(max_patches * word_bytes, usage);
  pipeline_ = gpu_.compile(shader);
}

void Uploader::dispatch(WGPUCommandEncoder encoder, const WGPUBindGroupEntry &target, size_t patch_count) const {
  const WGPUBindGroupEntry entries[] = {target,
                                        {.binding = 1, .buffer = patches_.get(), .size = sizeof(Patch) * patch_count}};
  gpu_.record_dispatch(encoder, pipeline_.get(), entries, (patch_count + workgroup_size - 1) / workgroup_size);
}

} // namespace dlf::plugins::web_gpu
