#include "options.hpp"

#include "structs.hpp"

namespace dlf::ucx {
namespace {

constexpr size_t first_options_size = 64;
constexpr int32_t max_axes = 64;
constexpr uint32_t tensor_flags = DLF_SATURATE | DLF_ROUND | DLF_SCALE_UP;
constexpr int64_t padding = -1;

struct FactorField {
  const dlf_tensor *dlf_options::*field;
  const char *name;
};
// In the order of TensorOptions::Factor.
constexpr std::array<FactorField, TensorOptions::factor_count> factor_fields{
    {{&dlf_options::scale, ".scale"},
     {&dlf_options::bias, ".bias"},
     {&dlf_options::scale_out, ".scale_out"},
     {&dlf_options::tensor_scale, ".tensor_scale"}}};

const char *index_name(Direction direction) { return direction == Direction::send ? "src_index" : "dst_index"; }

// libdlferry checks these, in a copy of an empty tensor that has as many axes as they name.
void check_flags_and_axes(const dlf_options &given) {
  const View empty(nullptr, {kDLUInt, 8, 1}, Shape(std::clamp(given.axis_count, 1, max_axes)));
  const dlf_tensor tensor = empty.get();
  const dlf_options to_check{.struct_size = sizeof to_check,
                             .flags = given.flags & ~(DLF_BACKGROUND | DLF_SCALE_UP),
                             .axis_count = given.axis_count,
                             .axes = given.axes,
                             .source_stream = given.flags & DLF_SOURCE_STREAM ? nullptr : given.source_stream};
  must(dlf_copy_await(&tensor, &tensor, &to_check));
}

// Replaces in `options` whatever `given` sets.
void read_tensor_options(const dlf_options &given, std::string_view name, TensorOptions &options) {
  check_flags_and_axes(given);
  if (given.color)
    invalid(name, ".color is for video frames, which a connection does not convert");
  if (given.tensor_scale_out)
    throw Error(DLF_ERROR_UNSUPPORTED,
                text(name, ".tensor_scale_out needs the whole tensor at once, but it crosses in chunks; give "
                           "tensor_scale, or quantise it in a copy"));
  if (given.block_count < 0 || given.block_count > max_axes || (given.block_count > 0) != (given.block != nullptr))
    invalid(name, ".block_count is ", given.block_count, "; it must be the number of axes if there is a block, or 0");
  options.flags |= given.flags & tensor_flags;
  if (given.axis_count)
    options.axes.assign(given.axes, given.axes + given.axis_count);
  if (given.axis)
    options.axis = given.axis;
  if (given.block)
    options.block.assign(given.block, given.block + given.block_count);
  for (size_t i = 0; i < factor_fields.size(); i++)
    if (const dlf_tensor *factor = given.*factor_fields[i].field)
      options.factors[i].emplace(factor, text(name, factor_fields[i].name));
}

std::unique_ptr<TensorOptions> read_entry(const dlf_options *entry, size_t i, const TensorOptions &shared) {
  if (!entry)
    return nullptr;
  const std::string name = text("options.pairs[", i, "]");
  const dlf_options given = read_struct(entry, first_options_size, name);
  if ((given.flags & ~tensor_flags) || !same_type(given.dtype, {}) || given.run_on || given.stream ||
      given.source_stream || given.dst_index || given.src_index || given.pairs)
    invalid(name, " sets what only the whole batch may: an entry has axes, an axis, a block, factors and rounding");
  auto options = std::make_unique<TensorOptions>(shared);
  read_tensor_options(given, name, *options);
  return options;
}

} // namespace

bool TensorOptions::has_factors() const {
  return std::ranges::any_of(factors, [](const auto &factor) { return factor.has_value(); });
}

OptionsStruct::OptionsStruct(const TensorOptions &options)
    : fields{.struct_size = sizeof fields,
             .flags = options.flags,
             .axis_count = static_cast<int32_t>(options.axes.size()),
             .axes = options.axes.empty() ? nullptr : options.axes.data(),
             .axis = options.axis,
             .block_count = static_cast<int32_t>(options.block.size()),
             .block = options.block.empty() ? nullptr : options.block.data()} {
  for (size_t i = 0; i < factor_fields.size(); i++)
    if (options.factors[i])
      fields.*factor_fields[i].field = &(factors_[i] = options.factors[i]->get());
}

Index::Index(const dlf_tensor *given, Direction direction, uint32_t hints)
    : direction_(direction), hints_(hints), given_(given, index_name(direction)) {
  const DLDataType dtype = given_.dtype();
  if (given_.shape().size() != 1 || !(same_type(dtype, {kDLInt, 32, 1}) || same_type(dtype, {kDLInt, 64, 1})))
    invalid(index_name(direction), " must be int32 or int64, with one axis");
  if (is_on_cpu())
    read();
}

void Index::read() {
  entries_.resize(size());
  if (entries_.empty())
    return;
  const View wide(entries_.data(), {kDLInt, 64, 1}, given_.shape());
  const dlf_tensor to = wide.get(), from = given_.get();
  const dlf_options ready{.struct_size = sizeof ready, .flags = hints_ & DLF_ONE_THREAD, .stream = DLF_STREAM_NONE};
  must(dlf_copy(&to, &from, &ready, nullptr), text(index_name(direction_), ": "));
  const auto [lowest, highest] = std::ranges::minmax(entries_);
  lowest_ = lowest;
  highest_ = highest;
}

void Index::require_within(int64_t slices) const {
  // A sender cannot skip a slice, since its receiver would not know.
  const int64_t least = direction_ == Direction::receive && !is_on_cpu() ? padding : 0;
  if (lowest_ >= least && highest_ < slices)
    return;
  const auto bad = std::ranges::find_if(entries_, [&](int64_t entry) { return entry < least || entry >= slices; });
  invalid(index_name(direction_), "[", bad - entries_.begin(), "] is ", *bad,
          ", which is out of range: ", direction_ == Direction::send ? "src" : "dst", " has ", slices, " slices");
}

View Index::view() const {
  return is_on_cpu() ? View(const_cast<int64_t *>(entries_.data()), {kDLInt, 64, 1}, given_.shape()) : given_;
}

Options::Options(const dlf_options *given, Direction direction, std::optional<size_t> count) : direction(direction) {
  const dlf_options fields = read_struct(given, first_options_size, "options");
  const bool sends = direction == Direction::send;
  read_tensor_options(fields, "options", shared);
  dtype = fields.dtype;
  if (std::array<char, 32> name{}; !same_type(dtype, {}))
    must(dlf_dtype_name(&dtype, name.data(), name.size()), "options.");
  if (fields.run_on)
    dlf_context_retain(fields.run_on);
  run_on.reset(fields.run_on);
  stream = fields.stream;
  in_background = fields.flags & DLF_BACKGROUND;
  hints = fields.flags & hint_flags;
  if (fields.flags & DLF_SOURCE_STREAM)
    source_stream = fields.source_stream;
  if (source_stream && !sends)
    invalid("options.source_stream is given, but the source is the sender's");

  if (sends ? fields.dst_index : fields.src_index)
    invalid("options.", index_name(opposite(direction)), " is given, but that is the ", sends ? "receiver" : "sender",
            "'s to give");
  if (const dlf_tensor *own = sends ? fields.src_index : fields.dst_index)
    index.emplace(own, direction, hints);

  if (fields.pairs && !count)
    invalid("options.pairs needs to know how many tensors will come; give their count");
  for (size_t i = 0; fields.pairs && i < *count; i++)
    pairs.push_back(read_entry(fields.pairs[i], i, shared));
  if (fields.scale_out && count != 1)
    invalid("options.scale_out can hold the scales of only one tensor; give each its own in options.pairs");
}

void Options::complete(dlf_options &fields, const dlf_tensor *index) const {
  (direction == Direction::send ? fields.src_index : fields.dst_index) = index;
  fields.run_on = run_on.get();
  // The streams have been waited for. The caller's says where kernels run, but it is valid only during the call.
  fields.stream = in_background ? DLF_STREAM_NONE : stream;
  if (source_stream) {
    fields.flags |= DLF_SOURCE_STREAM;
    fields.source_stream = DLF_STREAM_NONE;
  }
}

} // namespace dlf::ucx
