#pragma once
#include <concepts>
#include <memory>
#include <type_traits>
#include <utility>

namespace dlf {

// A borrowed callable, which never allocates: C++26's std::function_ref.
template <class Signature> class FunctionRef;

template <class Result, class... Args> class FunctionRef<Result(Args...)> {
public:
  template <std::invocable<Args...> F>
    requires(!std::same_as<F, FunctionRef>)
  FunctionRef(const F &callable)
      : callable_(std::addressof(callable)), call_([](const void *f, Args... arguments) -> Result {
          return (*static_cast<const F *>(f))(std::forward<Args>(arguments)...);
        }) {}

  Result operator()(Args... arguments) const { return call_(callable_, std::forward<Args>(arguments)...); }

private:
  const void *callable_;
  Result (*call_)(const void *, Args...);
};

} // namespace dlf
