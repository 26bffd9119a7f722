#include <utility>

#include "smooth.cuh"

void smooth(const float* x, float* y, int n, int steps) {
  float *from, *to;
  cudaMalloc(&from, 4 * n);
  cudaMalloc(&to, 4 * n);
  cudaMemcpy(from, x, 4 * n, cudaMemcpyDeviceToDevice);
  void* arguments[] = {&from, &to, &n};
  cudaKernelNodeParams step = {reinterpret_cast<void*>(average), dim3((n + 255) / 256), 256, 0, arguments};
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t executable;
  cudaGraphCreate(&graph, 0);
  cudaGraphAddKernelNode(&node, graph, nullptr, 0, &step);
  cudaGraphInstantiate(&executable, graph);
  while (steps--) {
    cudaGraphLaunch(executable, 0);
    std::swap(from, to);
    cudaGraphExecKernelNodeSetParams(executable, node, &step);
  }
  cudaMemcpy(y, from, 4 * n, cudaMemcpyDeviceToDevice);
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  cudaFree(from);
  cudaFree(to);
}
