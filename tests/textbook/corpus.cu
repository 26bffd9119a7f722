// The kernels of `tests/corpus`, on ragged sizes. The rules for counting were not derived from these.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cfloat>
#include <climits>

#include "../corpus/kernels/common.cuh"

namespace axpy_float4 {
#include "../corpus/kernels/axpy_float4.cu"
}
namespace convolve_constant {
#include "../corpus/kernels/convolve_constant.cu"
}
namespace convolve_halo {
#include "../corpus/kernels/convolve_halo.cu"
}
namespace transpose_naive {
#include "../corpus/kernels/transpose_naive.cu"
}
namespace transpose_tiled {
#include "../corpus/kernels/transpose_tiled.cu"
}
namespace softmax_block {
#include "../corpus/kernels/softmax_block.cu"
}
namespace softmax_online {
#include "../corpus/kernels/softmax_online.cu"
}
namespace relu_half {
#include "../corpus/kernels/relu_half.cu"
}
namespace relu_half2 {
#include "../corpus/kernels/relu_half2.cu"
}
namespace rmsnorm_bf16 {
#include "../corpus/kernels/rmsnorm_bf16.cu"
}
namespace scan_hillis_steele {
#include "../corpus/kernels/scan_hillis_steele.cu"
}
namespace scan_warp {
#include "../corpus/kernels/scan_warp.cu"
}
namespace scan_blelloch {
#include "../corpus/kernels/scan_blelloch.cu"
}
namespace sum_shuffle {
#include "../corpus/kernels/sum_shuffle.cu"
}
namespace sum_volatile {
#include "../corpus/kernels/sum_volatile.cu"
}
namespace sum_groups {
#include "../corpus/kernels/sum_groups.cu"
}
namespace sum_tree {
#include "../corpus/kernels/sum_tree.cu"
}
namespace stencil_planes {
#include "../corpus/kernels/stencil_planes.cu"
}
namespace stencil_3d {
#include "../corpus/kernels/stencil_3d.cu"
}
namespace sort_bitonic {
#include "../corpus/kernels/sort_bitonic.cu"
}
namespace histogram_global {
#include "../corpus/kernels/histogram_global.cu"
}
namespace histogram_match {
#include "../corpus/kernels/histogram_match.cu"
}
namespace histogram_shared {
#include "../corpus/kernels/histogram_shared.cu"
}
namespace gemm_naive {
#include "../corpus/kernels/gemm_naive.cu"
}
namespace gemm_tiled {
#include "../corpus/kernels/gemm_tiled.cu"
}
#undef TILE
namespace gemm_registers {
#include "../corpus/kernels/gemm_registers.cu"
}

int main() {
  float *x, *y, *z;
  for (float** each : {&x, &y, &z}) cudaMalloc(each, 1 << 20), cudaMemset(*each, 0, 1 << 20);
  static int random[8192];
  unsigned state = 1;
  for (int& each : random) each = ((state = state * 1664525 + 1013904223) >> 16) % 301;
  int* keys;
  cudaMalloc(&keys, sizeof random);
  cudaMemcpy(keys, random, sizeof random, cudaMemcpyHostToDevice);
  axpy_float4::axpy(x, y, z, 2, 50001);
  convolve_constant::convolve(x, y, z, 100, 130);
  convolve_halo::convolve<8><<<dim3(17, 13), dim3(8, 8)>>>(x, y, z, 100, 130);
  transpose_naive::transpose<<<dim3(9, 7), dim3(16, 16)>>>(x, z, 100, 130);
  transpose_tiled::transpose(x, z, 100, 130);
  softmax_block::softmax<<<13, 128>>>(x, z, 13, 301);
  softmax_online::softmax(x, z, 13, 301);
  relu_half::add_relu<<<40, 256>>>((half*)x, (half*)y, (half*)z, 10001);
  relu_half2::add_relu((half*)x, (half*)y, (half*)z, 10001);
  rmsnorm_bf16::rmsnorm<<<7, 32>>>((__nv_bfloat16*)x, (__nv_bfloat16*)z, 7, 301);
  scan_hillis_steele::scan<<<1, 256>>>(keys, (int*)z, 5003);
  scan_warp::scan(keys, (int*)z, 5003);
  scan_blelloch::scan(keys, (int*)z, 64);
  sum_shuffle::sum(x, z, 10007);
  sum_volatile::sum(x, z, 10007);
  sum_groups::sum(x, z, 10007);
  sum_tree::sum<<<40, 256, 1024>>>(x, z, 10007);
  stencil_planes::stencil(x, z, 9, 19, 33);
  stencil_3d::stencil<<<dim3(5, 5, 3), dim3(8, 4, 4)>>>(x, z, 9, 19, 33);
  sort_bitonic::sort(keys, (int*)z, 1000);
  histogram_global::histogram<<<20, 256>>>(keys, (int*)z, 5003, 301);
  histogram_match::histogram(keys, (int*)z, 5003, 301);
  histogram_shared::histogram(keys, (int*)z, 5003, 301);
  gemm_naive::gemm<<<dim3(3, 5), dim3(16, 16)>>>(x, y, z, 67, 45, 131);
  gemm_tiled::gemm(x, y, z, 67, 45, 131);
  gemm_registers::gemm(x, y, z, 128, 128, 131);
  return cudaDeviceSynchronize();
}
