/* Feeds images to a model: uint8 NHWC becomes float16 NCHW with a mean and a deviation per channel, in one pass. */
#include "example.h"

enum { N = 8, H = 224, W = 224, C = 3, PIXELS = H * W, COUNT = N * PIXELS * C };

static const float mean[C] = {0.485F, 0.456F, 0.406F}, deviation[C] = {0.229F, 0.224F, 0.225F};

int main(void) {
  dlf_context *cpu = open_context("cpu"), *gpu = open_gpu();
  dlf_tensor *images = allocate(cpu, "uint8", 4, (int64_t[]){N, H, W, C});
  uint8_t *pixels = images->dl_tensor.data;
  for (long i = 0; i < COUNT; i++)
    pixels[i] = (uint8_t)(i % 251);

  /* (x / 255 - mean) / deviation is x * scale + bias. Factors broadcast against the result, whose channels are third
   * from the end. */
  dlf_tensor *scale = allocate(cpu, "float32", 3, (int64_t[]){C, 1, 1});
  dlf_tensor *bias = allocate(cpu, "float32", 3, (int64_t[]){C, 1, 1});
  for (int c = 0; c < C; c++) {
    ((float *)scale->dl_tensor.data)[c] = 1 / (255 * deviation[c]);
    ((float *)bias->dl_tensor.data)[c] = -mean[c] / deviation[c];
  }

  const dlf_options options = {.struct_size = sizeof options,
                               .dtype = {kDLFloat, 16, 1},
                               .axis_count = 4,
                               .axes = (int32_t[]){0, 3, 1, 2},
                               .scale = scale,
                               .bias = bias};
  dlf_tensor *input;
  check(dlf_clone(&input, images, gpu ? gpu : cpu, &options, NULL));

  /* The model would take `input` here. Results lie below 4, where float16 rounds by at most 2^-10. */
  check(dlf_move(&input, cpu, NULL));
  const uint16_t *halves = input->dl_tensor.data;
  long wrong = 0;
  for (long n = 0; n < N; n++)
    for (long c = 0; c < C; c++)
      for (long p = 0; p < PIXELS; p++) {
        const double exact = (pixels[(n * PIXELS + p) * C + c] / 255.0 - mean[c]) / deviation[c];
        wrong += fabs(float16_value(halves[(n * C + c) * PIXELS + p]) - exact) > 0.001;
      }

  dlf_tensor_release(input);
  dlf_tensor_release(bias);
  dlf_tensor_release(scale);
  dlf_tensor_release(images);
  dlf_context_release(gpu);
  dlf_context_release(cpu);
  return report(wrong, COUNT);
}
