// fetch_add gives the value from before the addition.
#include <cuda/atomic>

__global__ void scan_in_turn(const int* x, int* y, int n) {
  __shared__ int sum;
  if (threadIdx.x == 0) sum = 0;
  for (int i = 0; i < n; ++i) {
    __syncthreads();
    if (threadIdx.x == i % 2) y[i] = cuda::atomic_ref<int, cuda::thread_scope_block>(sum).fetch_add(x[i]);
  }
}

void scan(const int* x, int* y, int n) { scan_in_turn<<<1, 2>>>(x, y, n); }
