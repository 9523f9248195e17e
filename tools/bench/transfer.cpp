#include "transfer.hpp"

#include "pattern.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace dlf::tool {
namespace {

// The part of a stored tensor that moves, or with `row` one row of it.
Tensor view_of(const dlf_tensor &stored, const Side &side, std::optional<int64_t> row = {}) {
  Shape shape = side.shape, strides = side.strides();
  const int dropped = row ? 1 : 0;
  DLTensor view = stored.dl_tensor;
  view.byte_offset = (side.first() + row.value_or(0) * strides.front()) * view.dtype.bits / 8;
  view.ndim -= dropped;
  view.shape = shape.data() + dropped;
  view.strides = strides.data() + dropped;
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, 0, nullptr, nullptr, &tensor));
  return Tensor(tensor);
}

// All of a stored tensor, with the axis along which a gather picks as its first.
Tensor slices_of(const dlf_tensor &stored, const Side &side) {
  Shape shape = side.stored, strides = side.strides();
  std::swap(shape.front(), shape[side.index_axis]);
  std::swap(strides.front(), strides[side.index_axis]);
  DLTensor view = stored.dl_tensor;
  view.shape = shape.data();
  view.strides = strides.data();
  dlf_tensor *tensor = nullptr;
  check(dlf_tensor_wrap(&view, 0, nullptr, nullptr, &tensor));
  return Tensor(tensor);
}

} // namespace

Transfer::Transfer(Machine &machine, const Workload &workload, const Case &one)
    : from(allocate(machine.context(workload.from), dtype_named(workload.dtype), one.from.stored)),
      to(allocate(machine.context(workload.to), dtype_named(workload.to_dtype), one.to.stored)), machine_(machine),
      workload_(workload), case_(one), destination_(machine.context(workload.to)),
      runner_(machine.context(workload.uses_gpu() ? "cuda" : "cpu")), from_views_(views_of(*from, one.from)),
      to_views_(views_of(*to, one.to)) {
  machine.write(*from, [&](std::byte *data) { fill_source(machine.crew, workload, one, data); });
  options.stream = info_of(runner_).stream;
  if (!std::ranges::is_sorted(one.axes)) {
    options.axis_count = static_cast<int32_t>(one.axes.size());
    options.axes = one.axes.data();
  }
  if (workload.factor_axis) {
    options.scale = factor(scale_at, *workload.factor_axis);
    options.bias = workload.bias ? factor(bias_at, *workload.factor_axis) : nullptr;
  }
  if (Shape blocks = one.to.shape; workload.mx_block) {
    block_.assign(blocks.size(), 1);
    blocks.back() /= block_.back() = workload.mx_block;
    options.block_count = static_cast<int32_t>(block_.size());
    options.block = block_.data();
    options.scale_out = keep(allocate(destination_, dtype_named("float8_e8m0fnu"), blocks));
  }
  if (workload.call == Call::array)
    array.emplace(destination_, one.to.shape);
  if (is_indexed())
    from_index_ = index(one.from.rows);
  if (workload.call == Call::indexed)
    to_index_ = index(one.to.rows);
  if (workload.call == Call::prepared)
    plan_ = prepare();
}

Transfer::Plan Transfer::prepare() const {
  // A stream belongs to a run of a plan, and not to the plan.
  dlf_options fixed = options;
  fixed.stream = nullptr;
  dlf_plan *plan = nullptr;
  check(is_batch()
            ? dlf_plan_copy_batch(to_views_.size(), to_views_.data(), from_views_.data(), &fixed, &plan)
            : dlf_plan_copy_indexed(to_views_.front(), to_index_, from_views_.front(), from_index_, &fixed, &plan));
  return {plan, dlf_plan_release};
}

Event Transfer::start_batch(bool by_plan) const {
  const dlf_options ordered{.struct_size = sizeof(ordered), .stream = options.stream};
  dlf_event *done = nullptr;
  check(by_plan ? dlf_plan_run(plan_.get(), &ordered, &done)
                : dlf_copy_batch(to_views_.size(), to_views_.data(), from_views_.data(), &options, &done));
  return {done, dlf_event_release};
}

void Transfer::run() {
  if (array)
    return check(dlf_cuda_array_write(array->get(), nullptr, from.get(), &options, nullptr));
  if (plan_)
    return check(dlf_event_wait(start_batch(true).get(), -1, nullptr));
  if (workload_.call == Call::batch)
    return check(dlf_copy_batch(to_views_.size(), to_views_.data(), from_views_.data(), &options, nullptr));
  if (is_indexed())
    return check(dlf_copy_indexed(to_views_.front(), to_index_, from_views_.front(), from_index_, &options, nullptr));
  if (workload_.call != Call::clone)
    return check(dlf_copy(to_views_.front(), from_views_.front(), &options, nullptr));
  dlf_tensor *clone = nullptr;
  check(dlf_clone(&clone, from_views_.front(), destination_, &options, nullptr));
  replaced_.push_back(std::exchange(to, Tensor(clone)));
}

std::string Transfer::route() const {
  if (array)
    return "into an RGBA8 array that is a surface";
  std::array<char, 1024> text{};
  check(is_batch() || is_indexed()
            ? dlf_plan_explain(prepare().get(), text.data(), text.size())
            : dlf_explain(to_views_.front(), from_views_.front(), &options, text.data(), text.size()));
  return text.data();
}

void Transfer::wipe() {
  machine_.write(*to, [&](std::byte *data) { fill_guard(machine_.crew, data, bytes_of(*to)); });
  if (array)
    array->fill_from(machine_.driver(), *to);
}

void Transfer::verify() {
  if (array)
    array->copy_to(machine_.driver(), *to);
  machine_.read(*to, [&](std::byte *data) { tool::verify(machine_.crew, workload_, case_, data); });
  if (const dlf_tensor *scales = options.scale_out)
    machine_.read(
        *scales, [&](std::byte *data) { verify_scales(machine_.crew, workload_, std::span(data, bytes_of(*scales))); });
}

std::vector<const dlf_tensor *> Transfer::views_of(const dlf_tensor &stored, const Side &side) {
  if (!is_batch())
    return {keep(is_indexed() ? slices_of(stored, side) : view_of(stored, side))};
  std::vector<const dlf_tensor *> views;
  views.reserve(side.rows.size());
  for (int64_t row : side.rows)
    views.push_back(keep(view_of(stored, side, row)));
  return views;
}

const dlf_tensor *Transfer::factor(float (*value_at)(int64_t), int axis) {
  Shape shape(case_.to.shape.size() - axis, 1);
  shape.front() = case_.to.shape[axis];
  const dlf_tensor *tensor = keep(allocate(runner_, dtype_named("float32"), shape));
  machine_.write(*tensor, [&](std::byte *data) {
    for (int64_t i = 0; i < shape.front(); ++i)
      reinterpret_cast<float *>(data)[i] = value_at(i);
  });
  return tensor;
}

const dlf_tensor *Transfer::index(const std::vector<int64_t> &rows) {
  const dlf_tensor *tensor = keep(allocate(runner_, dtype_named("int64"), Shape{std::ssize(rows)}));
  machine_.write(*tensor, [&](std::byte *data) { std::ranges::copy(rows, reinterpret_cast<int64_t *>(data)); });
  return tensor;
}

} // namespace dlf::tool
