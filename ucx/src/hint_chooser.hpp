// Chooses the hints with which a sender fills the slots of a large batch, by timing them:
//
// - If the receiver's core shares a cache with the sender's, ordinary stores are a fifth faster than non-temporal ones
//   on a Zen 5, and otherwise half as fast. Threads move, and a virtual machine does not know which caches they share.
// - Workers speed up a slow conversion. Where packing is quick, they only take the receiver's core from it.
//
// Chunks are timed in turns of a few. Now and then a turn is a trial, with one hint changed, and the change stays if it
// beats the turn before. Trials get rarer while they lose, so a choice that noise has made is soon undone.
#pragma once
#include "options.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace dlf::ucx {

class HintChooser {
public:
  static constexpr int64_t chunks_per_turn = 12, most_turns_per_trial = 32;

  uint32_t hints() const { return best_ ^ on_trial_; }

  // `seconds` includes the wait for a slot, since the hints also decide how fast the receiver is. `open` are the hints
  // that could have changed how this chunk was packed.
  void note_chunk(double seconds, int64_t bytes, uint32_t open) {
    turn_[chunks_++] = seconds / static_cast<double>(bytes);
    // On many cores, a whole turn without workers could take as long as all the others.
    if (on_trial_ && chunks_ == 3)
      if (const double fastest = std::min({turn_[0], turn_[1], turn_[2]}); fastest > 2 * best_median_)
        return end_trial(fastest);
    if (chunks_ < chunks_per_turn)
      return;
    std::ranges::sort(turn_);
    const double median = turn_[chunks_per_turn / 2];
    on_trial_ ? end_trial(median) : end_turn(median, open);
  }

private:
  void end_turn(double median, uint32_t open) {
    chunks_ = 0;
    // Such a slowdown is another kind of batch, which may need workers at once.
    if (median > 2 * std::exchange(best_median_, median)) {
      turns_left_ = turns_per_trial_ = 1;
      last_tried_ = best_ & DLF_ONE_THREAD ? 0 : last_tried_;
    }
    if (--turns_left_ > 0)
      return;
    on_trial_ = open != hint_flags ? open : last_tried_ == DLF_ONE_THREAD ? DLF_NON_TEMPORAL : DLF_ONE_THREAD;
    last_tried_ = on_trial_;
    turns_left_ = 1;
  }

  void end_trial(double median) {
    const bool has_won = median < best_median_;
    best_ = has_won ? hints() : best_;
    best_median_ = std::min(best_median_, median);
    on_trial_ = 0;
    chunks_ = 0;
    turns_left_ = turns_per_trial_ = has_won ? 1 : std::min(2 * turns_per_trial_, most_turns_per_trial);
  }

  uint32_t best_ = DLF_NON_TEMPORAL, on_trial_ = 0, last_tried_ = 0;
  int64_t chunks_ = 0, turns_per_trial_ = 1, turns_left_ = 1;
  std::array<double, chunks_per_turn> turn_{}; // in seconds per byte
  double best_median_ = 0;
};

} // namespace dlf::ucx
