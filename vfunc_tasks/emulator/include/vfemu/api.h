// The types and C functions of the CUDA runtime API that are emulated.
#pragma once
#include "vectors.h"

#define VFEMU_ERRORS(X)                                                                           \
  X(cudaSuccess, 0, "no error")                                                                   \
  X(cudaErrorInvalidValue, 1, "invalid argument")                                                 \
  X(cudaErrorMemoryAllocation, 2, "out of memory")                                                \
  X(cudaErrorInitializationError, 3, "initialization error")                                      \
  X(cudaErrorCudartUnloading, 4, "driver shutting down")                                          \
  X(cudaErrorInvalidConfiguration, 9, "invalid configuration argument")                           \
  X(cudaErrorInvalidPitchValue, 12, "invalid pitch argument")                                     \
  X(cudaErrorInvalidSymbol, 13, "invalid device symbol")                                          \
  X(cudaErrorInvalidDevicePointer, 17, "invalid device pointer")                                  \
  X(cudaErrorInvalidMemcpyDirection, 21, "invalid copy direction for memcpy")                     \
  X(cudaErrorInsufficientDriver, 35, "the driver is too old")                                     \
  X(cudaErrorMissingConfiguration, 52, "__global__ function call is not configured")              \
  X(cudaErrorInvalidDeviceFunction, 98, "invalid device function")                                \
  X(cudaErrorNoDevice, 100, "no CUDA-capable device is detected")                                 \
  X(cudaErrorInvalidDevice, 101, "invalid device ordinal")                                        \
  X(cudaErrorNoKernelImageForDevice, 209, "no kernel image is available for the device")          \
  X(cudaErrorInvalidResourceHandle, 400, "invalid resource handle")                               \
  X(cudaErrorNotReady, 600, "device not ready")                                                   \
  X(cudaErrorIllegalAddress, 700, "an illegal memory access was encountered")                     \
  X(cudaErrorLaunchOutOfResources, 701, "too many resources requested for launch")                \
  X(cudaErrorLaunchTimeout, 702, "the launch timed out")                                          \
  X(cudaErrorAssert, 710, "device-side assert triggered")                                         \
  X(cudaErrorHostMemoryAlreadyRegistered, 712, "the memory range is already mapped")              \
  X(cudaErrorHostMemoryNotRegistered, 713, "the pointer is not in a registered memory region")    \
  X(cudaErrorIllegalInstruction, 715, "an illegal instruction was encountered")                   \
  X(cudaErrorMisalignedAddress, 716, "misaligned address")                                        \
  X(cudaErrorLaunchFailure, 719, "unspecified launch failure")                                    \
  X(cudaErrorCooperativeLaunchTooLarge, 720, "too many blocks in cooperative launch")             \
  X(cudaErrorNotSupported, 801, "operation not supported")                                        \
  X(cudaErrorUnknown, 999, "unknown error")

// Attribute, its number, and the property that answers it.
#define VFEMU_ATTRIBUTES(X)                                                                       \
  X(MaxThreadsPerBlock, 1, maxThreadsPerBlock)                                                    \
  X(MaxBlockDimX, 2, maxThreadsDim[0]) X(MaxBlockDimY, 3, maxThreadsDim[1])                       \
  X(MaxBlockDimZ, 4, maxThreadsDim[2]) X(MaxGridDimX, 5, maxGridSize[0])                          \
  X(MaxGridDimY, 6, maxGridSize[1]) X(MaxGridDimZ, 7, maxGridSize[2])                             \
  X(MaxSharedMemoryPerBlock, 8, sharedMemPerBlock) X(TotalConstantMemory, 9, totalConstMem)       \
  X(WarpSize, 10, warpSize) X(MaxRegistersPerBlock, 12, regsPerBlock) X(ClockRate, 13, clockRate) \
  X(MultiProcessorCount, 16, multiProcessorCount) X(Integrated, 18, integrated)                   \
  X(CanMapHostMemory, 19, canMapHostMemory) X(ComputeMode, 20, computeMode)                       \
  X(ConcurrentKernels, 31, concurrentKernels) X(EccEnabled, 32, ECCEnabled)                       \
  X(MemoryClockRate, 36, memoryClockRate) X(GlobalMemoryBusWidth, 37, memoryBusWidth)             \
  X(L2CacheSize, 38, l2CacheSize) X(MaxThreadsPerMultiProcessor, 39, maxThreadsPerMultiProcessor) \
  X(AsyncEngineCount, 40, asyncEngineCount) X(UnifiedAddressing, 41, unifiedAddressing)           \
  X(ComputeCapabilityMajor, 75, major) X(ComputeCapabilityMinor, 76, minor)                       \
  X(MaxSharedMemoryPerMultiprocessor, 81, sharedMemPerMultiprocessor)                             \
  X(MaxRegistersPerMultiprocessor, 82, regsPerMultiprocessor) X(ManagedMemory, 83, managedMemory) \
  X(ConcurrentManagedAccess, 89, concurrentManagedAccess)                                         \
  X(CooperativeLaunch, 95, cooperativeLaunch)                                                     \
  X(MaxSharedMemoryPerBlockOptin, 97, sharedMemPerBlockOptin)                                     \
  X(MaxBlocksPerMultiprocessor, 106, maxBlocksPerMultiProcessor)

#define VFEMU_ENUMERATOR(name, number, ...) name = number,
#define VFEMU_ATTRIBUTE(name, number, ...) cudaDevAttr##name = number,
// enums.h has the other values of these two.
enum cudaError { VFEMU_ERRORS(VFEMU_ENUMERATOR) cudaErrorApiFailureBase = 10000 };
enum cudaDeviceAttr { VFEMU_ATTRIBUTES(VFEMU_ATTRIBUTE) cudaDevAttrMax = 148 };
#undef VFEMU_ENUMERATOR
#undef VFEMU_ATTRIBUTE

enum cudaMemcpyKind {
  cudaMemcpyHostToHost, cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault
};
enum cudaMemoryType {
  cudaMemoryTypeUnregistered, cudaMemoryTypeHost, cudaMemoryTypeDevice, cudaMemoryTypeManaged
};
enum cudaMemoryAdvise {
  cudaMemAdviseSetReadMostly = 1, cudaMemAdviseUnsetReadMostly, cudaMemAdviseSetPreferredLocation,
  cudaMemAdviseUnsetPreferredLocation, cudaMemAdviseSetAccessedBy, cudaMemAdviseUnsetAccessedBy
};
enum cudaMemLocationType {
  cudaMemLocationTypeInvalid, cudaMemLocationTypeNone = 0, cudaMemLocationTypeDevice, cudaMemLocationTypeHost
};
enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8, cudaFuncAttributePreferredSharedMemoryCarveout
};
enum cudaFuncCache {
  cudaFuncCachePreferNone, cudaFuncCachePreferShared, cudaFuncCachePreferL1, cudaFuncCachePreferEqual
};
enum cudaSharedCarveout {
  cudaSharedmemCarveoutDefault = -1, cudaSharedmemCarveoutMaxL1 = 0, cudaSharedmemCarveoutMaxShared = 100
};
enum cudaLimit {
  cudaLimitStackSize, cudaLimitPrintfFifoSize, cudaLimitMallocHeapSize,
  cudaLimitDevRuntimePendingLaunchCount = 4, cudaLimitMaxL2FetchGranularity, cudaLimitPersistingL2CacheSize
};
enum cudaComputeMode {
  cudaComputeModeDefault, cudaComputeModeExclusive, cudaComputeModeProhibited, cudaComputeModeExclusiveProcess
};

constexpr unsigned cudaStreamDefault = 0, cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDefault = 0, cudaEventBlockingSync = 1, cudaEventDisableTiming = 2;
constexpr unsigned cudaHostAllocDefault = 0, cudaHostAllocPortable = 1, cudaHostAllocMapped = 2,
                   cudaHostAllocWriteCombined = 4;
constexpr unsigned cudaHostRegisterDefault = 0, cudaHostRegisterPortable = 1, cudaHostRegisterMapped = 2;
constexpr unsigned cudaMemAttachGlobal = 1, cudaMemAttachHost = 2;
constexpr unsigned cudaDeviceScheduleAuto = 0, cudaDeviceScheduleSpin = 1, cudaDeviceScheduleYield = 2,
                   cudaDeviceScheduleBlockingSync = 4, cudaDeviceMapHost = 8;
constexpr int cudaCpuDeviceId = -1;

typedef cudaError cudaError_t;
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
typedef void (*cudaHostFn_t)(void*);
typedef void (*cudaStreamCallback_t)(cudaStream_t, cudaError_t, void*);
#define cudaStreamLegacy ((cudaStream_t)1)
#define cudaStreamPerThread ((cudaStream_t)2)
#define cudaStreamTailLaunch ((cudaStream_t)3)
#define cudaStreamFireAndForget ((cudaStream_t)4)

struct cudaMemLocation { cudaMemLocationType type; int id; };
struct cudaPointerAttributes { cudaMemoryType type; int device; void* devicePointer; void* hostPointer; };

struct cudaUUID_t { char bytes[16]; };

struct cudaDeviceProp {
  char name[256], luid[8];
  cudaUUID_t uuid;
  size_t totalGlobalMem, totalConstMem, memPitch, textureAlignment;
  size_t sharedMemPerBlock, sharedMemPerBlockOptin, sharedMemPerMultiprocessor, reservedSharedMemPerBlock;
  int major, minor, warpSize, multiProcessorCount, regsPerBlock, regsPerMultiprocessor;
  int maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxBlocksPerMultiProcessor;
  int maxThreadsDim[3], maxGridSize[3];
  int clockRate, memoryClockRate, memoryBusWidth, l2CacheSize;
  int asyncEngineCount, deviceOverlap, concurrentKernels, cooperativeLaunch, computeMode;
  int canMapHostMemory, unifiedAddressing, managedMemory, concurrentManagedAccess, pageableMemoryAccess;
  int integrated, ECCEnabled, kernelExecTimeoutEnabled, isMultiGpuBoard, pciBusID, pciDeviceID, pciDomainID;
  size_t texturePitchAlignment, surfaceAlignment;
  int maxTexture1D, maxTexture1DMipmap, maxTexture1DLinear, maxTexture1DLayered[2], maxTexture2D[2];
  int maxTexture2DMipmap[2], maxTexture2DLinear[3], maxTexture2DGather[2], maxTexture2DLayered[3];
  int maxTexture3D[3], maxTexture3DAlt[3], maxTextureCubemap, maxTextureCubemapLayered[2];
  int maxSurface1D, maxSurface1DLayered[2], maxSurface2D[2], maxSurface2DLayered[3], maxSurface3D[3];
  int maxSurfaceCubemap, maxSurfaceCubemapLayered[2];
  int persistingL2CacheMaxSize, accessPolicyMaxWindowSize, globalL1CacheSupported, localL1CacheSupported;
  int tccDriver, multiGpuBoardGroupID, streamPrioritiesSupported, computePreemptionSupported, clusterLaunch;
  int cooperativeMultiDeviceLaunch, singleToDoublePrecisionPerfRatio, memoryPoolsSupported;
  int hostRegisterSupported, hostNativeAtomicSupported, canUseHostPointerForRegisteredMem;
  int pageableMemoryAccessUsesHostPageTables, directManagedMemAccessFromHost;
  unsigned luidDeviceNodeMask;
};

// Protected: exported, but never displaced by another copy of this runtime, or by NVIDIA's.
#pragma GCC visibility push(protected)
extern "C" {
cudaError_t cudaGetLastError();
cudaError_t cudaPeekAtLastError();
const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);

cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaSetDeviceFlags(unsigned flags);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value);
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit);
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache preference);
cudaError_t cudaDeviceSynchronize();
cudaError_t cudaDeviceReset();
cudaError_t cudaDriverGetVersion(int* version);
cudaError_t cudaRuntimeGetVersion(int* version);
cudaError_t cudaProfilerStart();
cudaError_t cudaProfilerStop();

cudaError_t cudaMalloc(void** pointer, size_t bytes);
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream);
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height);
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned flags = cudaMemAttachGlobal);
cudaError_t cudaMallocHost(void** pointer, size_t bytes);
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned flags);
cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* pointer);
cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned flags);
cudaError_t cudaFree(void* pointer);
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream);
cudaError_t cudaFreeHost(void* pointer);
cudaError_t cudaMemGetInfo(size_t* free, size_t* total);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer);
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream = 0);
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                         size_t height, cudaMemcpyKind kind);
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream = 0);
cudaError_t cudaMemset(void* to, int byte, size_t bytes);
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream = 0);
cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height);
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height,
                              cudaStream_t stream = 0);

cudaError_t cudaStreamCreate(cudaStream_t* stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags = 0);
cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned flags);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data);
cudaError_t cudaEventCreate(cudaEvent_t* event);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream = 0);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end);

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value);
cudaError_t cudaFuncSetCacheConfig(const void* kernel, cudaFuncCache preference);
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                          size_t shared_bytes);
}
#pragma GCC visibility pop

#pragma GCC visibility push(hidden)
namespace vfemu {
cudaError_t check_stream(cudaStream_t stream);  // whether it can take work
// Makes a __device__ or __constant__ variable known as device memory, and checks a range within it.
cudaError_t expose_symbol(const void* symbol, size_t size);
cudaError_t copy_symbol(const void* symbol, size_t size, void* to, const void* from, size_t bytes,
                        size_t offset, cudaMemcpyKind kind, cudaStream_t stream);
}
#pragma GCC visibility pop
