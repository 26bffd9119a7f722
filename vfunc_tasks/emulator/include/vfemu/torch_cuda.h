// The part of torch's CUDA library that extensions commonly use. There is one device, with one stream.
#pragma once
#include <cuda_runtime.h>
#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#define C10_CUDA_CHECK(call)                                                                \
  do {                                                                                      \
    cudaError_t vfemu_error = (call);                                                       \
    TORCH_CHECK(vfemu_error == cudaSuccess, "CUDA error: ", cudaGetErrorString(vfemu_error)); \
  } while (0)
#define AT_CUDA_CHECK(call) C10_CUDA_CHECK(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())

namespace c10::cuda {
struct CUDAStream {
  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return nullptr; }
  void synchronize() const { C10_CUDA_CHECK(cudaDeviceSynchronize()); }
};
inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline DeviceIndex current_device() { return 0; }
struct CUDAGuard {
  template <class... Device> explicit CUDAGuard(const Device&...) {}
  ~CUDAGuard() {}
};
using OptionalCUDAGuard = CUDAGuard;
}  // namespace c10::cuda

namespace at::cuda {
using namespace c10::cuda;
inline cudaDeviceProp* getCurrentDeviceProperties() {
  static cudaDeviceProp properties;
  C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, 0));
  return &properties;
}
inline cudaDeviceProp* getDeviceProperties(int) { return getCurrentDeviceProperties(); }
inline int warp_size() { return 32; }
}  // namespace at::cuda
