// Products of matrices and vectors, all of which are BLAS's GEMM here.
#pragma once
#include "handles.h"

namespace vfemu::blas {

// How tensor cores round.
enum class Rounding : long { none, inputs_to_tf32, sums_to_half };

inline double to_half(double value) { return __half2float(__double2half(value)); }
inline double to_tf32(double value) {
  return value != value ? value : bit_cast<float>((bit_cast<unsigned>(float(value)) + 0x1000) & ~0x1fffu);
}

// c = alpha * a * b + beta * c, in a kernel. What a zero multiplies is not read, so it may be NaN.
inline void multiply(Type type, const Scalar& alpha, const Array& a, const Array& b, const Scalar& beta,
                     const Array& c, Rounding rounding = Rounding::none) {
  constexpr long TERMS_PER_INSTRUCTION = 16;
  long m = c.rows, n = c.columns, k = alpha.is(0) ? 0 : a.columns, leading = k ? k : 1;
  if (m == 1 || n == 1) type = type.for_long_sums();
  Packed left(type, a, k), right(type, b, k), result(type, c, !beta.is(0));
  auto gemm = [&](long first, long count, const Scalar& scale, const Scalar& keep, Packed& sums) {
    call("?gemm", type, "N", "N", &m, &n, &count, PackedScalar(type, scale).data,
         left.data + first * m * type.bytes(), &m, right.data + first * type.bytes(), &leading,
         PackedScalar(type, keep).data, sums.data, &m);
  };
  if (rounding == Rounding::sums_to_half) {
    Packed sums(type, m * n);
    for (long first = 0; first < k; first += TERMS_PER_INSTRUCTION) {
      gemm(first, k - first < TERMS_PER_INSTRUCTION ? k - first : TERMS_PER_INSTRUCTION, 1, 1, sums);
      sums.change_each(to_half);
    }
    for (long i = 0; i < m * n; ++i)
      result.set(i, alpha.value[0] * sums.get(i) + beta.value[0] * result.get(i));
  } else {
    bool has_vector = m == 1 || n == 1 || k == 1;  // then cuBLAS does without tensor cores
    if (rounding == Rounding::inputs_to_tf32 && !has_vector)
      left.change_each(to_tf32), right.change_each(to_tf32);
    gemm(0, k, alpha, beta, result);
  }
  result.write_to(c);
}

// One argument of a product, or of each in a batch.
struct Operand {
  const void* data;  // an array of pointers on the device, if the batch has those
  cudaDataType type;
  long step;  // a matrix's leading dimension, or a vector's increment
  long batch_step = 0;
};

struct Batch {
  long count = 1, has_pointers = false;
};

// The arrays of one argument in a batch.
struct Arrays {
  Array first;
  char* const* pointers;
  long batch_step;

  template <class Make>
  Arrays(const char* name, const Operand& operand, const Batch& batch, Make make)
      : first(make(name, batch.has_pointers ? nullptr : operand.data)),
        pointers(batch.has_pointers ? (char* const*)device_view(operand.data, name, {sizeof(void*)})
                                    : nullptr),
        batch_step(operand.batch_step) {}
  bool is_same(const Arrays& other) const {
    return (first.data || pointers) && first.data == other.first.data && pointers == other.pointers;
  }
  Array at(long index, const Batch& batch) const {
    Array array = first.moved(index * batch_step);
    if (batch.has_pointers) array.data = pointers[index] + ptrdiff_t(first.data);
    return array;
  }
};

inline bool is_operation(cublasOperation_t op) {
  return op == CUBLAS_OP_N || op == CUBLAS_OP_T || op == CUBLAS_OP_C;
}

// Whether a matrix that is `rows` by `columns` after `op` fits its leading dimension.
inline bool fits(const Operand& matrix, cublasOperation_t op, long rows, long columns) {
  return matrix.step >= 1 && matrix.step >= (op == CUBLAS_OP_N ? rows : columns);
}

inline Arrays matrices(const char* name, const Operand& x, cublasOperation_t op, long rows, long columns,
                       const Batch& batch = {}) {
  return {name, x, batch, [&](const char* name, const void* data) {
            if (op == CUBLAS_OP_N) return Array::matrix(name, data, x.type, rows, columns, x.step);
            return Array::matrix(name, data, x.type, columns, rows, x.step).transposed(op == CUBLAS_OP_C);
          }};
}

inline Arrays vectors(const char* name, const Operand& x, long count, const Batch& batch = {}) {
  return {name, x, batch, [&](const char* name, const void* data) {
            return Array::vector(name, data, x.type, count, x.step);
          }};
}

// That is a race, which only a small product survives.
inline Status skip_in_place() {
  return lacks("a product in cuBLAS whose result overwrites one of its inputs");
}

inline Status launch_products(const Call& call, Type scale, const void* alpha_at, const Arrays& a,
                              const Arrays& b, const Scalar& beta, const Arrays& c, const Batch& batch,
                              Rounding rounding = Rounding::none) {
  Scalar alpha(call, "alpha", alpha_at, scale);
  bool reads_inputs = a.first.columns && !(call.has_host_scalars() && alpha.is(0));
  if (reads_inputs && (c.is_same(a) || c.is_same(b))) return skip_in_place();
  return call.launch([=] {
    for (long i = 0; i < batch.count; ++i)
      multiply(scale.for_blas(), alpha.in_kernel(), a.at(i, batch), b.at(i, batch), beta.in_kernel(),
               c.at(i, batch), rounding);
  });
}

// The arithmetic of a product: the type of alpha and beta, and the rounding.
struct Precision {
  cudaDataType scale;
  Rounding rounding = Rounding::none;
  bool is_supported = true;
};

inline Precision precision_of(cublasHandle_t handle, cublasComputeType_t compute, const Operand& a,
                              const Operand& b, const Operand& c) {
  auto is = [&](cudaDataType in, cudaDataType out) { return a.type == in && b.type == in && c.type == out; };
  bool is_single = is(CUDA_R_32F, CUDA_R_32F) || is(CUDA_C_32F, CUDA_C_32F);
  bool is_narrow = is(CUDA_R_16F, CUDA_R_16F) || is(CUDA_R_16F, CUDA_R_32F) || is(CUDA_R_16BF, CUDA_R_16BF) ||
                   is(CUDA_R_16BF, CUDA_R_32F);
  bool are_words = (a.step | b.step | size_t(a.data) | size_t(b.data)) % 4 == 0;
  bool is_bytes = is(CUDA_R_8I, CUDA_R_32F) || is(CUDA_C_8I, CUDA_C_32F);
  auto single = [&](bool is_fast) {
    return Precision{c.type == CUDA_C_32F ? CUDA_C_32F : CUDA_R_32F,
                     is_single && is_fast ? Rounding::inputs_to_tf32 : Rounding::none,
                     is_single || is_narrow || is_bytes};
  };
  int mode = handle ? handle->math_mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION : 0;
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC: return {CUDA_R_16F, Rounding::sums_to_half, is(CUDA_R_16F, CUDA_R_16F)};
    case CUBLAS_COMPUTE_32I:
    case CUBLAS_COMPUTE_32I_PEDANTIC:
      return {CUDA_R_32I, Rounding::none, is(CUDA_R_8I, CUDA_R_32I) && are_words};
    case CUBLAS_COMPUTE_32F:
      return single(mode == CUBLAS_TF32_TENSOR_OP_MATH || mode == CUBLAS_TENSOR_OP_MATH);
    case CUBLAS_COMPUTE_32F_FAST_16F:  // these allow narrower types, but Hopper uses TF32 for them too
    case CUBLAS_COMPUTE_32F_FAST_16BF:
    case CUBLAS_COMPUTE_32F_FAST_TF32: return single(true);
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC:
      return {c.type, Rounding::none, is(CUDA_R_64F, CUDA_R_64F) || is(CUDA_C_64F, CUDA_C_64F)};
    default: return single(false);
  }
}

inline Status gemm(const Call& call, cublasOperation_t op_a, cublasOperation_t op_b, long m, long n, long k,
                   const void* alpha, const Operand& a, const Operand& b, const void* beta, const Operand& c,
                   cublasComputeType_t compute, const Batch& batch = {}) {
  if (!call.handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!is_operation(op_a) || !is_operation(op_b)) return call.refuse("transa or transb is no operation");
  if (m < 0 || n < 0 || k < 0 || batch.count < 0) return call.refuse("a size is negative");
  if (!fits(a, op_a, m, k)) return call.refuse("lda is less than the number of rows that A is stored with");
  if (!fits(b, op_b, k, n)) return call.refuse("ldb is less than the number of rows that B is stored with");
  if (!fits(c, CUBLAS_OP_N, m, n)) return call.refuse("ldc is less than m");
  if (!m || !n || !batch.count) return CUBLAS_STATUS_SUCCESS;
  if (!alpha || !beta) return call.refuse("alpha or beta is a null pointer");
  Precision precision = precision_of(call.handle, compute, a, b, c);
  if (!precision.is_supported) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (Type(a.type).real == CUDA_R_8I && op_b != CUBLAS_OP_N)  // a GPU may refuse it, by no documented rule
    return lacks("cuBLAS's GEMM of int8 with B transposed");
  return launch_products(call, precision.scale, alpha, matrices("A", a, op_a, m, k, batch),
                         matrices("B", b, op_b, k, n, batch), {call, "beta", beta, precision.scale},
                         matrices("C", c, CUBLAS_OP_N, m, n, batch), batch, precision.rounding);
}

inline Status gemv(const Call& call, cublasOperation_t op, long m, long n, const void* alpha,
                   const Operand& a, const Operand& x, const void* beta, const Operand& y,
                   const Batch& batch = {}) {
  if (!call.handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!is_operation(op)) return call.refuse("trans is no operation");
  if (m < 0 || n < 0 || batch.count < 0) return call.refuse("a size is negative");
  if (!fits(a, CUBLAS_OP_N, m, n)) return call.refuse("lda is less than m");
  if (!y.step) return call.refuse("incy is 0");
  if (!m || !n || !batch.count) return CUBLAS_STATUS_SUCCESS;
  if (!alpha || !beta) return call.refuse("alpha or beta is a null pointer");
  if (op != CUBLAS_OP_N) std::swap(m, n);
  return launch_products(call, a.type, alpha, matrices("A", a, op, m, n, batch), vectors("x", x, n, batch),
                         {call, "beta", beta, a.type}, vectors("y", y, m, batch), batch);
}

inline Status ger(const Call& call, long m, long n, const void* alpha, const Operand& x, const Operand& y,
                  const Operand& a, bool conjugates) {
  if (!call.handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (m < 0 || n < 0) return call.refuse("a size is negative");
  if (!x.step || !y.step) return call.refuse("incx or incy is 0");
  if (!fits(a, CUBLAS_OP_N, m, n)) return call.refuse("lda is less than m");
  if (!m || !n) return CUBLAS_STATUS_SUCCESS;
  if (!alpha) return call.refuse("alpha is a null pointer");
  Arrays row = vectors("y", y, n);
  row.first = row.first.transposed(conjugates);
  return launch_products(call, a.type, alpha, vectors("x", x, m), row, 1, matrices("A", a, CUBLAS_OP_N, m, n),
                         {});
}

// c = alpha * a + beta * b
inline Status geam(const Call& call, cublasOperation_t op_a, cublasOperation_t op_b, long m, long n,
                   const void* alpha_at, const Operand& a, const void* beta_at, const Operand& b,
                   const Operand& c) {
  if (!call.handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!is_operation(op_a) || !is_operation(op_b)) return call.refuse("transa or transb is no operation");
  if (m < 0 || n < 0) return call.refuse("a size is negative");
  if (!fits(a, op_a, m, n) || !fits(b, op_b, m, n) || !fits(c, CUBLAS_OP_N, m, n))
    return call.refuse("a leading dimension is less than the number of rows that its matrix is stored with");
  if (!m || !n) return CUBLAS_STATUS_SUCCESS;
  auto is_in_the_way = [&](const Operand& x, cublasOperation_t op) {
    return x.data == c.data && (op != CUBLAS_OP_N || x.step != c.step);
  };
  if (is_in_the_way(a, op_a) || is_in_the_way(b, op_b)) return call.refuse("it cannot transpose in place");
  if (!alpha_at || !beta_at) return call.refuse("alpha or beta is a null pointer");
  struct Term { Scalar scale; Array matrix; };
  Term first{{call, "alpha", alpha_at, c.type}, matrices("A", a, op_a, m, n).first};
  Term second{{call, "beta", beta_at, c.type}, matrices("B", b, op_b, m, n).first};
  Array to = matrices("C", c, CUBLAS_OP_N, m, n).first;
  return call.launch([=] {
    Packed sum(to.type, m * n);
    for (const Term& term : {first, second})
      if (Scalar scale = term.scale.in_kernel(); !scale.is(0))
        blas::call("?axpy", to.type, &sum.count, PackedScalar(to.type, scale).data,
                   Packed(to.type, term.matrix).data, &ONE, sum.data, &ONE);
    sum.write_to(to);
  });
}

}  // namespace vfemu::blas

#define VFEMU_GEMM_START \
  cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k
#define VFEMU_GEMM(name, ...) vfemu::blas::gemm({name, handle}, op_a, op_b, m, n, k, alpha, __VA_ARGS__)
#define VFEMU_PLAIN_GEMM(name, text, T, type, compute)                                          \
  inline cublasStatus_t name(VFEMU_GEMM_START, const T* alpha, const T* a, int lda, const T* b, \
                                     int ldb, const T* beta, T* c, int ldc) {                   \
    return VFEMU_GEMM(text, {a, type, lda}, {b, type, ldb}, beta, {c, type, ldc}, compute);     \
  }
#define VFEMU_GEMMS(name, suffix, T, type, compute)                                                       \
  VFEMU_PLAIN_GEMM(name##suffix, #name, T, type, compute)                                                 \
  inline cublasStatus_t name##Batched(VFEMU_GEMM_START, const T* alpha, const T* const a[], int lda,      \
                                      const T* const b[], int ldb, const T* beta, T* const c[], int ldc,  \
                                      int count) {                                                        \
    return VFEMU_GEMM(#name "Batched", {a, type, lda}, {b, type, ldb}, beta, {c, type, ldc}, compute,     \
                      {count, true});                                                                     \
  }                                                                                                       \
  inline cublasStatus_t name##StridedBatched(VFEMU_GEMM_START, const T* alpha, const T* a, int lda,       \
                                             long long step_a, const T* b, int ldb, long long step_b,     \
                                             const T* beta, T* c, int ldc, long long step_c, int count) { \
    return VFEMU_GEMM(#name "StridedBatched", {a, type, lda, step_a}, {b, type, ldb, step_b}, beta,       \
                      {c, type, ldc, step_c}, compute, {count});                                          \
  }
VFEMU_GEMMS(cublasHgemm, , __half, CUDA_R_16F, CUBLAS_COMPUTE_16F)
VFEMU_GEMMS(cublasSgemm, _v2, float, CUDA_R_32F, CUBLAS_COMPUTE_32F)
VFEMU_GEMMS(cublasDgemm, _v2, double, CUDA_R_64F, CUBLAS_COMPUTE_64F)
VFEMU_GEMMS(cublasCgemm, _v2, cuComplex, CUDA_C_32F, CUBLAS_COMPUTE_32F)
VFEMU_GEMMS(cublasZgemm, _v2, cuDoubleComplex, CUDA_C_64F, CUBLAS_COMPUTE_64F)
VFEMU_GEMMS(cublasCgemm3m, , cuComplex, CUDA_C_32F, CUBLAS_COMPUTE_32F)
VFEMU_PLAIN_GEMM(cublasZgemm3m, "cublasZgemm3m", cuDoubleComplex, CUDA_C_64F, CUBLAS_COMPUTE_64F)

#define VFEMU_MIXED_GEMM(name, Scale, ...)                                                             \
  inline cublasStatus_t name(VFEMU_GEMM_START, const Scale* alpha, const void* a, cudaDataType type_a, \
                             int lda, const void* b, cudaDataType type_b, int ldb, const Scale* beta,  \
                             void* c, cudaDataType type_c, int ldc, ##__VA_ARGS__)
#define VFEMU_MIXED_OPERANDS {a, type_a, lda}, {b, type_b, ldb}, beta, {c, type_c, ldc}
VFEMU_MIXED_GEMM(cublasSgemmEx, float) {
  return VFEMU_GEMM("cublasSgemmEx", VFEMU_MIXED_OPERANDS, CUBLAS_COMPUTE_32F);
}
VFEMU_MIXED_GEMM(cublasCgemmEx, cuComplex) {
  return VFEMU_GEMM("cublasCgemmEx", VFEMU_MIXED_OPERANDS, CUBLAS_COMPUTE_32F);
}
VFEMU_MIXED_GEMM(cublasGemmEx, void, cublasComputeType_t compute, cublasGemmAlgo_t) {
  return VFEMU_GEMM("cublasGemmEx", VFEMU_MIXED_OPERANDS, compute);
}
inline cublasStatus_t cublasGemmBatchedEx(VFEMU_GEMM_START, const void* alpha, const void* const a[],
                                          cudaDataType type_a, int lda, const void* const b[],
                                          cudaDataType type_b, int ldb, const void* beta, void* const c[],
                                          cudaDataType type_c, int ldc, int count,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  return VFEMU_GEMM("cublasGemmBatchedEx", VFEMU_MIXED_OPERANDS, compute, {count, true});
}
inline cublasStatus_t cublasGemmStridedBatchedEx(VFEMU_GEMM_START, const void* alpha, const void* a,
                                                 cudaDataType type_a, int lda, long long step_a,
                                                 const void* b, cudaDataType type_b, int ldb,
                                                 long long step_b, const void* beta, void* c,
                                                 cudaDataType type_c, int ldc, long long step_c, int count,
                                                 cublasComputeType_t compute, cublasGemmAlgo_t) {
  return VFEMU_GEMM("cublasGemmStridedBatchedEx", {a, type_a, lda, step_a}, {b, type_b, ldb, step_b}, beta,
                    {c, type_c, ldc, step_c}, compute, {count});
}

#define VFEMU_GEMV_START cublasHandle_t handle, cublasOperation_t op, int m, int n
#define VFEMU_GEMV(name, ...) vfemu::blas::gemv({name, handle}, op, m, n, alpha, __VA_ARGS__)
#define VFEMU_GER(name, T, type, conjugates)                                                       \
  inline cublasStatus_t name##_v2(cublasHandle_t handle, int m, int n, const T* alpha, const T* x, \
                                  int incx, const T* y, int incy, T* a, int lda) {                 \
    return vfemu::blas::ger({#name, handle}, m, n, alpha, {x, type, incx}, {y, type, incy},        \
                            {a, type, lda}, conjugates);                                           \
  }
#define VFEMU_LEVEL_2(prefix, T, type)                                                                      \
  inline cublasStatus_t prefix##gemv_v2(VFEMU_GEMV_START, const T* alpha, const T* a, int lda, const T* x,  \
                                        int incx, const T* beta, T* y, int incy) {                          \
    return VFEMU_GEMV(#prefix "gemv", {a, type, lda}, {x, type, incx}, beta, {y, type, incy});              \
  }                                                                                                         \
  inline cublasStatus_t prefix##gemvBatched(VFEMU_GEMV_START, const T* alpha, const T* const a[], int lda,  \
                                            const T* const x[], int incx, const T* beta, T* const y[],      \
                                            int incy, int count) {                                          \
    return VFEMU_GEMV(#prefix "gemvBatched", {a, type, lda}, {x, type, incx}, beta, {y, type, incy},        \
                      {count, true});                                                                       \
  }                                                                                                         \
  inline cublasStatus_t prefix##gemvStridedBatched(                                                         \
      VFEMU_GEMV_START, const T* alpha, const T* a, int lda, long long step_a, const T* x, int incx,        \
      long long step_x, const T* beta, T* y, int incy, long long step_y, int count) {                       \
    return VFEMU_GEMV(#prefix "gemvStridedBatched", {a, type, lda, step_a}, {x, type, incx, step_x}, beta,  \
                      {y, type, incy, step_y}, {count});                                                    \
  }                                                                                                         \
  inline cublasStatus_t prefix##geam(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, \
                                     int m, int n, const T* alpha, const T* a, int lda, const T* beta,      \
                                     const T* b, int ldb, T* c, int ldc) {                                  \
    return vfemu::blas::geam({#prefix "geam", handle}, op_a, op_b, m, n, alpha, {a, type, lda}, beta,       \
                             {b, type, ldb}, {c, type, ldc});                                               \
  }
VFEMU_LEVEL_2(cublasS, float, CUDA_R_32F)
VFEMU_LEVEL_2(cublasD, double, CUDA_R_64F)
VFEMU_LEVEL_2(cublasC, cuComplex, CUDA_C_32F)
VFEMU_LEVEL_2(cublasZ, cuDoubleComplex, CUDA_C_64F)
VFEMU_GER(cublasSger, float, CUDA_R_32F, false)
VFEMU_GER(cublasDger, double, CUDA_R_64F, false)
VFEMU_GER(cublasCgeru, cuComplex, CUDA_C_32F, false)
VFEMU_GER(cublasCgerc, cuComplex, CUDA_C_32F, true)
VFEMU_GER(cublasZgeru, cuDoubleComplex, CUDA_C_64F, false)
VFEMU_GER(cublasZgerc, cuDoubleComplex, CUDA_C_64F, true)
