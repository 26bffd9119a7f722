// Leaves one group too many in flight, so it reads a stage before its copies have landed.
#define COPIES_LEFT 2
#include "gemm_mma.cu"
