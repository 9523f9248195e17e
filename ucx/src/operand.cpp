#include "operand.hpp"

#include "error.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace dlf::ucx {
namespace {

bool is_integer(DLDataType dtype) { return dtype.code == kDLInt || dtype.code == kDLUInt || dtype.code == kDLBool; }

int64_t divide_up(int64_t extent, int64_t step) { return (extent + step - 1) / step; }

} // namespace

size_t indexed_axis_of(const TensorOptions &options, size_t ndim) {
  const auto count = static_cast<int32_t>(ndim);
  if (options.axis < -count || options.axis >= count)
    invalid("options.axis is ", options.axis, ", but the tensor has ", ndim, " axes");
  return options.axis < 0 ? options.axis + count : options.axis;
}

Form converted(const Form &from, DLDataType dtype, const TensorOptions &options) {
  const bool keeps_type = same_type(dtype, {}), has_block = !options.block.empty();
  if (keeps_type && (has_block || options.factors[TensorOptions::scale_out]))
    invalid("a result that is quantised or restored needs its type; name it in options.dtype");
  if (keeps_type && is_integer(from.dtype) && options.has_factors())
    invalid("an integer result would drop the fractions that a factor gives; name the result's type in options.dtype");
  if (!options.axes.empty() && options.axes.size() != from.shape.size())
    invalid("options.axes has ", options.axes.size(), " entries, but the tensor has ", from.shape.size(), " axes");
  // Lanes are one more axis, but with blocks they lengthen the last.
  Shape scalars = from.shape;
  if (from.dtype.lanes > 1 && has_block && !scalars.empty())
    scalars.back() = static_cast<int64_t>(static_cast<uint64_t>(scalars.back()) * from.dtype.lanes);
  else if (from.dtype.lanes > 1)
    scalars.push_back(from.dtype.lanes);
  Form to{keeps_type ? from.dtype : dtype, scalars};
  for (size_t i = 0; i < options.axes.size(); i++)
    to.shape[i] = scalars[options.axes[i]];
  if (to.dtype.lanes > 1) {
    if (to.shape.empty() || to.shape.back() % to.dtype.lanes != 0)
      invalid("options.dtype has ", to.dtype.lanes, " lanes, which do not divide the tensor's last axis");
    to.shape.back() /= to.dtype.lanes;
    if (to.shape.back() == 1 && !has_block)
      to.shape.pop_back();
  }
  return to;
}

Operand Operand::source(const View &src, const TensorOptions &own, const Options &options) {
  Form picked{src.dtype(), src.shape()};
  if (options.index)
    picked.shape[indexed_axis_of(own, picked.shape.size())] = options.index->size();
  return {src, own, options, converted(picked, options.dtype, own)};
}

Operand Operand::destination(const View &dst, const TensorOptions &own, const Options &options, const Form &sent) {
  return {dst, own, options, sent};
}

Operand::Operand(const View &view, const TensorOptions &own, const Options &options, Form wire)
    : view_(&view), own_(&own), options_(&options), wire_(std::move(wire)), strides_(wire_.shape.size()) {
  if (options.index)
    indexed_axis_ = indexed_axis_of(own, view.shape().size());
  const size_t ndim = view.shape().size(), wire_ndim = wire_.shape.size();
  check();
  if (indexed_axis_ >= wire_ndim)
    invalid("options.axis is ", own.axis, ", but that axis crosses as lanes, which an index cannot pick");
  if (is_empty(wire_.shape))
    return;
  for (size_t axis = 0; axis < std::min(ndim, wire_ndim); axis++)
    link_axis(axis);
  // This axis is the lanes of our tensor.
  if (wire_ndim > ndim) {
    const bool is_permuted = options.direction == Direction::receive && !own.axes.empty();
    whole_axes_.push_back(is_permuted ? own.axes.back() : static_cast<int64_t>(ndim));
    strides_[whole_axes_.back()] = 1;
  }
}

void Operand::check() const {
  const View wire(nullptr, wire_.dtype, wire_.shape);
  const std::optional<View> index = options_->index ? std::optional(options_->index->view()) : std::nullopt;
  const dlf_tensor ours = view_->get(), theirs = wire.get(), entries = index ? index->get() : dlf_tensor{};
  OptionsStruct options(*own_);
  options_->complete(options.fields, index ? &entries : nullptr);
  options.fields.axis = indexed_axis_ ? static_cast<int32_t>(*indexed_axis_) : own_->axis;
  options.fields.stream = DLF_STREAM_NONE;
  if (options_->direction == Direction::send)
    return must(dlf_copy_await(&theirs, &ours, &options.fields));
  must(dlf_copy_await(&ours, &theirs, &options.fields));
}

void Operand::link_axis(size_t result_axis) {
  const bool sends = options_->direction == Direction::send;
  const size_t source_axis = result_axis < own_->axes.size() ? own_->axes[result_axis] : result_axis;
  const size_t axis = sends ? source_axis : result_axis, wire_axis = sends ? result_axis : source_axis;
  const size_t ndim = view_->shape().size(), wire_ndim = wire_.shape.size();
  const int64_t lanes = view_->dtype().lanes, wire_lanes = wire_.dtype.lanes;
  // Between tensors of equally many axes, lanes lengthen the last axis of the one that has them.
  const bool result_has_lanes = (sends ? wire_lanes : lanes) > 1;
  const bool is_lengthened = ndim == wire_ndim && (result_has_lanes ? result_axis : source_axis) == ndim - 1;
  const Link of_tensor{{}, axis, wire_axis, is_lengthened ? wire_lanes : 1, is_lengthened ? lanes : 1};
  const bool is_indexed = axis == indexed_axis_;
  strides_[wire_axis] = view_->strides()[axis];
  if (!is_indexed)
    links_.push_back(of_tensor);

  if (own_->block.empty() && own_->factors[TensorOptions::scale_out]) {
    whole_axes_.push_back(static_cast<int64_t>(wire_axis));
  } else if (own_->block.empty()) {
    // These broadcast against the result.
    for (const size_t i : {TensorOptions::scale, TensorOptions::bias}) {
      const std::optional<View> &factor = own_->factors[i];
      const size_t from_end = std::max(ndim, wire_ndim) - result_axis;
      if (factor && from_end <= factor->shape().size() && factor->shape()[factor->shape().size() - from_end] > 1)
        links_.push_back({i, factor->shape().size() - from_end, wire_axis, of_tensor.times});
    }
  } else if (sends == own_->factors[TensorOptions::scale_out].has_value()) {
    link_block({{}, wire_axis, wire_axis}, wire_axis == wire_ndim - 1 ? wire_lanes : 1, wire_.shape[wire_axis]);
  } else if (!is_indexed) { // the scales of a tensor share its index
    link_block(of_tensor, axis == ndim - 1 ? lanes : 1, view_->shape()[axis]);
  }
}

// For an axis of the quantised tensor, which is ours or the wire's.
void Operand::link_block(const Link &quantised, int64_t lanes, int64_t extent) {
  const int64_t block = own_->block[quantised.axis];
  if (block < 0 || block >= extent * lanes) {
    // A scale is derived from all of its block, but can be applied to any part.
    if (own_->factors[TensorOptions::scale_out])
      whole_axes_.push_back(static_cast<int64_t>(quantised.wire_axis));
    return;
  }
  for (const size_t i : {TensorOptions::scale, TensorOptions::bias, TensorOptions::scale_out})
    if (own_->factors[i])
      links_.push_back({i, quantised.axis, quantised.wire_axis, quantised.times * lanes, quantised.per * block});
}

Shape Operand::alignments() const {
  Shape alignments(wire_.shape.size(), 1);
  for (const Link &link : links_) {
    const int64_t step = link.per * (link.factor ? *own_->factors[*link.factor] : *view_).alignment(link.axis);
    int64_t &alignment = alignments[link.wire_axis];
    alignment = common_alignment(alignment, step / std::gcd(step, link.times), wire_.shape[link.wire_axis]);
  }
  for (const int64_t axis : whole_axes_)
    alignments[axis] = wire_.shape[axis];
  return alignments;
}

Order Operand::order() const {
  Order order(strides_.size());
  std::iota(order.begin(), order.end(), 0);
  // An axis that does not move through memory counts as the slowest.
  const auto key = [&](uint8_t axis) {
    return std::pair(strides_[axis] == 0 ? INT64_MIN : -std::abs(strides_[axis]), axis);
  };
  std::ranges::sort(order, {}, key);
  return order;
}

bool Operand::is_dense() const {
  const Shape &shape = wire_.shape;
  return !indexed_axis_ && !is_empty(shape) && bits_of(wire_.dtype) % 8 == 0 &&
         ranges({Shape(shape.size()), shape}, order(), INT64_MAX);
}

Operand::Part Operand::part(const Region &region, const Order &order) const {
  Part part{*view_, View(nullptr, wire_.dtype, region.shape, order), *own_};
  if (indexed_axis_)
    part.options.axis = static_cast<int32_t>(*indexed_axis_);
  for (const Link &link : links_)
    (link.factor ? *part.options.factors[*link.factor] : part.own)
        .narrow(link.axis, region.origin[link.wire_axis] * link.times / link.per,
                divide_up(region.shape[link.wire_axis] * link.times, link.per));
  return part;
}

std::optional<Operand::Ranges> Operand::ranges(const Region &region, const Order &order, int64_t min_bytes) const {
  const int64_t bits = bits_of(wire_.dtype);
  if (!same_type(view_->dtype(), wire_.dtype) || view_->element_bits() != bits || own_->has_factors() ||
      (indexed_axis_ && !options_->index->is_on_cpu()))
    return std::nullopt;
  // The fastest axes make up a range, and the others repeat it.
  int64_t elements = 1;
  size_t outer = order.size();
  for (; outer > 0; outer--) {
    const size_t axis = order[outer - 1];
    if (region.shape[axis] > 1 && (strides_[axis] != elements || axis == indexed_axis_))
      break;
    elements *= region.shape[axis];
  }
  // A range that ends inside a byte cannot be moved in place, since the rest of that byte may hold other elements.
  if (elements * bits % 8 != 0 || (outer > 0 && elements * bits / 8 < min_bytes))
    return std::nullopt;

  Shape offsets{0}; // in bits, until the end
  for (size_t i = 0; i < order.size(); i++) {
    const size_t axis = order[i];
    const int64_t origin = region.origin[axis], count = i < outer ? region.shape[axis] : 1;
    Shape longer;
    longer.reserve(offsets.size() * count);
    for (const int64_t offset : offsets)
      for (int64_t at = origin; at < origin + count; at++)
        longer.push_back(offset +
                         (axis == indexed_axis_ ? options_->index->entries()[at] : at) * strides_[axis] * bits);
    offsets = std::move(longer);
  }
  for (int64_t &offset : offsets) {
    if (offset % 8 != 0)
      return std::nullopt;
    offset /= 8;
  }
  return Ranges{std::move(offsets), elements * bits / 8};
}

} // namespace dlf::ucx
