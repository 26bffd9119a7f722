#include <curand_kernel.h>

constexpr int POINTS = 16;

__global__ void throw_darts(float* estimate) {
  int thread = blockIdx.x * blockDim.x + threadIdx.x, hits = 0;
  curandStatePhilox4_32_10_t state;
  curand_init(1, SEQUENCE, 0, &state);
  for (int point = 0; point < POINTS; ++point) {
    float x = curand_uniform(&state), y = curand_uniform(&state);
    hits += x * x + y * y < 1;
  }
  atomicAdd(estimate, 4.f * hits / POINTS / (gridDim.x * blockDim.x));
}

void pi(float* estimate, int blocks) { throw_darts<<<blocks, 256>>>(estimate); }
