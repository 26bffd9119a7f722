// Sums in half precision, which is too coarse for the tolerance.
#define SUM half
#include "gemm_wmma.cu"
