// Tensor descriptors. Exactly those that the contract allows are accepted, and they give the reference's bytes.
#include "fuzz/descriptor.hpp"
#include "support/reference.hpp"

#include <algorithm>

using namespace suite;

namespace fuzz {
namespace {

// No process has memory here, so a call that touches it crashes. Two tensors within the limits cannot meet.
constexpr uintptr_t nowhere(int number) { return uintptr_t{1} << 60 << number; }

Shape draw_shape(Input &input) {
  const bool many = input.one_in(16), large = input.one_in(8);
  Shape shape(many ? input.between(6, 66) : input.between(0, 5));
  for (int64_t &extent : shape)
    extent = many                       ? 1 + input.one_in(8)
             : large && input.one_in(2) ? input.edge()
             : input.one_in(4)          ? input.between(0, 70)
                                        : input.between(1, 4);
  return shape;
}

// Sometimes moves the last axis into the lanes.
DLDataType with_lanes(Input &input, DLDataType dtype, Shape &shape) {
  if (!shape.empty() && shape.back() > 1 && shape.back() <= UINT16_MAX && input.one_in(8)) {
    dtype.lanes = shape.back();
    shape.pop_back();
  }
  return dtype;
}

struct Call {
  explicit Call(Input &input) {
    Shape to = draw_shape(input), from = to, factor = to;
    const DLDataType from_type = draw_dtype(input), to_type = input.one_in(2) ? draw_dtype(input) : from_type;
    const DLDataType dst_type = with_lanes(input, to_type, to), src_type = with_lanes(input, from_type, from);
    if (input.one_in(2))
      for (size_t axis = 0; axis < from.size(); axis++)
        axes.insert(axes.end() - input.index(axis + 1), static_cast<int32_t>(axis));
    Shape stored = from;
    for (size_t i = 0; i < axes.size(); i++)
      stored[axes[i]] = from[i];
    dst.emplace(input, dst_type, to, nowhere(0));
    src.emplace(input, src_type, stored, nowhere(1));
    flags = input.any<uint8_t>() & (DLF_SATURATE | DLF_ROUND);
    if (!input.one_in(5))
      return;
    factor.erase(factor.begin(), factor.begin() + input.index(factor.size() + 1));
    std::ranges::replace_if(factor, [&](int64_t) { return input.one_in(2); }, 1);
    scale.emplace(input, dtype("float32"), factor, nowhere(2));
  }

  dlf_options options() const {
    return {.struct_size = sizeof(dlf_options),
            .flags = flags,
            .axis_count = static_cast<int32_t>(axes.size()),
            .axes = axes.data(),
            .scale = scale ? &scale->tensor : nullptr};
  }

  std::optional<Descriptor> dst, src, scale;
  std::vector<int32_t> axes;
  uint32_t flags;
};

Faults faults_of_scale(const Call &call) {
  Faults faults;
  for (const DLDataType type : {call.dst->tensor.dl_tensor.dtype, call.src->tensor.dl_tensor.dtype})
    faults.unsupported_if(type.code == kDLComplex || type.code == kDLOpaqueHandle);
  const Shape result = call.dst->full_shape(), factor = call.scale->full_shape();
  faults.invalid_if(factor.size() > result.size() ||
                    !std::equal(factor.rbegin(), factor.rend(), result.rbegin(),
                                [](int64_t own, int64_t extent) { return own == 1 || own == extent; }));
  return faults;
}

Faults faults_of_each(const Call &call) {
  Faults faults = call.dst->faults();
  faults.invalid_if(!faults && !call.dst->writable());
  faults.add(call.src->faults());
  faults.add(call.scale ? call.scale->faults() : Faults{});
  return faults;
}

// The reference copy knows neither lanes that lengthen an axis, nor factors that are not float32.
bool is_beyond_reference(const Call &call) {
  const DLTensor &to = call.dst->tensor.dl_tensor, &from = call.src->tensor.dl_tensor;
  const int with_lanes = (to.dtype.lanes > 1) + (from.dtype.lanes > 1);
  return (to.ndim == from.ndim && (with_lanes == 1 || (with_lanes == 2 && call.scale))) ||
         (call.scale && call.scale->tensor.dl_tensor.dtype != dtype("float32"));
}

Faults faults_together(const Call &call) {
  Faults faults;
  const Shape stored = call.src->full_shape();
  Shape seen = stored;
  for (size_t i = 0; i < call.axes.size(); i++)
    seen[i] = stored[call.axes[i]];
  faults.invalid_if(seen != call.dst->full_shape());
  faults.add(fuzz::faults_of(call.dst->tensor.dl_tensor.dtype, call.src->tensor.dl_tensor.dtype));
  faults.add(call.scale ? faults_of_scale(call) : Faults{});
  return faults;
}

// Wrapping checks one tensor by itself, and gives it back once.
void check_alone(const Descriptor &descriptor) {
  if (descriptor.tensor.version.major != DLPACK_MAJOR_VERSION)
    return;
  const DLTensor &view = descriptor.tensor.dl_tensor;
  int releases = 0;
  const auto release = [](void *count) { ++*static_cast<int *>(count); };
  auto *wrapped = stale<dlf_tensor>();
  const bool good = accepted(outcome(dlf_tensor_wrap(&view, descriptor.tensor.flags, release, &releases, &wrapped)),
                             descriptor.faults());
  require(good ? std::equal(view.shape, view.shape + view.ndim, wrapped->dl_tensor.shape) : !wrapped);
  dlf_tensor_release(wrapped);
  require(releases == int{good});
}

// The library reads the descriptor's own strides and flags, and the reference what they mean.
Operand as_described(Operand operand, const Descriptor &descriptor) {
  operand.get()->version = descriptor.tensor.version;
  operand.get()->flags = descriptor.tensor.flags;
  operand->strides = descriptor.tensor.dl_tensor.strides;
  return operand;
}

Layout placed(Input &input, const Descriptor &descriptor) {
  Layout layout = descriptor.layout()->with_guards(input.between(0, 64), input.pick({0, 64}));
  layout.byte_offset = descriptor.tensor.dl_tensor.byte_offset % (layout.origin + 1);
  return layout;
}

// Names every slice of one side once, or else one slice that is not there. Returns whether it did the first.
bool add_index(Input &input, Transfer &transfer) {
  const int64_t slices = transfer.dst.layout().shape[0];
  Values entries = iota(slices);
  std::ranges::rotate(entries, entries.begin() + input.index(slices));
  const bool wide = input.one_in(2);
  const int64_t other = wide ? input.edge() : static_cast<int32_t>(input.edge());
  const bool bad = input.one_in(4) && (other < 0 || other >= slices);
  if (bad)
    entries[input.index(slices)] = other;
  const Layout layout = strided(dtype(wide ? "int64" : "int32"), {slices}, {input.pick({1, -1, 3})});
  (input.one_in(2) ? transfer.dst_index : transfer.src_index) = Operand(Memory::pageable, layout, entries);
  return !bad;
}

void check_with_memory(Input &input, const Call &call) {
  static const std::vector<Memory> kinds = memories();
  // The host's routes are a hundred times as quick as the stand-in's.
  const auto memory = [&] { return input.one_in(16) ? kinds[input.index(kinds.size())] : Memory::pageable; };
  Layout to = placed(input, *call.dst), from = placed(input, *call.src);
  const bool overlaps = input.one_in(4);
  if (overlaps)
    to.size = from.size = std::max(to.size, from.size);
  const Operand src(memory(), from), dst = overlaps ? src.view(to) : Operand(memory(), to);
  Transfer transfer{as_described(dst, *call.dst), as_described(src, *call.src), call.axes, call.flags};
  if (call.scale)
    transfer.scale = as_described({Memory::pageable, placed(input, *call.scale)}, *call.scale);

  const bool may_index = !overlaps && !to.shape.empty() && !from.shape.empty() && (call.axes.empty() || !call.axes[0]);
  if (may_index && input.one_in(4) && !add_index(input, transfer)) {
    require(refusal_of(transfer) == invalid_argument("out of range"));
    return;
  }
  const std::string mismatch = run_and_compare(transfer);
  require(mismatch.empty(), mismatch);
}

// One that is too large to run must still be planned, even on top of its source, and must not pass for a GPU's memory.
void check_without_memory(Input &input, Call &call) {
  const dlf_options options = call.options();
  Descriptor &side = input.one_in(2) ? *call.dst : *call.src;
  if (input.one_in(2))
    call.src->tensor.dl_tensor.data = call.dst->tensor.dl_tensor.data;
  char route[64];
  accepted(outcome(dlf_explain(&call.dst->tensor, &call.src->tensor, &options, route, sizeof route)), Faults{});
  require(route[0] != '\0');

  constexpr size_t room = 256;
  if (gpu_count() == 0 || side.span() <= room)
    return;
  static const std::shared_ptr<uint8_t> allocation = allocate(Memory::device, room);
  side.tensor.dl_tensor.data = allocation.get();
  side.tensor.dl_tensor.byte_offset = 0;
  side.tensor.dl_tensor.device = label_of(Memory::device);
  require(outcome(dlf_copy(&call.dst->tensor, &call.src->tensor, &options, nullptr)) == invalid_argument());
}

} // namespace

bool try_input(Input &input) {
  Call call(input);
  check_alone(*call.src);
  Faults faults = faults_of_each(call);
  if (!faults && is_beyond_reference(call)) {
    const dlf_options options = call.options();
    char route[64];
    const Outcome result = outcome(dlf_explain(&call.dst->tensor, &call.src->tensor, &options, route, sizeof route));
    require(result == success || result == invalid_argument() || result == unsupported(), result.message);
    return result == success;
  }
  if (!faults)
    faults = faults_together(call);
  if (faults || call.dst->empty()) {
    const dlf_options options = call.options();
    return accepted(outcome(dlf_copy(&call.dst->tensor, &call.src->tensor, &options, nullptr)), faults);
  }
  if (call.dst->layout() && call.src->layout() && (!call.scale || call.scale->layout()))
    check_with_memory(input, call);
  else
    check_without_memory(input, call);
  return true;
}

} // namespace fuzz
