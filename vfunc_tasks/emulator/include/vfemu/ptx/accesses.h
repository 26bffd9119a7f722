// For instructions whose accesses the compiler does not see, or whose alignment it does not know.
#pragma once
#include "addresses.h"
#include "registers.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

// These name the line of their caller, so what calls them is always inlined.
// The first never returns either, but a compiler that knew would join the calls of several lines into one.
__attribute__((cold)) void report_misaligned(const void* address, unsigned alignment);
[[noreturn]] void report_misuse(const char* message, Site site);
// For the sanitizer or the counter. `address` is null in a lane that has no part in the access.
void check_access(const void* address, unsigned size, bool stores);

VFEMU_INLINE bool is_in_shared(const void* pointer) {
  return size_t(pointer) - size_t(shared_window()) < SHARED_WINDOW_BYTES;
}

VFEMU_INLINE void require_aligned(const void* address, unsigned alignment) {
  if (size_t(address) % alignment) report_misaligned(address, alignment);
}

// Makes a wild pointer fault at the user's line, with a read that the sanitizer and the counter do not see.
VFEMU_INLINE void probe([[maybe_unused]] const void* address) {
#if defined(__x86_64__)
  __asm__ volatile("cmpb $0, (%0)" ::"r"(address) : "cc");
#elif defined(__aarch64__)
  __asm__ volatile("ldrb wzr, [%0]" ::"r"(address));
#endif
}

}  // namespace vfemu::ptx
#pragma GCC visibility pop
