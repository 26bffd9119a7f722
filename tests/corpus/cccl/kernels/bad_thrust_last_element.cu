// The end of a Thrust range is one past its last element.
#include <thrust/execution_policy.h>
#include <thrust/tabulate.h>

struct SumUpTo {
  const int* x;
  __device__ int operator()(int last) const {
    int sum = 0;
    for (int i = 0; i <= last; ++i) sum += x[i];
    return sum;
  }
};

void scan(const int* x, int* y, int n) { thrust::tabulate(thrust::device, y, &y[n - 1], SumUpTo{x}); }
