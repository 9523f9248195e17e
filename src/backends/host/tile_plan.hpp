#pragma once
#include "backends/host/bit_packer.hpp"
#include "backends/host/pass_chain.hpp"
#include "backends/host/reorder.hpp"
#include "plan/job.hpp"

#include <optional>

namespace dlf::host {

// Which tiles have their source prefetched. A source that would fit the last-level cache may be there, or in memory.
// Prefetching makes a transpose a third faster from memory. From the cache it makes it up to a quarter slower, but only
// a twentieth if a tile reads one run.
enum class Prefetch : uint8_t { never, one_run, always };

// The steps that move a tile of one shape:
//
//     source -> unpack -> load -> convert -> store or pack -> destination
//
// Between two steps the tile lies in a buffer that stays in the cache. Every step is optional: where one is absent, its
// neighbour reads or writes the tensor itself. A plain copy often has only `store`.
struct TilePlan {
  // `prefetch` says when to list `source_runs`.
  TilePlan(const Job &job, const Nest &shape, const PassChain &chain, bool non_temporal, Prefetch prefetch,
           int64_t wide_blocks);

  int64_t wide_blocks; // for each Reorder

  // Gives each element of a packed source a byte of its own. It keeps the source's order, and reads upwards.
  std::optional<BitPacker> unpack;
  int64_t lowest_source = 0; // the element at which it starts to read, counted from the tile's first
  int64_t unpack_start = 0;  // where it puts the tile's first element in its buffer

  // Bring the source and the factors into the destination's order, so that they form long dense runs.
  std::optional<Reorder> load, load_scale, load_bias;

  // The loops of the conversion, or empty if there is none. The first is the dense run that one call of the PassChain
  // converts. Strides are those of a buffer wherever a neighbouring step exists, and otherwise those of the tensor.
  Nest runs;
  bool converts_non_temporally = false; // straight into the destination

  // Write the destination: `pack` if its type is packed, and otherwise `store`.
  std::optional<Reorder> store;
  std::optional<BitPacker> pack;

  int64_t buffer_elements = 0; // the size of each buffer

  // The runs of bytes that the tile reads from the source, for a Prefetcher. Empty if they are not worth prefetching.
  Offsets source_runs;
  int64_t source_run_bytes = 0;
};

} // namespace dlf::host
