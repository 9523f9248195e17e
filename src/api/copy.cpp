// Transfers into a tensor that exists, made at once or prepared.
#include "api/boundary.hpp"
#include "api/event.hpp"
#include "api/request.hpp"
#include "api/small_copy.hpp"
#include "core/dtype.hpp"
#include "transfer/explain.hpp"

using namespace dlf;

struct dlf_plan {
  std::shared_ptr<const Transfer> transfer; // which runs in the background share
};

namespace {

// ---- The three forms of a copy. Each checks its arguments, and plans. ----

struct ViewCopy {
  View &dst, &src;

  void plan(const Options &options, Transfer &transfer) const {
    Request request(options, transfer);
    request.add(dst, src);
    request.finish();
  }
};

struct Copy {
  static constexpr unsigned taken = takes::indexes | takes::blocks;
  const dlf_tensor *dst, *src;

  void plan(const Options &options, Transfer &transfer) const {
    View to = destination_of(dst, options), from = source_of(src, options);
    ViewCopy{to, from}.plan(options, transfer);
  }
};

// Whether a tensor on the cpu is another that has been checked, at another address.
bool has_only_moved(const dlf_tensor *tensor, const dlf_tensor *checked) {
  if (!tensor || tensor->version.major != checked->version.major || tensor->flags != checked->flags)
    return false;
  const DLTensor &own = tensor->dl_tensor, &other = checked->dl_tensor;
  const auto same = [&](const int64_t *values, const int64_t *others) {
    return values == others || (values && others && std::equal(values, values + own.ndim, others));
  };
  // A large offset takes the full check, which holds it to its limit.
  return own.data && own.byte_offset <= UINT32_MAX && own.device.device_type == kDLCPU && own.dtype == other.dtype &&
         own.ndim == other.ndim && same(own.shape, other.shape) && same(own.strides, other.strides);
}

// In bytes, modulo 2^64.
uintptr_t distance(const dlf_tensor *tensor, const dlf_tensor *from) {
  const auto address = [](const DLTensor &view) { return reinterpret_cast<uintptr_t>(view.data) + view.byte_offset; };
  return address(tensor->dl_tensor) - address(from->dl_tensor);
}

struct BatchCopy {
  static constexpr unsigned taken = Copy::taken | takes::pairs;
  size_t count;
  const dlf_tensor *const *dst, *const *src;

  void plan(const Options &options, Transfer &transfer) const {
    if (count > 0 && (!dst || !src))
      invalid("count is {}, but {} is NULL", count, dst ? "src" : "dst");
    if (constexpr size_t most_pairs = size_t{1} << 30; count > most_pairs)
      invalid("count is {}; a batch may have up to 2^30 pairs", count);
    Request request(options, transfer, count > 1);
    Batch &jobs = transfer.plan.jobs;
    jobs.reserve(count);
    // The last pair that was checked in full, if later ones that differ only in their addresses need no more checks.
    std::optional<uint32_t> checked;
    size_t checked_job = 0;
    for (uint32_t i = 0; i < count; i++) {
      if (checked && has_only_moved(dst[i], dst[*checked]) && has_only_moved(src[i], src[*checked])) {
        jobs.add_moved(checked_job, distance(dst[i], dst[*checked]), distance(src[i], src[*checked]), i);
        continue;
      }
      try {
        const Options own = options.pairs && options.pairs[i] ? with_pair(options, *options.pairs[i]) : options;
        View to = destination_of(dst[i], own), from = source_of(src[i], own);
        checked_job = jobs.size();
        request.add(to, from, own, i);
        // Factors must be checked against each destination, and a GPU must be asked about each address.
        const bool stands_for_others = jobs.size() > checked_job && !options.scale && !options.bias &&
                                       !options.groups && !to.located && !from.located;
        checked = stands_for_others ? std::optional(i) : std::nullopt;
      } catch (const Error &error) {
        throw Error(error.code, text("pair {} of the batch: {}", i, error.what()), error.native);
      }
    }
    request.finish();
  }
};

struct IndexedCopy {
  static constexpr unsigned taken = Copy::taken;
  const dlf_tensor *dst, *dst_index, *src, *src_index;

  void plan(Options options, Transfer &transfer) const {
    if ((dst_index && options.dst_index) || (src_index && options.src_index))
      invalid("an index is given both as an argument and in the options; leave one out");
    options.dst_index = dst_index ? dst_index : options.dst_index;
    options.src_index = src_index ? src_index : options.src_index;
    options.groups |= takes::indexes;
    options.is_indexed_copy = true;
    Copy{dst, src}.plan(options, transfer);
  }
};

template <class Form> void plan_and_run(const Form &form, const Options &options, dlf_event **done) {
  Transfer transfer;
  form.plan(options, transfer);
  const Ordering ordering = transfer.streams.ordering(options.run);
  std::move(transfer).run_once(options, ordering, done);
}

template <class Form> dlf_error *run(const Form &form, const dlf_options *options, dlf_event **done) {
  return guarded([&] {
    clear(done);
    plan_and_run(form, read_options(options, Form::taken), done);
  });
}

template <class Form> dlf_error *prepare(const Form &form, const dlf_options *options, dlf_plan **plan) {
  return guarded([&] {
    dlf_plan *&result = cleared(plan, "plan");
    const Options checked = read_plan_options(options, Form::taken);
    auto transfer = std::make_shared<Transfer>();
    form.plan(checked, *transfer);
    transfer->plan.expand_jobs();
    transfer->keep_contexts_alive(checked);
    result = std::make_unique<dlf_plan>(std::move(transfer)).release();
  });
}

dlf_error *write_text(char *text, size_t capacity, FunctionRef<std::string()> compose) {
  return guarded([&] {
    if (capacity == 0)
      invalid("capacity is 0, which leaves no room for the text's end");
    required(text, "text") = '\0';
    text[compose().copy(text, capacity - 1)] = '\0';
  });
}

// A tensor that is labelled cpu and has no data is checked as if it had some.
class Described {
public:
  Described(const dlf_tensor *tensor, std::string_view name) : tensor_(readable(tensor, name)) {
    if (DLTensor &view = tensor_.dl_tensor; !view.data && view.device.device_type == kDLCPU)
      view.data = &tensor_;
  }
  Described(const Described &) = delete;
  Described &operator=(const Described &) = delete;

  const dlf_tensor *get() const { return &tensor_; }
  // Such a tensor's view has no address, so it is not located, and overlaps nothing.
  View without_address(View view) const {
    if (tensor_.dl_tensor.data == &tensor_)
      view.place.base = 0;
    return view;
  }

private:
  dlf_tensor tensor_;
};

} // namespace

dlf_error *dlf_copy(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options, dlf_event **done) {
  return guarded([&] {
    clear(done);
    const Options checked = read_options(options, Copy::taken);
    View to = destination_of(dst, checked), from = source_of(src, checked);
    if (done || !copy_on_host_at_once(to, from, checked))
      return plan_and_run(ViewCopy{to, from}, checked, done);
    if (logs()) [[unlikely]] {
      Transfer transfer;
      ViewCopy{to, from}.plan(checked, transfer);
      log(transfer.plan, {});
    }
  });
}

dlf_error *dlf_copy_batch(size_t count, const dlf_tensor *const *dst, const dlf_tensor *const *src,
                          const dlf_options *options, dlf_event **done) {
  return run(BatchCopy{count, dst, src}, options, done);
}

dlf_error *dlf_copy_indexed(const dlf_tensor *dst, const dlf_tensor *dst_index, const dlf_tensor *src,
                            const dlf_tensor *src_index, const dlf_options *options, dlf_event **done) {
  return run(IndexedCopy{dst, dst_index, src, src_index}, options, done);
}

dlf_error *dlf_explain(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options, char *text,
                       size_t capacity) {
  return write_text(text, capacity, [&] {
    const Options checked = read_options(options, Copy::taken);
    Transfer transfer;
    Copy{dst, src}.plan(checked, transfer);
    return explain(transfer.plan, {transfer.plan.run_on, transfer.streams.ordering(checked.run).named_context});
  });
}

dlf_error *dlf_copy_await(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options) {
  return guarded([&] {
    const Options checked = read_options(options, Copy::taken);
    if (checked.run.background)
      invalid("this call waits for its transfer, which so cannot run in the background");
    const Described written(dst, "dst"), read(src, "src");
    View to = written.without_address(destination_of(written.get(), checked));
    View from = read.without_address(source_of(read.get(), checked));
    Transfer transfer;
    Request request(checked, transfer);
    request.add(to, from);
    request.finish(true);
    transfer.plan.check_indexes();
    transfer.streams.ordering(checked.run).wait_then([](Queue *) {});
  });
}

dlf_error *dlf_plan_copy(const dlf_tensor *dst, const dlf_tensor *src, const dlf_options *options, dlf_plan **plan) {
  return prepare(Copy{dst, src}, options, plan);
}

dlf_error *dlf_plan_copy_batch(size_t count, const dlf_tensor *const *dst, const dlf_tensor *const *src,
                               const dlf_options *options, dlf_plan **plan) {
  return prepare(BatchCopy{count, dst, src}, options, plan);
}

dlf_error *dlf_plan_copy_indexed(const dlf_tensor *dst, const dlf_tensor *dst_index, const dlf_tensor *src,
                                 const dlf_tensor *src_index, const dlf_options *options, dlf_plan **plan) {
  return prepare(IndexedCopy{dst, dst_index, src, src_index}, options, plan);
}

dlf_error *dlf_plan_run(const dlf_plan *plan, const dlf_options *options, dlf_event **done) {
  return guarded([&] {
    clear(done);
    const std::shared_ptr<const Transfer> &transfer = required(plan, "plan").transfer;
    const RunOptions checked = read_run_options(options);
    // After a reset, its addresses may be another allocation's.
    transfer->streams.for_each_context([](Device &context) { context.require_usable(); });
    const Ordering ordering = transfer->streams.ordering(checked);
    checked.background ? run_in_background(transfer, ordering, done) : transfer->run(ordering, done);
  });
}

dlf_error *dlf_plan_explain(const dlf_plan *plan, char *text, size_t capacity) {
  return write_text(text, capacity, [&] {
    const Plan &own = required(plan, "plan").transfer->plan;
    return explain(own, {own.run_on});
  });
}

void dlf_plan_release(dlf_plan *plan) { std::default_delete<dlf_plan>()(plan); }
