// Every side of every job is a member, and members are divided into groups that cannot touch each other:
//
// 1. Sorting them by address separates those whose extents are apart. For most batches that is all.
// 2. Members that interleave mostly repeat with the same stride, as the columns of a matrix do. Sorting them by their
//    address modulo that stride separates them in the same way. Groups are divided again while any stride does so.
// 3. In a group that is left, a few destinations are each compared with every other member. If there are many, the
//    members' runs are merged in address order, which takes no more steps than the copy has runs.
#include "plan/batch_overlap.hpp"

#include "core/error.hpp"
#include "plan/overlap.hpp"

#include <map>
#include <numeric>
#include <queue>

namespace dlf {
namespace {

constexpr int64_t few_destinations = 4;
// These bound the sorts that one member takes part in.
constexpr size_t most_periods = 8;
constexpr int deepest_division = 8;

struct Member {
  uint64_t key; // what its group is being sorted by
  uint32_t space;
  uint32_t job : 31, is_source : 1;
};
using Group = std::span<Member>;

class Finder {
public:
  explicit Finder(const Batch &batch) : batch_(batch) {
    std::map<std::pair<Device *, uintptr_t>, uint32_t> handles;
    for (size_t layout = 0; layout < batch.layout_count(); layout++) {
      for (const Side side : {&Axis::dst, &Axis::src}) {
        const Place &place = place_of(batch.layout(layout), side);
        footprints_.emplace_back(batch.layout(layout), side);
        spaces_.push_back(
            has_address(place) ? 0 : handles.try_emplace({place.owner, place.base}, handles.size() + 1).first->second);
      }
    }
  }

  std::vector<Overlap> find() {
    std::vector<Member> members = members_that_matter();
    const auto by_place = [](const Member &a, const Member &b) {
      return a.space != b.space ? a.space < b.space : a.key < b.key;
    };
    if (!std::ranges::is_sorted(members, by_place))
      std::ranges::sort(members, by_place);
    for (auto first = members.begin(); first != members.end();) {
      const auto last = std::find_if(first, members.end(), [&](const Member &m) { return m.space != first->space; });
      if (!for_each_part({first, last}, 0, 0))
        examine({first, last}, 0);
      first = last;
    }
    return std::move(overlaps_);
  }

private:
  // All destinations, and the sources that lie between the lowest and the highest of them.
  std::vector<Member> members_that_matter() const {
    std::vector<Member> members;
    members.reserve(2 * batch_.size());
    uint64_t lowest = UINT64_MAX, highest = 0;
    for (const uint32_t is_source : {0U, 1U}) {
      for (uint32_t job = 0; job < batch_.size(); job++) {
        Member member{0, spaces_[2 * batch_.layout_of(job) + is_source], job, is_source};
        member.key = position(member);
        const uint64_t end = member.key + footprint(member).span;
        if (!is_source) {
          lowest = std::min(lowest, member.key);
          highest = std::max(highest, end);
        }
        if (member.key < highest && end > lowest)
          members.push_back(member);
      }
    }
    return members;
  }

  const Footprint &footprint(const Member &member) const {
    return footprints_[2 * batch_.layout_of(member.job) + member.is_source];
  }
  uint64_t position(const Member &member) const {
    return position_of(batch_.place(member.job, member.is_source ? &Axis::src : &Axis::dst)) + footprint(member).low;
  }
  // How far it reaches from its position, modulo `period` unless that is 0.
  uint64_t width(const Member &member, int64_t period) const {
    const Footprint &own = footprint(member);
    if (period == 0)
      return own.span;
    int64_t width = own.run;
    for (const auto &[extent, stride] : own.steps)
      width += stride % period * (extent - 1);
    return width;
  }

  void examine(Group group, int depth) {
    const int64_t destinations = std::ranges::count(group, 0U, [](const Member &member) { return member.is_source; });
    if (destinations <= few_destinations)
      return compare_each_destination(group);
    if (depth < deepest_division)
      for (const int64_t period : periods_of(group))
        if (divide(group, period, depth + 1))
          return;
    merge_runs(group);
  }

  // The first few strides of the group, the divisor that all have in common, and 0 for plain addresses.
  SmallVector<int64_t, most_periods + 2> periods_of(Group group) const {
    SmallVector<int64_t, most_periods + 2> periods;
    int64_t divisor = 0;
    for (const Member &member : group) {
      for (const Footprint::Step &step : footprint(member).steps) {
        divisor = std::gcd(divisor, step.stride);
        if (periods.size() < most_periods && std::ranges::find(periods, step.stride) == periods.end())
          periods.push_back(step.stride);
      }
    }
    if (divisor != 0 && std::ranges::find(periods, divisor) == periods.end())
      periods.push_back(divisor);
    periods.push_back(0);
    return periods;
  }

  // Examines the parts that the period divides the group into. False if it stays whole.
  bool divide(Group group, int64_t period, int depth) {
    uint64_t reach = 0;
    for (Member &member : group) {
      member.key = period ? position(member) % period : position(member);
      reach = std::max(reach, member.key + width(member, period));
    }
    std::ranges::sort(group, {}, &Member::key);
    if (period != 0 && std::cmp_greater(reach, period)) {
      // The last part runs on into the next period, so the first members may belong to it.
      reach -= period;
      auto first = group.begin();
      for (; first != group.end() && first->key < reach; ++first)
        reach = std::max(reach, first->key + width(*first, period));
      if (first == group.end())
        return false;
      std::ranges::rotate(group, first);
    }
    return for_each_part(group, period, depth);
  }

  // For a group in the order of its keys: a part ends where the next member starts beyond all those before it.
  bool for_each_part(Group group, int64_t period, int depth) {
    for (size_t first = 0, last = 0; first < group.size(); first = last) {
      uint64_t reach = 0;
      for (; last == first || (last < group.size() && group[last].key < reach); last++)
        reach = std::max(reach, group[last].key + width(group[last], period));
      if (last - first == group.size())
        return false;
      if (last - first > 1)
        examine(group.subspan(first, last - first), depth);
    }
    return true;
  }

  void compare_each_destination(Group group) {
    for (const Member &written : group) {
      for (const Member &other : written.is_source ? Group() : group) {
        if ((other.is_source || other.job > written.job) &&
            overlap(footprint(written), position(written), footprint(other), position(other),
                    other.is_source ? Search::bounded : Search::exact))
          report(written, other);
      }
    }
  }

  // The position of a member's run number `number`, in ascending order, if it has so many.
  std::optional<uint64_t> run_position(const Member &member, int64_t number) const {
    uint64_t at = position(member);
    for (const auto &[extent, stride] : footprint(member).steps) {
      at += number % extent * stride;
      number /= extent;
    }
    return number == 0 ? std::optional(at) : std::nullopt;
  }

  // False for a source whose own elements interleave.
  static bool ascends(const Footprint &footprint) {
    int64_t reach = 0;
    return std::ranges::all_of(footprint.steps, [&](const Footprint::Step &step) {
      return std::exchange(reach, reach + step.stride * (step.extent - 1)) < step.stride;
    });
  }

  void merge_runs(Group group) {
    struct Run {
      uint64_t position;
      int64_t number;
      const Member *member;
      bool operator<(const Run &other) const { return position > other.position; }
    };
    std::priority_queue<Run> next;
    for (const Member &member : group)
      next.push({position(member), 0, &member});

    const Member *last_written = nullptr;
    uint64_t written_until = 0;
    std::vector<std::pair<const Member *, uint64_t>> read; // the sources' runs since the last run that was written
    while (!next.empty()) {
      const auto [at, number, member] = next.top();
      next.pop();
      const bool in_runs = ascends(footprint(*member));
      const uint64_t end = at + (in_runs ? footprint(*member).run : footprint(*member).span);
      if (member->is_source && at < written_until)
        mark(*member, Overlap::other_destination);
      else if (at < written_until)
        report(*last_written, *member);
      else if (member->is_source)
        add_read(read, member, at, end);
      if (!member->is_source) {
        for (const auto &[source, until] : read)
          if (at < until)
            mark(*source, Overlap::other_destination);
        read.clear();
        last_written = member;
        written_until = end;
      }
      if (const auto following = in_runs ? run_position(*member, number + 1) : std::nullopt)
        next.push({*following, number + 1, member});
    }
  }

  // Runs that have ended are dropped before the list grows, so it stays as short as the group.
  static void add_read(std::vector<std::pair<const Member *, uint64_t>> &read, const Member *source, uint64_t at,
                       uint64_t end) {
    if (read.size() == read.capacity()) {
      std::erase_if(read, [&](const auto &run) { return run.second <= at; });
      read.reserve(2 * read.size());
    }
    read.emplace_back(source, end);
  }

  void report(const Member &written, const Member &other) {
    if (other.is_source)
      return mark(other, other.job == written.job ? Overlap::own_destination : Overlap::other_destination);
    const uint32_t a = batch_.pair_of(written.job), b = batch_.pair_of(other.job);
    invalid("pairs {} and {} of the batch have destinations that overlap, so the result would depend on their order; "
            "copy them in separate calls",
            std::min(a, b), std::max(a, b));
  }

  void mark(const Member &source, Overlap overlap) {
    overlaps_.resize(batch_.size());
    overlaps_[source.job] = std::max(overlaps_[source.job], overlap);
  }

  const Batch &batch_;
  // For each layout, its destination's and then its source's.
  std::vector<Footprint> footprints_;
  std::vector<uint32_t> spaces_;
  std::vector<Overlap> overlaps_;
};

} // namespace

std::vector<Overlap> find_overlaps(const Batch &batch) {
  if (batch.size() > 1)
    return Finder(batch).find();
  if (batch.size() == 0 || !may_overlap(batch.layout(0)))
    return {};
  return {Overlap::own_destination};
}

} // namespace dlf
