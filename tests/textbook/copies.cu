// Accesses of 1 to 16 bytes: in order, offset, strided and scattered.
#include <cuda_fp16.h>

#include "common.cuh"

struct Particle { float x, y, z, mass; };

__global__ void copy_bytes(const char* in, char* out) { out[global_index()] = in[global_index()]; }

__global__ void add_halves(const half* x, const half* y, half* z) {
  int i = global_index();
  z[i] = __hadd(x[i], y[i]);
}

__global__ void add_half_pairs(const half2* x, const half2* y, half2* z) {
  int i = global_index();
  z[i] = __hadd2(x[i], y[i]);
}

__global__ void copy_doubles(const double* in, double* out) { out[global_index()] = in[global_index()]; }

__global__ void scale_float4(const float4* in, float4* out) {
  float4 v = in[global_index()];
  out[global_index()] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}

__global__ void length_of_float4(const float4* in, float* out) {
  int i = global_index();
  out[i] = in[i].x * in[i].x + in[i].y * in[i].y + in[i].z * in[i].z + in[i].w * in[i].w;
}

__global__ void copy_offset(const float* in, float* out, int offset) {
  int i = global_index() + offset;
  out[i] = in[i];
}

__global__ void copy_strided(const float* in, float* out, int stride) {
  int i = global_index() * stride;
  out[i] = in[i];
}

__global__ void copy_chunks(const float* in, float* out, int each) {
  for (int j = 0; j < each; ++j) out[global_index() * each + j] = in[global_index() * each + j];
}

__global__ void gather(const unsigned char* index, const float* table, float* out) {
  int which = index[global_index()];
  out[global_index()] = __ldg(&table[which]);
}

__global__ void move_structs(Particle* particles) {
  Particle p = particles[global_index()];
  p.x += p.mass, p.y += p.mass, p.z += p.mass, p.mass *= 2;
  particles[global_index()] = p;
}

__global__ void move_arrays(float* x, float* y, float* z, float* mass) {
  int i = global_index();
  float m = mass[i];
  x[i] += m;
  y[i] += m;
  z[i] += m;
  mass[i] = 2 * m;
}

__global__ void to_grey(const uchar3* colour, unsigned char* grey) {
  uchar3 pixel = colour[global_index()];
  grey[global_index()] = (pixel.x + pixel.y + pixel.z) / 3;
}

__global__ void rows_by_thread(const float* a, const float* x, float* y, int n) {
  int row = global_index();
  float total = 0;
  for (int j = 0; j < n; ++j) total += a[row * n + j] * x[j];
  y[row] = total;
}

__global__ void rows_by_warp(const float* a, const float* x, float* y, int n) {
  int row = global_index() / 32, lane = threadIdx.x % 32;
  float total = 0;
  for (int j = lane; j < n; j += 32) total += a[row * n + j] * x[j];
  for (int offset = 16; offset > 0; offset /= 2) total += __shfl_down_sync(~0u, total, offset);
  if (lane == 0) y[row] = total;
}

int main(int argc, char** argv) {
  int side = 128 * scale(argc, argv), n = side * side;
  float *a = zeros<float>(8 * n), *b = zeros<float>(8 * n), *c = zeros<float>(8 * n);
  unsigned char* bytes = random_bytes(3 * n);
  copy_bytes<<<n / 32, 32>>>((char*)a, (char*)b);
  add_halves<<<n / 256, 256>>>((half*)a, (half*)b, (half*)c);
  add_half_pairs<<<n / 512, 256>>>((half2*)a, (half2*)b, (half2*)c);
  copy_doubles<<<n / 96, 96>>>((double*)a, (double*)b);
  scale_float4<<<n / 256, 256>>>((float4*)a, (float4*)b);
  length_of_float4<<<n / 256, 256>>>((float4*)a, b);
  copy_offset<<<n / 768, 768>>>(a, b, 1);
  copy_strided<<<n / 256, 256>>>(a, b, 2);
  copy_chunks<<<n / 256, 256>>>(a, b, 8);
  gather<<<n / 256, 256>>>(bytes, a, b);
  move_structs<<<n / 256, 256>>>((Particle*)a);
  move_arrays<<<n / 256, 256>>>(a, a + n, a + 2 * n, a + 3 * n);
  to_grey<<<n / 256, 256>>>((uchar3*)bytes, (unsigned char*)b);
  rows_by_thread<<<side / 128, 128>>>(a, b, c, side);
  rows_by_warp<<<side / 4, 128>>>(a, b, c, side);
  return cudaDeviceSynchronize();
}
