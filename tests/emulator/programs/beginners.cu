// Each `bad_` scenario has a mistake that only the sanitizer finds, and a comment marks its line. The others
// look alike, and are right.
#include <cfloat>
#include <climits>

#include "scenario.cuh"

__global__ void fill(int* out, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = 7;
}
__global__ void twice(int* data) { data[threadIdx.x] *= 2; }  // bad_short_copy

int* unwritten(size_t count) {
  int* memory;
  cudaMalloc(&memory, count * sizeof(int));
  return memory;
}
int host[64];

SCENARIO(bad_direction) { cudaMemcpy(host, zeros<int>(8), 32, cudaMemcpyHostToDevice); }  // bad_direction
SCENARIO(bad_size) {
  if (cudaMemcpy(zeros<int>(8), host, 64, cudaMemcpyHostToDevice)) puts("seen");  // bad_size
  exit(cudaDeviceSynchronize());
}
SCENARIO(bad_short_copy) {
  int* data = unwritten(8);
  cudaMemcpy(data, host, 8, cudaMemcpyHostToDevice);
  twice<<<1, 8>>>(data);
}
SCENARIO(bad_memset) { cudaMemset(host, 0, 4); }  // bad_memset
SCENARIO(bad_free) {
  int* data = unwritten(8);
  cudaFree(data);
  cudaFree(data);  // bad_free
}
SCENARIO(bad_ignored) {
  for (int device = 1; device < 3; ++device) cudaSetDevice(device);  // bad_ignored
  exit(0);
}
SCENARIO(handled_failures) {
  int* data;
  if (cudaMalloc(&data, ~size_t(0) / 2) != cudaSuccess) (void)cudaSetDevice(1);
  for (int i = 0; cudaSetDevice(i); ++i) cudaDeviceSynchronize();
  cudaSetDevice(1);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
  exit([] { return (int)cudaDeviceSynchronize(); }());
}

SCENARIO(bad_all_unwritten) { cudaMemcpy(host, unwritten(8), 32, cudaMemcpyDeviceToHost); }  // bad_all_unwritten
void copy_back(int written, int used) {
  int *data = unwritten(8), *second = unwritten(8);
  fill<<<1, 8>>>(data, written);
  cudaMemcpy(second, data, 32, cudaMemcpyDeviceToDevice);
  cudaMemcpy(host, second, 32, cudaMemcpyDeviceToHost);  // bad_tail_unwritten
  for (int i = 0; i < used; ++i) printf("%d ", host[i]);
}
SCENARIO(bad_tail_unwritten) { copy_back(5, 8); }
SCENARIO(unused_tail) { copy_back(5, 5); }

struct Padded { char tag; double value; };
__global__ void set_members(Padded* p) { p->tag = 1, p->value = 2; }
__global__ void copy_whole(Padded* p) { p[1] = p[0]; }
SCENARIO(padding) {
  auto* p = reinterpret_cast<Padded*>(unwritten(8));
  set_members<<<1, 1>>>(p);
  CHECK(fetch(p).tag == 1);
  copy_whole<<<1, 1>>>(p);
  CHECK(fetch(p + 1).value == 2);
}

__global__ void spread(int* out, int step) { out[threadIdx.x] = int(threadIdx.x) * step; }  // bad_overflow
SCENARIO(bad_overflow) { spread<<<1, 8>>>(zeros<int>(8), 1000000000); }
__global__ void wrap(int* out, int large) {
  atomicAdd(out, large);
  out[1 + threadIdx.x] = unsigned(large) * 3u + __mul24(large, 0x7fffff);
}
SCENARIO(intended_wrapping) {
  volatile int large = INT_MAX;
  wrap<<<1, 4>>>(zeros<int>(8), large + large);  // host code is not checked
  wrap<<<1, 4>>>(zeros<int>(8), INT_MAX);
}

__global__ void largest(float* out) {
  float v = -1.0f - threadIdx.x;
  for (int offset = 16; offset; offset /= 2) v = fmaxf(v, __shfl_xor_sync(~0u, v, offset));  // bad_absent_lane
  if (threadIdx.x % 32 == 0) out[threadIdx.x / 32] = v;
}
SCENARIO(bad_absent_lane) { largest<<<1, 48>>>(zeros<float>(2)); }
__global__ void total_of_16(int* out) {
  int v = 1;
  for (int offset = 8; offset; offset /= 2) v += __shfl_down_sync(~0u, v, offset);
  if (threadIdx.x == 0) *out = v;
}
SCENARIO(absent_lane_unused) {
  int* out = zeros<int>(1);
  total_of_16<<<1, 16>>>(out);
  CHECK(fetch(out) == 16);
}

struct Shape {
  __host__ __device__ virtual int sides() const { return 0; }
  int size = 3;
};
struct Square : Shape {
  __host__ __device__ int sides() const override { return 4; }
};
__global__ void ask(const Shape* shape, int* out) { *out = shape->sides(); }  // bad_host_object
__global__ void measure(const Shape* shape, int* out) { *out = shape->size; }
__global__ void construct(Square* square) { new (square) Square; }
Square* from_host() {
  Square square, *copy = zeros<Square>(1);
  cudaMemcpy(copy, &square, sizeof square, cudaMemcpyHostToDevice);
  return copy;
}
SCENARIO(bad_host_object) { ask<<<1, 1>>>(from_host(), zeros<int>(1)); }
SCENARIO(host_objects_data) { measure<<<1, 1>>>(from_host(), zeros<int>(1)); }
SCENARIO(kernels_object) {
  Square* square = from_host();
  construct<<<1, 1>>>(square);
  ask<<<1, 1>>>(square, zeros<int>(1));
}

__global__ void past_tile(int* out, int row) {
  __shared__ int tile[4][8];
  tile[row][threadIdx.x] = 1;  // bad_row
}
SCENARIO(bad_row) { past_tile<<<1, 3>>>(nullptr, 4); }
__global__ void left_of(const double* in, double* out) { out[threadIdx.x] = in[int(threadIdx.x) - 1]; }  // bad_index
SCENARIO(bad_index) { left_of<<<1, 4>>>(zeros<double>(4), zeros<double>(4)); }
