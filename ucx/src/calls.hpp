// Checks the arguments of the three kinds of send and receive, and makes a Call of each.
#pragma once
#include "connection.hpp"

namespace dlf::ucx {

// The tensors that a receive has allocated. They appear only when it has succeeded.
class Received {
public:
  void set(std::vector<Tensor> tensors) noexcept;
  size_t count() const;
  // NULL if there is no such tensor, or it has been taken.
  dlf_tensor *take(size_t index);

private:
  mutable std::mutex mutex_;
  std::vector<Tensor> tensors_;
};

// `in_background` says whether the caller has asked for an event.
Call send_call(Batch::Tensors src, const dlf_options *options, bool in_background);
Call receive_into_call(Batch::Tensors dst, const dlf_options *options, bool in_background);
// Without a `count`, any number of tensors may come.
Call receive_call(const std::shared_ptr<Received> &result, std::optional<size_t> count, dlf_context *to,
                  uint64_t max_bytes, const dlf_options *options, bool in_background);

} // namespace dlf::ucx
