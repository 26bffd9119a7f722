// Work that a kernel starts. It runs once that kernel's whole grid has ended, one schedule a GPU may take.
namespace vfemu {
namespace {
namespace children {

struct Child {
  Work work;     // with no action, this marks that a kernel is complete: all that it started has ended
  bool is_tail;  // it starts only then
};

struct Family {
  std::vector<Child> started;  // by the running kernel
  size_t incomplete = 0;
  bool is_running = false;
};

cudaError_t add(cudaStream_t stream, Work work) {
  if (work.node.type == cudaGraphNodeTypeKernel)
    if (cudaError_t error = work.action(Step::check)) return error;
  Family& family = the<Family>();
  size_t limit = the<Device>().limits[cudaLimitDevRuntimePendingLaunchCount];
  std::unique_lock lock(worker->launch.mutex);
  if (family.incomplete < limit) {
    ++family.incomplete;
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
  std::string what = format("more than %zu pending launches from the device", limit);
  return skip((what + ", a limit that cudaDeviceSetLimit can raise").c_str(), stack);
}

// A kernel may copy to a `__device__` variable, or to memory from its own `malloc`.
void run_copy(const Work& work) {
  DeviceAccess access;
  for (auto& [address, variable] : the<Variables>().all) access.open(&variable);
  bool was_open = std::exchange(the<Heap>().host_is_open, true);
  if (work.action(Step::run)) fail_later("a copy that a kernel started");
  the<Heap>().host_is_open = was_open;
}

// Depth first, since a kernel is complete only when its children are. Chains of them can be very long.
void run_all() {
  Family& family = the<Family>();
  if (family.is_running || family.started.empty()) return;
  family.is_running = true;
  std::vector<Child> stack;
  for (bool is_first = true; is_first || (!stack.empty() && !sticky_error); is_first = false) {
    if (!is_first) {
      Work work = std::move(stack.back().work);
      stack.pop_back();
      if (!work.action) {
        --family.incomplete;
        continue;
      }
      if (work.node.type == cudaGraphNodeTypeKernel) work.action(Step::run);
      else run_copy(work);
    }
    auto push = [&](bool tails) {
      for (size_t i = family.started.size(); i--;)
        if (family.started[i].is_tail == tails) stack.push_back(std::move(family.started[i]));
    };
    push(true);
    if (!is_first) stack.push_back({work_of(cudaGraphNodeTypeEmpty, nullptr), false});
    push(false);
    family.started.clear();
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
