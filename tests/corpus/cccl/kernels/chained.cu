// Each block scans its tile with CUB, and waits on a libcu++ atomic for the sum of the earlier tiles.
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>

__global__ void scan_tile(const int* x, int* y, int* sums, int n) {
  using Scan = cub::BlockScan<int, 256>;
  using Slot = cuda::atomic_ref<int, cuda::thread_scope_device>;
  __shared__ Scan::TempStorage storage;
  __shared__ int before;
  int i = blockIdx.x * 256 + threadIdx.x, value = i < n ? x[i] : 0, total;
  Scan(storage).InclusiveSum(value, value, total);
  if (threadIdx.x == 0) {
    before = 0;
    while (blockIdx.x && !before) before = Slot(sums[blockIdx.x - 1]).load(cuda::memory_order_acquire);
    Slot(sums[blockIdx.x]).store(before + total, cuda::memory_order_release);
  }
  __syncthreads();
  if (i < n) y[i] = before + value;
}

void scan(const int* x, int* y, int n) {
  int blocks = (n + 255) / 256, *sums;
  cudaMalloc(&sums, blocks * sizeof(int));
  cudaMemset(sums, 0, blocks * sizeof(int));
  scan_tile<<<blocks, 256>>>(x, y, sums, n);
  cudaFree(sums);
}
