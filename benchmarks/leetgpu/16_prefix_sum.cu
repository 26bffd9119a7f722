// One block scans the array, a piece at a time.
__global__ void scan(const float* in, float* out, int n) {
  __shared__ double of_warp[8];
  int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  double carried = 0;
  for (int i = threadIdx.x; i - (int)threadIdx.x < n; i += 256) {
    double sum = i < n ? in[i] : 0;
    for (int step = 1; step < 32; step *= 2) {
      double earlier = __shfl_up_sync(~0u, sum, step);
      if (lane >= step) sum += earlier;
    }
    if (lane == 31) of_warp[warp] = sum;
    __syncthreads();
    for (int other = 0; other < 8; other++) {
      if (other == warp && i < n) out[i] = carried + sum;
      carried += of_warp[other];
    }
    __syncthreads();
  }
}

extern "C" void solve(const float* in, float* out, int n) { scan<<<1, 256>>>(in, out, n); }
