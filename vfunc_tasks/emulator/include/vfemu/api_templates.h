// The C++ conveniences of the runtime API.
#pragma once
#include "api.h"
#include "execution.h"

template <class T> cudaError_t cudaMalloc(T** p, size_t bytes) { return cudaMalloc((void**)p, bytes); }
template <class T> cudaError_t cudaMallocAsync(T** p, size_t bytes, cudaStream_t stream) {
  return cudaMallocAsync((void**)p, bytes, stream);
}
template <class T> cudaError_t cudaMallocPitch(T** p, size_t* pitch, size_t width, size_t height) {
  return cudaMallocPitch((void**)p, pitch, width, height);
}
template <class T> cudaError_t cudaMallocManaged(T** p, size_t bytes, unsigned flags = cudaMemAttachGlobal) {
  return cudaMallocManaged((void**)p, bytes, flags);
}
template <class T> cudaError_t cudaMallocHost(T** p, size_t bytes, unsigned flags = 0) {
  return cudaHostAlloc((void**)p, bytes, flags);
}
template <class T> cudaError_t cudaHostAlloc(T** p, size_t bytes, unsigned flags) {
  return cudaHostAlloc((void**)p, bytes, flags);
}
template <class T> cudaError_t cudaHostGetDevicePointer(T** device, void* host, unsigned flags) {
  return cudaHostGetDevicePointer((void**)device, host, flags);
}
inline cudaError_t cudaEventCreate(cudaEvent_t* event, unsigned flags) {
  return cudaEventCreateWithFlags(event, flags);
}

// Hints about where managed memory should live, in the spellings of CUDA 12 and 13.
inline cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t stream = 0) {
  return vfemu::check_stream(stream);
}
inline cudaError_t cudaMemPrefetchAsync(const void*, size_t, cudaMemLocation, unsigned, cudaStream_t s = 0) {
  return vfemu::check_stream(s);
}
inline cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int) { return cudaSuccess; }
inline cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, cudaMemLocation) {
  return cudaSuccess;
}

template <class T> cudaError_t cudaGetSymbolAddress(void** address, const T& symbol) {
  *address = (void*)&symbol;
  return vfemu::expose_symbol(*address, sizeof(T));
}
template <class T> cudaError_t cudaGetSymbolSize(size_t* size, const T& symbol) {
  *size = sizeof(T);
  return vfemu::copy_symbol((const void*)&symbol, sizeof(T), nullptr, nullptr, 0, 0, cudaMemcpyDefault, 0);
}
template <class T>
cudaError_t cudaMemcpyToSymbolAsync(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                                    cudaMemcpyKind kind = cudaMemcpyHostToDevice, cudaStream_t stream = 0) {
  char* start = (char*)&symbol;
  return vfemu::copy_symbol(start, sizeof(T), start + offset, from, bytes, offset, kind, stream);
}
template <class T>
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyDeviceToHost, cudaStream_t stream = 0) {
  char* start = (char*)&symbol;
  return vfemu::copy_symbol(start, sizeof(T), to, start + offset, bytes, offset, kind, stream);
}
template <class T>
cudaError_t cudaMemcpyToSymbol(const T& symbol, const void* from, size_t bytes, size_t offset = 0,
                               cudaMemcpyKind kind = cudaMemcpyHostToDevice) {
  return cudaMemcpyToSymbolAsync(symbol, from, bytes, offset, kind);
}
template <class T>
cudaError_t cudaMemcpyFromSymbol(void* to, const T& symbol, size_t bytes, size_t offset = 0,
                                 cudaMemcpyKind kind = cudaMemcpyDeviceToHost) {
  return cudaMemcpyFromSymbolAsync(to, symbol, bytes, offset, kind);
}

namespace vfemu {
// The most threads that a block of the kernel may have. Only a call can tell, here with zeros as arguments.
template <class T> int thread_limit(T) { return 1024; }
template <class... Parameters> int thread_limit(void (*kernel)(Parameters...)) {
  int limit = 1024;
  if constexpr ((std::is_trivially_copyable_v<Parameters> && ...)) {
    alignas(64) static char zeros[(1 + ... + sizeof(Parameters))];
    Configuration configuration(1, 1);
    configuration.thread_limit = &limit;
    if (kernel) kernel(*(Parameters*)zeros...);
    configuration.used = true;
  }
  return limit;
}
}  // namespace vfemu

template <class T> cudaError_t cudaFuncSetAttribute(T* kernel, cudaFuncAttribute attribute, int value) {
  return cudaFuncSetAttribute((const void*)kernel, attribute, value);
}
template <class T> cudaError_t cudaFuncSetCacheConfig(T* kernel, cudaFuncCache preference) {
  return cudaFuncSetCacheConfig((const void*)kernel, preference);
}
template <class T>
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, T* kernel, int threads,
                                                          size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void*)kernel, threads, shared);
}
template <class T>
cudaError_t cudaOccupancyMaxPotentialBlockSize(int* grid, int* threads, T kernel, size_t shared = 0,
                                               int limit = 0) {
  int processors = 0, blocks = 0;
  *threads = vfemu::thread_limit(kernel);
  if (limit > 0 && limit < *threads) *threads = limit;
  cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
  cudaError_t error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, *threads, shared);
  *grid = processors * blocks;
  return error;
}

namespace vfemu {
template <class... Parameters, size_t... Index>
void unpack(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Index...>) {
  kernel(*(Parameters*)arguments[Index]...);
}
template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
  unpack(kernel, arguments, std::index_sequence_for<Parameters...>());
}
template <class T> void call(T*, void**) {
  static_assert(sizeof(T*) == 0, "needs a GPU: a launch through an untyped pointer");
}

// In a source that makes kernel nodes, the translator puts this into each cast to `void*`.
struct Untyped {
  const volatile void* pointer;
  template <class Value>
  Untyped(const Value& value)
      : pointer((
            const volatile void*)(std::conditional_t<std::is_integral_v<Value>, size_t, const Value&>)value) {
  }
  template <class... Parameters> Untyped(void (*kernel)(Parameters...)) : pointer((void*)kernel) {
    if constexpr ((is_copied<Parameters>(0) && ...)) {
      const size_t sizes[] = {sizeof(Parameters)..., 0};
      auto typed = [](const void* address, void** arguments) { call((decltype(kernel))address, arguments); };
      note_kernel((void*)kernel, typed, sizes, sizeof...(Parameters));
    }
  }
  operator void*() const { return (void*)pointer; }

  // Whether a kernel could have such a parameter.
  template <class T, size_t = sizeof(T)> static constexpr bool is_copied(int) {
    return !std::is_reference_v<T> && std::is_constructible_v<T, T&>;
  }
  template <class T> static constexpr bool is_copied(long) { return false; }
};
}  // namespace vfemu

template <class T>
cudaError_t cudaLaunchKernel(T* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0,
                             cudaStream_t stream = 0) {
  vfemu::Configuration configuration(grid, block, shared, stream);
  vfemu::call(kernel, arguments);
  return configuration.result;
}
template <class T>
cudaError_t cudaLaunchCooperativeKernel(T* kernel, dim3 grid, dim3 block, void** arguments, size_t shared = 0,
                                        cudaStream_t stream = 0) {
  vfemu::Configuration configuration(grid, block, shared, stream);
  configuration.cooperative = true;
  vfemu::call(kernel, arguments);
  return configuration.result;
}
