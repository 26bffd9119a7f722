// Special registers, shuffles and numbered barriers.
#pragma once
#include "registers.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

unsigned dynamic_shared_bytes();
[[noreturn]] void exit_thread();
// `threads` is 0 for the whole block.
Tally barrier(unsigned number, unsigned threads, bool waits, bool predicate, Site site = {});

unsigned processors();
unsigned processor();

// A loop that reads the clock may be waiting for another thread.
inline u64 now() { return spin(), clock64(); }
inline void acquire() { __atomic_thread_fence(__ATOMIC_ACQUIRE); }

#ifndef VFEMU_HOST_ONLY
enum class Shuffle { up, down, bfly, idx };
struct Source { unsigned lane; bool valid; };
// `limits` has the mask of a segment's bits in its second byte, and the last lane of a segment in its first.
inline Source shuffle_source(Shuffle mode, u32 operand, u32 limits) {
  int self = lane(), offset = operand & 31, segment = limits >> 8 & 31;
  int first = self & segment, last = first | (limits & 31 & ~segment);
  int source = mode == Shuffle::up     ? self - offset
               : mode == Shuffle::down ? self + offset
               : mode == Shuffle::bfly ? self ^ offset
                                       : first | (offset & ~segment);
  bool valid = mode == Shuffle::up ? source >= last : source <= last;
  return {unsigned(valid ? source : self), valid};
}
#endif

}  // namespace vfemu::ptx
#pragma GCC visibility pop
