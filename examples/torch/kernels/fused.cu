// Each thread handles four neighbouring elements, which it moves with one load or store for each buffer.

// Past the end of the buffer, a load gives zeros and a store does nothing.
__device__ float4 load(const float* from, int i, int size) {
  if (i + 3 < size) return *reinterpret_cast<const float4*>(from + i);
  return {i < size ? from[i] : 0, i + 1 < size ? from[i + 1] : 0, i + 2 < size ? from[i + 2] : 0, 0};
}

__device__ void store(float* to, int i, int size, float4 value) {
  if (i + 3 < size) {
    *reinterpret_cast<float4*>(to + i) = value;
    return;
  }
  if (i < size) to[i] = value.x;
  if (i + 1 < size) to[i + 1] = value.y;
  if (i + 2 < size) to[i + 2] = value.z;
}

__device__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }
__device__ float silu(float x) { return x * sigmoid(x); }
__device__ float silu_slope(float x) { return sigmoid(x) * (1 + x * (1 - sigmoid(x))); }

template <float (*f)(float)> __device__ float4 each(float4 v) { return {f(v.x), f(v.y), f(v.z), f(v.w)}; }
__device__ float4 operator*(float4 p, float4 q) { return {p.x * q.x, p.y * q.y, p.z * q.z, p.w * q.w}; }

__global__ void swiglu(const float* a, const float* b, float* y, int m, int n) {
  int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x), size = m * n;
  store(y, i, size, each<silu>(load(a, i, size)) * load(b, i, size));
}

__global__ void swiglu_backward(const float* a, const float* b, const float* grad_y, float* grad_a,
                                float* grad_b, int m, int n) {
  int i = 4 * (blockIdx.x * blockDim.x + threadIdx.x), size = m * n;
  float4 gate = load(a, i, size), value = load(b, i, size), grad = load(grad_y, i, size);
  store(grad_a, i, size, grad * value * each<silu_slope>(gate));
  store(grad_b, i, size, grad * each<silu>(gate));
}
