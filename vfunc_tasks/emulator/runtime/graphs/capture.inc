// Stream capture: the work of a stream, and of those that events join to it, becomes a graph.
namespace vfemu {
namespace {
namespace capture {

struct Capture {
  unsigned long long id;
  cudaGraph_t graph;
  bool owns_graph;
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  bool is_valid = true, has_ended = false;
};

// A place in a capture: the end of a stream, or where an event was recorded.
struct Position {
  Capture* capture;
  Nodes after;
};

struct Captures {
  std::list<Capture> all;
  std::map<const void*, Position> streams, events;
};

bool is_default_per_thread;
__thread cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

// The stream that a handle stands for. The legacy default stream is null.
cudaStream_t resolve(cudaStream_t stream) {
  static __thread CUstream_st own = {true};
  if (stream == cudaStreamPerThread || (!stream && is_default_per_thread)) return &own;
  return stream == cudaStreamLegacy ? nullptr : stream;
}

Position* find(std::map<const void*, Position>& positions, const void* handle) {
  auto found = positions.find(handle);
  return found == positions.end() ? nullptr : &found->second;
}
Position* end_of(cudaStream_t stream) { return find(the<Captures>().streams, resolve(stream)); }
Position* record_of(cudaEvent_t event) { return find(the<Captures>().events, event); }

bool is_active(cudaStream_t stream) { return end_of(stream); }

cudaError_t invalidate(Capture& capture, cudaError_t error) { return capture.is_valid = false, error; }

// Returns `error` if `applies` to a stream that is being captured.
template <class Test> cudaError_t invalidate_where(cudaError_t error, Test applies) {
  cudaError_t result = cudaSuccess;
  for (auto& [stream, end] : the<Captures>().streams)
    if (applies(*static_cast<const CUstream_st*>(stream), *end.capture))
      result = invalidate(*end.capture, error);
  return result;
}

cudaError_t check_work(cudaStream_t stream) {
  if (!resolve(stream))  // it waits for every blocking stream
    return invalidate_where(cudaErrorStreamCaptureImplicit,
                            [](auto& other, auto&) { return other.is_blocking; });
  Position* end = end_of(stream);
  return end && !end->capture->is_valid ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t check_wait(cudaStream_t stream) {
  Position* end = end_of(stream);
  return end ? invalidate(*end->capture, cudaErrorStreamCaptureUnsupported) : check_work(stream);
}

cudaError_t check_wait(cudaEvent_t event) {
  Position* record = record_of(event);
  if (!record) return check_unsafe_call();
  return record->capture->has_ended ? cudaErrorInvalidValue
                                    : invalidate(*record->capture, cudaErrorCapturedEvent);
}

cudaError_t check_wait_for_device() {
  return invalidate_where(cudaErrorStreamCaptureUnsupported, [](auto&, auto&) { return true; });
}

cudaError_t check_unsafe_call() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return invalidate_where(cudaErrorStreamCaptureUnsupported, [](auto&, const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
  });
}

cudaError_t add(cudaStream_t stream, Work work) {
  Position& end = *end_of(stream);
  if (cudaError_t error = ::check_work(work))
    return work.node.type == cudaGraphNodeTypeKernel ? invalidate(*end.capture, error) : error;
  Position* record =
      work.node.type == cudaGraphNodeTypeWaitEvent ? record_of(work.node.eventWait.event) : nullptr;
  if (record && record->capture->has_ended) return invalidate(*end.capture, cudaErrorInvalidValue);
  end.after = {new_node(end.capture->graph, end.after, std::move(work))};
  return cudaSuccess;
}

cudaError_t add(cudaStream_t stream, cudaGraphNodeParams& parameters) {
  Position& end = *end_of(stream);
  cudaGraphNode_t node;
  cudaError_t error = add_node(&node, end.capture->graph, end.after, parameters);
  if (!error) end.after = {node};
  return error;
}

cudaError_t allocate(cudaStream_t stream, void** pointer, size_t bytes) {
  if (!pointer || !bytes) return answer(pointer, nullptr);
  cudaGraphNodeParams all{cudaGraphNodeTypeMemAlloc};
  all.alloc.poolProps = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 0}};
  all.alloc.bytesize = bytes;
  cudaError_t error = add(stream, all);
  *pointer = all.alloc.dptr;
  return error;
}

cudaError_t free(cudaStream_t stream, void* pointer) {
  if (!pointer) return cudaSuccess;
  VFEMU_WITH(MemFree, free.dptr, pointer, add(stream, all));
}

void mark(cudaEvent_t event, cudaStream_t stream) { the<Captures>().events[event] = *end_of(stream); }

void join(Nodes& after, const Nodes& more) {
  for (cudaGraphNode_t node : more)
    if (!contains(after, node)) after.push_back(node);
}

cudaError_t wait(cudaStream_t stream, cudaEvent_t event) {
  Position *end = end_of(stream), *record = record_of(event);
  if (!record)
    return end && event->recorded_at ? invalidate(*end->capture, cudaErrorStreamCaptureIsolation)
                                     : cudaSuccess;
  Capture& capture = *record->capture;
  if (capture.has_ended)
    return end ? invalidate(*end->capture, cudaErrorInvalidValue) : cudaErrorInvalidValue;
  if (!resolve(stream)) return invalidate(capture, cudaErrorStreamCaptureImplicit);
  if (!end) the<Captures>().streams[resolve(stream)] = *record;
  else if (end->capture == &capture) join(end->after, record->after);
  else return invalidate(capture, invalidate(*end->capture, cudaErrorStreamCaptureMerge));
  return cudaSuccess;
}

void forget(cudaEvent_t event) { the<Captures>().events.erase(event); }

// Ends the capture on all its streams. Only an event may still refer to it.
void finish(Capture& capture) {
  Captures& captures = the<Captures>();
  for (auto each = captures.streams.begin(); each != captures.streams.end();)
    each = each->second.capture == &capture ? captures.streams.erase(each) : std::next(each);
  capture.has_ended = true;
  captures.all.remove_if([&](const Capture& other) {
    for (auto& [event, record] : captures.events)
      if (record.capture == &other) return false;
    return other.has_ended;
  });
}

void forget(cudaStream_t stream) {
  Position* end = end_of(stream);
  if (end && end->capture->origin == stream) finish(*end->capture);
  else the<Captures>().streams.erase(stream);
}

bool is_captured(cudaGraph_t graph) {
  for (auto& [stream, end] : the<Captures>().streams)
    if (end.capture->graph == graph) return true;
  return false;
}

// Whether the first stream has waited for all the work of the others.
bool is_joined(const Position& end) {
  std::set<const void*> reached = ancestors(end.after);
  for (auto& [stream, other] : the<Captures>().streams)
    for (cudaGraphNode_t node : other.capture == end.capture ? other.after : Nodes{})
      if (!reached.count(node)) return false;
  return true;
}

cudaError_t begin(cudaStream_t handle, cudaGraph_t graph, Nodes after, cudaStreamCaptureMode mode) {
  if (!is_stream(handle)) return cudaErrorInvalidResourceHandle;
  if (unsigned(mode) > cudaStreamCaptureModeRelaxed) return cudaErrorInvalidValue;
  cudaStream_t stream = resolve(handle);
  if (!stream) return cudaErrorStreamCaptureUnsupported;
  if (is_active(stream)) return cudaErrorIllegalState;
  Captures& captures = the<Captures>();
  captures.all.push_back({++the<Graphs>().last_id, graph ? graph : new_graph(false), !graph, stream, mode,
                          std::this_thread::get_id()});
  captures.streams[stream] = {&captures.all.back(), std::move(after)};
  return cudaSuccess;
}

}  // namespace capture
}  // namespace

bool is_captured(cudaStream_t stream) {
  std::lock_guard lock(api_mutex);
  return capture::is_active(stream);
}
bool make_default_stream_per_thread() { return capture::is_default_per_thread = true; }

}  // namespace vfemu

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api([&] { return capture::begin(stream, nullptr, {}, mode); });
}

cudaError_t cudaStreamBeginCaptureToGraph(cudaStream_t stream, cudaGraph_t graph,
                                          const cudaGraphNode_t* after, NoEdgeData, size_t count,
                                          cudaStreamCaptureMode mode) {
  return api([&] {
    if (!are_nodes_of(graph, after, count)) return cudaErrorInvalidValue;
    return capture::begin(stream, graph, {after, after + count}, mode);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api([&] {
    if (graph) *graph = nullptr;
    if (!is_stream(stream)) return cudaErrorInvalidResourceHandle;
    capture::Position* end = capture::end_of(stream);
    if (!end) return cudaErrorIllegalState;
    capture::Capture& ending = *end->capture;
    if (ending.origin != capture::resolve(stream)) return invalidate(ending, cudaErrorStreamCaptureUnmatched);
    bool is_elsewhere =
        ending.mode != cudaStreamCaptureModeRelaxed && ending.thread != std::this_thread::get_id();
    cudaError_t error = is_elsewhere       ? cudaErrorStreamCaptureWrongThread
                        : !ending.is_valid ? cudaErrorStreamCaptureInvalidated
                        : !is_joined(*end) ? cudaErrorStreamCaptureUnjoined
                                           : cudaSuccess;
    if (!error && graph) *graph = ending.graph;
    else if (ending.owns_graph) delete_graph(ending.graph);
    finish(ending);
    return error;
  });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** after, NoEdgeData, size_t* count) {
  Asynchronous asynchronous;
  return api([&] {
    if (!is_stream(stream)) return cudaErrorInvalidResourceHandle;
    for (auto& [other, end] : the<capture::Captures>().streams)
      if (!capture::resolve(stream) && static_cast<const CUstream_st*>(other)->is_blocking)
        return cudaErrorStreamCaptureImplicit;
    capture::Position* end = capture::end_of(stream);
    if (!end || !end->capture->is_valid)
      return answer(status, end ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusNone);
    if (id) *id = end->capture->id;
    if (graph) *graph = end->capture->graph;
    if (after) *after = end->after.data();
    if (count) *count = end->after.size();
    return answer(status, cudaStreamCaptureStatusActive);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status);
}

cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* after, NoEdgeData,
                                                size_t count, unsigned flags) {
  return api([&] {
    capture::Position* end = capture::end_of(stream);
    if (!end) return cudaErrorIllegalState;
    if (!are_nodes_of(end->capture->graph, after, count)) return cudaErrorInvalidValue;
    Nodes given(after, after + count);
    if (flags == cudaStreamSetCaptureDependencies) end->after.clear();
    capture::join(end->after, given);
    return cudaSuccess;
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  if (mode) std::swap(*mode, capture::thread_mode);
  return require(mode);
}

// A graph that is being captured, and its nodes, stay until the capture ends.
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return with_graph(graph, [&] {
    if (graph->is_body) return cudaErrorInvalidValue;
    if (capture::is_captured(graph)) return cudaErrorIllegalState;
    for (const void* each : the<Graphs>().executables)
      if (auto* executable = (CUgraphExec_st*)each; executable->source == graph) executable->source = nullptr;
    delete_graph(graph);
    return cudaSuccess;
  });
}

cudaError_t cudaGraphDestroyNode(cudaGraphNode_t node) {
  return with_node(node, [&] {
    if (has_memory_nodes(node->graph) || capture::is_captured(node->graph)) return cudaErrorNotSupported;
    remove_from(node->graph->nodes, node);
    for (cudaGraphNode_t other : node->graph->nodes) remove_from(other->after, node);
    delete_node(node);
    return cudaSuccess;
  });
}
