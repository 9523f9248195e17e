// Video frames and block compression, whose rules are in video.h and texture.h. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/transfer.hpp>
#include <dlferry/texture.h>

namespace dlferry {

namespace detail {

inline Event yuv_to_rgb(Transfer &&call, const Tensor &dst, const Tensor &y, const Tensor &u, const Tensor &v) {
  return call.started(
      dlf_yuv_to_rgb(call.destination(dst), call.pass(&y), call.pass(&u), call.pass(&v), &call.options, call.done()));
}
inline Event rgb_to_yuv(Transfer &&call, const Tensor &y, const Tensor &u, const Tensor &v, const Tensor &src) {
  return call.started(dlf_rgb_to_yuv(call.destination(y), call.destination(u), call.destination(v), call.pass(&src),
                                     &call.options, call.done()));
}
// `function` is dlf_compress or dlf_decompress.
Event code_blocks(auto function, Transfer &&call, const Tensor &dst, const Tensor &src, uint32_t format) {
  return call.started(function(call.destination(dst), call.pass(&src), format, &call.options, call.done()));
}

} // namespace detail

// Both need `options.color`. The planes are [height, width] or subsampled, and RGB is [height, width, 3 or 4].
inline void yuv_to_rgb(const Tensor &dst, const Tensor &y, const Tensor &u, const Tensor &v, const Options &options) {
  (void)detail::yuv_to_rgb(detail::Transfer(options), dst, y, u, v);
}
inline void rgb_to_yuv(const Tensor &y, const Tensor &u, const Tensor &v, const Tensor &src, const Options &options) {
  (void)detail::rgb_to_yuv(detail::Transfer(options), y, u, v, src);
}
// `format` is the CUarray_format of BC1 to BC7. Texels are [height, width, channels], and `blocks` is uint8
// [height / 4, width / 4, 8 or 16], rounded up.
inline void compress(const Tensor &blocks, const Tensor &texels, uint32_t format, const Options &options = {}) {
  (void)detail::code_blocks(dlf_compress, detail::Transfer(options), blocks, texels, format);
}
inline void decompress(const Tensor &texels, const Tensor &blocks, uint32_t format, const Options &options = {}) {
  (void)detail::code_blocks(dlf_decompress, detail::Transfer(options), texels, blocks, format);
}

inline Event yuv_to_rgb_async(const Tensor &dst, const Tensor &y, const Tensor &u, const Tensor &v,
                              const Options &options) {
  return detail::yuv_to_rgb(detail::Transfer(options, true), dst, y, u, v);
}
inline Event rgb_to_yuv_async(const Tensor &y, const Tensor &u, const Tensor &v, const Tensor &src,
                              const Options &options) {
  return detail::rgb_to_yuv(detail::Transfer(options, true), y, u, v, src);
}
inline Event compress_async(const Tensor &blocks, const Tensor &texels, uint32_t format, const Options &options = {}) {
  return detail::code_blocks(dlf_compress, detail::Transfer(options, true), blocks, texels, format);
}
inline Event decompress_async(const Tensor &texels, const Tensor &blocks, uint32_t format,
                              const Options &options = {}) {
  return detail::code_blocks(dlf_decompress, detail::Transfer(options, true), texels, blocks, format);
}

} // namespace dlferry
