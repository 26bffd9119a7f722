// Arithmetic and conversions that round down, up or towards zero, such as `__fadd_ru`.
#pragma once
#include <math.h>

#include "rounding_mode.h"

namespace vfemu {

// The operands and the result are volatile, so that the compiler computes between the two changes of mode.
template <class Result, class Operand, class Compute>
Result directed(int mode, Compute compute, Operand a, Operand b = 0, Operand c = 0) {
  const volatile Operand first = a, second = b, third = c;
  const int usual = round_by(mode);
  const volatile Result result = compute(first, second, third);
  round_by(usual);
  return result;
}

}  // namespace vfemu

#define VFEMU_OPERANDS_1(T) (T a)
#define VFEMU_OPERANDS_2(T) (T a, T b)
#define VFEMU_OPERANDS_3(T) (T a, T b, T c)
#define VFEMU_NAMES_1 a
#define VFEMU_NAMES_2 a, b
#define VFEMU_NAMES_3 a, b, c
#define VFEMU_ROUNDED(name, mode, Result, T, count, value)                                            \
  inline Result name VFEMU_OPERANDS_##count(T) {                                                      \
    auto compute = [](T a, T b, T c) { return Result(value); };                                       \
    return vfemu::directed<Result, T>(mode, compute, VFEMU_NAMES_##count);                            \
  }
#define VFEMU_DIRECTED(name, ...)                       \
  VFEMU_ROUNDED(name##_rd, FE_DOWNWARD, __VA_ARGS__)    \
  VFEMU_ROUNDED(name##_ru, FE_UPWARD, __VA_ARGS__)      \
  VFEMU_ROUNDED(name##_rz, FE_TOWARDZERO, __VA_ARGS__)
VFEMU_DIRECTED(__fadd, float, float, 2, a + b) VFEMU_DIRECTED(__dadd, double, double, 2, a + b)
VFEMU_DIRECTED(__fsub, float, float, 2, a - b) VFEMU_DIRECTED(__dsub, double, double, 2, a - b)
VFEMU_DIRECTED(__fmul, float, float, 2, a * b) VFEMU_DIRECTED(__dmul, double, double, 2, a * b)
VFEMU_DIRECTED(__fdiv, float, float, 2, a / b) VFEMU_DIRECTED(__ddiv, double, double, 2, a / b)
VFEMU_DIRECTED(__frcp, float, float, 1, 1 / a) VFEMU_DIRECTED(__drcp, double, double, 1, 1 / a)
VFEMU_DIRECTED(__fsqrt, float, float, 1, sqrtf(a)) VFEMU_DIRECTED(__dsqrt, double, double, 1, sqrt(a))
VFEMU_DIRECTED(__fmaf, float, float, 3, fmaf(a, b, c)) VFEMU_DIRECTED(__fma, double, double, 3, fma(a, b, c))
VFEMU_DIRECTED(__double2float, float, double, 1, a)
VFEMU_DIRECTED(__int2float, float, int, 1, a) VFEMU_DIRECTED(__uint2float, float, unsigned, 1, a)
VFEMU_DIRECTED(__ll2float, float, long long, 1, a) VFEMU_DIRECTED(__ll2double, double, long long, 1, a)
VFEMU_DIRECTED(__ull2float, float, unsigned long long, 1, a)
VFEMU_DIRECTED(__ull2double, double, unsigned long long, 1, a)
