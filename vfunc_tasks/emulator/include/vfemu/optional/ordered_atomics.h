// nvcc's built-in atomics, which take a memory order and a scope. They are emulated for up to 8 bytes.
#pragma once
#include "../atomics.h"

enum {
  __NV_ATOMIC_RELAXED, __NV_ATOMIC_CONSUME, __NV_ATOMIC_ACQUIRE, __NV_ATOMIC_RELEASE, __NV_ATOMIC_ACQ_REL,
  __NV_ATOMIC_SEQ_CST
};
enum {
  __NV_THREAD_SCOPE_THREAD, __NV_THREAD_SCOPE_BLOCK, __NV_THREAD_SCOPE_CLUSTER, __NV_THREAD_SCOPE_DEVICE,
  __NV_THREAD_SCOPE_SYSTEM
};

// Always inlined, so that a finding names the user's line.
#define VFEMU_FUNCTION template <class T> __attribute__((always_inline)) inline
#define VFEMU_ORDER int order, int scope = __NV_THREAD_SCOPE_SYSTEM

namespace vfemu {

// Puts the fences that an order implies around the access that is made while it lives.
struct Ordered {
  bool acquires;
  __attribute__((always_inline)) Ordered(int order, int scope, bool writes = true)
      : acquires(order != __NV_ATOMIC_RELAXED && order != __NV_ATOMIC_RELEASE) {
    if (writes && order >= __NV_ATOMIC_RELEASE) fence(scope > __NV_THREAD_SCOPE_BLOCK);
  }
  __attribute__((always_inline)) ~Ordered() {
    if (acquires) __atomic_thread_fence(__ATOMIC_ACQUIRE);
  }
};

template <class T> using Plain = std::remove_cv_t<T>;
template <class T> using BitsOf = std::conditional_t<sizeof(T) == 1, unsigned char, Word<sizeof(T)>>;

}  // namespace vfemu

VFEMU_FUNCTION vfemu::Plain<T> __nv_atomic_load_n(T* address, VFEMU_ORDER) {
  vfemu::Ordered ordered(order, scope, false);
  vfemu::spin();
  vfemu::BitsOf<T> bits = *(const volatile vfemu::BitsOf<T>*)address;
  return vfemu::bit_cast<vfemu::Plain<T>>(bits);
}
VFEMU_FUNCTION void __nv_atomic_store_n(T* address, vfemu::Plain<T> value, VFEMU_ORDER) {
  vfemu::Ordered ordered(order, scope);
  *(volatile vfemu::BitsOf<T>*)address = vfemu::bit_cast<vfemu::BitsOf<T>>(value);
}
VFEMU_FUNCTION vfemu::Plain<T> __nv_atomic_exchange_n(T* address, vfemu::Plain<T> value, VFEMU_ORDER) {
  vfemu::Ordered ordered(order, scope);
  return vfemu::replace((vfemu::Plain<T>*)address, value);
}
VFEMU_FUNCTION bool __nv_atomic_compare_exchange_n(T* address, vfemu::Plain<T>* expected,
                                                   vfemu::Plain<T> value, bool, int success_order,
                                                   VFEMU_ORDER) {
  vfemu::Ordered on_success(success_order, scope), on_failure(order, scope);
  using Bits = vfemu::BitsOf<T>;
  Bits wanted = vfemu::bit_cast<Bits>(*expected), next = vfemu::bit_cast<Bits>(value);
  Bits found = vfemu::update((Bits*)address, [=](Bits old) { return old == wanted ? next : old; });
  if (found != wanted) *expected = vfemu::bit_cast<vfemu::Plain<T>>(found);
  return found == wanted;
}
__attribute__((always_inline)) inline void __nv_atomic_thread_fence(VFEMU_ORDER) {
  vfemu::Ordered ordered(order, scope);
}

// The same, with the values passed by pointers.
VFEMU_FUNCTION void __nv_atomic_load(T* address, vfemu::Plain<T>* result, VFEMU_ORDER) {
  *result = __nv_atomic_load_n(address, order, scope);
}
VFEMU_FUNCTION void __nv_atomic_store(T* address, const vfemu::Plain<T>* value, VFEMU_ORDER) {
  __nv_atomic_store_n(address, *value, order, scope);
}
VFEMU_FUNCTION void __nv_atomic_exchange(T* address, const vfemu::Plain<T>* value, vfemu::Plain<T>* result,
                                         VFEMU_ORDER) {
  *result = __nv_atomic_exchange_n(address, *value, order, scope);
}
VFEMU_FUNCTION bool __nv_atomic_compare_exchange(T* address, vfemu::Plain<T>* expected,
                                                 const vfemu::Plain<T>* value, bool is_weak,
                                                 int success_order, VFEMU_ORDER) {
  return __nv_atomic_compare_exchange_n(address, expected, *value, is_weak, success_order, order, scope);
}

#define VFEMU_UPDATE(fetching, plain, result)                                                     \
  VFEMU_FUNCTION vfemu::Plain<T> fetching(T* address, vfemu::Plain<T> value, VFEMU_ORDER) {       \
    vfemu::Ordered ordered(order, scope);                                                         \
    return vfemu::update((vfemu::Plain<T>*)address, [=](vfemu::Plain<T> old) { return result; }); \
  }                                                                                               \
  VFEMU_FUNCTION void plain(T* address, vfemu::Plain<T> value, VFEMU_ORDER) {                     \
    fetching(address, value, order, scope);                                                       \
  }
VFEMU_UPDATE(__nv_atomic_fetch_add, __nv_atomic_add, old + value)
VFEMU_UPDATE(__nv_atomic_fetch_sub, __nv_atomic_sub, old - value)
VFEMU_UPDATE(__nv_atomic_fetch_and, __nv_atomic_and, old & value)
VFEMU_UPDATE(__nv_atomic_fetch_or, __nv_atomic_or, old | value)
VFEMU_UPDATE(__nv_atomic_fetch_xor, __nv_atomic_xor, old ^ value)
VFEMU_UPDATE(__nv_atomic_fetch_min, __nv_atomic_min, value < old ? value : old)
VFEMU_UPDATE(__nv_atomic_fetch_max, __nv_atomic_max, value > old ? value : old)
#undef VFEMU_UPDATE
#undef VFEMU_ORDER
#undef VFEMU_FUNCTION
