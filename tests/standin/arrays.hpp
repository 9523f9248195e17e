// The stand-in's arrays. Their cells lie densely in device memory whose address no caller ever sees.
#pragma once
#include "machine.hpp"
#include "recorded/arrays.hpp"

namespace standin {

struct Array {
  CUDA_ARRAY3D_DESCRIPTOR desc;
  const recorded::Format *format;
  std::shared_ptr<Context> context;
  std::shared_ptr<Allocation> memory; // its root's
  uint64_t offset = 0;
  std::vector<CUarray> parts; // levels or planes
  bool is_part = false, mipmapped = false;

  size_t cell_bytes() const { return format->bytes_with(desc.NumChannels); }
  size_t row_bytes() const { return cells(desc.Width) * cell_bytes(); }
  // Rows start on 16 bytes, as the accesses to a surface must.
  size_t pitch() const { return (row_bytes() + 15) / 16 * 16; }
  size_t rows() const { return cells(desc.Height); }
  size_t slices() const { return std::max<size_t>(desc.Depth, 1); }
  bool two_dimensional() const { return !mipmapped && desc.Height > 0 && desc.Depth == 0; }
  // From the start of `memory`. Throws Fault if that has been freed.
  uint64_t offset_of(size_t x_bytes, size_t row, size_t slice) const;

private:
  size_t cells(size_t texels) const {
    return (std::max<size_t>(texels, 1) + format->block_edge - 1) / format->block_edge;
  }
};

// ---- arrays.cpp ----
// Each refuses a handle of the other kind.
const Array &find_array(CUarray handle);
const Array &find_array(CUmipmappedArray handle);
// 0 for an attribute that limits no array.
int array_limit(CUdevice_attribute which);
void forget_arrays_of(const Context &context);

// ---- arrays_objects.cpp ----
void forget_objects_of(const Context &context);
bool has_objects(const Allocation &memory);
// For a kernel in `context`. Both throw Fault.
uint64_t address_in_surface(Context &context, uint64_t surface, uint32_t x_bytes, uint32_t y);
std::array<float, 4> sample_texel(Context &context, uint64_t texture, uint32_t x, uint32_t y);

} // namespace standin
