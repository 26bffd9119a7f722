__global__ void invert(unsigned* pixels, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) pixels[i] ^= 0xFFFFFF;  // the last byte is alpha
}

extern "C" void solve(unsigned char* image, int width, int height) {
  invert<<<(width * height + 255) / 256, 256>>>(reinterpret_cast<unsigned*>(image), width * height);
}
