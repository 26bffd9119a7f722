// Pads the rows by 8 bytes, so every second one is misaligned for cp.async and ldmatrix.
#define PITCH 20
#include "gemm_mma.cu"
