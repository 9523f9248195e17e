/* The CUDA part of dlferry. It needs no CUDA header, and every function exists in a build without CUDA, where no
 * CUDA context can be had. Every function here is in version 0.1 unless its comment names a later one. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Contexts and SM partitions ---- */

/* A new CUcontext of its own (cuCtxCreate), where dlf_context_open gives the device's primary context. It is destroyed
 * once the context and everything made from it are released. */
DLF_API dlf_error *dlf_cuda_context_create(int32_t ordinal, uint32_t cu_ctx_flags, dlf_context **context);

#define DLF_CUDA_PARTITION_NONE 0          /* a context that has the whole device; an invalid request */
#define DLF_CUDA_PARTITION_GREEN 1         /* SMs of its own; shares the primary context's memory */
#define DLF_CUDA_PARTITION_EXEC_AFFINITY 2 /* CU_EXEC_AFFINITY_TYPE_SM_COUNT: a cap on SMs; needs MPS */

/* Makes `count` contexts, or none. Counts are rounded up. One entry may be 0: all the SMs that are left.
 * Live green partitions share no SM, across all calls, and give their SMs back on their last release.
 * dlf_context_get_info gives each one's CUcontext and stream, for the caller's own kernels. */
DLF_API dlf_error *dlf_cuda_partition(int32_t ordinal, int32_t mechanism, size_t count, const uint32_t *sm_counts,
                                      dlf_context **contexts);
/* The SMs granted, and the mechanism that limits them. Either pointer may be NULL. */
DLF_API dlf_error *dlf_cuda_context_get_sms(dlf_context *context, uint32_t *sm_count, int32_t *mechanism);

/* ---- Streams, since 0.2 ---- */

typedef struct dlf_cuda_stream dlf_cuda_stream;

/* A non-blocking stream of any CUDA context or partition, which it keeps alive. Transfers on two can overlap. */
DLF_API dlf_error *dlf_cuda_stream_create(dlf_context *context, dlf_cuda_stream **stream);
/* The CUstream, for dlf_options and the caller's own kernels; NULL for NULL. */
DLF_API void *dlf_cuda_stream_get_native(dlf_cuda_stream *stream);
/* Waits for the work that is queued on it. */
DLF_API dlf_error *dlf_cuda_stream_wait(dlf_cuda_stream *stream);
/* Work that is queued still runs. It waits only if that destroys the context. */
DLF_API void dlf_cuda_stream_release(dlf_cuda_stream *stream);

/* ---- Array formats: none of these needs a device, or CUDA ---- */

typedef struct dlf_cuda_format_info {
  uint32_t struct_size;
  uint32_t cu_flags; /* the CUDA_ARRAY3D_* flags that the format needs */
  const char *name;  /* static; as in cuda.h, without CU_AD_FORMAT_: "UNORM_INT8X4" */
  DLDataType dtype;  /* of one stored value */
  /* Stored values in a texel, or in a block: the last axis of a tensor of stored values. 0 where that is the array's
   * count of channels, or each plane's. */
  uint32_t values;
  uint32_t channels;   /* 0 where the array chooses 1, 2 or 4 */
  uint32_t block_edge; /* in texels: 4 for BC1 to BC7, and else 1 */
  uint32_t planes;     /* 1 unless it is planar */
  uint32_t normalized; /* 1 if each stored value is a UNORM or SNORM code, so that float tensors are scaled */
} dlf_cuda_format_info;

/* Lists the CUarray_format numbers that this version knows, from index 0, and gives 0 after the last. */
DLF_API uint32_t dlf_cuda_format_at(size_t index);
/* An unknown number is UNSUPPORTED. */
DLF_API dlf_error *dlf_cuda_format_get_info(uint32_t format, dlf_cuda_format_info *info);
/* The plain format that stores `dtype`, or with `normalized` its UNORM or SNORM one. `channels` is 1 to 4, or 0 for the
 * type's lanes. Three channels need an array of four. */
DLF_API dlf_error *dlf_cuda_format_for(const DLDataType *dtype, uint32_t channels, int32_t normalized,
                                       uint32_t *format);

/* ---- Arrays ---- */

typedef struct dlf_cuda_array dlf_cuda_array;

typedef struct dlf_cuda_array_desc {
  uint32_t struct_size;
  uint32_t format;               /* a CUarray_format */
  uint64_t width, height, depth; /* in texels, as in CUDA_ARRAY3D_DESCRIPTOR: 0 for an axis that is absent */
  uint32_t channels;             /* 0: the format's own count, or 1 */
  uint32_t cu_flags;             /* CUDA_ARRAY3D_*; those that the format needs are added */
  uint32_t levels;               /* mipmap levels; 0 for a plain array */
  uint32_t reserved;
} dlf_cuda_array_desc;

/* Its contents are undefined. It keeps its memory, whatever contexts are released. */
DLF_API dlf_error *dlf_cuda_array_create(dlf_context *context, const dlf_cuda_array_desc *desc, dlf_cuda_array **array);
/* Borrows a CUarray of `context`, never a mipmapped one. It must outlive the result. */
DLF_API dlf_error *dlf_cuda_array_adopt(dlf_context *context, void *cu_array, dlf_cuda_array **array);
/* One mipmap level or plane, as an array that keeps its parent alive. Any other array is its own level 0 and plane 0.
 * The caller releases the part. */
DLF_API dlf_error *dlf_cuda_array_part(dlf_cuda_array *array, uint32_t level, uint32_t plane, dlf_cuda_array **part);
/* `native`, if not NULL, receives the CUarray, or the CUmipmappedArray where there are levels. */
DLF_API dlf_error *dlf_cuda_array_get_desc(dlf_cuda_array *array, dlf_cuda_array_desc *desc, void **native);

/* The tensor covers a box whose corner is `origin` (x, y, z in texels; NULL is zero). It is [depth, height, width,
 * channels], without the axes that the array lacks, once `options.axes` is applied; the axis of a single channel may be
 * left out. It may have any strides, lie in any memory and have any type that converts.
 *
 * - UNORM and SNORM: an integer tensor holds the stored codes, and a float tensor is scaled.
 * - Three channels fit an array of four. Reading drops alpha, and writing stores what a texture reads as 1, which for
 *   integers of 8 and 16 bits is the largest code.
 * - BC1 to BC7: uint8 [depth, block rows, block columns, 8 or 16] holds blocks, with `origin` on the block grid. Any
 *   other tensor holds texels, which are encoded and decoded as in texture.h.
 * - Video formats: with `options.color`, the tensor is RGB as in video.h. Without it, packed formats move their stored
 *   words, and planar ones go part by part.
 * - Writing a whole mipmapped array fills level 0 from the tensor, and each other level with a box filter (since 0.2).
 *   Reading one goes part by part.
 *
 * Both are staged: they wait for their streams, cannot be captured, and have finished on return, even with `done`,
 * unless they run in the background. */
DLF_API dlf_error *dlf_cuda_array_write(dlf_cuda_array *dst, const uint64_t *origin, const dlf_tensor *src,
                                        const dlf_options *options, dlf_event **done);
DLF_API dlf_error *dlf_cuda_array_read(const dlf_tensor *dst, dlf_cuda_array *src, const uint64_t *origin,
                                       const dlf_options *options, dlf_event **done);

/* Zero is every field's default. */
typedef struct dlf_cuda_texture_desc {
  uint32_t struct_size;
  /* CU_TRSF_*. Those that the array needs are added: SRGB for an sRGB format, NORMALIZED_COORDINATES for mipmaps, and
   * READ_AS_INTEGER for 32-bit integers. */
  uint32_t cu_flags;
  uint32_t filter_mode;      /* a CUfilter_mode, within a level and between levels */
  uint32_t address_modes[3]; /* a CUaddress_mode for each of x, y and z */
} dlf_cuda_texture_desc;

/* A CUtexObject or CUsurfObject for the caller's kernels in the array's context. The array owns it, and gives the same
 * one when asked again. `desc` may be NULL. A surface needs CUDA_ARRAY3D_SURFACE_LDST. */
DLF_API dlf_error *dlf_cuda_array_get_texture(dlf_cuda_array *array, const dlf_cuda_texture_desc *desc,
                                              uint64_t *texture);
DLF_API dlf_error *dlf_cuda_array_get_surface(dlf_cuda_array *array, uint64_t *surface);
/* Waits for the work that is queued in the array's context, unless the array is adopted and has no texture or surface.
 */
DLF_API void dlf_cuda_array_release(dlf_cuda_array *array);

#ifdef __cplusplus
}
#endif
