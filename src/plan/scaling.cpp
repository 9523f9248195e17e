// A block that fits a tile is measured and divided in one step, so the source is read from memory once. A larger one is
// measured in parts first. For one scale over float16 [4096, 4096], the steps are:
//
//   measure   src, in parts of 32768  -> 512 magnitudes in working memory
//   quantize  those, as one block     -> the scale
//   divide    src by the scale        -> dst
#include "plan/scaling.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "plan/overlap.hpp"

#include <cstdlib>

namespace dlf {
namespace {

using enum Scaling::OperandNumber;
using Step = Scaling::Step;
using Picked = Operand::Picked;

constexpr Element float32 = element_of(Type::float32);
// The most points of a block that is measured in one step. One that has no long run in memory must share its tile with
// its neighbours, and so is smaller.
constexpr int64_t most_in_long_block = 32768, most_in_short_block = 512, long_run = 16, least_in_part = 128;

int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

// ---- Checks ----

bool is_real(const View &view) {
  const Family family = format_of(view.element.type).family;
  return family != Family::complex && family != Family::opaque;
}

void require_factor(const View *factor) {
  if (factor && (!is_real(*factor) || factor->dtype.lanes > 1))
    invalid("{} is {}; it must have a real type without lanes", factor->name, dtype_name(factor->dtype));
}

void require_single(const View *level) {
  if (level && level->count != 1)
    invalid("{} has the shape {}; it must have one element", level->name, level->shape_text());
}

float value_of(uint64_t code, const Format &format) {
  return rules::float_of(rules::encode_float(rules::decode(code, format), format_of(Type::float32), true));
}

Scaling quantizing(const View &values, const Blocks &blocks) {
  const Format value = format_of(values.element.type), scale = format_of(blocks.scale_out->element.type);
  const bool is_integer = value.family == Family::signed_integer && value.bits > 1;
  if (value.bits > 8 || !(is_integer || (value.family == Family::floating && value.specials != Specials::power_of_two)))
    invalid("{} is {}, but quantised values are signed, with 2 to 8 bits, such as float8_e4m3fn, float4_e2m1fn or int8",
            values.name, dtype_name(values.dtype));
  if (scale.family != Family::floating || scale.specials == Specials::none)
    invalid("options.scale_out is {}; it must be a float of at least 8 bits, such as float32 or float8_e8m0fnu",
            dtype_name(blocks.scale_out->dtype));
  const bool power_of_two = scale.specials == Specials::power_of_two;
  if (const View *level = blocks.tensor_scale ? blocks.tensor_scale : blocks.tensor_scale_out; level && power_of_two)
    invalid("{} cannot apply to scales of float8_e8m0fnu, which span every range by themselves; leave it out",
            level->name);
  if (blocks.tensor_scale_out && scale.exponent_bits >= 8)
    invalid("options.tensor_scale_out is for scales of a narrow range, such as float8_e4m3fn, but options.scale_out is "
            "{}; leave it out",
            dtype_name(blocks.scale_out->dtype));
  const Format narrower = scale.bits > 32 ? format_of(Type::float32) : scale;
  return {.step = Step::quantize,
          .saturate = true,
          .round = true,
          .rounds_up = blocks.rounds_up,
          .power_of_two = power_of_two,
          .dropped_bits = static_cast<uint8_t>(23 - narrower.mantissa_bits),
          .highest_value = value_of(is_integer ? rules::ones(value.bits - 1) : rules::largest_code(value), value),
          .least_scale = value_of(uint64_t{1} << narrower.mantissa_bits, narrower),
          .highest_scale = value_of(rules::largest_code(narrower), narrower)};
}

void check_options(const Job &paired, const View &to, const View &from, const Arithmetic &how, const Blocks &blocks) {
  for (const View *side : {&to, &from})
    if (!is_real(*side))
      fail(Code::unsupported, "factors cannot apply, since {} is {}; they need real types", side->name,
           dtype_name(side->dtype));
  for (const View *factor : {how.scale, how.bias, blocks.scale_out, blocks.tensor_scale})
    require_factor(factor);
  require_single(blocks.tensor_scale);
  require_single(blocks.tensor_scale_out);
  if (blocks.scale_out && (how.scale || how.bias))
    invalid("options.{} cannot apply while options.scale_out is derived; leave one out", how.scale ? "scale" : "bias");
  if (!blocks.scale_out && (blocks.tensor_scale_out || blocks.rounds_up))
    invalid("{} is for quantising, which needs options.scale_out",
            blocks.rounds_up ? "rounding the scales up" : "options.tensor_scale_out");
  if (blocks.scale_out && !blocks.given && to.ndim() > 0)
    invalid("options.scale_out needs options.block, with an extent for each of the {} axes of {}", to.ndim(), to.name);
  if (blocks.given && !blocks.scale_out && !how.scale && !how.bias)
    invalid("options.block needs options.scale to read quantised values, or options.scale_out to write them");
  if (const View *level = blocks.tensor_scale_out) {
    if (level->element != float32)
      invalid("{} is {}; it must be float32", level->name, dtype_name(level->dtype));
    if (blocks.tensor_scale || paired.indexed())
      invalid("{} cannot be derived {}", level->name,
              blocks.tensor_scale ? "as well as given in options.tensor_scale; leave one out"
                                  : "from some slices of a pool; give the pool's own in options.tensor_scale");
  }
}

// ---- Operands. Their axes are at first those of the paired nest. ----

Operand operand_of(const View &view, const Nest &nest, int64_t Axis::*stride, Picked picked) {
  Operand operand{.place = view.place, .element = view.element, .picked = picked, .name = view.name};
  for (const Axis &axis : nest)
    operand.axes.push_back({axis.extent, axis.*stride, 1, 1, 0});
  // An axis along which a factor stands still is one block.
  if (picked == Picked::no)
    for (Operand::Axis &axis : operand.axes)
      if (axis.stride == 0)
        axis = {1, 0, 1, axis.extent, 0};
  return operand;
}

Operand single(const View *view, const Nest &nest) {
  Nest still = nest;
  for (Axis &axis : still)
    axis.scale = 0;
  return view ? operand_of(*view, still, &Axis::scale, Picked::no) : Operand{};
}

// One factor, with an element for each block of `values`.
Operand block_operand(const View &factor, const View &values, bool of_source, const Job &paired, const Arithmetic &how,
                      const Blocks &blocks) {
  const size_t ndim = values.dims.size() - (how.lanes.count > 1 || values.dtype.lanes > 1);
  if (blocks.extents.size() != ndim)
    invalid("options.block has {} entries, but {} has {} axes", blocks.extents.size(), values.name, ndim);
  // The source's axis i was its axis own(i) before it was permuted.
  const auto own = [&](size_t i) {
    return of_source && !blocks.axes.empty() ? static_cast<size_t>(blocks.axes[i]) : i;
  };
  const int64_t lanes = values.dims.size() > ndim ? values.dims.back().extent : 1;

  SmallVector<int64_t, 8> expected, sizes;
  for (size_t i = 0; i < ndim; i++) {
    expected.push_back(0);
    sizes.push_back(0);
  }
  for (size_t i = 0; i < ndim; i++) {
    const bool has_lanes = how.lanes.count > 1 ? i == how.lanes.axis : own(i) + 1 == ndim;
    const int64_t block = blocks.extents[own(i)], each = has_lanes ? lanes : 1;
    const int64_t extent = values.dims[i].extent * each;
    if (block < 1 && block != -1)
      invalid("options.block[{}] is {}; it must be at least 1, or -1 for the whole axis", own(i), block);
    sizes[i] = block == -1 || block >= extent ? std::max(extent, each) : block;
    if (sizes[i] % each != 0)
      invalid("options.block[{}] is {}, which would part the {} lanes of an element; it must be a multiple of that",
              own(i), block, each);
    if (how.selection && how.selection->axis == i && block != 1)
      invalid("options.block[{}] is {}; along the indexed axis it must be 1", own(i), block);
    expected[own(i)] = divide_up(extent, sizes[i]);
    sizes[i] /= each;
  }
  if (!std::ranges::equal(factor.dims, expected, {}, &Dim::extent)) {
    std::string shape;
    for (const int64_t extent : expected)
      shape += text("{}{}", shape.empty() ? "" : ", ", extent);
    invalid("{} has the shape {}, but it needs one element for each block of {}: the shape [{}]", factor.name,
            factor.shape_text(), values.name, shape);
  }

  Operand operand{.place = factor.place,
                  .element = factor.element,
                  .picked = of_source ? Picked::by_src_index : Picked::by_dst_index,
                  .name = factor.name};
  if (values.dims.size() > ndim)
    operand.axes.push_back({1, 0, 1, lanes, 0});
  for (size_t i = ndim; i-- > 0;)
    operand.axes.push_back(
        {divide_up(paired.nest[operand.axes.size()].extent, sizes[i]), factor.dims[own(i)].stride, 1, sizes[i], 0});
  return operand;
}

// ---- The grid ----

// Whether two of an operand's axes act as one, and then that axis. The inner one has `steps` steps of the grid.
std::optional<Operand::Axis> merged(const Operand::Axis &inner, const Operand::Axis &outer, int64_t steps) {
  if (inner.extent == 1)
    return Operand::Axis{outer.extent, outer.stride, 1, outer.over * steps, 0};
  if (outer.over == 1 && steps % inner.over == 0 && outer.stride == inner.stride * inner.extent)
    return Operand::Axis{inner.extent * outer.extent, inner.stride, 1, inner.over, 0};
  return std::nullopt;
}

// Puts the axes in the order of the home operand's memory, drops and merges what it can, and sets the region. The
// indexed axis, if there is one, goes last.
void arrange(Transform &transform, const Nest &nest, std::optional<size_t> indexed) {
  const std::vector<Operand> before = transform.operands;
  SmallVector<size_t, 8> order;
  for (size_t i = 0; i < nest.size(); i++)
    if (nest[i].extent > 1 && i != indexed)
      order.push_back(i);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::pair(static_cast<uint64_t>(std::abs(before[transform.home].axes[i].stride)) - 1, i); // zero goes last
  });

  const auto for_each_present = [&](const auto &visit) {
    for (size_t k = 0; k < before.size(); k++)
      if (before[k].present())
        visit(transform.operands[k].axes, before[k].axes);
  };
  const auto append = [&](size_t i) {
    transform.region.push_back({0, nest[i].extent});
    for_each_present([&](auto &axes, const auto &old) { axes.push_back(old[i]); });
  };
  // This first axis merges with any.
  transform.region = {{0, 1}};
  for_each_present([](auto &axes, const auto & /*old*/) { axes = {{1, 0, 1, 1, 0}}; });
  for (const size_t i : order) {
    const int64_t steps = transform.region.back().last;
    bool merges = true;
    for_each_present([&](auto &axes, const auto &old) { merges &= merged(axes.back(), old[i], steps).has_value(); });
    if (merges && before[scales].present() && before[bias].present()) {
      // The kernels find both factors by one division.
      const auto scale = merged(transform.operands[scales].axes.back(), before[scales].axes[i], steps);
      const auto shift = merged(transform.operands[bias].axes.back(), before[bias].axes[i], steps);
      merges = scale->extent == 1 || shift->extent == 1 || scale->over == shift->over;
    }
    if (!merges) {
      append(i);
      continue;
    }
    transform.region.back().last *= nest[i].extent;
    for_each_present([&](auto &axes, const auto &old) { axes.back() = *merged(axes.back(), old[i], steps); });
  }
  if (indexed)
    append(*indexed);
}

// A step that reads factors may start anywhere, but is quickest on whole blocks.
void push(std::vector<Transform> &transforms, Transform transform, const Scaling &rule, Step step) {
  transform.rule = Scaling{rule};
  std::get<Scaling>(transform.rule).step = step;
  const bool measures = step == Step::measure || step == Step::quantize;
  transform.operands[scales].written = measures;
  transform.grains = {};
  for (size_t i = 0; i < transform.region.size(); i++) {
    const int64_t block = block_along(transform, i);
    transform.grains.push_back(measures || (i == 0 && block <= most_in_short_block) ? block : 1);
  }
  transforms.push_back(std::move(transform));
}

Operand in_scratch(const Transform &transform, Operand like, Scratch scratch) {
  const Place room = scratch(transform.operands[transform.home].place, window_count(like, transform.region) * 4);
  like.name = "working memory";
  return in_buffer(like, transform.region, room, float32);
}

// ---- Quantising ----

// The parts in which a block is measured, as the axes of their magnitudes. Each part lies within one block. They are
// the blocks themselves if those are small enough.
Operand parts_of(const Transform &transform) {
  Operand parts = transform.operands[scales];
  int64_t room = parts.axes[0].over >= long_run ? most_in_long_block : most_in_short_block;
  for (size_t i = 0; i < parts.axes.size(); i++) {
    Operand::Axis &axis = parts.axes[i];
    int64_t size = std::min(axis.over, room);
    while (axis.extent > 1 && axis.over % size != 0)
      size--;
    room /= size;
    axis = {divide_up(transform.region[i].last, size), 0, 1, size, 0};
  }
  return parts;
}

void plan_quantizing(std::vector<Transform> &transforms, const Transform &whole, const Scaling &rule, Scratch scratch) {
  const Operand parts = parts_of(whole);
  const int64_t part_count = window_count(parts, whole.region);
  // A block whose extents have only tiny divisors is not parted, since their magnitudes would take too much memory.
  if (part_count == window_count(whole.operands[scales], whole.region) || part_count > whole.count() / least_in_part) {
    if (whole.count() / window_count(whole.operands[scales], whole.region) > 1 << 28)
      fail(Code::unsupported, "options.block has more than 2^28 elements, and no fitting divisor; use a rounder one");
    return push(transforms, whole, rule, Step::quantize);
  }

  Transform measure = whole, rest = whole;
  measure.operands[dst] = measure.operands[tensor_scale] = rest.operands[dst] = {};
  measure.operands[scales] = rest.operands[src] = in_scratch(whole, parts, scratch);
  push(transforms, measure, rule, Step::measure);
  for (size_t i = 0; i < whole.region.size(); i++) {
    const int64_t size = std::exchange(rest.operands[src].axes[i].over, 1);
    rest.region[i].last = parts.axes[i].extent;
    for (Operand *operand : {&rest.operands[scales], &rest.operands[tensor_scale]})
      if (operand->present())
        operand->axes[i].over = divide_up(operand->axes[i].over, size);
  }
  plan_quantizing(transforms, rest, rule, scratch);
  if (whole.operands[dst].present())
    push(transforms, whole, rule, Step::divide);
}

// The second level is the float32 scale of one block, whose highest value is the highest that two levels can give.
void plan_tensor_scale(std::vector<Transform> &transforms, Transform whole, const Scaling &rule, Scratch scratch) {
  whole.operands[scales] = std::exchange(whole.operands[tensor_scale], {});
  whole.operands[dst] = {};
  plan_quantizing(transforms, whole,
                  {.highest_value = rule.highest_value * rule.highest_scale,
                   .least_scale = least_tensor_scale,
                   .highest_scale = 0x1.fffffep127F},
                  scratch);
}

// Makes the transform read a copy of its source. All arithmetic is in float32, so that type loses nothing.
void plan_snapshot(std::vector<Transform> &transforms, Transform &whole, Scratch scratch) {
  Transform copy = whole;
  copy.operands[scales] = copy.operands[bias] = copy.operands[tensor_scale] = {};
  copy.operands[dst] = whole.operands[src] = in_scratch(whole, whole.operands[src], scratch);
  copy.operands[dst].written = true;
  push(transforms, copy, {}, Step::multiply);
}

} // namespace

bool needs_transform(const Arithmetic &arithmetic, const Blocks &blocks) {
  const auto is_other = [](const View *factor) { return factor && factor->dtype != dtype_of(Type::float32); };
  return blocks.given || blocks.scale_out || blocks.tensor_scale || blocks.tensor_scale_out || blocks.rounds_up ||
         is_other(arithmetic.scale) || is_other(arithmetic.bias);
}

void plan_scaling(std::vector<Transform> &transforms, Job paired, const View &to, const View &from,
                  const Arithmetic &how, const Blocks &blocks, Scratch scratch) {
  check_options(paired, to, from, how, blocks);
  const bool quantizes = blocks.scale_out != nullptr;
  const Scaling rule = quantizes ? quantizing(to, blocks) : Scaling{Step::multiply, how.saturate, how.round};
  if (paired.nest.empty())
    paired.nest.push_back({1, 0, 0, 0, 0});
  const Nest &nest = paired.nest;

  const auto factor = [&](const View *view, int64_t Axis::*stride) {
    if (!view)
      return Operand{};
    if (!blocks.given && !quantizes) {
      broadcast(paired.nest, stride, *view, how.lanes);
      return operand_of(*view, nest, stride, Picked::no);
    }
    const Operand operand = block_operand(*view, quantizes ? to : from, !quantizes, paired, how, blocks);
    return operand.present() ? operand : single(view, nest);
  };
  Transform whole{.rule = rule, .dst_index = paired.dst_index, .src_index = paired.src_index};
  whole.operands = {operand_of(to, nest, &Axis::dst, Picked::by_dst_index),
                    operand_of(from, nest, &Axis::src, Picked::by_src_index),
                    factor(quantizes ? blocks.scale_out : how.scale, &Axis::scale), factor(how.bias, &Axis::bias),
                    single(blocks.tensor_scale ? blocks.tensor_scale : blocks.tensor_scale_out, nest)};
  whole.operands[dst].written = true;
  if (to.empty() || from.empty() || paired.count() == 0)
    return;
  // The narrower type crosses a link. Between equals, a GPU does the work.
  const bool reader_works =
      to.element.bits == from.element.bits ? on_gpu(from.place.memory) : to.element.bits < from.element.bits;
  whole.home = quantizes || reader_works ? src : dst;
  arrange(whole, nest, paired.indexed() ? std::optional(nest.size() - 1 - how.selection->axis) : std::nullopt);

  // In place, each chunk of the source is saved as it runs.
  if (overlap(from, to) && (paired.indexed() || !is_in_place(to, from)))
    plan_snapshot(transforms, whole, scratch);
  if (blocks.tensor_scale_out)
    plan_tensor_scale(transforms, whole, rule, scratch);
  quantizes ? plan_quantizing(transforms, whole, rule, scratch) : push(transforms, whole, rule, Step::multiply);
}

bool is_in_place(const View &to, const View &from) {
  const auto are_alike = [](const Dim &a, const Dim &b) { return a.extent == b.extent && a.stride == b.stride; };
  return in_one_space(to.place, from.place) && position_of(to.place) == position_of(from.place) &&
         to.element.bits == from.element.bits && std::ranges::equal(to.dims, from.dims, are_alike);
}

int64_t block_along(const Transform &transform, size_t axis) {
  int64_t block = INT64_MAX;
  for (const Operand *factor : {&transform.operands[scales], &transform.operands[bias]})
    if (factor->present())
      block = std::min(block, factor->axes[axis].over);
  return std::min(block, transform.operands[src].axes[axis].extent);
}

} // namespace dlf
