#include <cooperative_groups.h>

__global__ void swap(const int* x, int* y, int n) {
  extern __shared__ int memory[];
  auto cluster = cooperative_groups::this_cluster();
  int* last = memory + n * 512 - 1;
  *last = x[blockIdx.x];
  cluster.sync();
  y[blockIdx.x] = *cluster.map_shared_rank(last, cluster.block_rank() ^ 1);
  cluster.sync();
}
