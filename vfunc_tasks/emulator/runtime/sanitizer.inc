// The sanitizer's checks of each access, and of arithmetic.
namespace vfemu {
namespace {

// The access goes ahead, into padding or a fault, so that one run can show several mistakes.
template <class Describe>
__attribute__((cold, noinline)) void overrun(size_t size, bool writes, uintptr_t code, Describe where) {
  worker->found_overrun = true;
  const char* verb = writes ? "write" : "read";
  auto [verdict, place] = where();
  Finding finding =
      finding_in(*worker->current, "out-of-bounds", cudaErrorIllegalAddress,
                 format("%s%s of %zu bytes %s", verdict.c_str(), verb, size, place.c_str()), code);
  finding.topic = verb;
  add_finding(finding);
}

template <class Range> bool covers(const Range& range, uintptr_t address, size_t size) {
  uintptr_t offset = address - reinterpret_cast<uintptr_t>(range.start);
  return offset <= range.size && size <= range.size - offset;
}

// Whether the address is at, or just after, where a word of the kernel's arguments points. Pointers that
// are parameters themselves need no sanitizer: see `device_view`.
bool follows_host_pointer(const Launch& launch, uintptr_t address) {
  constexpr size_t NEAR = 4096;
  if (address - reinterpret_cast<uintptr_t>(launch.closure) < launch.closure_bytes) return false;
  return std::any_of(launch.foreign_words.begin(), launch.foreign_words.end(),
                     [=](uintptr_t word) { return address - word < NEAR; });
}

void check_host(uintptr_t address, size_t size, bool writes, bool is_plain, uintptr_t code) {
  if (!writes && size <= 8) check_host_read(address, size, code);  // larger ones only move data
  const char* verb = writes ? "wrote" : "read";
  const Variable* variable = the<Variables>().find(address);
  if (variable && !variable->host_may_use) variable->report_use(verb, code);
  if (is_plain && unfinished.holds(address) && !sticky_error)
    report_host_finding(format("host code %s what a kernel or a copy may still be writing; wait for it with "
                               "cudaDeviceSynchronize or cudaStreamSynchronize", verb), {code});
}

__attribute__((cold, noinline)) void report_host_table(Worker& w, uintptr_t code) {
  if (!is_first_report(w, code, 0)) return;
  add_finding(
      *w.current, "illegal-address", cudaErrorIllegalAddress,
      "this uses the virtual functions of an object that was made on the host, where a GPU cannot reach "
      "them; construct the object in a kernel",
      code);
}

// For an access that is within its allocation in global memory.
inline void check_contents(Worker& w, Use use, const Allocation& allocation, uintptr_t address, size_t size,
                           uintptr_t code) {
  size_t offset = address - allocation.start;
  if (allocation.written.bits && allocation.written.run(offset, size, true) < size) {
    bool uses_value = use == Use::read || use == Use::update;
    if (uses_value && allocation.written.run(offset, size, false) == size && is_poison(address, size))
      report_unwritten(w, address, code);
    if (stores(use)) allocation.written.set(offset, size);
  }
  if (stores(use) && w.absent && w.launch.order != Order::shuffled) {
    if (w.last_store.size) judge_last_store(w);
    w.last_store = {address, size, code};
  }
  if (use != Use::read || size != sizeof(uintptr_t) || the<Tables>().from_host.empty()) return;
  uintptr_t word = *reinterpret_cast<uintptr_t*>(address);
  if (the<Tables>().from_host.count(word) && !the<Tables>().from_kernels.count(word))
    report_host_table(w, code);
}

__attribute__((noinline)) void check(Use use, const volatile void* pointer, size_t size, uintptr_t code) {
  bool writes = use == Use::write || use == Use::volatile_write || use == Use::exchange;
  uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  Worker* w = worker;
  if (!w) return check_host(address, size, writes, use == Use::read || use == Use::write, code);
  if (address - reinterpret_cast<uintptr_t>(w->arena.pages) < Arena::BYTES) {
    if (!is_shared(*w, address)) return;  // a thread's stack
    const SharedVariable& shared = nearest_shared(*w, address);
    if (!covers(shared, address, size))
      return overrun(size, writes, code, [&] {
        return std::pair(out_of_bounds(address, shared), describe(address, *w, shared));
      });
  } else if (const Allocation* found = the<Heap>().find(address); found && found->space != Space::symbol) {
    if (!found->holds(address, size))
      return overrun(size, writes, code, [&] {
        return std::pair(out_of_bounds(address, size, *found, w->launch.pointers), describe(address, *found));
      });
    check_contents(*w, use, *found, address, size, code);
    if (stores(use) && found->host_may_use()) unfinished.add(found->start, address, size);
  } else if (const Variable* variable = the<Variables>().find(address, VARIABLE_PADDING)) {
    if (!covers(*variable, address, size))
      return overrun(size, writes, code, [&] {
        return std::pair(out_of_bounds(address, *variable), describe(address, *variable));
      });
    if (stores(use) && variable->host_may_use) unfinished.add(uintptr_t(variable->start), address, size);
  } else {
    if (follows_host_pointer(w->launch, address) && is_first_report(*w, code, 0))
      add_finding(*w->current, "illegal-address", cudaErrorIllegalAddress,
                  "illegal access; a member of an argument of this kernel points to host memory", code);
    return;
  }
  note_access(*w, use, address, size, code);
}

void check_update(const void* pointer, size_t size, bool, uintptr_t code) {
  check(Use::update, pointer, size, code);
}

// Either side may be null.
void check_copy(void* to, const void* from, size_t size, uintptr_t code) {
  if (size && from) check(Use::read, from, size, code);
  if (size && to) check(Use::write, to, size, code);
}

// What -fsanitize=signed-integer-overflow passes. A number is in its handle, unless it is wider than that.
struct Arithmetic {
  const char* file;
  unsigned line, column;
  const struct { uint16_t kind, sign_and_width; char name[1]; }* type;

  unsigned bits() const { return 1 << (type->sign_and_width >> 1); }
  std::string spell(uintptr_t handle) const {
    if (bits() > 64) return "a number";
    return std::to_string(int64_t(handle << (64 - bits())) >> (64 - bits()));
  }
};

// The emulator's own functions, such as atomicAdd, wrap around as a GPU's do.
__attribute__((cold)) void report_overflow(const Arithmetic& at, const uintptr_t* left, char sign,
                                           uintptr_t right, uintptr_t code) {
  // Threads may compute with undefined values, and drop them.
  if (worker && (worker->absent || has_undefined_values)) return;
  if (!worker || !Place{at.file, int(at.line)}.is_users() || !is_first_report(*worker, code, 0)) return;
  std::string sum =
      format("%s%c %s", left ? (at.spell(*left) + " ").c_str() : "", sign, at.spell(right).c_str());
  add_finding(
      *worker->current, "overflow", cudaErrorLaunchFailure,
      format("signed overflow: %s does not fit in %u bits; use a wider type, or an unsigned one to wrap "
             "around",
             sum.c_str(), at.bits()),
      code);
}

}  // namespace
}  // namespace vfemu

#define VFEMU_OVERFLOW(name, sign)                                                                       \
  extern "C" void __ubsan_handle_##name##_overflow(vfemu::Arithmetic* at, uintptr_t left, uintptr_t right) { \
    vfemu::report_overflow(*at, &left, sign, right, VFEMU_CALLER);                                       \
  }
VFEMU_OVERFLOW(add, '+') VFEMU_OVERFLOW(sub, '-') VFEMU_OVERFLOW(mul, '*')
extern "C" void __ubsan_handle_negate_overflow(vfemu::Arithmetic* at, uintptr_t value) {
  vfemu::report_overflow(*at, nullptr, '-', value, VFEMU_CALLER);
}
extern "C" void __ubsan_handle_divrem_overflow() {}  // the division then faults, which is reported
