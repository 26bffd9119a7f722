// Barriers for part of a block: the 16 numbered ones, and `mbarrier` objects in shared memory. A thread waits
// for one by spinning.
namespace vfemu::ptx {
namespace {

// For the race detector: for each warp, the time before which its accesses are ordered by a barrier.
struct Clock {
  Time warps[32], acquired;

  void publish(Worker& w) {
    if (!sanitizing) return;
    unsigned own = w.current->rank / 32;
    const std::vector<Time>& known = w.warps[own].met_warp;
    for (size_t i = 0; i < known.size(); ++i) warps[i] = std::max(warps[i], known[i]);
    warps[own] = tick(w.launch);
    acquired = std::max(acquired, w.current->acquired);
  }
  void receive(Worker& w) const {
    if (!sanitizing) return;
    std::vector<Time>& known = w.warps[w.current->rank / 32].met_warp;
    known.resize(w.warps.size());
    for (size_t i = 0; i < known.size(); ++i) known[i] = std::max(known[i], warps[i]);
    w.current->acquired = std::max(acquired, w.current->acquired);
  }
};

struct Phases { Clock current, completed; };

struct NumberedBarrier {
  unsigned arrived, phase;
  Tally arriving, tally;
  Phases clocks;
};

struct Barriers {
  NumberedBarrier numbered[16];
  std::map<const void*, Phases> clocks;  // of the objects
  unsigned changes;
  struct Polls { unsigned count, changes; } polls[MAX_THREADS];  // each thread's, since the latest change
};

// The running block's own `State`, which starts as zeros.
template <class State> State& of_block() {
  static thread_local struct { uint64_t block; std::unique_ptr<State> state; } latest;
  uint64_t block = device_only("a barrier or an asynchronous copy").block;
  if (!latest.state || latest.block != block) latest = {block, std::make_unique<State>()};
  return *latest.state;
}

// Lets the other threads run. If they are all stuck too, a GPU would hang.
void keep_waiting(uintptr_t code) {
  constexpr unsigned STUCK = 1024;
  Worker& w = *worker;
  Barriers& all = of_block<Barriers>();
  auto& own = all.polls[w.current->rank];
  own = {own.changes == all.changes ? own.count + 1 : 1, all.changes};
  auto is_stuck = [&](const Fiber& fiber) {
    if (fiber.state > State::runnable) return fiber.state != State::converging;
    return all.polls[fiber.rank].changes == all.changes && all.polls[fiber.rank].count >= STUCK;
  };
  if (own.count % (4 * STUCK) == 0 && std::all_of(w.fibers.begin(), w.fibers.end(), is_stuck))
    fault("barrier", cudaErrorLaunchFailure,
          "this waits for ever: the barrier expects more arrivals, or more bytes, than it gets", code);
  w.current->spins = SPINS_PER_YIELD - 1;
  spin();
}

// A warp arrives as a whole, and counts as 32 threads.
Tally arrive_as_warp(unsigned number, unsigned threads, bool waits, Tally votes, uintptr_t code) {
  NumberedBarrier& barrier = of_block<Barriers>().numbered[number];
  unsigned phase = barrier.phase;
  ++of_block<Barriers>().changes;
  barrier.clocks.current.publish(*worker);
  barrier.arriving = {barrier.arriving.yes + votes.yes, barrier.arriving.threads + votes.threads};
  barrier.arrived += 32;
  auto is_complete = [&] {
    unsigned live = 0;  // warps may exit while this one waits
    for (const Warp& warp : worker->warps) live += warp.live ? 32 : 0;
    if (barrier.phase == phase && barrier.arrived >= (threads ? threads : live))
      barrier = {0, phase + 1, {}, barrier.arriving, {barrier.clocks.current, barrier.clocks.current}};
    return barrier.phase != phase;
  };
  while (!is_complete() && waits) keep_waiting(code);
  if (!waits) return {};
  barrier.clocks.completed.receive(*worker);
  return barrier.tally;
}

// The 64 bits of an mbarrier. Their layout is opaque to a program.
struct Object {
  u64 expected : 20, pending : 20;
  int64_t bytes : 22;
  u64 is_invalid : 1, parity : 1;  // poison is invalid
};

Object& object_at(void* address, uintptr_t code, bool is_new = false) {
  if (!is_shared(device_only("an mbarrier"), reinterpret_cast<uintptr_t>(address)))
    fault("illegal-address", cudaErrorIllegalAddress, "an mbarrier must be in shared memory", code);
  check_alignment(address, sizeof(Object), code);
  Object& object = *static_cast<Object*>(address);
  if (!is_new && object.is_invalid)
    fault("barrier", cudaErrorLaunchFailure,
          "this uses a barrier that is not initialized; synchronize the block after its init", code);
  return object;
}

void publish_to(const Object& object) {
  if (sanitizing) of_block<Barriers>().clocks[&object].current.publish(*worker);
}

void change(Object& object, int arrivals, int bytes, uintptr_t code) {
  if (arrivals > int(object.pending))
    fault("barrier", cudaErrorLaunchFailure, "this barrier gets more arrivals than it expects", code);
  object.pending -= arrivals, object.bytes += bytes;
  Barriers& all = of_block<Barriers>();
  ++all.changes;
  if (object.pending || object.bytes) return;
  object.pending = object.expected, object.parity ^= 1;
  if (sanitizing) all.clocks[&object].completed = all.clocks[&object].current;
}

void land_copies_for(Object& object);

}  // namespace

Tally barrier(unsigned number, unsigned threads, bool waits, bool predicate, Site site) {
  if (number >= 16 || threads % 32)
    report_misuse("a barrier's number must be below 16, and its count of threads a multiple of 32", site);
  // This is `__syncthreads`, except that it may be at a different line for each warp.
  if (!number && !threads) return block_barrier(predicate, {site.file, -site.line});
  Exchange votes = exchange(~0u, predicate, 0, site);
  unsigned leader = __builtin_ctz(votes.lanes);
  Tally tally{__builtin_popcount(votes.nonzero), __builtin_popcount(votes.lanes)};
  if (worker->current->rank % 32 == leader)
    tally = arrive_as_warp(number, threads, waits, tally, VFEMU_CALLER);
  return bit_cast<Tally>(exchange(~0u, bit_cast<u64>(tally), leader, site).value);
}

void mbarrier_init(void* barrier, unsigned count) {
  Object& object = object_at(barrier, VFEMU_CALLER, true);
  check_exactly(barrier, sizeof object, true, VFEMU_CALLER);
  object = {count, count, 0, false, 0};
}

void mbarrier_invalidate(void* barrier) { object_at(barrier, VFEMU_CALLER, true).is_invalid = true; }

u64 mbarrier_arrive(void* barrier, unsigned count, bool drops) {
  Object& object = object_at(barrier, VFEMU_CALLER);
  if (sanitizing) check(Use::volatile_write, barrier, sizeof object, VFEMU_CALLER);  // it races with the init
  u64 before = bit_cast<u64>(object);
  if (drops) object.expected -= count;
  publish_to(object);
  change(object, count, 0, VFEMU_CALLER);
  return before;
}

void mbarrier_expect(void* barrier, int bytes) {
  change(object_at(barrier, VFEMU_CALLER), 0, bytes, VFEMU_CALLER);
}

bool mbarrier_test(void* barrier, unsigned parity) {
  Object& object = object_at(barrier, VFEMU_CALLER);
  if (object.parity == (parity & 1)) land_copies_for(object);
  if (object.parity == (parity & 1)) return keep_waiting(VFEMU_CALLER), false;
  if (sanitizing) of_block<Barriers>().clocks[&object].completed.receive(*worker);
  return true;
}

unsigned mbarrier_parity(u64 state) { return bit_cast<Object>(state).parity; }
unsigned mbarrier_pending(u64 state) { return bit_cast<Object>(state).pending; }

}  // namespace vfemu::ptx
