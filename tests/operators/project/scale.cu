__global__ void scale(const float* x, const float* w, float* y, float alpha, int m, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < m * n) y[i] = alpha * x[i] * w[i % n];
}

__global__ void scale_backward(const float* x, const float* w, const float* grad_y, float* grad_x,
                               float* grad_w, float alpha, int m, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= m * n) return;
  grad_x[i] = alpha * grad_y[i] * w[i % n];
  atomicAdd(grad_w + i % n, alpha * grad_y[i] * x[i]);
}
