// What inline PTX, tensor cores and asynchronous copies need of the runtime. See `include/vfemu/ptx/`.
#include "vfemu/ptx/addresses.h"

namespace vfemu::ptx {

Memory memory_of(const volatile void* pointer) {
  Worker& w = device_only("a test of an address's memory");
  uintptr_t address = reinterpret_cast<uintptr_t>(pointer);
  if (is_shared(w, address)) return Memory::shared;
  if (address - reinterpret_cast<uintptr_t>(w.arena.pages) < Arena::BYTES) return Memory::local;
  const Variable* variable = the<Variables>().find(address);
  return variable && variable->is_constant ? Memory::constant : Memory::global;
}

char* shared_window() { return device_only("a shared address").arena.shared(); }

}  // namespace vfemu::ptx
