#include "web_gpu/kernel.hpp"

#include "kernel_sources.hpp"

namespace dlf::plugins::web_gpu {
namespace {

// `store` writes one piece of a row of `count` units that starts at `row`. Unit i of the row is fetched at
// `start + i * stride`.
constexpr const char *wide_units = R"(
  @group(0) @binding(0) var<storage, read_write> dst: array<Piece>;

  fn load(at: u32) -> Piece {
    return src[at];
  }

  fn store(row: u32, count: u32, piece: u32, start: u32, stride: u32) {
    if (piece < count) {
      dst[row + piece * job.axes[0].dst] = fetch(start + piece * stride);
    }
  }
)";

constexpr const char *narrow_units = R"(
  @group(0) @binding(0) var<storage, read_write> dst: array<atomic<u32>>;
  const unit_bits = 8u * unit_bytes;
  const unit_mask = (1u << unit_bits) - 1u;

  fn load(at: u32) -> Piece {
    return (src[at / units_per_piece] >> (at % units_per_piece * unit_bits)) & unit_mask;
  }

  fn store(row: u32, count: u32, piece: u32, start: u32, stride: u32) {
    let word = row / units_per_piece + piece;
    var value = 0u;
    var mask = 0u;
    for (var lane = 0u; lane < units_per_piece; lane++) {
      let i = word * units_per_piece + lane - row; // before the row, it wraps round
      if (i < count) {
        value |= fetch(start + i * stride) << (lane * unit_bits);
        mask |= unit_mask << (lane * unit_bits);
      }
    }
    if (mask == 0xffffffffu) {
      atomicStore(&dst[word], value);
    } else if (mask != 0u) {
      atomicXor(&dst[word], (atomicLoad(&dst[word]) ^ value) & mask); // nobody else changes the bits of the mask
    }
  }
)";

// A shader that so much as mentions shared memory starts by clearing it, behind a barrier.
constexpr const char *by_rows = R"(
  fn fetch(at: u32) -> Piece { return load(at); }
  fn copy(group: u32, thread: u32) { copy_rows(group, thread); }
)";

constexpr const char *by_tiles = R"(
  fn fetch(at: u32) -> Piece { return tile[at]; }
  fn copy(group: u32, thread: u32) { copy_tile(group, thread); }
)";

std::string source_of(Variant variant) {
  const char *piece = variant.unit_bytes == 16 ? "vec4<u32>" : variant.unit_bytes == 8 ? "vec2<u32>" : "u32";
  return "const unit_bytes = " + std::to_string(variant.unit_bytes) +
         "u; const side = " + std::to_string(variant.tile_side()) + "u; alias Piece = " + piece + ";" +
         (variant.unit_bytes < word_bytes ? narrow_units : wide_units) + (variant.tiled ? by_tiles : by_rows) +
         wgsl_source;
}

} // namespace

bool Kernel::can_bind(WGPUBuffer buffer) { return !buffer || (wgpuBufferGetUsage(buffer) & WGPUBufferUsage_Storage); }

WGPUComputePipeline Kernel::pipeline_for(Variant variant) {
  Pipeline &pipeline = pipelines_[variant.number()];
  if (!pipeline)
    pipeline = gpu_.compile(source_of(variant).c_str());
  return pipeline.get();
}

void Kernel::run(const dlf_plugin_job &job, const std::function<void(WGPUSubmissionIndex)> &submitted) {
  if (!table_) {
    parameters_ = gpu_.allocate(sizeof(Parameters), WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst);
    table_ = gpu_.allocate(most_table_bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopyDst);
  }
  WGPULimits device{};
  wgpuDeviceGetLimits(gpu_.device(), &device);
  const KernelLimits limits{device.maxStorageBufferBindingSize, device.maxComputeWorkgroupsPerDimension, true};
  for_each_launch(Nest(job), limits, [&](const Launch &launch) {
    WGPUComputePipeline pipeline = pipeline_for(launch.variant);
    // The queue runs these writes after the launch before, and before this one.
    gpu_.write(parameters_.get(), &launch.parameters, {{{0, 0, sizeof(Parameters)}}});
    if (!launch.table.empty())
      gpu_.write(table_.get(), launch.table.data(), {{{0, 0, std::span(launch.table).size_bytes()}}});
    const WGPUBindGroupEntry entries[] = {{.binding = 0,
                                           .buffer = static_cast<WGPUBuffer>(job.dst),
                                           .offset = launch.dst.offset,
                                           .size = launch.dst.bytes},
                                          {.binding = 1,
                                           .buffer = static_cast<WGPUBuffer>(job.src),
                                           .offset = launch.src.offset,
                                           .size = launch.src.bytes},
                                          {.binding = 2, .buffer = table_.get(), .size = most_table_bytes},
                                          {.binding = 3, .buffer = parameters_.get(), .size = sizeof(Parameters)}};
    submitted(gpu_.submit("a strided copy", [&](WGPUCommandEncoder encoder) {
      gpu_.record_dispatch(encoder, pipeline, entries, launch.groups);
    }));
  });
}

} // namespace dlf::plugins::web_gpu
