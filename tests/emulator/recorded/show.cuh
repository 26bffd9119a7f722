// These programs print what they observe. The `.txt` file beside each has what an H200 made it print.
#pragma once
#include <cstdio>
#include <cstring>

inline void show_error(const char* call, cudaError_t error) {
  printf("  %s: %s\n", call, cudaGetErrorName(error));
  (void)cudaGetLastError();
}
#define SHOW(...) show_error(#__VA_ARGS__, __VA_ARGS__)
#define VALUE(...) printf("  %s = %lld\n", #__VA_ARGS__, (long long)(__VA_ARGS__))
#define MUST(...) \
  if (cudaError_t error = (__VA_ARGS__)) show_error("unexpectedly, " #__VA_ARGS__, error)
#define RUN(story) puts(#story), story()

template <class T> T* zeros(size_t count) {
  T* memory;
  MUST(cudaMalloc(&memory, count * sizeof(T)));
  MUST(cudaMemset(memory, 0, count * sizeof(T)));
  MUST(cudaDeviceSynchronize());
  return memory;
}

template <class T> T fetch(const T* address) {
  T value{};
  MUST(cudaDeviceSynchronize());
  MUST(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}
