#pragma once

namespace dlf {

// A static that is never destroyed, since deleters and other threads still call us while the process exits.
template <class T> union Immortal {
  Immortal() : value() {}
  ~Immortal() {} // NOLINT(modernize-use-equals-default): the default one would be deleted
  T value;
};

} // namespace dlf
