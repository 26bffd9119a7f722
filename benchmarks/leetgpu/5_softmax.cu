#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

namespace cg = cooperative_groups;

template <class Combine>
__device__ float over_block(float value, Combine combine) {
  __shared__ float of_warp[32];
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  value = cg::reduce(warp, value, combine);
  if (warp.thread_rank() == 0) of_warp[warp.meta_group_rank()] = value;
  __syncthreads();
  return cg::reduce(warp, of_warp[warp.thread_rank()], combine);
}

__global__ void softmax(const float* in, float* out, int n) {
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < n; i += 1024) top = fmaxf(top, in[i]);
  top = over_block(top, cg::greater<float>());
  for (int i = threadIdx.x; i < n; i += 1024) sum += expf(in[i] - top);
  sum = over_block(sum, cg::plus<float>());
  for (int i = threadIdx.x; i < n; i += 1024) out[i] = expf(in[i] - top) / sum;
}

extern "C" void solve(const float* in, float* out, int n) { softmax<<<1, 1024>>>(in, out, n); }
