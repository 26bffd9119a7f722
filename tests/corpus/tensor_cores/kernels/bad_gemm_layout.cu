// Takes a lane's four sums for neighbours in one row.
#define ROW_OF(i) (lane / 2)
#define COLUMN_OF(i) (lane % 2 * 4 + i)
#include "gemm_mma.cu"
