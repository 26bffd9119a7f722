#pragma once
#include <cstdlib>
#include <cstring>

// The program's argument: each side of a matrix is this many times as long.
inline int scale(int argc, char** argv) { return argc > 1 ? atoi(argv[1]) : 1; }

template <class T> T* zeros(size_t count) {
  T* device;
  cudaMalloc(&device, count * sizeof(T));
  cudaMemset(device, 0, count * sizeof(T));
  return device;
}

// The same bytes on every machine.
inline unsigned char* random_bytes(size_t count) {
  unsigned char *host = new unsigned char[count], *device = zeros<unsigned char>(count);
  unsigned state = 1;
  for (size_t i = 0; i < count; ++i) host[i] = (state = state * 1664525 + 1013904223) >> 24;
  cudaMemcpy(device, host, count, cudaMemcpyHostToDevice);
  delete[] host;
  return device;
}

__device__ inline int global_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
