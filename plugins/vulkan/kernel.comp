// The kernel of jobs/launches.hpp, in GLSL. The build defines UNIT_BYTES.
#version 450

#if UNIT_BYTES == 16
#define Piece uvec4
#elif UNIT_BYTES == 8
#define Piece uvec2
#else
#define Piece uint
#endif

const uint threads = 128, items_per_thread = 4, side = UNIT_BYTES == 16 ? 16 : 32;
const uint units_per_piece = UNIT_BYTES < 4 ? 4 / UNIT_BYTES : 1;
layout(local_size_x = threads) in;
layout(constant_id = 0) const bool tiled = false;

struct Axis {
  uint extent, dst, src, pieces;
};
layout(push_constant) uniform Parameters {
  uint dst, src, items, axis_count;
  Axis axes[7];
} job;
layout(binding = 0) buffer Destination { Piece dst[]; };
layout(binding = 1) readonly buffer Source { Piece src[]; };
layout(binding = 2) readonly buffer Table { uvec2 table[]; };

// It has a unit in each entry. The odd pitch spreads a column over the banks of shared memory.
shared Piece tile[tiled ? side * (side + 1) : 1];

// Takes the step along axis `a` off an item's number. The last axis needs no division.
uint take_step(inout uint number, uint a) {
  const uint all = number;
  if (a + 1 == job.axis_count)
    return all;
  number = all / job.axes[a].pieces;
  return all - number * job.axes[a].pieces;
}

// The offsets in the destination and the source that the axes from `first` on give.
uvec2 locate(uint number, uint first) {
  uvec2 at = uvec2(job.dst, job.src);
  for (uint a = first; a < job.axis_count; a++) {
    const uint step = take_step(number, a);
    if (job.axes[a].dst == 0)
      at += table[step];
    else
      at += step * uvec2(job.axes[a].dst, job.axes[a].src);
  }
  return at;
}

#if UNIT_BYTES < 4
const uint unit_bits = 8 * UNIT_BYTES, unit_mask = (1u << unit_bits) - 1;
Piece load(uint at) { return (src[at / units_per_piece] >> (at % units_per_piece * unit_bits)) & unit_mask; }
#else
Piece load(uint at) { return src[at]; }
#endif

Piece fetch(uint at) {
  if (tiled)
    return tile[at];
  return load(at);
}

// Writes one piece of a row of `count` units that starts at `row`. Unit i of the row is fetched at `from + i * step`.
void store(uint row, uint count, uint piece, uint from, uint step) {
#if UNIT_BYTES < 4
  const uint word = row / units_per_piece + piece;
  uint value = 0, mask = 0;
  for (uint lane = 0; lane < units_per_piece; lane++) {
    const uint i = word * units_per_piece + lane - row; // before the row, it wraps round
    if (i < count) {
      value |= fetch(from + i * step) << (lane * unit_bits);
      mask |= unit_mask << (lane * unit_bits);
    }
  }
  if (mask == 0xffffffffu)
    dst[word] = value;
  else if (mask != 0)
    atomicXor(dst[word], (dst[word] ^ value) & mask); // nobody else changes the bits of the mask
#else
  if (piece < count)
    dst[row + piece * job.axes[0].dst] = fetch(from + piece * step);
#endif
}

void copy_rows() {
  for (uint turn = 0; turn < items_per_thread; turn++) {
    uint number = (gl_WorkGroupID.x * items_per_thread + turn) * threads + gl_LocalInvocationIndex;
    if (number < job.items) {
      const uint piece = take_step(number, 0);
      const uvec2 at = locate(number, 1);
      store(at.x, job.axes[0].extent, piece, at.y, job.axes[0].src);
    }
  }
}

void copy_tile() {
  const Axis across = job.axes[0], down = job.axes[1];
  uint number = gl_WorkGroupID.x;
  const uint left = take_step(number, 0) * side, top = take_step(number, 1) * side;
  const uvec2 at = locate(number, 2) + left * uvec2(across.dst, across.src) + top * uvec2(down.dst, down.src);
  const uint width = min(across.extent - left, side), height = min(down.extent - top, side);
  for (uint i = gl_LocalInvocationIndex; i < side * side; i += threads) {
    const uint x = i / side, y = i % side;
    if (x < width && y < height)
      tile[y * (side + 1) + x] = load(at.y + x * across.src + y * down.src);
  }
  barrier();
  // A row that starts inside a word may touch one word more.
  const uint pieces = side / units_per_piece + (units_per_piece > 1 ? 1 : 0);
  for (uint i = gl_LocalInvocationIndex; i < pieces * side; i += threads) {
    const uint y = i / pieces;
    if (y < height)
      store(at.x + y * down.dst, width, i % pieces, y * (side + 1), 1);
  }
}

void main() {
  if (tiled)
    copy_tile();
  else
    copy_rows();
}
