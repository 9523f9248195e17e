// Makes each call of a plugin to its runtime fail in turn. A program defines the runtime's functions with INTERCEPT,
// and the plugin finds those before the loader's. fault_sweep.cpp has the tests.
#pragma once
#include <dlfcn.h>

#include <cstdint>
#include <set>
#include <string>
#include <tuple>

namespace sweep {

// The program defines these.
extern const char *const device_name;
// The functions that the sweep must have made fail.
extern const std::set<std::string> must_fail;

// One call to the runtime. Those that the runtime makes itself, or that come from other threads, are left alone.
class Call {
public:
  explicit Call(const char *name);
  Call(const Call &) = delete;
  ~Call();

  // Whether this is the call that is to fail.
  bool fails() const;
  // For objects of the runtime that it has made, or released.
  void count(int objects) const;

private:
  const char *name_;
  bool is_plugins_;
};

template <class> struct Signature;
template <class R, class... A> struct Signature<R(A...)> {
  using Result = R;
  template <size_t i> using Argument = std::tuple_element_t<i, std::tuple<A...>>;
};

} // namespace sweep

#define PARAMETER(f, i) sweep::Signature<decltype(f)>::Argument<i> a##i
#define ARGUMENT(f, i) a##i
#define LIST_1(each, f) each(f, 0)
#define LIST_2(each, f) LIST_1(each, f), each(f, 1)
#define LIST_3(each, f) LIST_2(each, f), each(f, 2)
#define LIST_4(each, f) LIST_3(each, f), each(f, 3)
#define LIST_5(each, f) LIST_4(each, f), each(f, 4)
#define LIST_6(each, f) LIST_5(each, f), each(f, 5)
#define LIST_9(each, f) LIST_6(each, f), each(f, 6), each(f, 7), each(f, 8)
#define LIST_10(each, f) LIST_9(each, f), each(f, 9)

// Defines the function `f` of `n` parameters as policy(call, the runtime's function, its arguments...).
#define INTERCEPT(policy, f, n)                                                                                        \
  sweep::Signature<decltype(f)>::Result f(LIST_##n(PARAMETER, f)) {                                                    \
    static const auto runtimes = reinterpret_cast<decltype(&f)>(dlsym(RTLD_NEXT, #f));                                 \
    return policy(sweep::Call(#f), runtimes, LIST_##n(ARGUMENT, f));                                                   \
  }
