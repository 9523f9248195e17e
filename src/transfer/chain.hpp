// The one rule of routing. If a device accepts a job, that is a hop. Otherwise the job is cut in two through a slot,
// and each half is routed in turn. This is pure: it allocates no slot and touches no tensor.
//
// For example, pageable float32 that goes transposed to a GPU as float16 has no device that reaches both sides:
//
//   source --host: convert--> pinned slot --GPU: copy engine--> device slot --GPU: transpose--> destination
#pragma once
#include "backends/device.hpp"

#include <vector>

namespace dlf {

struct Acceptor {
  Device *device = nullptr; // NULL if there is none
  Acceptance how = Acceptance::declines;
};

// The device that runs the job as one hop, with its factors where they are. `in_batch` says that other jobs may share
// its chunks.
Acceptor sole_runner(const Job &job, bool in_batch);

// Whether an indexed job must become a plain job for each slice, since it has memory whose device cannot follow an
// index.
bool needs_slices(const Job &job);

// The owner and the memory for a copy of the job's source, which the job is then to read instead: the source's own
// device if that can do both steps, and else the host.
Place place_for_saving(const Job &job);

// The side in whose memory order a job is cut into chunks.
Side chunk_side(const Job &job);

// The hops that one chunk takes, and the slots between them.
class Chain {
public:
  struct Hop {
    Device *runner;
    std::vector<Job> jobs;
  };
  // A place whose `buffer` is n lies in slot n - 1.
  struct Slot {
    Device *owner;
    Memory memory;
    int64_t bytes;
    std::optional<uint32_t> fill;
  };

  // Empties the chain, for a chunk of so many jobs.
  void start(size_t jobs);
  // Jobs that share a chunk must take the same route, and lie one after another in each slot.
  void add(Job job, bool in_batch);
  // For a chunk of one job: joins two flat copies in a row, wherever one device can do both at once.
  void shorten();

  int64_t largest_slot() const;

  std::vector<Hop> hops;
  std::vector<Slot> slots; // one that has been left out has no bytes

private:
  void route(Job &job);
  void cut(Job &job);
  void cut_at_detached(Job &job, Side side);
  void cut_at_link(Job &job);
  void add_hop(Device &runner, Job &job);
  Place room_in_slot(Device &owner, Memory memory, int64_t bytes, std::optional<uint32_t> fill = {});

  size_t jobs_ = 0, next_hop_ = 0, next_slot_ = 0;
  bool overlaps_ = false;
};

} // namespace dlf
