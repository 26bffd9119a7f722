// What the translator adds to a source that is sanitized, counted or debugged. See `instruments.py`.
#pragma once
#include "execution.h"

#pragma GCC visibility push(hidden)
namespace vfemu {

// Follows a call whose result the program drops, as in `cudaSetDevice(1), Dropped{"cudaSetDevice"};`.
struct Dropped {
  const char* call;
  Site site = {};
};
void note_dropped(cudaError_t error, const Dropped& dropped);
inline cudaError_t operator,(cudaError_t error, const Dropped& dropped) {
  if (error) note_dropped(error, dropped);
  return error;
}

// A `fixed_loop` has constant bounds, so nvcc can unroll it. An `unrolled_loop` also has `#pragma unroll`.
enum class Branch : unsigned char { choice, cases, loop, fixed_loop, unrolled_loop };
void note_branch(Branch kind, unsigned path);
void note_case(unsigned path);
void note_object(const volatile void* address, size_t size, size_t alignment);

__attribute__((always_inline)) constexpr bool branch(Branch kind, bool taken) {
  if (!__builtin_is_constant_evaluated()) note_branch(kind, taken);
  return taken;
}
__attribute__((always_inline)) constexpr void at_case(unsigned path) {
  if (!__builtin_is_constant_evaluated()) note_case(path);
}

// Wraps `points[i]` in `points[i].x`. nvcc accesses the members of an aligned type together.
template <class Object> __attribute__((always_inline)) constexpr Object&& whole(Object&& object) {
  if (!__builtin_is_constant_evaluated())
    note_object(__builtin_addressof(object), sizeof object, alignof(Object));
  return static_cast<Object&&>(object);
}

bool is_debugged_thread();
#if defined(VFEMU_FOR_DEBUG) && !defined(VFEMU_HOST_ONLY)
// The debugger learns the types of only those variables that are used.
__attribute__((used)) static unsigned use_all_indexes() {
  return threadIdx.x + blockIdx.x + blockDim.x + gridDim.x;
}
#endif

}  // namespace vfemu

// The debugger has a breakpoint here.
extern "C" void vfemu_thread_starts();
#pragma GCC visibility pop
