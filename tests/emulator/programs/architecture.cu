// Prints the architecture as device code and host code see it.
#include <cstdio>

__global__ void show() {
#ifdef __CUDA_ARCH_SPECIFIC__
  printf("%d a ", __CUDA_ARCH__);
#elif defined(__CUDA_ARCH__)
  printf("%d - ", __CUDA_ARCH__);
#endif
}

int main() {
  cudaDeviceProp p;
  show<<<1, 1>>>();
  cudaDeviceSynchronize();
  cudaGetDeviceProperties(&p, 0);
  printf("%d.%d %d\n", p.major, p.minor, p.maxTexture1DMipmap + p.tccDriver);
}
