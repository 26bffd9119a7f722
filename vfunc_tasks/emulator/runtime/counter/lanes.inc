// Threads run one after the other, so each records its steps, and these are then regrouped into a warp's.
// The lanes that are furthest behind in the code go next, together. That makes them meet after a branch.
namespace vfemu {
namespace {
namespace counter {

constexpr size_t STEPS_AHEAD = 512;  // a thread with this many steps recorded pauses for the rest of its warp
constexpr Kind NEW_BLOCK = Kind(branch + 1);

struct Step {
  uint64_t position;  // deeper calls first, then by instruction
  uintptr_t address;  // for a branch, the path
  Kind kind;
  unsigned char width, widest;
  Branch control;
  bool is_strong, is_atomic, collides, follows_wait;
};

struct Lane {
  std::vector<Step> steps;
  size_t taken = 0;
  bool has_waited = false;
  size_t open_switch = 0;  // one more than the index of a `switch` whose path is not yet known
  struct Object { uintptr_t start; size_t size, alignment; } objects[4] = {};  // the latest from `whole`
  unsigned objects_seen = 0;

  size_t pending() const { return steps.size() - taken; }
};

// The state of a worker in a launch that is measured.
struct Recorder {
  bool is_counted = false;  // or else only its steps are added up
  uint64_t steps = 0, most_steps = 0;  // in this block
  std::vector<Lane> lanes;
  std::vector<Compiler> warps;
  std::vector<Fiber*> paused;
  Totals totals;
  Allocation recent{0, 0, Space::freed};
};
__thread Recorder* recorder;

// `frame` is that of the hook, which is at the same depth for all the hooks of one function.
__attribute__((always_inline)) inline Step& record(Kind kind, uintptr_t code, const void* frame) {
  const Fiber& fiber = *worker->current;
  Lane& lane = recorder->lanes[fiber.rank];
  uint64_t height = (static_cast<const char*>(frame) - fiber.stack) / 16;
  uint32_t offset = code - Access::origin() + (1u << 31);
  return lane.steps.emplace_back(Step{height << 40 | uint64_t(offset) << 8 | kind << 5, 0, kind, 0, 0,
                                      Branch::choice, false, false, false,
                                      std::exchange(lane.has_waited, false)});
}

// How wide a load or store nvcc could make of an access to global memory; 0 if it is to other memory.
unsigned widest_global(uintptr_t address, size_t size) {
  if (!recorder->recent.holds(address, size)) {
    const Allocation* found = the<Heap>().find(address);
    const Variable* variable = found && found->is_mapped_here() ? nullptr : the<Variables>().find(address);
    if (variable ? variable->is_constant : !found) return 0;
    if (!variable) recorder->recent = *found;
  }
  for (auto& object : recorder->lanes[worker->current->rank].objects)
    if (address - object.start < object.size) return std::min<size_t>(object.alignment, 16);
  return size;
}

__attribute__((noinline)) void record_access(Use use, uintptr_t address, size_t size, bool adds_one,
                                             uintptr_t code, const void* frame) {
  bool shared = is_shared(*worker, address);
  if (!shared && address - reinterpret_cast<uintptr_t>(worker->arena.pages) < Arena::BYTES) return;
  unsigned widest = shared ? 16 : widest_global(address, size);  // the layout of shared memory is known
  if (!widest) return;
  Step& step = record(Kind((shared ? shared_load : global_load) + stores(use)), code, frame);
  step.position |= size;
  step.address = address, step.width = size, step.widest = widest;
  step.is_strong = use != Use::read && use != Use::write;
  step.is_atomic = use == Use::update || use == Use::exchange;
  step.collides = step.is_atomic && !adds_one;  // a warp adds up its increments first
}

void issue(Worker& w, Compiler& compiler, const Step& step, Request& request) {
  request.site = int32_t(uint32_t(step.position >> 8) - (1u << 31));
  request.kind = step.kind, request.width = step.width;
  request.is_strong = step.is_strong, request.is_atomic = step.is_atomic;
  if (step.kind != branch) return compiler.add(request, w, recorder->totals);
  recorder->totals.add(request);
  compiler.pass(request, step.control, recorder->totals);
}

// Takes a warp's steps for as long as it is certain which lanes share the next one.
void regroup(Worker& w, unsigned warp) {
  unsigned count = std::min<size_t>(32, w.fibers.size() - 32 * warp), awaited = 0;
  Lane* lanes = &recorder->lanes[32 * warp];
  // A lane that waits at a barrier cannot be awaited once another has paused, or neither would go on.
  bool is_full = std::any_of(lanes, lanes + count, [](auto& lane) { return lane.pending() >= STEPS_AHEAD; });
  const Step *next[32], *end[32];
  for (unsigned i = 0; i < count; ++i) {
    State state = w.fibers[32 * warp + i].state;
    if (state <= State::runnable || (state < State::returned && !is_full)) awaited |= 1u << i;
    next[i] = lanes[i].steps.data() + lanes[i].taken, end[i] = lanes[i].steps.data() + lanes[i].steps.size();
  }
  for (Request request{};;) {
    uint64_t lowest = UINT64_MAX;
    unsigned empty = request.lanes = 0;
    for (unsigned i = 0; i < count; ++i) {
      if (next[i] == end[i]) empty |= 1u << i;
      else if (next[i]->position == lowest) request.lanes |= 1u << i;
      else if (next[i]->position < lowest) lowest = next[i]->position, request.lanes = 1u << i;
    }
    if (!request.lanes || empty & awaited) break;
    const Step& first = *next[__builtin_ctz(request.lanes)];
    request.collides = false, request.widest = 16;
    for (unsigned rest = request.lanes; rest; rest &= rest - 1) {
      const Step& step = *next[__builtin_ctz(rest)]++;
      request.addresses[__builtin_ctz(rest)] = step.address;
      request.collides |= step.collides, request.widest = std::min(request.widest, step.widest);
    }
    if (first.follows_wait) recorder->warps[warp].forget(recorder->totals);
    if (first.kind != NEW_BLOCK) issue(w, recorder->warps[warp], first, request);
  }
  for (unsigned i = 0; i < count; ++i) {
    Lane& lane = lanes[i];
    lane.taken = next[i] - lane.steps.data(), lane.open_switch = 0;
    if (lane.taken < lane.pending()) continue;
    lane.steps.erase(lane.steps.begin(), lane.steps.begin() + std::exchange(lane.taken, 0));
  }
}

void note_wait(Worker& w) {
  if (recorder && recorder->is_counted) recorder->lanes[w.current->rank].has_waited = true;
}

bool catch_up(Worker& w) {
  if (!recorder || !recorder->is_counted) return false;
  recorder->steps += w.fibers.size();  // or a thread that spins would take very long to use up its steps
  for (unsigned warp = 0; warp < w.warps.size(); ++warp) regroup(w, warp);
  w.ready.assign(recorder->paused.rbegin(), recorder->paused.rend());
  recorder->paused.clear();
  return !w.ready.empty();
}

__attribute__((noinline)) void enter_block(uintptr_t code, const void* frame) {
  if (++recorder->steps > recorder->most_steps) abandon();
  if (!recorder->is_counted) return;
  Worker& w = *worker;
  record(NEW_BLOCK, code, frame);
  const Lane& lane = recorder->lanes[w.current->rank];
  if (lane.pending() < STEPS_AHEAD || lane.open_switch) return;
  recorder->paused.push_back(w.current);
  suspend(w, State::runnable);
}

}  // namespace counter

// These are inlined into the hooks, whose frames they record.
#define VFEMU_IN_HOOK __attribute__((always_inline)) inline

VFEMU_IN_HOOK void check(Use use, const volatile void* pointer, size_t size, uintptr_t code,
                         bool adds_one = false) {
  if (counter::recorder && counter::recorder->is_counted)
    counter::record_access(use, uintptr_t(pointer), size, adds_one, code, __builtin_frame_address(0));
}

VFEMU_IN_HOOK void check_update(const void* pointer, size_t size, bool adds_one, uintptr_t code) {
  check(Use::update, pointer, size, code, adds_one);
}

// nvcc copies a struct with no alignment of its own member by member. The members are taken to be words.
VFEMU_IN_HOOK void check_copy(void* to, const void* from, size_t size, uintptr_t code) {
  for (auto [use, start] : {std::pair(Use::read, from), {Use::write, to}}) {
    size_t bits = size | uintptr_t(start) | counter::WORD, piece = bits & -bits;
    for (size_t at = 0; start && at < size; at += piece)
      check(use, static_cast<const char*>(start) + at, piece, code);
  }
}

}  // namespace

void note_branch(Branch kind, unsigned path) {
  using namespace counter;
  if (!recorder || !recorder->is_counted) return;
  Step& step = record(counter::branch, VFEMU_CALLER, __builtin_frame_address(0));
  step.address = path, step.control = kind;
  Lane& lane = recorder->lanes[worker->current->rank];
  lane.open_switch = kind == Branch::cases ? lane.steps.size() : 0;
}

// The first label that a thread reaches after a `switch` is its path. It falls through to any others.
void note_case(unsigned path) {
  using namespace counter;
  if (!recorder || !recorder->is_counted) return;
  Lane& lane = recorder->lanes[worker->current->rank];
  if (size_t after = std::exchange(lane.open_switch, 0)) lane.steps[after - 1].address = path;
}

void note_object(const volatile void* address, size_t size, size_t alignment) {
  using namespace counter;
  if (!recorder || !recorder->is_counted) return;
  Lane& lane = recorder->lanes[worker->current->rank];
  lane.objects[lane.objects_seen++ % std::size(lane.objects)] = {uintptr_t(address), size, alignment};
}

}  // namespace vfemu

extern "C" void __sanitizer_cov_trace_pc() {
  if (vfemu::counter::recorder) vfemu::counter::enter_block(VFEMU_CALLER, __builtin_frame_address(0));
}
