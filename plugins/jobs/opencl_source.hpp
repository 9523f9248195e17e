// What the opencl and one_api plugins need to build kernel.cl.
#pragma once
#include "jobs/launches.hpp"
#include "kernel_sources.hpp"

#include <string>

namespace dlf::plugins {

inline constexpr KernelLimits opencl_limits{.window_bytes = UINT64_MAX, .groups = UINT32_MAX, .is_shader = false};

inline std::string opencl_options(Variant variant) {
  constexpr const char *types[] = {"uchar", "ushort", "uint", "uint2", "uint4"};
  return std::string("-DUnit=") + types[variant.number() / 2] + " -DTILED=" + std::to_string(int{variant.tiled}) +
         " -DSIDE=" + std::to_string(variant.tile_side());
}

} // namespace dlf::plugins
