// For instructions whose accesses the compiler does not see, or whose alignment it does not know.
#pragma once
#include "addresses.h"
#include "registers.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

// These name the line of their caller, so what calls them is always inlined.
[[noreturn]] void report_misaligned(const void* address, unsigned alignment);
[[noreturn]] void report_misuse(const char* message, Site site);
// For the sanitizer or the counter. `address` is null in a lane that has no part in the access.
void check_access(const void* address, unsigned size, bool stores);

VFEMU_INLINE void require_aligned(const void* address, unsigned alignment) {
  if (size_t(address) % alignment) report_misaligned(address, alignment);
}

// Without the sanitizer, this makes a wild pointer fault at the user's line.
VFEMU_INLINE void probe([[maybe_unused]] const void* address) {
#ifdef VFEMU_FOR_RUN
  (void)*(const volatile char*)address;
#endif
}

}  // namespace vfemu::ptx
#pragma GCC visibility pop
