// Streams and events.
#include "machine.hpp"

#include <algorithm>

namespace standin {
namespace {

constexpr size_t queue_depth = 1021; // as recorded

void refuse_if_capturing(Stream &stream) {
  if (stream.capture)
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

Event &find_event(CUevent handle) {
  Event &event = look_up(machine().events, handle, "event");
  require_usable(*event.context);
  return event;
}

// A copy, since another thread may destroy the event while this one waits.
Event observable_event(CUevent handle) {
  const Event &event = find_event(handle);
  if (event.capture)
    invalidate(*event.capture, CUDA_ERROR_CAPTURED_EVENT);
  refuse_during_capture();
  return event;
}

void create_stream(CUstream *result, unsigned flags) {
  const std::shared_ptr<Context> context = current_context();
  require(result && flags <= CU_STREAM_NON_BLOCKING);
  *result = publish_stream(make_stream(context, flags == CU_STREAM_DEFAULT));
}

} // namespace

std::shared_ptr<Stream> make_stream(const std::shared_ptr<Context> &context, bool blocking) {
  auto stream = std::make_shared<Stream>();
  stream->context = context;
  stream->id = ++machine().serial;
  stream->blocking = blocking;
  if (blocking)
    context->blocking.push_back(stream);
  return stream;
}

CUstream publish_stream(const std::shared_ptr<Stream> &stream) {
  Machine &state = machine();
  if (state.spare_streams.empty())
    state.spare_streams.push_back(state.new_handle<CUstream>());
  CUstream handle = state.spare_streams.back();
  state.spare_streams.pop_back();
  state.streams[handle] = stream;
  return handle;
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  if (!handle || handle == CU_STREAM_LEGACY)
    return current_context()->legacy;
  if (handle == CU_STREAM_PER_THREAD) {
    const std::shared_ptr<Context> context = current_context();
    std::shared_ptr<Stream> &stream = context->per_thread[thread_id()];
    return stream ? stream : stream = make_stream(context, true);
  }
  const std::shared_ptr<Stream> &stream = look_up(machine().streams, handle, "stream");
  require_usable(*stream->context);
  return stream;
}

Frontier &ordered_tail(Stream &stream) {
  if (Capture *capture = implicit_capture(stream))
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (stream.legacy) {
    for (const std::shared_ptr<Stream> &other : stream.context->blocking)
      merge(stream.tail, other->tail);
    std::erase_if(stream.context->blocking, [](const auto &other) { return other->destroyed; });
  } else if (stream.blocking) {
    merge(stream.tail, stream.context->legacy->tail);
  }
  return stream.tail;
}

void enqueue(Stream &stream, Action action) {
  if (stream.capture)
    return capture_action(stream, std::move(action));
  while (stream.context->root().freeing > 0)
    block_briefly();
  require_usable(*stream.context);
  const std::shared_ptr<Work> work = add_work(std::move(action), ordered_tail(stream));
  stream.tail = {{work->serial, work}};
  stream.backlog.push_back(work);
  while (stream.backlog.front()->done)
    stream.backlog.pop_front();
  if (stream.backlog.size() > queue_depth) {
    const std::shared_ptr<Work> oldest = stream.backlog.front();
    finish({{oldest->serial, oldest}});
  }
}

void synchronize(Stream &stream) {
  refuse_if_capturing(stream);
  wait_for(ordered_tail(stream));
  require_usable(*stream.context);
}

} // namespace standin

using namespace standin;

CUresult cuStreamCreate(CUstream *result, unsigned flags) {
  return enter(__func__, [&] { create_stream(result, flags); });
}

CUresult cuStreamCreateWithPriority(CUstream *result, unsigned flags, int /*priority*/) {
  return enter(__func__, [&] { create_stream(result, flags); });
}

CUresult cuStreamDestroy(CUstream handle) {
  const auto body = [&] {
    const std::shared_ptr<Stream> stream = look_up(machine().streams, handle, "stream");
    require_usable(*stream->context);
    if (stream->capture && stream->capture->streams.front() == stream)
      abandon_capture(*stream->capture);
    stream->destroyed = true;
    machine().streams.erase(handle);
    machine().spare_streams.push_back(handle);
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuStreamGetFlags(CUstream handle, unsigned *flags) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    out(flags) = stream->blocking || stream->legacy ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING;
  });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long *id) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    refuse_if_capturing(*stream);
    out(id) = stream->id;
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    refuse_if_capturing(*stream);
    refuse_during_capture();
    const bool finished = poll(ordered_tail(*stream));
    require_usable(*stream->context);
    require(finished, CUDA_ERROR_NOT_READY);
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  const auto body = [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    refuse_during_capture();
    synchronize(*stream);
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event_handle, unsigned flags) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    const Event &event = find_event(event_handle);
    require(flags == CU_EVENT_WAIT_DEFAULT);
    if (stream->capture || event.capture)
      capture_wait(*stream, event);
    else
      merge(ordered_tail(*stream), event.after);
  });
}

CUresult cuEventCreate(CUevent *result, unsigned flags) {
  return enter(__func__, [&] {
    const std::shared_ptr<Context> context = current_context();
    require(result && (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) == 0);
    *result = machine().new_handle<CUevent>();
    machine().events[*result] = {context};
  });
}

CUresult cuEventDestroy(CUevent handle) {
  const auto body = [&] {
    find_event(handle);
    machine().events.erase(handle);
  };
  return enter(__func__, body, Call::completes);
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(stream_handle);
    Event &event = find_event(handle);
    require(&event.context->root() == &stream->context->root(), CUDA_ERROR_INVALID_HANDLE);
    require(!stream->capture || !stream->capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    event.after = stream->capture ? Frontier() : ordered_tail(*stream);
    event.recorded = true;
    event.capture = stream->capture;
    event.captured_after = stream->captured_tail;
  });
}

CUresult cuEventQuery(CUevent handle) {
  return enter(__func__, [&] {
    const Event event = observable_event(handle);
    const bool finished = poll(event.after);
    require_usable(*event.context);
    require(finished, CUDA_ERROR_NOT_READY);
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  const auto body = [&] {
    const Event event = observable_event(handle);
    wait_for(event.after);
    require_usable(*event.context);
  };
  return enter(__func__, body, Call::completes);
}
