// One block streams its tiles through a cuda::pipeline. A cuda::barrier's completion step carries their sum.
#include <cuda/barrier>
#include <cuda/pipeline>

#ifndef STAGE_TO_READ
#define STAGE_TO_READ (tile % 2)
#endif
#ifndef WAIT_FOR_TILE
#define WAIT_FOR_TILE __syncthreads()
#endif

constexpr int TILE = 64;

struct Carry {
  int *before, *total;
  __device__ void operator()() noexcept { *before += *total; }
};

__global__ void scan_all(const int* x, int* y, int n) {
  using Barrier = cuda::barrier<cuda::thread_scope_block, Carry>;
  __shared__ int tiles[2][TILE], before, total;
  __shared__ alignas(Barrier) char room[sizeof(Barrier)];
  Barrier& barrier = *reinterpret_cast<Barrier*>(room);
  int own = threadIdx.x;
  if (own == 0) new (room) Barrier(TILE, {&before, &total}), before = total = 0;
  __syncthreads();
  auto pipeline = cuda::make_pipeline();
  auto fetch = [&](int tile) {
    int i = tile * TILE + own, *to = &tiles[tile % 2][own];
    pipeline.producer_acquire();
    *to = 0;
    if (i < n) cuda::memcpy_async(to, x + i, sizeof(int), pipeline);
    pipeline.producer_commit();
  };
  fetch(0);
  for (int tile = 0; tile * TILE < n; ++tile) {
    fetch(tile + 1);
    pipeline.consumer_wait();
    WAIT_FOR_TILE;
    int sum = 0;
    for (int i = 0; i <= own; ++i) sum += tiles[STAGE_TO_READ][i];
    if (tile * TILE + own < n) y[tile * TILE + own] = before + sum;
    if (own == TILE - 1) total = sum;
    pipeline.consumer_release();
    barrier.arrive_and_wait();
  }
}

void scan(const int* x, int* y, int n) { scan_all<<<1, TILE>>>(x, y, n); }
