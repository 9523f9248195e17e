#include "ucx_transport.hpp"

#include "cuda_lanes.hpp"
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

ucp_request_param_t request_param(const Buffer &buffer, void *request) {
  return {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_MEMORY_TYPE |
                          UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
          .user_data = request,
          .memory_type = buffer.memory == kDLCUDA ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
}

} // namespace

UcxTransport::UcxTransport(Inboxes &inboxes, const UcxConfig &config)
    : inboxes_(inboxes), uses_tcp_(config.uses_tcp()) {
  const Headroom headroom(Headroom::For::worker, uses_tcp_);
  const SignalsBlocked for_ucx_thread;
  const ucp_params_t features{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  // ucp_init would ask for the version of the headers, and an older library would warn.
  check_setup(ucp_init_version(1, oldest_ucx_minor, &features, config.get(), &context));
  context_.reset(context);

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
  } else {
    cancel();
  }
}

void UcxTransport::cancel() noexcept {
  const std::lock_guard lock(mutex_);
  if (worker_ && endpoint_)
    close_endpoint();
  worker_.reset();
  context_.reset();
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
  read_lanes();
  return true;
}

void UcxTransport::read_lanes() {
  ucp_context_attr_t of_context{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  std::array<ucp_transport_entry_t, 64> lanes{};
  ucp_ep_attr_t of_endpoint{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                            .transports = {lanes.data(), lanes.size(), sizeof lanes[0]}};
  if (ucp_context_query(context_.get(), &of_context) != UCS_OK || ucp_ep_query(endpoint_, &of_endpoint) != UCS_OK)
    return;
  const bool takes_cuda = of_context.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA);
  for (const ucp_transport_entry_t &lane : std::span(lanes).first(of_endpoint.transports.num_entries)) {
    const std::string_view name = lane.transport_name;
    shares_memory_ = shares_memory_ || name == "posix" || name == "sysv";
    if (takes_cuda)
      cuda_lanes_ |= cuda_lane_of_transport(name, has_gpu_peer_memory());
  }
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
  for (Request &request : requests_)
    if (request.handle)
      ucp_request_free(std::exchange(request.handle, nullptr));
}

UcxTransport::Request &UcxTransport::request_of(Direction direction, int64_t chunk) {
  return requests_[(direction == Direction::send ? 0 : max_requests) + chunk % max_requests];
}

// Using the worker may complete a request of the other direction's, or take the event that would have woken its thread.
void UcxTransport::wake_other(Direction direction) {
  if (std::exchange(asleep_[opposite(direction)], false))
    inboxes_.wake(opposite(direction));
}

template <class Start>
void UcxTransport::start(Direction direction, int64_t chunk, size_t missing_bytes, const Start &start) {
  const std::lock_guard lock(mutex_);
  if (!worker_)
    fail_gone();
  Request &request = request_of(direction, chunk) = {.status = UCS_INPROGRESS, .missing_bytes = missing_bytes};
  if (ucs_status_ptr_t started = start(request); UCS_PTR_IS_PTR(started))
    request.handle = started;
  else
    request.status = UCS_PTR_STATUS(started);
  // This chunk gets as far as it can before the caller packs the next one.
  progress_count_ += ucp_worker_progress(worker_.get());
  wake_other(direction);
}

void UcxTransport::start_send(uint32_t, int64_t chunk, const Buffer &buffer) {
  start(Direction::send, chunk, 0, [&](Request &request) {
    ucp_request_param_t param = request_param(buffer, &request);
    param.cb.send = [](void *, ucs_status_t status, void *user) { static_cast<Request *>(user)->status = status; };
    return ucp_tag_send_nbx(endpoint_, buffer.spans[0].iov_base, buffer.bytes, their_tag_, &param);
  });
}

void UcxTransport::start_receive(uint32_t, int64_t chunk, const Buffer &buffer) {
  start(Direction::receive, chunk, buffer.bytes, [&](Request &request) {
    ucp_request_param_t param = request_param(buffer, &request);
    param.cb.recv = [](void *, ucs_status_t status, const ucp_tag_recv_info_t *info, void *user) {
      Request &completed = *static_cast<Request *>(user);
      completed.status = status;
      if (status == UCS_OK)
        completed.missing_bytes -= info->length;
    };
    return ucp_tag_recv_nbx(worker_.get(), buffer.spans[0].iov_base, buffer.bytes, our_tag_, ~ucp_tag_t{0}, &param);
  });
}

// `done` is called with the mutex held. If it `awaits_message`, it reads the socket and so notices its end. Otherwise
// this checks for the end.
template <class Done> void UcxTransport::progress_until(Direction direction, bool awaits_message, const Done &done) {
  const Channel &channel = inboxes_.channel();
  Deadline deadline = channel.silence_deadline(), sleep_at = after(busy_poll_ns);
  std::unique_lock lock(mutex_);
  for (uint64_t seen = progress_count_; !done();) {
    if (!worker_)
      fail_gone();
    if (const unsigned count = ucp_worker_progress(worker_.get())) {
      progress_count_ += count;
      wake_other(direction);
    }
    // UCX may complete a request and still report no progress.
    if (done())
      break;
    const bool has_progressed = std::exchange(seen, progress_count_) != progress_count_;
    if (has_progressed) {
      deadline = channel.silence_deadline();
      sleep_at = after(busy_poll_ns);
    } else if (Clock::now() >= deadline) {
      fail_silent();
    }
    const bool is_idle = Clock::now() >= sleep_at;
    const ucs_status_t armed = is_idle ? ucp_worker_arm(worker_.get()) : UCS_ERR_BUSY;
    if (armed != UCS_ERR_BUSY)
      check_transfer(armed);
    asleep_[direction] = armed == UCS_OK;
    lock.unlock();
    if (armed == UCS_OK)
      inboxes_.await(direction, deadline, awaits_message, wakeup_);
    else if (!has_progressed)
      sched_yield();
    if (is_idle && !awaits_message)
      channel.require_open();
    lock.lock();
    asleep_[direction] = false;
  }
  wake_other(direction);
}

void UcxTransport::finish(Direction direction, int64_t chunk) {
  Request &request = request_of(direction, chunk);
  inboxes_.channel().require_open();
  progress_until(direction, false, [&] { return request.status != UCS_INPROGRESS || failure_ != UCS_OK; });
  const std::lock_guard lock(mutex_);
  check_transfer(failure_);
  if (request.handle)
    ucp_request_free(std::exchange(request.handle, nullptr));
  check_transfer(request.status);
  if (request.missing_bytes)
    fail_protocol(text("a chunk that lacks ", request.missing_bytes, " bytes"));
}

Message UcxTransport::read_message(Direction direction) {
  std::optional<Message> message;
  progress_until(direction, true, [&] { return (message = inboxes_.poll(direction)).has_value(); });
  return std::move(*message);
}

} // namespace dlf::ucx
