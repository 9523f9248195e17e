// The kernel of jobs/launches.hpp, in WGSL. WGSL has no preprocessor, so kernel.cpp puts before this what differs between
// the variants: `unit_bytes`, `side` and `Piece`; `dst`, `load` and `store` for the width of a unit; and `fetch` and `copy`.
const threads = 128u;
const items_per_thread = 4u;
const units_per_piece = max(4u / unit_bytes, 1u);

struct Axis { extent: u32, dst: u32, src: u32, pieces: u32 }
struct Parameters { dst: u32, src: u32, items: u32, axis_count: u32, axes: array<Axis, 7> }

@group(0) @binding(1) var<storage, read> src: array<Piece>;
@group(0) @binding(2) var<storage, read> table: array<vec2<u32>>;
@group(0) @binding(3) var<uniform> job: Parameters;

// It has a unit in each entry. The odd pitch spreads a column over the banks of shared memory.
var<workgroup> tile: array<Piece, side * (side + 1u)>;

// Takes the step along axis `a` off an item's number. The last axis needs no division.
fn take_step(number: ptr<function, u32>, a: u32) -> u32 {
  let whole = *number;
  if (a + 1u == job.axis_count) {
    return whole;
  }
  *number = whole / job.axes[a].pieces;
  return whole - *number * job.axes[a].pieces;
}

// The offsets in the destination and the source that the axes from `first` on give.
fn locate(item: u32, first: u32) -> vec2<u32> {
  var number = item;
  var at = vec2(job.dst, job.src);
  for (var a = first; a < job.axis_count; a++) {
    let steps = take_step(&number, a);
    if (job.axes[a].dst == 0u) {
      at += table[steps];
    } else {
      at += steps * vec2(job.axes[a].dst, job.axes[a].src);
    }
  }
  return at;
}

fn copy_piece(piece: u32) {
  if (piece < job.items) {
    store(job.dst, job.axes[0].extent, piece, job.src, job.axes[0].src);
  }
}

fn copy_rows(group: u32, thread: u32) {
  // One row needs no loops, each of which the runtime guards with a counter.
  if (job.axis_count == 1u) {
    // Each turn has its own quarter of the row, so that it reads on from where the group before it stopped.
    let quarter = ((job.items - 1u) / (items_per_thread * threads) + 1u) * threads;
    let first = group * threads + thread;
    copy_piece(first);
    copy_piece(first + quarter);
    copy_piece(first + 2u * quarter);
    copy_piece(first + 3u * quarter);
    return;
  }
  for (var turn = 0u; turn < items_per_thread; turn++) {
    var number = (group * items_per_thread + turn) * threads + thread;
    if (number < job.items) {
      let piece = take_step(&number, 0u);
      let at = locate(number, 1u);
      store(at.x, job.axes[0].extent, piece, at.y, job.axes[0].src);
    }
  }
}

fn copy_tile(group: u32, thread: u32) {
  let across = job.axes[0];
  let down = job.axes[1];
  var number = group;
  let left = take_step(&number, 0u) * side;
  let top = take_step(&number, 1u) * side;
  let at = locate(number, 2u) + left * vec2(across.dst, across.src) + top * vec2(down.dst, down.src);
  let width = min(across.extent - left, side);
  let height = min(down.extent - top, side);
  for (var i = thread; i < side * side; i += threads) {
    let x = i / side;
    let y = i % side;
    if (x < width && y < height) {
      tile[y * (side + 1u) + x] = load(at.y + x * across.src + y * down.src);
    }
  }
  workgroupBarrier();
  // A row that starts inside a word may touch one word more.
  let pieces = side / units_per_piece + u32(units_per_piece > 1u);
  for (var i = thread; i < pieces * side; i += threads) {
    let y = i / pieces;
    if (y < height) {
      store(at.x + y * down.dst, width, i % pieces, y * (side + 1u), 1u);
    }
  }
}

@compute @workgroup_size(threads)
fn main(@builtin(workgroup_id) group: vec3<u32>, @builtin(local_invocation_index) thread: u32) {
  copy(group.x, thread);
}
