// Does not saturate, so what is beyond 448 becomes NaN.
#define SATURATION __NV_NOSAT
#include "quantize_fp8.cu"
