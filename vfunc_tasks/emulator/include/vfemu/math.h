// The floating-point functions that CUDA adds to the C library. Fast intrinsics are computed precisely.
#pragma once
#include <math.h>

#include "saturation.h"

#define VFEMU_MIN_MAX(R, A, B)                                        \
  constexpr R min(A a, B b) { return (R)a < (R)b ? (R)a : (R)b; }     \
  constexpr R max(A a, B b) { return (R)a > (R)b ? (R)a : (R)b; }
#define VFEMU_INTEGER_MIN_MAX(T)                                                             \
  VFEMU_MIN_MAX(T, T, T) VFEMU_MIN_MAX(unsigned T, unsigned T, unsigned T)                   \
  VFEMU_MIN_MAX(unsigned T, T, unsigned T) VFEMU_MIN_MAX(unsigned T, unsigned T, T)
VFEMU_INTEGER_MIN_MAX(int) VFEMU_INTEGER_MIN_MAX(long) VFEMU_INTEGER_MIN_MAX(long long)
#undef VFEMU_INTEGER_MIN_MAX
#undef VFEMU_MIN_MAX
#define VFEMU_MIN_MAX(R, A, B)                              \
  inline R min(A a, B b) { return fmin(R(a), R(b)); }       \
  inline R max(A a, B b) { return fmax(R(a), R(b)); }
VFEMU_MIN_MAX(float, float, float) VFEMU_MIN_MAX(double, double, double)
VFEMU_MIN_MAX(double, float, double) VFEMU_MIN_MAX(double, double, float)
#undef VFEMU_MIN_MAX
inline unsigned umin(unsigned a, unsigned b) { return min(a, b); }
inline unsigned umax(unsigned a, unsigned b) { return max(a, b); }
inline long long llmin(long long a, long long b) { return min(a, b); }
inline long long llmax(long long a, long long b) { return max(a, b); }
inline unsigned long long ullmin(unsigned long long a, unsigned long long b) { return min(a, b); }
inline unsigned long long ullmax(unsigned long long a, unsigned long long b) { return max(a, b); }

// The C library declares these names for itself, or does in its newer versions.
#define __expf vfemu_expf
#define __exp10f vfemu_exp10f
#define __logf vfemu_logf
#define __log2f vfemu_log2f
#define __log10f vfemu_log10f
#define __sinf vfemu_sinf
#define __cosf vfemu_cosf
#define __tanf vfemu_tanf
#define __tanhf vfemu_tanhf
#define __powf vfemu_powf
#define __sincosf vfemu_sincosf
#define rsqrt vfemu_rsqrt
#define rsqrtf vfemu_rsqrtf
#define sinpi vfemu_sinpi
#define sinpif vfemu_sinpif
#define cospi vfemu_cospi
#define cospif vfemu_cospif
inline float __expf(float x) { return expf(x); }
inline float __exp10f(float x) { return powf(10, x); }
inline float __logf(float x) { return logf(x); }
inline float __log2f(float x) { return log2f(x); }
inline float __log10f(float x) { return log10f(x); }
inline float __sinf(float x) { return sinf(x); }
inline float __cosf(float x) { return cosf(x); }
inline float __tanf(float x) { return tanf(x); }
inline float __tanhf(float x) { return tanhf(x); }
inline float __powf(float x, float y) { return exp2f(y * log2f(x)); }  // so a negative base gives NaN
inline void __sincosf(float x, float* s, float* c) { *s = sinf(x), *c = cosf(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline float fdividef(float x, float y) { return x / y; }
inline float __saturatef(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

namespace vfemu {
// Newton's method finds where erf is `value`, for a `rest` of 1 - |value| that keeps its digits in the tail.
inline double inverse_erf(double value, double rest) {
  if (!(rest > 0)) return rest == 0 ? value * HUGE_VAL : NAN;
  bool is_tail = rest < 0.5;
  double x = is_tail ? sqrt(-log(rest)) : 0;
  for (int step = 0; step < 8; ++step) {
    double slope = M_2_SQRTPI * exp(-x * x), tail = erfc(x);
    x += is_tail ? log(tail / rest) * tail / slope : (fabs(value) - erf(x)) / slope;
  }
  return copysign(x, value);
}
}  // namespace vfemu

#define VFEMU_UNARY(name, result)                              \
  inline double name(double x) { return result; }              \
  inline float name##f(float x) { return name(double(x)); }    \
  template <class T, class = std::enable_if_t<std::is_same_v<T, float>>> T name(T x) { return name##f(x); }
VFEMU_UNARY(rsqrt, 1 / sqrt(x))
VFEMU_UNARY(rcbrt, 1 / cbrt(x))
VFEMU_UNARY(sinpi, x == rint(x) ? 0 * x : sin(M_PI * remainder(x, 2)))
VFEMU_UNARY(cospi, sinpi(0.5 - fabs(remainder(x, 2))))
VFEMU_UNARY(normcdf, erfc(-x * M_SQRT1_2) / 2)
VFEMU_UNARY(erfinv, vfemu::inverse_erf(x, 1 - fabs(x)))
VFEMU_UNARY(erfcinv, vfemu::inverse_erf(1 - x, x < 1 ? x : 2 - x))
VFEMU_UNARY(normcdfinv, -M_SQRT2 * erfcinv(2 * x))
#undef VFEMU_UNARY
inline void sincospi(double x, double* s, double* c) { *s = sinpi(x), *c = cospi(x); }
inline void sincospif(float x, float* s, float* c) { *s = sinpif(x), *c = cospif(x); }
inline void sincos(float x, float* s, float* c) { __sincosf(x, s, c); }
inline double rhypot(double x, double y) { return 1 / hypot(x, y); }
inline float rhypotf(float x, float y) { return rhypot(x, y); }
inline double norm3d(double x, double y, double z) { return hypot(hypot(x, y), z); }
inline float norm3df(float x, float y, float z) { return norm3d(x, y, z); }
inline double rnorm3d(double x, double y, double z) { return 1 / norm3d(x, y, z); }
inline float rnorm3df(float x, float y, float z) { return rnorm3d(x, y, z); }

#define VFEMU_NEAREST(p, T)                             \
  inline T __##p##add_rn(T a, T b) { return a + b; }    \
  inline T __##p##sub_rn(T a, T b) { return a - b; }    \
  inline T __##p##mul_rn(T a, T b) { return a * b; }    \
  inline T __##p##div_rn(T a, T b) { return a / b; }    \
  inline T __##p##rcp_rn(T a) { return 1 / a; }         \
  inline T __##p##sqrt_rn(T a) { return sqrt(a); }
VFEMU_NEAREST(f, float) VFEMU_NEAREST(d, double)
#undef VFEMU_NEAREST
inline float __frsqrt_rn(float x) { return rsqrtf(x); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

#define VFEMU_TO_INTEGER(prefix, From, To)                                          \
  inline To prefix##_rn(From x) { return vfemu::saturate<To>(rint(double(x))); }    \
  inline To prefix##_rz(From x) { return vfemu::saturate<To>(trunc(double(x))); }   \
  inline To prefix##_ru(From x) { return vfemu::saturate<To>(ceil(double(x))); }    \
  inline To prefix##_rd(From x) { return vfemu::saturate<To>(floor(double(x))); }
#define VFEMU_CONVERSIONS(name, T)                           \
  VFEMU_TO_INTEGER(__float2##name, float, T)                 \
  VFEMU_TO_INTEGER(__double2##name, double, T)               \
  inline float __##name##2float_rn(T x) { return x; }        \
  inline double __##name##2double_rn(T x) { return x; }
VFEMU_CONVERSIONS(int, int) VFEMU_CONVERSIONS(uint, unsigned)
VFEMU_CONVERSIONS(ll, long long) VFEMU_CONVERSIONS(ull, unsigned long long)
#undef VFEMU_CONVERSIONS
inline float __double2float_rn(double x) { return x; }
