__global__ void convolve(const float* in, const float* taps, float* out, int count, int width) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float sum = 0;
  for (int tap = 0; tap < width; tap++) sum += in[i + tap] * taps[tap];
  out[i] = sum;
}

extern "C" void solve(const float* in, const float* taps, float* out, int size, int width) {
  int count = size - width + 1;
  convolve<<<(count + 255) / 256, 256>>>(in, taps, out, count, width);
}
