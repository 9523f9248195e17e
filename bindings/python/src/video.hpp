// dlferry.yuv_to_rgb and dlferry.rgb_to_yuv.
#pragma once
#include "call.hpp"

#include <dlferry/video.h>

#include <optional>

namespace dlf::python {

// Removes color, range, chroma, siting and bits from a call's keywords, and gives what they say.
std::optional<dlf_color> take_color(const nb::kwargs &keywords);

void bind_video(nb::module_ &module);

} // namespace dlf::python
