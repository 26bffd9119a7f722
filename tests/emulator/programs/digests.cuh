// Prints one line for each named set of results: a digest of them all, or with an argument, each of them.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;

inline bool verbose;

// Calls `launch` with zeroed memory on the device, and returns what it leaves there.
template <class T, class Launch> std::vector<T> results_of(size_t count, Launch launch) {
  std::vector<T> results(count);
  T* memory;
  cudaMalloc(&memory, count * sizeof(T));
  cudaMemset(memory, 0, count * sizeof(T));
  launch(memory);
  cudaMemcpy(results.data(), memory, count * sizeof(T), cudaMemcpyDeviceToHost);
  cudaFree(memory);
  if (cudaError_t error = cudaGetLastError()) puts(cudaGetErrorName(error)), exit(1);
  return results;
}

template <class T> void print_digest(const char* name, const T* values, int count) {
  u64 digest = 0;
  for (int i = 0; i < count; ++i) {
    digest = (digest ^ values[i] ^ digest >> 29) * 0x9e3779b97f4a7c15 + 1;
    if (verbose) printf("%s @%d %llx\n", name, i, (unsigned long long)values[i]);
  }
  if (!verbose) printf("%08x %s\n", u32(digest >> 32), name);
}

__host__ __device__ inline u64 scramble(u64 x) {
  x = (x + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 31) * 0xbf58476d1ce4e5b9;
  return x ^ x >> 29;
}
