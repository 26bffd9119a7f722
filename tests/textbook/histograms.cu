#include "common.cuh"

__global__ void histogram_sections(const unsigned char* data, unsigned* bins, int each) {
  for (int j = 0; j < each; ++j) {
    int bin = data[global_index() * each + j];
    atomicAdd(&bins[bin], 1);
  }
}

__global__ void histogram_interleaved(const unsigned char* data, unsigned* bins, int n) {
  for (int i = global_index(); i < n; i += gridDim.x * blockDim.x) {
    int bin = data[i];
    atomicAdd(&bins[bin], 1);
  }
}

__global__ void histogram_private(const unsigned char* data, unsigned* bins, int n) {
  __shared__ unsigned local[256];
  local[threadIdx.x] = 0;
  __syncthreads();
  for (int i = global_index(); i < n; i += gridDim.x * blockDim.x) {
    int bin = data[i];
    atomicAdd(&local[bin], 1);
  }
  __syncthreads();
  atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

__global__ void histogram_weighted(const uchar4* data, unsigned* bins, int n) {
  __shared__ unsigned local[16];
  if (threadIdx.x < 16) local[threadIdx.x] = 0;
  __syncthreads();
  for (int i = global_index(); i < n; i += gridDim.x * blockDim.x) {
    uchar4 four = data[i];
    atomicAdd(&local[four.x % 16], four.y);
    atomicAdd(&local[four.z % 16], four.w);
  }
  __syncthreads();
  if (threadIdx.x < 16) atomicAdd(&bins[threadIdx.x], local[threadIdx.x]);
}

// Each thread has byte counters of its own, so it needs no atomics.
__global__ void histogram_by_thread(const unsigned char* data, unsigned* bins, int n) {
  extern __shared__ unsigned char counts[];
  int t = threadIdx.x;
  for (int bin = 0; bin < 256; ++bin) counts[bin * blockDim.x + t] = 0;
  for (int i = global_index(); i < n; i += gridDim.x * blockDim.x) ++counts[data[i] * blockDim.x + t];
  __syncthreads();
  for (int bin = t; bin < 256; bin += blockDim.x) {
    unsigned total = 0;
    for (int j = 0; j < blockDim.x; ++j) total += counts[bin * blockDim.x + j];
    atomicAdd(&bins[bin], total);
  }
}

int main(int argc, char** argv) {
  int side = 256 * scale(argc, argv), n = side * side, blocks = n / 256 / 32;
  unsigned char* data = random_bytes(n);
  unsigned* bins = zeros<unsigned>(256);
  histogram_sections<<<blocks, 256>>>(data, bins, 32);
  histogram_interleaved<<<blocks, 256>>>(data, bins, n);
  histogram_private<<<blocks, 256>>>(data, bins, n);
  histogram_weighted<<<blocks, 256>>>((uchar4*)data, bins, n / 4);
  histogram_by_thread<<<blocks, 64, 256 * 64>>>(data, bins, n);
  return cudaDeviceSynchronize();
}
