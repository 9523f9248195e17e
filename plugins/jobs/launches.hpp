// Plans a job as launches of one kernel, which is written three times: kernel.cl here, vulkan/kernel.comp and
// web_gpu/kernel.wgsl.
//
// The kernel moves units of 1 to 16 bytes: the widest that every offset and stride allows, whatever the element. It is
// compiled for each size of unit, in two forms.
//
// - Rows: each item is one piece of a row along axis 0, so neighbouring threads write neighbouring bytes. The source
//   may have any strides, so this is the general gather too.
// - Tiles, for a source that is fastest along axis 1: each item is a square of axes 0 and 1. A group of threads reads
//   it along axis 1 into shared memory, and writes it along axis 0.
//
// A piece is one unit. Shaders have no type below 4 bytes, so there a piece of narrower units is one word of the
// destination, and a word that has other bytes too is changed atomically.
//
// For example, transposing float32 [64, 100] to [100, 64] takes units of 4 bytes, and 2 x 4 tiles. Its axes, as
// {extent, dst, src, pieces}, are {64, 1, 100, 2} and {100, 64, 1, 4}.
#pragma once
#include "jobs/nest.hpp"

#include <array>
#include <functional>
#include <span>

namespace dlf::plugins {

inline constexpr uint32_t group_threads = 128;

// One compiled form of the kernel.
struct Variant {
  static constexpr size_t count = 10;

  size_t number() const;
  // The edge of a tile. Shared memory may be as small as 16 KiB.
  uint32_t tile_side() const { return unit_bytes == 16 ? 16 : 32; }

  uint32_t unit_bytes;
  bool tiled;
};

// As the kernels declare it. Everything counts units from the start of a side's window, modulo 2^32.
struct alignas(16) Parameters {
  // An item's number is split into a step along each axis, of which there are `pieces`. An axis whose `dst` is 0 is
  // that of the slices, and takes its offsets from the table.
  struct Axis {
    uint32_t extent, dst, src, pieces;
  };

  uint32_t dst, src, items, axis_count;
  std::array<Axis, 7> axes;
};
static_assert(sizeof(Parameters) == 128, "all that Vulkan promises for push constants");

// The bytes of a buffer that a launch may touch. It ends with a whole piece.
struct Window {
  uint64_t offset, bytes;
};

struct Launch {
  using Entry = std::array<uint32_t, 2>; // of the destination, and of the source

  Variant variant;
  Window dst, src;
  Parameters parameters;
  uint32_t groups;
  std::vector<Entry> table; // empty unless there are several slices
};

// The size of a table with all the entries that plugin.h allows.
inline constexpr uint64_t most_table_bytes = sizeof(Launch::Entry) << 16;

struct KernelLimits {
  uint64_t window_bytes;    // that can be bound at once
  uint32_t groups;          // of one launch
  bool is_shader;           // its narrowest store is 4 bytes, and a window starts at a multiple of 256
  uint32_t unit_bytes = 16; // a unit divides this, as it must the buffers' own addresses
};

// Most jobs take one launch. Several may run in any order, or at once.
void for_each_launch(Nest nest, const KernelLimits &limits, const std::function<void(const Launch &)> &visit);

} // namespace dlf::plugins
