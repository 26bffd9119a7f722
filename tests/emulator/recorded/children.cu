// Launches and allocations from the device.
#include "show.cuh"

__global__ void append(long long* number, int digit) { *number = *number * 10 + digit; }
__global__ void append_twice(long long* number, int digit) {
  append<<<1, 1, 0, cudaStreamTailLaunch>>>(number, digit + 1);
  append<<<1, 1>>>(number, digit);
}
__global__ void in_order(long long* number) {
  *number = 1;
  append<<<1, 1, 0, cudaStreamTailLaunch>>>(number, 7);
  append_twice<<<1, 1, 0, cudaStreamTailLaunch>>>(number, 8);
  cudaStream_t first, second;
  cudaEvent_t event;
  cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking);
  cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking);
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  append_twice<<<1, 1, 0, first>>>(number, 2);
  append<<<1, 1, 0, first>>>(number, 4);
  cudaEventRecord(event, first);
  cudaStreamWaitEvent(second, event, 0);
  append_twice<<<1, 1, 0, second>>>(number, 5);
  cudaEventDestroy(event), cudaStreamDestroy(first), cudaStreamDestroy(second);
}

template <int Size> __global__ void add_ranks(int* total) {
  __shared__ int ranks[Size];
  extern __shared__ int more[];
  ranks[threadIdx.x] = more[threadIdx.x] = threadIdx.x;
  __syncthreads();
  atomicAdd(total, ranks[Size - 1 - threadIdx.x] + more[0]);
}
// The lanes wait for each other between a launch's configuration and its call.
__global__ void from_every_thread(int* total) {
  add_ranks<4><<<1 + threadIdx.x % 2, 4, 16, cudaStreamFireAndForget>>>(
      total + __shfl_xor_sync(~0u, threadIdx.x % 2, 1));
}

__global__ void chain(int* count, int left, bool as_tail) {
  ++*count;
  if (left)
    chain<<<1, 1, 0, as_tail ? cudaStreamTailLaunch : cudaStreamFireAndForget>>>(count, left - 1, as_tail);
}

__global__ void refused(int* errors, long long* number) {
  if (threadIdx.x == 0) append<<<0, 1>>>(number, 1);
  if (threadIdx.x == 1) append<<<1, 2000>>>(number, 1);
  if (threadIdx.x == 2) append<<<1, 1, 1 << 20>>>(number, 1);
  __syncthreads();
  errors[threadIdx.x] = cudaGetLastError() != cudaSuccess;
  errors[threadIdx.x] += 10 * cudaGetLastError();
}

__global__ void finish(int* own, int* out) {
  out[0] = own[3];
  out[1] = cudaFree(own);
}
__global__ void with_own_memory(int* out) {
  int* own;
  out[2] = cudaMalloc(&own, 16);
  own[3] = 7;
  finish<<<1, 1>>>(own, out);
  cudaDeviceGetAttribute(&out[3], cudaDevAttrWarpSize, 0);
}

int main() {
  long long* number = zeros<long long>(1);
  in_order<<<1, 1>>>(number);
  VALUE(fetch(number));
  int* totals = zeros<int>(2);
  from_every_thread<<<3, 64>>>(totals);
  VALUE(fetch(totals));
  VALUE(fetch(totals + 1));
  int* counts = zeros<int>(2);
  chain<<<1, 1>>>(counts, 100, false);
  chain<<<1, 1>>>(counts + 1, 2500, true);
  VALUE(fetch(counts));
  VALUE(fetch(counts + 1));
  int* out = zeros<int>(4);
  refused<<<1, 4>>>(out, number);
  for (int i = 0; i < 4; ++i) VALUE(fetch(out + i));
  with_own_memory<<<1, 1>>>(out);
  for (int i = 0; i < 4; ++i) VALUE(fetch(out + i));
  SHOW(cudaGetLastError());
}
