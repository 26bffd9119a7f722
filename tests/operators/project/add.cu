__global__ void accumulate(const int* x, int* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += x[i];
}

void add(const int* x, int* y, int*, int n, cudaStream_t s) { accumulate<<<(n + 63) / 64, 64, 0, s>>>(x, y, n); }

// The copy is on the default stream.
void partly_on_stream(const int* x, int* y, int* copy, int n, cudaStream_t s) {
  cudaMemcpyAsync(copy, x, n * sizeof(int), cudaMemcpyDeviceToDevice);
  add(copy, y, nullptr, n, s);
}
