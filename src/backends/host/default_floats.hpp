#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace dlf::host {

// Gives this thread rounding to nearest, subnormals and no traps, and then puts back its modes and exception flags.
class DefaultFloats {
public:
  DefaultFloats(const DefaultFloats &) = delete;
  DefaultFloats &operator=(const DefaultFloats &) = delete;

#ifdef __x86_64__
  // <cfenv> would also save the x87 unit, which is slow, and which no kernel uses.
  DefaultFloats() { _mm_setcsr(_MM_MASK_MASK); }
  ~DefaultFloats() { _mm_setcsr(before_); }

private:
  unsigned before_ = _mm_getcsr();
#else
  DefaultFloats() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloats() { std::fesetenv(&before_); }

private:
  std::fenv_t before_{};
#endif
};

} // namespace dlf::host
