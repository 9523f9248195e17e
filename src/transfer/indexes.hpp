// What the host does with an indexed job's entries.
#pragma once
#include "core/function_ref.hpp"
#include "plan/batch.hpp"

#include <string>

namespace dlf {

// Reads the indexes that are labelled cpu, and throws if an entry is out of range. Returns whether `dst_index` is one
// of them and repeats a slice.
bool check_indexes(const Job &job);

// Whether a device reads one of its indexes only when the work runs.
bool has_unchecked_index(const Job &job);

// Calls `run` on parts of the job, in order. Each has both indexes on the host as int64, with -1 in both for a pair to
// skip: padding, an entry out of range, or a destination that a later entry of the part repeats. `copy` runs the jobs
// that fetch the entries. An entry out of range is thrown once all parts have run.
void with_indexes_on_host(const Job &job, FunctionRef<void(const Job &)> copy, FunctionRef<void(const Job &)> run);

// Adds a plain job for each pair of such a part.
void add_slices(const Job &part, Batch &slices);

// For an entry that a kernel found, which cannot say more.
[[noreturn]] void throw_bad_entry();

} // namespace dlf
