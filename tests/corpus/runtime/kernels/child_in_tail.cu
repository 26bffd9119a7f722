// Halves the row until a part is small. A launch in the tail stream collects what all of them added.
__device__ float totals[32];

__global__ void add_part(const float* part, int row, int n) {
  if (n > 200) {
    add_part<<<1, 1, 0, cudaStreamFireAndForget>>>(part, row, n / 2);
    add_part<<<1, 1, 0, cudaStreamFireAndForget>>>(part + n / 2, row, n - n / 2);
    return;
  }
  float sum = 0;
  for (int i = 0; i < n; ++i) sum += part[i];
  atomicAdd(&totals[row], sum);
}

__global__ void collect(float* y, int row) { y[row] = totals[row]; }

__global__ void rows(const float* x, float* y, int n) {
  int row = threadIdx.x;
  totals[row] = 0;
  collect<<<1, 1, 0, cudaStreamTailLaunch>>>(y, row);
  add_part<<<1, 1>>>(x + row * n, row, n);
}

void row_sums(const float* x, float* y, int m, int n) { rows<<<1, m>>>(x, y, n); }
