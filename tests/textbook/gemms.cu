#include "common.cuh"

__global__ void gemm_by_rows(const float* a, const float* b, float* c, int n) {
  int row = blockIdx.x * 32 + threadIdx.x, column = blockIdx.y * 32 + threadIdx.y;
  float total = 0;
  for (int i = 0; i < n; ++i) total += a[row * n + i] * b[i * n + column];
  c[row * n + column] = total;
}

__global__ void gemm_coalesced(const float* a, const float* b, float* c, int n) {
  int column = blockIdx.x * 32 + threadIdx.x, row = blockIdx.y * 32 + threadIdx.y;
  float total = 0;
  for (int i = 0; i < n; ++i) total += a[row * n + i] * b[i * n + column];
  c[row * n + column] = total;
}

__global__ void gemm_in_place(const float* a, const float* b, float* c, int n) {
  int column = blockIdx.x * 16 + threadIdx.x, row = blockIdx.y * 16 + threadIdx.y;
  for (int i = 0; i < n; ++i) c[row * n + column] += a[row * n + i] * b[i * n + column];
}

template <int TILE> __global__ void gemm_tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float as[TILE][TILE], bs[TILE][TILE];
  int tx = threadIdx.x, ty = threadIdx.y, column = blockIdx.x * TILE + tx, row = blockIdx.y * TILE + ty;
  float total = 0;
  for (int base = 0; base < n; base += TILE) {
    as[ty][tx] = a[row * n + base + tx];
    bs[ty][tx] = b[(base + ty) * n + column];
    __syncthreads();
    for (int i = 0; i < TILE; ++i) total += as[ty][i] * bs[i][tx];
    __syncthreads();
  }
  c[row * n + column] = total;
}

__global__ void gemm_tiled_across(const float* a, const float* b, float* c, int n) {
  __shared__ float as[16][16], bs[16][16];
  int tx = threadIdx.x, ty = threadIdx.y, column = blockIdx.x * 16 + tx, row = blockIdx.y * 16 + ty;
  float total = 0;
  for (int base = 0; base < n; base += 16) {
    as[tx][ty] = a[row * n + base + tx];
    bs[tx][ty] = b[(base + ty) * n + column];
    __syncthreads();
    for (int i = 0; i < 16; ++i) total += as[i][ty] * bs[tx][i];
    __syncthreads();
  }
  c[row * n + column] = total;
}

// Each thread computes 8 results in a column.
__global__ void gemm_columns(const float* a, const float* b, float* c, int n) {
  __shared__ float as[64 * 8], bs[8 * 64];
  int t = threadIdx.x, column = t % 64, top = t / 64 * 8;
  a += blockIdx.y * 64 * n, b += blockIdx.x * 64, c += blockIdx.y * 64 * n + blockIdx.x * 64;
  float totals[8] = {};
  for (int base = 0; base < n; base += 8) {
    as[t] = a[t / 8 * n + base + t % 8];
    bs[t] = b[(base + t / 64) * n + column];
    __syncthreads();
    for (int p = 0; p < 8; ++p) {
      float from_b = bs[p * 64 + column];
      for (int i = 0; i < 8; ++i) totals[i] += as[(top + i) * 8 + p] * from_b;
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; ++i) c[(top + i) * n + column] = totals[i];
}

// Each thread computes 8 by 8 results.
__global__ void __launch_bounds__(256) gemm_squares(const float* a, const float* b, float* c, int n) {
  __shared__ float as[128 * 8], bs[8 * 128];
  int t = threadIdx.x, left = t % 16 * 8, top = t / 16 * 8;
  a += blockIdx.y * 128 * n, b += blockIdx.x * 128, c += blockIdx.y * 128 * n + blockIdx.x * 128;
  float totals[8][8] = {}, from_a[8], from_b[8];
  for (int base = 0; base < n; base += 8) {
    for (int j = 0; j < 128; j += 32) as[(t / 8 + j) * 8 + t % 8] = a[(t / 8 + j) * n + base + t % 8];
    for (int j = 0; j < 8; j += 2) bs[(t / 128 + j) * 128 + t % 128] = b[(base + t / 128 + j) * n + t % 128];
    __syncthreads();
    for (int p = 0; p < 8; ++p) {
      for (int i = 0; i < 8; ++i) from_a[i] = as[(top + i) * 8 + p];
      for (int j = 0; j < 8; ++j) from_b[j] = bs[p * 128 + left + j];
      for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 8; ++j) totals[i][j] += from_a[i] * from_b[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; ++i)
    for (int j = 0; j < 8; ++j) c[(top + i) * n + left + j] = totals[i][j];
}

// The same with 16-byte accesses, and with a's tile transposed.
__global__ void __launch_bounds__(256) gemm_vectors(const float* a, const float* b, float* c, int n) {
  __shared__ __align__(16) float as[8 * 128], bs[8 * 128];
  int t = threadIdx.x, left = t % 16 * 8, top = t / 16 * 8;
  a += blockIdx.y * 128 * n, b += blockIdx.x * 128, c += blockIdx.y * 128 * n + blockIdx.x * 128;
  float totals[8][8] = {}, from_a[8], from_b[8];
  for (int base = 0; base < n; base += 8) {
    float4 v = *reinterpret_cast<const float4*>(&a[t / 2 * n + base + t % 2 * 4]);
    as[(t % 2 * 4 + 0) * 128 + t / 2] = v.x;
    as[(t % 2 * 4 + 1) * 128 + t / 2] = v.y;
    as[(t % 2 * 4 + 2) * 128 + t / 2] = v.z;
    as[(t % 2 * 4 + 3) * 128 + t / 2] = v.w;
    reinterpret_cast<float4*>(bs)[t] = *reinterpret_cast<const float4*>(&b[(base + t / 32) * n + t % 32 * 4]);
    __syncthreads();
    for (int p = 0; p < 8; ++p) {
      for (int i = 0; i < 8; ++i) from_a[i] = as[p * 128 + top + i];
      for (int j = 0; j < 8; ++j) from_b[j] = bs[p * 128 + left + j];
      for (int i = 0; i < 8; ++i)
        for (int j = 0; j < 8; ++j) totals[i][j] += from_a[i] * from_b[j];
    }
    __syncthreads();
  }
  for (int i = 0; i < 8; ++i)
    for (int j = 0; j < 8; j += 4) {
      float4 v = make_float4(totals[i][j], totals[i][j + 1], totals[i][j + 2], totals[i][j + 3]);
      *reinterpret_cast<float4*>(&c[(top + i) * n + left + j]) = v;
    }
}

int main(int argc, char** argv) {
  int n = 128 * scale(argc, argv);
  float *a = zeros<float>(n * n), *b = zeros<float>(n * n), *c = zeros<float>(n * n);
  auto grid = [n](int tile) { return dim3(n / tile, n / tile); };
  gemm_by_rows<<<grid(32), dim3(32, 32)>>>(a, b, c, n);
  gemm_coalesced<<<grid(32), dim3(32, 32)>>>(a, b, c, n);
  gemm_in_place<<<grid(16), dim3(16, 16)>>>(a, b, c, n);
  gemm_tiled<32><<<grid(32), dim3(32, 32)>>>(a, b, c, n);
  gemm_tiled_across<<<grid(16), dim3(16, 16)>>>(a, b, c, n);
  gemm_columns<<<grid(64), 512>>>(a, b, c, n);
  gemm_squares<<<grid(128), 256>>>(a, b, c, n);
  gemm_vectors<<<grid(128), 256>>>(a, b, c, n);
  return cudaDeviceSynchronize();
}
