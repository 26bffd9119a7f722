// Asynchronous copies: the C functions, and the class that came before libcu++'s `cuda::pipeline`.
#pragma once
#include "cuda_pipeline_primitives.h"

#ifndef VFEMU_HOST_ONLY
namespace nvcuda::experimental {

class pipeline {
 public:
  pipeline() = default;
  pipeline(const pipeline&) = delete;
  size_t commit() { return __pipeline_commit(), batches_++; }
  VFEMU_INLINE void commit_and_wait() { commit(), wait_prior<0>(); }
  VFEMU_INLINE void wait(size_t batch) { __pipeline_wait_prior(batches_ > batch ? batches_ - batch : 0); }
  template <unsigned Batches> VFEMU_INLINE void wait_prior() { __pipeline_wait_prior(Batches); }
  template <class Barrier> VFEMU_INLINE void arrive_on(Barrier& barrier) {
    static_assert(sizeof barrier == 0, "needs a GPU: nvcuda::experimental::pipeline::arrive_on");
  }

 private:
  size_t batches_ = 0;
};

template <size_t Count, class Value> auto segment(Value* start) { return (Value(*)[Count])start; }
template <class Value> VFEMU_INLINE void memcpy_async(Value& to, const Value& from, pipeline&) {
  vfemu::ptx::copy_bytes(&to, &from, sizeof to, 0, 1);
}
template <class Value, size_t Count, size_t Given>
VFEMU_INLINE void memcpy_async(Value (*to)[Count], const Value (*from)[Given], pipeline&) {
  __pipeline_memcpy_async(to, from, sizeof *to, sizeof *to - sizeof *from);
}

}  // namespace nvcuda::experimental
#endif
