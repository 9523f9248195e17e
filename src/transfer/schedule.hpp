// How the jobs of a stage are cut into chunks, and how many threads move those. Large jobs are cut, and small ones
// share a chunk, so that working memory stays bounded whatever their size. It depends on the threads that are at hand,
// so each run works it out. This is pure.
#pragma once
#include "transfer/chain.hpp"
#include "transfer/plan.hpp"

namespace dlf {

class Schedule {
public:
  // So that filling one slot overlaps with sending another, each thread gets at least this many chunks.
  static constexpr int64_t least_chunks_per_thread = 4;

  // The jobs outlive it.
  Schedule(const Jobs &jobs, int most_threads);

  int64_t size() const { return parts_.back().chunks_until; }
  // Makes `chain` the hops of a chunk.
  void cut(int64_t chunk, Chain &chain) const;

  int threads = 1;
  int chunks_in_flight = 1; // on each thread: while a GPU has one, the thread works on another
  int64_t chunk_bytes = 0;  // the bytes that chunks are cut to
  bool in_place = false;
  bool outgrows_cache = false;

private:
  // One large job, or small ones that share a chunk.
  struct Part {
    size_t first, last;
    int64_t capacity;     // the elements in each of a large job's chunks, and else 0
    int64_t chunks_until; // the number of the chunk after its last one
  };

  int64_t slot_bytes_of(const Job &job, int64_t capacity, Chain &chain) const;
  int64_t capacity_for(const Job &job, int64_t bytes) const;
  void choose_limits(const Chain &sample, int64_t total_bytes, int most_threads);

  const Jobs &jobs_;
  SmallVector<Part, 2> parts_;
};

} // namespace dlf
