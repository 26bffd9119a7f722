// Which memory a pointer is in, and the 32-bit addresses by which PTX names shared memory.
#pragma once
#include "../execution.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

enum class Memory { global, shared, local, constant };
Memory memory_of(const volatile void* pointer);
constexpr size_t SHARED_WINDOW_BYTES = 64 << 20;
// Where shared memory starts, and where shared address 0 is. Neither changes while a thread lives.
__attribute__((const)) char* shared_window();
__attribute__((const)) size_t shared_origin();
// For an access: a value that is no shared address stops the kernel.
char* from_shared(u64 address);
// So does a pointer to another memory than these name.
char* require_shared(char* pointer);
char* require_global(char* pointer);
void require_global_or_shared(const void* pointer);

}  // namespace vfemu::ptx
#pragma GCC visibility pop

#define VFEMU_IS_IN(name, memory)                                       \
  inline unsigned name(const void* pointer) {                           \
    return vfemu::ptx::memory_of(pointer) == vfemu::ptx::Memory::memory; \
  }
VFEMU_IS_IN(__isGlobal, global) VFEMU_IS_IN(__isLocal, local) VFEMU_IS_IN(__isConstant, constant)
VFEMU_IS_IN(__isShared, shared) VFEMU_IS_IN(__isCtaShared, shared) VFEMU_IS_IN(__isClusterShared, shared)
#undef VFEMU_IS_IN

inline size_t __cvta_generic_to_shared(const void* pointer) {
  return unsigned(size_t(pointer) - vfemu::ptx::shared_origin());
}
inline void* __cvta_shared_to_generic(size_t address) {
  return (void*)(vfemu::ptx::shared_origin() + unsigned(address));
}
inline size_t __cvta_generic_to_global(const void* pointer) { return size_t(pointer); }
inline void* __cvta_global_to_generic(size_t address) { return (void*)address; }
// Sources declare this one themselves.
extern "C" inline unsigned __nvvm_get_smem_pointer(void* pointer) {
  return __cvta_generic_to_shared(pointer);
}
