/* The sizes, offsets and constants that programs have compiled in. Lines are only ever added, at the end: abidiff sees
 * neither a changed macro nor a struct that no function reaches. It is checked by compiling it. */
#include <dlferry/cuda.h>
#include <dlferry/plugin.h>
#include <dlferry/video.h>
#include <dlferry/vulkan.h>

#define VALUE(name, value) _Static_assert((long long)(name) == (value), #name " has changed")
#define SIZE(type, bytes) _Static_assert(sizeof(type) == (bytes), #type " has changed its size")
/* A struct that starts with struct_size gets one more such line each time that it grows. */
#define AT_LEAST(type, bytes) _Static_assert(sizeof(type) >= (bytes), #type " has shrunk")
#define FIELD(type, name, offset, bytes)                                                                               \
  _Static_assert(offsetof(type, name) == (offset) && sizeof(((type *)0)->name) == (bytes), #name " has moved")

/* DLPack 1.x */
SIZE(DLDevice, 8);
FIELD(DLDevice, device_type, 0, 4);
FIELD(DLDevice, device_id, 4, 4);
SIZE(DLDataType, 4);
FIELD(DLDataType, code, 0, 1);
FIELD(DLDataType, bits, 1, 1);
FIELD(DLDataType, lanes, 2, 2);
SIZE(DLTensor, 48);
FIELD(DLTensor, data, 0, 8);
FIELD(DLTensor, device, 8, 8);
FIELD(DLTensor, ndim, 16, 4);
FIELD(DLTensor, dtype, 20, 4);
FIELD(DLTensor, shape, 24, 8);
FIELD(DLTensor, strides, 32, 8);
FIELD(DLTensor, byte_offset, 40, 8);
SIZE(DLManagedTensor, 64);
FIELD(DLManagedTensor, dl_tensor, 0, 48);
FIELD(DLManagedTensor, manager_ctx, 48, 8);
FIELD(DLManagedTensor, deleter, 56, 8);
SIZE(dlf_tensor, 80);
FIELD(dlf_tensor, version, 0, 8);
FIELD(dlf_tensor, manager_ctx, 8, 8);
FIELD(dlf_tensor, deleter, 16, 8);
FIELD(dlf_tensor, flags, 24, 8);
FIELD(dlf_tensor, dl_tensor, 32, 48);

/* 0.1 */
VALUE(DLF_ERROR_INVALID_ARGUMENT, 1);
VALUE(DLF_ERROR_UNSUPPORTED, 2);
VALUE(DLF_ERROR_UNAVAILABLE, 3);
VALUE(DLF_ERROR_OUT_OF_MEMORY, 4);
VALUE(DLF_ERROR_DEVICE, 5);
VALUE(DLF_ERROR_DEVICE_LOST, 6);
VALUE(DLF_ERROR_INTERNAL, 7);
VALUE(DLF_SATURATE, 1);
VALUE(DLF_ROUND, 2);
VALUE(DLF_SOURCE_STREAM, 4);
VALUE(DLF_STREAM_NONE, -1);
VALUE(DLF_CUDA_PARTITION_NONE, 0);
VALUE(DLF_CUDA_PARTITION_GREEN, 1);
VALUE(DLF_CUDA_PARTITION_EXEC_AFFINITY, 2);
AT_LEAST(dlf_context_info, 40);
FIELD(dlf_context_info, struct_size, 0, 4);
FIELD(dlf_context_info, reserved, 4, 4);
FIELD(dlf_context_info, device, 8, 8);
FIELD(dlf_context_info, description, 16, 8);
FIELD(dlf_context_info, native, 24, 8);
FIELD(dlf_context_info, stream, 32, 8);
AT_LEAST(dlf_options, 64);
FIELD(dlf_options, struct_size, 0, 4);
FIELD(dlf_options, flags, 4, 4);
FIELD(dlf_options, dtype, 8, 4);
FIELD(dlf_options, axis_count, 12, 4);
FIELD(dlf_options, axes, 16, 8);
FIELD(dlf_options, run_on, 24, 8);
FIELD(dlf_options, stream, 32, 8);
FIELD(dlf_options, source_stream, 40, 8);
FIELD(dlf_options, scale, 48, 8);
FIELD(dlf_options, bias, 56, 8);
VALUE(DLF_PLUGIN_THREAD_SAFE, 1);
VALUE(DLF_PLUGIN_POINTERS, 2);
VALUE(DLF_PLUGIN_HOST_MEMORY, 4);
AT_LEAST(dlf_plugin_host, 24);
FIELD(dlf_plugin_host, struct_size, 0, 4);
FIELD(dlf_plugin_host, version, 4, 4);
FIELD(dlf_plugin_host, error_create, 8, 8);
FIELD(dlf_plugin_host, error_release, 16, 8);
AT_LEAST(dlf_plugin_device_info, 32);
FIELD(dlf_plugin_device_info, struct_size, 0, 4);
FIELD(dlf_plugin_device_info, index, 4, 4);
FIELD(dlf_plugin_device_info, description, 8, 8);
FIELD(dlf_plugin_device_info, native, 16, 8);
FIELD(dlf_plugin_device_info, stream, 24, 8);
AT_LEAST(dlf_plugin, 184);
FIELD(dlf_plugin, struct_size, 0, 4);
FIELD(dlf_plugin, flags, 4, 4);
FIELD(dlf_plugin, device_type, 8, 4);
FIELD(dlf_plugin, reserved, 12, 4);
FIELD(dlf_plugin, name, 16, 8);
FIELD(dlf_plugin, next, 24, 8);
FIELD(dlf_plugin, count_devices, 32, 8);
FIELD(dlf_plugin, open, 40, 8);
FIELD(dlf_plugin, close, 48, 8);
FIELD(dlf_plugin, allocate, 56, 8);
FIELD(dlf_plugin, free, 64, 8);
FIELD(dlf_plugin, read, 72, 8);
FIELD(dlf_plugin, write, 80, 8);
FIELD(dlf_plugin, adopt, 88, 8);
FIELD(dlf_plugin, check, 96, 8);
FIELD(dlf_plugin, map, 104, 8);
FIELD(dlf_plugin, unmap, 112, 8);
FIELD(dlf_plugin, read_rows, 120, 8);
FIELD(dlf_plugin, write_rows, 128, 8);
FIELD(dlf_plugin, copy, 136, 8);
FIELD(dlf_plugin, synchronize, 144, 8);
FIELD(dlf_plugin, record, 152, 8);
FIELD(dlf_plugin, wait, 160, 8);
FIELD(dlf_plugin, order, 168, 8);
FIELD(dlf_plugin, release_event, 176, 8);
AT_LEAST(dlf_plugin_info, 40);
FIELD(dlf_plugin_info, struct_size, 0, 4);
FIELD(dlf_plugin_info, device_type, 4, 4);
FIELD(dlf_plugin_info, path, 8, 8);
FIELD(dlf_plugin_info, name, 16, 8);
FIELD(dlf_plugin_info, skipped, 24, 8);
FIELD(dlf_plugin_info, table, 32, 8);
AT_LEAST(dlf_vulkan_device, 64);
FIELD(dlf_vulkan_device, struct_size, 0, 4);
FIELD(dlf_vulkan_device, queue_family, 4, 4);
FIELD(dlf_vulkan_device, instance, 8, 8);
FIELD(dlf_vulkan_device, physical_device, 16, 8);
FIELD(dlf_vulkan_device, device, 24, 8);
FIELD(dlf_vulkan_device, queue, 32, 8);
FIELD(dlf_vulkan_device, lock_queue, 40, 8);
FIELD(dlf_vulkan_device, unlock_queue, 48, 8);
FIELD(dlf_vulkan_device, user, 56, 8);
AT_LEAST(dlf_cuda_format_info, 40);
FIELD(dlf_cuda_format_info, struct_size, 0, 4);
FIELD(dlf_cuda_format_info, cu_flags, 4, 4);
FIELD(dlf_cuda_format_info, name, 8, 8);
FIELD(dlf_cuda_format_info, dtype, 16, 4);
FIELD(dlf_cuda_format_info, values, 20, 4);
FIELD(dlf_cuda_format_info, channels, 24, 4);
FIELD(dlf_cuda_format_info, block_edge, 28, 4);
FIELD(dlf_cuda_format_info, planes, 32, 4);
FIELD(dlf_cuda_format_info, normalized, 36, 4);
AT_LEAST(dlf_cuda_array_desc, 48);
FIELD(dlf_cuda_array_desc, struct_size, 0, 4);
FIELD(dlf_cuda_array_desc, format, 4, 4);
FIELD(dlf_cuda_array_desc, width, 8, 8);
FIELD(dlf_cuda_array_desc, height, 16, 8);
FIELD(dlf_cuda_array_desc, depth, 24, 8);
FIELD(dlf_cuda_array_desc, channels, 32, 4);
FIELD(dlf_cuda_array_desc, cu_flags, 36, 4);
FIELD(dlf_cuda_array_desc, levels, 40, 4);
FIELD(dlf_cuda_array_desc, reserved, 44, 4);
AT_LEAST(dlf_cuda_texture_desc, 24);
FIELD(dlf_cuda_texture_desc, struct_size, 0, 4);
FIELD(dlf_cuda_texture_desc, cu_flags, 4, 4);
FIELD(dlf_cuda_texture_desc, filter_mode, 8, 4);
FIELD(dlf_cuda_texture_desc, address_modes, 12, 12);

VALUE(DLF_ERROR_TIMEOUT, 8);
VALUE(DLF_ERROR_DISCONNECTED, 9);
VALUE(DLF_STREAM_ANY, -2);
VALUE(DLF_BACKGROUND, 8);

AT_LEAST(dlf_color, 24);
FIELD(dlf_color, struct_size, 0, 4);
FIELD(dlf_color, matrix, 4, 4);
FIELD(dlf_color, range, 8, 4);
FIELD(dlf_color, chroma, 12, 4);
FIELD(dlf_color, siting, 16, 4);
FIELD(dlf_color, bits, 20, 4);
VALUE(DLF_COLOR_BT601, 1);
VALUE(DLF_COLOR_BT709, 2);
VALUE(DLF_COLOR_BT2020, 3);
VALUE(DLF_RANGE_LIMITED, 0);
VALUE(DLF_RANGE_FULL, 1);
VALUE(DLF_CHROMA_BILINEAR, 0);
VALUE(DLF_CHROMA_NEAREST, 1);
VALUE(DLF_SITING_LEFT, 0);
VALUE(DLF_SITING_CENTER, 1);
VALUE(DLF_SITING_TOP_LEFT, 2);
