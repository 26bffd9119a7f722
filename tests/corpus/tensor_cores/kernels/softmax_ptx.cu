// A warp for each row of 128, with vector accesses, shuffles and approximate functions in PTX.
#ifndef LAST_LANE
#define LAST_LANE 31
#endif

__global__ void kernel(const float* x, float* y) {
  float v[4], total = 0;
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  int start = blockIdx.x * 128 + 4 * lane;
  asm("ld.global.nc.v4.f32 {%0, %1, %2, %3}, [%4];"
      : "=f"(v[0]), "=f"(v[1]), "=f"(v[2]), "=f"(v[3]) : "l"(x + start));
  for (float& each : v) {
    asm("mul.f32 %0, %0, 0f3FB8AA3B; ex2.approx.ftz.f32 %0, %0;" : "+f"(each));
    total += each;
  }
  for (int distance = 16; distance; distance /= 2)
    asm volatile("{ .reg .f32 other; shfl.sync.bfly.b32 other, %0, %1, %2, 0xffffffff;"
                 "add.f32 %0, %0, other; }"
                 : "+f"(total) : "r"(distance), "n"(LAST_LANE));
  asm("rcp.approx.f32 %0, %0;" : "+f"(total));
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};"
               :: "l"(y + start), "f"(v[0] * total), "f"(v[1] * total), "f"(v[2] * total), "f"(v[3] * total));
}

extern "C" void softmax(const float* x, float* y, int m) { kernel<<<m, 32>>>(x, y); }
