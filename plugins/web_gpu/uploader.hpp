// Writes rows of any alignment and pitch to a buffer, although WebGPU copies only whole words and has no strided copy.
#pragma once
#include "rows.hpp"
#include "web_gpu/gpu.hpp"

#include <vector>

namespace dlf::plugins::web_gpu {

// The whole words of a row are copied. The bytes at its ends become patches, which a compute shader applies, and so do
// all bytes of a short row: one dispatch then replaces a copy for each row.
//
// A shader can write only to a storage buffer. Of any other, the words to be patched are copied out, patched and copied
// back within one submission. The device has one queue, so no other write can come between those steps.
class Uploader {
public:
  explicit Uploader(Gpu &gpu) : gpu_(gpu) {}

  // Calls `submitted` after each submission. The host's bytes have been taken on return.
  void write(WGPUBuffer dst, const Rows &rows, const std::byte *host,
             const std::function<void(WGPUSubmissionIndex)> &submitted);

private:
  // Sets the bits of `mask` in one word to those of `value`. The shader declares the same struct.
  struct Patch {
    uint32_t word, value, mask;
  };
  struct Piece;

  WGPUSubmissionIndex submit(WGPUBuffer dst, Piece &piece, const std::byte *host);
  void create_pipeline();
  void dispatch(WGPUCommandEncoder encoder, const WGPUBindGroupEntry &target, size_t patch_count) const;

  Gpu &gpu_;
  // All are made on first use.
  Owned<WGPUComputePipeline, wgpuComputePipelineRelease> pipeline_;
  Buffer patches_, copied_out_, staged_;
};

} // namespace dlf::plugins::web_gpu
