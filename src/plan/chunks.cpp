#include "plan/chunks.hpp"

#include "plan/shared_bytes.hpp"

#include <cstdlib>

namespace dlf {
namespace {

int64_t pieces(int64_t extent, int64_t step) { return (extent + step - 1) / step; }

void drop_arithmetic(Job &job, Element element) {
  job.conversion = copying(element);
  job.scale = job.bias = std::nullopt;
  for (Axis &axis : job.nest)
    axis.scale = axis.bias = 0;
}

Element read_by(const Job &job, Side side) {
  return side == &Axis::src ? job.conversion.from : element_of(Type::float32);
}

} // namespace

AxisOrder order_of(const Job &job, Side side) {
  AxisOrder order;
  for (size_t i = 0; i < job.nest.size(); i++)
    order.push_back(static_cast<uint8_t>(i));
  std::ranges::sort(order.begin(), order.end() - job.indexed(), {}, [&](uint8_t i) {
    return std::pair(static_cast<uint64_t>(std::abs(job.nest[i].*side)) - 1, i); // zero wraps to the end
  });
  return order;
}

Chunks::Chunks(const Job &job, Side side, int64_t capacity) : job_(&job), order_(order_of(job, side)) {
  const auto extent = [&](size_t i) { return job.nest[order_[i]].extent; };
  for (; cut_ + 1 < order_.size() && extent(cut_) <= capacity; cut_++)
    capacity /= extent(cut_);
  // Round steps keep the chunks aligned for the vector kernels, and a packed type's on whole bytes.
  const int64_t unit = capacity >= 64 ? 64 : capacity >= 8 ? 8 : 1;
  step_ = extent(cut_) <= capacity ? extent(cut_) : capacity / unit * unit;
  for (size_t i = cut_; i < order_.size(); i++)
    size_ *= pieces(extent(i), i == cut_ ? step_ : 1);
}

Job Chunks::operator[](int64_t number) const {
  Job chunk = *job_;
  for (size_t i = cut_; i < order_.size(); i++) {
    const int64_t extent = chunk.nest[order_[i]].extent, step = i == cut_ ? step_ : 1;
    const int64_t first = number % pieces(extent, step) * step;
    number /= pieces(extent, step);
    narrow(chunk, order_[i], first, std::min(step, extent - first));
  }
  return chunk;
}

bool Chunks::share_bytes() const {
  SmallVector<int64_t, 8> extents;
  for (const Axis &axis : job_->nest)
    extents.push_back(axis.extent);
  for (size_t i = cut_; i < order_.size(); i++)
    extents[order_[i]] = i == cut_ ? step_ : 1;
  return may_share_bytes(*job_, SharedWith::other_pieces, extents);
}

Job split(Job &job, const AxisOrder &order, const Place &buffer, bool converts_first) {
  job.in_place = InPlace::no;
  Job first = job;
  first.dst = job.src = buffer;
  first.dst_index = job.src_index = std::nullopt;
  int64_t stride = 1;
  for (const uint8_t i : order) {
    first.nest[i].dst = job.nest[i].src = stride;
    stride *= job.nest[i].extent;
  }
  if (converts_first)
    drop_arithmetic(job, job.conversion.to);
  else
    drop_arithmetic(first, job.conversion.from);
  normalise(first);
  normalise(job);
  return first;
}

int64_t snapshot_bits(const Job &job, Side side) {
  int64_t count = 1;
  for (const Axis &axis : job.nest)
    count *= axis.*side ? axis.extent : 1;
  // A source whose elements collide may count more of them than any memory holds.
  return std::min(count, int64_t{1} << 55) * read_by(job, side).bits;
}

Job snapshot(Job &job, Side side, const Place &buffer) {
  Place &place = side == &Axis::src ? job.src : side == &Axis::scale ? job.scale.value() : job.bias.value();
  Job fill{buffer, std::exchange(place, buffer), copying(read_by(job, side))};
  int64_t stride = 1;
  for (const uint8_t i : order_of(job, side)) {
    if (Axis &axis = job.nest[i]; axis.*side) {
      fill.nest.push_back({axis.extent, stride, std::exchange(axis.*side, stride), 0, 0});
      stride *= axis.extent;
    }
  }
  normalise(fill);
  return fill;
}

} // namespace dlf
