// Memory that grows in place, by the driver's virtual memory.
#pragma once
#include <cuda.h>

#include "smooth.cuh"

struct Growing {
  CUmemAllocationProp kind = {};
  CUdeviceptr start;
  size_t granule, size = 0;

  Growing() {
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED, kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    cuMemGetAllocationGranularity(&granule, &kind, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    cuMemAddressReserve(&start, 2 * granule, 0, 0, 0);
  }
  void grow(bool with_access) {
    CUmemGenericAllocationHandle block;
    cuMemCreate(&block, granule, &kind, 0), cuMemMap(start + size, granule, 0, block, 0), cuMemRelease(block);
    CUmemAccessDesc rights = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    if (with_access) cuMemSetAccess(start + size, granule, &rights, 1);
    size += granule;
  }
  ~Growing() { cuCtxSynchronize(), cuMemUnmap(start, size), cuMemAddressFree(start, 2 * granule); }
};

// Its spare array starts 100 floats before the end of the first granule.
inline void smooth_across_granules(const float* x, float* y, int n, int steps, bool opens_second) {
  Growing memory;
  memory.grow(true), memory.grow(opens_second);
  float* next = (float*)(memory.start + memory.granule) - 100;
  cuMemcpyDtoD(CUdeviceptr(y), CUdeviceptr(x), 4 * n);
  while (steps--) {
    average<<<(n + 255) / 256, 256>>>(y, next, n);
    cuMemcpyDtoDAsync(CUdeviceptr(y), CUdeviceptr(next), 4 * n, 0);
  }
}
