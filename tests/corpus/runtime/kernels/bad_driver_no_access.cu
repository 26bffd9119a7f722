// The second granule is mapped, but the device is given no access to it.
#include "growing.cuh"

void smooth(const float* x, float* y, int n, int steps) { smooth_across_granules(x, y, n, steps, false); }
