// Scenarios that compile but are wrong. A comment marks the line that the report should name.
#include <cooperative_groups.h>

#include "scenario.cuh"

__global__ void __launch_bounds__(128) bounded() {}
__global__ void idle() {}
__global__ void both_kinds(int* out) {
  __shared__ int fixed[10000];
  fixed[threadIdx.x] = 1;
  __syncthreads();
  *out = fixed[0];
}
SCENARIO(big_block) { idle<<<1, dim3(32, 33)>>>(); }
SCENARIO(deep_block) { idle<<<1, dim3(1, 1, 65)>>>(); }
SCENARIO(empty_grid) { idle<<<0, 32>>>(); }
SCENARIO(tall_grid) { idle<<<dim3(1, 65536), 1>>>(); }
SCENARIO(beyond_bounds) { bounded<<<1, 256>>>(); }
SCENARIO(much_shared) { idle<<<1, 1, 49153>>>(); }
SCENARIO(much_shared_together) { both_kinds<<<1, 1, 10000>>>(zeros<int>(1)); }
SCENARIO(limit_of_another_kernel) {
  cudaFuncSetAttribute(bounded, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  bounded<<<1, 1, 60000>>>();
  CHECK(cudaGetLastError() == cudaSuccess);
  idle<<<1, 1, 60000>>>();
}

__global__ void poke(int* p, long offset) {
  if (blockIdx.x == 1 && threadIdx.y == 2) p[offset + threadIdx.x] = 1;  // poke
}
void poke_at(int* p, long offset) { poke<<<2, dim3(4, 3)>>>(p, offset); }
SCENARIO(null_pointer) { poke_at(nullptr, 0); }
SCENARIO(far_beyond) { poke_at(zeros<int>(1), 1 << 20); }
SCENARIO(host_pointer) { poke_at(new int[4], 0); }
SCENARIO(after_free) {
  int* p = zeros<int>(4);
  cudaFree(p);
  poke_at(p, 0);
}
SCENARIO(just_beyond) { poke_at(zeros<int>(10), 7); }
SCENARIO(just_before) { poke_at(zeros<int>(10), -1); }
SCENARIO(host_reads_device) { printf("%d ", *zeros<int>(1)); }  // host_reads_device
SCENARIO(host_copies_device) { memset(zeros<int>(9999), 1, 9999 + rand() % 2); }  // host_copies_device
SCENARIO(host_reads_freed) {
  int* p;
  cudaMallocManaged(&p, 4), cudaFree(p);
  printf("%d ", *p);  // host_reads_freed
}
SCENARIO(host_crashes) {
  zeros<int>(1);
  *(volatile int*)strchr("", 'x') = 0;
}

SCENARIO(no_wait_for_kernel) {
  int* p;
  cudaEvent_t event;
  cudaMallocManaged(&p, 32), cudaEventCreate(&event);
  poke_at(p, 0);
  cudaEventRecord(event), cudaGetLastError();
  p[7] = 0;  // no kernel wrote this one
  printf("%d ", p[1]);  // no_wait_for_kernel
}
SCENARIO(no_wait_for_copy) {
  int *p, *device = zeros<int>(1);
  cudaMallocHost(&p, 4);
  cudaMemcpyAsync(p, device, 4, cudaMemcpyDeviceToHost);
  printf("%d ", *p);  // no_wait_for_copy
}

struct Matrix { int width, *items; };
__global__ void clear(Matrix m) { m.items[threadIdx.x] = 0; }  // member
SCENARIO(host_pointer_in_a_struct) {
  int items[4];
  clear<<<1, 4>>>({4, items});
}

__global__ void add_up(float* x, int n) {
  float sum;
  for (int i = 0; i < n; ++i) sum += x[i];
  *x = sum;
}
SCENARIO(unset_local) {
  float* x = zeros<float>(4);
  add_up<<<1, 1>>>(x, 4);
  printf("%s ", fetch(x) == 0 ? "lucky" : "wrong");
}

__device__ int result = 5, values[4];
__global__ void compute() { result += 1; }
SCENARIO(host_writes_variable) {
  values[2] = 1;  // host_writes_variable
  compute<<<1, 1>>>();
}
SCENARIO(host_reads_variable) {
  compute<<<1, 1>>>();
  cudaDeviceSynchronize();
  printf("%d ", result);  // host_reads_variable
}
SCENARIO(variable_as_argument) {
  int one = 1;
  cudaMemcpyToSymbol(values, &one, 4);
  poke_at(values, 0);
}
SCENARIO(stickiness) {
  idle<<<0, 0>>>();
  CHECK(cudaGetLastError() && !cudaGetLastError());
  poke_at(nullptr, 0);
  void* p;
  CHECK(cudaDeviceSynchronize() == cudaErrorIllegalAddress && cudaGetLastError() && cudaGetLastError());
  CHECK(cudaMalloc(&p, 4) == cudaErrorIllegalAddress);
  cudaDeviceReset();
  poke_at(zeros<int>(4), 0);
}

__device__ int deep(int* p, int n) {
  volatile int frame[100] = {n};
  return n < 0 ? 0 : deep(p, n + 1) + frame[n % 100];
}
__global__ void fail(int* p, int how) {
  if (threadIdx.x != 5) return;
  assert(how != 0);  // assertion
  if (how == 1) __trap();  // trap
  if (how == 2) *(int4*)p = *(int4*)(p + 5);  // misaligned
  if (how == 3) *p = 100 / *p;  // division
  if (how == 4) *p = deep(p, 0);
}
SCENARIO(assertion) { fail<<<1, 8>>>(zeros<int>(16), 0); }
SCENARIO(trap) { fail<<<1, 8>>>(zeros<int>(16), 1); }
SCENARIO(misaligned) { fail<<<1, 8>>>(zeros<int>(16), 2); }
SCENARIO(division) { fail<<<1, 8>>>(zeros<int>(16), 3); }
SCENARIO(recursion) { fail<<<1, 8>>>(zeros<int>(16), 4); }

__constant__ int weights[4] = {1, 2, 3, 4};
const __constant__ int fixed[] = {1, 5, 3};
__device__ int read(const int* p, int i) { return p[i]; }  // static_shared
__global__ void overrun(int* out, int how) {
  __shared__ int first[8], second[8];
  extern __shared__ int dynamic[];
  int t = threadIdx.x;
  first[t] = second[t] = t;
  __syncthreads();
  if (how == 0) out[t] = read(first, t + 1) + second[t];
  if (how == 1) dynamic[t] = 1;  // dynamic_shared
  if (how == 2) out[t] = weights[t];  // constant
  if (how == 3) atomicAdd(out + t + 1, 1);  // atomic
  if (how == 4) ((int4*)dynamic)[t] = ((int4*)out)[t];  // vector
  if (how == 5) out[t] = fixed[t];  // fixed
}
SCENARIO(static_shared) { overrun<<<1, 8>>>(zeros<int>(8), 0); }
SCENARIO(dynamic_shared) { overrun<<<1, 8, 7 * 4>>>(zeros<int>(8), 1); }
SCENARIO(constant) { overrun<<<1, 8>>>(zeros<int>(8), 2); }
SCENARIO(atomic) { overrun<<<1, 8>>>(zeros<int>(8), 3); }
SCENARIO(vector) { overrun<<<1, 8, 128>>>(zeros<int>(30), 4); }
SCENARIO(fixed) { overrun<<<1, 8>>>(zeros<int>(8), 5); }
SCENARIO(everywhere) { overrun<<<500, 8>>>(zeros<int>(1), 3); }

__global__ void diverge(int how) {
  int t = threadIdx.x;
  if (how == 0 && t < 16) __syncthreads();  // skipped
  if (how == 1) {
    if (t < 16) __syncthreads();  // two_barriers
    else __syncthreads();
  }
  if (how == 2) {
    if (t < 16) __shfl_sync(~0u, t, 0);  // absent_lanes
    __syncthreads();
  }
  if (how == 3) __syncwarp(0xffff);  // outside_mask
  if (how == 4) cooperative_groups::this_grid().sync();  // ordinary_launch
  if (how > 31) __syncwarp((1u << how) - 1);  // whole_shift
  if (how == 5 && blockIdx.x) cooperative_groups::this_grid().sync();  // absent_block
}
SCENARIO(skipped) { diverge<<<1, 32>>>(0); }
SCENARIO(two_barriers) { diverge<<<1, 32>>>(1); }
__device__ __shared__ int handed;
__global__ void specialize() {
  if (threadIdx.x < 32) {
    handed = 7;
    __syncthreads();  // specialized
  } else {
    __syncthreads();
    assert(handed == 7);
  }
}
__global__ void guard(int n) {
  __shared__ int rounds[64];
  if (threadIdx.x < n) {
    for (rounds[threadIdx.x] = 0; rounds[threadIdx.x] <= threadIdx.x % 3; ++rounds[threadIdx.x])
      __syncthreads();  // guarded
    assert(rounds[0] || threadIdx.x % 3 == 0);
  }
}
SCENARIO(guarded) { guard<<<1, 64>>>(40); }
SCENARIO(specialized) { specialize<<<1, 64>>>(); }
SCENARIO(absent_lanes) { diverge<<<1, 32>>>(2); }
SCENARIO(outside_mask) { diverge<<<1, 32>>>(3); }
SCENARIO(whole_shift) { diverge<<<1, 32>>>(32); }
SCENARIO(ordinary_launch) { diverge<<<2, 32>>>(4); }
SCENARIO(absent_block) {
  int how = 5;
  void* arguments[] = {&how};
  cudaLaunchCooperativeKernel(diverge, 3, 32, arguments);
}

// Each of these lacks a barrier, and counts the threads that notice.
__global__ void race(int* wrong, int how) {
  __shared__ int s[64];
  int t = threadIdx.x, v = 1;
  if (how == 0) s[t] = 1, v = t ? s[t - 1] : 1;
  if (how == 1) s[t] = 1, v = t < 63 ? s[t + 1] : 1;
  if (how == 2) {
    if (t == 0) s[0] = 1;
    v = s[0];
  }
  if (how == 3) {
    v = __shfl_sync(~0u, v, 0);
    if (t % 32 == 0) s[t / 32] = v;
    if (t == 0) v = s[1];
  }
  if (v != 1) atomicAdd(wrong, 1);
}
void count_wrong(int how) {
  int* wrong = zeros<int>(1);
  race<<<1, 64>>>(wrong, how);
  printf("%s ", fetch(wrong) ? "wrong" : "lucky");
}
SCENARIO(left_neighbour) { count_wrong(0); }
SCENARIO(right_neighbour) { count_wrong(1); }
SCENARIO(broadcast) { count_wrong(2); }
SCENARIO(collect) { count_wrong(3); }
