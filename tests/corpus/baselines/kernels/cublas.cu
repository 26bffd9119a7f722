#include <cublas_v2.h>

#ifndef MODE
#define MODE CUBLAS_DEFAULT_MATH
#endif

void gemm(const float* a, const float* b, float* c, int m, int n, int k) {
  const float one = 1, zero = 0;
  cublasHandle_t handle;
  cublasCreate(&handle);
  cublasSetMathMode(handle, MODE);
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, m, k, &one, b, n, a, k, &zero, c, n);
  cublasDestroy(handle);
}
