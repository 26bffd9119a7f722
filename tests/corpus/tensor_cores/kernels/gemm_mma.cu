// cp.async into two stages, ldmatrix and mma.sync. Four warps compute 32 x 32 of A times B transposed.
#include <cuda_fp16.h>

#ifndef PITCH
#define PITCH 24
#endif
#ifndef COPIES_LEFT
#define COPIES_LEFT 1
#endif
#ifndef ROW_OF
#define ROW_OF(i) (lane / 4 + i / 2 * 8)
#define COLUMN_OF(i) (lane % 4 * 2 + i % 2)
#endif

__device__ unsigned in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

__global__ void kernel(const half* a, const half* b, float* c, int n, int k) {
  __shared__ alignas(16) half tiles[2][2][32][PITCH];
  int lane = threadIdx.x % 32, top = threadIdx.x / 64 * 16, left = threadIdx.x / 32 % 2 * 16;
  int side = threadIdx.x / 64, row = threadIdx.x % 64 / 2, part = threadIdx.x % 2 * 8;
  const half* source = (side ? b + blockIdx.x * 32 * k : a + blockIdx.y * 32 * k) + row * k + part;
  auto fetch = [&](int step) {
    if (16 * step < k)
      asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], %2;"
                   :: "r"(in_shared(&tiles[step % 2][side][row][part])), "l"(source + 16 * step), "n"(16));
    asm volatile("cp.async.commit_group;");
  };
  float sums[2][4] = {};
  fetch(0);
  for (int step = 0; 16 * step < k; ++step) {
    fetch(step + 1);
    asm volatile("cp.async.wait_group %0;" ::"n"(COPIES_LEFT));
    __syncthreads();
    unsigned x[4], y[2];
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(in_shared(&tiles[step % 2][0][top + lane % 16][lane / 16 * 8])));
    for (int j = 0; j < 2; ++j) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                   : "=r"(y[0]), "=r"(y[1])
                   : "r"(in_shared(&tiles[step % 2][1][left + 8 * j + lane % 8][lane / 8 % 2 * 8])));
      asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
          : "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(y[0]), "r"(y[1]));
    }
    __syncthreads();
  }
  c += (blockIdx.y * 32 + top) * n + blockIdx.x * 32 + left;
  for (int j = 0; j < 2; ++j)
    for (int i = 0; i < 4; ++i) c[ROW_OF(i) * n + 8 * j + COLUMN_OF(i)] = sums[j][i];
}

extern "C" void gemm(const half* a, const half* b, float* c, int m, int n, int k) {
  kernel<<<dim3(n / 32, m / 32), 128>>>(a, b, c, n, k);
}
