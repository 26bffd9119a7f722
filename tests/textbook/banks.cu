// One warp, with one pattern of addresses on each line: the rules for sectors and wavefronts, at each width.
#include "common.cuh"

// `zero` is only known at run time, so that the compiler cannot combine or simplify the accesses.
#define PATTERN(active, index)                         \
  if (active) s[(index) + zero] = in[(index) + zero];  \
  __syncthreads();                                     \
  if (active) out[(index) + zero] = s[(index) + zero]; \
  __syncthreads()

template <class T> __device__ void patterns(const T* in, T* out, int zero) {
  __shared__ T s[1024];
  int t = threadIdx.x;
  PATTERN(true, t);
  PATTERN(true, 2 * t);
  PATTERN(true, 3 * t);
  PATTERN(true, 32 * t);
  PATTERN(true, t / 2);
  PATTERN(true, t / 4);
  PATTERN(true, t % 2);
  PATTERN(true, t % 4);
  PATTERN(true, t % 8);
  PATTERN(true, t % 16);
  PATTERN(true, t / 16);
  PATTERN(true, t / 8);
  PATTERN(true, 0);
  PATTERN(true, t / 2 * 16);
  PATTERN(true, t / 4 * 2 + t % 2);
  PATTERN(true, t % 16 * 2);
  PATTERN(true, t % 16 * 8);
  PATTERN(true, t % 2 * 32);
  PATTERN(true, t / 16 * 32);
  PATTERN(true, t * t % 61);
  PATTERN(t < 16, t);
  PATTERN(t < 16, 4 * t);
  PATTERN(t < 8, t);
  PATTERN(t < 8, 4 * t);
  PATTERN(t % 2, t);
  PATTERN(t % 2, 4 * t);
  PATTERN(t % 8 == 0, t);
  PATTERN(t % 8 == 0, 4 * t);
  PATTERN(t == 5, t);
  PATTERN(t == 5, 4 * t);
  PATTERN(t >= 4 && t < 20, t);
  PATTERN(t >= 4 && t < 20, 4 * t);
}

__global__ void patterns_of_1(char* in, char* out, int zero) { patterns(in, out, zero); }
__global__ void patterns_of_2(short* in, short* out, int zero) { patterns(in, out, zero); }
__global__ void patterns_of_4(float* in, float* out, int zero) { patterns(in, out, zero); }
__global__ void patterns_of_8(double* in, double* out, int zero) { patterns(in, out, zero); }
__global__ void patterns_of_16(float4* in, float4* out, int zero) { patterns(in, out, zero); }

int main() {
  patterns_of_1<<<1, 32>>>(zeros<char>(1024), zeros<char>(1024), 0);
  patterns_of_2<<<1, 32>>>(zeros<short>(1024), zeros<short>(1024), 0);
  patterns_of_4<<<1, 32>>>(zeros<float>(1024), zeros<float>(1024), 0);
  patterns_of_8<<<1, 32>>>(zeros<double>(1024), zeros<double>(1024), 0);
  patterns_of_16<<<1, 32>>>(zeros<float4>(1024), zeros<float4>(1024), 0);
  return cudaDeviceSynchronize();
}
