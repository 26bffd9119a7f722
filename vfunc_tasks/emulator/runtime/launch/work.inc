// Work on streams. It runs at once and in program order, one schedule a GPU may take, unless a capture
// takes it for a graph, or a kernel leaves it for later.
struct CUevent_st {
  bool timed;
  long long recorded_at = 0;
};
struct CUstream_st {
  bool is_blocking;  // it synchronizes with the default stream
};

namespace vfemu {
namespace {

struct Device {
  std::map<const void*, size_t> dynamic_shared_limits;  // by kernel
  std::vector<Arena> arenas;
  std::vector<cudaStream_t> streams;
  std::vector<cudaEvent_t> events;
  size_t limits[8] = {1 << 10, MAX_OUTPUT, 8 << 20, 0, 2048, 64};  // by cudaLimit; few are enforced
};

template <class All, class T> bool contains(const All& all, const T& item) {
  for (const auto& each : all)
    if (each == item) return true;
  return false;
}

bool is_stream(cudaStream_t stream) {
  return worker || !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread ||
         contains(the<Device>().streams, stream);
}

}  // namespace

// When work is kept for later, its arguments are first only checked.
enum class Step { check, run };
using Action = std::function<cudaError_t(Step)>;

struct Work {
  cudaGraphNodeParams node;  // its type, and those of its parameters that are known
  Action action;
};

namespace {

Work work_of(cudaGraphNodeType type, Action action) { return {{type}, std::move(action)}; }

// What streams need of `graphs/capture.inc`. Each error also invalidates the capture that it is about.
namespace capture {
bool is_active(cudaStream_t stream);
cudaError_t check_work(cudaStream_t stream);  // whether the stream can take work
cudaError_t check_wait(cudaStream_t stream);  // whether the host can wait for it
cudaError_t check_wait(cudaEvent_t event);
cudaError_t check_wait_for_device();
cudaError_t check_unsafe_call();  // such as cudaMalloc, which a capture would not repeat
cudaError_t add(cudaStream_t stream, Work work);
cudaError_t allocate(cudaStream_t stream, void** pointer, size_t bytes);
cudaError_t free(cudaStream_t stream, void* pointer);
void mark(cudaEvent_t event, cudaStream_t stream);  // the event stands for what the stream has so far
cudaError_t wait(cudaStream_t stream, cudaEvent_t event);
void forget(cudaStream_t stream);
void forget(cudaEvent_t event);
}  // namespace capture

// What they need of `children.inc`.
namespace children {
cudaError_t add(cudaStream_t stream, Work work);
void run_all();
}  // namespace children

// For work that was accepted earlier and cannot run, say because its memory has been freed since.
void fail_later(const char* what) {
  report_host_finding(format("%s reaches memory that is freed, or outside its allocation", what),
                      own_frames());
}

cudaError_t on_stream(cudaStream_t stream) {
  return api([&] {
    if (worker) return cudaSuccess;
    return is_stream(stream) ? capture::check_work(stream) : cudaErrorInvalidResourceHandle;
  });
}

cudaError_t enqueue(cudaStream_t stream, Work work) {
  bool is_kept = false;
  cudaError_t error = api([&] {
    if (cudaError_t error = on_stream(stream)) return error;
    if (!(is_kept = worker || capture::is_active(stream))) return cudaSuccess;
    return worker ? children::add(stream, std::move(work)) : capture::add(stream, std::move(work));
  });
  return error || is_kept ? error : work.action(Step::run);  // a host function must not hold the API's lock
}

cudaError_t skip(const char* what, const std::vector<uintptr_t>& stack) {
  std::string place = spell(place_of(stack));
  std::string message = format("needs a GPU: %s%s", what, place.empty() ? "" : (" (" + place + ")").c_str());
  if (cudaError_t none = cudaSuccess; sticky_error.compare_exchange_strong(none, cudaErrorNotSupported)) {
    fprintf(stderr, "%s\n", message.c_str());
    trace(format(R"({"type":"needs_gpu","message":%s})", json(message).c_str()));
    if (!*segment_of(Access::origin()).module) fflush(nullptr), _exit(1);
  }
  if (worker) abandon();
  return cudaErrorNotSupported;
}

}  // namespace

cudaError_t needs_gpu(const char* what) { return skip(what, own_frames()); }

}  // namespace vfemu
