__global__ void count(const int* in, int* histogram, int n, int bins) {
  extern __shared__ int own[];
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) own[bin] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    if (0 <= in[i] && in[i] < bins) atomicAdd(&own[in[i]], 1);
  __syncthreads();
  for (int bin = threadIdx.x; bin < bins; bin += blockDim.x) atomicAdd(&histogram[bin], own[bin]);
}

extern "C" void solve(const int* in, int* histogram, int n, int bins) {
  cudaMemset(histogram, 0, bins * sizeof(int));
  count<<<min(n / 1024 + 1, 1024), 256, bins * sizeof(int)>>>(in, histogram, n, bins);
}
