// For the race detector: which earlier accesses the running thread is known to come after.
// In a sanitized launch workers take turns, so one clock, which ticks at each synchronization, serves all.
namespace vfemu {
namespace {

// If the clock reaches this value it stays there, and race detection stops.
constexpr Time END_OF_TIME = UINT32_MAX;
Time tick(Launch& launch) { return launch.now += launch.now != END_OF_TIME; }

void order_new_block(Worker& w) {
  if (!sanitizing) return;
  w.first_thread = w.block * w.fibers.size();
  w.started = w.synchronized = tick(w.launch);
  for (Fiber& fiber : w.fibers) fiber.acquired = 0;
}

void order_block(Worker& w) {
  if (!sanitizing) return;
  w.synchronized = tick(w.launch);
  Time acquired = 0;
  for (const Fiber& fiber : w.fibers) acquired = std::max(acquired, fiber.acquired);
  for (Fiber& fiber : w.fibers) fiber.acquired = acquired;
}

void order_lanes(Worker& w, unsigned index, unsigned lanes) {
  if (!sanitizing) return;
  Warp& warp = w.warps[index];
  Fiber* fibers = &w.fibers[32 * index];
  auto each = [lanes](auto visit) {
    for (unsigned rest = lanes; rest; rest &= rest - 1) visit(__builtin_ctz(rest));
  };
  Time now = tick(w.launch), acquired = 0;
  each([&](int lane) { acquired = std::max(acquired, fibers[lane].acquired); });
  each([&](int lane) { fibers[lane].acquired = acquired; });
  if (lanes == warp.live) {
    warp.synchronized = now;
    return;
  }
  warp.met.resize(32);
  std::array<Time, 32> joined{};
  each([&](int lane) {
    for (int other = 0; other < 32; ++other) joined[other] = std::max(joined[other], warp.met[lane][other]);
    joined[lane] = now;
  });
  each([&](int lane) { warp.met[lane] = joined; });
}

// Tiles are nested, so what one of these warps was ordered after is also before this time.
void order_warps(Worker& w, unsigned first, unsigned end) {
  if (!sanitizing) return;
  Time now = tick(w.launch), acquired = 0;
  size_t last = std::min<size_t>(32 * end, w.fibers.size());
  for (size_t rank = 32 * first; rank < last; ++rank) acquired = std::max(acquired, w.fibers[rank].acquired);
  for (size_t rank = 32 * first; rank < last; ++rank) w.fibers[rank].acquired = acquired;
  for (unsigned index = first; index < end; ++index) {
    w.warps[index].met_warp.resize(w.warps.size());
    std::fill_n(&w.warps[index].met_warp[first], end - first, now);
  }
}

// Flags and locks are modelled leniently: a fence publishes all that its block has done, and any later atomic
// or volatile read receives it, whatever its address.
void order_fence(Worker& w, bool whole_device) {
  if (!sanitizing) return;
  w.fenced = tick(w.launch);
  if (!whole_device) return;
  w.launch.fenced.resize(std::min<uint64_t>(volume(gridDim), 1 << 20));
  w.launch.fenced[w.block % w.launch.fenced.size()] = w.fenced;
}

__attribute__((always_inline)) inline bool comes_after(const Worker& w, const Access& earlier) {
  const Fiber& fiber = *w.current;
  uint32_t rank = earlier.thread - w.first_thread;
  bool in_block = rank < w.fibers.size();
  if (earlier.time < (in_block ? w.synchronized : w.launch.synchronized) || rank == fiber.rank) return true;
  if (rank / 32 == fiber.rank / 32 && in_block) {
    const Warp& warp = w.warps[rank / 32];
    if (earlier.time < warp.synchronized) return true;
    if (!warp.met.empty() && earlier.time < warp.met[fiber.rank % 32][rank % 32]) return true;
  }
  const std::vector<Time>& met_warp = w.warps[fiber.rank / 32].met_warp;
  if (in_block && !met_warp.empty() && earlier.time < met_warp[rank / 32]) return true;
  if (earlier.time >= fiber.acquired) return false;
  if (earlier.kind == Access::strong) return true;
  if (in_block) return earlier.time < w.fenced;
  const std::vector<Time>& fenced = w.launch.fenced;
  return !fenced.empty() && earlier.time < fenced[earlier.thread / w.fibers.size() % fenced.size()];
}

void take_turn(Worker& w) {
  if (w.launch.takes_turns) w.turn = std::unique_lock(w.launch.turn);
}
void end_turn(Worker& w) { w.turn = {}; }

}  // namespace
}  // namespace vfemu
