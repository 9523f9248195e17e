/* One model server hands a request's paged cache to another, in one call on each side.
 *
 * Each has a pool of blocks for each of 32 layers, and its own table of the blocks that the request occupies. The first
 * keeps bfloat16 with the tokens before the heads, and the second float32 with the heads first. Only bfloat16 crosses.
 */
#include <dlferry/ucx.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LAYERS = 32, BLOCKS = 24, USED = 6, TOKENS = 16, HEADS = 4, WIDTH = 32, BLOCK = TOKENS * HEADS * WIDTH };
static const int64_t timeout_ns = 60000000000;

static void must(dlf_error *error) {
  if (error) {
    fprintf(stderr, "%s\n", dlf_error_message(error));
    exit(1);
  }
}

/* `half` is 0 for keys and 1 for values. bfloat16 holds these numbers exactly. */
static float value_at(int layer, int half, int token, int head, int channel) {
  return (float)((layer * 31 + half * 17 + token * 7 + head * 3 + channel) % 255 + 1);
}

static void allocate_pools(dlf_tensor **pools, const DLDataType *dtype, const int64_t *shape) {
  dlf_context *cpu;
  must(dlf_context_open("cpu", &cpu));
  for (int layer = 0; layer < LAYERS; layer++) {
    must(dlf_tensor_alloc(cpu, dtype, 5, shape, &pools[layer]));
    memset(pools[layer]->dl_tensor.data, 0, (size_t)2 * BLOCKS * BLOCK * dtype->bits / 8);
  }
  dlf_context_release(cpu);
}

static dlf_tensor index_of(int32_t *table) {
  static int64_t count = USED;
  return (dlf_tensor){.version = {1, 0}, .dl_tensor = {table, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &count, NULL, 0}};
}

static int prefill(int32_t port, const char *token) {
  const DLDataType bfloat16 = {kDLBfloat, 16, 1};
  const int64_t shape[] = {2, BLOCKS, TOKENS, HEADS, WIDTH};
  int32_t table[USED] = {17, 3, 4, 22, 9, 0};
  dlf_tensor *pools[LAYERS];
  allocate_pools(pools, &bfloat16, shape);
  for (int layer = 0; layer < LAYERS; layer++)
    for (int i = 0; i < 2 * USED * BLOCK; i++) {
      const int half = i / (USED * BLOCK), used = i / BLOCK % USED, at = i % BLOCK;
      const float value = value_at(layer, half, used * TOKENS + at / (HEADS * WIDTH), at / WIDTH % HEADS, at % WIDTH);
      uint32_t bits;
      memcpy(&bits, &value, sizeof bits);
      ((uint16_t *)pools[layer]->dl_tensor.data)[(half * BLOCKS + table[used]) * BLOCK + at] = bits >> 16;
    }

  const dlf_tensor index = index_of(table);
  const dlf_options options = {.struct_size = sizeof options, .src_index = &index, .axis = 1};
  dlf_ucx_connection *decoder;
  dlf_event *sent;
  must(dlf_ucx_connect(NULL, port, token, NULL, timeout_ns, &decoder));
  must(dlf_ucx_send_batch(decoder, LAYERS, (const dlf_tensor *const *)pools, &options, timeout_ns, &sent));
  /* The server is free for its next request here. Once the event has finished, it may reuse these blocks. */
  must(dlf_event_wait(sent, -1, NULL));
  dlf_event_release(sent);
  dlf_ucx_connection_release(decoder);
  for (int layer = 0; layer < LAYERS; layer++)
    dlf_tensor_release(pools[layer]);
  return 0;
}

static int decode(dlf_ucx_listener *listener) {
  const DLDataType float32 = {kDLFloat, 32, 1};
  const int64_t shape[] = {2, BLOCKS, HEADS, TOKENS, WIDTH};
  const int32_t heads_first[] = {0, 1, 3, 2, 4};
  int32_t table[USED] = {5, 6, 23, 1, 12, 11};
  dlf_tensor *pools[LAYERS];
  allocate_pools(pools, &float32, shape);

  const dlf_tensor index = index_of(table);
  const dlf_options options = {
      .struct_size = sizeof options, .axis_count = 5, .axes = heads_first, .dst_index = &index, .axis = 1};
  dlf_ucx_connection *prefiller;
  must(dlf_ucx_accept(listener, timeout_ns, &prefiller));
  must(dlf_ucx_receive_batch_into(prefiller, LAYERS, (const dlf_tensor *const *)pools, &options, timeout_ns, NULL));
  dlf_ucx_connection_release(prefiller);

  int used_as[BLOCKS], wrong = 0;
  memset(used_as, -1, sizeof used_as);
  for (int used = 0; used < USED; used++)
    used_as[table[used]] = used;
  for (int layer = 0; layer < LAYERS; layer++) {
    for (int i = 0; i < 2 * BLOCKS * BLOCK; i++) {
      const int half = i / (BLOCKS * BLOCK), used = used_as[i / BLOCK % BLOCKS], at = i % BLOCK;
      const float expected =
          used < 0 ? 0 : value_at(layer, half, used * TOKENS + at / WIDTH % TOKENS, at / (TOKENS * WIDTH), at % WIDTH);
      wrong += ((const float *)pools[layer]->dl_tensor.data)[i] != expected;
    }
    dlf_tensor_release(pools[layer]);
  }
  printf("received %d blocks of %d layers, %d values wrong\n", USED, LAYERS, wrong);
  return wrong != 0;
}

int main(void) {
  unsigned long long secret[2];
  char token[33];
  if (getrandom(secret, sizeof secret, 0) != sizeof secret)
    return 1;
  snprintf(token, sizeof token, "%016llx%016llx", secret[0], secret[1]);

  dlf_ucx_listener *listener;
  must(dlf_ucx_listen(NULL, 0, token, NULL, &listener));
  const pid_t child = fork();
  if (child < 0)
    return 1;
  const int failed = child ? decode(listener) : prefill(dlf_ucx_listener_port(listener), token);
  dlf_ucx_listener_release(listener);

  int status = 0;
  if (child)
    waitpid(child, &status, 0);
  return failed || status != 0;
}
