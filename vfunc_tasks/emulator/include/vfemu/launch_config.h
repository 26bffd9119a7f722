// A kernel's attributes, and launches that a struct configures. Members that are not emulated are left out.
#pragma once
#include "api_templates.h"
#include "enums.h"

struct cudaFuncAttributes {
  int maxThreadsPerBlock, ptxVersion, binaryVersion;
};

template <class T> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, T* kernel) {
  if (!attributes) return cudaErrorInvalidValue;
  *attributes = {vfemu::thread_limit(kernel), __CUDA_ARCH_LIST__ / 10, __CUDA_ARCH_LIST__ / 10};
  return kernel ? cudaSuccess : cudaErrorInvalidDeviceFunction;
}

// Since Maxwell a bank of shared memory has four bytes, whatever a program asks for.
inline cudaError_t cudaDeviceSetSharedMemConfig(cudaSharedMemConfig) {
  return cudaDeviceSetCacheConfig(cudaFuncCachePreferNone);
}
inline cudaError_t cudaDeviceGetSharedMemConfig(cudaSharedMemConfig* banks) {
  return *banks = cudaSharedMemBankSizeFourByte, cudaDeviceSetSharedMemConfig(*banks);
}

// Which memory the L2 cache should keep. Like a priority, that changes only a GPU's speed.
struct cudaAccessPolicyWindow {
  void* base_ptr;
  size_t num_bytes;
  float hitRatio;
  cudaAccessProperty hitProp, missProp;
};
inline cudaError_t cudaCtxResetPersistingL2Cache() {
  return cudaDeviceSetCacheConfig(cudaFuncCachePreferNone);
}

union cudaLaunchAttributeValue {
  cudaAccessPolicyWindow accessPolicyWindow;
  int cooperative, priority, programmaticStreamSerializationAllowed;
};

typedef cudaLaunchAttributeID cudaStreamAttrID;
typedef cudaLaunchAttributeValue cudaStreamAttrValue;
constexpr cudaStreamAttrID cudaStreamAttributeAccessPolicyWindow = cudaLaunchAttributeAccessPolicyWindow;
inline cudaError_t cudaStreamSetAttribute(cudaStream_t stream, cudaStreamAttrID,
                                          const cudaStreamAttrValue* value) {
  return value ? vfemu::check_stream(stream) : cudaErrorInvalidValue;
}

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  cudaLaunchAttributeValue val;
};
struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  vfemu::Configuration configuration(config->gridDim, config->blockDim, config->dynamicSmemBytes,
                                     config->stream);
  for (unsigned i = 0; i < config->numAttrs; ++i)
    if (config->attrs[i].id == cudaLaunchAttributeCooperative)
      configuration.cooperative = config->attrs[i].val.cooperative;
  kernel(static_cast<Arguments&&>(arguments)...);
  return configuration.result;
}
