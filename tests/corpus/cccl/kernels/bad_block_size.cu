// CUB is told of 128 threads in a block that has 256.
#include <cub/block/block_scan.cuh>

__global__ void scan_all(const int* x, int* y, int n) {
  using Scan = cub::BlockScan<int, 128, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ union {
    Scan::TempStorage storage;
    int room[256];
  } shared;
  for (int first = 0, before = 0; first < n; first += 256) {
    int i = first + threadIdx.x, value = i < n ? x[i] : 0, total;
    Scan(shared.storage).InclusiveSum(value, value, total);
    if (i < n) y[i] = before + value;
    before += total;
    __syncthreads();
  }
}

void scan(const int* x, int* y, int n) { scan_all<<<1, 256>>>(x, y, n); }
