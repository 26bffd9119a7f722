// Asynchronous copies from global to shared memory, and the barriers in shared memory that can wait for them.
#pragma once
#include "accesses.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

// `size` is 4, 8 or 16. The bytes after the first `source_size` become zero.
void start_copy(void* to, const void* from, unsigned size, unsigned source_size);
void commit_copies();
void wait_for_copies(unsigned groups_left);
void arrive_after_copies(void* barrier, bool is_extra_arrival);
void start_bulk_copy(void* to, const void* from, unsigned size, void* barrier);

void mbarrier_init(void* barrier, unsigned count);
void mbarrier_invalidate(void* barrier);
u64 mbarrier_arrive(void* barrier, unsigned count, bool drops);  // returns the state before the arrival
void mbarrier_expect(void* barrier, int bytes);
bool mbarrier_test(void* barrier, unsigned parity);  // whether the latest phase of that parity is complete
unsigned mbarrier_parity(u64 state);
unsigned mbarrier_pending(u64 state);

VFEMU_INLINE void copy_async(void* to, const void* from, unsigned size, unsigned source_size) {
  if (source_size) probe(from);
  start_copy(to, from, size, source_size);
}

}  // namespace vfemu::ptx
#pragma GCC visibility pop
