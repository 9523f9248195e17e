#include "backends/cuda/array_jobs.hpp"

#include "backends/cuda/array.hpp"
#include "core/cleanup.hpp"

namespace dlf::cuda {
namespace {

Side array_side(const Job &job) { return in_array(job.dst.memory) ? &Axis::dst : &Axis::src; }

ArrayGrid grid_of(const Place &place) { return {Array::at(place).desc(), place.memory == Memory::texture}; }

// A texture belongs to one context, and each shape of array needs a kernel of its own. So unless the array is
// two-dimensional and the runner's, its cells go slice by slice through one that is.
void decode(const Stream &stream, Array &array, const Box &texels, Place buffer) {
  if (array.decodes_on(*stream.device))
    return array.decode(stream, texels, buffer);
  const ArrayDesc &desc = array.desc();
  const int64_t edge = desc.format->block_edge();
  Box cells = cells_of(texels, *desc.format);
  cells.extent[2] = 1;
  const auto slice = create_array(*stream.device, {desc.format, static_cast<uint64_t>(cells.extent[0] * edge),
                                                   static_cast<uint64_t>(cells.extent[1] * edge), 0, desc.channels});
  const Box in_slice{{texels.origin[0] % edge, texels.origin[1] % edge, 0}, {texels.extent[0], texels.extent[1], 1}};
  const auto decode_slices = [&] {
    for (int64_t z = 0; z < texels.extent[2]; z++, cells.origin[2]++) {
      // No cell is larger than a decoded texel, so the cells pass through the room that their texels will take.
      const Pitched room = Pitched::dense(buffer, cells, desc.cell_bytes());
      array.copy(stream, cells, room, Direction::out_of_array);
      slice->copy(stream, {{}, cells.extent}, room, Direction::into_array);
      slice->decode(stream, in_slice, buffer);
      buffer.offset_bits += in_slice.count() * 4 * element_of(Type::float32).bits;
    }
  };
  const auto wait = [&] { stream.device->wait(stream.handle); }; // before the slice is destroyed
  on_failure([&] { decode_slices(), wait(); }, wait);
}

} // namespace

bool copies_cells(const Job &job) {
  const Place &place = place_of(job, array_side(job));
  const std::optional<Pitched> memory = grid_of(place).pitched(job, array_side(job));
  return place.memory == Memory::array && memory && Array::at(place).reaches(*memory);
}

Detached detach_array(Job &job, Side side) {
  const ArrayFormat &format = *Array::at(place_of(job, side)).desc().format;
  const Job hop = grid_of(place_of(job, side)).through_buffer(job, side);
  // A tensor of three channels writes every channel but alpha, which so keeps the value that the slot is filled with.
  const bool lacks_alpha = side == &Axis::dst && job.count() < hop.count();
  return {hop, Memory::device, hop.count() * hop.conversion.to.bytes(),
          lacks_alpha ? std::optional(opaque_alpha(format)) : std::nullopt};
}

void run_array_job(const Stream &stream, const Job &job) {
  const Side side = array_side(job);
  const Place &place = place_of(job, side);
  const ArrayGrid grid = grid_of(place);
  if (place.memory == Memory::texture)
    return decode(stream, Array::at(place), grid.box_of(job, side), job.dst);
  Array::at(place).copy(stream, grid.box_of(job, side), grid.pitched(job, side).value(),
                        side == &Axis::dst ? Direction::into_array : Direction::out_of_array);
}

} // namespace dlf::cuda
