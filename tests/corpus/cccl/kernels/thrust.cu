#include <thrust/execution_policy.h>
#include <thrust/scan.h>

void scan(const int* x, int* y, int n) { thrust::inclusive_scan(thrust::device, x, x + n, y); }
