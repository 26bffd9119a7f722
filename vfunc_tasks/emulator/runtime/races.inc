// The race detector: two threads use one address, one of them with a plain write, and nothing orders them.
// It also knows when shared memory is read before anything has written it.
namespace vfemu {
namespace {

bool is_shared(const Worker& w, uintptr_t address) {
  return address - reinterpret_cast<uintptr_t>(w.arena.shared()) < SHARED_ARENA;
}

std::string describe(uintptr_t address, const Worker& w) {
  if (is_shared(w, address)) return describe(address, w, nearest_shared(w, address));
  if (const Variable* variable = the<Variables>().find(address)) return describe(address, *variable);
  return describe(address, *the<Heap>().find(address));
}

// Each place is reported once: an instruction may be wrong in a million threads, and formatting is slow.
bool is_first_report(Worker& w, uintptr_t code, uintptr_t other_code) {
  return w.launch.reported.insert({code, other_code}).second;
}

__attribute__((cold, noinline)) void report_race(Worker& w, uintptr_t address, Access ours, Access theirs) {
  if (!is_first_report(w, ours.code(), theirs.code())) return;
  static const char* const nouns[] = {"read", "write", "write", "atomic or volatile access",
                                      "asynchronous copy"};
  uint64_t block = theirs.thread / w.fibers.size();
  // A library's kernel that compacts in place overwrites what an earlier block read, once that block has
  // published a result that depends on the read. There is no fence between the two.
  auto is_librarys = [](uintptr_t code) { return is_in_library(code) && !place_of({code}).line; };
  bool follows_read = block < w.block && theirs.kind == Access::read;
  if (follows_read && is_librarys(ours.code()) && is_librarys(theirs.code())) return;
  Finding finding = finding_in(*w.current, "race", cudaErrorLaunchFailure,
                               format("this %s %s races with the %s", nouns[ours.kind],
                                      describe(address, w).c_str(), nouns[theirs.kind]), ours.code());
  finding.tool = "racecheck";
  finding.other_code = theirs.code();
  const char* advice = theirs.kind == Access::copying ? "that thread has not waited for the copy yet"
                       : block == w.block             ? "use an atomic, or a barrier between them"
                                                      : "use an atomic, or a new launch between them";
  finding.about_other =
      format(" by block (%s), thread (%s); %s", spell(position_in(gridDim, block), ", ").c_str(),
             spell(position_in(blockDim, theirs.thread % w.fibers.size()), ", ").c_str(), advice);
  add_finding(finding);
}

// NVIDIA's libraries read shared memory past the end of a partial tile, compute with it, and drop the result.
__thread bool has_undefined_values;

__attribute__((cold, noinline)) void report_unwritten(Worker& w, uintptr_t address, uintptr_t code) {
  if (!is_first_report(w, code, 0)) return;
  if (is_shared(w, address) && is_in_library(code)) return void(has_undefined_values = true);
  Finding finding =
      finding_in(*w.current, "uninitialized", cudaErrorLaunchFailure,
                 format("read %s, which %s", describe(address, w).c_str(),
                        is_shared(w, address) ? "no thread has written yet" : "nothing has written"),
                 code);
  finding.tool = "initcheck";
  add_finding(finding);
}

// A write is checked before it happens, so whether the write changed anything is only known afterwards.
// Threads that all store one value, as in `*found = 1`, do not race.
void judge_suspects(Worker& w) {
  for (const Suspect& suspect : w.suspects) {
    if (memcmp(reinterpret_cast<void*>(suspect.address), suspect.before, suspect.size)) {
      report_race(w, suspect.address, suspect.ours, suspect.theirs);
    } else {
      Shadow::Page& page = w.launch.shadow.page(suspect.address, false);
      for (size_t i = 0; i < suspect.size; ++i) page.at(suspect.address + i).write.kind = Access::repeat;
    }
  }
  w.suspects.clear();
}

// Accesses before `since` do not count: they are earlier blocks' uses of the same shared memory.
__attribute__((always_inline)) inline bool is_past(const Worker& w, const Access& earlier, Time since) {
  return earlier.time < since || comes_after(w, earlier);
}

inline void note_write(Worker& w, Cell& cell, uintptr_t address, size_t size, Access ours, Time since) {
  for (const Access& earlier : {cell.write, cell.others[0], cell.others[1]}) {
    if (is_past(w, earlier, since)) continue;
    w.suspects.push_back({address, size, ours, earlier, {}});
    memcpy(w.suspects.back().before, reinterpret_cast<void*>(address), size);
    cell.write = ours;
    return;
  }
  cell = {ours, {}};
}

inline void note_other(Worker& w, Cell& cell, uintptr_t address, Access ours, Time since) {
  if (cell.write.kind == Access::write && !is_past(w, cell.write, since))
    report_race(w, address, ours, cell.write);
  // Keep the latest access, and also the farthest thread's, which a barrier is least likely to order.
  auto& [latest, kept] = cell.others;
  auto distance = [&](const Access& other) {
    uint32_t rank = other.thread - w.first_thread;
    return rank < w.fibers.size() ? rank ^ w.current->rank : UINT32_MAX;
  };
  if (!is_past(w, latest, since) && (distance(latest) > distance(kept) || is_past(w, kept, since)))
    kept = latest;
  latest = ours;
}

// What an access does. `Access::Kind` is the coarser form in which it is recorded.
enum class Use { read, write, volatile_read, volatile_write, update, exchange };
constexpr bool stores(Use use) { return use != Use::read && use != Use::volatile_read; }

inline void note_access(Worker& w, Use use, uintptr_t address, size_t size, uintptr_t code) {
  Access::Kind kind = use == Use::read ? Access::read : use == Use::write ? Access::write : Access::strong;
  Launch& launch = w.launch;
  // Do not judge at a plain read: a copy's write and read are both checked before the copy happens.
  if ((stores(use) || kind == Access::strong) && !w.suspects.empty()) judge_suspects(w);
  if (launch.now == END_OF_TIME) return;
  if (kind == Access::strong && use != Use::volatile_write) w.current->acquired = tick(launch);
  Access ours{launch.now, w.first_thread + w.current->rank, int(code - Access::origin()), kind};
  bool shared = is_shared(w, address);
  bool unwritten = shared && (use == Use::read || use == Use::update);
  Time since = shared ? w.started : 1;
  for (uintptr_t at = address, step; at < address + size; at += step) {
    Shadow::Page& page = launch.shadow.page(at, (address | size) % 4);
    Cell& cell = page.at(at);
    step = 1 << page.shift;
    unwritten &= cell.write.time < since;
    if (cell.write.kind == Access::copying && cell.write.time >= since) report_race(w, at, ours, cell.write);
    if (use == Use::write) note_write(w, cell, at, step, ours, since);
    else note_other(w, cell, at, ours, since);
    if (stores(use) && cell.write.time < since) cell.write = ours;
  }
  // The poison must be there too, since a library function may have written without a check.
  if (unwritten && is_poison(address & -4, round_up(address % 4 + size, 4)))
    report_unwritten(w, address, code);
}

}  // namespace
}  // namespace vfemu
