#pragma once
#include "support/operand.hpp"

#include <functional>

namespace suite {

// Lends an operand as a tensor to be consumed, in either DLPack struct, and counts the calls of its deleter.
class Producer {
public:
  explicit Producer(Operand operand, std::function<void()> on_delete = {})
      : operand_(std::move(operand)), on_delete_(std::move(on_delete)), tensor_(*operand_.get()),
        legacy_{tensor_.dl_tensor, this, delete_tensor} {
    tensor_.manager_ctx = this;
    tensor_.deleter = delete_tensor;
  }
  Producer(const Producer &) = delete;

  dlf_tensor *get() { return &tensor_; }
  DLManagedTensor *legacy() { return &legacy_; }
  int deletions() const { return deletions_; }

private:
  template <class Struct> static void delete_tensor(Struct *tensor) {
    Producer &self = *static_cast<Producer *>(tensor->manager_ctx);
    self.deletions_++;
    // The library must not look at a struct that it has given up.
    tensor->dl_tensor = {.data = stale<void>(), .ndim = -1, .shape = stale<int64_t>(), .strides = stale<int64_t>()};
    if (self.on_delete_)
      self.on_delete_();
  }

  Operand operand_;
  std::function<void()> on_delete_;
  dlf_tensor tensor_;
  DLManagedTensor legacy_;
  int deletions_ = 0;
};

} // namespace suite
