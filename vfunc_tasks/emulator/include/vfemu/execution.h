// The runtime functions that translated code calls: launches, shared memory and waiting for other threads.
#pragma once
#include <type_traits>
#include <utility>

#include "api.h"

// Constant for a kernel; the runtime sets them each time it resumes a thread.
#ifndef VFEMU_BUILTIN
#define VFEMU_BUILTIN const
#endif

#pragma GCC visibility push(hidden)
#ifndef VFEMU_HOST_ONLY  // a plain C++ source may have variables of these names
// With this model a function finds all of them by one call, even in a library.
#define VFEMU_INDEX(name) name __asm__("vfemu_" #name) __attribute__((tls_model("local-dynamic")))
extern __thread VFEMU_BUILTIN uint3 VFEMU_INDEX(threadIdx), VFEMU_INDEX(blockIdx);
extern __thread VFEMU_BUILTIN dim3 VFEMU_INDEX(blockDim), VFEMU_INDEX(gridDim);
constexpr int warpSize = 32;
#endif

// The translator puts these in place of printf, clock and assert's handler in device code.
long vfemu_clock();
int vfemu_printf(const char* format, ...) __attribute__((format(printf, 1, 2)));
[[noreturn]] void vfemu_assert_fail(const char* condition, const char* file, unsigned line, const char*);
[[noreturn]] void __trap();
// And these in place of memcpy and memset, for the sanitizer.
extern "C" void* __tsan_memcpy(void* to, const void* from, size_t size);
extern "C" void* __tsan_memset(void* to, int byte, size_t size);

namespace vfemu {

using u64 = __UINT64_TYPE__;  // nvcc does not include <stdint.h>, so a source may define its names

// Fills unwritten memory. It is a NaN in half, bfloat16, float and double, and has no byte in common with
// the all-ones NaN that a harness puts in outputs, so storing it is not mistaken for storing nothing.
constexpr u64 POISON = 0x7ffa7ffa7ffa7ffa;
constexpr size_t VARIABLE_PADDING = 1024;

// As a default argument, the caller's place in the source.
struct Site {
  const char* file;
  int line;
  // For a barrier in a kernel's last block, which a thread can miss only on its way out of the kernel.
  int others_may_end = false;  // an `int`, or a call would wait to read back the padding beside `line`
  constexpr Site(const char* file = __builtin_FILE(), int line = __builtin_LINE()) : file(file), line(line) {}
};

constexpr Site in_last_block(Site site = {}) { return site.others_may_end = true, site; }

// The type of an array, for messages: the size of an element (0 if unknown), and the inner dimensions.
struct Shape { long element, inner[2]; };
template <class Row, size_t = sizeof(Row)> constexpr Shape shape_of_rows(int) {
  if (std::rank_v<Row> > 2) return {};
  return {sizeof(std::remove_all_extents_t<Row>), {std::extent_v<Row, 0>, std::extent_v<Row, 1>}};
}
template <class Row> constexpr Shape shape_of_rows(long) { return {}; }
template <class Array> constexpr Shape shape_of() { return shape_of_rows<std::remove_extent_t<Array>>(0); }

struct Dimensions {
  dim3 grid, block;
  size_t shared_bytes;
  bool cooperative = false;
};

// The arguments between <<< and >>>. It lives until the kernel's function has been called.
struct Configuration : Dimensions {
  Configuration(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t stream = 0);
  ~Configuration();
  cudaStream_t stream;
  bool used = false;
  int* thread_limit = nullptr;  // if this is set, the kernel only stores its __launch_bounds__ there
  cudaError_t result = cudaSuccess;
  Configuration* outer;  // a launch whose arguments are still being evaluated
};

void run_grid(const char* name, unsigned max_threads, void (*thread)(const void*), const void* closure,
              size_t closure_bytes);
void reached_end();
// Skips the program, at the user's line, for what only shows as it runs. It returns only to the host code of
// a library, for which every call then fails.
cudaError_t needs_gpu(const char* what);
// Tells how to call a kernel that a graph knows only by its address. `sizes` are those of its parameters.
void note_kernel(const void* kernel, void (*call)(const void*, void**), const size_t* sizes, size_t count);
bool in_kernel();
const void* device_view(const void* pointer, const char* name, Shape shape);
bool note_managed_variables();
bool note_variable(const char* name, const volatile void* address, size_t size, Shape shape,
                   bool host_may_use, bool is_constant);
void* static_shared(const char* name, size_t bytes, Shape shape);
void* dynamic_shared(const char* name, Shape shape);

void sync_block(Site site);
struct Tally { int yes, threads; };
Tally block_barrier(int predicate, Site site);
// As `exchange`, for a tile of several warps. `source` is a rank in the tile.
struct TileExchange { u64 value; Tally tally; };
TileExchange tile_exchange(unsigned tile_size, u64 value, unsigned source, Site site);
void grid_barrier(Site site);
bool is_cooperative();

// The basis of all warp operations: each lane in `mask` offers a value and receives that of lane `source`.
struct Exchange { u64 value; unsigned lanes, nonzero; };
// As a number, since g++ makes no tail call that returns a struct: the value, then `lanes` and `nonzero`.
__uint128_t packed_exchange(unsigned mask, u64 value, unsigned source, Site site);
__attribute__((always_inline)) inline Exchange exchange(unsigned mask, u64 value, unsigned source,
                                                        Site site) {
  __uint128_t got = packed_exchange(mask, value, source, site);
  return {u64(got), unsigned(got >> 64), unsigned(got >> 96)};
}
// What a shuffle gives if lane `source` is not among the `lanes` of its exchange.
u64 from_absent_lane(unsigned source, bool is_float, Site site);
// Waits for the rest of the warp to get as far as it can, and returns the lanes that are then at `position`.
// Lower positions go first, which is how diverged lanes find each other again.
unsigned converge(int position);
// Called where a thread may be waiting for another one; now and then it lets the others run.
void spin();
void fence(bool whole_device);

// Always inlined, because the runtime identifies a kernel by the address that `run_grid` returns to.
template <class Body>
__attribute__((always_inline)) inline void launch(const char* name, unsigned max_threads, const Body& body) {
  run_grid(name, max_threads, [](const void* closure) { Body(*(const Body*)closure)(); }, &body, sizeof body);
}

template <class... Rest> constexpr unsigned first_of(unsigned first, Rest...) { return first; }
template <class T> T* seen_from_device(T* pointer, const char* name) {
  return (T*)device_view((const void*)pointer, name, shape_of_rows<T>(0));
}
template <class T> T in_lockstep(int position, T value) { return converge(position), value; }
constexpr bool on_host() { return !__builtin_is_constant_evaluated() && !in_kernel(); }

__attribute__((const)) unsigned thread_rank();  // in its block
inline unsigned lane() { return thread_rank() % 32; }

template <class To, class From> To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy((void*)&to, (const void*)&from, sizeof to);
  return to;
}

}  // namespace vfemu

long long clock64();
#pragma GCC visibility pop

inline void __syncthreads(vfemu::Site site = {}) { vfemu::sync_block(site); }
inline int __syncthreads_count(int p, vfemu::Site site = {}) { return vfemu::block_barrier(p, site).yes; }
inline int __syncthreads_or(int p, vfemu::Site site = {}) { return vfemu::block_barrier(p, site).yes != 0; }
inline int __syncthreads_and(int p, vfemu::Site site = {}) {
  vfemu::Tally tally = vfemu::block_barrier(p, site);
  return tally.yes == tally.threads;
}
inline void __threadfence_block() { vfemu::fence(false); }
inline void __threadfence() { vfemu::fence(true); }
inline void __threadfence_system() { __threadfence(); }
inline void __nanosleep(unsigned) { vfemu::spin(); }
inline void __brkpt() { __trap(); }
#ifndef __clang__
inline void __builtin_assume(bool) {}
#endif
