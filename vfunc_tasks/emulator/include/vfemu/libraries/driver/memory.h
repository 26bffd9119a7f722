// The driver API: allocations, copies, and virtual memory.
#pragma once
#include "contexts.h"

inline CUresult cuMemGetInfo(size_t* free, size_t* total) { VFEMU_IN_CONTEXT(cudaMemGetInfo(free, total)); }
inline CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  VFEMU_IN_CONTEXT(bytes ? cudaMalloc((void**)address, bytes) : cudaErrorInvalidValue);
}
inline CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  VFEMU_IN_CONTEXT(bytes && flags ? cudaMallocManaged((void**)address, bytes, flags) : cudaErrorInvalidValue);
}
inline CUresult cuMemFree(CUdeviceptr address) { VFEMU_BY_HANDLE(cudaFree((void*)address)); }
inline CUresult cuMemAllocHost(void** pointer, size_t bytes) { VFEMU_IN_CONTEXT(cudaMallocHost(pointer, bytes)); }
inline CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  VFEMU_IN_CONTEXT(cudaHostAlloc(pointer, bytes, flags));
}
inline CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  VFEMU_BY_HANDLE(cudaHostGetDevicePointer((void**)address, pointer, flags));
}
inline CUresult cuMemFreeHost(void* pointer) { VFEMU_BY_HANDLE(cudaFreeHost(pointer)); }

inline CUresult cuMemGetAddressRange(CUdeviceptr* start, size_t* bytes, CUdeviceptr address) {
  VFEMU_USE_DRIVER;
  if (CUresult error = by_handle([] { return cudaSuccess; })) return error;
  void* found_start;
  size_t found_bytes;
  if (!vfemu::driver::find_range((void*)address, &found_start, &found_bytes)) return CUDA_ERROR_NOT_FOUND;
  if (start) *start = CUdeviceptr(found_start);
  if (bytes) *bytes = found_bytes;
  return CUDA_SUCCESS;
}

#define VFEMU_COPY(name, asynchronous_name, To, From, kind)                               \
  inline CUresult name(To to, From from, size_t bytes) {                                  \
    VFEMU_BY_HANDLE(cudaMemcpy((void*)to, (const void*)from, bytes, kind));               \
  }                                                                                       \
  inline CUresult asynchronous_name(To to, From from, size_t bytes, CUstream stream) {    \
    VFEMU_BY_HANDLE(cudaMemcpyAsync((void*)to, (const void*)from, bytes, kind, stream));  \
  }
VFEMU_COPY(cuMemcpy, cuMemcpyAsync, CUdeviceptr, CUdeviceptr, cudaMemcpyDefault)
VFEMU_COPY(cuMemcpyHtoD, cuMemcpyHtoDAsync, CUdeviceptr, const void*, cudaMemcpyHostToDevice)
VFEMU_COPY(cuMemcpyDtoH, cuMemcpyDtoHAsync, void*, CUdeviceptr, cudaMemcpyDeviceToHost)
VFEMU_COPY(cuMemcpyDtoD, cuMemcpyDtoDAsync, CUdeviceptr, CUdeviceptr, cudaMemcpyDeviceToDevice)
#undef VFEMU_COPY

#define VFEMU_SET(name, asynchronous_name, T)                                                \
  inline CUresult asynchronous_name(CUdeviceptr to, T value, size_t count, CUstream stream) { \
    VFEMU_BY_HANDLE(vfemu::driver::set_elements((void*)to, value, sizeof(T), count, stream));  \
  }                                                                                          \
  inline CUresult name(CUdeviceptr to, T value, size_t count) { return asynchronous_name(to, value, count, 0); }
VFEMU_SET(cuMemsetD8, cuMemsetD8Async, unsigned char)
VFEMU_SET(cuMemsetD16, cuMemsetD16Async, unsigned short)
VFEMU_SET(cuMemsetD32, cuMemsetD32Async, unsigned)
#undef VFEMU_SET

namespace vfemu::driver {

// Virtual memory belongs to no context.
template <class Call> CUresult once_started(Call call) {
  if (CUresult error = check_start()) return error;
  return through_runtime(call);
}

inline CUresult check_location(CUmemLocation location) {
  if (CUresult error = require(location.type != CU_MEM_LOCATION_TYPE_INVALID)) return error;
  if (location.type != CU_MEM_LOCATION_TYPE_DEVICE) return lacks("virtual memory on the host");
  return location.id ? lacks("virtual memory on another device") : CUDA_SUCCESS;
}

}  // namespace vfemu::driver

inline CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp*,
                                              CUmemAllocationGranularity_flags) {
  return vfemu::driver::answer(vfemu::driver::check_start(), bytes, vfemu::driver::GRANULE);
}
inline CUresult cuMemAddressReserve(CUdeviceptr* start, size_t bytes, size_t alignment, CUdeviceptr wish,
                                    unsigned long long) {
  return vfemu::driver::once_started(
      [&] { return vfemu::driver::reserve((void**)start, bytes, alignment, (void*)wish); });
}
inline CUresult cuMemAddressFree(CUdeviceptr start, size_t bytes) {
  return vfemu::driver::once_started([&] { return vfemu::driver::unreserve((void*)start, bytes); });
}
inline CUresult cuMemCreate(CUmemGenericAllocationHandle* block, size_t bytes, const CUmemAllocationProp* kind,
                            unsigned long long) {
  VFEMU_USE_DRIVER;
  if (CUresult error = vfemu::driver::check_location(kind ? kind->location : CUmemLocation{})) return error;
  if (kind->type == CU_MEM_ALLOCATION_TYPE_INVALID) return CUDA_ERROR_INVALID_VALUE;
  if (kind->type != CU_MEM_ALLOCATION_TYPE_PINNED || kind->allocFlags.compressionType || kind->allocFlags.usage)
    return lacks("this kind of virtual memory");
  return through_runtime([&] { return vfemu::driver::create_block(block, bytes); });
}
inline CUresult cuMemRelease(CUmemGenericAllocationHandle block) {
  return vfemu::driver::once_started([&] { return vfemu::driver::release_block(block); });
}
inline CUresult cuMemMap(CUdeviceptr start, size_t bytes, size_t offset, CUmemGenericAllocationHandle block,
                         unsigned long long) {
  return vfemu::driver::once_started(
      [&] { return offset ? cudaErrorNotSupported : vfemu::driver::map((void*)start, bytes, block); });
}
inline CUresult cuMemUnmap(CUdeviceptr start, size_t bytes) {
  return vfemu::driver::once_started([&] { return vfemu::driver::unmap((void*)start, bytes); });
}
inline CUresult cuMemSetAccess(CUdeviceptr start, size_t bytes, const CUmemAccessDesc* rights, size_t count) {
  VFEMU_USE_DRIVER;
  if (CUresult error = vfemu::driver::check_location(rights && count ? rights->location : CUmemLocation{})) return error;
  if (count > 1) return lacks("rights to virtual memory for several places");
  if (rights->flags == CU_MEM_ACCESS_FLAGS_PROT_READ) return lacks("virtual memory that is only for reading");
  return through_runtime([&] { return vfemu::driver::set_access((void*)start, bytes, rights->flags); });
}
