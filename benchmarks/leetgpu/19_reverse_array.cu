__global__ void reverse(float* values, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n / 2) return;
  float front = values[i];
  values[i] = values[n - 1 - i];
  values[n - 1 - i] = front;
}

extern "C" void solve(float* values, int n) { reverse<<<n / 512 + 1, 256>>>(values, n); }
