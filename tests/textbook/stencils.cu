#include "common.cuh"

constexpr int RADIUS = 3;
__constant__ float weights[2 * RADIUS + 1][2 * RADIUS + 1];

__global__ void smooth_line(const float* in, float* out, int n) {
  int i = global_index();
  if (i < RADIUS || i >= n - RADIUS) return;
  float total = 0;
  for (int j = -RADIUS; j <= RADIUS; ++j) total += in[i + j];
  out[i] = total;
}

__global__ void smooth_line_shared(const float* in, float* out, int n) {
  __shared__ float s[256 + 2 * RADIUS];
  int i = global_index(), t = threadIdx.x + RADIUS;
  s[t] = in[i];
  if (threadIdx.x < RADIUS) {
    s[t - RADIUS] = i >= RADIUS ? in[i - RADIUS] : 0;
    s[t + 256] = i + 256 < n ? in[i + 256] : 0;
  }
  __syncthreads();
  float total = 0;
  for (int j = -RADIUS; j <= RADIUS; ++j) total += s[t + j];
  out[i] = total;
}

__global__ void heat_by_columns(const double* in, double* out, int n) {
  int y = blockIdx.x * 16 + threadIdx.x, x = blockIdx.y * 16 + threadIdx.y, at = y * n + x;
  if (x > 0 && x < n - 1 && y > 0 && y < n - 1) out[at] = in[at - 1] + in[at + 1] + in[at - n] + in[at + n];
}

__global__ void heat_by_rows(const double* in, double* out, int n) {
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y, at = y * n + x;
  if (x > 0 && x < n - 1 && y > 0 && y < n - 1) out[at] = in[at - 1] + in[at + 1] + in[at - n] + in[at + n];
}

__global__ void convolve(const float* in, float* out, int n) {
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  float total = 0;
  for (int j = -RADIUS; j <= RADIUS; ++j)
    for (int i = -RADIUS; i <= RADIUS; ++i)
      if (x + i >= 0 && x + i < n && y + j >= 0 && y + j < n)
        total += in[(y + j) * n + x + i] * weights[j + RADIUS][i + RADIUS];
  out[y * n + x] = total;
}

__global__ void convolve_tiled(const float* in, float* out, int n) {
  constexpr int SIDE = 16 + 2 * RADIUS;
  __shared__ float tile[SIDE][SIDE];
  int left = blockIdx.x * 16, top = blockIdx.y * 16;
  for (int i = threadIdx.y * 16 + threadIdx.x; i < SIDE * SIDE; i += 256) {
    int x = left + i % SIDE - RADIUS, y = top + i / SIDE - RADIUS;
    tile[i / SIDE][i % SIDE] = x >= 0 && x < n && y >= 0 && y < n ? in[y * n + x] : 0;
  }
  __syncthreads();
  float total = 0;
  for (int j = 0; j <= 2 * RADIUS; ++j)
    for (int i = 0; i <= 2 * RADIUS; ++i) total += tile[threadIdx.y + j][threadIdx.x + i] * weights[j][i];
  out[(top + threadIdx.y) * n + left + threadIdx.x] = total;
}

__global__ void attract(const float4* bodies, float* force, int n) {
  __shared__ float4 tile[128];
  float4 self = bodies[global_index()];
  float total = 0;
  for (int base = 0; base < n; base += 128) {
    tile[threadIdx.x] = bodies[base + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < blockDim.x; ++j) {
      float dx = tile[j].x - self.x, dy = tile[j].y - self.y, dz = tile[j].z - self.z;
      total += tile[j].w * self.w * rsqrtf(dx * dx + dy * dy + dz * dz + 1);
    }
    __syncthreads();
  }
  force[global_index()] = total;
}

int main(int argc, char** argv) {
  int n = 128 * scale(argc, argv);
  float *in = zeros<float>(2 * n * n), *out = zeros<float>(2 * n * n);
  dim3 grid(n / 16, n / 16), block(16, 16);
  smooth_line<<<n * n / 256, 256>>>(in, out, n * n);
  smooth_line_shared<<<n * n / 256, 256>>>(in, out, n * n);
  heat_by_columns<<<grid, block>>>((double*)in, (double*)out, n);
  heat_by_rows<<<grid, block>>>((double*)in, (double*)out, n);
  convolve<<<grid, block>>>(in, out, n);
  convolve_tiled<<<grid, block>>>(in, out, n);
  attract<<<2 * n / 128, 128>>>((float4*)in, out, 2 * n);
  return cudaDeviceSynchronize();
}
