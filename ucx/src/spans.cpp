#include "spans.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace dlf::ucx {
namespace {

constexpr size_t cache_line = 64;

void copy_non_temporal(char *to, const char *from, size_t bytes) {
#ifdef __SSE2__
  size_t at = std::min(-reinterpret_cast<uintptr_t>(to) % cache_line, bytes);
  std::memcpy(to, from, at);
  for (; at + cache_line <= bytes; at += cache_line)
    for (size_t i = at; i < at + cache_line; i += sizeof(__m128i))
      _mm_stream_si128(reinterpret_cast<__m128i *>(to + i), _mm_loadu_si128(reinterpret_cast<const __m128i *>(from + i)));
  std::memcpy(to + at, from + at, bytes - at);
#else
  std::memcpy(to, from, bytes);
#endif
}

} // namespace

void gather(const Spans &from, void *slot) {
  auto *to = static_cast<char *>(slot);
  for (size_t i = 0; i < from.size(); to += from[i++].iov_len) {
    // The processor cannot guess where the next range starts, so each line that is copied prefetches one of that.
    const iovec &next = from[std::min(i + 1, from.size() - 1)];
    const auto *bytes = static_cast<const char *>(from[i].iov_base);
    size_t at = 0;
    for (; at + cache_line <= from[i].iov_len; at += cache_line) {
      __builtin_prefetch(static_cast<const char *>(next.iov_base) + std::min(at, next.iov_len - 1));
      std::memcpy(to + at, bytes + at, cache_line);
    }
    std::memcpy(to + at, bytes + at, from[i].iov_len - at);
  }
}

void scatter(const void *slot, const Spans &to, bool non_temporal) {
  const auto *from = static_cast<const char *>(slot);
  for (const auto &[start, bytes] : to) {
    if (non_temporal)
      copy_non_temporal(static_cast<char *>(start), from, bytes);
    else
      std::memcpy(start, from, bytes);
    from += bytes;
  }
#ifdef __SSE2__
  _mm_sfence();
#endif
}

} // namespace dlf::ucx
