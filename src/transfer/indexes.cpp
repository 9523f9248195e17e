#include "transfer/indexes.hpp"

#include "backends/device.hpp"
#include "core/error.hpp"

#include <atomic>
#include <cstring>
#include <limits>
#include <numeric>
#include <unordered_set>

namespace dlf {
namespace {

// It bounds the working memory.
constexpr int64_t most_entries_in_part = 1 << 20;
constexpr int64_t padding = Entries::padding;

int64_t entry_of(const Index &index, int64_t i) {
  int32_t narrow = 0;
  int64_t wide = 0;
  if (index.wide)
    std::memcpy(&wide, index.place.pointer() + i * index.stride * 8, sizeof wide);
  else
    std::memcpy(&narrow, index.place.pointer() + i * index.stride * 4, sizeof narrow);
  return wide + narrow;
}

std::string out_of_range(std::string_view side, int64_t i, int64_t entry, int64_t limit) {
  return text("{0}_index[{1}] is {2}, which is out of range: {0} has {3} slices", side, i, entry, limit);
}

// The slices that some entries have named: a bit for each slice, unless there are far more slices than entries.
class SliceSet {
public:
  SliceSet(int64_t slices, int64_t entries) : bits_(slices / 256 <= entries ? slices : 0) {}

  // False if it was there already.
  bool insert(int64_t slice) {
    if (bits_.empty())
      return sparse_.insert(slice).second;
    const bool is_new = !bits_[slice];
    bits_[slice] = true;
    return is_new;
  }
  bool contains(int64_t slice) const { return bits_.empty() ? sparse_.contains(slice) : bits_[slice]; }

private:
  std::vector<bool> bits_;
  std::unordered_set<int64_t> sparse_;
};

// For a dense index. It has no branch, so the compiler vectorises it: an entry out of range sets the sign bit.
template <class Entry> bool all_in_range(const Index &index, int64_t first, int64_t last) {
  using Bits = std::make_unsigned_t<Entry>;
  const auto highest = static_cast<Bits>(std::min<int64_t>(index.limit - 1, std::numeric_limits<Entry>::max()));
  const std::byte *const entries = index.place.pointer();
  // Four places are read at once, since each step waits for the sum of the one before.
  const int64_t quarter = (last - first) / 4;
  const auto signs_of = [=](int64_t i) {
    Bits entry = 0;
    std::memcpy(&entry, entries + i * sizeof entry, sizeof entry);
    return entry | (highest - entry);
  };
  Bits signs = 0;
  for (int64_t i = first; i < first + quarter; i++)
    signs |= (signs_of(i) | signs_of(i + quarter)) | (signs_of(i + 2 * quarter) | signs_of(i + 3 * quarter));
  for (int64_t i = first + 4 * quarter; i < last; i++)
    signs |= signs_of(i);
  return static_cast<Entry>(signs) >= 0;
}

// Checking an entry takes half as long as gathering a small slice, so a long index is shared among threads too.
bool all_in_range(const Index &index, int64_t count) {
  const auto check = index.wide ? all_in_range<int64_t> : all_in_range<int32_t>;
  constexpr int64_t piece = 32 << 10;
  if (count < 2 * piece)
    return check(index, 0, count);
  std::atomic<int64_t> next = 0;
  std::atomic<bool> all = true;
  host_device().share(static_cast<int>(std::min<int64_t>(count / piece, host_device().threads())), [&] {
    for (int64_t first = next.fetch_add(piece); first < count; first = next.fetch_add(piece))
      if (!check(index, first, std::min(first + piece, count)))
        all = false;
  });
  return all;
}

void check_range(const Index &index, int64_t count, std::string_view side) {
  if (index.stride == 1 && all_in_range(index, count))
    return;
  for (int64_t i = 0; i < (index.stride ? count : std::min<int64_t>(count, 1)); i++)
    if (const int64_t entry = entry_of(index, i); entry < 0 || entry >= index.limit)
      invalid("{}", out_of_range(side, i, entry, index.limit));
}

bool ascends(const Index &index, int64_t count) {
  for (int64_t i = 1; i < count; i++)
    if (entry_of(index, i) <= entry_of(index, i - 1))
      return false;
  return true;
}

bool repeats(const Index &index, int64_t count) {
  if (ascends(index, count))
    return false;
  if (count > index.limit || index.stride == 0)
    return true;
  SliceSet seen(index.limit, count);
  for (int64_t i = 0; i < count; i++)
    if (!seen.insert(entry_of(index, i)))
      return true;
  return false;
}

int64_t slice_of(const std::optional<Index> &index, int64_t i) { return index ? entry_of(*index, i) : i; }

Place place_of(const std::vector<int64_t> &entries) {
  return {.owner = &host_device(), .base = reinterpret_cast<uintptr_t>(entries.data())};
}

std::vector<int64_t> fetch(const std::optional<Index> &index, int64_t first, int64_t count,
                           FunctionRef<void(const Job &)> copy) {
  std::vector<int64_t> entries(count);
  if (index) {
    const Conversion widening{element_of(index->wide ? Type::int64 : Type::int32), element_of(Type::int64)};
    Job job{place_of(entries), index->place, widening, {{count, 1, index->stride, 0, 0}}};
    job.src.offset_bits += first * index->stride * widening.from.bits;
    normalise(job);
    copy(job);
  } else {
    std::iota(entries.begin(), entries.end(), first);
  }
  return entries;
}

// An index whose entry `first` is the first of these.
Index index_of(const std::vector<int64_t> &entries, int64_t first, int64_t limit) {
  Index index{place_of(entries), 1, limit, true, true};
  index.place.offset_bits = -first * 64;
  return index;
}

} // namespace

bool Indexes::check() const {
  const bool checks_dst = dst && dst->checked;
  if (checks_dst)
    check_range(*dst, count, "dst");
  if (src && src->checked)
    check_range(*src, count, "src");
  const bool repeated = checks_dst && repeats(*dst, count);
  // Which entry is the last depends on the other index's padding.
  if (repeated && has_unchecked())
    invalid("dst_index repeats a slice, which needs a src_index that is labelled cpu too");
  return repeated;
}

bool Indexes::cross() const {
  SliceSet written(std::max(dst ? dst->limit : count, src ? src->limit : count), count);
  for (int64_t i = 0; i < count; i++)
    written.insert(slice_of(dst, i));
  for (int64_t i = 0; i < count; i++)
    if (written.contains(slice_of(src, i)))
      return true;
  return false;
}

Job Entries::part_of(Job job) const {
  job.dst_index = index_of(to, first, to_limit);
  job.src_index = index_of(from, first, from_limit);
  narrow(job, job.nest.size() - 1, first, std::ssize(to));
  return job;
}

Transform Entries::part_of(Transform transform) const {
  transform.dst_index = index_of(to, first, to_limit);
  transform.src_index = index_of(from, first, from_limit);
  transform.region.back() = {first, first + std::ssize(to)};
  return transform;
}

std::vector<bool> Entries::crossing() const {
  SliceSet written(std::max(to_limit, from_limit), std::ssize(to));
  for (const int64_t slice : to)
    if (slice != padding)
      written.insert(slice);
  std::vector<bool> crosses;
  crosses.reserve(from.size());
  for (const int64_t slice : from)
    crosses.push_back(slice != padding && written.contains(slice));
  return crosses;
}

void with_entries(const Indexes &indexes, bool at_once, FunctionRef<void(const Job &)> copy,
                  FunctionRef<void(const Entries &)> run) {
  const int64_t most = at_once ? indexes.count : most_entries_in_part;
  const int64_t to_limit = indexes.dst ? indexes.dst->limit : indexes.count,
                from_limit = indexes.src ? indexes.src->limit : indexes.count;
  std::string first_fault;
  for (int64_t first = 0; first < indexes.count; first += most) {
    const int64_t count = std::min(most, indexes.count - first);
    Entries part{first, fetch(indexes.dst, first, count, copy), fetch(indexes.src, first, count, copy), to_limit,
                 from_limit};
    std::vector<int64_t> &to = part.to, &from = part.from;
    for (int64_t i = 0; i < count; i++) {
      const bool bad_to = to[i] < 0 || to[i] >= to_limit, bad_from = from[i] < 0 || from[i] >= from_limit;
      if (!bad_to && !bad_from)
        continue;
      if (to[i] != padding && from[i] != padding && first_fault.empty())
        first_fault = bad_to ? out_of_range("dst", first + i, to[i], to_limit)
                             : out_of_range("src", first + i, from[i], from_limit);
      to[i] = from[i] = padding;
    }
    if (indexes.dst) {
      SliceSet written(to_limit, count);
      for (int64_t i = count; i-- > 0;)
        if (to[i] != padding && !written.insert(to[i]))
          to[i] = from[i] = padding;
    }
    run(part);
  }
  if (!first_fault.empty())
    invalid("{}; that pair was skipped, and only -1 is padding", first_fault);
}

void add_slices(const Job &part, Batch &slices) {
  const Axis axis = part.nest.back();
  for (int64_t i = 0; i < axis.extent; i++) {
    const int64_t to = slice_of(part.dst_index, i), from = slice_of(part.src_index, i);
    if (to == padding || from == padding)
      continue;
    Job slice = part;
    narrow(slice, slice.nest.size() - 1, i, 1);
    slice.dst_index = slice.src_index = std::nullopt;
    slice.dst.offset_bits = part.dst.offset_bits + to * axis.dst * slice.conversion.to.bits;
    slice.src.offset_bits = part.src.offset_bits + from * axis.src * slice.conversion.from.bits;
    normalise(slice);
    slices.add(slice, static_cast<uint32_t>(i));
  }
}

void throw_bad_entry() {
  invalid("an entry of dst_index or src_index is out of range; that pair was skipped, and only -1 is padding");
}

} // namespace dlf
