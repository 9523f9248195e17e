// Stream capture and graphs. A stream that waits for a captured event joins the capture, and stays in it to its end.
#include "machine.hpp"

#include <algorithm>

namespace standin {
namespace {

// Whether everything that was captured comes before the end of the stream that began the capture.
bool is_joined(const Capture &capture) {
  std::set<size_t> reached = capture.streams.front()->captured_tail;
  for (size_t node = capture.graph.size(); node-- > 0;) {
    if (!reached.contains(node))
      return false;
    reached.insert(capture.graph[node].after.begin(), capture.graph[node].after.end());
  }
  return true;
}

CUstreamCaptureStatus status_of(const Stream &stream) {
  require(!implicit_capture(stream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture)
    return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

} // namespace

void invalidate(Capture &capture, CUresult result) {
  capture.invalidated = true;
  refuse(result);
}

void refuse_during_capture() {
  const CUstreamCaptureMode mode = this_thread().mode;
  if (mode == CU_STREAM_CAPTURE_MODE_RELAXED)
    return;
  for (const std::shared_ptr<Capture> &capture : machine().captures) {
    const bool prohibits = capture->thread == thread_id()
                               ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                               : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && mode == capture->mode;
    if (prohibits)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
}

Capture *implicit_capture(const Stream &stream) {
  if (stream.legacy)
    for (const std::shared_ptr<Stream> &other : stream.context->blocking)
      if (other->capture)
        return other->capture.get();
  return nullptr;
}

void capture_action(Stream &stream, Action action) {
  Capture &capture = *stream.capture;
  require(!capture.invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  capture.graph.push_back({std::move(action), stream.captured_tail});
  stream.captured_tail = {capture.graph.size() - 1};
}

void capture_wait(Stream &stream, const Event &event) {
  if (!event.recorded)
    return;
  if (!event.capture)
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
  if (event.capture->ended)
    misuse(CUDA_ERROR_INVALID_VALUE, "a stream waits for an event of a capture that has ended");
  require(!event.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  if (stream.legacy)
    invalidate(*event.capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  if (!stream.capture) {
    stream.capture = event.capture;
    stream.capture->streams.push_back(stream.shared_from_this());
  } else if (stream.capture != event.capture) {
    event.capture->invalidated = true;
    invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE);
  }
  stream.captured_tail.insert(event.captured_after.begin(), event.captured_after.end());
}

void abandon_capture(Capture &capture) {
  const std::shared_ptr<Capture> held = capture.streams.front()->capture;
  capture.ended = true;
  for (const std::shared_ptr<Stream> &stream : std::exchange(capture.streams, {})) {
    stream->capture = nullptr;
    stream->captured_tail.clear();
  }
  std::erase(machine().captures, held);
}

} // namespace standin

using namespace standin;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  return enter(__func__, [&] { std::swap(out(mode), this_thread().mode); }, Call::restores);
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    require(!stream->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    require(!stream->capture, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = std::make_shared<Capture>(++machine().serial, thread_id(), mode, std::vector{stream});
    machine().captures.push_back(stream->capture);
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *result) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    const std::shared_ptr<Capture> capture = stream->capture;
    out(result) = nullptr;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->streams.front() == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == thread_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    const bool joined = is_joined(*capture);
    abandon_capture(*capture);
    require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    *result = machine().new_handle<CUgraph>();
    machine().graphs[*result] = std::move(capture->graph);
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus *status) {
  return enter(__func__, [&] { out(status) = status_of(*find_stream(handle)); });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **nodes, size_t *node_count) {
  return enter(__func__, [&] {
    if (graph || nodes || node_count)
      misuse(CUDA_ERROR_NOT_SUPPORTED, "the graph of a capture in progress is not modelled");
    const std::shared_ptr<Stream> stream = find_stream(handle);
    out(status) = status_of(*stream);
    if (id && *status == CU_STREAM_CAPTURE_STATUS_ACTIVE)
      *id = stream->capture->id;
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph graph, unsigned long long /*flags*/) {
  return enter(__func__, [&] {
    const Graph &nodes = look_up(machine().graphs, graph, "graph");
    out(result) = machine().new_handle<CUgraphExec>();
    machine().executables[*result] = nodes;
  });
}

// Each node runs in the context that it was captured in, whichever stream launches the graph.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return enter(__func__, [&] {
    const std::shared_ptr<Stream> stream = find_stream(handle);
    const Graph &graph = look_up(machine().executables, executable, "executable graph");
    if (stream->capture)
      invalidate(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (std::ranges::any_of(graph, [](const Node &node) { return node.action.context->destroyed; }))
      misuse(CUDA_ERROR_CONTEXT_IS_DESTROYED, "a graph is launched after one of its contexts was destroyed");
    const Frontier before = ordered_tail(*stream);
    std::vector<std::shared_ptr<Work>> works;
    for (const Node &node : graph) {
      Frontier after = before;
      for (const size_t earlier : node.after)
        after.emplace(works[earlier]->serial, works[earlier]);
      works.push_back(add_work(node.action, after));
      stream->tail.emplace(works.back()->serial, works.back());
    }
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return enter(__func__, [&] { require(machine().graphs.erase(graph) == 1); }, Call::completes);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return enter(__func__, [&] { require(machine().executables.erase(executable) == 1); }, Call::completes);
}
