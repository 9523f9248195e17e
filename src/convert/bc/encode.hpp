// The encoders, for one block at a time, as a GPU's thread runs them. The host has its own lanes.
#pragma once
#include "convert/bc/bc7_layout.hpp"
#include "convert/compression.hpp"
#include "convert/srgb.hpp"

namespace dlf::bc::one_lane {

inline constexpr int lanes = 1;
using Float = float;
using Int = int32_t;

DLF_PORTABLE Float to_float(Int value) { return static_cast<Float>(value); }
DLF_PORTABLE Int to_int(Float value) { return static_cast<Int>(value); }
DLF_PORTABLE bool any(bool condition) { return condition; }
DLF_PORTABLE int lane(Int value, int /*lane*/) { return value; }
template <class Of> DLF_PORTABLE Int from_lanes(Of value_of) { return value_of(0); }

#include "convert/bc/fit-inl.hpp"

#include "convert/bc/encode_bc7-inl.hpp"

#include "convert/bc/encode-inl.hpp"

} // namespace dlf::bc::one_lane
