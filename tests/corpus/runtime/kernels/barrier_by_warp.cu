// The first warp adds what the second has summed, and each waits at a barrier of its own.
__global__ void rows(const float* x, float* y, int n) {
  __shared__ float parts[32];
  if (threadIdx.x >= 32) {
    float sum = 0;
    for (int i = threadIdx.x - 32; i < n; i += 32) sum += x[blockIdx.x * n + i];
    parts[threadIdx.x - 32] = sum;
    __syncthreads();
  } else {
    __syncthreads();
    float sum = parts[threadIdx.x];
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x == 0) y[blockIdx.x] = sum;
  }
}

void row_sums(const float* x, float* y, int m, int n) { rows<<<m, 64>>>(x, y, n); }
