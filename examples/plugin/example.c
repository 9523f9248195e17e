/* A whole plugin, with the required slots only. It needs the installed headers, and does not link to dlferry:
 *
 *   cc -std=c99 -shared -fPIC $(pkg-config --cflags dlferry) example.c -o example.so
 *   dlferry check-plugin example.so
 *
 * Its device is made up, so that it runs anywhere. Put your own driver's calls in place of the first part. */
#include <dlferry/plugin.h>

#include <stdlib.h>
#include <string.h>

/* ---- The driver ---- */

enum { NPU_OK, NPU_NO_MEMORY, NPU_OUT_OF_RANGE };
enum { NPU_CARDS = 2, NPU_LARGEST_BUFFER = 1 << 30 };

/* A buffer is known by a handle, which is not the address of its bytes. */
typedef struct npu_buffer {
  uint64_t size;
  unsigned char bytes[];
} npu_buffer;

static int npu_create(uint64_t size, npu_buffer **buffer) {
  *buffer = size <= NPU_LARGEST_BUFFER ? malloc(sizeof(npu_buffer) + size) : NULL;
  if (!*buffer)
    return NPU_NO_MEMORY;
  (*buffer)->size = size;
  return NPU_OK;
}

static void npu_destroy(npu_buffer *buffer) { free(buffer); }

static int npu_download(const npu_buffer *buffer, uint64_t offset, uint64_t size, void *to) {
  if (offset > buffer->size || size > buffer->size - offset)
    return NPU_OUT_OF_RANGE;
  memcpy(to, buffer->bytes + offset, size);
  return NPU_OK;
}

static int npu_upload(npu_buffer *buffer, uint64_t offset, uint64_t size, const void *from) {
  if (offset > buffer->size || size > buffer->size - offset)
    return NPU_OUT_OF_RANGE;
  memcpy(buffer->bytes + offset, from, size);
  return NPU_OK;
}

/* ---- The plugin ---- */

/* What one open device needs: here, nothing but its name. */
struct dlf_plugin_device {
  const char *description;
};

static const dlf_plugin_host *library;

/* A slot returns NULL on success. The driver's own code reaches the caller as dlf_error_native_code. */
static dlf_error *error_for(int status) {
  if (status == NPU_OK)
    return NULL;
  if (status == NPU_NO_MEMORY)
    return library->error_create(DLF_ERROR_OUT_OF_MEMORY, status, "the card has no room for the buffer");
  return library->error_create(DLF_ERROR_INVALID_ARGUMENT, status, "the bytes lie outside the buffer");
}

/* A real driver starts here, and not in dlf_plugin_v1. */
static dlf_error *count_devices(int32_t *count) {
  *count = NPU_CARDS;
  return NULL;
}

static dlf_error *open_device(int32_t index, dlf_plugin_device **device, dlf_plugin_device_info *info) {
  static dlf_plugin_device cards[NPU_CARDS] = {{"the first made-up card"}, {"the second made-up card"}};
  *device = &cards[index];
  info->description = cards[index].description;
  return NULL;
}

static void close_device(dlf_plugin_device *device) { (void)device; }

/* The handle becomes the tensor's `data`. The library never adds to it, and passes offsets beside it. */
static dlf_error *allocate(dlf_plugin_device *device, uint64_t bytes, void **data) {
  (void)device;
  npu_buffer *buffer = NULL;
  const int status = npu_create(bytes, &buffer);
  *data = buffer;
  return error_for(status);
}

static void free_data(dlf_plugin_device *device, void *data) {
  (void)device;
  npu_destroy(data);
}

static dlf_error *read_bytes(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes, void *host) {
  (void)device;
  return error_for(npu_download(data, offset, bytes, host));
}

static dlf_error *write_bytes(dlf_plugin_device *device, void *data, uint64_t offset, uint64_t bytes,
                              const void *host) {
  (void)device;
  return error_for(npu_upload(data, offset, bytes, host));
}

/* With no flags, `data` is a handle, and the library calls one slot of a device at a time. */
static const dlf_plugin table = {
    .struct_size = sizeof(dlf_plugin),
    .device_type = kDLExtDev,
    .name = "example",
    .count_devices = count_devices,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .free = free_data,
    .read = read_bytes,
    .write = write_bytes,
};

const dlf_plugin *dlf_plugin_v1(const dlf_plugin_host *host) {
  library = host;
  return &table;
}
