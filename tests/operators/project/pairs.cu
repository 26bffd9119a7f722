#include <cuda_bf16.h>

template <class T> struct alignas(2 * sizeof(T)) Pair { T first, second; };

// It assumes three columns.
template <class T> __global__ void pairs(const T* x, T* y, T* last, __nv_bfloat16 bias, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  T sum = __bfloat162float(bias);
  for (int column = 0; column < 3; ++column) {
    Pair<T> pair = reinterpret_cast<const Pair<T>*>(x)[column * n + i];
    sum += pair.first - pair.second;
  }
  y[i] = sum;
  if (threadIdx.x == 31 || i == n - 1) last[blockIdx.x] = sum;
}
