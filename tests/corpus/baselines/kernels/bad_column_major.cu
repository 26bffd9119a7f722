// It passes row-major matrices as if cuBLAS were row-major too. In the second case, cuBLAS refuses lda.
#include <cublas_v2.h>

void gemm(const float* a, const float* b, float* c, int m, int n, int k) {
  const float one = 1, zero = 0;
  cublasHandle_t handle;
  cublasCreate(&handle);
  cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, m, n, k, &one, a, k, b, n, &zero, c, n);
  cublasDestroy(handle);
}
