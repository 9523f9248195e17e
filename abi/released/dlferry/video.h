/* Converts between RGB and the three planes of a video frame, on the host or a CUDA GPU. All of it is since 0.2. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DLF_COLOR_BT601 1
#define DLF_COLOR_BT709 2
#define DLF_COLOR_BT2020 3 /* with non-constant luminance */

#define DLF_RANGE_LIMITED 0 /* in 8 bits, luma is 16 to 235 and chroma 16 to 240 */
#define DLF_RANGE_FULL 1

#define DLF_CHROMA_BILINEAR 0
#define DLF_CHROMA_NEAREST 1

/* Where a chroma sample lies among the luma samples that share it. */
#define DLF_SITING_LEFT 0     /* in the left column, half-way down, as in H.264 and HEVC */
#define DLF_SITING_CENTER 1   /* as in JPEG */
#define DLF_SITING_TOP_LEFT 2 /* as in BT.2020 */

struct dlf_color {
  uint32_t struct_size;
  uint32_t matrix; /* DLF_COLOR_*. It has no default, since a guess would give wrong colours in silence */
  uint32_t range;  /* DLF_RANGE_* */
  uint32_t chroma; /* DLF_CHROMA_* */
  uint32_t siting; /* DLF_SITING_* */
  /* The bits of a sample in uint16 planes that keep them low, as yuv420p10 does. With 0 they are the high bits, as in
   * P010 and P016, or those of a video array's format. */
  uint32_t bits;
};

/* Both need `options.color`. The planes are uint8 or uint16, with any strides: `y` is [height, width], and `u` and `v`
 * have that size, or half or a quarter of it along either axis, rounded up. All three may have one more axis in front,
 * for a batch of frames.
 *
 * RGB is [height, width, 3 or 4] behind that axis, and runs from 0 to 255 whatever its type and the planes' depth. A
 * fourth channel is written as 255, and never read. `axes`, `scale` and `bias` apply as in a copy from or to such a
 * tensor, and integers are rounded and clamped. Streams, events and the background are as for dlf_copy. Only the planes
 * cross a GPU's link. */
DLF_API dlf_error *dlf_yuv_to_rgb(const dlf_tensor *dst, const dlf_tensor *y, const dlf_tensor *u, const dlf_tensor *v,
                                  const dlf_options *options, dlf_event **done);
DLF_API dlf_error *dlf_rgb_to_yuv(const dlf_tensor *y, const dlf_tensor *u, const dlf_tensor *v, const dlf_tensor *src,
                                  const dlf_options *options, dlf_event **done);

#ifdef __cplusplus
}
#endif
