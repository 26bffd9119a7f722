// The state of a launch. A worker is an OS thread that runs one block at a time; its fibers are the
// block's threads.
__thread uint3 threadIdx, blockIdx;
__thread dim3 blockDim, gridDim;

namespace vfemu {
namespace {

// The limits of compute capability 9.0.
constexpr unsigned MAX_THREADS = 1024;
constexpr dim3 MAX_BLOCK(1024, 1024, 64), MAX_GRID(0x7fffffff, 65535, 65535);
constexpr size_t DEFAULT_SHARED = 48 << 10, MAX_SHARED = 227 << 10;
// A GPU thread has up to 512 KiB. The odd remainder spreads the tops of the stacks over the cache.
constexpr size_t STACK = (576 << 10) + 448;
constexpr size_t SHARED_ARENA = 64 << 20, SIGNAL_STACK = 256 << 10;

uint64_t volume(dim3 d) { return uint64_t(d.x) * d.y * d.z; }
uint3 position_in(dim3 d, uint64_t rank) {
  return {unsigned(rank % d.x), unsigned(rank / d.x % d.y), unsigned(rank / d.x / d.y)};
}

enum class Order { forward, reverse, shuffled };

struct Launch {
  Launch(const Dimensions& configuration) : configuration(configuration) {}
  const Dimensions& configuration;
  const char* name;
  const void* kernel;
  std::vector<Pointer> pointers;
  void (*thread)(const void*);
  const void* closure;
  size_t closure_bytes;
  std::vector<uintptr_t> foreign_words;  // words of the closure that may be pointers to host memory
  Order order;
  size_t shared_limit;
  const char* foreign;  // memory that an argument points to, and that the kernel cannot reach
  size_t workers = 0;
  bool takes_turns = sanitizing, has_one_worker = false;

  std::atomic<uint64_t> next_block{0};
  std::atomic<bool> stopped{false};

  std::mutex turn;  // if the workers take turns, the running one holds it; guards the next lines
  Time now = 1, synchronized = 1;
  std::vector<Time> fenced;  // by block
  Shadow shadow;
  std::set<std::pair<uintptr_t, uintptr_t>> reported;
  std::set<int> absent_lines;  // of shuffles from lanes that do not take part
  std::vector<std::string> notes;

  std::mutex mutex;  // guards the rest
  std::vector<Finding> findings;
  cudaError_t refusal = cudaSuccess;  // why the launch is refused, which may only show once it runs
  std::string refusal_reason;
  std::map<uint64_t, std::string> output;  // by block
  size_t output_bytes = 0;
  std::condition_variable grid_changed, worker_ended;
  size_t workers_ended = 0;
  uint64_t blocks_waiting = 0, blocks_finished = 0, grid_barriers_passed = 0;

  void stop() {
    std::lock_guard lock(mutex);
    stopped = true;
    grid_changed.notify_all();
  }
  void refuse(cudaError_t error, const std::string& reason) {
    stop();
    std::lock_guard lock(mutex);
    refusal = error;
    refusal_reason = reason;
  }
};

enum class State : char { fresh, runnable, at_barrier, at_exchange, at_tile, converging, returned, ended };

struct alignas(64) Fiber {
  Context context;
  Exchange received;
  uint64_t offered;
  uint3 index;
  unsigned rank, mask, source;
  State state;
  Site site;  // of the barrier or exchange
  char* stack;
  unsigned spins, prints;
  int position;
  Configuration* configuring;  // a launch from this thread
  Tally tile_tally;
  Time acquired;  // the time of the latest atomic or volatile read that it is ordered after
};

// A stack with room for an item of each thread, so that a push is a single store.
template <class T> struct PerThread {
  T items[MAX_THREADS + 1];
  size_t count = 0;

  bool empty() const { return !count; }
  void push(T item) { items[count++] = item; }
  T pop() { return items[--count]; }
  template <class Iterator> void assign(Iterator first, Iterator end) {
    count = std::copy(first, end, items) - items;
  }
};

struct Warp {
  unsigned live, exchanging, converging, at_tile;  // sets of lanes
  unsigned nonzero;                               // those in `exchanging` that offer more than 0
  unsigned mask;                                  // of the first lane in `exchanging`
  bool has_several_masks;
  unsigned rounds_waited;
  unsigned char order[32];
  Time synchronized;                      // when all its lanes last synchronized
  std::vector<std::array<Time, 32>> met;  // when each pair of lanes did, if only some took part
  std::vector<Time> met_warp;             // when it and each other warp did, as parts of a tile
};

struct SharedVariable {
  const char* name;
  char* start;
  size_t size;
  Shape shape;
};

// A write that is unordered with an earlier access. It is a race only if it changes the value.
struct Suspect {
  uintptr_t address;
  size_t size;
  Access ours, theirs;
  char before[4];
};

// Mappings that outlast a launch, since touching fresh pages costs more than running a small kernel.
struct Arena {
  static constexpr size_t BYTES = GAP + MAX_THREADS * STACK + SHARED_ARENA + SIGNAL_STACK;
  char* pages;  // begins with a protected gap, so that a stack overflow faults
  char* stack(unsigned i) const { return pages + GAP + i * STACK; }
  char* shared() const { return stack(MAX_THREADS); }
  char* signal_stack() const { return shared() + SHARED_ARENA; }
};

struct Worker {
  Worker(Launch& launch, Arena arena) : launch(launch), arena(arena) {}
  Launch& launch;
  Arena arena;
  uint64_t block = 0;
  sigjmp_buf escape;
  Context scheduler;
  Fiber* current = nullptr;
  std::vector<Fiber> fibers;
  std::vector<Warp> warps;
  std::vector<unsigned> warp_order;
  PerThread<Fiber*> ready;  // the last runs next
  std::vector<Fiber*> spinning;
  PerThread<char*> free_stacks;
  uint3* const thread_index = &threadIdx;  // in a library, finding a thread-local variable takes a call
  const bool is_watched = sanitizing || debugging();
  Tally arriving{}, tally{};
  Site barrier_site;                 // where the first of those that are arriving waits
  bool is_barrier_in_doubt = false;  // threads wait at different places, or one has run to its end
  unsigned barriers_passed = 0;
  std::vector<SharedVariable> shared;  // the first is the dynamic one
  size_t shared_bytes = 0;
  std::map<uint64_t, std::string> printed;  // as if its threads ran in lockstep, whatever their real order
  bool found_overrun = false, has_wide_tiles = false;
  std::unique_lock<std::mutex> turn;
  uint32_t first_thread = 0;  // the rank in the grid of this block's first thread
  Time started = 0, synchronized = 0, fenced = 0;
  std::vector<Suspect> suspects;
  struct Absent { Finding finding; bool is_float; };
  std::optional<Absent> absent;  // the latest shuffle from a lane that did not take part
  struct { uintptr_t address; size_t size; uintptr_t code; } last_store{};  // since then, to global memory
  const Finding* to_show = nullptr;  // a waiting thread is resumed only to stop the debugger at this
  struct { int number; uintptr_t address, code; } signal{};
};

__thread Worker* worker;

bool is_private(uintptr_t address) { return address - uintptr_t(worker->arena.pages) < Arena::BYTES; }

Finding finding_in(const Fiber& fiber, const char* kind, cudaError_t error, std::string message,
                   uintptr_t code, Site site = {"", 0}) {
  uint64_t rank = worker->block * MAX_THREADS + fiber.rank;
  return {kind, error, std::move(message), code, site, blockIdx, fiber.index, rank};
}

__attribute__((cold)) void show_in_debugger(const Finding& f) {
  if (the<Debugging>().has_choice && !the<Debugging>().is_chosen(f.block, f.thread)) return;
  if (f.code && !the<Debugging>().codes.insert(f.code).second) return;  // finding its line is slow
  stop_at_finding(f.kind, whole_message(f, other_place_of(f)), place_of_finding(f),
                  in_thread(worker->launch.name, f.block, f.thread));
}

// Keeps one finding for each place, that of the lowest thread, so that reports do not depend on timing.
void add_finding(const Finding& finding) {
  Launch& launch = worker->launch;
  if (debugging()) show_in_debugger(finding);
  std::lock_guard lock(launch.mutex);
  int alike = 0;  // each kind has its own limit, so that one kind cannot crowd out the others
  for (Finding& known : launch.findings) {
    if (strcmp(known.kind, finding.kind)) continue;
    ++alike;
    if (known.code != finding.code || known.site.line != finding.site.line) continue;
    if (finding.rank < known.rank) known.calls = std::exchange(known, finding).calls;
    return;
  }
  if (alike >= 2 * MAX_FINDINGS) return;
  launch.findings.push_back(finding);
  launch.findings.back().calls = own_frames();
}

void add_finding(const Fiber& fiber, const char* kind, cudaError_t error, std::string message, uintptr_t code,
                 Site site = {"", 0}) {
  add_finding(finding_in(fiber, kind, error, std::move(message), code, site));
}

// Ends the launch. The fibers are simply dropped, as a GPU drops its threads.
[[noreturn]] void abandon() { siglongjmp(worker->escape, 1); }

[[noreturn]] __attribute__((cold)) void refuse_on_host(const char* what) {
  fprintf(stderr, "error: host code used %s, which only a kernel can\n", what);
  abort();
}

inline Worker& device_only(const char* what) {
  if (!worker) refuse_on_host(what);
  return *worker;
}

}  // namespace

bool is_debugged_thread() {
  if (!the<Debugging>().is_chosen(blockIdx, threadIdx)) return false;
  fprintf(stderr, "\nStopped%s:\n", in_thread(worker->launch.name, blockIdx, threadIdx).c_str());
  return true;
}

unsigned thread_rank() { return worker ? worker->current->rank : 0; }
bool in_kernel() { return worker != nullptr; }
bool is_cooperative() { return device_only("a grid group").launch.configuration.cooperative; }

}  // namespace vfemu
