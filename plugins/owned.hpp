#pragma once
#include <memory>
#include <type_traits>

namespace dlf::plugins {

template <auto release> struct Releaser {
  template <class Handle> void operator()(Handle handle) const { release(handle); }
};

// Holds one reference to an object of a runtime.
template <class Handle, auto release> using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<release>>;

} // namespace dlf::plugins
