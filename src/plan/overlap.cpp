#include "plan/overlap.hpp"

#include <cstdlib>
#include <numeric>

namespace dlf {
namespace {

// Any multiple of `step` bytes, from none to `most` of them.
struct Term {
  int64_t step, most;
};

// Asks whether one multiple of each term can add up to a number within a range.
class Search {
public:
  void add(const View &view, int64_t lane_bytes) {
    for (const Dim &dim : view.dims) {
      const int64_t step = std::abs(dim.stride) * lane_bytes;
      if (Term *same = std::ranges::find(terms_, step, &Term::step); same != terms_.end())
        same->most += dim.extent - 1;
      else if (step != 0)
        terms_.push_back({step, dim.extent - 1});
    }
  }

  bool reaches(int64_t low, int64_t high) {
    std::ranges::sort(terms_, {}, &Term::step);
    return reaches(terms_.size(), low, high);
  }

private:
  // With the first `count` terms.
  bool reaches(size_t count, int64_t low, int64_t high) {
    if (count == 0)
      return low <= 0 && high >= 0;
    const Term &term = terms_[count - 1];
    // The terms from any one on add up to a multiple of their divisor, and those before it to at most their span.
    int64_t span = 0;
    for (size_t i = 0; i < count; i++)
      span += terms_[i].step * terms_[i].most;
    const int64_t rest = span - term.step * term.most;
    int64_t divisor = 0;
    for (size_t i = count; i-- > 0;) {
      divisor = std::gcd(divisor, terms_[i].step);
      span -= terms_[i].step * terms_[i].most;
      if (high < 0 || high / divisor * divisor < low - span)
        return false;
    }
    const int64_t first = low > rest ? (low - rest + term.step - 1) / term.step : 0;
    for (int64_t n = first; n <= std::min(term.most, high / term.step); n++)
      if (--patience_ < 0 || reaches(count - 1, low - n * term.step, high - n * term.step))
        return true;
    return false;
  }

  SmallVector<Term, 16> terms_;
  int patience_ = 1000;
};

// Packed elements are taken in runs that fill whole bytes. Returns the bytes of a run, or 0 if there is no such form.
int64_t as_bytes(View &view) {
  if (!view.element.packed())
    return std::max<int>(view.element.bits, view.dtype.bits) / 8;
  for (Dim &dim : view.dims) {
    if (dim.stride * view.element.bits % 8 == 0)
      dim.stride = dim.stride * view.element.bits / 8;
    else if (dim.stride == 1)
      dim.extent = (dim.extent * view.element.bits + 7) / 8;
    else
      return 0;
  }
  return 1;
}

[[gnu::noinline]] bool elements_meet(View a, View b, int64_t reach) {
  const int64_t a_bytes = as_bytes(a), b_bytes = as_bytes(b);
  if (a_bytes == 0 || b_bytes == 0)
    return true;
  Search search;
  search.add(a, a_bytes);
  search.add(b, b_bytes);
  return search.reaches(reach - (a_bytes - 1) - (b_bytes - 1), reach);
}

} // namespace

bool may_overlap(const View &a, const View &b) {
  if ((a.place.memory == Memory::plugin_handle || b.place.memory == Memory::plugin_handle) &&
      (a.place.owner != b.place.owner || a.place.base != b.place.base))
    return false;
  const uintptr_t a_begin = a.place.address() + a.begin, b_end = b.place.address() + b.end;
  // One that is empty, or is yet to be allocated, has no address.
  if (!a.place.base || !b.place.base || a_begin >= b_end || b.place.address() + b.begin >= a.place.address() + a.end)
    return false;
  // Count up from a's first byte and down from b's last: they meet if the two distances add up to the gap.
  return elements_meet(a, b, static_cast<int64_t>(b_end - 1 - a_begin));
}

} // namespace dlf
