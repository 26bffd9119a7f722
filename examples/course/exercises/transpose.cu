// Exercise 2: y is x transposed; both are row-major. baselines/plain_transpose.cu is right but slow, since
// neighbouring threads write far apart. Pass each tile through shared memory, so that neighbouring
// threads both read and write neighbouring elements. Then rid it of bank conflicts.

constexpr int TILE = 32, ROWS_AT_ONCE = 8;

__global__ void transpose_kernel(const float* x, float* y, int rows, int cols) {
  // TODO: load a tile, wait for the whole block, and store it. Tiles at the edges are not full.
}

void transpose(const float* x, float* y, int rows, int cols) {
  dim3 grid((cols + TILE - 1) / TILE, (rows + TILE - 1) / TILE);
  transpose_kernel<<<grid, dim3(TILE, ROWS_AT_ONCE)>>>(x, y, rows, cols);
}
