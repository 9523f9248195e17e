// The keywords that say what happens to the values on their way. A call has one set of them, and each pair of a batch
// may have its own.
#pragma once
#include "call.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace dlf::python {

// A keyword whose value is a tensor of factors.
struct Factor {
  const char *keyword;
  const dlf_tensor *dlf_options::*field;
  bool is_written;
};
constexpr std::array<Factor, 5> factors{{{"scale", &dlf_options::scale, false},
                                         {"bias", &dlf_options::bias, false},
                                         {"scale_out", &dlf_options::scale_out, true},
                                         {"tensor_scale", &dlf_options::tensor_scale, false},
                                         {"tensor_scale_out", &dlf_options::tensor_scale_out, true}}};

struct Conversion {
  static constexpr const char *keywords =
      "axes, axis, saturate, round, scale, bias, block, scale_out, scale_rounding, tensor_scale, tensor_scale_out";

  // Says whether the keyword is one of those. None changes nothing. `value` must outlive this object.
  bool read(std::string_view keyword, nb::handle value);
  // Sets every field but the factors, for a source with `ndim` axes. `options` then points into this object.
  void fill(dlf_options &options, int32_t ndim);
  bool has_factors() const {
    return std::ranges::any_of(given_factors, [](nb::handle factor) { return factor.is_valid(); });
  }

  uint32_t flags = 0;
  int32_t axis = 0;
  std::optional<std::vector<int32_t>> axes;
  std::optional<std::vector<int64_t>> block;
  std::array<nb::handle, factors.size()> given_factors; // invalid where there is none
};

// The shape of `source` once `options.axes` is applied. Axes that are no permutation are left for the library to
// refuse.
std::vector<int64_t> shape_after_axes(const DLTensor &source, const dlf_options &options);

} // namespace dlf::python
