/* Offloads blocks of a bfloat16 paged cache to pinned memory as scaled float8, inside a partition of 16 SMs, and brings
 * them back into other blocks. Without a GPU the same calls run on the CPU. */
#include "example.h"

#include <dlferry/cuda.h>

enum { BLOCKS = 64, SLOTS = 32, MOVED = 24, TOKENS = 16, WIDTH = 256, BLOCK = TOKENS * WIDTH };

/* Each block has a range of its own. bfloat16 holds these exactly. */
static float range_of(int block) { return ldexpf(1, block % 20 - 10); }
static float value_at(int block, int i) { return range_of(block) * (float)((i + block) % 257 - 128) / 128; }

/* Numbers `first`, `first + step`, ... */
static dlf_tensor *make_index(dlf_context *context, int first, int step) {
  dlf_tensor *index = allocate(context, "int32", 1, (int64_t[]){MOVED});
  for (int i = 0; i < MOVED; i++)
    ((int32_t *)index->dl_tensor.data)[i] = first + i * step;
  return index;
}

int main(void) {
  dlf_context *cpu = open_context("cpu"), *gpu = open_gpu(), *partition = NULL;
  dlf_context *host = open_context(gpu ? "cuda_host" : "cpu");
  dlf_options options = {.struct_size = sizeof options};
  if (gpu) {
    dlf_context_info info = {.struct_size = sizeof info};
    check(dlf_cuda_partition(0, DLF_CUDA_PARTITION_GREEN, 1, (uint32_t[]){16}, &partition));
    check(dlf_context_get_info(partition, &info));
    options.run_on = partition;
    options.stream = info.stream;
  }

  dlf_tensor *plain = allocate(cpu, "float32", 3, (int64_t[]){BLOCKS, TOKENS, WIDTH});
  dlf_tensor *cache = allocate(gpu ? gpu : cpu, "bfloat16", 3, plain->dl_tensor.shape);
  dlf_tensor *pool = allocate(host, "float8_e4m3fn", 3, (int64_t[]){SLOTS, TOKENS, WIDTH});
  float *values = plain->dl_tensor.data;
  for (int i = 0; i < BLOCKS * BLOCK; i++)
    values[i] = value_at(i / BLOCK, i % BLOCK);
  check(dlf_copy(cache, plain, NULL, NULL));

  /* Even blocks go out, and come back as the odd ones. Indexes and factors in pinned memory are read when the work
   * runs, so each call below only queues a launch, and could be captured into a graph. */
  dlf_tensor *evicted = make_index(host, 0, 2), *slots = make_index(host, SLOTS - 1, -1);
  dlf_tensor *restored = make_index(host, 1, 2);
  /* One factor for each block moved stretches it over float8's range, which ends at 448. */
  dlf_tensor *stretch = allocate(host, "float32", 3, (int64_t[]){MOVED, 1, 1});
  dlf_tensor *shrink = allocate(host, "float32", 3, (int64_t[]){MOVED, 1, 1});
  for (int i = 0; i < MOVED; i++) {
    ((float *)stretch->dl_tensor.data)[i] = 448 / range_of(2 * i);
    ((float *)shrink->dl_tensor.data)[i] = range_of(2 * i) / 448;
  }

  dlf_event *out, *back;
  options.flags = DLF_SATURATE;
  options.scale = stretch;
  check(dlf_copy_indexed(pool, slots, cache, evicted, &options, &out));
  options.scale = shrink;
  check(dlf_copy_indexed(cache, restored, pool, slots, &options, &back));
  /* The stream runs them in order. */
  check(dlf_event_wait(back, -1, NULL));
  dlf_event_release(out);
  dlf_event_release(back);

  /* float8_e4m3fn rounds by up to 1/16 of a value, and bfloat16 by 1/256 more. No other block may change. */
  check(dlf_copy(plain, cache, NULL, NULL));
  long wrong = 0;
  for (int i = 0; i < BLOCKS * BLOCK; i++) {
    const int block = i / BLOCK, is_restored = block % 2 && block < 2 * MOVED;
    const float exact = value_at(block - is_restored, i % BLOCK);
    wrong += !(fabsf(values[i] - exact) <= (is_restored ? 0.07F * fabsf(exact) : 0));
  }

  dlf_tensor *tensors[] = {plain, cache, pool, evicted, slots, restored, stretch, shrink};
  for (int i = 0; i < 8; i++)
    dlf_tensor_release(tensors[i]);
  dlf_context *contexts[] = {partition, host, gpu, cpu};
  for (int i = 0; i < 4; i++)
    dlf_context_release(contexts[i]);
  return report(wrong, BLOCKS * BLOCK);
}
