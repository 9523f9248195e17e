// The exported functions: they check arguments and catch exceptions.
#include "listener.hpp"

#include <dlferry/cuda.h>
#include <dlferry/ucx.h>

#include <algorithm>
#include <cstring>

using namespace dlf::ucx;

namespace {

template <class Body> dlf_error *guarded(const Body &body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Error &error) {
    return dlf_error_create(error.code, error.native, error.what());
  } catch (const std::bad_alloc &) {
    return dlf_error_create(DLF_ERROR_OUT_OF_MEMORY, 0, "out of host memory");
  } catch (const std::exception &error) {
    return dlf_error_create(DLF_ERROR_INTERNAL, 0, error.what());
  }
}

// Reads a struct from a caller that was built against any version. Fields that it lacks are zero.
template <class T> T read_struct(const T *caller, size_t first_size, std::string_view name) {
  constexpr size_t largest = 4096;
  T ours{};
  if (caller) {
    const size_t size = caller->struct_size, known = std::min(size, sizeof ours);
    if (size < first_size || size > largest)
      invalid(name, ".struct_size is ", size, "; set it to the struct's sizeof, which is from ", first_size, " to ",
              largest);
    const auto *bytes = reinterpret_cast<const char *>(caller);
    if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; }))
      throw Error(DLF_ERROR_UNSUPPORTED, text(name, " sets a field beyond the ", known,
                                              " bytes that this version knows; use a newer dlferry"));
    std::memcpy(&ours, caller, known);
  }
  ours.struct_size = sizeof ours;
  return ours;
}

Limits read_limits(const dlf_ucx_limits *limits) {
  constexpr size_t first_size = 24;
  const dlf_ucx_limits given = read_struct(limits, first_size, "limits");
  if (given.reserved)
    throw Error(DLF_ERROR_UNSUPPORTED, text("limits.reserved is ", given.reserved, "; this version knows only 0"));
  return {given.max_bytes ? given.max_bytes : uint64_t{1} << 30, given.silence_ns ? given.silence_ns : 10'000'000'000};
}

dlf_options read_options(const dlf_options *options) {
  constexpr size_t first_size = 64;
  const dlf_options given = read_struct(options, first_size, "options");
  if (given.scale || given.bias)
    throw Error(DLF_ERROR_UNSUPPORTED, "options.scale and options.bias do not work on a connection; apply them in "
                                       "a copy before sending or after receiving");
  // libdlferry checks the other options, in a copy of an empty tensor that has as many axes as they name.
  Shape zeros(std::clamp(given.axis_count, 1, 64));
  const dlf_tensor empty{.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                         .dl_tensor = {.device = {kDLCPU, 0},
                                       .ndim = static_cast<int32_t>(zeros.size()),
                                       .dtype = {kDLUInt, 8, 1},
                                       .shape = zeros.data()}};
  const dlf_options to_check{.struct_size = sizeof to_check,
                             .flags = given.flags,
                             .axis_count = given.axis_count,
                             .axes = given.axis_count ? given.axes : nullptr,
                             .source_stream = given.flags & DLF_SOURCE_STREAM ? nullptr : given.source_stream};
  must(dlf_copy_await(&empty, &empty, &to_check));
  std::array<char, 32> name{};
  if (given.dtype.code || given.dtype.bits || given.dtype.lanes)
    must(dlf_dtype_name(&given.dtype, name.data(), name.size()), "options.");
  return given;
}

dlf_options read_receiving_options(const dlf_options *options) {
  const dlf_options given = read_options(options);
  if (given.flags & DLF_SOURCE_STREAM)
    invalid("options.source_stream is given, but the source is the sender's");
  return given;
}

// As in dlf_clone, kernels for a partition run there, unless the caller says otherwise.
dlf_context *runner_for(dlf_context *to, const dlf_options &options) {
  dlf_context_info info{.struct_size = sizeof info};
  must(dlf_context_get_info(to, &info));
  int32_t mechanism = DLF_CUDA_PARTITION_NONE;
  if (info.device.device_type == kDLCUDA)
    must(dlf_cuda_context_get_sms(to, nullptr, &mechanism));
  return options.run_on || mechanism == DLF_CUDA_PARTITION_NONE ? options.run_on : to;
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
  return guarded([&] {
    Connection &peer = required(unwrap(connection), "connection");
    const Operand source = Operand::source(src, read_options(options));
    peer.send(source, after(timeout_ns));
  });
}

dlf_error *dlf_ucx_receive(dlf_ucx_connection *connection, dlf_tensor **result, dlf_context *to,
                           const dlf_options *options, int64_t timeout_ns) {
  return guarded([&] {
    dlf_tensor *&received = cleared(result, "result");
    Connection &peer = required(unwrap(connection), "connection");
    dlf_options checked = read_receiving_options(options);
    if (!to)
      invalid("to is NULL");
    checked.run_on = runner_for(to, checked);
    Tensor made;
    const auto destination = [&](const Description &sent) {
      made.reset();
      made = allocate(to, checked, sent, peer.limits().max_bytes);
      return Operand::destination(*made, checked, sent);
    };
    peer.receive(destination, after(timeout_ns));
    received = made.release();
  });
}

dlf_error *dlf_ucx_receive_into(dlf_ucx_connection *connection, const dlf_tensor *dst, const dlf_options *options,
                                int64_t timeout_ns) {
  return guarded([&] {
    Connection &peer = required(unwrap(connection), "connection");
    const dlf_options checked = read_receiving_options(options);
    await_destination(dst, checked);
    peer.receive([&](const Description &sent) { return Operand::destination(*dst, checked, sent); }, after(timeout_ns));
  });
}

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
  std::default_delete<Connection>()(unwrap(connection));
}
