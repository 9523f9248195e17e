// Transfers. Part of <dlferry/dlferry.hpp>.
#pragma once
#include <dlferry/cpp/event.hpp>
#include <dlferry/cpp/options.hpp>

namespace dlferry {

namespace detail {

// The arguments of one call. If it is asynchronous, its event keeps every tensor that is passed. If it is not, and
// names no stream, it waits for the transfers that write its tensors.
struct Transfer : COptions {
  Event event;
  std::vector<const Tensor *> written; // by an asynchronous call

  explicit Transfer(const Options &given, bool asynchronous = false) : COptions(given) {
    if (asynchronous) {
      event.work_ = std::make_shared<Work>();
      event.work_->background = given.background;
    }
    pass_tensors_of(given);
  }
  void pass_tensors_of(const Options &given) {
    for (const auto field : read_options)
      pass(given.*field);
    for (const auto field : written_options)
      if (given.*field)
        destination(*(given.*field));
  }
  const std::shared_ptr<Work> &work() const { return event.work_; }
  bool follows_writes() const { return !event && !options.stream && !(options.flags & DLF_SOURCE_STREAM); }
  void keep(std::shared_ptr<const void> owner) const { work()->kept.push_back(std::move(owner)); }
  const dlf_tensor *pass(const Tensor *tensor) const {
    if (!tensor)
      return nullptr;
    if (event)
      keep(tensor->shared());
    else if (follows_writes())
      tensor->wait_for_writes();
    return tensor->get();
  }
  const dlf_tensor *destination(const Tensor &tensor) {
    if (event)
      written.push_back(&tensor);
    return pass(&tensor);
  }
  // Takes the result of the call that was given done().
  Event started(dlf_error *error) {
    check(error);
    for (const Tensor *tensor : written)
      tensor->writes_->add(event.work_, tensor->addresses());
    return std::move(event);
  }
  dlf_event **done() { return event ? &event.work_->event : nullptr; }
  static Tensor own(dlf_tensor *made) {
    Tensor tensor;
    tensor.own(made);
    return tensor;
  }

  Event copy(const Tensor &dst, const Tensor &src) {
    return started(dlf_copy(destination(dst), pass(&src), &options, done()));
  }
  Event copy_batch(List<Pair> pairs) {
    std::vector<const dlf_tensor *> tensors(2 * pairs.size());
    for (size_t i = 0; i < pairs.size(); i++) {
      tensors[i] = destination(pairs[i].dst_);
      tensors[pairs.size() + i] = pass(&pairs[i].src_);
      if (const auto &pair = pairs[i].own_) {
        pass_tensors_of(pair->given);
        set_pair(i, pairs.size(), pair->converted);
      }
    }
    return started(dlf_copy_batch(pairs.size(), tensors.data(), tensors.data() + pairs.size(), &options, done()));
  }
  Event copy_indexed(const Tensor &dst, const Tensor *dst_index, const Tensor &src, const Tensor *src_index) {
    return started(dlf_copy_indexed(destination(dst), pass(dst_index), pass(&src), pass(src_index), &options, done()));
  }
  std::pair<Tensor, Event> clone(const Tensor &src, const Context &to) {
    dlf_tensor *made = nullptr;
    check(dlf_clone(&made, pass(&src), to.get(), &options, done()));
    Tensor result = own(made);
    destination(result);
    Event filled = started(nullptr);
    return {std::move(result), std::move(filled)};
  }
  // The library consumes what it is given. Where others must keep the old memory that is an alias, but only there,
  // since an alias does not say which context made it.
  Tensor move(Tensor &tensor, const Context &to) const {
    pass(&tensor);
    auto alias = tensor.sole_owner() ? nullptr : tensor.alias();
    dlf_tensor *const given = alias ? alias.get() : tensor.get();
    dlf_tensor *moved = given;
    check(dlf_move(&moved, to.get(), &options));
    Tensor old = std::move(tensor);
    if (moved == given)
      return old;
    if (!alias) {
      std::get_deleter<Tensor::Deleter>(old.tensor_)->armed = false;
      return own(moved);
    }
    std::ignore = alias.release();
    Tensor result = own(moved);
    if (moved->dl_tensor.data == old.get()->dl_tensor.data) // only its label has changed
      result.share_memory_of(old);
    return result;
  }
};

// A source for `dst` whose every element is `value`.
template <Element T> Tensor repeated(T value, const Tensor &dst, const Options &options) {
  Layout layout{dtype_of<T>, {dst.shape().begin(), dst.shape().end()}};
  if (options.dst_index)
    layout.shape[axis_in(layout, options.axis)] = static_cast<int64_t>(options.dst_index->size());
  if (dst.dtype().lanes > 1)
    layout.shape.push_back(dst.dtype().lanes);
  layout.strides.resize(layout.shape.size());
  const auto stored = std::make_shared<T>(value);
  return Tensor::wrap(stored.get(), {kDLCPU, 0}, layout, stored);
}

} // namespace detail

// These have finished on return. Their _async forms only queue a transfer among one GPU's memory and pinned memory,
// or with `background` any transfer.
inline void copy(const Tensor &dst, const Tensor &src, const Options &options = {}) {
  (void)detail::Transfer(options).copy(dst, src);
}
// Copies one number to every element, or to every element of the slices that `dst_index` names.
template <Element T> void fill(const Tensor &dst, T value, const Options &options = {}) {
  copy(dst, detail::repeated(value, dst, options), options);
}
inline void copy_batch(List<Pair> pairs, const Options &options = {}) {
  (void)detail::Transfer(options).copy_batch(pairs);
}
// dst[dst_index[i]] = src[src_index[i]], where a null index is 0, 1, 2, ...
inline void copy_indexed(const Tensor &dst, const Tensor *dst_index, const Tensor &src, const Tensor *src_index,
                         const Options &options = {}) {
  (void)detail::Transfer(options).copy_indexed(dst, dst_index, src, src_index);
}
[[nodiscard]] inline Tensor clone(const Tensor &src, const Context &to, const Options &options = {}) {
  return detail::Transfer(options).clone(src, to).first;
}
// Gives a dense row-major tensor in `to`, copying only if it must. If it throws an Error, `tensor` is untouched.
[[nodiscard]] inline Tensor move_to(Tensor &&tensor, const Context &to, const Options &options = {}) {
  return detail::Transfer(options).move(tensor, to);
}

inline Event copy_async(const Tensor &dst, const Tensor &src, const Options &options = {}) {
  return detail::Transfer(options, true).copy(dst, src);
}
template <Element T> Event fill_async(const Tensor &dst, T value, const Options &options = {}) {
  return copy_async(dst, detail::repeated(value, dst, options), options);
}
inline Event copy_batch_async(List<Pair> pairs, const Options &options = {}) {
  return detail::Transfer(options, true).copy_batch(pairs);
}
inline Event copy_indexed_async(const Tensor &dst, const Tensor *dst_index, const Tensor &src, const Tensor *src_index,
                                const Options &options = {}) {
  return detail::Transfer(options, true).copy_indexed(dst, dst_index, src, src_index);
}
[[nodiscard]] inline std::pair<Tensor, Event> clone_async(const Tensor &src, const Context &to,
                                                          const Options &options = {}) {
  return detail::Transfer(options, true).clone(src, to);
}

// Describes the route that copy would take, for a person.
inline std::string explain(const Tensor &dst, const Tensor &src, const Options &options = {}) {
  const detail::COptions converted(options);
  std::array<char, 4096> text{};
  check(dlf_explain(dst.get(), src.get(), &converted.options, text.data(), text.size()));
  return text.data();
}

} // namespace dlferry
