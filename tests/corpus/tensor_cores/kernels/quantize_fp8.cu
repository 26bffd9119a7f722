// Converts pairs to fp8 and back, with the toolkit's cuda_fp8.h.
#include <cuda_fp8.h>

#ifndef SATURATION
#define SATURATION __NV_SATFINITE
#endif

__global__ void kernel(const float2* x, __nv_fp8x2_e4m3* q, float2* y) {
  __nv_fp8x2_e4m3 pair;
  pair.__x = __nv_cvt_float2_to_fp8x2(x[threadIdx.x], SATURATION, __NV_E4M3);
  q[threadIdx.x] = pair;
  y[threadIdx.x] = {pair.operator float2().x, float(__nv_fp8_e4m3(x[threadIdx.x].y))};
}

extern "C" void quantize(const float* x, __nv_fp8_e4m3* q, float* y, int n) {
  kernel<<<1, n / 2>>>((const float2*)x, (__nv_fp8x2_e4m3*)q, (float2*)y);
}
