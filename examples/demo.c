/* Moves a batch of uint8 NHWC images to the GPU as float16 NCHW, or to the CPU where there is no GPU. */
#include "example.h"

enum { N = 32, H = 224, W = 224, C = 3, PIXELS = H * W, COUNT = N * PIXELS * C, REPEATS = 3 };

int main(void) {
  dlf_context *cpu = open_context("cpu"), *gpu = open_gpu();
  dlf_tensor *images = allocate(cpu, "uint8", 4, (int64_t[]){N, H, W, C});
  dlf_tensor *planes = allocate(gpu ? gpu : cpu, "float16", 4, (int64_t[]){N, C, H, W});
  uint8_t *pixels = images->dl_tensor.data;
  for (long i = 0; i < COUNT; i++)
    pixels[i] = (uint8_t)(i % 251);

  /* One call changes the device, the order of the axes and the type. */
  const dlf_options to_nchw = {.struct_size = sizeof to_nchw, .axis_count = 4, .axes = (int32_t[]){0, 3, 1, 2}};
  check(dlf_copy(planes, images, &to_nchw, NULL));

  char route[1024];
  check(dlf_explain(planes, images, &to_nchw, route, sizeof route));
  printf("uint8 [%d,%d,%d,%d] on the CPU to float16 [%d,%d,%d,%d] on the %s\nRoute: %s\n", N, H, W, C, N, C, H, W,
         gpu ? "GPU" : "CPU", route);

  /* The first call also started threads and touched new pages. */
  const double start = seconds();
  for (int i = 0; i < REPEATS; i++)
    check(dlf_copy(planes, images, &to_nchw, NULL));
  const double each = (seconds() - start) / REPEATS;
  printf("Speed: %.2f ms a batch, %.0f images a second\n", 1e3 * each, N / each);

  check(dlf_move(&planes, cpu, NULL));
  const uint16_t *halves = planes->dl_tensor.data;
  long wrong = 0;
  for (long n = 0; n < N; n++)
    for (long c = 0; c < C; c++)
      for (long p = 0; p < PIXELS; p++)
        wrong += float16_value(halves[(n * C + c) * PIXELS + p]) != (float)pixels[(n * PIXELS + p) * C + c];

  dlf_tensor_release(planes);
  dlf_tensor_release(images);
  dlf_context_release(gpu);
  dlf_context_release(cpu);
  return report(wrong, COUNT);
}
