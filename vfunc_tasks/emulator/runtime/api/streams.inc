// The runtime API: streams and events. Work runs at once and in program order, one schedule a GPU may take.
struct CUstream_st {};
struct CUevent_st {
  bool timed;
  long long recorded_at = 0;
};

namespace {

template <class T> cudaError_t create(std::vector<T*>& all, T** handle, T value) {
  return api(
      [&] { return handle ? (all.push_back(*handle = new T(value)), cudaSuccess) : cudaErrorInvalidValue; });
}

template <class T> cudaError_t destroy(std::vector<T*>& all, T* handle) {
  return api([&] {
    auto found = std::find(all.begin(), all.end(), handle);
    if (found == all.end()) return cudaErrorInvalidResourceHandle;
    all.erase(found);
    delete handle;
    return cudaSuccess;
  });
}

}  // namespace

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return create(the<Device>().streams, stream, {}); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return require(true);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(the<Device>().streams, stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return on_stream(stream); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return on_stream(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  VFEMU_ON_STREAM(cudaEventQuery(event));
}
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data, unsigned) {
  VFEMU_ON_STREAM((callback(stream, cudaSuccess, data), cudaSuccess));
}
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  VFEMU_ON_STREAM((function(data), cudaSuccess));
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, cudaEventDefault); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return create(the<Device>().events, event, {!(flags & cudaEventDisableTiming)});
}
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(the<Device>().events, event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaEventQuery(event); }
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return api([&] {
    auto& events = the<Device>().events;
    return std::count(events.begin(), events.end(), event) ? cudaSuccess : cudaErrorInvalidResourceHandle;
  });
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Asynchronous asynchronous;
  cudaError_t error = cudaStreamWaitEvent(stream, event);
  return error ? error : answer(&event->recorded_at, clock64());
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return api([&] {
    for (cudaEvent_t event : {start, end})
      if (cudaEventQuery(event) || !event->timed || !event->recorded_at)
        return cudaErrorInvalidResourceHandle;
    static bool is_noted;
    if (!std::exchange(is_noted, true))
      report_note(
          "it reads the time between events: under emulation that is this CPU's time, and says nothing "
          "about a GPU");
    return answer(milliseconds, (end->recorded_at - start->recorded_at) / 1e6f);
  });
}
