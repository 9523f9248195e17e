#pragma once
#include "core/function_ref.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

namespace dlf::host {

// The tile buffers of this many threads stay within 64 MiB. The best number for speed has not been measured.
inline constexpr int max_threads = 32;

// Shares the numbers from 0 up to `count` among threads, with work stealing. They are divided into one part for each
// thread. A thread starts on the part that its CPU's number picks, so that a repeated transfer finds its data in the
// same cache, and then takes ranges from the other parts. A range is a quarter of what is left of its part, but at
// least `min_shared_effort`: long ranges keep reads sequential, and the short ones at the end let all threads finish
// together.
//
// Each range starts at a multiple of `grain`. `effort` measures the whole work, as the bytes that a flat copy would
// read and write in the same time.
class Ranges {
public:
  Ranges(int64_t count, int64_t grain, int threads, int64_t effort)
      : grain_(grain), min_grains_(count / grain / (effort / min_shared_effort + 1) + 1), threads_(threads) {
    for (int i = 0; i < threads; i++)
      parts_[i] = part_of(count, grain, threads, i);
  }

  // Only one part, for one thread. Part 0 is the caller's, and is longer, since the workers start later. That is
  // left out for a few large pieces, where it would cut the destination at a worse place.
  static Ranges one_part(int64_t count, int64_t grain, int threads, int64_t effort, int part) {
    const int64_t lead = count / grain < many_grains ? 0 : count / grain * head_start / effort * grain;
    const Part own = part_of(count - lead, grain, threads, part);
    return Ranges({part == 0 ? 0 : lead + own.next, lead + own.end, false});
  }

  // Calls `run` with ranges until none is left. At most `threads` threads may call it.
  void take_each(FunctionRef<void(int64_t first, int64_t last)> run) {
    if (threads_ == 1)
      return parts_[0].next < parts_[0].end ? run(parts_[0].next, parts_[0].end) : void();
    int own = std::max(sched_getcpu(), 0) % threads_;
    while (std::atomic_ref(parts_[own].claimed).exchange(true))
      own = (own + 1) % threads_;
    for (int i = 0; i < threads_; i++) {
      Part &part = parts_[(own + i) % threads_];
      const std::atomic_ref next(part.next);
      for (int64_t first = next; first < part.end;) {
        const int64_t last =
            std::min(first + std::max((part.end - first) / (4 * grain_), min_grains_) * grain_, part.end);
        if (next.compare_exchange_weak(first, last)) {
          run(first, last);
          first = next;
        }
      }
    }
  }

private:
  // Stealing less work costs more than it saves, since its data is in the other core's cache. Measured on an EPYC 7003.
  static constexpr int64_t min_shared_effort = 256 << 10;
  // The effort that a caller gets through while a spinning worker picks up its part, on a Zen 5.
  static constexpr int64_t head_start = 64 << 10, many_grains = 256;

  // Accessed through atomic_ref, since atomic members would be initialised in all parts, even the unused ones.
  struct alignas(64) Part {
    int64_t next, end;
    bool claimed;
  };

  explicit Ranges(const Part &only) : grain_(1), min_grains_(1), threads_(1) { parts_[0] = only; }

  static Part part_of(int64_t count, int64_t grain, int threads, int part) {
    const int64_t length = ((count + threads - 1) / threads + grain - 1) / grain * grain;
    return {std::min(part * length, count), std::min((part + 1) * length, count), false};
  }

  std::array<Part, max_threads> parts_;
  int64_t grain_, min_grains_; // the shortest range, in grains
  int threads_;
};

} // namespace dlf::host
