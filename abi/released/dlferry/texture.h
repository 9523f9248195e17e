/* Block compression between plain tensors, which needs no GPU. All of it is since 0.2. */
#pragma once
#include <dlferry/dlferry.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `format` is the CUarray_format of BC1 to BC7, which dlf_cuda_format_at lists. Texels are [height, width, channels] of
 * any size, and `blocks` is uint8 [height / 4, width / 4, 8 or 16], rounded up. Both may have one more axis in front,
 * and lie in any memory. Channels are as for an array of that format.
 *
 * Integer texels are the codes of 8 bits that the format stands for, and in an sRGB format they are already encoded.
 * Float texels are what a texture reads, so in an sRGB format they are linear. BC6H has only float texels.
 *
 * `axes` permutes the source's image: the texels when compressing, and what the blocks decode to when decompressing.
 * Streams, events and the background are as for dlf_copy. The two tensors may not overlap. The work is done where the
 * texels lie, so only blocks cross a link, and every device gives the same bytes. */
DLF_API dlf_error *dlf_compress(const dlf_tensor *blocks, const dlf_tensor *texels, uint32_t format,
                                const dlf_options *options, dlf_event **done);
DLF_API dlf_error *dlf_decompress(const dlf_tensor *texels, const dlf_tensor *blocks, uint32_t format,
                                  const dlf_options *options, dlf_event **done);

#ifdef __cplusplus
}
#endif
