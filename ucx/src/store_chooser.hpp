// Chooses the stores with which a sender fills the slots of a large batch. If the receiver's core shares a cache with
// the sender's, ordinary stores are a fifth faster than non-temporal ones on a Zen 5, and otherwise half as fast.
// Threads move, and a virtual machine does not know which caches its cores share. So chunks are timed in turns of a
// few, and a turn has the kind of store that was faster, or now and then the other.
#pragma once
#include <algorithm>
#include <array>
#include <cstdint>

namespace dlf::ucx {

class StoreChooser {
public:
  static constexpr int64_t chunks_per_turn = 12, turns_per_trial = 32;

  bool non_temporal() const { return non_temporal_; }

  // `seconds` includes the wait for a slot, since the stores also decide how fast the receiver is.
  void note_chunk(double seconds, int64_t bytes) {
    turn_[chunks_++ % chunks_per_turn] = seconds / static_cast<double>(bytes);
    if (chunks_ % chunks_per_turn != 0)
      return;
    std::ranges::sort(turn_);
    seconds_per_byte_[non_temporal_] = turn_[chunks_per_turn / 2];
    const bool is_trial = chunks_ / chunks_per_turn % turns_per_trial == 0;
    non_temporal_ = (seconds_per_byte_[true] <= seconds_per_byte_[false]) != is_trial;
  }

private:
  bool non_temporal_ = true;
  int64_t chunks_ = 0;
  std::array<double, chunks_per_turn> turn_{};
  std::array<double, 2> seconds_per_byte_{}; // the median of each kind's last turn
};

} // namespace dlf::ucx
