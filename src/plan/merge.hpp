#pragma once
#include <cstddef>

namespace dlf {

// Merges each axis into the one before it wherever the two act as one longer loop: in every one of `Strides`, a step
// of the outer axis equals a whole pass of the inner. `axes` is a SmallVector, the fastest first, of structs with an
// `extent`; `Strides` point to the members that must agree. A merged axis keeps the inner one's other members.
//
// With merge_axes<&Axis::dst, &Axis::src>, the (extent, dst, src) axes (4, 1, 1), (3, 4, 4), (2, 12, 16) become
// (12, 1, 1), (2, 12, 16): the source leaves a gap of 4 elements before the last axis steps.
template <auto... Strides, class Axes> void merge_axes(Axes &axes) {
  if (axes.size() < 2)
    return;
  size_t last = 0;
  for (size_t i = 1; i < axes.size(); i++) {
    if (((axes[i].*Strides == axes[last].*Strides * axes[last].extent) && ...))
      axes[last].extent *= axes[i].extent;
    else
      axes[++last] = axes[i];
  }
  axes.truncate(last + 1);
}

} // namespace dlf
