#include "ucx.hpp"

#include "deadline.hpp"
#include "request.hpp"
#include "ucx_library.hpp"

#include <nanobind/stl/optional.h>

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
using Connection = Endpoint<dlf_ucx_connection>;

Connection connection_of(dlf_ucx_connection *connection) {
  return {"connection", connection, ucx().connection_close, ucx().connection_release};
}

// Repeats `call(timeout_ns)` for as long as only the peer is missing and time is left.
template <class Call> void meet(Timeout timeout, Seconds interval, const Call &call) {
  Deadline deadline(timeout, interval);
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
  meet(timeout, signal_interval, [&](int64_t slice) { return ucx().accept(listener.get(), slice, &connection); });
  return connection_of(connection);
}

Connection connect(const nb::str &host, nb::handle port, const nb::str &token, Timeout timeout, nb::handle max_bytes,
                   std::optional<double> silence) {
  const UcxLibrary &library = ucx();
  const Terms terms(host, port, token, max_bytes, silence);
  dlf_ucx_connection *connection = nullptr;
  meet(timeout, connect_interval, [&](int64_t slice) {
    return library.connect(terms.host.c_str(), terms.port, terms.token.c_str(), &terms.limits, slice, &connection);
  });
  return connection_of(connection);
}

void send(const Connection &self, nb::handle x, nb::handle dtype, Timeout timeout, const nb::kwargs &keywords) {
  auto connection = self.retain();
  Request request(keywords);
  const dlf_tensor *source = request.source(x, "x");
  dlf_options &options = request.options(source->dl_tensor.ndim);
  if (!dtype.is_none())
    options.dtype = dtype_of(dtype);
  meet(timeout, signal_interval, [&](int64_t slice) { return ucx().send(connection.get(), source, &options, slice); });
}

Tensor receive(const Connection &self, nb::handle device, nb::handle dtype, Timeout timeout,
               const nb::kwargs &keywords) {
  auto connection = self.retain();
  ContextRef context = context_of(device);
  Request request(keywords);
  request.destination(context.get());
  dlf_options &options = request.options(request.axis_count());
  if (!dtype.is_none())
    options.dtype = dtype_of(dtype);
  dlf_tensor *result = nullptr;
  meet(timeout, signal_interval,
       [&](int64_t slice) { return ucx().receive(connection.get(), &result, context.get(), &options, slice); });
  return Tensor(share(TensorPtr(result)));
}

void receive_into(const Connection &self, nb::handle dst, Timeout timeout, const nb::kwargs &keywords) {
  auto connection = self.retain();
  Request request(keywords);
  const dlf_tensor *to = request.destination(dst, "dst");
  const dlf_options &options = request.options(request.axis_count());
  meet(timeout, signal_interval,
       [&](int64_t slice) { return ucx().receive_into(connection.get(), to, &options, slice); });
  request.finish();
}

template <class Class> nb::class_<Class> bind_endpoint(nb::module_ &module, const char *name, const char *doc) {
  return nb::class_<Class>(module, name, nb::is_final(), doc)
      .def("close", &Class::close, "Calls that other threads are in, and later ones, raise DisconnectedError.")
      .def("__enter__", [](nb::handle_t<Class> self) { return nb::borrow(self); })
      .def("__exit__", [](Class &self, const nb::args &) { self.close(); });
}

} // namespace

void bind_ucx(nb::module_ &module) {
  bind_endpoint<Connection>(module, "Connection",
                            "Carries tensors either way, in order. Each call waits for the peer's counterpart.")
      .def("send", send, "x"_a.none(), nb::kw_only(), "dtype"_a = nb::none(), "timeout"_a = nb::none(), "options"_a,
           "Sends `x`, with the options of copy() but scale and bias. On return the peer has all of it.")
      .def("receive", receive, "device"_a = "cpu", nb::kw_only(), "dtype"_a = nb::none(), "timeout"_a = nb::none(),
           "options"_a, "Gives the next tensor as a new dense row-major Tensor on `device`.")
      .def("receive_into", receive_into, "dst"_a.none(), nb::kw_only(), "timeout"_a = nb::none(), "options"_a,
           "Copies the next tensor into `dst`, which has its own strides and type.");
  bind_endpoint<Listener>(module, "Listener", "A port that peers connect to.")
      .def_prop_ro("port", [](const Listener &self) { return ucx().listener_port(self.retain().get()); })
      .def("accept", accept, nb::kw_only(), "timeout"_a = nb::none(),
           "Waits for a peer that has the token. The connection does not depend on the listener.");

  module.def("listen", listen, "host"_a = "127.0.0.1", "port"_a = 0, nb::kw_only(), "token"_a,
             "max_bytes"_a = nb::none(), "silence"_a = nb::none(),
             R"(Listens for peers that know `token`. Port 0 takes a free one.

max_bytes: the largest tensor that receive() allocates; 1 GiB by default.
silence: how many seconds a peer may stall in the middle of a tensor; 10 by default.)");
  module.def("connect", connect, "host"_a, "port"_a, nb::kw_only(), "token"_a, "timeout"_a = nb::none(),
             "max_bytes"_a = nb::none(), "silence"_a = nb::none(),
             "Waits for a listener to accept. `max_bytes` and `silence` are as in listen().");
  module.def("_load_ucx", [] { ucx(); });
}

} // namespace dlf::python
