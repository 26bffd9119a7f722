#include "common.cuh"

__global__ void sum_in_global(float* x, float* totals) {
  int t = threadIdx.x, i = global_index();
  for (int stride = 1; stride < blockDim.x; stride *= 2) {
    if (t % (2 * stride) == 0) x[i] += x[i + stride];
    __syncthreads();
  }
  if (t == 0) totals[blockIdx.x] = x[i];
}

__global__ void sum_divergent(const float* x, float* totals) {
  extern __shared__ float s[];
  int t = threadIdx.x;
  s[t] = x[global_index()];
  __syncthreads();
  for (int stride = 1; stride < blockDim.x; stride *= 2) {
    if (t % (2 * stride) == 0) s[t] += s[t + stride];
    __syncthreads();
  }
  if (t == 0) totals[blockIdx.x] = s[0];
}

__global__ void sum_strided(const float* x, float* totals) {
  extern __shared__ float s[];
  int t = threadIdx.x;
  s[t] = x[global_index()];
  __syncthreads();
  for (int stride = 1; stride < blockDim.x; stride *= 2) {
    int at = 2 * stride * t;
    if (at < blockDim.x) s[at] += s[at + stride];
    __syncthreads();
  }
  if (t == 0) totals[blockIdx.x] = s[0];
}

__global__ void sum_sequential(const float* x, float* totals) {
  extern __shared__ float s[];
  int t = threadIdx.x;
  s[t] = x[global_index()];
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 0; stride /= 2) {
    if (t < stride) s[t] += s[t + stride];
    __syncthreads();
  }
  if (t == 0) totals[blockIdx.x] = s[0];
}

__device__ void sum_last_warp(volatile float* s, int t) {
  s[t] += s[t + 32];
  s[t] += s[t + 16];
  s[t] += s[t + 8];
  s[t] += s[t + 4];
  s[t] += s[t + 2];
  s[t] += s[t + 1];
}

__global__ void sum_unrolled(const float* x, float* totals) {
  extern __shared__ float s[];
  int t = threadIdx.x, i = 2 * blockIdx.x * blockDim.x + t;
  s[t] = x[i] + x[i + blockDim.x];
  __syncthreads();
  for (int stride = blockDim.x / 2; stride > 32; stride /= 2) {
    if (t < stride) s[t] += s[t + stride];
    __syncthreads();
  }
  if (t < 32) sum_last_warp(s, t);
  if (t == 0) totals[blockIdx.x] = s[0];
}

__global__ void sum_shuffled(const float* x, float* total, int n) {
  __shared__ float warps[32];
  float v = 0;
  for (int i = global_index(); i < n; i += gridDim.x * blockDim.x) v += x[i];
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_down_sync(~0u, v, offset);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = v;
  __syncthreads();
  if (threadIdx.x >= 32) return;
  v = threadIdx.x < blockDim.x / 32 ? warps[threadIdx.x] : 0;
  for (int offset = 16; offset > 0; offset /= 2) v += __shfl_down_sync(~0u, v, offset);
  if (threadIdx.x == 0) atomicAdd(total, v);
}

__global__ void scan_up_and_down(const float* x, float* y) {
  __shared__ float s[512];
  int t = threadIdx.x, base = blockIdx.x * 512;
  s[2 * t] = x[base + 2 * t];
  s[2 * t + 1] = x[base + 2 * t + 1];
  for (int stride = 1; stride < 512; stride *= 2) {
    __syncthreads();
    int at = (t + 1) * 2 * stride - 1;
    if (at < 512) s[at] += s[at - stride];
  }
  for (int stride = 128; stride > 0; stride /= 2) {
    __syncthreads();
    int at = (t + 1) * 2 * stride - 1;
    if (at + stride < 512) s[at + stride] += s[at];
  }
  __syncthreads();
  y[base + t] = s[t];
  y[base + t + 256] = s[t + 256];
}

int main(int argc, char** argv) {
  int side = 128 * scale(argc, argv), n = side * side;
  float *x = zeros<float>(n), *y = zeros<float>(n);
  sum_in_global<<<n / 256, 256>>>(x, y);
  sum_divergent<<<n / 256, 256, 1024>>>(x, y);
  sum_strided<<<n / 256, 256, 1024>>>(x, y);
  sum_sequential<<<n / 256, 256, 1024>>>(x, y);
  sum_unrolled<<<n / 512, 256, 1024>>>(x, y);
  sum_shuffled<<<n / 4096, 256>>>(x, y, n);
  scan_up_and_down<<<n / 512, 256>>>(x, y);
  return cudaDeviceSynchronize();
}
