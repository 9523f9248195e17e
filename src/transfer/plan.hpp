// A plan is all that is decided about a call's jobs before they run. Making one touches no tensor and allocates no
// working memory, and running one does not change it, so any number of threads may run it.
#pragma once
#include "backends/device.hpp"
#include "transfer/indexes.hpp"

#include <vector>

namespace dlf {

// The jobs of a plan that take one route. Stages run one after another.
struct Stage {
  size_t first, last; // in the plan's jobs
  Device *runner;     // which runs the jobs whole; if it is NULL, they go through a chain of hops in chunks
  bool queued;        // the runner can leave them on a stream
  bool may_map;       // each job is first offered to its devices for mapping, which makes it a simpler job
};

// The contexts in which the caller wants kernels to run, the stronger wish first. Each counts for its own GPU.
struct Runners {
  Device *run_on = nullptr, *of_stream = nullptr;

  // The context that runs a hop which was planned for `device`.
  Device &of(Device &device) const {
    for (Device *wish : {run_on, of_stream})
      if (wish && wish->shares_memory_with(device))
        return *wish;
    return device;
  }
};

struct Plan {
  // Working memory that lasts for a whole run: copies of sources that overlap a destination, and what one
  // transform leaves for the next.
  struct Buffer {
    Device *owner;
    Memory memory;
    int64_t bytes;
  };

  // How the sources of an indexed plan may overlap its destinations, which only each run's entries can settle.
  enum class Aliasing : uint8_t { none, own_pool, any };

  // Fill these in, and then call `route`.
  Batch jobs;
  std::vector<Transform> transforms; // they run in order, after the jobs
  std::optional<Indexes> indexes;    // which every job and transform then has
  Device *run_on = nullptr;
  Hints hints;
  std::vector<std::shared_ptr<const void>> kept; // the contexts and arrays that it keeps alive

  // Room in `buffers`, on the GPU that holds `near` or else on the host.
  Place scratch(const Place &near, int64_t bytes);
  // Throws if two destinations overlap, or if `run_on` can take no part. New destinations overlap nothing.
  void route(bool new_destinations = false);
  // For a plan that will run many times: spares each run making Jobs of the compact batch, within a bound on memory.
  void expand_jobs();

  // Indexes::check, within the hints. False if there are none.
  bool check_indexes() const;

  // Makes each run finish before it returns.
  void never_queue() { queued_on = nullptr; }

  // Whether one device can leave all of it on a stream.
  bool direct() const { return queued_on != nullptr; }

  Device *queued_on = nullptr;
  Aliasing aliasing = Aliasing::none;
  SmallVector<Stage, 2> stages;
  std::vector<Buffer> buffers; // a place whose `buffer` is n lies in buffer n - 1
  bool shares_bytes = false;   // two jobs may write one byte, so no two chunks may run at once
  std::vector<Job> expanded;   // all of `jobs`, or none
};

// Some of a plan's jobs, as one run sees them.
class Jobs {
public:
  // `buffers` has the address of each of the plan's, or is empty if the jobs will not run.
  Jobs(const Plan &plan, const Stage &stage, std::span<const uintptr_t> buffers = {})
      : plan_(plan), first_(stage.first), size_(stage.last - stage.first), buffers_(buffers) {}

  size_t size() const { return size_; }
  Job operator[](size_t i) const;
  // Jobs with the same number differ only in where they start.
  uint32_t layout_of(size_t i) const { return plan_.jobs.layout_of(first_ + i); }
  size_t layout_count() const { return plan_.jobs.layout_count(); }
  bool share_bytes() const { return plan_.shares_bytes; }

  // Calls `use` with all of them, a bounded number at a time.
  void for_each_window(FunctionRef<void(std::span<const Job>)> use) const;

private:
  const Plan &plan_;
  size_t first_, size_;
  std::span<const uintptr_t> buffers_;
};

} // namespace dlf
