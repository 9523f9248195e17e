/* Plugins add kinds of device. A plugin is a shared library that exports dlf_plugin_v1. It needs only this header, and
 * does not link to dlferry. It need only move plain bytes; the library supplies strides, conversion, batches and the
 * routes to every other memory. A plugin that is built against this header loads in every later release, and is never
 * unloaded.
 *
 * The last part of this file is for applications, which load and list plugins. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Writing a plugin ---- */

/* The library's services. They live for ever, and later releases add to the end. */
typedef struct dlf_plugin_host {
  uint32_t struct_size;
  uint32_t version; /* as from dlf_version */
  /* Never NULL. `code` is from DLF_ERROR_INVALID_ARGUMENT to DLF_ERROR_INTERNAL; any other, such as TIMEOUT or
   * DISCONNECTED, becomes DEVICE. The message is copied. Returning the error from a slot gives it away. */
  dlf_error *(*error_create)(int32_t code, int32_t native_code, const char *message);
  void (*error_release)(dlf_error *error);
} dlf_plugin_host;

/* The plugin defines these two as it likes. */
typedef struct dlf_plugin_device dlf_plugin_device;
typedef struct dlf_plugin_event dlf_plugin_event;

/* What `open` and `adopt` fill in. It arrives zeroed, but for `struct_size` and, in `open`, `index`. */
typedef struct dlf_plugin_device_info {
  uint32_t struct_size;
  int32_t index;           /* the device_id of its tensors */
  const char *description; /* for a person; it is copied once the slot returns */
  void *native;            /* what dlf_context_get_info shows; with `adopt`, what that takes, and never NULL */
  void *stream;            /* the default stream, if there are streams */
} dlf_plugin_device_info;

/* A library that does not know a flag ignores it. */
#define DLF_PLUGIN_THREAD_SAFE 1u /* slots may run on one device at once; otherwise the library takes turns */
/* `data` is an address, which may lie inside an allocation; otherwise it is a handle */
#define DLF_PLUGIN_POINTERS 2u
#define DLF_PLUGIN_HOST_MEMORY 4u /* and the CPU can use that address, so the library moves the bytes itself */
/* Since 0.2. Slots run only on the thread that has called dlferry, and a transfer that would take another is refused.
 * Release 0.1 ignores this, so a plugin that another thread would harm should check its thread too. */
#define DLF_PLUGIN_CALLING_THREAD 8u

/* Since 0.2. One loop of a job. Strides count bytes. */
typedef struct dlf_plugin_axis {
  int64_t extent, dst_stride, src_stride;
} dlf_plugin_axis;

#define DLF_PLUGIN_JOB_INDEXED 1u /* the last axis counts slices, which `dst_index` and `src_index` pick */

/* Since 0.2. A strided copy within one device. For each position i along every axis, the element at the byte
 *
 *   src_offset + i[0] * axes[0].src_stride + i[1] * axes[1].src_stride + ...
 *
 * of `src` goes to the corresponding byte of `dst`. No such byte is negative, none is written twice, and none is both
 * read and written, although `dst` may equal `src`. */
typedef struct dlf_plugin_job {
  uint32_t struct_size;
  /* Decline a job that has a flag which you do not know: that is how later releases add to a job, as with a conversion.
   */
  uint32_t flags;
  uint32_t element_bytes; /* 1, 2, 4, 8 or 16 */
  uint32_t axis_count;    /* at least 1 */
  /* Extents are positive. Destination strides are positive and ascend, but for that of an indexed axis. Source strides
   * may be zero or negative. */
  const dlf_plugin_axis *axes;
  void *dst;
  uint64_t dst_offset;
  void *src;
  uint64_t src_offset;
  /* With DLF_PLUGIN_JOB_INDEXED, each is on the host, and its entry i replaces position i of the last axis on its side.
   * There are at most 65,536 entries, and all are in range. */
  const int64_t *dst_index, *src_index;
} dlf_plugin_job;

/* One kind of device. Later releases add to the end, and a slot that a table lacks counts as NULL.
 *
 * A slot may be called on any thread, the library's own workers included unless DLF_PLUGIN_CALLING_THREAD is set, but
 * never in a forked child. It returns NULL, or an error, having then leaked nothing and left no work in flight. It must
 * not throw, nor call dlferry. Of a table's `count_devices`, `open`, `adopt` and `close`, one runs at a time, but a
 * device may be open more than once.
 *
 * `data` is a tensor's `data`, and an offset counts bytes from it. Offsets and sizes have any alignment, and no size is
 * zero. A slot changes no byte but those that it is given, since other threads may be writing their neighbours. */
typedef struct dlf_plugin {
  uint32_t struct_size;
  uint32_t flags;
  int32_t device_type; /* a DLDeviceType, other than those of the CPU and CUDA; kDLExtDev if none fits */
  uint32_t reserved;
  const char *name;              /* opens its contexts, as in "name:1": up to 64 letters, digits and underscores */
  const struct dlf_plugin *next; /* another kind of device in the same file, or NULL */

  /* -- Required -- */

  /* The first slot to be called, so the driver may start here. A missing driver is DLF_ERROR_UNAVAILABLE. */
  dlf_error *(*count_devices)(int32_t *count);
  /* `index` is below that count. */
  dlf_error *(*open)(int32_t index, dlf_plugin_device **device, dlf_plugin_device_info *info);
  /* All of the device's memory has been freed, and all of its events released. */
  void (*close)(dlf_plugin_device *device);
  /* `*data` is never NULL, and an address is aligned to 256 bytes. */
  dlf_error *(*allocate)(dlf_plugin_device *device, uint64_t bytes, void **data);
  /* The memory is idle, unless the plugin itself promises its users more. It may be called while the process exits. */
  void (*free)(dlf_plugin_device *device, void *data);
  /* Both have finished on return, and move at most 64 MiB. They need not wait for any stream. */
  dlf_error *(*read)(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, void *host);
  dlf_error *(*write)(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, const void *host);

  /* -- Optional -- */

  /* Borrows the application's own device or context; `close` gives it back. */
  dlf_error *(*adopt)(void *native, dlf_plugin_device **device, dlf_plugin_device_info *info);
  /* Answers DLF_ERROR_INVALID_ARGUMENT unless these bytes are this device's. It is asked about every tensor that the
   * library did not allocate, before anything is written. */
  dlf_error *(*check)(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes);

  /* Both or neither. `map` gives the CPU the device's own bytes, to read or, with `writable`, to change some of. Where
   * that would take a copy or be slow, it declines, by leaving `*host` NULL. Other threads may be using the same range.
   * Once `unmap` returns, the device sees the changes. */
  dlf_error *(*map)(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, int32_t writable,
                    void **host);
  dlf_error *(*unmap)(dlf_plugin_device *device, void *data, void *host);

  /* As `read` and `write`, for `rows` runs of `bytes`, which start `pitch` apart on the device and are adjacent on the
   * host. The pitch is larger than a run. */
  dlf_error *(*read_rows)(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch,
                          uint64_t rows, void *host);
  dlf_error *(*write_rows)(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, uint64_t pitch,
                           uint64_t rows, const void *host);

  /* Copies within the device, between ranges that do not overlap but may be in one allocation. With `synchronize` it
   * need only be queued on `stream`; without, it has finished on return. The library cannot tell whether two different
   * handles share memory, as a buffer and its sub-buffer do, so a plugin that can tell should copy their overlap
   * safely. */
  dlf_error *(*copy)(dlf_plugin_device *device, void *stream, void *dst, uint64_t dst_offset, void *src,
                     uint64_t src_offset, uint64_t bytes);

  /* Waits for the work that is queued on a stream. In every slot, `stream` is the application's handle, or NULL for the
   * device's default stream. A plugin without this slot has no streams. */
  dlf_error *(*synchronize)(dlf_plugin_device *device, void *stream);

  /* All four or none, and only with `synchronize`. They let a copy within the device return before it has run. */
  /* Marks the end of the work that is queued on `stream` so far. */
  dlf_error *(*record)(dlf_plugin_device *device, void *stream, dlf_plugin_event **event);
  /* Says whether that work has finished; with `block`, it waits until it has. */
  dlf_error *(*wait)(dlf_plugin_device *device, dlf_plugin_event *event, int32_t block, int32_t *finished);
  /* Makes later work on `stream` wait for the event. */
  dlf_error *(*order)(dlf_plugin_device *device, dlf_plugin_event *event, void *stream);
  /* Never waits, and cancels nothing. */
  void (*release_event)(dlf_plugin_device *device, dlf_plugin_event *event);

  /* Since 0.2. Both or neither. They keep strided copies on the device, and let it pack and unpack what crosses to the
   * host. A job and all that it points to last only until the slot returns. */
  /* Says, quickly, whether `run_job` can take the job. One that is declined is cut into simpler ones. The answer must
   * always be the same, and hold for any offsets and entries, and for any part of an indexed job. The indexes are NULL
   * here, and so is a `dst` or `src` that stands for memory which has yet to come from `allocate`. Decline two
   * different handles that may share memory: the library then copies through a buffer of its own. */
  int32_t (*accepts_job)(dlf_plugin_device *device, const dlf_plugin_job *job);
  /* It is queued, or has finished, as `copy` is. If `stream` is DLF_STREAM_NONE it is like `write` instead: it has
   * finished on return, and need not wait for any stream. */
  dlf_error *(*run_job)(dlf_plugin_device *device, void *stream, const dlf_plugin_job *job);
} dlf_plugin;

/* The plugin defines this, and nothing else need be exported. It is called once, returns a table that lives for ever,
 * and starts no driver. */
DLF_API const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host);

/* ---- Using plugins ----
 *
 * dlf_context_open finds a plugin by its name or its device type, and loads it on first use. It looks among those given
 * to dlf_plugin_load, the latest first; then in the absolute folders of DLFERRY_PLUGIN_PATH, which are separated by
 * colons; then in the folder beside the library that `pkg-config --variable=plugindir dlferry` names. */

/* Loading a file again does no harm. `*index`, if wanted, is that of the file's first table. */
DLF_API dlf_error *dlf_plugin_load(const char *path, size_t *index);

/* Its strings and table live for ever. */
typedef struct dlf_plugin_info {
  uint32_t struct_size;
  int32_t device_type;     /* 0 if it was skipped */
  const char *path;        /* the file, or a folder that could not be searched */
  const char *name;        /* NULL if it was skipped */
  const char *skipped;     /* why; NULL if it is in use */
  const dlf_plugin *table; /* for tools that test it, padded to this release's size; NULL if it was skipped */
} dlf_plugin_info;

/* Loads every plugin that can be found, which starts no driver, and counts the tables and the files that were skipped.
 */
DLF_API dlf_error *dlf_plugin_count(size_t *count);
/* An index names the same entry for the life of the process. */
DLF_API dlf_error *dlf_plugin_get_info(size_t index, dlf_plugin_info *info);

#ifdef __cplusplus
}
#endif
