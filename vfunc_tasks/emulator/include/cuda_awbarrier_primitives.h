// The C functions for barriers in shared memory.
#pragma once
#include <stdint.h>

#include "cuda_runtime.h"

typedef uint64_t __mbarrier_t;
typedef uint64_t __mbarrier_token_t;

#ifndef VFEMU_HOST_ONLY
#include "vfemu/ptx/copies.h"

inline uint32_t __mbarrier_maximum_count() { return (1 << 14) - 1; }
VFEMU_INLINE void __mbarrier_init(__mbarrier_t* barrier, uint32_t count) {
  vfemu::ptx::mbarrier_init(barrier, count);
}
VFEMU_INLINE void __mbarrier_inval(__mbarrier_t* barrier) { vfemu::ptx::mbarrier_invalidate(barrier); }
VFEMU_INLINE __mbarrier_token_t __mbarrier_arrive(__mbarrier_t* barrier) {
  return vfemu::ptx::mbarrier_arrive(barrier, 1, false);
}
VFEMU_INLINE __mbarrier_token_t __mbarrier_arrive_and_drop(__mbarrier_t* barrier) {
  return vfemu::ptx::mbarrier_arrive(barrier, 1, true);
}
inline uint32_t __mbarrier_token_pending_count(__mbarrier_token_t token) {
  return vfemu::ptx::mbarrier_pending(token);
}
VFEMU_INLINE bool __mbarrier_test_wait_parity(__mbarrier_t* barrier, bool parity) {
  return vfemu::ptx::mbarrier_test(barrier, parity);
}
VFEMU_INLINE bool __mbarrier_test_wait(__mbarrier_t* barrier, __mbarrier_token_t token) {
  return __mbarrier_test_wait_parity(barrier, vfemu::ptx::mbarrier_parity(token));
}
VFEMU_INLINE bool __mbarrier_try_wait_parity(__mbarrier_t* barrier, bool parity, uint32_t) {
  return __mbarrier_test_wait_parity(barrier, parity);
}
VFEMU_INLINE bool __mbarrier_try_wait(__mbarrier_t* barrier, __mbarrier_token_t token, uint32_t) {
  return __mbarrier_test_wait(barrier, token);
}
#endif
