// The kernel of launches.hpp, in OpenCL C 1.2. The build options define Unit, TILED and SIDE.
#define THREADS 128
#define ITEMS_PER_THREAD 4
#define AXES 7

typedef struct {
  uint extent, dst, src, pieces;
} Axis;
typedef struct {
  uint dst, src, items, axis_count;
  Axis axes[AXES];
} Parameters;

// Takes the step along axis `a` off an item's number. The last axis needs no division.
static uint take_step(uint *number, const Parameters *job, uint a) {
  const uint all = *number;
  if (a + 1 == job->axis_count)
    return all;
  *number = all / job->axes[a].pieces;
  return all - *number * job->axes[a].pieces;
}

// The offsets in the destination and the source that the axes from `first` on give.
static uint2 locate(uint number, const Parameters *job, uint first, global const uint *table) {
  uint dst = job->dst, src = job->src;
#pragma unroll
  for (uint a = 1; a < AXES; a++) {
    if (a >= first && a < job->axis_count) {
      const uint step = take_step(&number, job, a);
      dst += job->axes[a].dst ? step * job->axes[a].dst : table[2 * step];
      src += job->axes[a].dst ? step * job->axes[a].src : table[2 * step + 1];
    }
  }
  return (uint2)(dst, src);
}

// A window starts so many units into its buffer.
kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
run(global Unit *dst, ulong dst_window, global const Unit *src, ulong src_window, Parameters job,
    global const uint *table) {
  dst += dst_window;
  src += src_window;
  const Axis across = job.axes[0];
#if TILED
  // The odd pitch spreads a column over the banks of shared memory.
  local Unit tile[SIDE * (SIDE + 1)];
  const Axis down = job.axes[1];
  uint number = get_group_id(0);
  const uint left = take_step(&number, &job, 0) * SIDE, top = take_step(&number, &job, 1) * SIDE;
  const uint2 at = locate(number, &job, 2, table);
#pragma unroll
  for (uint turn = 0; turn < SIDE * SIDE / THREADS; turn++) {
    const uint i = turn * THREADS + get_local_id(0), x = i / SIDE, y = i % SIDE;
    if (left + x < across.extent && top + y < down.extent)
      tile[y * (SIDE + 1) + x] = src[at.y + (left + x) * across.src + (top + y) * down.src];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll
  for (uint turn = 0; turn < SIDE * SIDE / THREADS; turn++) {
    const uint i = turn * THREADS + get_local_id(0), x = i % SIDE, y = i / SIDE;
    if (left + x < across.extent && top + y < down.extent)
      dst[at.x + (left + x) * across.dst + (top + y) * down.dst] = tile[y * (SIDE + 1) + x];
  }
#else
  for (uint turn = 0; turn < ITEMS_PER_THREAD; turn++) {
    uint number = (get_group_id(0) * ITEMS_PER_THREAD + turn) * THREADS + get_local_id(0);
    if (number < job.items) {
      const uint x = take_step(&number, &job, 0);
      const uint2 at = locate(number, &job, 1, table);
      dst[at.x + x * across.dst] = src[at.y + x * across.src];
    }
  }
#endif
}
