// Runs the threads of one block. Each runs until it must wait, and each warp as far as it can before the
// next starts: this schedule is the most likely to expose a missing barrier.
namespace vfemu {
namespace {

constexpr unsigned SPINS_PER_YIELD = 16, PATIENCE = 4, ROUNDS_PER_TURN = 16;

template <class T> void arrange(T* items, unsigned count, Order order, uint64_t& random) {
  for (unsigned i = 0; i < count; ++i) items[i] = order == Order::reverse ? count - 1 - i : i;
  if (order != Order::shuffled) return;
  for (unsigned i = count - 1; i > 1; --i) {
    random = random * 6364136223846793005u + 1442695040888963407u;
    std::swap(items[i], items[1 + ((random >> 32) * i >> 32)]);
  }
  // Number 0 usually prepares data for the others or collects theirs. Running it midway exposes both races.
  std::swap(items[0], items[(count - 1) / 2]);
}

void wake(Worker& w, unsigned warp, unsigned lanes) {
  for (int i = 31; i >= 0; --i) {
    unsigned lane = w.warps[warp].order[i];
    if (!(lanes >> lane & 1)) continue;
    Fiber& fiber = w.fibers[32 * warp + lane];
    if (fiber.state != State::fresh) fiber.state = State::runnable;
    w.ready.push_back(&fiber);
  }
}

void wake_all(Worker& w) {
  for (size_t i = w.warps.size(); i--;) wake(w, w.warp_order[i], w.warps[w.warp_order[i]].live);
}

void judge_writes(Worker& w) {
  if (!w.suspects.empty()) judge_suspects(w);
  if (w.last_store.size) judge_last_store(w);
}

void suspend(Worker& w, State state) {
  judge_writes(w);
  if (state != State::runnable) counter::note_wait(w);
  w.current->state = state;
  w.current->context.switch_to(w.scheduler);
  if (w.to_show) add_finding(*w.to_show), abandon();
}

void fiber_main() {
  Worker& w = *worker;
  w.current->state = State::runnable;
  w.launch.thread(w.launch.closure);
  suspend(w, w.current->state == State::ended ? State::ended : State::returned);
}

// Completes the exchange among the lanes of `mask`, if all of them that have not exited are there.
void try_exchange(Worker& w, unsigned warp, unsigned mask) {
  unsigned lanes = mask & w.warps[warp].live, nonzero = 0;
  if (lanes & ~w.warps[warp].exchanging) return;
  Fiber* fibers = &w.fibers[32 * warp];
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    const Fiber& fiber = fibers[__builtin_ctz(rest)];
    if ((fiber.mask & w.warps[warp].live) != lanes) return;
    if (fiber.offered) nonzero |= rest & -rest;
  }
  for (unsigned rest = lanes; rest; rest &= rest - 1) {
    Fiber& fiber = fibers[__builtin_ctz(rest)];
    fiber.received = {lanes >> fiber.source & 1 ? fibers[fiber.source].offered : 0, lanes, nonzero};
  }
  w.warps[warp].exchanging &= ~lanes;
  order_lanes(w, warp, lanes);
  wake(w, warp, lanes);
}

// Completes the exchange in the tile of several warps that `warp` is in, if all its live threads are there.
void try_tile_exchange(Worker& w, unsigned warp, unsigned size) {
  unsigned first = warp & -(size / 32), end = std::min<size_t>(first + size / 32, w.warps.size());
  for (unsigned index = first; index < end; ++index)
    if (w.warps[index].live & ~w.warps[index].at_tile) return;
  Fiber* fibers = &w.fibers[32 * first];
  unsigned count = std::min<size_t>(size, w.fibers.size() - 32 * first);
  auto is_there = [&](unsigned rank) {
    return rank < count && w.warps[first + rank / 32].live >> rank % 32 & 1;
  };
  Tally tally{};
  for (unsigned rank = 0; rank < count; ++rank) {
    if (!is_there(rank)) continue;
    if (fibers[rank].mask != size) return;
    tally.yes += fibers[rank].offered != 0, tally.threads += 1;
  }
  for (unsigned rank = 0; rank < count; ++rank) {
    if (!is_there(rank)) continue;
    unsigned source = fibers[rank].source;
    fibers[rank].received.value = is_there(source) ? fibers[source].offered : POISON;
    fibers[rank].tile_tally = tally;
  }
  order_warps(w, first, end);
  for (size_t i = w.warps.size(); i--;)
    if (unsigned index = w.warp_order[i]; index >= first && index < end)
      wake(w, index, std::exchange(w.warps[index].at_tile, 0));
}

void retire(Worker& w, Fiber& fiber) {
  w.free_stacks.push_back(fiber.stack);
  unsigned warp = fiber.rank / 32;
  w.warps[warp].live &= ~(1u << fiber.rank % 32);
  for (unsigned rest = w.warps[warp].exchanging; rest; rest &= (rest - 1) & w.warps[warp].exchanging)
    try_exchange(w, warp, w.fibers[32 * warp + __builtin_ctz(rest)].mask);
  for (unsigned index = 0; w.has_wide_tiles && index < w.warps.size(); ++index)
    if (unsigned lanes = w.warps[index].at_tile)
      try_tile_exchange(w, index, w.fibers[32 * index + __builtin_ctz(lanes)].mask);
}

void run_ready(Worker& w) {
  while (!w.ready.empty() || counter::catch_up(w)) {
    Fiber& fiber = *(w.current = w.ready.back());
    w.ready.pop_back();
    if (fiber.state == State::fresh) {
      fiber.stack = w.free_stacks.back();
      w.free_stacks.pop_back();
      fiber.context.prepare(fiber.stack, STACK, fiber_main);
    }
    threadIdx = fiber.index;
    w.scheduler.switch_to(fiber.context);
    if (fiber.state >= State::returned) retire(w, fiber);
  }
}

void release_lowest(Worker& w, unsigned warp) {
  Fiber* fibers = &w.fibers[32 * warp];
  int lowest = INT32_MAX;
  unsigned lanes = 0;
  for (unsigned rest = w.warps[warp].converging; rest; rest &= rest - 1) {
    int position = fibers[__builtin_ctz(rest)].position;
    if (position < lowest) lowest = position, lanes = 0;
    if (position == lowest) lanes |= rest & -rest;
  }
  for (unsigned rest = lanes; rest; rest &= rest - 1) fibers[__builtin_ctz(rest)].received.lanes = lanes;
  w.warps[warp].converging &= ~lanes;
  order_lanes(w, warp, lanes);
  wake(w, warp, lanes);
}

// A spinning lane may be on its way to join the converging ones, or may be waiting for one of them.
// So the converging lanes wait for PATIENCE rounds, and are then all released.
bool release_converging(Worker& w) {
  unsigned spinning_warps = 0;
  for (const Fiber* fiber : w.spinning) spinning_warps |= 1u << fiber->rank / 32;
  for (unsigned index : w.warp_order) {
    Warp& warp = w.warps[index];
    if (!warp.converging) continue;
    if (!(spinning_warps >> index & 1)) release_lowest(w, index);
    else if (++warp.rounds_waited >= PATIENCE)
      while (warp.converging) release_lowest(w, index);
    if (!warp.converging) warp.rounds_waited = 0;
    if (!spinning_warps) break;  // one warp at a time, unless another may be waiting for it
  }
  return !w.ready.empty();
}

[[noreturn]] void barrier_finding(const Fiber& culprit, Site site, const std::string& message) {
  Finding finding = finding_in(culprit, "barrier", cudaErrorLaunchFailure, message, 0, site);
  auto waits = [](const Fiber& fiber) {
    return fiber.state >= State::at_barrier && fiber.state < State::returned;
  };
  // A debugger needs the stack of a thread that waits there.
  if (debugging() && worker->current->state != State::runnable) {
    Worker& w = *worker;
    w.current =
        waits(culprit) ? &w.fibers[culprit.rank] : &*std::find_if(w.fibers.begin(), w.fibers.end(), waits);
    w.to_show = &finding;
    threadIdx = w.current->index;
    w.scheduler.switch_to(w.current->context);
  }
  add_finding(finding);
  abandon();
}

// Called when no thread can run. Either all are done, or the rest wait at one barrier, or it is a finding.
bool pass_barrier(Worker& w) {
  const Fiber* first = nullptr;
  for (const Fiber& fiber : w.fibers) {
    if (fiber.state == State::at_barrier && !first) first = &fiber;
    if (fiber.state == State::at_tile)
      barrier_finding(fiber, fiber.site,
                      format("this waits for all %u threads of its tile, but some never come", fiber.mask));
    if (fiber.state != State::at_exchange) continue;
    const Warp& warp = w.warps[fiber.rank / 32];
    unsigned absent = fiber.mask & warp.live & ~warp.exchanging;
    barrier_finding(fiber, fiber.site,
                    absent
                        ? format("this warp operation waits for lanes 0x%08x, which never reach it", absent)
                        : format("the lanes in mask 0x%08x do not all use that mask here", fiber.mask));
  }
  if (!first) return false;
  Site site = first->site;
  for (const Fiber& fiber : w.fibers) {
    if (fiber.state == State::ended)
      barrier_finding(fiber, site, "other threads wait at this barrier, but this one skipped it");
    if (fiber.state != State::at_barrier) continue;
    if (fiber.site.line != site.line || (fiber.site.file != site.file && strcmp(fiber.site.file, site.file)))
      barrier_finding(fiber, site, format("other threads wait at this barrier, but this one waits at %s:%d",
                                          fiber.site.file, fiber.site.line));
  }
  w.tally = std::exchange(w.arriving, {});
  ++w.barriers_passed;
  order_block(w);
  for (Fiber& fiber : w.fibers) fiber.prints = 0;
  wake_all(w);
  return true;
}

void run_block(Worker& w) {
  blockIdx = position_in(gridDim, w.block);
  uint64_t random = w.block + 1;
  arrange(w.warp_order.data(), w.warps.size(), w.launch.order, random);
  for (Warp& warp : w.warps) {
    warp.live = warp.exchanging = warp.converging = warp.at_tile = 0;
    arrange(warp.order, 32, w.launch.order, random);
  }
  for (Fiber& fiber : w.fibers) {
    fiber.state = State::fresh;
    fiber.spins = fiber.prints = 0;
    w.warps[fiber.rank / 32].live |= 1u << fiber.rank % 32;
  }
  for (const SharedVariable& variable : w.shared) poison(variable);
  w.barriers_passed = 0;
  order_new_block(w);
  wake_all(w);
  for (unsigned rounds = 0;;) {
    run_ready(w);
    if (w.launch.stopped) abandon();
    bool released = release_converging(w);
    if (!w.spinning.empty()) {
      w.ready.insert(w.ready.begin(), w.spinning.rbegin(), w.spinning.rend());
      w.spinning.clear();
      // They may be waiting for another block.
      if (w.launch.takes_turns && w.launch.workers > 1 && ++rounds % ROUNDS_PER_TURN == 0) {
        end_turn(w);
        usleep(20);  // a mutex is not fair
        take_turn(w);
      } else if (!w.launch.takes_turns && w.launch.configuration.cooperative) {
        sched_yield();  // there are more workers than cores
      }
    } else if (!released && !pass_barrier(w)) {
      return check_shared_margins(w);
    }
  }
}

}  // namespace

void reached_end() {
  judge_writes(*worker);  // while a debugger can still show the kernel's variables
  worker->current->state = State::ended;
}

Tally block_barrier(int predicate, Site site) {
  Worker& w = device_only("a barrier");
  w.current->site = site;
  w.arriving.yes += predicate != 0;
  w.arriving.threads += 1;
  suspend(w, State::at_barrier);
  return w.tally;
}

void grid_barrier(Site site) {
  if (!is_cooperative())
    barrier_finding(*worker->current, site, "a grid can only synchronize under cudaLaunchCooperativeKernel");
  block_barrier(0, site);
  Worker& w = *worker;
  // The first thread to resume waits for the grid, which holds up the whole block.
  if (!std::exchange(w.tally.threads, 0)) return;
  Launch& launch = w.launch;
  std::unique_lock lock(launch.mutex);
  uint64_t passed = launch.grid_barriers_passed;
  if (++launch.blocks_waiting == volume(gridDim)) {
    launch.blocks_waiting = 0;
    ++launch.grid_barriers_passed;
    launch.synchronized = tick(launch);
    launch.grid_changed.notify_all();
  }
  end_turn(w);
  launch.grid_changed.wait(lock, [&] {
    return launch.grid_barriers_passed != passed || launch.stopped || launch.blocks_finished;
  });
  bool all_came = launch.grid_barriers_passed != passed;
  lock.unlock();
  take_turn(w);
  if (all_came) return;
  if (launch.stopped) abandon();
  barrier_finding(*w.current, site,
                  "this block waits for the grid, but another block ended without doing so");
}

Exchange exchange(unsigned mask, uint64_t value, unsigned source, Site site) {
  Worker& w = device_only("a warp operation");
  Fiber& fiber = *w.current;
  unsigned self = 1u << fiber.rank % 32;
  if (!(mask & self))
    barrier_finding(fiber, site,
                    format("lane %u is not in the mask 0x%08x it passes%s", fiber.rank % 32, mask,
                           mask ? "" : "; if that is (1u << n) - 1 with n = 32, the shift is undefined, and "
                                       "only a GPU makes it all ones: write (1ull << n) - 1"));
  fiber.site = site;
  fiber.mask = mask;
  fiber.offered = value;
  fiber.source = source % 32;
  w.warps[fiber.rank / 32].exchanging |= self;
  try_exchange(w, fiber.rank / 32, mask);
  suspend(w, State::at_exchange);
  return fiber.received;
}

TileExchange tile_exchange(unsigned tile_size, uint64_t value, unsigned source, Site site) {
  Worker& w = device_only("a tile");
  Fiber& fiber = *w.current;
  fiber.site = site;
  fiber.mask = tile_size;
  fiber.offered = value;
  fiber.source = source % tile_size;
  w.has_wide_tiles = true;
  w.warps[fiber.rank / 32].at_tile |= 1u << fiber.rank % 32;
  try_tile_exchange(w, fiber.rank / 32, tile_size);
  suspend(w, State::at_tile);
  return {fiber.received.value, fiber.tile_tally};
}

unsigned converge(int position) {
  if (!worker) return 1;
  Fiber& fiber = *worker->current;
  fiber.position = position;
  worker->warps[fiber.rank / 32].converging |= 1u << fiber.rank % 32;
  suspend(*worker, State::converging);
  return fiber.received.lanes;
}

void fence(bool whole_device) {
  if (whole_device) __atomic_thread_fence(__ATOMIC_SEQ_CST);
  if (worker) order_fence(*worker, whole_device);
  spin();
}

void spin() {
  Worker* w = worker;
  if (!w || ++w->current->spins % SPINS_PER_YIELD) return;
  w->spinning.push_back(w->current);
  suspend(*w, State::runnable);
}

}  // namespace vfemu
