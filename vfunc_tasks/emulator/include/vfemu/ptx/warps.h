// Instructions that the 32 lanes of a warp execute as one. One lane does the work of all.
#pragma once
#include "accesses.h"

// That work is neither checked nor counted: each lane reports its own accesses with `check_access`.
#ifdef VFEMU_FOR_COUNT
#define VFEMU_UNCHECKED \
  __attribute__((no_sanitize("thread", "alignment"), no_sanitize_coverage, optimize("O2")))
#else
#define VFEMU_UNCHECKED __attribute__((no_sanitize("thread", "alignment", "signed-integer-overflow")))
#endif
#define VFEMU_UNCHECKED_INLINE VFEMU_UNCHECKED VFEMU_INLINE
#define VFEMU_UNFILLED \
  __attribute__((uninitialized))  // other local variables start as poison, which takes time

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

#ifdef VFEMU_FOR_RUN
constexpr bool IS_INSTRUMENTED = false;
#else
constexpr bool IS_INSTRUMENTED = true;
#endif

// One lane's operands. They stay on its stack while it waits.
struct Share {
  void* result;
  const void* sources[3];
  unsigned option;  // a stride, or a `Sum`
  mutable bool is_done;
};
using Shares = const Share* const*;
using Operation = void(Shares lanes);

struct Meeting {
  const Share* shares[32];
  Operation* operations[32];
  unsigned present;
};

VFEMU_UNCHECKED __attribute__((noinline)) inline Meeting& join(Operation* operation, const Share& share) {
  static __thread Meeting meetings[32];
  unsigned rank = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z), self = rank % 32;
  Meeting& meeting = meetings[rank / 32];
  meeting.shares[self] = &share, meeting.operations[self] = operation, meeting.present |= 1u << self;
  return meeting;
}

// The first lane to go on does the work.
VFEMU_UNCHECKED __attribute__((noinline)) inline void conclude(Meeting& meeting, Share& share, Site site) {
  if (share.is_done) return;
  bool is_same = meeting.present == ~0u;
  for (Operation* other : meeting.operations) is_same &= other == meeting.operations[0];
  if (!is_same) report_misuse("all 32 lanes of a warp must execute this matrix operation together", site);
  meeting.present = 0;
  for (const Share* each : meeting.shares) each->is_done = true;
  meeting.operations[0](meeting.shares);
}

// Only the wait is inlined: the processor mispredicts each return after a switch of threads.
VFEMU_INLINE void together(Operation* operation, Share share, Site site) {
  Meeting& meeting = join(operation, share);
  exchange(~0u, 0, 0, site);
  conclude(meeting, share, site);
}

// Comes before the calls of `check_access` for a warp's access, which follows all that its lanes did before.
VFEMU_INLINE void before_checks(Site site) { exchange(~0u, 0, 0, site); }

}  // namespace vfemu::ptx
#pragma GCC visibility pop
