// What each worker of a launch does: it takes blocks and runs them, until none is left or one faults.
namespace vfemu {
namespace {

constexpr size_t MAX_OUTPUT = 8 << 20;  // a GPU's printf buffer is finite too

void finish_block(Worker& w) {
  if (w.printed.empty() && !w.launch.configuration.cooperative) return;
  std::lock_guard lock(w.launch.mutex);
  for (auto& [order, text] : w.printed) {
    w.launch.output_bytes += text.size();
    if (w.launch.output_bytes <= MAX_OUTPUT) w.launch.output[w.block] += text;
  }
  w.printed.clear();
  ++w.launch.blocks_finished;
  w.launch.grid_changed.notify_all();
}

void run_blocks(Worker& w) {
  const Dimensions& c = w.launch.configuration;
  gridDim = c.grid;
  blockDim = c.block;
  w.fibers.resize(volume(c.block));
  for (unsigned rank = 0; rank < w.fibers.size(); ++rank) {
    w.fibers[rank].rank = rank;
    w.fibers[rank].index = position_in(c.block, rank);
    w.free_stacks.push(w.arena.stack(w.fibers.size() - 1 - rank));
  }
  w.current = &w.fibers[0];
  w.warps.resize((w.fibers.size() + 31) / 32);
  w.warp_order.resize(w.warps.size());
  add_shared(w, "", c.shared_bytes);
  // Blocks start in ascending order, as on a GPU, so one may wait for an earlier one.
  while ((w.block = counter::next_block(w)) < volume(c.grid)) {
    run_block(w);
    counter::end_block(w);
    finish_block(w);
    if (c.cooperative) break;
  }
}

void worker_main(Worker* w) {
  stack_t signal_stack = {w->arena.signal_stack(), 0, SIGNAL_STACK};
  sigaltstack(&signal_stack, nullptr);
  take_turn(*w);
  if (!sigsetjmp(w->escape, 1)) {
    worker = w;
    run_blocks(*w);
  } else {
    if (w->signal.number) report_signal(*w);
    w->launch.stop();
    finish_block(*w);
  }
  worker = nullptr;
  end_turn(*w);
  std::lock_guard lock(w->launch.mutex);
  ++w->launch.workers_ended;
  w->launch.worker_ended.notify_one();
}

}  // namespace
}  // namespace vfemu
