struct Problem {
  float2* x;
  float2 by;
  int n;
};

__global__ void rotate(Problem p, float2* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < p.n) y[i] = {p.x[i].x * p.by.x - p.x[i].y * p.by.y, p.x[i].x * p.by.y + p.x[i].y * p.by.x};
}
