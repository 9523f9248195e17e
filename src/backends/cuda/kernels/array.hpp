// Kernels between a rectangle of a two-dimensional array and rows in linear memory.
#pragma once
#include "backends/cuda/kernels/machine.hpp"

namespace dlf::cuda {

#ifdef __CUDACC__

// A surface is addressed in bytes across, whatever its texels are.
DLF_DEVICE Vector<16> read_surface(uint64_t surface, uint32_t x_bytes, uint32_t y) {
  return from_word<16>(surf2Dread<uint4>(surface, static_cast<int>(x_bytes), static_cast<int>(y)));
}

DLF_DEVICE void write_surface(uint64_t surface, uint32_t x_bytes, uint32_t y, const Vector<16> &vector) {
  surf2Dwrite(to_word(vector), surface, static_cast<int>(x_bytes), static_cast<int>(y));
}

// Four float32, from the texel's centre.
DLF_DEVICE Vector<16> read_texture(uint64_t texture, uint32_t x, uint32_t y) {
  return same_bits<Vector<16>>(tex2D<float4>(texture, static_cast<float>(x) + 0.5F, static_cast<float>(y) + 0.5F));
}

#else

// The executor defines these.
Vector<16> read_surface(uint64_t surface, uint32_t x_bytes, uint32_t y);
void write_surface(uint64_t surface, uint32_t x_bytes, uint32_t y, const Vector<16> &vector);
Vector<16> read_texture(uint64_t texture, uint32_t x, uint32_t y);

#endif

// Each thread takes one step, of 16 bytes in linear memory: as many of a surface, or a texture's texel as four float32.
struct ArrayRectangle {
  static constexpr uint32_t step_bytes = 16;
  // An array is tiled in memory, so a square of threads touches fewer of its lines than a row would. Not measured.
  static constexpr uint32_t edge = 16;
  static_assert(edge * edge == block_threads);

  uint64_t object; // the surface or texture
  uint64_t address, row_bytes;
  uint32_t x, y, columns, rows; // in steps

  constexpr uint32_t blocks_across() const { return (columns + edge - 1) / edge; }
  constexpr uint32_t blocks() const { return blocks_across() * ((rows + edge - 1) / edge); }
};

enum class ArrayAccess : uint8_t { store_surface, load_surface, fetch_texels };

template <ArrayAccess access> struct ArrayKernel {
  using Parameter = ArrayRectangle;
  using Shared = NoShared;
  static constexpr int phases = 1;

  template <int phase> static DLF_DEVICE void run(const Parameter &area, Shared & /*shared*/, Thread thread) {
    constexpr uint32_t edge = Parameter::edge, step_bytes = Parameter::step_bytes;
    const uint32_t column = thread.block % area.blocks_across() * edge + thread.index % edge;
    const uint32_t row = thread.block / area.blocks_across() * edge + thread.index / edge;
    if (column >= area.columns || row >= area.rows)
      return;
    const uint64_t address = area.address + row * area.row_bytes + uint64_t{column} * step_bytes;
    const uint32_t x = area.x + column, y = area.y + row;
    if constexpr (access == ArrayAccess::store_surface)
      write_surface(area.object, x * step_bytes, y, load<step_bytes>(address));
    else if constexpr (access == ArrayAccess::load_surface)
      store(address, read_surface(area.object, x * step_bytes, y));
    else
      store(address, read_texture(area.object, x, y));
  }
};

#define DLF_ARRAY_KERNELS(X)                                                                                           \
  X(store_surface, ArrayKernel<ArrayAccess::store_surface>)                                                            \
  X(load_surface, ArrayKernel<ArrayAccess::load_surface>)                                                              \
  X(fetch_texels, ArrayKernel<ArrayAccess::fetch_texels>)

} // namespace dlf::cuda
