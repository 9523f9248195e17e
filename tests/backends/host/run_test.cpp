#include "backends/host/run.hpp"

#include "trial.hpp"

#include <catch2/catch_test_macros.hpp>

#include <pthread.h>

#include <algorithm>
#include <cfenv>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace {
thread_local int64_t allocations = 0;
} // namespace

// The linker sends every call of operator new and operator new[] here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
void *__real__Znwm(size_t bytes);
void *__real__Znam(size_t bytes);

void *__wrap__Znwm(size_t bytes) {
  allocations++;
  return __real__Znwm(bytes);
}

void *__wrap__Znam(size_t bytes) {
  allocations++;
  return __real__Znam(bytes);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace dlf::host {
namespace {

// Returns how often this thread allocated while it ran them.
int64_t require_exact(const std::vector<Trial> &trials) {
  std::vector<Job> jobs;
  jobs.reserve(trials.size());
  for (const Trial &trial : trials)
    jobs.push_back(trial.job());
  allocations = 0;
  run(jobs);
  const int64_t allocated = allocations;
  for (const Trial &trial : trials)
    REQUIRE(trial.take_fault() == no_fault);
  return allocated;
}

Layout flat(Type from, Type to, int64_t count) { return {{element_of(from), element_of(to)}, {{count, 1, 1}}}; }

TEST_CASE("jobs that threads share are exact") {
  Random random = seeded(1);
  for (int i = 0; i < 40; i++)
    require_exact({Trial(random_layout(random, 1'000'000), random)});
}

TEST_CASE("jobs too small for tiles are exact") {
  Random random = seeded(7);
  for (int i = 0; i < 2000; i++)
    require_exact({Trial(random_layout(random, 700), random)});
}

TEST_CASE("a span of small jobs of any layout, types and factors allocates nothing") {
  Random random = seeded(10);
  for (const int64_t elements : {4, 30, 256}) {
    // So few that no worker is started. Neighbours often have the same types, with and without factors.
    std::vector<Trial> trials;
    while (trials.size() < 120) {
      Layout layout = random_layout(random, elements);
      layout.dst_index = layout.src_index = false;
      trials.emplace_back(layout, random);
      layout.conversion.saturate = !layout.conversion.saturate;
      trials.emplace_back(layout, random);
      layout.scale = layout.bias = false;
      for (Axis &axis : layout.axes)
        axis.scale = axis.bias = 0;
      trials.emplace_back(layout, random);
    }
    CHECK(require_exact(trials) == 0);
  }
  const Conversion narrowing{element_of(Type::float32), element_of(Type::float16)};
  CHECK(require_exact({Trial({narrowing, {{64, 1, 64}, {64, 64, 1}}}, random)}) > 0);
}

TEST_CASE("flat conversions are exact on one thread and on several, also where the bits stay") {
  Random random = seeded(8);
  for (const auto &[from, to] : {std::pair{Type::uint8, Type::int8},
                                 {Type::int64, Type::float32},
                                 {Type::float32, Type::float16},
                                 {Type::float64, Type::float16}})
    for (int64_t count = 1; count < 500'000; count = 3 * count + 2)
      require_exact({Trial(flat(from, to, count), random)});
}

TEST_CASE("flat copies are exact at every size, with either kind of store") {
  Random random = seeded(2);
  for (int64_t bytes = 1; bytes < 50'000'000; bytes = 3 * bytes + 2) {
    const Trial trial(flat(Type::complex128, Type::complex128, bytes / 16 + 1), random);
    const Trial odd(flat(Type::uint8, Type::uint8, bytes % 1'000'003), random);
    require_exact({trial, odd});
    require_exact({odd});
    run_here(odd.job(), true);
    REQUIRE(odd.take_fault() == no_fault);
  }
}

TEST_CASE("a span runs each of its jobs, small and large") {
  Random random = seeded(3);
  std::vector<Trial> trials;
  trials.reserve(600);
  for (int i = 0; i < 600; i++)
    trials.emplace_back(i % 2 ? flat(Type::uint8, Type::uint8, 4096)
                              : random_layout(random, i % 100 ? 2 + 20 * (i % 100) : 1'000'000),
                        random);
  require_exact(trials);
  require_exact({});
}

TEST_CASE("a span of short flat jobs that is too large for the cache is exact") {
  Random random = seeded(9);
  std::vector<Trial> trials;
  trials.reserve(700);
  for (int i = 0; i < 700; i++)
    trials.emplace_back(flat(Type::complex128, Type::complex128, 1601 + i % 7), random);
  require_exact(trials);
}

TEST_CASE("several callers at once all get exact results") {
  std::vector<std::string> faults(4);
  {
    std::vector<std::jthread> callers;
    callers.reserve(faults.size());
    for (size_t i = 0; i < faults.size(); i++)
      callers.emplace_back([&, i] {
        Random random(i);
        const Trial trial({{element_of(Type::float32), element_of(Type::float16)}, {{500, 1, 400}, {400, 500, 1}}},
                          random);
        for (int round = 0; round < 10; round++) {
          run({&trial.job(), 1});
          faults[i] += trial.take_fault();
        }
      });
  }
  CHECK(faults == std::vector<std::string>(faults.size()));
}

TEST_CASE("the caller's floating-point modes and flags change nothing, and stay as they were") {
  Random random = seeded(4);
  Layout scaled = flat(Type::float32, Type::bfloat16, 300'000);
  scaled.scale = true;
  for (const Layout &layout :
       {scaled, flat(Type::float64, Type::float32, 300'000), flat(Type::int32, Type::float32, 100)}) {
    const Trial trial(layout, random);
    bool kept = false;
    std::jthread([&] {
      std::fesetround(FE_UPWARD);
      std::feclearexcept(FE_ALL_EXCEPT);
      std::feraiseexcept(FE_DIVBYZERO);
#ifdef __x86_64__
      constexpr unsigned denormals_are_zero = 0x40;
      const unsigned modes = (_mm_getcsr() | _MM_FLUSH_ZERO_ON | denormals_are_zero) & ~_MM_MASK_MASK;
      _mm_setcsr(modes);
#endif
      run({&trial.job(), 1});
      kept = std::fegetround() == FE_UPWARD && std::fetestexcept(FE_ALL_EXCEPT) == FE_DIVBYZERO;
#ifdef __x86_64__
      kept = kept && _mm_getcsr() == modes;
#endif
    }).join();
    CHECK(kept);
    CHECK(trial.take_fault() == no_fault);
  }
}

// The sanitizers make frames several times as large.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
TEST_CASE("a job needs less than 48 KiB of its caller's stack") {
  Random random = seeded(5);
  std::vector<Trial> trials;
  trials.reserve(100);
  for (int i = 0; i < 100; i++)
    trials.emplace_back(random_layout(random, i % 10 ? 3000 : 500'000), random);
  constexpr std::byte untouched{0xa5};
  std::vector<std::byte> stack(1 << 20, untouched);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack.data(), stack.size());
  const auto run_all = [](void *all) -> void * {
    for (const Trial &trial : *static_cast<std::vector<Trial> *>(all))
      run({&trial.job(), 1});
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, run_all, &trials) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  CHECK(stack.end() - std::ranges::find_if(stack, [&](std::byte byte) { return byte != untouched; }) < 48 << 10);
}
#endif

TEST_CASE("a description names the kernel and the instruction set") {
  Random random = seeded(6);
  const Conversion copy{element_of(Type::float32), element_of(Type::float32)};
  CHECK(describe(Trial({copy, {{64, 1, 64}, {64, 64, 1}}}, random).job()) ==
        std::string("tiles (") + supported_simd().back().name + ")");
  CHECK(describe(Trial({copy, {{8, 1, 8}, {8, 8, 1}}}, random).job()) == "one by one");
  CHECK(describe(Trial({copy, {{64, 1, 1}}}, random).job()) == "flat (memcpy)");
}

} // namespace
} // namespace dlf::host
