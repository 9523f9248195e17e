#pragma once
#include "backends/host/layouts.hpp"

#include <optional>

namespace dlf::host {

// Cuts `transpose`, repeated by the loops `outer`, into bands. Returns nothing if the destination's runs are too short
// for non-temporal stores.
std::optional<Bands> bands_of(const Transpose &transpose, const Loops &outer);

} // namespace dlf::host
