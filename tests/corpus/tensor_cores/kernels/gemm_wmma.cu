// A pipeline of one stage into wmma. A warp computes 16 x 16 of A times B transposed.
#include <cuda_pipeline.h>
#include <mma.h>

using namespace nvcuda;

#ifndef SUM
#define SUM float
#endif

__global__ void kernel(const half* a, const half* b, float* c, int n, int k) {
  __shared__ alignas(32) half tiles[2][16][16];
  __shared__ alignas(32) SUM staged[16][16];
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, SUM> sums;
  wmma::fill_fragment(sums, 0.0f);
  int row = threadIdx.x / 2, part = threadIdx.x % 2 * 8;
  for (int start = 0; start < k; start += 16) {
    __pipeline_memcpy_async(&tiles[0][row][part], a + (blockIdx.y * 16 + row) * k + start + part, 16);
    __pipeline_memcpy_async(&tiles[1][row][part], b + (blockIdx.x * 16 + row) * k + start + part, 16);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
    wmma::load_matrix_sync(left, tiles[0][0], 16);
    wmma::load_matrix_sync(right, tiles[1][0], 16);
    wmma::mma_sync(sums, left, right, sums);
  }
  wmma::store_matrix_sync(staged[0], sums, 16, wmma::mem_row_major);
  __syncwarp();
  for (int i = part; i < part + 8; ++i) c[(blockIdx.y * 16 + row) * n + blockIdx.x * 16 + i] = staged[row][i];
}

extern "C" void gemm(const half* a, const half* b, float* c, int m, int n, int k) {
  kernel<<<dim3(n / 16, m / 16), 32>>>(a, b, c, n, k);
}
