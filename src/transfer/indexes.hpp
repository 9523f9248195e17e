// What the host does with the entries of a call's indexes.
#pragma once
#include "core/function_ref.hpp"
#include "plan/batch.hpp"
#include "plan/transform.hpp"

#include <string>

namespace dlf {

// The indexes that all the jobs and transforms of a call share. A side that has none names its slices in order.
struct Indexes {
  std::optional<Index> dst, src;
  int64_t count;

  // Reads those that are labelled cpu, and throws if an entry is out of range. Returns whether `dst` is one of them and
  // repeats a slice.
  bool check() const;
  // Whether a device reads one of them only when the work runs.
  bool has_unchecked() const { return (dst && !dst->checked) || (src && !src->checked); }
  // For two that have been checked, into one pool: whether any slice is both read and written.
  bool cross() const;
};

// Some consecutive pairs of a call, on the host. Both entries are -1 for a pair to skip: padding, an entry out of
// range, or a destination that a later one of these pairs repeats.
struct Entries {
  static constexpr int64_t padding = -1;

  int64_t first;
  std::vector<int64_t> to, from;
  int64_t to_limit, from_limit;

  // Each gives the part that moves these pairs. It reads the entries from here.
  Job part_of(Job job) const;
  Transform part_of(Transform transform) const;
  // For one pool: whether each pair reads a slice that any pair writes.
  std::vector<bool> crossing() const;
};

// Calls `run` with the pairs in order, in parts that bound the working memory, or `at_once`. `copy` runs the jobs that
// fetch the entries. An entry out of range is thrown once all parts have run.
void with_entries(const Indexes &indexes, bool at_once, FunctionRef<void(const Job &)> copy,
                  FunctionRef<void(const Entries &)> run);

// Adds a plain job for each pair of an indexed one, whose indexes are on the host.
void add_slices(const Job &part, Batch &slices);

// For an entry that a kernel found, which cannot say more.
[[noreturn]] void throw_bad_entry();

} // namespace dlf
