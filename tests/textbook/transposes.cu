#include "common.cuh"

__global__ void transpose_naive(const float* in, float* out, int n) {
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) out[x * n + y + j] = in[(y + j) * n + x];
}

__global__ void transpose_tiled(const float* in, float* out, int n) {
  __shared__ float tile[32][32];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
  __syncthreads();
  x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];
}

__global__ void transpose_padded(const float* in, float* out, int n) {
  __shared__ float tile[32][33];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * n + x];
  __syncthreads();
  x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += 8) out[(y + j) * n + x] = tile[threadIdx.x][threadIdx.y + j];
}

__global__ void transpose_swizzled(const float* in, float* out, int n) {
  __shared__ float tile[32][32];
  int tx = threadIdx.x, ty = threadIdx.y;
  tile[ty][tx ^ ty] = in[(blockIdx.y * 32 + ty) * n + blockIdx.x * 32 + tx];
  __syncthreads();
  out[(blockIdx.x * 32 + ty) * n + blockIdx.y * 32 + tx] = tile[tx][ty ^ tx];
}

__global__ void transpose_doubles(const double* in, double* out, int n) {
  __shared__ double tile[16][16];
  int tx = threadIdx.x, ty = threadIdx.y;
  tile[ty][tx] = in[(blockIdx.y * 16 + ty) * n + blockIdx.x * 16 + tx];
  __syncthreads();
  out[(blockIdx.x * 16 + ty) * n + blockIdx.y * 16 + tx] = tile[tx][ty];
}

__global__ void transpose_shorts(const short* in, short* out, int n) {
  __shared__ short tile[32][32];
  int tx = threadIdx.x, ty = threadIdx.y;
  tile[ty][tx] = in[(blockIdx.y * 32 + ty) * n + blockIdx.x * 32 + tx];
  __syncthreads();
  out[(blockIdx.x * 32 + ty) * n + blockIdx.y * 32 + tx] = tile[tx][ty];
}

__global__ void transpose_ragged(const unsigned char* in, unsigned char* out, int n) {
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  if (x < n && y < n) out[x * n + y] = in[y * n + x];
}

int main(int argc, char** argv) {
  int n = 256 * scale(argc, argv);
  float *in = zeros<float>(2 * n * n), *out = zeros<float>(2 * n * n);
  dim3 by_32(n / 32, n / 32), by_16(n / 16, n / 16);
  transpose_naive<<<by_32, dim3(32, 8)>>>(in, out, n);
  transpose_tiled<<<by_32, dim3(32, 8)>>>(in, out, n);
  transpose_padded<<<by_32, dim3(32, 8)>>>(in, out, n);
  transpose_swizzled<<<by_32, dim3(32, 32)>>>(in, out, n);
  transpose_doubles<<<by_16, dim3(16, 16)>>>((double*)in, (double*)out, n);
  transpose_shorts<<<by_32, dim3(32, 32)>>>((short*)in, (short*)out, n);
  transpose_ragged<<<by_16, dim3(16, 16)>>>((unsigned char*)in, (unsigned char*)out, n - 5);
  return cudaDeviceSynchronize();
}
