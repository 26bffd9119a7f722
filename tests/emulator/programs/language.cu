// Scenarios that pass.
#include <algorithm>
#include <vector>

#include "scenario.cuh"

constexpr int POISON = 0x7ffa7ffa;
// This is read-only, though its `constexpr` is far from its name. The program must still start.
constexpr struct Zero { __host__ __device__ operator int() const { return 0; } } __device__ zero;

namespace ns {
template <class T, int N> struct Box { T items[N]; };
template <class B, bool Twice = false> __global__ void add(int* out, B box, int extra = 0) {
  *out += box.items[0] * (Twice ? 2 : 1) + extra;
}
}  // namespace ns
__global__ void overloaded(int* out, int) { *out += 100; }
__global__ void overloaded(int* out, const float* nothing) { *out += nothing ? 0 : 1000; }
template <class... Values> __global__ void variadic(int* out, Values... values) { *out += (values + ...); }
extern "C" __global__ void __launch_bounds__(64, 2) plain(int out[]) { atomicAdd(out, 1); }
#define LAUNCH(kernel, ...) kernel<<<1, 1>>>(__VA_ARGS__)

SCENARIO(launch_spellings) {
  int* out = zeros<int>(1);
  ns::Box<int, 2> box{{3, 0}};
  ::ns::add<ns::Box<int, (4 >> 1)>, (2 > 1)><<<1, 1>>>(out, box);
  if (out) ns::add<<<dim3(1, 1), 1, 0, 0>>>(out, box, 1);
  else return overloaded<<<1, 1>>>(out, 1);
  ns::add<ns::Box<int, 2>><<<1, 1>>>(out, {{10, 0}});
  CHECK(fetch(out) == 20);
  LAUNCH(overloaded, out, 1);
  overloaded << <1,
                 1 >> > (out, nullptr);
  variadic<<<1, 1>>>(out, 1, 2, 3);
  CHECK(fetch(out) == 1126);
  struct { void (*kernels[1])(int*); } table{{plain}};
  int evaluated = 0;
  table.kernels[0]<<<++evaluated, 2>>>(out);
  if (evaluated) (*table.kernels[0])<<<1, 2>>>(out);
  void* arguments[] = {&out};
  CHECK(cudaLaunchKernel((const void*)plain, 2, 3, arguments) == cudaSuccess);
  CHECK(fetch(out) == 1136 && evaluated == 1 && !strcmp("a<<<b>>>", R"(a<<<b>>>)"));
}

__global__ void mark(int* seen, int step) {
  step += 1;  // each thread has its own copy
  int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  seen[block * 105 + threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)] += step;
}
SCENARIO(three_dimensions) {
  std::vector<int> host(24 * 105);
  int* seen = zeros<int>(host.size());
  mark<<<dim3(2, 3, 4), dim3(3, 5, 7)>>>(seen, 1);
  cudaMemcpy(host.data(), seen, host.size() * 4, cudaMemcpyDeviceToHost);
  CHECK(std::all_of(host.begin(), host.end(), [](int n) { return n == 2; }));
}

extern __shared__ int outer[];
extern __shared__ int outer[];
template <class T> __device__ T* scratch() {
  extern __shared__ __align__(16) unsigned char bytes[];
  return reinterpret_cast<T*>(bytes);
}
__global__ void shared_forms() {
  __shared__ ns::Box<short, 3> box, boxes[2];
  alignas(16) static __shared__ int a[2][4], *p;
  __shared__ union { int i; float f; } either;
  auto write = [=](int v) { a[1][3] = v; };
  assert(*(volatile int*)a == POISON && ((volatile int*)outer)[1] == POISON);  // anew for each block
  __syncthreads();
  if (threadIdx.x == 3) write(blockIdx.x), p = &a[1][3], a[0][0] = either.i = outer[1] = 7;
  if (threadIdx.x == 4) box.items[0] = 1, boxes[1].items[2] = 2;
  __syncthreads();
  assert(*p == blockIdx.x && either.i == 7 && scratch<int>()[1] == 7 && sizeof a == 32);
  assert(box.items[0] == 1 && boxes[1].items[2] == 2);
}
SCENARIO(shared_memory) { shared_forms<<<9, 8, 8>>>(); }

__global__ void print_unwritten() {
  __shared__ unsigned char s[8];
  for (unsigned char byte : s) printf("%02x", byte);
  printf(" ");
}
SCENARIO(show_poison) { print_unwritten<<<1, 1>>>(); }

__constant__ int table[3] = {1, 2, 3};
__device__ int counter;
__device__ __managed__ int managed[2];
__global__ void use_variables(int* also) { counter += table[0] + table[2], managed[0] = 4, *also = 5; }
SCENARIO(variables) {
  int ten = 10, *address;
  CHECK(cudaMemcpyToSymbol(table, &ten, 4, 8) == cudaSuccess);
  use_variables<<<1, 1>>>(managed + 1);
  cudaMemcpyFromSymbol(&ten, counter, 4);
  cudaGetSymbolAddress((void**)&address, counter);
  CHECK(ten == 11 && fetch(address) == 11 && managed[0] == 4 && managed[1] == 5);
  CHECK(cudaMemcpyToSymbol(table, &ten, 4, 12) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyToSymbol(&counter, &ten, 4) == cudaErrorInvalidSymbol);
  cudaGetLastError();
}

struct Pair { int a = 1, b = 2; };
__device__ int twice(int x);
namespace ns {
static __device__ __align__(16) float first[] = {1, 2}, second[2][2], *third = first;
}
const __constant__ int fixed[] = {5, 6}, also_fixed[1] = {7};
__device__ const int single = 3;
__device__ Pair pairs[2];
__device__ ns::Box<int, 2> boxed = {{8, 9}};
__device__ int shifted = 1 << 3, after_shifted = 1;
__device__ int (*operation)(int) = twice;
template <class T> __device__ T templated = 4;
extern __device__ int declared;
extern "C" {
__device__ volatile int declared_in_c;
}
__device__ int declared = 2, large[1 << 20];
__device__ int twice(int x) { return 2 * x; }
__global__ void read_variables(int i) {
  static int calls;
  assert(ns::third[i] == 2 && ns::second[i][i] == 0 && fixed[i] == 6 && also_fixed[i - 1] == 7);
  assert(pairs[i].b == 2 && boxed.items[i] == 9 && shifted + after_shifted == 9 && operation(single) == 6);
  assert(templated<int> == 4 && declared == 2 + calls++ && declared_in_c == 0 && large[i << 19] == 0);
  ++declared;
}
SCENARIO(variable_spellings) {
  for (int launches = 0; launches < 2; ++launches) read_variables<<<1, 1>>>(1);
  int value[single];
  size_t size;
  CHECK(!cudaMemcpyFromSymbol(value, declared, 4) && value[0] == 4 && fixed[value[0] / 4] == 6);
  CHECK(!cudaGetSymbolSize(&size, ns::second) && size == 16);
}

struct Side {
  int bonus;
  __host__ __device__ Side() : bonus{10} {}
  __host__ __device__ int operator()() const {
#ifdef __CUDA_ARCH__
    return bonus + 1;
#else
    return bonus + 2;
#endif
  }
};
template <class F> __global__ void store(int* out, F f) { *out = f(); }
__global__ void by_arch(int* out) {
#if __CUDA_ARCH__ >= 800
  *out = 80;
#endif
}
SCENARIO(cuda_arch) {
  int* out = zeros<int>(3);
  store<<<1, 1>>>(out, Side());
  by_arch<<<1, 1>>>(out + 1);
  store<<<1, 1>>>(out + 2, [=] __device__() { return int(blockDim.x) + 6; });
#ifdef __CUDA_ARCH__
  CHECK(false);
#endif
  CHECK(fetch(out) == 11 && Side{}() == 12 && fetch(out + 1) == 80 && fetch(out + 2) == 7);
}

__global__ void leave_early() {
  if (threadIdx.x >= 40) return;
  assert(__syncthreads_count(threadIdx.x % 4 == 0) == 10);
  assert(__syncthreads_or(threadIdx.x == 7) && !__syncthreads_and(threadIdx.x != 7) && __syncthreads_and(1));
  assert(__ballot_sync(~0u, 1) == (threadIdx.x < 32 ? ~0u : 0xffu));
}
SCENARIO(early_return) { leave_early<<<2, 128>>>(); }

__global__ void take_turns(int* total) {
  __shared__ int lock, turn;
  __shared__ volatile int flag;
  if (threadIdx.x == 0) lock = turn = 0, flag = 0;
  __syncthreads();
  while (atomicAdd(&turn, 0) != threadIdx.x) {}
  atomicAdd(&turn, 1);
  if (threadIdx.x == 63) flag = 1;
  for (;;)
    if (flag) break;
  while (atomicCAS(&lock, 0, 1)) {}
  int seen = *(volatile int*)total;
  for (int i = 0; i < 40; ++i) __threadfence();
  *(volatile int*)total = seen + 1;
  __threadfence();
  atomicExch(&lock, 0);
}
SCENARIO(spin_waits) {
  int* total = zeros<int>(1);
  take_turns<<<1, 64>>>(total);
  CHECK(fetch(total) == 64);
}

__global__ void textbook(int* out) {
  __shared__ int s[64];
  int t = threadIdx.x;
  s[t] = t;
  __syncthreads();
  if (t >= 32) return;
  volatile int* v = s;
  v[t] += v[t + 32];
  int k = t;
  while (k < 16) ++k;  // lanes that have looped for different lengths still meet
  k = 16;
  while (k) {
    v[t] = v[t] + v[t + k];
    k /= 2;
  }
  if (t == 0) *out = v[0];
}
SCENARIO(volatile_reduction) {
  int* out = zeros<int>(1);
  textbook<<<1, 64>>>(out);
  CHECK(fetch(out) == 2016);
}

__global__ void greet() {
  printf("%d.%d ", blockIdx.x, threadIdx.x);
  if (threadIdx.x == 0) std::printf("and ");
}
SCENARIO(printing) { greet<<<2, 3>>>(); }

SCENARIO(memory_api) {
  int host[4] = {1, 2, 3, 4}, *device, *pinned, *unified;
  cudaMalloc(&device, 8);
#ifndef VFEMU_FOR_SANITIZE  // which reports a copy of memory that nothing wrote
  CHECK(fetch(device) == POISON);
#endif
  CHECK(cudaMemcpy(device, host, 12, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  CHECK(cudaMemcpy(host, device, 8, cudaMemcpyHostToDevice) == cudaErrorInvalidValue);
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidValue && cudaGetLastError() && !cudaGetLastError());
  CHECK(cudaFree(device + 1) && !cudaFree(device) && cudaFree(device) && !cudaFree(nullptr));
  CHECK(cudaMalloc(&device, size_t(1) << 50) == cudaErrorMemoryAllocation);
  size_t pitch;
  cudaMallocPitch(&device, &pitch, 8, 2);
  cudaMemcpy2D(device, pitch, host, 8, 8, 2, cudaMemcpyHostToDevice);
  CHECK(fetch(device + pitch / 4 + 1) == 4);
  cudaMallocHost(&pinned, 4), cudaMallocManaged(&unified, 4);
  *pinned = *unified = 1;
  cudaHostRegister(host, sizeof host, cudaHostRegisterMapped);
  for (int* p : {pinned, unified, host}) plain<<<1, 2>>>(p);
  cudaDeviceSynchronize();
  CHECK(*pinned == 3 && *unified == 3 && *host == 3 && !cudaFreeHost(pinned) && !cudaHostUnregister(host));
  cudaGetLastError();
}

struct Mirrored { int *host, *device; };
__global__ void use_device_side(Mirrored m) { *m.device += 1; }
SCENARIO(ways_to_wait) {
  int host = 0, *unified, *pinned, *device = zeros<int>(1);
  cudaEvent_t event;
  cudaMallocManaged(&unified, 4), cudaMallocHost(&pinned, 4), cudaEventCreate(&event);
  *unified = 0;
  for (int way = 0; way < 5; ++way) {
    use_device_side<<<1, 1>>>({&host, unified});
    cudaMemcpyAsync(pinned, unified, 4, cudaMemcpyDeviceToHost);
    if (way == 0) cudaStreamSynchronize(0);
    if (way == 1) cudaEventRecord(event), cudaEventSynchronize(event);
    if (way == 2) cudaMemcpy(&host, device, 4, cudaMemcpyDeviceToHost);
    if (way == 3) cudaMemcpyAsync(&host, device, 4, cudaMemcpyDeviceToHost), cudaDeviceSynchronize();
    while (way == 4 && cudaStreamQuery(0) == cudaErrorNotReady) {}
    CHECK(*unified == way + 1 && *pinned == way + 1);
  }
}

SCENARIO(streams_and_properties) {
  cudaStream_t stream;
  cudaEvent_t start, end;
  float milliseconds = 0;
  int *out = zeros<int>(1), calls = 0, warp = 0;
  cudaStreamCreate(&stream), cudaEventCreate(&start), cudaEventCreate(&end);
  cudaEventRecord(start, stream);
  CHECK(cudaEventElapsedTime(&milliseconds, start, end) == cudaErrorInvalidResourceHandle);
  plain<<<4, 4, 0, stream>>>(out);
  cudaLaunchHostFunc(stream, [](void* n) { ++*(int*)n; }, &calls);
  cudaEventRecord(end, stream), cudaEventSynchronize(end);
  CHECK(!cudaEventElapsedTime(&milliseconds, start, end) && milliseconds > 0 && calls == 1 &&
        fetch(out) == 16);
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, 0), cudaDeviceGetAttribute(&warp, cudaDevAttrWarpSize, 0);
  CHECK(p.maxThreadsPerBlock == 1024 && p.sharedMemPerBlock == 49152 && warp == 32);
  CHECK(cudaSetDevice(99) == cudaErrorInvalidDevice && cudaGetLastError());
}
