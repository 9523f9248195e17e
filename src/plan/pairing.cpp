#include "plan/pairing.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"

namespace dlf {
namespace {

Family family_of(const View &view) { return format_of(view.element.type).family; }

void require_convertible(const View &dst, const View &src) {
  const Family from = family_of(src), to = family_of(dst);
  if ((from == Family::opaque || to == Family::opaque) && (from != to || src.dtype.bits != dst.dtype.bits))
    fail(Code::unsupported, "cannot convert {} to {}: an opaque handle converts to nothing else", dtype_name(src.dtype),
         dtype_name(dst.dtype));
  if (from == Family::complex && to != Family::complex && to != Family::boolean)
    fail(Code::unsupported,
         "cannot convert {} to {}, which would drop the imaginary part; copy a view of the real part",
         dtype_name(src.dtype), dtype_name(dst.dtype));
}

std::optional<Place> factor_of(Job &job, int64_t Axis::*stride, const View *factor, const View &dst, const View &src,
                               Lanes lanes) {
  if (!factor)
    return std::nullopt;
  for (const View *side : {&dst, &src})
    if (family_of(*side) == Family::complex || family_of(*side) == Family::opaque)
      fail(Code::unsupported, "{} cannot apply, since {} is {}; factors need real types", factor->name, side->name,
           dtype_name(side->dtype));
  broadcast(job.nest, stride, *factor, lanes);
  return factor->place;
}

// Makes each element an axis of `parts` smaller ones.
void split_elements(Job &job, int64_t parts, Type from, Type to) {
  Nest nest{{parts, 1, 1, 0, 0}};
  for (const Axis &axis : job.nest)
    nest.push_back({axis.extent, axis.dst * parts, axis.src * parts, 0, 0});
  job.nest = nest;
  job.conversion.from = element_of(from);
  job.conversion.to = element_of(to);
}

Type part_of(const View &complex) {
  return type_of({kDLFloat, static_cast<uint8_t>(complex.dtype.bits / 2), 1}, complex.name);
}

std::optional<Index> index_of(const View *index, const Dim &slices) {
  if (!index)
    return std::nullopt;
  const bool wide = index->dtype == dtype_of(Type::int64);
  if (index->ndim() != 1 || (!wide && index->dtype != dtype_of(Type::int32)))
    invalid("{} is {} {}; it must be int32 or int64, with one axis", index->name, dtype_name(index->dtype),
            index->shape_text());
  return Index{index->place, index->dims[0].stride, slices.extent, wide, index->label.device_type == kDLCPU};
}

void select_slices(Job &job, const View &dst, const View &src, const Selection &selection) {
  const auto &[dst_index, src_index, axis] = selection;
  job.dst_index = index_of(dst_index, dst.dims[axis]);
  job.src_index = index_of(src_index, src.dims[axis]);
  const View &written = dst_index ? *dst_index : dst, &read = src_index ? *src_index : src;
  const int64_t slices = written.dims[dst_index ? 0 : axis].extent, others = read.dims[src_index ? 0 : axis].extent;
  if (slices != others)
    invalid("{} names {} slices, but {} names {}; both sides must name equally many", written.name, slices, read.name,
            others);
  if (int64_t total = 0;
      !dst.empty() && (__builtin_mul_overflow(dst.count / dst.dims[axis].extent, slices, &total) || total >> 56))
    invalid("{} names {} slices, which is more than 2^56 elements", written.name, slices);
  job.nest[job.nest.size() - 1 - axis].extent = slices;
}

} // namespace

Lanes match_lanes(View &dst, View &src, std::span<const int32_t> axes, const Selection *selection) {
  const size_t ndim = dst.ndim();
  if (std::max(dst.dtype.lanes, src.dtype.lanes) == 1 || ndim != src.ndim() || ndim == 0)
    return {};
  const bool are_the_sources = dst.dtype.lanes == 1;
  View &with = are_the_sources ? src : dst, &other = are_the_sources ? dst : src;
  const size_t axis = are_the_sources && !axes.empty() ? std::ranges::max_element(axes) - axes.begin() : ndim - 1;
  const Lanes lanes{axis, with.dtype.lanes};
  if (other.dtype.lanes > 1)
    return lanes;
  for (size_t i = 0; i < ndim; i++) {
    const bool indexed = selection && selection->axis == i;
    const int64_t extent = other.dims[i].extent, each = i == axis ? lanes.count : 1;
    if (indexed ? i == axis : extent % each != 0 || extent / each != with.dims[i].extent)
      return {}; // pair_views will say that the shapes differ
  }
  const Dim whole = other.dims[axis];
  other.dims[axis] = {whole.extent / lanes.count, whole.stride * lanes.count};
  other.dims.push_back({lanes.count, whole.stride});
  return lanes;
}

void pair_views(Job &job, const View &dst, const View &src, const Selection *selection) {
  const size_t rank = dst.dims.size();
  bool equal = src.dims.size() == rank;
  for (size_t i = rank; equal && i-- > 0;) {
    equal = (selection && i == selection->axis) || dst.dims[i].extent == src.dims[i].extent;
    job.nest.push_back({dst.dims[i].extent, dst.dims[i].stride, src.dims[i].stride, 0, 0});
  }
  if (!equal)
    invalid("{} has the shape {}, but {} gives {}; nothing is broadcast, so {} must be equal", dst.name,
            dst.shape_text(), src.name, src.shape_text(), selection ? "their slices" : "they");
  job.dst = dst.place;
  job.src = src.place;
  if (selection)
    select_slices(job, dst, src, *selection);
}

void broadcast(Nest &nest, int64_t Axis::*stride, const View &factor, Lanes lanes) {
  const size_t rank = factor.dims.size(), first = lanes.count > 1;
  if (rank > nest.size() - first)
    invalid("{} has the shape {}, which does not broadcast against a result of {} axes", factor.name,
            factor.shape_text(), nest.size() - first);
  for (size_t i = 0; i < rank; i++) {
    const Dim &dim = factor.dims[rank - 1 - i];
    const size_t axis = nest.size() - 1 - first - i;
    const int64_t each = axis == lanes.axis ? lanes.count : 1, extent = nest[first + i].extent * each;
    if (dim.extent != 1 && dim.extent != extent)
      invalid("{} has the shape {}, which does not broadcast against the result: its extent {} meets {} on axis {}",
              factor.name, factor.shape_text(), dim.extent, extent, axis);
    nest[first + i].*stride = dim.stride * each;
    if (each > 1)
      nest[0].*stride = dim.stride;
  }
}

bool plan_copy(Job &job, const View &dst, const View &src, const Arithmetic &arithmetic) {
  pair_views(job, dst, src, arithmetic.selection);
  job.conversion = {src.element, dst.element, arithmetic.saturate, arithmetic.round};
  job.scale = factor_of(job, &Axis::scale, arithmetic.scale, dst, src, arithmetic.lanes);
  job.bias = factor_of(job, &Axis::bias, arithmetic.bias, dst, src, arithmetic.lanes);
  if (job.indexed()) {
    Axis *const slices = job.nest.end() - 1 - arithmetic.selection->axis;
    std::rotate(slices, slices + 1, job.nest.end());
  }
  if (src.element.type != dst.element.type || src.element.type == Type::opaque) {
    require_convertible(dst, src);
    if (src.element.type == Type::opaque)
      split_elements(job, src.dtype.bits / 8, Type::uint8, Type::uint8);
    else if (family_of(src) == Family::complex && family_of(dst) == Family::complex)
      split_elements(job, 2, part_of(src), part_of(dst));
  }
  if (dst.empty() || src.empty() || (job.indexed() && job.nest.back().extent == 0))
    return false;
  normalise(job);
  return true;
}

} // namespace dlf
