// A launch: check its configuration, spread its blocks over workers, report what they found.
namespace vfemu {
namespace {

constexpr unsigned MAX_WORKERS = 64;
// Each block of a cooperative launch takes an OS thread. This is about what a large GPU can hold.
constexpr unsigned MAX_COOPERATIVE_PROCESSORS = 132;

struct Device {
  std::map<const void*, size_t> dynamic_shared_limits;  // by kernel
  std::vector<Arena> arenas;
  std::vector<cudaStream_t> streams;
  std::vector<cudaEvent_t> events;
  size_t limits[8] = {1 << 10, MAX_OUTPUT, 8 << 20, 0, 2048, 64};  // by cudaLimit; stored but not enforced
};

__thread Configuration* pending;

bool is_stream(cudaStream_t stream) {
  auto& streams = the<Device>().streams;
  return !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread ||
         std::count(streams.begin(), streams.end(), stream);
}

int resident_blocks(uint64_t threads, size_t shared_bytes) {
  return std::min<size_t>({32, 2048 / round_up(threads, 32), (MAX_SHARED + 1024) / (shared_bytes + 1024)});
}

unsigned core_count() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? MAX_WORKERS : CPU_COUNT(&cores);
}

void check_configuration(Launch& launch, unsigned max_threads) {
  const Configuration& c = launch.configuration;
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
  else if (!is_stream(c.stream))
    launch.refuse(cudaErrorInvalidResourceHandle, "its stream does not exist");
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

void choose_order(Launch& launch) {
  const char* name = getenv("VFUNC_THREAD_ORDER");
  if (!name || !*name || !strcmp(name, "shuffled")) launch.order = Order::shuffled;
  else if (!strcmp(name, "forward")) launch.order = Order::forward;
  else if (!strcmp(name, "reverse")) launch.order = Order::reverse;
  else {  // exit rather than return an error, which the program might ignore
    fprintf(stderr, "error: VFUNC_THREAD_ORDER must be forward, reverse or shuffled, not '%s'\n", name);
    fflush(nullptr);
    _exit(2);
  }
}

void check_debugged_thread(const Launch& launch) {
  const Debugging& chosen = the<Debugging>();
  const Configuration& c = launch.configuration;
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

// Reports how the launch ended. As on a GPU, a fault is returned by later calls, not by the launch itself.
cudaError_t conclude(Launch& launch, const char* name) {
  for (auto& [block, text] : launch.output) fwrite(text.data(), 1, text.size(), stdout);
  if (!launch.output.empty()) fflush(stdout);
  if (launch.refusal) {
    const auto& asked = launch.configuration;
    report_error(name, launch.refusal, launch.refusal_reason,
                 format(R"(,"threads":%zu,"shared":%zu)", size_t(volume(asked.block)), asked.shared_bytes));
    return launch.refusal;
  }
  if (launch.findings.empty()) {
    for (const std::string& note : launch.notes) report_note(note);
    return cudaSuccess;
  }
  report_failures();  // it may be the cause
  std::stable_sort(launch.findings.begin(), launch.findings.end(),
                   [](auto& a, auto& b) { return a.rank < b.rank; });
  report_findings(name, launch.findings);
  sticky_error = launch.findings[0].error;
  report_error(name, sticky_error, "");
  return cudaSuccess;
}

}  // namespace

Configuration::Configuration(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream)
    : grid(grid),
      block(block),
      shared_bytes(shared_bytes),
      stream(stream),
      outer(std::exchange(pending, this)) {}

Configuration::~Configuration() {
  pending = outer;
  if (used || std::uncaught_exceptions()) return;
  api([] {
    report_error("a function", cudaErrorInvalidDeviceFunction, "it is not __global__");
    return cudaErrorInvalidDeviceFunction;
  });
}

void run_grid(const char* name, unsigned max_threads, void (*thread)(const void*), const void* closure,
              size_t closure_bytes) {
  void* caller = __builtin_return_address(0);
  bool has_host_pointer = std::exchange(passed_host_pointer, false);
  std::vector<Pointer> pointers = std::exchange(passed_pointers, {});
  Configuration* configuration = pending && !std::exchange(pending->used, true) ? pending : nullptr;
  Asynchronous asynchronous;
  cudaError_t result = api([&] {
    if (!configuration) {
      report_error(name, cudaErrorMissingConfiguration, "it was called without <<<grid, block>>>");
      return cudaErrorMissingConfiguration;
    }
    Launch launch(*configuration);
    launch.name = name;
    launch.kernel = _Unwind_FindEnclosingFunction(caller);
    launch.pointers = std::move(pointers);
    launch.has_one_worker = debugging();
    launch.thread = thread;
    launch.closure = closure;
    launch.closure_bytes = closure_bytes;
    if (sanitizing) find_foreign_words(launch);
    launch.has_host_pointer = has_host_pointer;
    choose_order(launch);
    check_debugged_thread(launch);
    choose_shared_limit(launch);
    check_configuration(launch, max_threads);
    if (!launch.refusal && getenv("VFUNC_TRACE_WORK"))  // grading asks which kernels ran
      trace(format(R"({"type":"kernel","name":%s,"threads":%.0f})", json(name).c_str(),
                   double(volume(configuration->grid)) * volume(configuration->block)));
    if (!launch.refusal && counter::begin_launch(launch)) {
      run_workers(launch);
      counter::end_launch(launch);
    }
    return conclude(launch, name);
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
  if (worker->printed.size() < MAX_OUTPUT / 16) worker->printed.push_back({order, text});
  return text.size();
}

long long clock64() {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}
