// With no storage, a device algorithm only says how much it needs.
#include <cub/device/device_scan.cuh>

void scan(const int* x, int* y, int n) {
  size_t bytes = 0;
  cub::DeviceScan::InclusiveSum(nullptr, bytes, x, y, n);
}
