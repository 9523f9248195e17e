// Arrays for tests, whose cells are read and set by the driver alone.
#pragma once
#include "application.hpp"
#include "recorded/arrays.hpp"
#include "support/reference.hpp"

#include <array>

namespace suite {

using Array = std::unique_ptr<dlf_cuda_array, Release>;
using Origin = std::array<uint64_t, 3>;

// Its fields but `struct_size`, which these functions fill in.
struct Desc {
  uint32_t format;
  uint64_t width, height = 0, depth = 0;
  uint32_t channels = 0, flags = 0, levels = 0;
};
std::ostream &operator<<(std::ostream &stream, const Desc &desc);

Outcome try_create(dlf_context *context, const Desc &desc, Array &array);
Array create(dlf_context *context, const Desc &desc);
Array part_of(const Array &array, uint32_t level, uint32_t plane);
Desc desc_of(const Array &array);

Outcome write(const Array &dst, const Operand &src, const Origin &origin = {},
              const dlf_options &options = default_options);
Outcome read(const Operand &dst, const Array &src, const Origin &origin = {},
             const dlf_options &options = default_options);

// All the cells of an array on the first GPU, as a dense tensor of stored values.
Layout layout_of(const Array &array);
Bytes bytes_of(const Array &array);
void set_bytes(const Array &array, const Bytes &bytes);
Values values_of(const Array &array);

// Each compares one transfer with the reference copy, to or from the same box of a tensor on the host that holds the
// array's cells. It returns the call's error or the mismatch. `extents` counts cells, and has the tensor's axes.
struct ArrayTransfer {
  const Array &array;
  Origin origin;
  Shape extents;
  std::vector<int32_t> axes{};
  dlf_options options = default_options;

  std::string write_and_compare(const Operand &src) const;
  std::string read_and_compare(const Operand &dst) const;
};

} // namespace suite
