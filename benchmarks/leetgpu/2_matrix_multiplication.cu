constexpr int TILE = 16;

__global__ void multiply(const float* a, const float* b, float* c, int rows, int inner, int columns) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
  float sum = 0;
  for (int at = 0; at < inner; at += TILE) {
    left[y][x] = row < rows && at + x < inner ? a[row * inner + at + x] : 0;
    right[y][x] = at + y < inner && column < columns ? b[(at + y) * columns + column] : 0;
    __syncthreads();
    for (int i = 0; i < TILE; i++) sum += left[y][i] * right[i][x];
    __syncthreads();
  }
  if (row < rows && column < columns) c[row * columns + column] = sum;
}

extern "C" void solve(const float* a, const float* b, float* c, int rows, int inner, int columns) {
  dim3 grid((columns + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
  multiply<<<grid, dim3(TILE, TILE)>>>(a, b, c, rows, inner, columns);
}
