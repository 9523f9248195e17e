#include "backends/plugin/strided_job.hpp"

#include <cstring>
#include <tuple>
#include <vector>

namespace dlf::plugin {
namespace {

// As plugin.h promises.
constexpr size_t most_entries = 64 << 10;

// Whether a packed type's rows are runs of whole bytes on both sides, which can move as bytes.
bool has_rows_of_bytes(const Job &job) {
  const Axis &row = job.nest[0];
  const int bits = job.conversion.to.bits;
  int64_t edges = job.dst.offset_bits | job.src.offset_bits | row.extent * bits;
  for (size_t i = 1; i < job.nest.size(); i++)
    edges |= job.nest[i].dst * bits | job.nest[i].src * bits;
  return row.dst == 1 && row.src == 1 && edges % 8 == 0;
}

// A side's `data` and offset. A pointer is moved back to the side's lowest byte, if that lies before it.
std::pair<void *, uint64_t> start_of(const Job &job, Side side) {
  const Place &place = place_of(job, side);
  const int64_t back = std::min<int64_t>(extent_of(job, side).begin / 8, 0);
  return {reinterpret_cast<void *>(place.base + back), place.offset_bits / 8 - back};
}

// The slice that pair i names, or -1 if the pair is to be skipped.
int64_t slice_of(const std::optional<Index> &index, int64_t i) {
  if (!index)
    return i;
  int32_t narrow = 0;
  int64_t wide = 0;
  if (index->wide)
    std::memcpy(&wide, index->place.pointer() + i * index->stride * 8, sizeof wide);
  else
    std::memcpy(&narrow, index->place.pointer() + i * index->stride * 4, sizeof narrow);
  const int64_t entry = wide + narrow;
  return entry >= 0 && entry < index->limit ? entry : -1;
}

} // namespace

bool StridedJob::can_express(const Job &job) {
  const auto is_checked = [](const std::optional<Index> &index) { return !index || index->checked; };
  return job.is_copy() && job.in_place == InPlace::no && is_checked(job.dst_index) && is_checked(job.src_index) &&
         (!job.conversion.to.packed() || has_rows_of_bytes(job));
}

StridedJob::StridedJob(const Job &job) : job_(job) {
  const Element element = job.conversion.to;
  for (const Axis &axis : job.nest)
    axes_.push_back({axis.extent, axis.dst * element.bits / 8, axis.src * element.bits / 8});
  if (element.packed())
    axes_[0] = {job.nest[0].extent * element.bits / 8, 1, 1};
  outline_ = {.struct_size = sizeof outline_,
              .flags = job.indexed() ? DLF_PLUGIN_JOB_INDEXED : 0,
              .element_bytes = static_cast<uint32_t>(std::max(element.bytes(), 1)),
              .axis_count = static_cast<uint32_t>(axes_.size()),
              .axes = axes_.begin()};
  std::tie(outline_.dst, outline_.dst_offset) = start_of(job, &Axis::dst);
  std::tie(outline_.src, outline_.src_offset) = start_of(job, &Axis::src);
}

void StridedJob::for_each_part(FunctionRef<void(const dlf_plugin_job &)> run) {
  if (!job_.indexed())
    return run(outline_);
  std::vector<int64_t> dst_slices, src_slices;
  for (int64_t next = 0, pairs = job_.nest.back().extent; next < pairs;) {
    dst_slices.clear();
    src_slices.clear();
    for (; next < pairs && dst_slices.size() < most_entries; next++) {
      if (const int64_t to = slice_of(job_.dst_index, next), from = slice_of(job_.src_index, next);
          to >= 0 && from >= 0) {
        dst_slices.push_back(to);
        src_slices.push_back(from);
      }
    }
    if (dst_slices.empty())
      return;
    dlf_plugin_job part = outline_;
    axes_.back().extent = std::ssize(dst_slices);
    part.dst_index = dst_slices.data();
    part.src_index = src_slices.data();
    run(part);
  }
}

} // namespace dlf::plugin
