/* Looks after a paged cache of 32 layers, with one call for each step: compacts it in place, offloads its oldest blocks
 * to pinned memory as MXFP8, and restores them into other blocks. Without a GPU the same calls run on the CPU. */
#include "example.h"

enum { LAYERS = 32, BLOCKS = 12, SLOTS = 8, LIVE = 6, MOVED = 4, TOKENS = 4, WIDTH = 64, BLOCK = TOKENS * WIDTH };

/* Each block has a range of its own. bfloat16 holds these exactly. */
static float value_at(int layer, int block, int i) {
  return ldexpf((float)((i + block) % 193 - 96), (layer + block) % 20 - 16);
}

static dlf_tensor *make_index(dlf_context *context, int64_t count, const int32_t *entries) {
  dlf_tensor *index = allocate(context, "int32", 1, &count);
  for (int i = 0; i < count; i++)
    ((int32_t *)index->dl_tensor.data)[i] = entries[i];
  return index;
}

/* dst[layer][to[i]] = src[layer][from[i]], for every layer. */
static void move_blocks(dlf_tensor **dst, dlf_tensor *to, dlf_tensor **src, dlf_tensor *from, dlf_options options) {
  options.dst_index = to;
  options.src_index = from;
  check(dlf_copy_batch(LAYERS, (const dlf_tensor **)dst, (const dlf_tensor **)src, &options, NULL));
  dlf_tensor_release(to);
  dlf_tensor_release(from);
}

int main(void) {
  dlf_context *cpu = open_context("cpu"), *gpu = open_gpu(), *host = open_context(gpu ? "cuda_host" : "cpu");
  dlf_tensor *plain = allocate(cpu, "float32", 3, (int64_t[]){BLOCKS, TOKENS, WIDTH});
  float *values = plain->dl_tensor.data;

  /* Each layer has its cache, and in host memory a pool of values and one of scales, with a scale for every 32. */
  dlf_tensor *cache[LAYERS], *pool[LAYERS], *scales[LAYERS];
  dlf_options writes_scales[LAYERS], reads_scales[LAYERS];
  const dlf_options *out[LAYERS], *back[LAYERS];
  for (int layer = 0; layer < LAYERS; layer++) {
    cache[layer] = allocate(gpu ? gpu : cpu, "bfloat16", 3, plain->dl_tensor.shape);
    pool[layer] = allocate(host, "float8_e4m3fn", 3, (int64_t[]){SLOTS, TOKENS, WIDTH});
    scales[layer] = allocate(host, "float8_e8m0fnu", 3, (int64_t[]){SLOTS, TOKENS, WIDTH / 32});
    writes_scales[layer] = (dlf_options){.struct_size = sizeof(dlf_options), .scale_out = scales[layer]};
    reads_scales[layer] = (dlf_options){.struct_size = sizeof(dlf_options), .scale = scales[layer]};
    out[layer] = &writes_scales[layer];
    back[layer] = &reads_scales[layer];
    for (int i = 0; i < BLOCKS * BLOCK; i++)
      values[i] = value_at(layer, i / BLOCK, i % BLOCK);
    check(dlf_copy(cache[layer], plain, NULL, NULL));
  }

  /* The live blocks move to the front. Blocks 2, 3 and 5 are both read and overwritten. */
  const int32_t live[LIVE] = {2, 3, 5, 8, 9, 11}, front[LIVE] = {0, 1, 2, 3, 4, 5};
  dlf_options options = {.struct_size = sizeof options};
  move_blocks(cache, make_index(cpu, LIVE, front), cache, make_index(cpu, LIVE, live), options);

  /* The first four go out, and come back as the last four. With an event, each call would only queue one launch. */
  const int32_t slots[MOVED] = {7, 0, 4, 2}, last[MOVED] = {8, 9, 10, 11};
  options.block_count = 3;
  options.block = (int64_t[]){1, 1, 32};
  options.flags = DLF_SCALE_UP;
  options.pairs = out;
  move_blocks(pool, make_index(cpu, MOVED, slots), cache, make_index(cpu, MOVED, front), options);
  options.flags = 0;
  options.pairs = back;
  move_blocks(cache, make_index(cpu, MOVED, last), pool, make_index(cpu, MOVED, slots), options);

  /* float8_e4m3fn rounds by up to 1/16 of a value. Every other block is exact. */
  long wrong = 0;
  for (int layer = 0; layer < LAYERS; layer++) {
    check(dlf_copy(plain, cache[layer], NULL, NULL));
    for (int i = 0; i < BLOCKS * BLOCK; i++) {
      const int block = i / BLOCK, is_restored = block >= last[0];
      const int origin = is_restored ? live[block - last[0]] : block < LIVE ? live[block] : block;
      const float exact = value_at(layer, origin, i % BLOCK);
      wrong += !(fabsf(values[i] - exact) <= (is_restored ? fabsf(exact) / 16 : 0));
    }
    dlf_tensor_release(cache[layer]);
    dlf_tensor_release(pool[layer]);
    dlf_tensor_release(scales[layer]);
  }

  dlf_tensor_release(plain);
  dlf_context_release(host);
  dlf_context_release(gpu);
  dlf_context_release(cpu);
  return report(wrong, (long)LAYERS * BLOCKS * BLOCK);
}
