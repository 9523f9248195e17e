// The exported functions: they check arguments and catch exceptions.
#include "calls.hpp"
#include "listener.hpp"
#include "structs.hpp"

#include <dlferry/ucx.h>

#include <cstring>

using namespace dlf::ucx;

// It shares the tensors with its receive, so that either may end first.
struct dlf_ucx_batch {
  std::shared_ptr<Received> received = std::make_shared<Received>();
};

namespace {

Limits read_limits(const dlf_ucx_limits *limits) {
  constexpr size_t first_size = 24;
  const dlf_ucx_limits given = read_struct(limits, first_size, "limits");
  if (given.reserved)
    throw Error(DLF_ERROR_UNSUPPORTED, text("limits.reserved is ", given.reserved, "; this version knows only 0"));
  return {given.max_bytes ? given.max_bytes : uint64_t{1} << 30, given.silence_ns ? given.silence_ns : 10'000'000'000};
}

size_t read_count(size_t count) {
  if (count > max_batch_tensors)
    invalid("count is ", count, "; a batch may have up to ", max_batch_tensors, " tensors");
  return count;
}

Batch::Tensors read_tensors(size_t count, const dlf_tensor *const *tensors, std::string_view name) {
  if (count > 0 && !tensors)
    invalid("count is ", count, ", but ", name, " is NULL");
  return {tensors, read_count(count)};
}

Endpoint read_endpoint(const char *host, int32_t port, int32_t min_port) {
  if (port < min_port || port > UINT16_MAX)
    invalid("port is ", port, "; it must be from ", min_port, " to ", UINT16_MAX);
  if (host && !*host)
    invalid("host is empty; give a name or an address, such as 127.0.0.1");
  return {host ? host : "127.0.0.1", static_cast<uint16_t>(port)};
}

std::string read_token(const char *token) {
  constexpr size_t max_token_bytes = 255;
  const size_t size = strnlen(&required(token, "token"), max_token_bytes + 1);
  if (size == 0 || size > max_token_bytes)
    invalid("token is ", size ? "too long" : "empty", "; it must have 1 to ", max_token_bytes, " bytes");
  return {token, size};
}

// The opaque handles of the C API point to these objects.
Listener *unwrap(dlf_ucx_listener *listener) { return reinterpret_cast<Listener *>(listener); }
Connection *unwrap(dlf_ucx_connection *connection) { return reinterpret_cast<Connection *>(connection); }

template <class T> T *&cleared(T **result, std::string_view name) { return required(result, name) = nullptr; }

// The first step of a send or a receive, so that its event reads NULL whatever fails.
Connection &begin_call(dlf_ucx_connection *connection, dlf_event **done) {
  if (done)
    *done = nullptr;
  return required(unwrap(connection), "connection");
}

} // namespace

dlf_error *dlf_ucx_listen(const char *host, int32_t port, const char *token, const dlf_ucx_limits *limits,
                          dlf_ucx_listener **listener) {
  return guarded([&] {
    dlf_ucx_listener *&result = cleared(listener, "listener");
    require_supported_ucx_version();
    auto made = std::make_unique<Listener>(read_endpoint(host, port, 0), read_token(token), read_limits(limits));
    result = reinterpret_cast<dlf_ucx_listener *>(made.release());
  });
}

int32_t dlf_ucx_listener_port(const dlf_ucx_listener *listener) {
  return listener ? reinterpret_cast<const Listener *>(listener)->port() : 0;
}

dlf_error *dlf_ucx_accept(dlf_ucx_listener *listener, int64_t timeout_ns, dlf_ucx_connection **connection) {
  return guarded([&] {
    dlf_ucx_connection *&result = cleared(connection, "connection");
    auto made = required(unwrap(listener), "listener").accept(after(timeout_ns));
    result = reinterpret_cast<dlf_ucx_connection *>(made.release());
  });
}

dlf_error *dlf_ucx_connect(const char *host, int32_t port, const char *token, const dlf_ucx_limits *limits,
                           int64_t timeout_ns, dlf_ucx_connection **connection) {
  return guarded([&] {
    dlf_ucx_connection *&result = cleared(connection, "connection");
    const Limits checked = read_limits(limits);
    auto made = std::make_unique<Connection>(
        client_handshake(read_endpoint(host, port, 1), read_token(token), checked.silence_ns, after(timeout_ns)),
        checked);
    result = reinterpret_cast<dlf_ucx_connection *>(made.release());
  });
}

dlf_error *dlf_ucx_send(dlf_ucx_connection *connection, const dlf_tensor *src, const dlf_options *options,
                        int64_t timeout_ns) {
  return dlf_ucx_send_batch(connection, 1, &src, options, timeout_ns, nullptr);
}

dlf_error *dlf_ucx_receive(dlf_ucx_connection *connection, dlf_tensor **result, dlf_context *to,
                           const dlf_options *options, int64_t timeout_ns) {
  return guarded([&] {
    dlf_tensor *&tensor = cleared(result, "result");
    Connection &peer = begin_call(connection, nullptr);
    const dlf_ucx_batch batch;
    peer.make(receive_call(batch.received, 1, to, peer.limits().max_bytes, options, false), timeout_ns, nullptr);
    tensor = batch.received->take(0);
  });
}

dlf_error *dlf_ucx_receive_into(dlf_ucx_connection *connection, const dlf_tensor *dst, const dlf_options *options,
                                int64_t timeout_ns) {
  return dlf_ucx_receive_batch_into(connection, 1, &dst, options, timeout_ns, nullptr);
}

dlf_error *dlf_ucx_send_batch(dlf_ucx_connection *connection, size_t count, const dlf_tensor *const *src,
                              const dlf_options *options, int64_t timeout_ns, dlf_event **done) {
  return guarded([&] {
    Connection &peer = begin_call(connection, done);
    peer.make(send_call(read_tensors(count, src, "src"), options, done != nullptr), timeout_ns, done);
  });
}

dlf_error *dlf_ucx_receive_batch(dlf_ucx_connection *connection, int64_t count, dlf_ucx_batch **result, dlf_context *to,
                                 const dlf_options *options, int64_t timeout_ns, dlf_event **done) {
  return guarded([&] {
    if (result)
      *result = nullptr;
    Connection &peer = begin_call(connection, done);
    dlf_ucx_batch *&handle = cleared(result, "result");
    auto batch = std::make_unique<dlf_ucx_batch>();
    const std::optional<size_t> expected = count < 0 ? std::nullopt : std::optional(read_count(count));
    peer.make(receive_call(batch->received, expected, to, peer.limits().max_bytes, options, done != nullptr),
              timeout_ns, done);
    handle = batch.release();
  });
}

dlf_error *dlf_ucx_receive_batch_into(dlf_ucx_connection *connection, size_t count, const dlf_tensor *const *dst,
                                      const dlf_options *options, int64_t timeout_ns, dlf_event **done) {
  return guarded([&] {
    Connection &peer = begin_call(connection, done);
    peer.make(receive_into_call(read_tensors(count, dst, "dst"), options, done != nullptr), timeout_ns, done);
  });
}

size_t dlf_ucx_batch_count(const dlf_ucx_batch *batch) { return batch ? batch->received->count() : 0; }

dlf_tensor *dlf_ucx_batch_take(dlf_ucx_batch *batch, size_t index) {
  return batch ? batch->received->take(index) : nullptr;
}

void dlf_ucx_batch_release(dlf_ucx_batch *batch) { std::default_delete<dlf_ucx_batch>()(batch); }

void dlf_ucx_listener_close(dlf_ucx_listener *listener) {
  if (listener)
    unwrap(listener)->close();
}

void dlf_ucx_listener_release(dlf_ucx_listener *listener) { std::default_delete<Listener>()(unwrap(listener)); }

void dlf_ucx_connection_close(dlf_ucx_connection *connection) {
  if (connection)
    unwrap(connection)->close();
}

void dlf_ucx_connection_release(dlf_ucx_connection *connection) {
  // A forked child has closed the socket already. It has none of the threads that the rest waits for.
  if (connection && !unwrap(connection)->is_inherited())
    std::default_delete<Connection>()(unwrap(connection));
}
