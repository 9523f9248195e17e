/* dlferry moves any DLPack tensor, with any strides and type, from any memory to any other.
 *
 * Any function may be called from any thread. None needs or changes the caller's current CUDA context, and none keeps
 * anything per thread. A function that can fail returns NULL on success, and otherwise an error that the caller
 * releases; it has then leaked nothing, and has set its result pointers to NULL. Releasing NULL does nothing.
 *
 * A struct that may grow starts with `struct_size`: zero the struct, then set that field to its sizeof.
 * Every function here is in version 0.1 unless its comment names a later one. */
#pragma once
#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#define DLF_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef struct DLManagedTensorVersioned dlf_tensor;
typedef struct dlf_context dlf_context;
typedef struct dlf_event dlf_event;
typedef struct dlf_plan dlf_plan;
typedef struct dlf_error dlf_error;
typedef struct dlf_color dlf_color; /* video.h */

/* The version of the library that is loaded: major << 16 | minor << 8 | patch. */
DLF_API uint32_t dlf_version(void);

/* ---- Errors ---- */

#define DLF_ERROR_INVALID_ARGUMENT 1 /* the call is wrong */
#define DLF_ERROR_UNSUPPORTED 2      /* the call is well formed, but this build, driver or device cannot do it */
#define DLF_ERROR_UNAVAILABLE 3      /* no such device, driver or plugin here, or no SMs left */
#define DLF_ERROR_OUT_OF_MEMORY 4
#define DLF_ERROR_DEVICE 5      /* the driver failed; the context is still usable */
#define DLF_ERROR_DEVICE_LOST 6 /* the context is unusable from now on */
#define DLF_ERROR_INTERNAL 7
#define DLF_ERROR_TIMEOUT 8      /* no peer came in time; nothing has happened, and the call may be made again */
#define DLF_ERROR_DISCONNECTED 9 /* the connection or listener is unusable from now on */

/* One of DLF_ERROR_*, or 0 for NULL. */
DLF_API int32_t dlf_error_code(const dlf_error *error);
/* The driver's own code, such as the CUresult; 0 if there is none. */
DLF_API int32_t dlf_error_native_code(const dlf_error *error);
/* UTF-8 text for a person, which lives as long as the error; empty for NULL. */
DLF_API const char *dlf_error_message(const dlf_error *error);
DLF_API void dlf_error_release(dlf_error *error);
/* For libraries that build on this one. The message is copied, and a code that is none of DLF_ERROR_* becomes INTERNAL.
 * Never NULL: where not even an error can be allocated, it is one that says so. */
DLF_API dlf_error *dlf_error_create(int32_t code, int32_t native_code, const char *message);

/* ---- Contexts: places where tensors live ---- */

typedef struct dlf_context_info {
  uint32_t struct_size;
  uint32_t reserved;
  DLDevice device;         /* the label of the tensors that are allocated here */
  const char *description; /* lives as long as the context */
  void *native;            /* CUcontext, cl_context, ...; NULL for the CPU */
  /* For the caller's use: on CUDA a non-blocking stream of the context's own, and on a plugin's device the default
   * stream. NULL where there are none. */
  void *stream;
} dlf_context_info;

/* Opens "cpu", "cuda", "cuda_host" (pinned memory), "cuda_managed", or a plugin's device by its name or device type,
 * such as "opencl": plugin.h says how that is found. An index may follow, as in "cuda:1" or "cuda(1)". A device that is
 * not here is UNAVAILABLE, and a name that is no device's INVALID_ARGUMENT.
 *
 * The CUDA names use the GPU's primary context, which PyTorch, CuPy and the CUDA runtime use too. The first one opened
 * starts the driver, and waits for kernels that are running in that context. */
DLF_API dlf_error *dlf_context_open(const char *name, dlf_context **context);
/* Borrows the application's own context, such as a CUcontext, for a device that is named as in dlf_context_open. It
 * must outlive everything that is made from it. */
DLF_API dlf_error *dlf_context_adopt(const char *name, void *native, dlf_context **context);
DLF_API dlf_error *dlf_context_get_info(dlf_context *context, dlf_context_info *info);
/* Gives cached memory back to the driver. It may wait for the context's running kernels. */
DLF_API dlf_error *dlf_context_trim(dlf_context *context);
/* Adds a reference, which needs a release of its own. */
DLF_API void dlf_context_retain(dlf_context *context);
/* Tensors keep their memory, whatever contexts are released. */
DLF_API void dlf_context_release(dlf_context *context);

/* ---- Tensors ----
 *
 * To pass a part of a tensor to a call that only borrows it, copy its struct, and change the shape, strides, `data` or
 * `byte_offset` of the copy. Keep the other fields, which tell dlferry whose memory it is. */

/* Allocates a dense row-major tensor, aligned to 256 bytes, with undefined contents. `data` is NULL if it is empty.
 * CUDA device memory is ordered by the legacy default stream: see dlf_tensor_record_stream. */
DLF_API dlf_error *dlf_tensor_alloc(dlf_context *context, const DLDataType *dtype, int32_t ndim, const int64_t *shape,
                                    dlf_tensor **tensor);
/* The same, but CUDA device memory is ordered by `stream`, as the result of a clone on it is. Since 0.2. */
DLF_API dlf_error *dlf_tensor_alloc_on_stream(dlf_context *context, const DLDataType *dtype, int32_t ndim,
                                              const int64_t *shape, void *stream, dlf_tensor **tensor);
/* Makes a tensor of the caller's memory, copying `view` with its shape and strides. `release(user)`, if given, runs
 * when the tensor is released, and never if this call fails. */
DLF_API dlf_error *dlf_tensor_wrap(const DLTensor *view, uint64_t dlpack_flags, void (*release)(void *), void *user,
                                   dlf_tensor **tensor);
/* Both take ownership on success only. The legacy struct has no flags, so it cannot hold a read-only or padded tensor.
 */
DLF_API dlf_error *dlf_tensor_from_legacy(DLManagedTensor *legacy, dlf_tensor **tensor);
DLF_API dlf_error *dlf_tensor_to_legacy(dlf_tensor *tensor, DLManagedTensor **legacy);
/* CUDA device memory that we allocated may be released while work on it is still queued on the stream that made it.
 * This allows the same for `stream`, which must outlive the tensor, and for our pinned and managed memory. It does
 * nothing for other tensors.
 *
 * DLF_STREAM_ANY (since 0.2) allows it for every stream of the tensor's GPU, even one that is destroyed by then: in
 * the primary context, its green contexts, and any context that was created or adopted here and is not yet released.
 * Such memory is set aside when it is released, and an occasional release waits for all that GPU's work, which makes
 * all of it reusable. */
DLF_API dlf_error *dlf_tensor_record_stream(dlf_tensor *tensor, void *stream);
/* Runs the deleter of any producer's tensor. Memory that we allocated must be idle, but for the work that
 * dlf_tensor_record_stream describes, or that its plugin allows. */
DLF_API void dlf_tensor_release(dlf_tensor *tensor);

/* ---- Transfers ---- */

#define DLF_SATURATE 1u              /* overflow gives the largest finite value, and integers clamp */
#define DLF_ROUND 2u                 /* floats become integers by rounding to nearest even, not by truncating */
#define DLF_SOURCE_STREAM 4u         /* `source_stream` counts, even if NULL */
#define DLF_BACKGROUND 8u            /* any route returns at once: see "Background transfers". Since 0.2 */
#define DLF_SCALE_UP 16u             /* `scale_out` is rounded up, so that no value saturates. Since 0.2 */
#define DLF_ONE_THREAD 32u           /* see "Hints". Since 0.2 */
#define DLF_NON_TEMPORAL 64u         /* likewise */
#define DLF_STREAM_NONE ((void *)-1) /* the tensors are ready: wait for no stream */
#define DLF_STREAM_ANY ((void *)-2)  /* for dlf_tensor_record_stream; every other call refuses it */

/* `options` may be NULL in every call; zero is every field's default. */
typedef struct dlf_options {
  uint32_t struct_size;
  uint32_t flags;
  /* Of the result. All zero takes the destination's in a copy, and otherwise keeps the source's, which is refused where
   * `scale` or `bias` would be applied to integers. */
  DLDataType dtype;
  int32_t axis_count;  /* the source's ndim if there are `axes`, and else 0 */
  const int32_t *axes; /* result axis i is source axis axes[i], as in numpy.transpose */
  /* The context, such as a partition, that runs the kernels; by default the stream's, or else the tensor's. Where a
   * plugin's device has several contexts, it names the one that owns the application's buffers. A context that can
   * take no part in the transfer is refused. */
  dlf_context *run_on;
  /* The transfer starts after the work queued here, and later work here sees it finished. It belongs to the
   * destination's device, or to the source's if the destination is host memory. NULL is the legacy default stream of
   * each CUDA tensor's context, or the default stream of a plugin's device. */
  void *stream;
  void *source_stream; /* orders the source in the same way, with DLF_SOURCE_STREAM */
  /* result = source * scale + bias, in float32 with one rounding. Both are tensors of any real type, on the host or on
   * the GPU that runs the transfer. Without `block`, they broadcast against the result by NumPy's rule. */
  const dlf_tensor *scale;
  const dlf_tensor *bias;

  /* ---- The rest is since 0.2 ---- */

  /* These make a copy, or every pair of a batch, an indexed one: see dlf_copy_indexed. */
  const dlf_tensor *dst_index;
  const dlf_tensor *src_index;
  int32_t axis; /* the axis that indexes pick along; a negative one counts from the last */

  /* Block scaling. `block` divides the quantised tensor into blocks: it has an extent for each axis of that tensor, or
   * -1 for a whole axis. Blocks at the edges may be smaller, and lanes lengthen the last axis. Scales have one element
   * for each block. They lie in the quantised tensor's own axes, whatever `axes` says, and share its index.
   *
   * With `scale_out`, the destination is the quantised tensor: each block's scale is derived from its largest
   * magnitude and written there, and the values are divided by it, rounded to nearest even and saturated. Otherwise the
   * source is, and `scale` and `bias` have one element for each block. docs/quantization.md gives the rules. */
  int32_t block_count; /* the number of axes if there is a `block`, and else 0 */
  const int64_t *block;
  const dlf_tensor *scale_out;
  /* A second level, as NVFP4 has: one element, by which every block's scale is multiplied. To quantise, either give it,
   * or have it derived from the whole source and written to `tensor_scale_out`, which is float32. */
  const dlf_tensor *tensor_scale;
  const dlf_tensor *tensor_scale_out;

  /* For a batch: NULL, or an entry for each pair, which may be NULL. An entry may set `axes`, `axis`, `block`, the five
   * tensors of factors, DLF_SATURATE, DLF_ROUND and DLF_SCALE_UP. What it sets replaces the batch's for that pair. */
  const struct dlf_options *const *pairs;

  const dlf_color *color; /* for the calls of video.h, and for whole video arrays */
} dlf_options;

/* Copies `src` into `dst`, converting its type. The shapes must be equal once `axes` is applied; strides are free.
 * Lanes are one more axis, or if the other tensor has no such axis, they lengthen the last one. Only the destination's
 * own elements change. If the two overlap, the result is as if the source had been read first.
 *
 * With `done` NULL a transfer has finished on return. Otherwise `*done` tracks it, and the caller releases that event.
 * A direct transfer (between a CUDA GPU's device or managed memory and that GPU or pinned memory, without overlap) is
 * then only queued, and can be captured into a graph. A flat copy within a plugin's context may be only queued too. The
 * memory of either must stay valid until it finishes. Any other transfer is staged. Without DLF_BACKGROUND, that has
 * finished on return, and pageable memory is needed only during the call, as structs, shapes and streams always are. */
DLF_API dlf_error *dlf_copy(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options, dlf_event **done);
/* Copies each `src[i]` into `dst[i]`, as if every source had been read first. All pairs are checked before any is
 * written, and two destinations that have an element's bits in common are refused. */
DLF_API dlf_error *dlf_copy_batch(size_t count, const dlf_tensor *const *dst, const dlf_tensor *const *src,
                                  const dlf_options *options, dlf_event **done);
/* dst[dst_index[i]] = src[src_index[i]], along `options.axis`. An index is int32 or int64 with one axis; NULL names
 * all of its side's slices, in order, and both sides must name equally many. `axes` must keep the indexed axis in
 * place. The two may be one pool, or overlap otherwise: the result is as if the source had been read first. That is
 * direct only if the indexes are labelled cpu, and no slice is both read and written.
 *
 * Indexes labelled cpu are checked during the call, and where they repeat a destination, the last entry wins. Others
 * are read when the work runs. There, -1 is padding, which skips its pair. Any other entry that is out of range skips
 * its pair too, and the call or its event then gives INVALID_ARGUMENT; the other pairs have been copied. Where a GPU
 * reads a `dst_index` that repeats a slice, each element of that slice comes from one of its sources. */
DLF_API dlf_error *dlf_copy_indexed(const dlf_tensor *dst, const dlf_tensor *dst_index, const dlf_tensor *src,
                                    const dlf_tensor *src_index, const dlf_options *options, dlf_event **done);
/* Allocates a dense row-major tensor in `to`, which may wait, and copies `src` into it. */
DLF_API dlf_error *dlf_clone(dlf_tensor **result, const dlf_tensor *src, dlf_context *to, const dlf_options *options,
                             dlf_event **done);
/* Replaces `*tensor` with a dense row-major one in `to`, and has finished on return. It copies only if it must, and
 * then releases the old one. Otherwise the tensor keeps its memory, alignment, `byte_offset` and flags, read-only
 * included. On failure `*tensor` is untouched and still the caller's. */
DLF_API dlf_error *dlf_move(dlf_tensor **tensor, dlf_context *to, const dlf_options *options);
DLF_API dlf_error *dlf_move_legacy(DLManagedTensor **tensor, dlf_context *to, const dlf_options *options);
/* Describes the plan that dlf_copy would run, and touches neither tensor. Always NUL-terminated, cut to fit. It is for
 * a person: the wording may change. */
DLF_API dlf_error *dlf_explain(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options, char *text,
                               size_t capacity);
/* For libraries that move a tensor by means of their own. It checks all that dlf_copy would, waits for the work that
 * dlf_copy would follow, and moves nothing. A tensor labelled cpu may have NULL `data` here, to stand for memory that
 * is elsewhere. Since 0.2. */
DLF_API dlf_error *dlf_copy_await(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options);

/* ---- Hints, since 0.2 ----
 *
 * Two flags are for a library that moves a large tensor in chunks, and so knows more than one call can. They change no
 * result. With DLF_ONE_THREAD, no worker helps the thread that runs the transfer. With DLF_NON_TEMPORAL, a copy within
 * host memory is planned as if it outgrew the caches, so its stores bypass them where they can. Both belong to a whole
 * batch, and to a plan. */

/* ---- Prepared transfers, since 0.2 ----
 *
 * A plan is a transfer that has been checked and planned, and can be run any number of times, on any stream and from
 * any thread. Preparing it touches no tensor's memory. Each run reads the source, the indexes and the factors afresh.
 *
 * The plan keeps the contexts that it needs alive, and needs no struct or shape after the call that makes it. The
 * tensors' memory is still the caller's, and must be valid whenever the plan runs. Streams and DLF_BACKGROUND belong to
 * a run, so these three refuse them. */
DLF_API dlf_error *dlf_plan_copy(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options,
                                 dlf_plan **plan);
DLF_API dlf_error *dlf_plan_copy_batch(size_t count, const dlf_tensor *const *dst, const dlf_tensor *const *src,
                                       const dlf_options *options, dlf_plan **plan);
DLF_API dlf_error *dlf_plan_copy_indexed(const dlf_tensor *dst, const dlf_tensor *dst_index, const dlf_tensor *src,
                                         const dlf_tensor *src_index, const dlf_options *options, dlf_plan **plan);
/* Does what the unprepared call would, and can be captured where that could. Of `options`, only `stream`,
 * `source_stream`, DLF_SOURCE_STREAM and DLF_BACKGROUND may be set. */
DLF_API dlf_error *dlf_plan_run(const dlf_plan *plan, const dlf_options *options, dlf_event **done);
/* As dlf_explain. */
DLF_API dlf_error *dlf_plan_explain(const dlf_plan *plan, char *text, size_t capacity);
/* Runs that are under way go on. */
DLF_API void dlf_plan_release(dlf_plan *plan);

/* ---- Background transfers, since 0.2 ----
 *
 * With DLF_BACKGROUND, which needs `done`, a copy, clone, array transfer or run of a plan returns once it has been
 * checked. A direct transfer is queued, as without the flag. A staged one runs on a thread of the library's, after the
 * work that is queued on its streams at the call, and its failure comes from its event.
 *
 * All of its memory, pageable memory and a clone's result included, must stay valid until the event finishes. So must
 * a stream of a plugin that has no events. Nothing follows it, not even later work on its own stream, until the event
 * is waited for or ordered.
 *
 * Up to 1024 may be unfinished; one more call waits for room. In a forked child, the parent's give UNAVAILABLE. */

/* ---- Events ---- */

/* A negative timeout waits for ever, and only then may `finished` be NULL. Zero polls. An error means that the work has
 * stopped, and every later wait repeats it. The event of a captured transfer may only be released, and gives
 * UNSUPPORTED. */
DLF_API dlf_error *dlf_event_wait(dlf_event *event, int64_t timeout_ns, int32_t *finished);
/* Later work on `stream` waits for the event. NULL is the legacy default stream of the context that ran the transfer.
 * No stream can wait for a staged transfer in the background, so for one of those it is this call that waits. */
DLF_API dlf_error *dlf_event_order(dlf_event *event, void *stream);
/* Never waits, and cancels nothing. */
DLF_API void dlf_event_release(dlf_event *event);

/* ---- Names and numbers: none of these needs a device ---- */

/* Ignores case, underscores and blanks around the name. A name that is no device type is sought among the plugins,
 * which may load them. */
DLF_API dlf_error *dlf_device_type_parse(const char *name, int32_t *device_type);
/* A static string, or NULL if the type is unknown. */
DLF_API const char *dlf_device_type_name(int32_t device_type);
/* Names are those of NumPy and ml_dtypes, with xN for lanes: "float32", "bfloat16", "float8_e4m3fn", "int8x4". */
DLF_API dlf_error *dlf_dtype_parse(const char *name, DLDataType *dtype);
/* 32 bytes hold any name. */
DLF_API dlf_error *dlf_dtype_name(const DLDataType *dtype, char *text, size_t capacity);
/* To and from cudnnDataType_t. What has no counterpart is UNSUPPORTED. */
DLF_API dlf_error *dlf_dtype_from_cudnn(int32_t cudnn_type, DLDataType *dtype);
DLF_API dlf_error *dlf_dtype_to_cudnn(const DLDataType *dtype, int32_t *cudnn_type);

#ifdef __cplusplus
}
#endif
