#include "spans.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace dlf::ucx {
namespace {

#ifdef __SSE2__
// The hardware does not prefetch across the end of a page or a range, so this prefetches a page ahead: first within
// `from`, and then at the start of `next`.
void copy_non_temporal(char *to, const char *from, size_t bytes, const char *next) {
  constexpr size_t cache_line = 64;
  const size_t ahead = std::min<size_t>(bytes, 4096);
  size_t at = std::min(-reinterpret_cast<uintptr_t>(to) % cache_line, bytes);
  std::memcpy(to, from, at);
  for (; at + cache_line <= bytes; at += cache_line) {
    const uintptr_t base =
        at + ahead < bytes ? reinterpret_cast<uintptr_t>(from) : reinterpret_cast<uintptr_t>(next) - bytes;
    __builtin_prefetch(reinterpret_cast<const void *>(base + at + ahead));
    for (size_t i = at; i < at + cache_line; i += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i *>(to + i),
                       _mm_loadu_si128(reinterpret_cast<const __m128i *>(from + i)));
  }
  std::memcpy(to + at, from + at, bytes - at);
}

void fence() { _mm_sfence(); }
#else
void copy_non_temporal(char *to, const char *from, size_t bytes, const char *) { std::memcpy(to, from, bytes); }
void fence() {}
#endif

void copy(void *to, const void *from, size_t bytes, const void *next, bool non_temporal) {
  if (non_temporal)
    copy_non_temporal(static_cast<char *>(to), static_cast<const char *>(from), bytes, static_cast<const char *>(next));
  else
    std::memcpy(to, from, bytes);
}

} // namespace

void gather(const Spans &from, void *slot, bool non_temporal) {
  auto *to = static_cast<char *>(slot);
  for (size_t i = 0; i < from.size(); to += from[i++].iov_len)
    copy(to, from[i].iov_base, from[i].iov_len, from[std::min(i + 1, from.size() - 1)].iov_base, non_temporal);
  fence();
}

void scatter(const void *slot, const Spans &to, bool non_temporal) {
  const auto *from = static_cast<const char *>(slot);
  for (const auto &[start, bytes] : to) {
    copy(start, from, bytes, from + bytes, non_temporal);
    from += bytes;
  }
  fence();
}

} // namespace dlf::ucx
