// A launch: check its configuration, spread its blocks over workers, report what they found.
namespace vfemu {
namespace {

constexpr unsigned MAX_WORKERS = 64;
// Each block of a cooperative launch takes an OS thread. This is about what a large GPU can hold.
constexpr unsigned MAX_COOPERATIVE_PROCESSORS = 132;

// A launch that has been asked for. It has its own copy of the arguments, since it may run later.
struct Grid {
  struct alignas(64) Chunk { char bytes[64]; };
  Dimensions configuration;
  const char* name;
  const void* kernel;
  unsigned max_threads;
  void (*thread)(const void*);
  std::vector<Chunk> closure;
  size_t closure_bytes;
  std::vector<Pointer> pointers;
  const char* foreign;
  bool is_child;
};

// The innermost launch whose kernel has not been called yet.
Configuration*& pending() {
  static __thread Configuration* on_host;
  return worker ? worker->current->configuring : on_host;
}

__thread Work* recorded;  // if this is set, the next launch goes there and not to a stream

int resident_blocks(uint64_t threads, size_t shared_bytes) {
  return std::min<size_t>({32, 2048 / round_up(threads, 32), (MAX_SHARED + 1024) / (shared_bytes + 1024)});
}

unsigned core_count() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? MAX_WORKERS : CPU_COUNT(&cores);
}

void check_configuration(Launch& launch, unsigned max_threads) {
  const Dimensions& c = launch.configuration;
  auto within = [](dim3 d, dim3 most) { return d.x - 1 < most.x && d.y - 1 < most.y && d.z - 1 < most.z; };
  auto show = [](const char* what, dim3 d) { return format("a %s of (%u, %u, %u) ", what, d.x, d.y, d.z); };
  if (!within(c.block, MAX_BLOCK) || volume(c.block) > MAX_THREADS)
    launch.refuse(cudaErrorInvalidConfiguration,
                  show("block", c.block) + "is not 1 to 1024 threads, with at most 64 in z");
  else if (!within(c.grid, MAX_GRID))
    launch.refuse(cudaErrorInvalidConfiguration,
                  show("grid", c.grid) + "is empty, or beyond (2147483647, 65535, 65535)");
  else if (volume(c.block) > max_threads)
    launch.refuse(cudaErrorInvalidValue,
                  show("block", c.block) + format("exceeds __launch_bounds__(%u)", max_threads));
  else if (c.cooperative &&
           volume(c.grid) > MAX_COOPERATIVE_PROCESSORS * resident_blocks(volume(c.block), c.shared_bytes))
    launch.refuse(cudaErrorCooperativeLaunchTooLarge, show("grid", c.grid) + "cannot all be resident");
}

void choose_shared_limit(Launch& launch) {
  auto& limits = the<Device>().dynamic_shared_limits;
  auto raised = limits.find(launch.kernel);
  size_t allowed = raised == limits.end() ? DEFAULT_SHARED : raised->second;
  launch.shared_limit = raised == limits.end() ? DEFAULT_SHARED : MAX_SHARED;
  if (launch.configuration.shared_bytes > allowed)
    launch.refuse(cudaErrorInvalidValue,
                  format("%zu bytes of dynamic shared memory is more than its limit of %zu, which "
                         "cudaFuncSetAttribute can raise", launch.configuration.shared_bytes, allowed));
}

Order chosen_order() {
  const char* name = getenv("VFUNC_THREAD_ORDER");
  if (!name || !*name || !strcmp(name, "shuffled")) return Order::shuffled;
  if (!strcmp(name, "forward")) return Order::forward;
  if (!strcmp(name, "reverse")) return Order::reverse;
  fprintf(stderr, "error: VFUNC_THREAD_ORDER must be forward, reverse or shuffled, not '%s'\n", name);
  fflush(nullptr);
  _exit(2);  // rather than return an error, which the program might ignore
}

void check_debugged_thread(const Launch& launch) {
  const Debugging& chosen = the<Debugging>();
  const Dimensions& c = launch.configuration;
  auto has = [](dim3 d, uint3 at) { return at.x < d.x && at.y < d.y && at.z < d.z; };
  if (chosen.has_choice && !(has(c.grid, chosen.block) && has(c.block, chosen.thread)))
    fprintf(stderr, "Kernel %s has no such thread: its grid is (%s), and its blocks are (%s).\n", launch.name,
            spell(uint3(c.grid), ",").c_str(), spell(uint3(c.block), ",").c_str());
}

void find_foreign_words(Launch& launch) {
  if (the<Heap>().host_is_open) return;
  for (size_t at = 0; at + sizeof(uintptr_t) <= launch.closure_bytes; at += sizeof(uintptr_t)) {
    uintptr_t word;
    memcpy(&word, static_cast<const char*>(launch.closure) + at, sizeof word);
    if (word >= GAP && word < HOST_POINTER_BIT && !the<Heap>().find(word) && !segment_of(word).module)
      launch.foreign_words.push_back(word);
  }
}

// Waits for the workers. Meanwhile the file that VFUNC_PROGRESS names says how far a long launch has come.
void wait_for(std::vector<std::thread>& threads, Launch& launch) {
  const char* path = getenv("VFUNC_PROGRESS");
  std::unique_lock lock(launch.mutex);
  auto is_done = [&] { return launch.workers_ended == threads.size(); };
  unsigned seconds = 0;
  while (path && !debugging() && !launch.worker_ended.wait_for(lock, std::chrono::seconds(1), is_done)) {
    size_t blocks = volume(launch.configuration.grid), started = launch.next_block;
    size_t done = std::min(blocks, started - std::min(started, threads.size()));
    if (FILE* file = fopen(path, "we")) {
      fprintf(file, "%zu %zu %u %s\n", done, blocks, ++seconds, launch.name);
      fclose(file);
    }
  }
  lock.unlock();
  for (std::thread& thread : threads) thread.join();
  if (seconds) unlink(path);
}

// Maps up to `count` arenas, and returns how many there was room for.
size_t reserve_arenas(size_t count) {
  auto& arenas = the<Device>().arenas;
  while (arenas.size() < count) {
    char* pages = map_pages(Arena::BYTES, PROT_READ | PROT_WRITE);
    if (!pages) return arenas.size();
    mprotect(pages, GAP, PROT_NONE);
    madvise(pages, Arena::BYTES, MADV_NOHUGEPAGE);  // only the top of each stack is ever touched
    arenas.push_back({pages});
  }
  return count;
}

// Workers last for one launch: nothing is left running, and each launch binds shared variables afresh.
void run_workers(Launch& launch) {
  uint64_t count = volume(launch.configuration.grid);
  uint64_t needed = launch.configuration.cooperative ? count : 1;
  unsigned most = launch.has_one_worker ? 1 : std::min(core_count(), MAX_WORKERS);
  count = reserve_arenas(std::max(needed, std::min<uint64_t>(count, most)));
  if (count < needed)
    return launch.refuse(cudaErrorLaunchOutOfResources, "there is no address space left for its stacks");
  launch.workers = count;
  DeviceAccess access;
  for (const Allocation& allocation : the<Heap>().allocations) access.open(&allocation);
  for (auto& [address, variable] : the<Variables>().all) access.open(&variable);
  CatchFaults catching;
  std::vector<std::thread> threads;
  try {
    for (size_t i = 0; i < count; ++i)
      threads.emplace_back([&launch, arena = the<Device>().arenas[i]] {
        Worker w(launch, arena);
        worker_main(&w);
      });
  } catch (const std::system_error& error) {
    launch.refuse(cudaErrorLaunchOutOfResources, format("cannot start a thread: %s", error.what()));
  }
  wait_for(threads, launch);
}

// The host does not learn that a kernel's launch was refused, so that is only a note.
cudaError_t report_refusal(const Grid& grid, cudaError_t error, const std::string& why) {
  const Dimensions& asked = grid.configuration;
  if (!grid.is_child) {
    report_error(grid.name, error, why,
                 format(R"(,"threads":%zu,"shared":%zu)", size_t(volume(asked.block)), asked.shared_bytes));
    return error;
  }
  static std::mutex mutex;
  static auto& noted = *new std::set<const void*>;
  std::lock_guard lock(mutex);
  if (noted.insert(grid.kernel).second)
    report_note(format("a launch of %s from the device failed with %s: %s", grid.name,
                       cudaGetErrorName(error), why.c_str()));
  return error;
}

// Reports how the launch ended. As on a GPU, a fault is returned by later calls, not by the launch itself.
cudaError_t conclude(Launch& launch, const Grid& grid) {
  const char* name = grid.name;
  for (auto& [block, text] : launch.output) fwrite(text.data(), 1, text.size(), stdout);
  if (!launch.output.empty()) fflush(stdout);
  if (launch.refusal) return report_refusal(grid, launch.refusal, launch.refusal_reason);
  if (launch.findings.empty()) {
    for (const std::string& note : launch.notes) report_note(note);
    return cudaSuccess;
  }
  report_failures();  // it may be the cause
  // By rank, and else in the order in which they were found. There are few, and a sort takes long to compile.
  std::vector<Finding>& all = launch.findings;
  for (size_t i = 1; i < all.size(); ++i)
    for (size_t at = i; at && all[at].rank < all[at - 1].rank; --at) std::swap(all[at], all[at - 1]);
  report_findings(name, launch.findings);
  sticky_error = launch.findings[0].error;
  report_error(name, sticky_error, "");
  return cudaSuccess;
}

cudaError_t start(const Grid& grid, Step step) {
  const Dimensions& c = grid.configuration;
  Launch launch(c);
  launch.name = grid.name;
  launch.kernel = grid.kernel;
  choose_shared_limit(launch);
  check_configuration(launch, grid.max_threads);
  if (launch.refusal || step == Step::check) return conclude(launch, grid);
  launch.pointers = grid.pointers;
  launch.has_one_worker = debugging();
  launch.thread = grid.thread;
  launch.closure = grid.closure.data();
  launch.closure_bytes = grid.closure_bytes;
  if (sanitizing && !grid.is_child) find_foreign_words(launch);
  launch.foreign = grid.foreign;
  launch.order = chosen_order();
  check_debugged_thread(launch);
  if (!grid.is_child && getenv("VFUNC_TRACE_WORK"))  // grading asks which kernels ran
    trace(format(R"({"type":"kernel","name":%s,"threads":%.0f})", json(grid.name).c_str(),
                 double(volume(c.grid)) * volume(c.block)));
  if (counter::begin_launch(launch)) {
    run_workers(launch);
    counter::end_launch(launch);
  }
  cudaError_t error = conclude(launch, grid);
  children::run_all();
  return error;
}

cudaError_t submit(std::shared_ptr<const Grid> grid, cudaStream_t stream) {
  Work work = work_of(cudaGraphNodeTypeKernel, [grid](Step step) { return start(*grid, step); });
  work.node.kernel.func = const_cast<void*>(grid->kernel);
  if (recorded) return *recorded = std::move(work), cudaSuccess;
  if (!is_stream(stream))
    return report_refusal(*grid, cudaErrorInvalidResourceHandle, "its stream does not exist");
  if (cudaError_t error = on_stream(stream))
    return report_refusal(*grid, error,
                          error == cudaErrorStreamCaptureImplicit
                              ? "it is on the default stream, while another stream is being captured"
                              : "an earlier call has invalidated the capture of its stream");
  return enqueue(stream, std::move(work));
}

}  // namespace

Configuration::Configuration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
    : Dimensions{grid, block, shared_bytes}, stream(stream), outer(std::exchange(pending(), this)) {}

Configuration::~Configuration() {
  pending() = outer;
  if (used || std::uncaught_exceptions()) return;
  api([] {
    report_error("a function", cudaErrorInvalidDeviceFunction, "it is not __global__");
    return cudaErrorInvalidDeviceFunction;
  });
}

void run_grid(const char* name, unsigned max_threads, void (*thread)(const void*), const void* closure,
              size_t closure_bytes) {
  void* caller = __builtin_return_address(0);
  const char* foreign = std::exchange(passed_foreign, nullptr);
  std::vector<Pointer> pointers = std::exchange(passed_pointers, {});
  Configuration* configuration = pending() && !std::exchange(pending()->used, true) ? pending() : nullptr;
  if (configuration && configuration->thread_limit) {
    *configuration->thread_limit = std::min(max_threads, MAX_THREADS);
    return;
  }
  Asynchronous asynchronous;
  cudaError_t result = api([&] {
    if (!configuration) {
      // On a GPU this is no launch at all, and shows only in the last error.
      const char* why = "it was called without <<<grid, block>>>";
      static const char* noted;
      if (sanitizing) report_error(name, cudaErrorMissingConfiguration, why);
      else if (std::exchange(noted, name) != name) report_note(format("%s did not run: %s", name, why));
      return cudaErrorMissingConfiguration;
    }
    std::vector<Grid::Chunk> copy(closure_bytes / sizeof(Grid::Chunk) + 1);
    memcpy(copy.data(), closure, closure_bytes);  // bit for bit, as CUDA passes arguments
    Grid grid{*configuration, name, _Unwind_FindEnclosingFunction(caller), max_threads, thread,
              std::move(copy), closure_bytes, std::move(pointers), foreign, in_kernel()};
    return submit(std::make_shared<const Grid>(std::move(grid)), configuration->stream);
  });
  if (configuration) configuration->result = result;
}

}  // namespace vfemu

int vfemu_printf(const char* pattern, ...) {
  using namespace vfemu;
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = vformat(pattern, arguments);
  va_end(arguments);
  if (!worker) return fwrite(text.data(), 1, text.size(), stdout);
  Fiber& fiber = *worker->current;
  uint64_t order = uint64_t(worker->barriers_passed) << 40 | uint64_t(fiber.prints++) << 10 | fiber.rank;
  if (worker->printed.size() < MAX_OUTPUT / 16) worker->printed[order] += text;
  return text.size();
}

long long clock64() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

// In a kernel it counts cycles, as `clock64` does, and not the microseconds of the C library's.
long vfemu_clock() { return vfemu::worker ? clock64() : clock(); }
