#pragma once

inline cudaTextureObject_t linear_texture(cudaResourceDesc resource, cudaTextureAddressMode mode,
                                          bool normalized) {
  cudaTextureDesc settings = {{mode, mode}, cudaFilterModeLinear};
  settings.normalizedCoords = normalized;
  cudaTextureObject_t texture = 0;
  cudaCreateTextureObject(&texture, &resource, &settings, nullptr);
  return texture;
}

inline cudaResourceDesc array_of(const float* x, int h, int w) {
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaMallocArray(&resource.res.array.array, &format, w, h);
  cudaMemcpy2DToArray(resource.res.array.array, 0, 0, x, 4 * w, 4 * w, h, cudaMemcpyDeviceToDevice);
  return resource;
}

// A thread for each pixel, and a block for each row.
__global__ void resample(cudaTextureObject_t texture, float* y, float across, float down) {
  y[blockIdx.x * blockDim.x + threadIdx.x] =
      tex2D<float>(texture, (threadIdx.x + 0.5f) * across, (blockIdx.x + 0.5f) * down);
}
