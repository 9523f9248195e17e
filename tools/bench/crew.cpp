#include "crew.hpp"

#include <sched.h>

#include <cstdlib>

namespace dlf::tool {
namespace {

int thread_count() {
  const char *text = std::getenv("DLFERRY_NUM_THREADS");
  if (long asked = text ? std::strtol(text, nullptr, 10) : 0; asked > 0 && asked <= CPU_SETSIZE)
    return static_cast<int>(asked);
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
}

} // namespace

Crew::Crew() : size_(thread_count()), start_(size_), end_(size_) {
  for (int member = 1; member < size_; ++member)
    threads_.emplace_back([this, member] {
      for (start_.arrive_and_wait(); work_; start_.arrive_and_wait()) {
        do_part(member);
        end_.arrive_and_wait();
      }
    });
}

Crew::~Crew() { start_.arrive_and_wait(); }

void Crew::share(int64_t count, const Work &work) {
  count_ = count;
  work_ = &work;
  start_.arrive_and_wait();
  do_part(0);
  end_.arrive_and_wait();
  work_ = nullptr;
}

} // namespace dlf::tool
