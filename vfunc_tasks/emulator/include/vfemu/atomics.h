// Atomic functions, and loads and stores with cache hints.
#pragma once
#include "execution.h"

namespace vfemu {

template <size_t Bytes>
using Word =
    std::conditional_t<Bytes == 2, unsigned short, std::conditional_t<Bytes == 4, unsigned, u64>>;

// A GPU's atomic is one access, so the counter must not see the read that starts it here.
#ifdef VFEMU_FOR_COUNT
template <class T>
__attribute__((noinline, no_sanitize_thread)) T peek(volatile T* address) {
  return *address;
}
#else
template <class T> __attribute__((always_inline)) inline T peek(volatile T* address) { return *address; }
#endif

template <class T, class Op> __attribute__((always_inline)) inline T update(T* address, Op op) {
  using Bits = Word<sizeof(T)>;
  Bits old = peek((volatile Bits*)address), next;
  do next = bit_cast<Bits>(T(op(bit_cast<T>(old))));
  while (!__atomic_compare_exchange_n((Bits*)address, &old, next, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  if (next == old) spin();  // an atomic that changes nothing is how a thread polls
  return bit_cast<T>(old);
}

// Unlike `update`, this ignores the old value, so the sanitizer allows it on unwritten memory.
template <class T> __attribute__((always_inline)) inline T replace(T* address, T value) {
  using Bits = Word<sizeof(T)>;
  Bits old = __atomic_exchange_n((Bits*)address, bit_cast<Bits>(value), __ATOMIC_SEQ_CST);
  if (old == bit_cast<Bits>(value)) spin();
  return bit_cast<T>(old);
}

}  // namespace vfemu

#define VFEMU_SCOPES(name, T, result, ...)                                                         \
  __attribute__((always_inline)) inline T name(T* address, __VA_ARGS__) { return result; }         \
  __attribute__((always_inline)) inline T name##_block(T* address, __VA_ARGS__) { return result; } \
  __attribute__((always_inline)) inline T name##_system(T* address, __VA_ARGS__) { return result; }
#define VFEMU_ATOMIC(name, T, result, ...) \
  VFEMU_SCOPES(name, T, vfemu::update(address, [=](T old) { return result; }), __VA_ARGS__)
#define VFEMU_ORDERED_ATOMICS(T)                       \
  VFEMU_ATOMIC(atomicMin, T, v < old ? v : old, T v)   \
  VFEMU_ATOMIC(atomicMax, T, v > old ? v : old, T v)   \
  VFEMU_ATOMIC(atomicAnd, T, old & v, T v)             \
  VFEMU_ATOMIC(atomicOr, T, old | v, T v)              \
  VFEMU_ATOMIC(atomicXor, T, old ^ v, T v)
#define VFEMU_INTEGER_ATOMICS(T)                       \
  VFEMU_ORDERED_ATOMICS(T)                             \
  VFEMU_ATOMIC(atomicAdd, T, old + v, T v)             \
  VFEMU_SCOPES(atomicExch, T, vfemu::replace(address, v), T v) \
  VFEMU_ATOMIC(atomicCAS, T, old == expected ? v : old, T expected, T v)
VFEMU_INTEGER_ATOMICS(int)
VFEMU_INTEGER_ATOMICS(unsigned)
VFEMU_INTEGER_ATOMICS(unsigned long long)
VFEMU_ORDERED_ATOMICS(long long)
VFEMU_ATOMIC(atomicSub, int, old - v, int v)
VFEMU_ATOMIC(atomicSub, unsigned, old - v, unsigned v)
VFEMU_ATOMIC(atomicInc, unsigned, old >= limit ? 0 : old + 1, unsigned limit)
VFEMU_ATOMIC(atomicDec, unsigned, old == 0 || old > limit ? limit : old - 1, unsigned limit)
VFEMU_ATOMIC(atomicCAS, unsigned short, old == expected ? v : old, unsigned short expected, unsigned short v)
VFEMU_ATOMIC(atomicAdd, float, old + v, float v)
VFEMU_ATOMIC(atomicAdd, double, old + v, double v)
VFEMU_SCOPES(atomicExch, float, vfemu::replace(address, v), float v)
#undef VFEMU_INTEGER_ATOMICS
#undef VFEMU_ORDERED_ATOMICS
#undef VFEMU_ATOMIC
#undef VFEMU_SCOPES

// Atomic for each element, not for the vector.
inline float2 atomicAdd(float2* p, float2 v) { return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y)}; }
inline float4 atomicAdd(float4* p, float4 v) {
  return {atomicAdd(&p->x, v.x), atomicAdd(&p->y, v.y), atomicAdd(&p->z, v.z), atomicAdd(&p->w, v.w)};
}

#define VFEMU_LOAD(name) \
  template <class T> __attribute__((always_inline)) inline T name(const T* p) { return *p; }
#define VFEMU_STORE(name) \
  template <class T> __attribute__((always_inline)) inline void name(T* p, std::decay_t<T> v) { *p = v; }
VFEMU_LOAD(__ldg) VFEMU_LOAD(__ldca) VFEMU_LOAD(__ldcs) VFEMU_LOAD(__ldlu)
VFEMU_STORE(__stwb) VFEMU_STORE(__stcg) VFEMU_STORE(__stcs) VFEMU_STORE(__stwt)
#undef VFEMU_LOAD
#undef VFEMU_STORE
// These two bypass the L1 cache, so they can poll, like a volatile read.
template <class T> __attribute__((always_inline)) inline T __ldcg(const T* p) {
  vfemu::spin();
  if constexpr (std::is_scalar_v<T>) return *(const volatile T*)p;
  else return *p;
}
template <class T> __attribute__((always_inline)) inline T __ldcv(const T* p) { return __ldcg(p); }
