// The threads beyond the last row never reach the barrier, and end at once.
__global__ void rows(const float* x, float* y, int m, int n) {
  __shared__ float sums[64];
  int row = threadIdx.x;
  if (row < m) {
    float sum = 0;
    for (int i = 0; i < n; ++i) sum += x[(m - 1 - row) * n + i];
    sums[m - 1 - row] = sum;
    __syncthreads();
    y[row] = sums[row];
  }
}

void row_sums(const float* x, float* y, int m, int n) { rows<<<1, 64>>>(x, y, m, n); }
