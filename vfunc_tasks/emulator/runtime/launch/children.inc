// Work that a kernel starts. It runs once that kernel's whole grid has ended, one schedule a GPU may take.
namespace vfemu {
namespace {
namespace children {

struct Child {
  Work work;  // with no action, this marks that a kernel and all that it started, but its tails, have ended
  bool is_tail;
  size_t pending = 0;  // for a mark: what `Family::pending` is then
};

struct Family {
  std::vector<Child> started;  // by the running kernel
  size_t pending = 0;  // the most that can be incomplete on a GPU, which may run them all side by side
  bool is_running = false;
};

bool is_allocated(const void* pointer) { return the<Heap>().find(pointer); }

cudaError_t add(cudaStream_t stream, Work work) {
  const cudaGraphNodeParams& node = work.node;
  const cudaMemcpy3DParms& copy = node.memcpy.copyParams;
  if (node.type == cudaGraphNodeTypeKernel) {
    if (cudaError_t error = work.action(Step::check)) return error;
  } else if (node.type == cudaGraphNodeTypeMemset) {
    return needs_gpu("cudaMemsetAsync in a kernel");  // an H200 wrote zeros where it was asked for ones
  } else if (!is_allocated(copy.dstPtr.ptr) || !is_allocated(copy.srcPtr.ptr)) {
    return needs_gpu("a kernel's copy of memory that the host did not allocate");
  }
  Family& family = the<Family>();
  size_t limit = the<Device>().limits[cudaLimitDevRuntimePendingLaunchCount];
  std::unique_lock lock(worker->launch.mutex);
  if (family.pending < limit) {
    ++family.pending;
    family.started.push_back({std::move(work), stream == cudaStreamTailLaunch});
    return cudaSuccess;
  }
  lock.unlock();
  std::vector<uintptr_t> stack = own_frames();  // the place to name is the launch, not the child kernel
  size_t first = 0;
  for (size_t i = 0; i < stack.size() && !first; ++i)
    if (_Unwind_FindEnclosingFunction(reinterpret_cast<void*>(stack[i])) == work.node.kernel.func)
      first = i + 1;
  stack.erase(stack.begin(), stack.begin() + first);
  // Whether a GPU refuses such a launch depends on how many of the others have ended by then.
  std::string what = format("more than %zu launches from the device that may all be pending", limit);
  return skip((what + ", a limit that cudaDeviceSetLimit can raise").c_str(), stack);
}

// Puts what the last kernel started on the stack. `others` were pending beside that kernel when it began.
void push_started(std::vector<Child>& stack, size_t others) {
  std::vector<Child> started = std::exchange(the<Family>().started, {});
  size_t before = stack.size();
  for (size_t i = started.size(); i--;)
    if (started[i].is_tail) stack.push_back(started[i]);
  if (size_t tails = stack.size() - before)
    stack.push_back({work_of(cudaGraphNodeTypeEmpty, nullptr), false, others + tails});
  for (size_t i = started.size(); i--;)
    if (!started[i].is_tail) stack.push_back(started[i]);
}

// Depth first, since a kernel is complete only when its children are. Chains of them can be very long.
void run_all() {
  Family& family = the<Family>();
  if (family.is_running || family.started.empty()) return;
  family.is_running = true;
  std::vector<Child> stack;
  push_started(stack, 0);
  while (!stack.empty() && !sticky_error) {
    Child child = std::move(stack.back());
    stack.pop_back();
    size_t others = family.pending - 1;
    if (!child.work.action) family.pending = child.pending;
    else if (child.work.action(Step::run) && child.work.node.type != cudaGraphNodeTypeKernel)
      fail_later("a copy that a kernel started");
    push_started(stack, others);
  }
  family = {};
}

}  // namespace children
}  // namespace

cudaError_t& last_error() {
  static __thread cudaError_t on_host;
  if (!worker) return on_host;
  static thread_local std::map<uint64_t, cudaError_t> by_thread;  // a worker lasts for one launch
  return by_thread[worker->block * MAX_THREADS + worker->current->rank];
}

}  // namespace vfemu
