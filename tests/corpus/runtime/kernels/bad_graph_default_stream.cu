// Its kernel is on the default stream, which cannot be used during the capture.
#include "smooth.cuh"

void smooth(const float* x, float* y, int n, int steps) {
  cudaMemcpy(y, x, 4 * n, cudaMemcpyDeviceToDevice);
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  float* next;
  cudaMallocAsync(&next, 4 * n, stream);
  average<<<(n + 255) / 256, 256>>>(y, next, n);
  cudaMemcpyAsync(y, next, 4 * n, cudaMemcpyDeviceToDevice, stream);
  cudaFreeAsync(next, stream);
  cudaGraph_t graph;
  cudaStreamEndCapture(stream, &graph);
  launch_and_destroy(graph, steps);
  cudaStreamDestroy(stream);
}
