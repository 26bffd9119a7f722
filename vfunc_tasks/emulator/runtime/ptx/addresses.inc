// Addresses in PTX, and the accesses that the compiler does not instrument.
namespace vfemu::ptx {
namespace {

[[noreturn]] __attribute__((cold)) void fault(const char* kind, cudaError_t error, const char* message,
                                              uintptr_t code) {
  add_finding(*worker->current, kind, error, message, code);
  abandon();
}

void check_alignment(const void* pointer, unsigned alignment, uintptr_t code) {
  uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (!(address & (alignment - 1))) return;
  std::string message =
      format("this needs addresses that are aligned to %u bytes, and has one aligned to %zu", alignment,
             address & -address);
  fault("misaligned", cudaErrorMisalignedAddress, message.c_str(), code);
}

// The counter takes it for volatile, because nvcc neither drops such an access nor joins it with another.
__attribute__((always_inline)) inline void check_exactly(const void* address, unsigned size, bool stores,
                                                         uintptr_t code) {
  if (CAN_COUNT) check(stores ? Use::volatile_write : Use::volatile_read, address, size, code);
  else if (sanitizing) check(stores ? Use::write : Use::read, address, size, code);
}

}  // namespace

Memory memory_of(const volatile void* pointer) {
  Worker& w = device_only("a test of an address's memory");
  uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (is_shared(w, address)) return Memory::shared;
  if (address - reinterpret_cast<uintptr_t>(w.arena.pages) < Arena::BYTES) return Memory::local;
  const Variable* variable = the<Variables>().find(address);
  return variable && variable->is_constant ? Memory::constant : Memory::global;
}

static_assert(SHARED_WINDOW_BYTES == SHARED_ARENA);
char* shared_window() { return device_only("a shared address").arena.shared(); }

// On a GPU, the low 32 bits of a pointer are its shared address, and some kernels rely on that. Here both are
// accepted, so the shared addresses move up if the two ranges would overlap.
size_t shared_origin() {
  size_t window = reinterpret_cast<size_t>(shared_window());
  return unsigned(window + SHARED_ARENA) < 2 * SHARED_ARENA ? window - 4 * SHARED_ARENA : window;
}

char* from_shared(u64 address) {
  char* window = shared_window();
  unsigned beyond = address - reinterpret_cast<size_t>(window);
  for (unsigned offset : {unsigned(beyond + shared_origin()), beyond})
    if (offset < SHARED_ARENA) return window + offset;
  fault("illegal-address", cudaErrorIllegalAddress,
        "this is not an address in shared memory; make one of a pointer with __cvta_generic_to_shared",
        VFEMU_CALLER);
}

char* require_shared(char* pointer) {
  if (is_shared(*worker, reinterpret_cast<uintptr_t>(pointer))) return pointer;
  fault("illegal-address", cudaErrorIllegalAddress, "this needs a pointer to shared memory", VFEMU_CALLER);
}

char* require_global(char* pointer) {
  if (!is_private(reinterpret_cast<uintptr_t>(pointer))) return pointer;
  fault("illegal-address", cudaErrorIllegalAddress,
        "this needs a pointer to global memory, and has one to shared memory or to a thread's own variable",
        VFEMU_CALLER);
}

void require_global_or_shared(const void* pointer) {
  uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (is_private(address) && !is_shared(*worker, address))
    fault("illegal-address", cudaErrorIllegalAddress,
          "this needs a pointer to global or shared memory, and has one to a thread's own variable",
          VFEMU_CALLER);
}

void report_misaligned(const void* address, unsigned alignment) {
  check_alignment(address, alignment, VFEMU_CALLER);
}

void check_access(const void* address, unsigned size, bool stores) {
  if (address) check_exactly(address, size, stores, VFEMU_CALLER);
}

}  // namespace vfemu::ptx
