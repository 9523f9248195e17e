#include "ucx_transport.hpp"

#include "key_exchange.hpp"

#include <algorithm>
#include <cstring>
#include <sched.h>

namespace dlf::ucx {
namespace {

void check_transfer(ucs_status_t status) {
  if (status != UCS_OK)
    throw Error(status == UCS_ERR_NO_MEMORY ? DLF_ERROR_OUT_OF_MEMORY : DLF_ERROR_DISCONNECTED,
                text("UCX has lost the peer: ", ucs_status_string(status)), status);
}

ucs_memory_type_t memory_type(DLDeviceType memory) {
  switch (memory) {
  case kDLCPU:
  case kDLCUDAHost:
    return UCS_MEMORY_TYPE_HOST;
  case kDLCUDA:
    return UCS_MEMORY_TYPE_CUDA;
  case kDLCUDAManaged:
    return UCS_MEMORY_TYPE_CUDA_MANAGED;
  default:
    return UCS_MEMORY_TYPE_UNKNOWN;
  }
}

ucp_request_param_t request_param(const Buffer &buffer, void *request) {
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                          UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
          .user_data = request,
          .memory_type = memory_type(buffer.memory)};
}

} // namespace

UcxTransport::UcxTransport(Channel &channel, const UcxConfig &config)
    : channel_(channel), uses_tcp_(config.uses_tcp()) {
  const Headroom headroom(Headroom::For::worker, uses_tcp_);
  const SignalsBlocked for_ucx_thread;
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  // ucp_init would ask for the version of the headers, and an older library would warn.
  check_setup(ucp_init_version(1, oldest_ucx_minor, &features, config.get(), &context));
  context_.reset(context);
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  check_setup(ucp_context_query(context, &attributes));
  memory_types_ = attributes.memory_types;

  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  check_setup(ucp_worker_create(context, &params, &worker));
  worker_.reset(worker);
  check_setup(ucp_worker_get_efd(worker, &wakeup_));
  std::memcpy(&our_tag_, random_nonce().data(), sizeof our_tag_);
}

UcxTransport::~UcxTransport() {
  if (getpid() != process_) {
    // In a forked child, the worker's sockets and shared memory are still the parent's.
    std::ignore = worker_.release();  // NOLINT(bugprone-unused-return-value)
    std::ignore = context_.release(); // NOLINT(bugprone-unused-return-value)
  } else if (endpoint_) {
    close_endpoint();
  }
}

Message UcxTransport::address() const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
  check_setup(ucp_worker_query(worker_.get(), &attributes));
  const auto release = [&](ucp_address_t *address) { ucp_worker_release_address(worker_.get(), address); };
  const std::unique_ptr<ucp_address_t, decltype(release)> owned(attributes.address, release);
  return {.kind = Kind::address,
          .number = our_tag_,
          .bytes = {reinterpret_cast<const char *>(attributes.address), attributes.address_length}};
}

bool UcxTransport::connect(const Message &address) {
  if (address.bytes.empty())
    return false;
  const Headroom headroom(Headroom::For::endpoint, uses_tcp_);
  their_tag_ = address.number;
  const auto on_failure = [](void *self, ucp_ep_h, ucs_status_t status) {
    static_cast<UcxTransport *>(self)->failure_ = status;
  };
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t *>(address.bytes.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_failure, this}};
  ucp_ep_h endpoint = nullptr;
  if (ucp_ep_create(worker_.get(), &params, &endpoint) != UCS_OK)
    return false;
  endpoint_ = endpoint;
  return true;
}

void UcxTransport::close_endpoint() noexcept {
  bool receiving = false;
  for (const Request &request : requests_)
    if (request.status == UCS_INPROGRESS) {
      receiving = receiving || request.missing_bytes > 0;
      ucp_request_cancel(worker_.get(), request.handle);
    }
  const ucp_request_param_t force{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  const ucp_request_param_t plain{};
  // The close may end while reads of the peer's memory are still queued, and destroying the worker would then abort, so
  // a receiver flushes. A sender must not: if the peer disconnects while a closed TCP endpoint has bytes left to write,
  // UCX 1.22 frees that endpoint and then uses it.
  const std::array closing{ucp_ep_close_nbx(endpoint_, &force),
                           receiving ? ucp_worker_flush_nbx(worker_.get(), &plain) : nullptr};
  const auto is_pending = [](void *handle) {
    return UCS_PTR_IS_PTR(handle) && ucp_request_check_status(handle) == UCS_INPROGRESS;
  };
  const auto busy = [&] {
    return std::ranges::any_of(closing, is_pending) ||
           std::ranges::find(requests_, UCS_INPROGRESS, &Request::status) != requests_.end();
  };
  // A forced close needs nothing from the peer. The time limit is for a request that UCX never completes, which then
  // ends with the worker. It applies only while nothing progresses, since a thread that lacks CPU time may need longer.
  for (const Deadline limit = after(1'000'000'000); busy();)
    if (ucp_worker_progress(worker_.get()) == 0 && Clock::now() >= limit)
      break;
  for (void *handle : closing)
    if (UCS_PTR_IS_PTR(handle))
      ucp_request_free(handle);
  for (const Request &request : requests_)
    if (request.handle)
      ucp_request_free(request.handle);
}

bool UcxTransport::reaches(DLDeviceType memory) const {
  const ucs_memory_type_t type = memory_type(memory);
  return type == UCS_MEMORY_TYPE_HOST || (type != UCS_MEMORY_TYPE_UNKNOWN && (memory_types_ & UCS_BIT(type)));
}

void UcxTransport::track(Request &request, ucs_status_ptr_t started) {
  if (UCS_PTR_IS_PTR(started))
    request.handle = started;
  else
    request.status = UCS_PTR_STATUS(started);
  // This chunk gets as far as it can before the caller packs the next one.
  ucp_worker_progress(worker_.get());
}

void UcxTransport::start_send(uint32_t, int64_t chunk, const Buffer &buffer) {
  Request &request = requests_[chunk % max_requests] = {.status = UCS_INPROGRESS};
  ucp_request_param_t param = request_param(buffer, &request);
  param.cb.send = [](void *, ucs_status_t status, void *user) { static_cast<Request *>(user)->status = status; };
  track(request, ucp_tag_send_nbx(endpoint_, buffer.data, buffer.bytes, their_tag_, &param));
}

void UcxTransport::start_receive(uint32_t, int64_t chunk, const Buffer &buffer) {
  Request &request = requests_[chunk % max_requests];
  request = {.status = UCS_INPROGRESS, .missing_bytes = static_cast<size_t>(buffer.bytes)};
  ucp_request_param_t param = request_param(buffer, &request);
  param.cb.recv = [](void *, ucs_status_t status, const ucp_tag_recv_info_t *info, void *user) {
    Request &completed = *static_cast<Request *>(user);
    completed.status = status;
    if (status == UCS_OK)
      completed.missing_bytes -= info->length;
  };
  track(request, ucp_tag_recv_nbx(worker_.get(), buffer.data, buffer.bytes, our_tag_, ~ucp_tag_t{0}, &param));
}

// `events` are those of the channel that may make `done` true. If there are any, `done` reads the channel and so
// notices its end. If there are none, this checks for the end.
template <class Done> void UcxTransport::progress_until(short events, const Done &done) {
  for (Deadline deadline = channel_.silence_deadline(), sleep_at = after(busy_poll_ns); !done();) {
    if (ucp_worker_progress(worker_.get()) != 0) {
      deadline = channel_.silence_deadline();
      sleep_at = after(busy_poll_ns);
      continue;
    }
    // UCX may complete a request and still report no progress.
    if (done())
      return;
    if (Clock::now() >= deadline)
      fail_silent();
    if (Clock::now() < sleep_at) {
      sched_yield();
      continue;
    }
    if (const ucs_status_t status = ucp_worker_arm(worker_.get()); status == UCS_ERR_BUSY) {
      sched_yield();
    } else {
      check_transfer(status);
      channel_.await(events, deadline, wakeup_);
    }
    if (events == 0)
      channel_.require_open();
  }
}

void UcxTransport::finish(int64_t chunk) {
  Request &request = requests_[chunk % max_requests];
  channel_.require_open();
  progress_until(0, [&] { return request.status != UCS_INPROGRESS || failure_ != UCS_OK; });
  check_transfer(failure_);
  if (request.handle)
    ucp_request_free(std::exchange(request.handle, nullptr));
  check_transfer(request.status);
  if (request.missing_bytes)
    fail_protocol(text("a chunk that lacks ", request.missing_bytes, " bytes"));
}

Message UcxTransport::read_message() {
  std::optional<Message> message;
  progress_until(POLLIN, [&] { return (message = channel_.poll()).has_value(); });
  return std::move(*message);
}

} // namespace dlf::ucx
