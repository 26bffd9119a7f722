#include "enlarge.cuh"

// Without normalized coordinates, the hardware clamps where it is asked to wrap.
void enlarge(const float* x, float* y, int h, int w) {
  cudaResourceDesc resource = {cudaResourceTypePitch2D};
  auto& rows = resource.res.pitch2D;
  rows = {nullptr, cudaCreateChannelDesc<float>(), size_t(w), size_t(h)};
  cudaMallocPitch(&rows.devPtr, &rows.pitchInBytes, 4 * w, h);
  cudaMemcpy2D(rows.devPtr, rows.pitchInBytes, x, 4 * w, 4 * w, h, cudaMemcpyDeviceToDevice);
  cudaTextureObject_t texture = linear_texture(resource, cudaAddressModeWrap, false);
  resample<<<4 * h, 4 * w>>>(texture, y, 0.25f, 0.25f);
  cudaDeviceSynchronize();
  cudaDestroyTextureObject(texture);
  cudaFree(rows.devPtr);
}
