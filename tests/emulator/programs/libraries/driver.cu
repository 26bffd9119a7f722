// The driver API. Each call is printed with its result, and the output is compared with a GPU's.
#include <cuda.h>

#include <thread>

#include "../scenario.cuh"

void show(const char* call, CUresult result) {
  const char *name, *text;
  cuGetErrorName(result, &name), cuGetErrorString(result, &text);
  printf("%s: %s, %s\n", call, name, text);
}
#define SHOW(...) show(#__VA_ARGS__, __VA_ARGS__)

__global__ void add(unsigned* to, unsigned value) { to[threadIdx.x] += value; }  // add

SCENARIO(own_context) {
  CUdevice device;
  CUcontext context, current;
  CUdeviceptr memory;
  int number;
  SHOW(cuDeviceGetCount(&number));
  SHOW(cuMemAlloc(&memory, 8));
  SHOW(cuDriverGetVersion(&number));
  SHOW(cuInit(1));
  SHOW(cuInit(0));
  SHOW(cuDeviceGet(&device, 100));
  SHOW(cuDeviceGet(&device, 0));
  SHOW(cuDeviceGetAttribute(&number, CU_DEVICE_ATTRIBUTE_WARP_SIZE, device));
  char name[4];
  SHOW(cuDeviceGetName(name, sizeof name, device));
  printf("%d %zu\n", number, strnlen(name, sizeof name));
  SHOW(cuMemAlloc(&memory, 8));
  SHOW(cuCtxGetDevice(&device));
  SHOW(cuCtxPopCurrent(&current));
#if CUDA_VERSION >= 13000
  CHECK(!cuCtxCreate(&context, nullptr, 0, device));
#else
  CHECK(!cuCtxCreate(&context, 0, device));
#endif
  SHOW(cuMemAlloc(&memory, 8));
  SHOW(cuMemsetD32(memory, 40, 2));
  add<<<1, 2>>>((unsigned*)memory, 2);
  CHECK(fetch((unsigned*)memory + 1) == 42 && !cuCtxGetCurrent(&current) && current == context);
  SHOW(cuCtxPopCurrent(&current));
  SHOW(cuCtxSynchronize());
  SHOW(cuCtxPushCurrent(context));
  SHOW(cuCtxSynchronize());
  SHOW(cuCtxDestroy(context));
  SHOW(cuCtxSynchronize());
}

SCENARIO(runtimes_context) {
  CUcontext current, primary;
  cudaDeviceProp properties;
  int number;
  cudaGetDeviceCount(&number), cudaGetDevice(&number), cudaGetDeviceProperties(&properties, 0);
  cudaDeviceGetAttribute(&number, cudaDevAttrWarpSize, 0);
  SHOW(cuDeviceGetCount(&number));
  SHOW(cuCtxSynchronize());
  cudaFree(nullptr);
  SHOW(cuCtxSynchronize());
  CHECK(!cuCtxGetCurrent(&current) && !cuDevicePrimaryCtxRetain(&primary, 0) && current == primary);
  std::thread([&] {
    SHOW(cuCtxSynchronize());
    SHOW(cuCtxSetCurrent(primary));
    SHOW(cuCtxSynchronize());
    SHOW(cuCtxSetCurrent(nullptr));
    SHOW(cuCtxSynchronize());
    cudaSetDevice(0);
    SHOW(cuCtxSynchronize());
  }).join();
  SHOW(cuDevicePrimaryCtxRelease(0));
}

SCENARIO(retained) {
  CUcontext context;
  CUdeviceptr memory;
  unsigned value;
  cuInit(0);
  SHOW(cuDevicePrimaryCtxRelease(0));
  CHECK(!cuDevicePrimaryCtxRetain(&context, 0) && !cuDevicePrimaryCtxRetain(&context, 0));
  CHECK(!cuCtxSetCurrent(context) && !cuMemAlloc(&memory, 4) && !cuMemsetD32(memory, 1, 1));
  SHOW(cuDevicePrimaryCtxRelease(0));
  SHOW(cuMemcpyDtoH(&value, memory, 4));
  SHOW(cuDevicePrimaryCtxRelease(0));
  CHECK(cuMemcpyDtoH(&value, memory, 4));
}

SCENARIO(copies) {
  cudaFree(nullptr);
  CUdeviceptr one, other, start;
  CUstream stream;
  CUevent event;
  unsigned *pinned, values[4] = {1, 2, 3, 4};
  size_t bytes;
  SHOW(cuMemAlloc(&one, 0));
  SHOW(cuMemAlloc(&one, size_t(1) << 50));
  CHECK(!cuMemAlloc(&one, 1000) && !cuMemAlloc(&other, 16) && !cuMemAllocHost((void**)&pinned, 16));
  CHECK(!cuStreamCreate(&stream, CU_STREAM_DEFAULT) && !cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  SHOW(cuMemGetAddressRange(&start, &bytes, one + 999));
  CHECK(start == one && bytes == 1000);
  SHOW(cuMemGetAddressRange(&start, &bytes, CUdeviceptr(values)));
  SHOW(cuMemcpyHtoD(one, values, 16));
  SHOW(cuMemcpyHtoD(other + 8, values, 16));
  SHOW(cuMemsetD32(one + 2, 0, 1));
  SHOW(cuMemsetD16Async(one + 4, 0x1234, 3, stream));
  SHOW(cuMemsetD8Async(one + 15, 0x56, 1, stream));
  add<<<1, 4, 0, stream>>>((unsigned*)one, 16);
  SHOW(cuMemcpyAsync(other, one, 16, stream));
  SHOW(cuMemcpyDtoHAsync(pinned, other, 16, stream));
  SHOW(cuEventRecord(event, stream));
  SHOW(cuEventSynchronize(event));
  printf("%x %x %x %x\n", pinned[0], pinned[1], pinned[2], pinned[3]);
  float milliseconds;
  SHOW(cuEventElapsedTime(&milliseconds, event, event));
  SHOW(cuStreamQuery(stream));
  SHOW(cuMemFree(one + 4));
  CHECK(!cuMemFree(one) && !cudaFree((void*)other) && !cuMemFreeHost(pinned));
  SHOW(cuMemFree(one));
  CHECK(!cuEventDestroy(event) && !cuStreamDestroy(stream));
}

struct Virtual {
  CUmemAllocationProp kind = {};
  CUmemAccessDesc rights;
  CUmemGenericAllocationHandle first, second;
  CUdeviceptr start;
  size_t granule;

  Virtual() {
    cudaFree(nullptr);
    kind.type = CU_MEM_ALLOCATION_TYPE_PINNED, kind.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    rights = {kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK(!cuMemGetAllocationGranularity(&granule, &kind, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
    CHECK(!cuMemAddressReserve(&start, 3 * granule, 0, 0, 0) && start % granule == 0);
    CHECK(!cuMemCreate(&first, granule, &kind, 0) && !cuMemCreate(&second, 2 * granule, &kind, 0));
  }
};

SCENARIO(virtual_memory) {
  Virtual made;
  auto [kind, rights, first, second, start, granule] = made;
  CUmemGenericAllocationHandle odd;
  CUdeviceptr moved;
  printf("%zu\n", granule);
  SHOW(cuMemCreate(&odd, 1000, &kind, 0));
  SHOW(cuMemAddressReserve(&moved, 1000, 0, 0, 0));
  SHOW(cuMemSetAccess(start, granule, &rights, 1));
  SHOW(cuMemMap(start + 4096, granule, 0, first, 0));
  SHOW(cuMemMap(start, 2 * granule, 0, first, 0));
  SHOW(cuMemMap(start, granule, 0, second, 0));
  SHOW(cuMemMap(start, granule, granule, second, 0));
  SHOW(cuMemMap(start, granule, 0, first, 0));
  SHOW(cuMemMap(start, 2 * granule, 0, second, 0));
  SHOW(cuMemMap(start + granule, 2 * granule, 0, second, 0));
  SHOW(cuMemSetAccess(start, 3 * granule, &rights, 1));
  SHOW(cuMemsetD32(start + granule - 8, 5, 4));
  add<<<1, 4>>>((unsigned*)(start + granule - 8), 2);
  CHECK(fetch((unsigned*)(start + granule + 4)) == 7);
  SHOW(cuMemAddressFree(start, 3 * granule));
  SHOW(cuMemUnmap(start, 3 * granule));
  SHOW(cuMemAddressFree(start, granule));
  SHOW(cuMemAddressFree(start, 3 * granule));
  CHECK(!cuMemAddressReserve(&moved, 2 * granule, 0, 0, 0) && !cuMemMap(moved, 2 * granule, 0, second, 0));
  SHOW(cuMemRelease(second));
  SHOW(cuMemSetAccess(moved, 2 * granule, &rights, 1));
  CHECK(fetch((unsigned*)moved + 1) == 7);
  SHOW(cuMemRelease(first));
  CHECK(!cudaDeviceReset() && fetch((unsigned*)moved + 1) == 7);
}

SCENARIO(past_the_mapping) {
  Virtual memory;
  CHECK(!cuMemMap(memory.start, memory.granule, 0, memory.first, 0));
  CHECK(!cuMemSetAccess(memory.start, memory.granule, &memory.rights, 1));
  add<<<1, 2>>>((unsigned*)(memory.start + memory.granule) - 1, 1);
}

SCENARIO(without_context) {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  std::thread([&] {
    cuStreamSynchronize(stream);  // handle
  }).join();
}

SCENARIO(second_context) {
  CUcontext context;
  cudaFree(nullptr);
#if CUDA_VERSION >= 13000
  cuCtxCreate(&context, nullptr, 0, 0);  // second
#else
  cuCtxCreate(&context, 0, 0);
#endif
}
