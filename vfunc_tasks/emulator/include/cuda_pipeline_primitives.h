// The C functions for asynchronous copies. Before compute capability 8.0, such a copy lands at once.
#pragma once
#include "cuda_awbarrier_primitives.h"

#ifndef VFEMU_HOST_ONLY
VFEMU_INLINE void __pipeline_commit() { vfemu::ptx::commit_copies(); }
VFEMU_INLINE void __pipeline_wait_prior(size_t groups) {
  vfemu::ptx::wait_for_copies(groups < 8 ? groups : 8);
}
VFEMU_INLINE void __pipeline_arrive_on(__mbarrier_t* barrier) {
  vfemu::ptx::arrive_after_copies(barrier, true);
}
VFEMU_INLINE void __pipeline_memcpy_async(void* to, const void* from, size_t size, size_t zeros = 0) {
  vfemu::ptx::copy_async(to, from, size, size - zeros);
  if (__CUDA_ARCH_LIST__ < 800) __pipeline_commit(), __pipeline_wait_prior(0);
}

namespace vfemu::ptx {
// Thread `rank` of `threads` copies its part. A piece that cannot be copied asynchronously lands at once.
VFEMU_INLINE void copy_bytes(void* to, const void* from, size_t size, unsigned rank, unsigned threads) {
  size_t offsets = size_t(to) | size_t(from) | 16, piece = offsets & -offsets, done = 0;
  if (piece >= 4 && __isShared(to) && __isGlobal(from)) {
    for (; piece >= 4; done += (size - done) / piece * piece, piece /= 2)
      for (size_t at = done + rank * piece; at + piece <= size; at += threads * piece)
        __pipeline_memcpy_async((char*)to + at, (const char*)from + at, piece);
  }
  for (size_t at = done + rank; at < size; at += threads) ((char*)to)[at] = ((const char*)from)[at];
}
}  // namespace vfemu::ptx
#endif
