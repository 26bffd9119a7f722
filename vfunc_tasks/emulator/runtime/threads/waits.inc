// Where a thread waits for others: barriers, warp operations and polling.
namespace vfemu {
namespace {

[[noreturn]] __attribute__((cold, noinline)) void report_outside_mask(Fiber& fiber, unsigned mask,
                                                                      Site site) {
  barrier_finding(fiber, site,
                  format("lane %u is not in the mask 0x%08x it passes%s", fiber.rank % 32, mask,
                         mask ? "" : "; if that is (1u << n) - 1 with n = 32, the shift is undefined, and "
                                     "only a GPU makes it all ones: write (1ull << n) - 1"));
}

}  // namespace

void reached_end() {
  Worker& w = *worker;
  if (w.is_watched) judge_writes(w);  // while a debugger can still show the kernel's variables
  w.current->state = State::ended;
  w.is_barrier_in_doubt = true;
}

void sync_block(Site site) {
  Worker& w = device_only("a barrier");
  w.current->site = site;
  if (!w.arriving.threads++) w.barrier_site = site;
  w.is_barrier_in_doubt |= site.line != w.barrier_site.line || site.file != w.barrier_site.file;
  wait(w, State::at_barrier);
}

Tally block_barrier(int predicate, Site site) {
  Worker& w = device_only("a barrier");
  w.arriving.yes += predicate != 0;
  sync_block(site);
  return w.tally;
}

void grid_barrier(Site site) {
  if (!is_cooperative())
    barrier_finding(*worker->current, site, "a grid can only synchronize under cudaLaunchCooperativeKernel");
  sync_block(site);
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

__uint128_t packed_exchange(unsigned mask, uint64_t value, unsigned source, Site site) {
  Worker& w = device_only("a warp operation");
  Fiber& fiber = *w.current;
  unsigned self = 1u << fiber.rank % 32;
  if (!(mask & self)) report_outside_mask(fiber, mask, site);
  fiber.site = site;
  fiber.mask = mask;
  fiber.offered = value;
  fiber.source = source % 32;
  Warp& warp = w.warps[fiber.rank / 32];
  if (!warp.exchanging) warp.mask = mask, warp.has_several_masks = false;
  if (mask != warp.mask) warp.has_several_masks = true;
  warp.exchanging |= self;
  warp.nonzero |= value ? self : 0;
  if (!(mask & warp.live & ~warp.exchanging)) try_exchange(w, fiber.rank / 32, mask);
  return wait(w, State::at_exchange);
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
  return bit_cast<Exchange>(wait(*worker, State::converging)).lanes;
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
  wait(*w, State::runnable);
}

}  // namespace vfemu
