#include "enlarge.cuh"

void enlarge(const float* x, float* y, int h, int w) {
  cudaResourceDesc resource = array_of(x, h, w);
  cudaTextureObject_t texture = linear_texture(resource, cudaAddressModeMirror, true);
  resample<<<4 * h, 4 * w>>>(texture, y, 0.25f / w, 0.25f / h);
  cudaDeviceSynchronize();
  cudaDestroyTextureObject(texture);
  cudaFreeArray(resource.res.array.array);
}
