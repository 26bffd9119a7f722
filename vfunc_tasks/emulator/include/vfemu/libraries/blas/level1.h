// Operations on vectors.
#pragma once
#include "products.h"

namespace vfemu::blas {

inline Array vector(const char* name, const Operand& x, long count) {
  return Array::vector(name, x.data, x.type, count > 0 ? count : 0, x.step);
}

// For the functions whose names end in Ex: whether they compute on `data` in the type `execution`.
inline bool can_execute(cudaDataType data, cudaDataType execution) {
  if (data == CUDA_R_16F || data == CUDA_R_16BF) return execution == CUDA_R_32F;
  return data == execution && (Type(data).real == CUDA_R_32F || Type(data).real == CUDA_R_64F);
}

// Runs `change(x, y)` on packed copies of two vectors. The flags say which are read and written back.
enum Use : long { READS_Y = 1, WRITES_X = 2 };
template <class Change>
Status update(const Call& call, long count, const Operand& x, const Operand& y, long use, Change change) {
  Array first = vector("x", x, count), second = vector("y", y, count);
  return call.launch([=] {
    Packed xs(first.type.for_blas(), first), ys(xs.type, second, use & READS_Y);
    change(xs, ys);
    if (use & WRITES_X) xs.write_to(first);
    ys.write_to(second);
  });
}

#define VFEMU_UNLESS_EMPTY(is_empty)                      \
  if (!call.handle) return CUBLAS_STATUS_NOT_INITIALIZED; \
  if (is_empty) return CUBLAS_STATUS_SUCCESS

inline Status exchange_vectors(const Call& call, long count, const Operand& x, const Operand& y, long use) {
  VFEMU_UNLESS_EMPTY(count <= 0);
  return update(call, count, x, y, use, [](Packed& xs, Packed& ys) { std::swap(xs.data, ys.data); });
}

inline Status axpy(const Call& call, long count, const void* alpha_at, Type scale, const Operand& x,
                   const Operand& y) {
  VFEMU_UNLESS_EMPTY(count <= 0);
  if (!alpha_at) return call.refuse("alpha is a null pointer");
  Scalar alpha(call, "alpha", alpha_at, scale);
  return update(call, count, x, y, READS_Y, [alpha](Packed& xs, Packed& ys) {
    blas::call("?axpy", xs.type, &xs.count, PackedScalar(xs.type, alpha.in_kernel()).data, xs.data, &ONE,
               ys.data, &ONE);
  });
}

// Not BLAS's own, whose releases disagree on whether zero times NaN is zero.
inline Status scal(const Call& call, long count, const void* alpha_at, Type scale, const Operand& x) {
  VFEMU_UNLESS_EMPTY(count <= 0 || x.step <= 0);
  if (!alpha_at) return call.refuse("alpha is a null pointer");
  Scalar alpha(call, "alpha", alpha_at, scale);
  Array array = vector("x", x, count);
  return call.launch([=] {
    Packed xs(array.type.for_blas(), array);
    Scalar by = alpha.in_kernel();
    if (scale.parts == 2)
      blas::call("?scal", xs.type, &xs.count, PackedScalar(xs.type, by).data, xs.data, &ONE);
    else xs.change_each([&](double value) { return value * by.value[0]; });
    xs.write_to(array);
  });
}

// With real c and s, a rotation treats real and imaginary parts alike.
inline Status rot(const Call& call, long count, const Operand& x, const Operand& y, const void* c_at,
                  const void* s_at) {
  VFEMU_UNLESS_EMPTY(count <= 0);
  Type real = Type(x.type).real;
  Scalar c(call, "c", c_at, real), s(call, "s", s_at, real);
  return update(call, count, x, y, READS_Y | WRITES_X, [=](Packed& xs, Packed& ys) {
    long parts = xs.count * xs.type.parts;
    blas::call("?rot", real, &parts, xs.data, &ONE, ys.data, &ONE, PackedScalar(real, c.in_kernel()).data,
               PackedScalar(real, s.in_kernel()).data);
  });
}

inline Status dot(const Call& call, long count, const Operand& x, const Operand& y, void* result,
                  bool conjugates) {
  return with_result(call, result, x.type, [&](void* on_device) {
    Array row = vector("x", x, count).transposed(conjugates), column = vector("y", y, count);
    Array to = Array::vector("result", on_device, x.type, 1, 1);
    return call.launch([=] { multiply(to.type.for_blas(), 1, row, column, 0, to); });
  });
}

// A number that `reduce` makes of a packed vector of doubles; 0 for an empty one.
inline Status reduction(const Call& call, long count, const Operand& x, void* result, Type type,
                        double (*reduce)(const Packed&)) {
  return with_result(call, result, type, [&](void* on_device) {
    Array from = vector("x", x, x.step > 0 ? count : 0), to = Array::vector("result", on_device, type, 1, 1);
    return call.launch([=] {
      store(type.real, to.data, from.rows ? reduce(Packed(from.type.for_long_sums(), from)) : 0);
    });
  });
}

inline double over_parts(const char* pattern, const Packed& xs) {
  long parts = xs.count * xs.type.parts;
  return call<double>(pattern, CUDA_R_64F, &parts, xs.data, &ONE);
}
inline double nrm2(const Packed& xs) { return over_parts("?nrm2", xs); }
inline double asum(const Packed& xs) { return over_parts("?asum", xs); }
inline double amax(const Packed& xs) { return call<int>("i?amax", xs.type, &xs.count, xs.data, &ONE); }
inline double amin(const Packed& xs) {  // not every BLAS has it
  auto size = [&](long i) {
    return xs.type.parts == 1 ? fabs(xs.get(i)) : fabs(xs.get(2 * i)) + fabs(xs.get(2 * i + 1));
  };
  long least = 0;
  for (long i = 1; i < xs.count; ++i) least = size(i) < size(least) ? i : least;
  return least + 1;
}

// All four are both arguments and results.
inline Status rotg(const Call& call, Type type, void* a, void* b, void* c, void* s) {
  VFEMU_UNLESS_EMPTY(false);
  if (call.has_host_scalars()) return blas::call("?rotg", type, a, b, c, s), CUBLAS_STATUS_SUCCESS;
  auto view = [&](const char* name, void* at) { return Array::vector(name, at, type, 1, 1); };
  return call.launch([type, a = view("a", a), b = view("b", b), c = view("c", c), s = view("s", s)] {
    Packed r(type, a), z(type, b), cosine(type, 1), sine(type, 1);
    blas::call("?rotg", type, r.data, z.data, cosine.data, sine.data);
    r.write_to(a), z.write_to(b), cosine.write_to(c), sine.write_to(s);
  });
}
#undef VFEMU_UNLESS_EMPTY

}  // namespace vfemu::blas

// A name is passed in two parts, since cublas_v2.h defines the whole as a macro.
#define VFEMU_VECTOR_FUNCTION(prefix, verb, ...) \
  inline cublasStatus_t cublas##prefix##verb##_v2(cublasHandle_t handle, int n, __VA_ARGS__)
#define VFEMU_REDUCTION(prefix, verb, T, type, Result, result_type)                                          \
  VFEMU_VECTOR_FUNCTION(prefix, verb, const T* x, int incx, Result* result) {                                \
    return vfemu::blas::reduction({"cublas" #prefix #verb, handle}, n, {x, type, incx}, result, result_type, \
                                  vfemu::blas::verb);                                                        \
  }
#define VFEMU_DOT(prefix, verb, T, type, conjugates)                                                       \
  VFEMU_VECTOR_FUNCTION(prefix, verb, const T* x, int incx, const T* y, int incy, T* result) {             \
    return vfemu::blas::dot({"cublas" #prefix #verb, handle}, n, {x, type, incx}, {y, type, incy}, result, \
                            conjugates);                                                                   \
  }
#define VFEMU_SCAL(prefix, T, type, Scale, scale)                                                  \
  VFEMU_VECTOR_FUNCTION(prefix, scal, const Scale* alpha, T* x, int incx) {                        \
    return vfemu::blas::scal({"cublas" #prefix "scal", handle}, n, alpha, scale, {x, type, incx}); \
  }
// The prefixes are those of `cublasCaxpy`, `cublasIcamax`, `cublasScnrm2` and `cublasCsrot`.
#define VFEMU_LEVEL_1(plain, index, norm, mixed, T, type, Real, real)                                    \
  VFEMU_REDUCTION(index, amax, T, type, int, CUDA_R_32I)                                                 \
  VFEMU_REDUCTION(index, amin, T, type, int, CUDA_R_32I)                                                 \
  VFEMU_REDUCTION(norm, asum, T, type, Real, real)                                                       \
  VFEMU_REDUCTION(norm, nrm2, T, type, Real, real)                                                       \
  VFEMU_SCAL(plain, T, type, T, type)                                                                    \
  VFEMU_VECTOR_FUNCTION(plain, axpy, const T* alpha, const T* x, int incx, T* y, int incy) {             \
    return vfemu::blas::axpy({"cublas" #plain "axpy", handle}, n, alpha, type, {x, type, incx},          \
                             {y, type, incy});                                                           \
  }                                                                                                      \
  VFEMU_VECTOR_FUNCTION(plain, copy, const T* x, int incx, T* y, int incy) {                             \
    return vfemu::blas::exchange_vectors({"cublas" #plain "copy", handle}, n, {x, type, incx},           \
                                         {y, type, incy}, 0);                                            \
  }                                                                                                      \
  VFEMU_VECTOR_FUNCTION(plain, swap, T* x, int incx, T* y, int incy) {                                   \
    return vfemu::blas::exchange_vectors({"cublas" #plain "swap", handle}, n, {x, type, incx},           \
                                         {y, type, incy}, vfemu::blas::READS_Y | vfemu::blas::WRITES_X); \
  }                                                                                                      \
  VFEMU_VECTOR_FUNCTION(mixed, rot, T* x, int incx, T* y, int incy, const Real* c, const Real* s) {      \
    return vfemu::blas::rot({"cublas" #mixed "rot", handle}, n, {x, type, incx}, {y, type, incy}, c, s); \
  }
VFEMU_LEVEL_1(S, Is, S, S, float, CUDA_R_32F, float, CUDA_R_32F)
VFEMU_LEVEL_1(D, Id, D, D, double, CUDA_R_64F, double, CUDA_R_64F)
VFEMU_LEVEL_1(C, Ic, Sc, Cs, cuComplex, CUDA_C_32F, float, CUDA_R_32F)
VFEMU_LEVEL_1(Z, Iz, Dz, Zd, cuDoubleComplex, CUDA_C_64F, double, CUDA_R_64F)
VFEMU_SCAL(Cs, cuComplex, CUDA_C_32F, float, CUDA_R_32F)
VFEMU_SCAL(Zd, cuDoubleComplex, CUDA_C_64F, double, CUDA_R_64F)
VFEMU_DOT(S, dot, float, CUDA_R_32F, false)
VFEMU_DOT(D, dot, double, CUDA_R_64F, false)
VFEMU_DOT(C, dotu, cuComplex, CUDA_C_32F, false)
VFEMU_DOT(C, dotc, cuComplex, CUDA_C_32F, true)
VFEMU_DOT(Z, dotu, cuDoubleComplex, CUDA_C_64F, false)
VFEMU_DOT(Z, dotc, cuDoubleComplex, CUDA_C_64F, true)

inline cublasStatus_t cublasSrotg_v2(cublasHandle_t handle, float* a, float* b, float* c, float* s) {
  return vfemu::blas::rotg({"cublasSrotg", handle}, CUDA_R_32F, a, b, c, s);
}
inline cublasStatus_t cublasDrotg_v2(cublasHandle_t handle, double* a, double* b, double* c, double* s) {
  return vfemu::blas::rotg({"cublasDrotg", handle}, CUDA_R_64F, a, b, c, s);
}

inline cublasStatus_t cublasAxpyEx(cublasHandle_t handle, int n, const void* alpha, cudaDataType scale,
                                   const void* x, cudaDataType type, int incx, void* y, cudaDataType y_type,
                                   int incy, cudaDataType execution) {
  if (type != y_type || scale != execution || !vfemu::blas::can_execute(type, execution))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return vfemu::blas::axpy({"cublasAxpyEx", handle}, n, alpha, scale, {x, type, incx}, {y, type, incy});
}
inline cublasStatus_t cublasScalEx(cublasHandle_t handle, int n, const void* alpha, cudaDataType scale,
                                   void* x, cudaDataType type, int incx, cudaDataType execution) {
  if (scale != execution || !vfemu::blas::can_execute(type, execution)) return CUBLAS_STATUS_NOT_SUPPORTED;
  return vfemu::blas::scal({"cublasScalEx", handle}, n, alpha, scale, {x, type, incx});
}
inline cublasStatus_t cublasNrm2Ex(cublasHandle_t handle, int n, const void* x, cudaDataType type, int incx,
                                   void* result, cudaDataType result_type, cudaDataType execution) {
  using namespace vfemu::blas;
  if (result_type != Type(type).real || !can_execute(result_type, Type(execution).real))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  return reduction({"cublasNrm2Ex", handle}, n, {x, type, incx}, result, result_type, nrm2);
}
#define VFEMU_MIXED_DOT(name, conjugates)                                                              \
  inline cublasStatus_t name(cublasHandle_t handle, int n, const void* x, cudaDataType type, int incx, \
                             const void* y, cudaDataType y_type, int incy, void* result,               \
                             cudaDataType result_type, cudaDataType execution) {                       \
    if (type != y_type || type != result_type || !vfemu::blas::can_execute(type, execution))           \
      return CUBLAS_STATUS_NOT_SUPPORTED;                                                              \
    return vfemu::blas::dot({#name, handle}, n, {x, type, incx}, {y, type, incy}, result, conjugates); \
  }
VFEMU_MIXED_DOT(cublasDotEx, false)
VFEMU_MIXED_DOT(cublasDotcEx, true)
