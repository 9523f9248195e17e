// The options of a send or a receive. They are copied, since a call in the background outlives its caller's structs.
#pragma once
#include "direction.hpp"
#include "view.hpp"

namespace dlf::ucx {

// What may differ between the tensors of a batch.
struct TensorOptions {
  enum Factor : uint8_t { scale, bias, scale_out, tensor_scale, factor_count };

  uint32_t flags = 0;
  std::vector<int32_t> axes;
  int32_t axis = 0;
  Shape block;
  std::array<std::optional<View>, factor_count> factors;

  bool has_factors() const;
};

// TensorOptions in the form that libdlferry takes. Those must outlive it.
class OptionsStruct {
public:
  explicit OptionsStruct(const TensorOptions &options);
  OptionsStruct(const OptionsStruct &) = delete;

  dlf_options fields;

private:
  std::array<dlf_tensor, TensorOptions::factor_count> factors_{};
};

// The slices of this side's tensors that cross: `src_index` of a send, or `dst_index` of a receive.
class Index {
public:
  Index(const dlf_tensor *given, Direction direction, uint32_t hints);

  int64_t size() const { return given_.shape()[0]; }
  // One that is labelled cpu is read during the call. Any other is read by `read`, once its stream has been waited for.
  bool is_on_cpu() const { return given_.device_type() == kDLCPU; }
  void read();
  // Both need it to have been read.
  std::span<const int64_t> entries() const { return entries_; }
  void require_within(int64_t slices) const;
  // For libdlferry.
  View view() const;

private:
  Direction direction_;
  uint32_t hints_;
  View given_;
  Shape entries_;
  int64_t lowest_ = 0, highest_ = -1;
};

inline constexpr uint32_t hint_flags = DLF_ONE_THREAD | DLF_NON_TEMPORAL;

struct Options {
  // `count` is the number of tensors, if the call knows it.
  Options(const dlf_options *given, Direction direction, std::optional<size_t> count);

  const TensorOptions &of(size_t tensor) const { return pairs.empty() || !pairs[tensor] ? shared : *pairs[tensor]; }
  // Adds what holds for the whole batch to the options for a copy. `index` is a part of the index, or NULL.
  void complete(dlf_options &fields, const dlf_tensor *index) const;

  Direction direction;
  DLDataType dtype{};
  Context run_on;
  void *stream = nullptr;
  std::optional<void *> source_stream;
  bool in_background = false;
  uint32_t hints = 0;
  std::optional<Index> index;
  TensorOptions shared;
  std::vector<std::unique_ptr<TensorOptions>> pairs;
};

} // namespace dlf::ucx
