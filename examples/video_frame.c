/* From a decoder to a model: each NV12 frame becomes one slot of a normalised float16 NCHW batch, in one pass. */
#include "example.h"

#include <dlferry/video.h>

enum { N = 2, H = 90, W = 160, PITCH = 192, C = 3, BARS = 4, COUNT = N * C * H * W };

static const float mean[C] = {0.485F, 0.456F, 0.406F}, deviation[C] = {0.229F, 0.224F, 0.225F};

/* Colour bars, as BT.709 codes them and as they should look. */
static const uint8_t bar_yuv[BARS][C] = {{235, 128, 128}, {63, 102, 240}, {173, 42, 26}, {32, 240, 118}};
static const double bar_rgb[BARS][C] = {{1, 1, 1}, {1, 0, 0}, {0, 1, 0}, {0, 0, 1}};

static int bar_at(int frame, int x) { return (x * BARS / W + frame) % BARS; }

/* Stands in for a decoder: rows of luma, and then half as many of interleaved U and V, all padded to a pitch. */
static uint8_t surface[H * 3 / 2][PITCH];
static void decode(int frame) {
  for (int y = 0; y < H; y++)
    for (int x = 0; x < W; x++) {
      surface[y][x] = bar_yuv[bar_at(frame, x)][0];
      surface[H + y / 2][x] = bar_yuv[bar_at(frame, x)][1 + x % 2];
    }
}

static dlf_tensor plane(uint8_t *first, int64_t *shape, int64_t *strides) {
  return (dlf_tensor){.version = {1, 0}, .dl_tensor = {first, {kDLCPU, 0}, 2, {kDLUInt, 8, 1}, shape, strides}};
}

int main(void) {
  dlf_context *cpu = open_context("cpu"), *gpu = open_gpu();
  dlf_tensor *batch = allocate(gpu ? gpu : cpu, "float16", 4, (int64_t[]){N, C, H, W});

  /* RGB runs from 0 to 255, so (x / 255 - mean) / deviation is x * scale + bias. */
  dlf_tensor *scale = allocate(cpu, "float32", 3, (int64_t[]){C, 1, 1});
  dlf_tensor *bias = allocate(cpu, "float32", 3, (int64_t[]){C, 1, 1});
  for (int c = 0; c < C; c++) {
    ((float *)scale->dl_tensor.data)[c] = 1 / (255 * deviation[c]);
    ((float *)bias->dl_tensor.data)[c] = -mean[c] / deviation[c];
  }

  /* U and V are two views of one plane, a byte apart. */
  const dlf_tensor y = plane(&surface[0][0], (int64_t[]){H, W}, (int64_t[]){PITCH, 1});
  const dlf_tensor u = plane(&surface[H][0], (int64_t[]){H / 2, W / 2}, (int64_t[]){PITCH, 2});
  const dlf_tensor v = plane(&surface[H][1], (int64_t[]){H / 2, W / 2}, (int64_t[]){PITCH, 2});
  const dlf_color color = {.struct_size = sizeof color, .matrix = DLF_COLOR_BT709, .chroma = DLF_CHROMA_NEAREST};
  const dlf_options options = {.struct_size = sizeof options,
                               .axis_count = 3,
                               .axes = (int32_t[]){2, 0, 1},
                               .scale = scale,
                               .bias = bias,
                               .color = &color};
  for (int frame = 0; frame < N; frame++) {
    decode(frame);
    dlf_tensor slot = *batch;
    slot.dl_tensor.ndim--;
    slot.dl_tensor.shape++;
    slot.dl_tensor.strides++;
    slot.dl_tensor.byte_offset += sizeof(uint16_t) * frame * C * H * W;
    check(dlf_yuv_to_rgb(&slot, &y, &u, &v, &options, NULL));
  }

  /* The model would take `batch` here. The bars' codes were rounded, so allow for a little more than one code. */
  check(dlf_move(&batch, cpu, NULL));
  const uint16_t *halves = batch->dl_tensor.data;
  long wrong = 0;
  for (int i = 0; i < COUNT; i++) {
    const int c = i / (H * W) % C;
    const double value = float16_value(halves[i]) * deviation[c] + mean[c];
    wrong += fabs(value - bar_rgb[bar_at(i / (C * H * W), i % W)][c]) > 1.5 / 255;
  }

  dlf_tensor_release(bias);
  dlf_tensor_release(scale);
  dlf_tensor_release(batch);
  dlf_context_release(gpu);
  dlf_context_release(cpu);
  return report(wrong, COUNT);
}
