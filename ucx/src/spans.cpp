#include "spans.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <span>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace dlf::ucx {
namespace {

constexpr size_t cache_line = 64;

// `next` is where the copy after this one will read.
struct Copy {
  char *to;
  const char *from, *next;
};

#ifdef __SSE2__
void stream_line(char *to, const char *from) {
  for (size_t i = 0; i < cache_line; i += sizeof(__m128i))
    _mm_stream_si128(reinterpret_cast<__m128i *>(to + i), _mm_loadu_si128(reinterpret_cast<const __m128i *>(from + i)));
}
void fence() { _mm_sfence(); }
#else
void stream_line(char *to, const char *from) { std::memcpy(to, from, cache_line); }
void fence() {}
#endif

// Makes copies of one size, a line of each in turn. Their destinations must be equally far from the start of a line.
// The hardware does not prefetch across the end of a page or a range, so this prefetches a page ahead: first within
// `from`, and then at the start of `next`.
template <bool NonTemporal, size_t Count> void copy_lines(const std::array<Copy, Count> copies, size_t bytes) {
  const size_t ahead = std::min<size_t>(bytes, 4096);
  const size_t head = std::min(-reinterpret_cast<uintptr_t>(copies[0].to) % cache_line, bytes);
  size_t at = head;
  for (; at + cache_line <= bytes; at += cache_line)
#pragma GCC unroll 4
    for (const auto &[to, from, next] : copies) {
      const uintptr_t base =
          at + ahead < bytes ? reinterpret_cast<uintptr_t>(from) : reinterpret_cast<uintptr_t>(next) - bytes;
      __builtin_prefetch(reinterpret_cast<const void *>(base + at + ahead));
      if constexpr (NonTemporal)
        stream_line(to + at, from + at);
      else
        std::memcpy(to + at, from + at, cache_line);
    }
  if (at - head < bytes)
    for (const auto &[to, from, next] : copies) {
      std::memcpy(to, from, head);
      std::memcpy(to + at, from + at, bytes - at);
    }
}

// Gathers the first `Count` ranges, which have one size, and drops them from `left`. Returns the end of what it wrote.
template <size_t Count> char *gather_together(std::span<const iovec> &left, char *to, bool non_temporal) {
  const size_t bytes = left[0].iov_len;
  const auto start_of = [&](size_t i) {
    return static_cast<const char *>(left[std::min(i, left.size() - 1)].iov_base);
  };
  std::array<Copy, Count> copies;
  for (size_t i = 0; i < Count; i++)
    copies[i] = {to + i * bytes, start_of(i), start_of(i + Count)};
  non_temporal ? copy_lines<true>(copies, bytes) : copy_lines<false>(copies, bytes);
  left = left.subspan(Count);
  return to + Count * bytes;
}

} // namespace

void gather(const Spans &from, void *slot, bool non_temporal) {
  // One range at a time leaves a core waiting for memory. Reading four is a fifth faster on a Zen 5.
  constexpr size_t together = 4;
  auto *to = static_cast<char *>(slot);
  for (std::span left = from; !left.empty();) {
    const size_t bytes = left[0].iov_len;
    const bool are_alike = left.size() >= together && bytes % cache_line == 0 &&
                           std::ranges::count(left.first(together), bytes, &iovec::iov_len) == together;
    to = are_alike ? gather_together<together>(left, to, non_temporal) : gather_together<1>(left, to, non_temporal);
  }
  fence();
}

void scatter(const void *slot, const Spans &to, bool non_temporal) {
  const auto *from = static_cast<const char *>(slot);
  for (const auto &[start, bytes] : to) {
    if (non_temporal)
      copy_lines<true>(std::array{Copy{static_cast<char *>(start), from, from + bytes}}, bytes);
    else
      std::memcpy(start, from, bytes);
    from += bytes;
  }
  fence();
}

} // namespace dlf::ucx
