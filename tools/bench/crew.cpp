#include "crew.hpp"

namespace dlf::tool {

Crew::Crew(int size) : size_(size), start_(size_), end_(size_) {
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
