// The runtime API: streams and events.
namespace {

// A kernel's own streams and events order nothing that is not in order already, so they are all one handle.
template <class T> cudaError_t create(std::vector<T*>& all, T** handle, T value) {
  static T of_kernels;
  return api([&] {
    if (!handle) return cudaErrorInvalidValue;
    if (worker) *handle = &of_kernels;
    else all.push_back(*handle = new T(value));
    return cudaSuccess;
  });
}

template <class T> cudaError_t destroy(std::vector<T*>& all, T* handle) {
  return api([&] {
    if (worker) return cudaSuccess;
    auto found = std::find(all.begin(), all.end(), handle);
    if (found == all.end()) return cudaErrorInvalidResourceHandle;
    all.erase(found);
    capture::forget(handle);
    delete handle;
    return cudaSuccess;
  });
}

bool is_event(cudaEvent_t event) { return contains(the<Device>().events, event); }

// For what cannot be captured: a wait, a callback, or the launch of a graph.
cudaError_t outside_capture(cudaStream_t stream) {
  return api(
      [&] { return is_stream(stream) ? capture::check_wait(stream) : cudaErrorInvalidResourceHandle; });
}

Work host_work(cudaHostNodeParams call) {
  Work work = work_of(cudaGraphNodeTypeHost, [call](Step step) {
    if (!call.fn) return require(false);
    if (step == Step::run) unfinished.count = 0, call.fn(call.userData);
    return cudaSuccess;
  });
  work.node.host = call;
  return work;
}

// Nothing is left to wait for, so only a record has an effect.
Work event_work(cudaGraphNodeType type, cudaEvent_t event) {
  Work work = work_of(type, [=](Step step) {
    if (!is_event(event)) return require(false, cudaErrorInvalidResourceHandle);
    if (step == Step::check || type != cudaGraphNodeTypeEventRecord) return cudaSuccess;
    event->recorded_at = clock64();
    capture::forget(event);
    return cudaSuccess;
  });
  work.node.eventRecord.event = event;
  return work;
}

}  // namespace

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return create(the<Device>().streams, stream, {!(flags & cudaStreamNonBlocking)});
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return require(true);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(the<Device>().streams, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  cudaError_t error = outside_capture(stream);
  return error ? error : api(capture::check_unsafe_call);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return api([&] {
    if (worker) return cudaSuccess;
    if (!is_event(event)) return cudaErrorInvalidResourceHandle;
    if (flags & cudaEventWaitExternal) {
      if (!capture::is_active(stream)) return cudaErrorIllegalState;
      return enqueue(stream, event_work(cudaGraphNodeTypeWaitEvent, event));
    }
    VFEMU_ON_STREAM(capture::wait(stream, event));
  });
}
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
  cudaError_t error = outside_capture(stream);
  if (!error) callback(stream, cudaSuccess, data);
  return error;
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  return enqueue(stream, host_work({function, data}));
}
cudaError_t vfemu::check_stream(cudaStream_t stream) { return on_stream(stream); }

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return create(the<Device>().events, event, {!(flags & cudaEventDisableTiming)});
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(the<Device>().events, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaEventQuery(event); }
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api([&] { return is_event(event) ? capture::check_wait(event) : cudaErrorInvalidResourceHandle; });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, 0);
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  Asynchronous asynchronous;
  return api([&] {
    if (worker) return cudaSuccess;
    if (!is_event(event)) return cudaErrorInvalidResourceHandle;
    if (cudaError_t error = on_stream(stream)) return error;
    bool is_external = flags & cudaEventRecordExternal;
    if (is_external && !capture::is_active(stream)) return cudaErrorIllegalState;
    if (!is_external && capture::is_active(stream)) return capture::mark(event, stream), cudaSuccess;
    return enqueue(stream, event_work(cudaGraphNodeTypeEventRecord, event));
  });
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api([&] {
    for (cudaEvent_t event : {start, end}) {
      if (cudaError_t error = cudaEventQuery(event)) return error;
      if (!event->timed || !event->recorded_at) return cudaErrorInvalidResourceHandle;
    }
    static bool is_noted;
    if (!std::exchange(is_noted, true))
      report_note(
          "it reads the time between events: under emulation that is this CPU's time, and says nothing "
          "about a GPU");
    return answer(milliseconds, (end->recorded_at - start->recorded_at) / 1e6f);
  });
}
