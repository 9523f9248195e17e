/* One move turns NCHW into cuDNN's NCHW_VECT_C: [N, C/4, H, W] of int8x4, or [N, C/32, H, W] of int8x32. */
#include "example.h"

enum { N = 2, C = 64, H = 7, W = 9, PIXELS = H * W, COUNT = N * C * PIXELS };

/* Returns how many values are wrong. */
static long vectorize(int8_t *nchw, uint16_t lanes, dlf_context *device, dlf_context *cpu) {
  /* The same memory, with its channels in groups of `lanes`. */
  const DLTensor grouped = {.data = nchw,
                            .device = {kDLCPU, 0},
                            .ndim = 5,
                            .dtype = {kDLInt, 8, 1},
                            .shape = (int64_t[]){N, C / lanes, lanes, H, W}};
  dlf_tensor *tensor;
  check(dlf_tensor_wrap(&grouped, 0, NULL, NULL, &tensor));

  /* A group's axis goes last, and a type with lanes takes them from the last axis. */
  const dlf_options options = {
      .struct_size = sizeof options, .dtype = {kDLInt, 8, lanes}, .axis_count = 5, .axes = (int32_t[]){0, 1, 3, 4, 2}};
  check(dlf_move(&tensor, device, &options));

  int32_t cudnn_type;
  check(dlf_dtype_to_cudnn(&tensor->dl_tensor.dtype, &cudnn_type));
  printf("[%d, %ld, %d, %d] of int8x%d, whose cudnnDataType_t is %d\n", N, (long)tensor->dl_tensor.shape[1], H, W,
         lanes, cudnn_type);

  check(dlf_move(&tensor, cpu, NULL));
  const int8_t *vectors = tensor->dl_tensor.data;
  long wrong = 0;
  for (long n = 0; n < N; n++)
    for (long c = 0; c < C; c++)
      for (long p = 0; p < PIXELS; p++)
        wrong += vectors[((n * C + c) / lanes * PIXELS + p) * lanes + c % lanes] != nchw[(n * C + c) * PIXELS + p];
  dlf_tensor_release(tensor);
  return wrong;
}

int main(void) {
  static int8_t nchw[COUNT];
  for (long i = 0; i < COUNT; i++)
    nchw[i] = (int8_t)(i % 251 - 125);

  dlf_context *cpu = open_context("cpu"), *gpu = open_gpu(), *device = gpu ? gpu : cpu;
  long wrong = vectorize(nchw, 4, device, cpu);
  wrong += vectorize(nchw, 32, device, cpu);
  dlf_context_release(gpu);
  dlf_context_release(cpu);
  return report(wrong, 2L * COUNT);
}
