/* What `native` points to for the vulkan plugin, where no single handle would do. It needs no Vulkan header. */
#pragma once
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* dlf_context_adopt copies it, and dlf_context_get_info shows one that lives as long as the context. */
typedef struct dlf_vulkan_device {
  uint32_t struct_size;
  uint32_t queue_family; /* that of `queue`; it must own the buffers, unless they are shared concurrently */
  void *instance;        /* a VkInstance, of Vulkan 1.1 or later */
  void *physical_device; /* a VkPhysicalDevice, of Vulkan 1.1 or later */
  void *device;          /* a VkDevice */
  void *queue;           /* a VkQueue, which can do transfers */
  /* Vulkan lets one thread at a time use a queue, so every submission is made between these two, on any thread. They
   * must not call dlferry. Leave both NULL if the application never uses the queue while another thread is in dlferry.
   * The struct that a context shows always has both, for the application's own submissions. */
  void (*lock_queue)(void *user);
  void (*unlock_queue)(void *user);
  void *user;
  /* Since 0.2, and optional. Vulkan does not tell a buffer's usage, so strided copies run as shaders on the
   * application's VkBuffer only if this says that it has STORAGE_BUFFER usage, and a size that is a multiple of 4. It
   * is called on any thread, and must not call dlferry. An opened context shows one that answers for its own buffers.
   */
  int32_t (*is_storage_buffer)(void *user, void *buffer);
} dlf_vulkan_device;

#ifdef __cplusplus
}
#endif
