#include "ucx.hpp"

#include "deadline.hpp"
#include "request.hpp"
#include "ucx_library.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>

#include <cmath>

namespace dlf::python {
namespace {

using namespace nb::literals;

// A connect starts afresh in each slice, which must therefore hold a handshake over a slow network.
constexpr Seconds connect_interval{1};

// A listener or connection. Each call holds a share of it, so that it is released only after the last has returned.
template <class Handle> class Endpoint {
public:
  using Function = void (*)(Handle *);

  Endpoint(const char *name, Handle *handle, Function close, Function release)
      : name_(name), close_(close), handle_(handle, [release](Handle *last) {
          WithoutGil released;
          release(last);
        }) {}

  std::shared_ptr<Handle> retain() const {
    if (!handle_)
      fail(DLF_ERROR_DISCONNECTED, nb::str("the {} is closed").format(name_));
    return handle_;
  }
  void close() { close_(std::exchange(handle_, nullptr).get()); }

private:
  const char *name_;
  Function close_;
  std::shared_ptr<Handle> handle_; // guarded by the GIL
};
using Listener = Endpoint<dlf_ucx_listener>;

// One direction of a connection. The GIL guards it.
struct Queue {
  static inline uint64_t count = 0;

  uint64_t number = ++count;
  EventRef last; // of its non-blocking calls
};

struct Connection : Endpoint<dlf_ucx_connection> {
  using Endpoint::Endpoint;

  Queue sends, receives;
};

Connection connection_of(dlf_ucx_connection *connection) {
  return {"connection", connection, ucx().connection_close, ucx().connection_release};
}

// Repeats `call(timeout_ns)` for as long as only the peer is missing and time is left.
template <class Call> void meet(Timeout timeout, Deadline deadline, const Call &call) {
  std::string why;
  do {
    int64_t slice = deadline.slice_ns();
    dlf_error *error = without_gil([&] { return call(slice); });
    if (dlf_error_code(error) != DLF_ERROR_TIMEOUT)
      return check(error);
    why = dlf_error_message(error);
    dlf_error_release(error);
  } while (deadline.goes_on());
  fail(DLF_ERROR_TIMEOUT, nb::str("after {} s: {}").format(timeout, why.c_str()));
}

dlf_ucx_limits limits_of(nb::handle max_bytes, std::optional<double> silence) {
  dlf_ucx_limits limits{.struct_size = sizeof(limits)};
  if (!max_bytes.is_none())
    limits.max_bytes = integer_of(max_bytes, "max_bytes", 1);
  if (!silence)
    return limits;
  if (!(*silence > 0))
    invalid("silence is {}; it must be above 0, and may be math.inf", *silence);
  double nanoseconds = std::ceil(*silence * 1e9);
  limits.silence_ns = nanoseconds < 0x1p63 ? static_cast<int64_t>(nanoseconds) : -1;
  return limits;
}

// Its value stays out of messages.
std::string token_of(const nb::str &token) {
  if (PySequence_Contains(token.ptr(), nb::str("\0", 1).ptr()) != 0)
    invalid("token holds a NUL character");
  return text_of(token, "token");
}

// What both ends of a connection are given.
struct Terms {
  Terms(const nb::str &host, nb::handle port, const nb::str &token, nb::handle max_bytes, std::optional<double> silence)
      : host(text_of(host, "host")), token(token_of(token)),
        port(static_cast<int32_t>(integer_of(port, "port", 0, UINT16_MAX))), limits(limits_of(max_bytes, silence)) {}

  std::string host, token;
  int32_t port;
  dlf_ucx_limits limits;
};

Listener listen(const nb::str &host, nb::handle port, const nb::str &token, nb::handle max_bytes,
                std::optional<double> silence) {
  const UcxLibrary &library = ucx();
  const Terms terms(host, port, token, max_bytes, silence);
  dlf_ucx_listener *listener = nullptr;
  check(without_gil(
      [&] { return library.listen(terms.host.c_str(), terms.port, terms.token.c_str(), &terms.limits, &listener); }));
  return {"listener", listener, library.listener_close, library.listener_release};
}

Connection accept(const Listener &self, Timeout timeout) {
  auto listener = self.retain();
  dlf_ucx_connection *connection = nullptr;
  meet(timeout, {timeout, signal_interval},
       [&](int64_t slice) { return ucx().accept(listener.get(), slice, &connection); });
  return connection_of(connection);
}

Connection connect(const nb::str &host, nb::handle port, const nb::str &token, Timeout timeout, nb::handle max_bytes,
                   std::optional<double> silence) {
  const UcxLibrary &library = ucx();
  const Terms terms(host, port, token, max_bytes, silence);
  dlf_ucx_connection *connection = nullptr;
  meet(timeout, {timeout, connect_interval}, [&](int64_t slice) {
    return library.connect(terms.host.c_str(), terms.port, terms.token.c_str(), &terms.limits, slice, &connection);
  });
  return connection_of(connection);
}

// The arguments that every send and receive has.
class PeerCall {
public:
  PeerCall(nb::handle_t<Connection> self, bool sends, bool non_blocking, Timeout timeout, nb::handle pairs,
           const nb::kwargs &keywords)
      : request(keywords, non_blocking ? Mode::background : Mode::blocking),
        connection_(nb::cast<const Connection &>(self).retain()),
        queue_(sends ? nb::cast<Connection &>(self).sends : nb::cast<Connection &>(self).receives), timeout_(timeout) {
    request.involve_peer(queue_.number, sends);
    request.read_pairs(pairs);
    request.hold(self);
  }

  // Takes `objects`, which is one tensor unless the call `is_batch`.
  std::vector<const dlf_tensor *> take(nb::handle objects, bool is_batch, Role role) {
    const bool reads = role == Role::source;
    const char *name = is_batch ? reads ? "xs" : "dsts" : reads ? "x" : "dst";
    std::vector<const dlf_tensor *> tensors;
    const auto add = [&](nb::handle object, ptrdiff_t item) {
      tensors.push_back(reads ? request.source(object, name, item) : request.destination(object, name, item));
    };
    if (!is_batch) {
      add(objects, -1);
      return tensors;
    }
    // A hint may be any number, so only a list's own length is believed.
    request.reserve(PyList_CheckExact(objects.ptr()) ? nb::len(objects) : 0);
    for (nb::handle object : in_order(objects, name, "a sequence of tensors"))
      add(object, std::ssize(tensors));
    if (const size_t entries = request.pair_count().value_or(tensors.size()); entries != tensors.size())
      invalid("pairs has {} entries, but the batch has {} tensors; give a dict or None for each", entries,
              tensors.size());
    return tensors;
  }

  // Makes `call(connection, timeout_ns, done)`, and gives its Event or None.
  template <class Call> nb::object run(const Call &call) {
    const auto attempt = [&](int64_t timeout_ns) { return call(connection_.get(), timeout_ns, request.done()); };
    Deadline deadline(timeout_, signal_interval);
    // It must not take the place of an earlier call that has failed unnoticed.
    if (const EventRef last = queue_.last; last && !last->has_reported_failure())
      if (!last->wait(request.done() ? 0 : timeout_) && !request.done())
        fail(DLF_ERROR_TIMEOUT, nb::str("an earlier call used the connection for all of {} s").format(timeout_));
    if (request.done()) {
      // A longer timeout could overflow.
      constexpr Seconds for_ever{1e9};
      const int64_t timeout_ns = Deadline(timeout_, for_ever).slice_ns();
      check(without_gil([&] { return attempt(timeout_ ? timeout_ns : -1); }));
    } else {
      deadline.goes_on();
      meet(timeout_, deadline, attempt);
    }
    nb::object event = request.finish();
    if (!event.is_none())
      queue_.last = nb::cast<EventRef>(event);
    return event;
  }

  Request request;

private:
  std::shared_ptr<dlf_ucx_connection> connection_;
  Queue &queue_;
  Timeout timeout_;
};

// A receive into new tensors, which may still be under way.
class Arrival {
public:
  Arrival(dlf_ucx_batch *batch, bool is_batch) : batch_(batch, ucx().batch_release), is_batch_(is_batch) {}

  nb::object result(Timeout timeout) {
    if (event && !event->wait(timeout))
      fail(DLF_ERROR_TIMEOUT, nb::str("the receive is still under way after {} s").format(timeout));
    if (const auto batch = std::exchange(batch_, nullptr))
      for (size_t i = 0, count = ucx().batch_count(batch.get()); i < count; i++)
        tensors_.append(Tensor(share(TensorPtr(ucx().batch_take(batch.get(), i)))));
    return is_batch_ ? nb::object(tensors_) : nb::object(tensors_[0]);
  }

  EventRef event; // unless it has finished on return

private:
  std::shared_ptr<dlf_ucx_batch> batch_;
  bool is_batch_;
  nb::list tensors_;
};

nb::object send(PeerCall &call, nb::handle xs, bool is_batch, nb::handle dtype) {
  const std::vector<const dlf_tensor *> src = call.take(xs, is_batch, Role::source);
  dlf_options &options = call.request.options(src.empty() ? 0 : src.front()->dl_tensor.ndim);
  if (!dtype.is_none())
    options.dtype = dtype_of(dtype);
  return call.run([&](dlf_ucx_connection *peer, int64_t timeout_ns, dlf_event **done) {
    return ucx().send_batch(peer, src.size(), src.data(), &options, timeout_ns, done);
  });
}

nb::object receive(PeerCall &call, nb::handle device, bool is_batch, nb::handle dtype) {
  const ContextRef context = context_of(device);
  call.request.destination(context.get());
  dlf_options &options = call.request.options(call.request.axis_count());
  if (!dtype.is_none())
    options.dtype = dtype_of(dtype);
  const std::optional<size_t> entries = call.request.pair_count();
  const int64_t count = !is_batch ? 1 : entries ? static_cast<int64_t>(*entries) : -1;
  dlf_ucx_batch *made = nullptr;
  const nb::object event = call.run([&](dlf_ucx_connection *peer, int64_t timeout_ns, dlf_event **done) {
    return ucx().receive_batch(peer, count, &made, context.get(), &options, timeout_ns, done);
  });
  Arrival arrival(made, is_batch);
  if (event.is_none())
    return arrival.result(std::nullopt);
  arrival.event = nb::cast<EventRef>(event);
  return nb::cast(std::move(arrival));
}

nb::object receive_into(PeerCall &call, nb::handle dsts, bool is_batch) {
  const std::vector<const dlf_tensor *> dst = call.take(dsts, is_batch, Role::destination);
  const dlf_options &options = call.request.options(call.request.axis_count());
  return call.run([&](dlf_ucx_connection *peer, int64_t timeout_ns, dlf_event **done) {
    return ucx().receive_batch_into(peer, dst.size(), dst.data(), &options, timeout_ns, done);
  });
}

// Gives a method its signature, for one tensor or for a batch. `Dtype` is its dtype argument, if it has one.
template <auto function, bool sends, class... Dtype> struct Method {
  static nb::object of_tensor(nb::handle_t<Connection> self, nb::handle first, Dtype... dtype, bool non_blocking,
                              Timeout timeout, const nb::kwargs &keywords) {
    PeerCall call(self, sends, non_blocking, timeout, nb::none(), keywords);
    return function(call, first, false, dtype...);
  }
  static nb::object of_batch(nb::handle_t<Connection> self, nb::handle first, Dtype... dtype, nb::handle pairs,
                             bool non_blocking, Timeout timeout, const nb::kwargs &keywords) {
    PeerCall call(self, sends, non_blocking, timeout, pairs, keywords);
    return function(call, first, true, dtype...);
  }
};
using Send = Method<send, true, nb::handle>;
using Receive = Method<receive, false, nb::handle>;
using ReceiveInto = Method<receive_into, false>;

template <class Class> nb::class_<Class> bind_endpoint(nb::module_ &module, const char *name, const char *doc) {
  return nb::class_<Class>(module, name, nb::is_final(), doc)
      .def("close", &Class::close, "Calls that other threads are in, and later ones, raise DisconnectedError.")
      .def("__enter__", [](nb::handle_t<Class> self) { return nb::borrow(self); })
      .def("__exit__", [](Class &self, const nb::args &) { self.close(); });
}

} // namespace

void bind_ucx(nb::module_ &module) {
  nb::class_<Arrival>(module, "Arrival", nb::is_final(), "A non-blocking receive into new tensors.")
      .def_prop_ro(
          "done", [](Arrival &self) { return self.event->wait(0); }, "As that of an Event.")
      .def(
          "wait", [](Arrival &self, Timeout timeout) { return self.event->wait(timeout); }, "timeout"_a = nb::none(),
          "As that of an Event.")
      .def("result", &Arrival::result, "timeout"_a = nb::none(),
           "Waits, and gives what the blocking call would have. After this `timeout` the receive goes on. To tell that "
           "from its failure, use wait().");

  const auto dtype = "dtype"_a = nb::none(), pairs = "pairs"_a = nb::none(), timeout = "timeout"_a = nb::none();
  const auto non_blocking = "non_blocking"_a = false;
  bind_endpoint<Connection>(module, "Connection",
                            "Carries tensors either way, in order. Each call waits for the peer's counterpart.\n\n"
                            "With `non_blocking` it returns an Event instead, or for new tensors an Arrival.")
      .def("send", Send::of_tensor, "x"_a.none(), nb::kw_only(), dtype, non_blocking, timeout, "options"_a,
           "Sends `x`, with the options of copy() but dst_index. On return the peer has all of it.")
      .def("receive", Receive::of_tensor, "device"_a = "cpu", nb::kw_only(), dtype, non_blocking, timeout, "options"_a,
           "Gives the next tensor as a new dense row-major Tensor on `device`.")
      .def("receive_into", ReceiveInto::of_tensor, "dst"_a.none(), nb::kw_only(), non_blocking, timeout, "options"_a,
           "Copies the next tensor into `dst`, with the options of copy() but src_index.")
      .def("send_batch", Send::of_batch, "xs"_a, nb::kw_only(), dtype, pairs, non_blocking, timeout, "options"_a,
           "Sends many tensors as one message. `src_index` applies to each, and `pairs` is as in copy_batch().")
      .def("receive_batch", Receive::of_batch, "device"_a = "cpu", nb::kw_only(), dtype, pairs, non_blocking, timeout,
           "options"_a, "Gives the next batch as a list of new Tensors on `device`.")
      .def("receive_batch_into", ReceiveInto::of_batch, "dsts"_a, nb::kw_only(), pairs, non_blocking, timeout,
           "options"_a,
           "Copies each tensor of the next batch into its partner in `dsts`. `dst_index` applies to each.");
  bind_endpoint<Listener>(module, "Listener", "A port that peers connect to.")
      .def_prop_ro("port", [](const Listener &self) { return ucx().listener_port(self.retain().get()); })
      .def("accept", accept, nb::kw_only(), "timeout"_a = nb::none(),
           "Waits for a peer that has the token. The connection does not depend on the listener.");

  module.def("listen", listen, "host"_a = "127.0.0.1", "port"_a = 0, nb::kw_only(), "token"_a,
             "max_bytes"_a = nb::none(), "silence"_a = nb::none(),
             R"(Listens for peers that know `token`. Port 0 takes a free one.

max_bytes: the most that one receive allocates; 1 GiB by default.
silence: how many seconds a peer may stall in the middle of a tensor; 10 by default.)");
  module.def("connect", connect, "host"_a, "port"_a, nb::kw_only(), "token"_a, "timeout"_a = nb::none(),
             "max_bytes"_a = nb::none(), "silence"_a = nb::none(),
             "Waits for a listener to accept. `max_bytes` and `silence` are as in listen().");
  module.def("_load_ucx", [] { ucx(); });
}

} // namespace dlf::python
