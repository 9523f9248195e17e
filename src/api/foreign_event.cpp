// The functions of event.h.
#include "api/boundary.hpp"
#include "api/event.hpp"
#include "api/request.hpp"

#include <dlferry/event.h>

using namespace dlf;

namespace {

class CallersFence final : public Fence {
public:
  using Wait = dlf_error *(*)(void *, int64_t, int32_t *);

  CallersFence(Wait wait, void (*release)(void *), void *user) : wait_(wait), release_(release), user_(user) {}
  CallersFence(const CallersFence &) = delete;
  ~CallersFence() override {
    if (release_)
      release_(user_);
  }

  bool wait(int64_t timeout_ns) override {
    int32_t finished = 0;
    const std::unique_ptr<dlf_error, decltype(&dlf_error_release)> error(wait_(user_, timeout_ns, &finished),
                                                                         dlf_error_release);
    if (error)
      throw Error(static_cast<Code>(dlf_error_code(error.get())), dlf_error_message(error.get()),
                  dlf_error_native_code(error.get()));
    return finished != 0;
  }
  void order(const Stream & /*stream*/) override { wait(-1); }

private:
  Wait wait_;
  void (*release_)(void *);
  void *user_;
};

// A point in each of several streams.
class AllFences final : public Fence {
public:
  explicit AllFences(const Ordering &ordering) {
    for (const Stream &stream : ordering.streams())
      if (std::unique_ptr<Fence> fence = stream.device->fence(stream.handle))
        fences_.push_back(std::move(fence));
      else
        stream.device->wait(stream.handle);
  }

  bool wait(int64_t timeout_ns) override {
    const auto all_pass = [&](int64_t timeout) {
      return std::ranges::all_of(fences_, [&](const auto &fence) { return fence->wait(timeout); });
    };
    return timeout_ns < 0 ? all_pass(-1) : poll(timeout_ns, [&] { return all_pass(0); });
  }
  void order(const Stream & /*stream*/) override { wait(-1); }

private:
  std::vector<std::unique_ptr<Fence>> fences_;
};

} // namespace

dlf_error *dlf_event_create(dlf_error *(*wait)(void *, int64_t, int32_t *), void (*release)(void *), void *user,
                            dlf_event **event) {
  return guarded([&] {
    cleared(event, "event");
    if (!wait)
      invalid("wait is NULL");
    track(event,
          [&](bool /*asynchronous*/) { return Completion{std::make_unique<CallersFence>(wait, release, user)}; });
  });
}

dlf_error *dlf_event_record(size_t count, const dlf_tensor *const *tensors, const dlf_options *options,
                            dlf_event **event) {
  return guarded([&] {
    cleared(event, "event");
    Options checked;
    checked.run = read_run_options(options);
    if (checked.run.background)
      invalid("this call starts no transfer, so nothing can run in the background");
    if (count > 0 && !tensors)
      invalid("count is {}, but tensors is NULL", count);
    Transfer transfer;
    Request request(checked, transfer);
    for (size_t i = 0; i < count; i++) {
      View tensor = source_of(tensors[i], checked, "the tensor"), host = tensor;
      host.label = {kDLCPU, 0};
      host.place = {};
      request.add_streams(host, tensor);
    }
    const Ordering ordering = transfer.streams.ordering(checked.run);
    ordering.refuse_capture("a staged transfer");
    track(event, [&](bool /*asynchronous*/) { return Completion{std::make_unique<AllFences>(ordering)}; });
  });
}
