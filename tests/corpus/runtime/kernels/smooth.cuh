#pragma once

__global__ void average(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = (x[i] + x[(i + 1) % n]) / 2;
}

inline void launch_and_destroy(cudaGraph_t graph, int times) {
  cudaGraphExec_t executable = nullptr;
  cudaGraphInstantiate(&executable, graph);
  while (times--) cudaGraphLaunch(executable, 0);
  cudaDeviceSynchronize();
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
}
