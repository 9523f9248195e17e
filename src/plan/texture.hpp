// Plans block compression and mipmaps as transforms. It throws where the tensors do not fit each other.
#pragma once
#include "core/array_format.hpp"
#include "plan/array_box.hpp"
#include "plan/scaling.hpp"

namespace dlf {

// Checks the two tensors of dlf_compress or dlf_decompress, and gives each four axes: slices, rows, columns, and
// channels or bytes.
void match_blocks(View &blocks, View &texels, const ArrayFormat &format);

// Both tensors have those four axes. Appends nothing if they are empty.
void plan_compression(std::vector<Transform> &transforms, const View &blocks, const View &texels,
                      const ArrayFormat &format, Direction direction, const Arithmetic &how);

struct Level {
  ArrayDesc desc;
  Place place;
};

// Fills the levels after the first. `first` lays the tensor over that one, and the tensor has been located.
void plan_mipmaps(std::vector<Transform> &transforms, std::span<const Level> levels, const ArrayBox &first,
                  const Arithmetic &how, Scratch scratch);

} // namespace dlf
