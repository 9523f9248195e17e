#include "plan/transform.hpp"

#include <cstdlib>

namespace dlf {
namespace {

int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }

const std::optional<Index> &index_of(const Transform &transform, const Operand &operand) {
  static constexpr std::optional<Index> none;
  return operand.picked == Operand::Picked::by_dst_index   ? transform.dst_index
         : operand.picked == Operand::Picked::by_src_index ? transform.src_index
                                                           : none;
}

} // namespace

Region window_of(const Operand &operand, const Region &region) {
  Region window;
  for (size_t i = 0; i < region.size(); i++) {
    const auto &[extent, stride, times, over, margin] = operand.axes[i];
    window.push_back({std::max<int64_t>(region[i].first * times / over - margin, 0),
                      std::min(divide_up(region[i].last * times, over) + margin, extent)});
  }
  return window;
}

int64_t window_count(const Operand &operand, const Region &region) {
  int64_t count = operand.channels.extent;
  for (const Range &range : window_of(operand, region))
    count *= range.size();
  return count;
}

Operand in_buffer(const Operand &operand, const Region &region, const Place &buffer, Element element, bool planar) {
  Operand dense = operand;
  dense.place = buffer;
  dense.element = element;
  dense.picked = Operand::Picked::no;
  const Region window = window_of(operand, region);
  int64_t stride = planar ? 1 : operand.channels.extent;
  for (size_t i = 0; i < window.size(); i++) {
    dense.axes[i].stride = operand.axes[i].extent > 1 ? stride : 0;
    dense.place.offset_bits -= window[i].first * stride * element.bits;
    stride *= window[i].size();
  }
  dense.channels.stride = planar ? stride : 1;
  return dense;
}

Job copy_window(const Transform &transform, const Operand &to, const Operand &from, const Operand *scale,
                const Operand *bias) {
  Job job{to.place, from.place, {from.element, to.element}};
  if (scale)
    job.scale = scale->place;
  if (bias)
    job.bias = bias->place;
  job.dst_index = index_of(transform, to);
  job.src_index = index_of(transform, from);
  job.nest.push_back({to.channels.extent, to.channels.stride, from.channels.stride, scale ? scale->channels.stride : 0,
                      bias ? bias->channels.stride : 0});
  const Region window = window_of(to, transform.region);
  for (size_t i = 0; i < window.size(); i++)
    job.nest.push_back({0, to.axes[i].stride, from.axes[i].stride, scale ? scale->axes[i].stride : 0,
                        bias ? bias->axes[i].stride : 0});
  for (size_t i = 0; i < window.size(); i++)
    narrow(job, i + 1, window[i].first, window[i].size());
  normalise(job);
  return job;
}

Regions::Regions(const Transform &transform, int64_t capacity) : transform_(transform) {
  const Region &region = transform.region;
  int64_t room = capacity; // in grains of every axis
  for (size_t i = 0; i < region.size(); i++)
    room = std::max<int64_t>(room / std::min(transform.grains[i], region[i].size()), 1);
  for (size_t i = 0; i < region.size(); i++) {
    const int64_t grains = divide_up(region[i].size(), transform.grains[i]);
    // Round steps keep the boxes aligned for vector kernels, and a packed type's on whole bytes.
    const int64_t unit = room >= 64 ? 64 : room >= 8 ? 8 : 1, taken = grains <= room ? grains : room / unit * unit;
    room = taken == grains ? room / grains : 1;
    steps_.push_back(taken * transform.grains[i]);
    size_ *= divide_up(grains, taken);
  }
}

Region Regions::operator[](int64_t number) const {
  Region box = transform_.region;
  for (size_t i = 0; i < box.size(); i++) {
    const int64_t pieces = divide_up(box[i].size(), steps_[i]);
    box[i].first += number % pieces * steps_[i];
    box[i].last = std::min(box[i].last, box[i].first + steps_[i]);
    number /= pieces;
  }
  return box;
}

// No byte is shared if every box's every row starts on a byte.
bool Regions::share_bytes() const {
  return std::ranges::any_of(transform_.operands, [&](const Operand &operand) {
    if (!operand.written || !operand.element.packed() || size_ == 1)
      return false;
    int64_t distances = operand.channels.stride == 1 ? 0 : operand.channels.stride;
    for (size_t i = 0; i < steps_.size(); i++) {
      const Operand::Axis &axis = operand.axes[i];
      const Range &range = transform_.region[i];
      const bool picked = operand.picked != Operand::Picked::no && transform_.indexed() && i + 1 == steps_.size();
      if (axis.stride != 1 || axis.times != axis.over || picked)
        distances |= axis.stride;
      else
        distances |= range.first | (steps_[i] < range.size() ? steps_[i] : 0);
    }
    return operand.place.bit() != 0 || (distances & 7) * operand.element.bits % 8 != 0;
  });
}

} // namespace dlf
