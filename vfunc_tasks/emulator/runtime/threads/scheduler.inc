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

// Readies the lanes in the warp's order, and calls `prepare` for each.
template <class Prepare> void wake(Worker& w, unsigned warp, unsigned lanes, Prepare prepare) {
  Fiber *fibers = &w.fibers[32 * warp], **top = w.ready.items + w.ready.count;
  const unsigned char* order = w.warps[warp].order;
  for (int i = 31; i >= 0; --i) {
    if (!(lanes >> order[i] & 1)) continue;
    Fiber& fiber = fibers[order[i]];
    prepare(fiber);
    *top++ = &fiber;
  }
  w.ready.count = top - w.ready.items;
}

void wake(Worker& w, unsigned warp, unsigned lanes) {
  wake(w, warp, lanes, [](Fiber& fiber) { fiber.state = State::runnable; });
}

template <class Prepare> void wake_all(Worker& w, Prepare prepare) {
  for (size_t i = w.warps.size(); i--;) wake(w, w.warp_order[i], w.warps[w.warp_order[i]].live, prepare);
}

void judge_writes(Worker& w) {
  if (!w.suspects.empty()) judge_suspects(w);
  if (w.last_store.size) judge_last_store(w);
}

void fiber_main();

// Goes on with the next ready thread, which may be this one, or else with the scheduler.
__attribute__((always_inline)) inline __uint128_t switch_from(Worker& w, Context& context) {
  if (w.ready.empty()) return context.switch_to(w.scheduler);
  Fiber& next = *(w.current = w.ready.pop());
  if (next.state == State::fresh) next.context.prepare(next.stack = w.free_stacks.pop(), STACK, fiber_main);
  *w.thread_index = next.index;
  return context.switch_to(next.context, bit_cast<__uint128_t>(next.received));
}

// Stops the running thread until it is ready again, and returns what it has received meanwhile.
// A thread that has `returned` or `ended` never is.
__uint128_t suspend(Worker& w, State state);

// The same for the common waits. Where it is a function's last call, the next thread resumes in its kernel.
__attribute__((always_inline)) inline __uint128_t wait(Worker& w, State state) {
  if (CAN_COUNT || w.is_watched) return suspend(w, state);
  w.current->state = state;
  return switch_from(w, w.current->context);
}

// Completes the exchange among the lanes of `mask`, if all of them that have not exited are there.
void try_exchange(Worker& w, unsigned index, unsigned mask) {
  Warp& warp = w.warps[index];
  unsigned lanes = mask & warp.live;
  if (lanes & ~warp.exchanging) return;
  Fiber* fibers = &w.fibers[32 * index];
  for (unsigned rest = warp.has_several_masks ? lanes : 0; rest; rest &= rest - 1)
    if ((fibers[__builtin_ctz(rest)].mask & warp.live) != lanes) return;
  unsigned nonzero = warp.nonzero & lanes;
  warp.exchanging &= ~lanes;
  warp.nonzero &= ~lanes;
  order_lanes(w, index, lanes);
  wake(w, index, lanes, [=](Fiber& fiber) {
    fiber.received = {lanes >> fiber.source & 1 ? fibers[fiber.source].offered : 0, lanes, nonzero};
    fiber.state = State::runnable;
  });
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

// The others may have been waiting only for the thread that has exited.
__attribute__((noinline)) void complete_without(Worker& w, unsigned warp) {
  for (unsigned rest = w.warps[warp].exchanging; rest; rest &= (rest - 1) & w.warps[warp].exchanging)
    try_exchange(w, warp, w.fibers[32 * warp + __builtin_ctz(rest)].mask);
  for (unsigned index = 0; w.has_wide_tiles && index < w.warps.size(); ++index)
    if (unsigned lanes = w.warps[index].at_tile)
      try_tile_exchange(w, index, w.fibers[32 * index + __builtin_ctz(lanes)].mask);
}

inline void retire(Worker& w, Fiber& fiber) {
  Warp& warp = w.warps[fiber.rank / 32];
  warp.live &= ~(1u << fiber.rank % 32);
  if (warp.exchanging || w.has_wide_tiles) complete_without(w, fiber.rank / 32);
  w.free_stacks.push(fiber.stack);
}

__uint128_t suspend(Worker& w, State state) {
  judge_writes(w);
  if (state != State::runnable) counter::note_wait(w);
  Fiber& fiber = *w.current;
  fiber.state = state;
  if (state >= State::returned) retire(w, fiber);
  switch_from(w, fiber.context);
  if (w.to_show) add_finding(*w.to_show), abandon();
  return bit_cast<__uint128_t>(fiber.received);
}

// A thread that ends hands its stack to a fresh one, so a kernel that never waits runs as a plain loop.
void fiber_main() {
  Worker& w = *worker;
  for (Fiber* fiber = w.current;;) {
    fiber->state = State::runnable;
    w.launch.thread(w.launch.closure);
    if (fiber->state != State::ended) fiber->state = State::returned;
    if (CAN_COUNT || w.is_watched) judge_writes(w), counter::note_wait(w);
    retire(w, *fiber);
    if (w.ready.empty() || w.ready.items[w.ready.count - 1]->state != State::fresh)
      switch_from(w, fiber->context);  // for good
    fiber = w.current = w.ready.pop();
    fiber->stack = w.free_stacks.pop();
    *w.thread_index = fiber->index;
  }
}

void run_ready(Worker& w) {
  while (!w.ready.empty() || counter::catch_up(w)) switch_from(w, w.scheduler);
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
  site.line = abs(site.line);
  Finding finding = finding_in(culprit, "barrier", cudaErrorLaunchFailure, message, 0, site);
  auto waits = [](const Fiber& fiber) {
    return fiber.state >= State::at_barrier && fiber.state < State::returned;
  };
  // A debugger needs the stack of a thread that waits there, and so does finding the user's call of a
  // library.
  if ((debugging() || Place{site.file}.is_librarys()) && worker->current->state != State::runnable) {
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

// Reports why the threads that wait are not all at one barrier, if they are not.
__attribute__((cold)) void check_barrier(Worker& w) {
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
  if (!first) return;
  // A GPU counts warps at a barrier, wherever each of them is. CUDA does not promise that, so the sanitizer
  // reports it.
  bool warps_may_differ = !sanitizing && !w.launch.configuration.cooperative;
  for (const Fiber& fiber : w.fibers) {
    if (warps_may_differ && fiber.state == State::at_barrier && fiber.rank / 32 > first->rank / 32)
      first = &fiber;
    Site site = first->site;
    if (fiber.state == State::ended && !site.others_may_end)
      barrier_finding(fiber, site, "other threads wait at this barrier, but this one skipped it");
    // A negative line marks PTX's `bar.sync`, which warps may reach at different places.
    if (fiber.state != State::at_barrier || fiber.site.line < 0 || site.line < 0) continue;
    if (fiber.site.line != site.line || (fiber.site.file != site.file && strcmp(fiber.site.file, site.file)))
      barrier_finding(fiber, site, format("other threads wait at this barrier, but this one waits at %s:%d",
                                          fiber.site.file, fiber.site.line));
  }
}

// Called when no thread can run. Either all are done, or the rest wait at one barrier, or it is a finding.
bool pass_barrier(Worker& w) {
  int live = 0;
  for (const Warp& warp : w.warps) live += warp.live == ~0u ? 32 : __builtin_popcount(warp.live);
  if (!live) return false;
  if (live != w.arriving.threads || w.is_barrier_in_doubt) check_barrier(w);
  if (!w.arriving.threads) return false;
  w.tally = std::exchange(w.arriving, {});
  w.is_barrier_in_doubt = false;
  ++w.barriers_passed;
  order_block(w);
  wake_all(w, [](Fiber& fiber) { fiber.state = State::runnable, fiber.prints = 0; });
  return true;
}

void run_block(Worker& w) {
  blockIdx = position_in(gridDim, w.block);
  uint64_t random = w.block + 1;
  arrange(w.warp_order.data(), w.warps.size(), w.launch.order, random);
  for (Warp& warp : w.warps) {
    warp.live = ~0u;
    warp.exchanging = warp.nonzero = warp.converging = warp.at_tile = 0;
    arrange(warp.order, 32, w.launch.order, random);
  }
  w.warps.back().live >>= 32 * w.warps.size() - w.fibers.size();
  for (const SharedVariable& variable : w.shared) poison(variable);
  w.barriers_passed = 0;
  w.is_barrier_in_doubt = false;
  order_new_block(w);
  wake_all(w, [](Fiber& fiber) { fiber.state = State::fresh, fiber.spins = fiber.prints = 0; });
  for (unsigned rounds = 0;;) {
    run_ready(w);
    if (w.launch.stopped) abandon();
    bool released = release_converging(w);
    if (!w.spinning.empty()) {
      Fiber** ready = w.ready.items;  // those that were released run first
      w.ready.count += w.spinning.size();
      std::copy_backward(ready, ready + w.ready.count - w.spinning.size(), ready + w.ready.count);
      std::copy(w.spinning.rbegin(), w.spinning.rend(), ready);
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
}  // namespace vfemu
