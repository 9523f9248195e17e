// Transforms in, kernel launches out. Like launch.hpp, it is pure.
#pragma once
#include "backends/cuda/kernels/access.hpp"
#include "backends/cuda/kernels/launch.hpp"
#include "backends/cuda/kernels/payload.hpp"
#include "plan/transform.hpp"

namespace dlf::cuda {

// Whether a pageable operand can travel in the parameter.
bool is_carried(const Transform &transform, const dlf::Operand &operand);

// How a kernel finds an operand. One that is carried is copied into the payload, for which it takes its window's bytes
// and up to 8 more, and `operand` then gets the strides of that copy.
Access access_to(dlf::Operand &operand, const Region &region, Payload &payload);

// Calls `launch` for each launch that the transforms need, to be queued in that order on one stream.
void plan_launches(std::span<const Transform> transforms, Launcher launch);

// Each rule's planner launches the first transform, and any that follow and can share its launches. It returns how many
// it has taken.
size_t launch_rule(const Scaling &rule, std::span<const Transform> transforms, Launcher launch);

} // namespace dlf::cuda
