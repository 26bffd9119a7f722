__device__ double total;

__global__ void add_up(const float* in, int n) {
  double sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) sum += in[i];
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % 32 == 0) atomicAdd(&total, sum);
}

__global__ void hand_over(float* out) {
  *out = total;
  total = 0;
}

extern "C" void solve(const float* in, float* out, int n) {
  add_up<<<min(n / 1024 + 1, 1024), 256>>>(in, n);
  hand_over<<<1, 1>>>(out);
}
