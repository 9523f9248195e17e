// Any number of jobs, stored compactly. The jobs of a batch mostly differ only in where they start, so each distinct
// layout is stored once, and each job as 24 bytes beside it. A single job needs no allocation.
#pragma once
#include "plan/job.hpp"

#include <span>
#include <unordered_map>
#include <vector>

namespace dlf {

class Batch {
public:
  // Calls `describe` with a new job, and keeps that job if it returns true. `pair` is its number for the user.
  template <class Describe> void add(uint32_t pair, const Describe &describe) {
    if (size_ > 0) {
      if (Job job; describe(job))
        add(job, pair);
    } else if (describe(first_layout_)) {
      first_piece_ = piece_of(first_layout_, 0, pair);
      size_ = 1;
    } else {
      first_layout_ = {};
    }
  }
  void add(const Job &job, uint32_t pair = 0);
  // Adds job i again, with its addressable sides moved by so many bytes.
  void add_moved(size_t i, uintptr_t dst_bytes, uintptr_t src_bytes, uint32_t pair);
  void replace(size_t i, const Job &job);
  void reserve(size_t jobs) { pieces_.reserve(jobs > 1 ? jobs : 0); }

  size_t size() const { return size_; }
  Job operator[](size_t i) const {
    Job job = layout(layout_of(i));
    move_to(job, i);
    return job;
  }
  uint32_t pair_of(size_t i) const { return piece(i).pair; }

  // A layout is the first job that had it. Its jobs have the same kinds of memory, and start at the same bit of a byte.
  size_t layout_count() const { return size_ > 0 ? 1 + other_layouts_.size() : 0; }
  const Job &layout(size_t number) const { return number == 0 ? first_layout_ : other_layouts_[number - 1]; }
  uint32_t layout_of(size_t i) const { return piece(i).layout; }
  // Turns a job of the same layout into job i.
  void move_to(Job &job, size_t i) const {
    move_to(job.dst, piece(i).dst);
    move_to(job.src, piece(i).src);
  }
  Place place(size_t i, Side side) const {
    Place place = place_of(layout(layout_of(i)), side);
    move_to(place, side == &Axis::dst ? piece(i).dst : piece(i).src);
    return place;
  }

  // Orders the jobs by a rank that each layout has, and otherwise as they came.
  void sort_by(std::span<const uint32_t> rank_of_layout);

private:
  struct Piece {
    uint64_t dst, src; // the address, or for memory that is not addressable, the offset
    uint32_t layout, pair;
  };

  static Piece piece_of(const Job &job, uint32_t layout, uint32_t pair) {
    const auto start = [](const Place &place) -> uint64_t {
      return addressable(place.memory) ? place.address() : place.offset_bits;
    };
    return {start(job.dst), start(job.src), layout, pair};
  }
  static void move_to(Place &place, uint64_t start) {
    if (addressable(place.memory))
      place.base = start;
    place.offset_bits = addressable(place.memory) ? place.bit() : static_cast<int64_t>(start);
  }
  const Piece &piece(size_t i) const { return size_ == 1 ? first_piece_ : pieces_[i]; }
  uint32_t number_of_layout(const Job &job);

  size_t size_ = 0;
  Job first_layout_;
  Piece first_piece_{};
  std::vector<Job> other_layouts_;
  std::vector<Piece> pieces_;                                        // all of them, once there are two
  std::optional<std::unordered_multimap<size_t, uint32_t>> by_hash_; // the other layouts' numbers
};

} // namespace dlf
