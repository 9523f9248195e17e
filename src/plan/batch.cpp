#include "plan/batch.hpp"

#include <cstring>
#include <string_view>

namespace dlf {
namespace {

std::string_view bytes_of(const Nest &nest) {
  return {reinterpret_cast<const char *>(nest.begin()), nest.size() * sizeof(Axis)};
}

// What is left of a place once its start has been taken out.
Place unplaced(Place place) {
  place.offset_bits = place.bit();
  if (addressable(place.memory))
    place.base = 0;
  return place;
}

// Indexes are not compared, since all the jobs of a batch have the same.
bool same_layout(const Job &a, const Job &b) {
  return a.conversion == b.conversion && bytes_of(a.nest) == bytes_of(b.nest) && unplaced(a.dst) == unplaced(b.dst) &&
         unplaced(a.src) == unplaced(b.src) && a.scale == b.scale && a.bias == b.bias && a.in_place == b.in_place;
}

// It covers what can take many values.
size_t hash_of_layout(const Job &job) {
  return std::hash<std::string_view>()(bytes_of(job.nest)) + 31 * unplaced(job.dst).base + 961 * unplaced(job.src).base;
}

} // namespace

void Batch::add(const Job &job, uint32_t pair) {
  if (size_ == 0)
    return add(pair, [&](Job &first) { return first = job, true; });
  if (pieces_.empty())
    pieces_.push_back(first_piece_);
  pieces_.push_back(piece_of(job, number_of_layout(job), pair));
  size_++;
}

void Batch::add_moved(size_t i, uintptr_t dst_bytes, uintptr_t src_bytes, uint32_t pair) {
  if (pieces_.empty())
    pieces_.push_back(first_piece_);
  pieces_.push_back({pieces_[i].dst + dst_bytes, pieces_[i].src + src_bytes, pieces_[i].layout, pair});
  size_++;
}

void Batch::replace(size_t i, const Job &job) {
  if (size_ > 1) {
    pieces_[i] = piece_of(job, number_of_layout(job), pieces_[i].pair);
    return;
  }
  first_layout_ = job;
  first_piece_ = piece_of(job, 0, first_piece_.pair);
}

uint32_t Batch::number_of_layout(const Job &job) {
  for (const uint32_t likely : {pieces_.back().layout, 0U})
    if (same_layout(job, layout(likely)))
      return likely;
  if (!by_hash_)
    by_hash_.emplace();
  const size_t hash = hash_of_layout(job);
  for (auto [entry, end] = by_hash_->equal_range(hash); entry != end; ++entry)
    if (same_layout(job, layout(entry->second)))
      return entry->second;
  other_layouts_.push_back(job);
  return by_hash_->emplace(hash, static_cast<uint32_t>(other_layouts_.size()))->second;
}

void Batch::sort_by(std::span<const uint32_t> rank_of_layout) {
  std::ranges::sort(pieces_, {},
                    [&](const Piece &piece) { return std::pair(rank_of_layout[piece.layout], piece.pair); });
}

} // namespace dlf
