// A block of more than 1024 threads is refused, and only the thread that launched it can tell.
__global__ void add_row(const float* row, float* total, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(total, row[i]);
}

__global__ void rows(const float* x, float* y, int n) {
  y[threadIdx.x] = 0;
  add_row<<<1, n>>>(x + threadIdx.x * n, y + threadIdx.x, n);
}

void row_sums(const float* x, float* y, int m, int n) { rows<<<1, m>>>(x, y, n); }
