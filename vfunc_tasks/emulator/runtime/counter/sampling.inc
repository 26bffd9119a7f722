// Chooses the launches and blocks that are counted, and writes their counts to the file named by
// VFUNC_COUNTS. Work is measured in basic blocks, not in time, so that every machine counts the same blocks.
namespace vfemu {
namespace {
namespace counter {

// A process runs whole if it takes up to WHOLE_STEPS. Beyond that, a launch runs a sample of its blocks.
constexpr uint64_t WHOLE_STEPS = 50'000'000, SAMPLE_STEPS = 5'000'000, MOST_SAMPLED_BLOCKS = 512;
constexpr unsigned MOST_LATE_LAUNCHES = 64;  // that are counted beyond WHOLE_STEPS
// Once blocks are left out, another may wait for one of them, or loop on its missing results, for ever.
constexpr uint64_t PATIENCE_STEPS = 50'000'000;

struct Process {
  const bool is_measured = getenv("VFUNC_COUNTS"), is_ranged = getenv("VFUNC_COUNTS_RANGED");
  bool in_range = false, is_partial = false;  // partial once a block has been left out
  uint64_t steps = 0;
  unsigned late_launches = 0;
  std::set<std::array<uintptr_t, 8>> seen;  // kernels with their configurations
  std::map<int32_t, Place> places;          // by site
  std::map<const void*, std::string> symbols;
};

// The launch's first blocks are counted exactly, and the sampled ones stand for all the others.
struct Measured {
  bool is_counted, has_all_inputs, is_sampling = false;
  uint64_t exact_blocks = 0, exact_steps = 0, sampled_steps = 0, draws = 0, sampled_blocks = 0;
  std::set<uint64_t> drawn = {};
  Totals exact = {}, sampled = {};
  std::list<Recorder> recorders = {};
};
Measured* measured;  // during a launch

void report(const std::string& record) { trace(record, "VFUNC_COUNTS"); }

void leave_out_blocks() {
  if (!std::exchange(the<Process>().is_partial, true)) report(R"({"type":"partial"})");
}

void set_range(bool inside) { the<Process>().in_range = inside; }

// Like Nsight Compute under vfunc, this takes all launches in a range, or else the first of each kind.
bool begin_launch(Launch& launch) {
  Process& process = the<Process>();
  if (!process.is_measured) return true;
  const Dimensions& c = launch.configuration;
  decltype(process.seen)::value_type shape{uintptr_t(launch.kernel), c.grid.x, c.grid.y, c.grid.z,
                                           c.block.x, c.block.y, c.block.z, c.shared_bytes};
  bool is_counted = process.is_ranged ? process.in_range : process.seen.insert(shape).second;
  if (is_counted && process.steps > WHOLE_STEPS && ++process.late_launches > MOST_LATE_LAUNCHES) {
    if (process.late_launches == MOST_LATE_LAUNCHES + 1) report(R"({"type":"uncounted"})");
    is_counted = false;
  }
  if (!is_counted && process.steps > WHOLE_STEPS) leave_out_blocks();
  if (!is_counted && process.is_partial) return false;
  measured = new Measured{is_counted, !process.is_partial};
  launch.takes_turns = launch.has_one_worker = true;
  return true;
}

// Whether the blocks so far show that the launch can run to its end.
bool is_affordable(uint64_t blocks) {
  const Process& process = the<Process>();
  if (!measured->exact_blocks) return true;
  double rest = double(measured->exact_steps) / measured->exact_blocks * (blocks - measured->exact_blocks);
  if (measured->is_counted && measured->exact_steps + rest <= SAMPLE_STEPS) return true;
  return !process.is_partial && process.steps + rest <= WHOLE_STEPS;
}

// Steps of the golden ratio spread over the grid, however soon they stop, and match no row length.
uint64_t draw_block(uint64_t blocks) {
  uint64_t rest = blocks - measured->exact_blocks, each = measured->exact_steps / measured->exact_blocks;
  bool has_enough = measured->sampled_steps + (measured->drawn.empty() ? each / 4 : each) > SAMPLE_STEPS;
  if (!measured->is_counted || has_enough || measured->drawn.size() >= std::min(rest, MOST_SAMPLED_BLOCKS))
    return blocks;
  for (;;) {
    uint64_t block =
        measured->exact_blocks + (__uint128_t(++measured->draws * 0x9e3779b97f4a7c15) * rest >> 64);
    if (measured->drawn.insert(block).second) return block;
  }
}

uint64_t next_block(Worker& w) {
  if (!measured) return w.launch.next_block++;
  if (!recorder) {
    recorder = &measured->recorders.emplace_back();
    recorder->is_counted = measured->is_counted;
    recorder->lanes.resize(w.fibers.size());
    recorder->warps.resize(w.warps.size());
  }
  uint64_t blocks = volume(gridDim);
  bool may_sample = !w.launch.configuration.cooperative && measured->exact_blocks < blocks;
  if (may_sample && !measured->is_sampling && !is_affordable(blocks))
    measured->is_sampling = true, leave_out_blocks();
  uint64_t usual = measured->exact_blocks ? measured->exact_steps / measured->exact_blocks : PATIENCE_STEPS;
  recorder->most_steps = the<Process>().is_partial ? std::max(PATIENCE_STEPS, 8 * usual) : UINT64_MAX;
  return measured->is_sampling ? draw_block(blocks) : w.launch.next_block++;
}

void end_block(Worker& w) {
  if (!recorder) return;
  for (Compiler& warp : recorder->warps) warp.forget(recorder->totals);
  for (Lane& lane : recorder->lanes) std::fill_n(lane.objects, std::size(lane.objects), Lane::Object{});
  // Starting a thread costs about as much as a few steps, which matters if it does little else.
  uint64_t steps = std::exchange(recorder->steps, 0) + 4 * w.fibers.size();
  the<Process>().steps += steps;
  (measured->is_sampling ? measured->sampled_steps : measured->exact_steps) += steps;
  ++(measured->is_sampling ? measured->sampled_blocks : measured->exact_blocks);
  (measured->is_sampling ? measured->sampled : measured->exact).add(std::exchange(recorder->totals, {}), 1);
}

// Offsets from a multiple of 128 bytes, so that they keep their sectors and banks. Null for an idle lane.
std::string spell_lanes(const Request& request) {
  uintptr_t base = UINTPTR_MAX;
  for (unsigned rest = request.lanes; rest; rest &= rest - 1)
    base = std::min(base, request.kind == branch ? 0 : request.addresses[__builtin_ctz(rest)] / 128 * 128);
  std::string text;
  for (unsigned lane = 0; lane < 32; ++lane)
    text += (lane ? "," : "") +
            (request.lanes >> lane & 1 ? std::to_string(request.addresses[lane] - base) : "null");
  return text;
}

std::string spell_sites(const Totals& totals) {
  auto& places = the<Process>().places;
  std::vector<uintptr_t> codes;
  std::map<uint64_t, const Total*> sorted;
  for (auto& [key, total] : totals.all) {
    sorted[key] = &total;
    if (places.insert({int32_t(key >> 8), {}}).second) codes.push_back(Access::origin() + int32_t(key >> 8));
  }
  auto frames = frames_of(codes);
  for (size_t i = 0; i < codes.size(); ++i)
    for (auto frame = frames[i].rbegin(); frame != frames[i].rend(); ++frame)
      if (frame->is_users()) places[int32_t(codes[i] - Access::origin())] = *frame;
  std::string text;
  for (auto [key, t] : sorted) {
    const Place& place = places[int32_t(key >> 8)];
    text += format(R"(%s{"file":%s,"line":%d,"kind":"%s","requests":%.0f,"actual":%.0f,"ideal":%.0f,)"
                   R"("worst":{"actual":%u,"ideal":%u,"bytes":%u,"atomic":%s,"lanes":[%s]}})",
                   text.empty() ? "" : ",", json(place.file).c_str(), place.line, KIND_NAMES[key & 0xff],
                   t->requests, t->actual, t->ideal, t->worst_cost.actual, t->worst_cost.ideal,
                   t->worst.width, t->worst.is_atomic ? "true" : "false", spell_lanes(t->worst).c_str());
  }
  return text;
}

void end_launch(Launch& launch) {
  if (!measured) return;
  Measured done = std::move(*measured);
  delete std::exchange(measured, nullptr);
  // A launch that reads what left-out blocks should have written may fault through no mistake of its own.
  if (!done.has_all_inputs) launch.findings.clear();
  if (!launch.findings.empty() || launch.refusal) return report(R"({"type":"fault"})");
  if (!done.is_counted) return;
  const Dimensions& c = launch.configuration;
  uint64_t blocks = volume(c.grid), counted = done.exact_blocks + done.sampled_blocks;
  Totals totals;
  if (counted) totals.add(done.exact, done.sampled_blocks ? 1 : double(blocks) / done.exact_blocks);
  if (done.sampled_blocks) totals.add(done.sampled, double(blocks - done.exact_blocks) / done.sampled_blocks);
  std::string& symbol = the<Process>().symbols[launch.kernel];
  if (symbol.empty()) symbol = addr2line("-f", {uintptr_t(launch.kernel)});
  report(format(R"({"type":"launch","name":%s,"symbol":%s,"grid":[%s],"block":[%s],"shared_bytes":%zu,)"
                R"("blocks_counted":%zu,"has_all_inputs":%s,"sites":[%s]})",
                json(launch.name).c_str(), json(symbol.substr(0, symbol.find('\n'))).c_str(),
                spell(uint3(c.grid), ",").c_str(), spell(uint3(c.block), ",").c_str(), c.shared_bytes,
                size_t(counted), done.has_all_inputs ? "true" : "false", spell_sites(totals).c_str()));
}

}  // namespace counter
}  // namespace
}  // namespace vfemu
