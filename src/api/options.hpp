// Checks a caller's options, and its tensors against them.
#pragma once
#include "backends/device.hpp"
#include "core/view.hpp"

#include <dlferry/dlferry.h>

#include <optional>

namespace dlf {

// What dlf_options says of one run.
struct RunOptions {
  void *stream = nullptr;
  std::optional<void *> source_stream;
  bool background = false;
};

// The groups of options that only some calls take, as bits.
namespace takes {
inline constexpr unsigned indexes = 1, blocks = 2, pairs = 4, color = 8;
}

// dlf_options, checked.
struct Options {
  bool saturate = false, round = false;
  std::optional<DLDataType> dtype;
  std::span<const int32_t> axes;
  bool has_axes = false; // even if it counts none
  const dlf_context *run_on = nullptr;
  const dlf_tensor *scale = nullptr, *bias = nullptr;
  Hints hints;
  RunOptions run;

  unsigned groups = 0; // of `takes`: those of which anything is set
  const dlf_tensor *dst_index = nullptr, *src_index = nullptr;
  int32_t axis = 0;
  bool is_indexed_copy = false; // even if it has no index
  std::span<const int64_t> block;
  bool has_block = false, scale_up = false;
  const dlf_tensor *scale_out = nullptr, *tensor_scale = nullptr, *tensor_scale_out = nullptr;
  const dlf_options *const *pairs = nullptr;
  const dlf_color *color = nullptr; // unchecked
};

// For every stream argument but that of dlf_tensor_record_stream.
void refuse_any_stream(void *stream, std::string_view name);

// NULL gives the defaults. Options of a group that is not `taken` are refused.
Options read_options(const dlf_options *options, unsigned taken = 0);
// A batch's options, with what one of its `pairs` replaces.
Options with_pair(Options batch, const dlf_options &pair);
// For dlf_plan_copy and its kin, and for dlf_plan_run. Each refuses what belongs to the other.
Options read_plan_options(const dlf_options *options, unsigned taken);
RunOptions read_run_options(const dlf_options *options);

// Applies `axes` to a source.
void permute(View &view, const Options &options);
// For a source that cannot be permuted, such as an array: the destination takes the inverse instead.
void unpermute(View &dst, const Options &options);

// The views of a copy's two sides, with the source's axes permuted.
View destination_of(const dlf_tensor *tensor, const Options &options, std::string_view name = "dst");
View source_of(const dlf_tensor *tensor, const Options &options, std::string_view name = "src");
View source_of(const DLManagedTensor &tensor, const Options &options, std::string_view name);

} // namespace dlf
