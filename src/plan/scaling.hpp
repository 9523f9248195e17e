// Plans the copies whose factors a Job cannot take: those that have blocks, that quantise, or that are not float32.
// It throws where the tensors do not fit each other.
#pragma once
#include "core/function_ref.hpp"
#include "plan/pairing.hpp"
#include "plan/transform.hpp"

namespace dlf {

// What dlf_options says of blocks, beside an Arithmetic. With `scale_out` it quantises.
struct Blocks {
  std::span<const int64_t> extents; // in the quantised tensor's own axes
  bool given = false;               // even if there are no axes
  std::span<const int32_t> axes;    // that the source has been permuted by
  const View *scale_out = nullptr, *tensor_scale = nullptr, *tensor_scale_out = nullptr;
  bool rounds_up = false;
};

bool needs_transform(const Arithmetic &arithmetic, const Blocks &blocks);

// Gives room for so many bytes of working memory, on the GPU that holds `near`, or else on the host.
using Scratch = FunctionRef<Place(const Place &near, int64_t bytes)>;

// Appends the transforms, which must run in order, or none if there is nothing to move. `paired` has come from
// pair_views.
void plan_scaling(std::vector<Transform> &transforms, Job paired, const View &to, const View &from,
                  const Arithmetic &how, const Blocks &blocks, Scratch scratch);

// Whether each element of the source lies just where its result goes.
bool is_in_place(const View &to, const View &from);

// What `tensor_scale_out` gets for a source that is empty, or all zeros.
inline constexpr float least_tensor_scale = 0x1p-126F;

// The steps that share their factors, along one axis of such a transform.
int64_t block_along(const Transform &transform, size_t axis);

} // namespace dlf
