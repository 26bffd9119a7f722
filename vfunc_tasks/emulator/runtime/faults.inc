// What stops a kernel: signals, traps, failed assertions and misaligned accesses.
namespace vfemu {
namespace {

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
struct sigaction host_actions[NSIG];

void on_signal(int number, siginfo_t* info, void* context) {
  if (worker) {
    worker->signal = {number, reinterpret_cast<uintptr_t>(info->si_addr), interrupted_instruction(context)};
    abandon();
  }
  sigaction(number, &host_actions[number], nullptr);  // a host thread's own fault
  raise(number);
}

// Installed only during a launch, so that the host's handlers, and other copies of this runtime, keep theirs.
struct CatchFaults {
  CatchFaults() {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (int number : SIGNALS) sigaction(number, &action, &host_actions[number]);
  }
  ~CatchFaults() {
    for (int number : SIGNALS) sigaction(number, &host_actions[number], nullptr);
  }
};

struct sigaction earlier_action;

// Reports a host access to device memory and then allows it, so that the user gets a finding, not a signal.
void on_host_fault(int number, siginfo_t* info, void* context) {
  uintptr_t address = reinterpret_cast<uintptr_t>(info->si_addr);
  const Allocation* found = info->si_code > 0 ? the<Heap>().find(address) : nullptr;
  if (found && (found->is_mapped_here() || found->is_virtual)) {
    const char* what = "memory far outside an allocation";
    if (found->space == Space::freed) what = "memory that was freed";
    if (found->space == Space::device) what = "device memory, which only kernels and cudaMemcpy may do";
    report_host_finding(format("host code touched %s", what), own_frames());
    if (found->is_near(address) && found->protect(PROT_READ | PROT_WRITE)) return;
  }
  // Pass the signal on, since each emulated library in the process installs a handler of its own.
  if (earlier_action.sa_flags & SA_SIGINFO) return earlier_action.sa_sigaction(number, info, context);
  sigaction(number, &earlier_action, nullptr);
  raise(number);
}

void watch_host_faults() {
  static bool watching;
  if (std::exchange(watching, true)) return;
  struct sigaction action = {};
  action.sa_sigaction = on_host_fault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_action);
}

std::string describe_fault(const Worker& w, uintptr_t address) {
  if (const Allocation* allocation = the<Heap>().find(address))
    return out_of_bounds(address, 1, *allocation, w.launch.pointers) + "access " +
           describe(address, *allocation);
  if (address - reinterpret_cast<uintptr_t>(w.arena.pages) < GAP) return "the thread's stack overflowed";
  if (w.launch.foreign)
    return format("illegal access; an argument of this kernel points to %s", w.launch.foreign);
  return address ? format("illegal access at address %#zx", address)
                 : "access through a null or wild pointer";
}

void report_signal(Worker& w) {
  auto [number, address, code] = w.signal;
  if (number == SIGFPE)
    add_finding(*w.current, "arithmetic", cudaErrorLaunchFailure, "integer division by zero", code);
  else if (number == SIGILL || number == SIGTRAP)
    add_finding(*w.current, "trap", cudaErrorLaunchFailure, "the kernel trapped", code);
  else
    add_finding(*w.current, "illegal-address", cudaErrorIllegalAddress, describe_fault(w, address), code);
}

}  // namespace
}  // namespace vfemu

// An address within the calling instruction.
#define VFEMU_CALLER (reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - 1)

void __trap() {
  using namespace vfemu;
  add_finding(*device_only("__trap").current, "trap", cudaErrorLaunchFailure, "the kernel trapped",
              VFEMU_CALLER);
  abandon();
}

void vfemu_assert_fail(const char* condition, const char* file, unsigned line, const char*) {
  using namespace vfemu;
  std::string message = format("assertion `%s` failed", condition);
  if (!worker) fprintf(stderr, "%s:%u: %s\n", file, line, message.c_str()), abort();
  add_finding(*worker->current, "assert", cudaErrorAssert, message, 0, {file, int(line)});
  abandon();
}

// Called by code built with -fsanitize=alignment. A misaligned access works on a CPU but faults on a GPU.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, uintptr_t address) {
  using namespace vfemu;
  if (!worker || address % 16 == 0) return;  // a GPU's accesses need no more, whatever the type asks for
  add_finding(
      *worker->current, "misaligned", cudaErrorMisalignedAddress,
      format("an address that is only aligned to %zu bytes is used for a wider type", address & -address),
      VFEMU_CALLER);
  abandon();
}
extern "C" void __ubsan_handle_alignment_assumption() {}
