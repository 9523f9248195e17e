#include "plan/pairing.hpp"

#include "core/dtype.hpp"
#include "core/error.hpp"
#include "plan/overlap.hpp"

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

// Starts the nest, with one axis for each of the tensors', the last first. Those before `first_compared` may differ.
void pair_axes(Job &job, const View &dst, const View &src, size_t first_compared) {
  const size_t rank = dst.dims.size();
  bool equal = src.dims.size() == rank;
  for (size_t i = rank; equal && i-- > 0;) {
    equal = i < first_compared || dst.dims[i].extent == src.dims[i].extent;
    job.nest.push_back({dst.dims[i].extent, dst.dims[i].stride, src.dims[i].stride, 0, 0});
  }
  if (!equal)
    invalid("{} has the shape {}, but {} gives {}; nothing is broadcast, so {} must be equal", dst.name,
            dst.shape_text(), src.name, src.shape_text(), first_compared ? "their slices" : "they");
  job.dst = dst.place;
  job.src = src.place;
}

std::optional<Place> broadcast(Nest &nest, int64_t Axis::*stride, const View *factor, const View &dst,
                               const View &src) {
  if (!factor)
    return std::nullopt;
  if (factor->dtype != dtype_of(Type::float32))
    invalid("{} is {}; it must be float32", factor->name, dtype_name(factor->dtype));
  for (const View *side : {&dst, &src})
    if (side->dtype.lanes > 1 || family_of(*side) == Family::complex || family_of(*side) == Family::opaque)
      fail(Code::unsupported, "{} cannot apply, since {} is {}; factors need real types without lanes", factor->name,
           side->name, dtype_name(side->dtype));
  const size_t rank = factor->dims.size();
  if (rank > nest.size())
    invalid("{} has the shape {}, which does not broadcast against a result of {} axes", factor->name,
            factor->shape_text(), nest.size());
  for (size_t i = 0; i < rank; i++) {
    const Dim &dim = factor->dims[rank - 1 - i];
    if (dim.extent != 1 && dim.extent != nest[i].extent)
      invalid("{} has the shape {}, which does not broadcast against the result: its extent {} meets {} on axis {}",
              factor->name, factor->shape_text(), dim.extent, nest[i].extent, nest.size() - 1 - i);
    nest[i].*stride = dim.stride;
  }
  if (overlap(*factor, dst))
    invalid("{} overlaps {}; copy it first", factor->name, dst.name);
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

bool finish(Job &job, const View &dst, const View &src, const Arithmetic &arithmetic) {
  job.conversion = {src.element, dst.element, arithmetic.saturate, arithmetic.round};
  job.scale = broadcast(job.nest, &Axis::scale, arithmetic.scale, dst, src);
  job.bias = broadcast(job.nest, &Axis::bias, arithmetic.bias, dst, src);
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

std::optional<Index> index_of(const View *index, const View &tensor) {
  if (!index)
    return std::nullopt;
  const bool wide = index->dtype == dtype_of(Type::int64);
  if (index->ndim() != 1 || (!wide && index->dtype != dtype_of(Type::int32)))
    invalid("{} is {} {}; it must be int32 or int64, with one axis", index->name, dtype_name(index->dtype),
            index->shape_text());
  return Index{index->place, index->dims[0].stride, tensor.dims[0].extent, wide, index->label.device_type == kDLCPU};
}

} // namespace

bool plan_copy(Job &job, const View &dst, const View &src, const Arithmetic &arithmetic) {
  pair_axes(job, dst, src, 0);
  return finish(job, dst, src, arithmetic);
}

bool plan_indexed(Job &job, const View &dst, const View *dst_index, const View &src, const View *src_index,
                  const Arithmetic &arithmetic) {
  for (const View *side : {&dst, &src})
    if (side->ndim() == 0)
      invalid("{} has no axis to index", side->name);
  pair_axes(job, dst, src, 1);
  job.dst_index = index_of(dst_index, dst);
  job.src_index = index_of(src_index, src);

  const View &written = dst_index ? *dst_index : dst, &read = src_index ? *src_index : src;
  const int64_t slices = written.dims[0].extent;
  if (slices != read.dims[0].extent)
    invalid("{} names {} slices, but {} names {}; both sides must name equally many", written.name, slices, read.name,
            read.dims[0].extent);
  if (int64_t total = 0;
      !dst.empty() && (__builtin_mul_overflow(dst.count / dst.dims[0].extent, slices, &total) || total >> 56))
    invalid("{} names {} slices, which is more than 2^56 elements", written.name, slices);
  job.nest.back().extent = slices;

  for (const View *input : {&src, dst_index, src_index})
    if (input && overlap(*input, dst))
      invalid("{} overlaps {}, which an indexed copy does not allow; go through another tensor", input->name, dst.name);
  return finish(job, dst, src, arithmetic);
}

} // namespace dlf
