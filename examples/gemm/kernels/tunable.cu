// The register-tiled kernel with its choices left open, for `vfunc tune`:
//   BM, BN, BK  the tile of C that a block computes, and how far along k it goes in one step
//   TM, TN      the elements of that tile that a thread holds in registers
//   STAGES      2 fetches the next step's tiles while this step's are multiplied
//   PAD         floats after each row of A's tile, which spread its stores over the banks
//   UNROLL      of the loop within a step
__global__ void gemm(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c, int m, int n, int k) {
  constexpr int ROWS = BM / TM, COLS = BN / TN, THREADS = ROWS * COLS, UNROLLED = UNROLL;
  constexpr int FROM_A = BM * BK / THREADS, FROM_B = BK * BN / THREADS;
  __shared__ __align__(16) float tile_a[STAGES][BK][BM + PAD];  // transposed
  __shared__ __align__(16) float tile_b[STAGES][BK][BN];
  const int top = blockIdx.y * BM, left = blockIdx.x * BN, thread = threadIdx.x;
  // A thread's elements come in runs of four, so that a warp reads whole rows of shared memory.
  auto row_of = [&](int r) { return (r / 4 * ROWS + thread / COLS) * 4 + r % 4; };
  auto col_of = [&](int s) { return (s / 4 * COLS + thread % COLS) * 4 + s % 4; };
  float sum[TM][TN] = {}, next_a[FROM_A], next_b[FROM_B];

  auto fetch = [&](int start) {
#pragma unroll
    for (int i = 0; i < FROM_A; ++i) {
      int row = top + (i * THREADS + thread) / BK, col = start + (i * THREADS + thread) % BK;
      next_a[i] = row < m && col < k ? a[row * k + col] : 0;
    }
#pragma unroll
    for (int i = 0; i < FROM_B; ++i) {
      int row = start + (i * THREADS + thread) / BN, col = left + (i * THREADS + thread) % BN;
      next_b[i] = row < k && col < n ? b[row * n + col] : 0;
    }
  };

  if (STAGES == 2) fetch(0);
  for (int start = 0, stage = 0; start < k; start += BK, stage = (stage + 1) % STAGES) {
    if (STAGES == 1) fetch(start);
#pragma unroll
    for (int i = 0; i < FROM_A; ++i) tile_a[stage][(i * THREADS + thread) % BK][(i * THREADS + thread) / BK] = next_a[i];
#pragma unroll
    for (int i = 0; i < FROM_B; ++i) tile_b[stage][(i * THREADS + thread) / BN][(i * THREADS + thread) % BN] = next_b[i];
    __syncthreads();
    if (STAGES == 2) fetch(start + BK);
#pragma unroll UNROLLED
    for (int i = 0; i < BK; ++i) {
#pragma unroll
      for (int r = 0; r < TM; ++r) {
#pragma unroll
        for (int s = 0; s < TN; ++s) sum[r][s] += tile_a[stage][i][row_of(r)] * tile_b[stage][i][col_of(s)];
      }
    }
    if (STAGES == 1) __syncthreads();
  }

#pragma unroll
  for (int r = 0; r < TM; ++r) {
#pragma unroll
    for (int s = 0; s < TN; ++s)
      if (top + row_of(r) < m && left + col_of(s) < n) c[(top + row_of(r)) * n + left + col_of(s)] = sum[r][s];
  }
}
