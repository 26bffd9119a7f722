// One 16-bit floating-point type, its pair and their functions; included once for each format.
// Arithmetic is done in double and rounded once, which gives the hardware's result.
// VFEMU_CONVERTS, VFEMU_OPERATORS and VFEMU_PAIR_OPERATORS are undefined if the source turns them off.
#include "rounding.h"

#define VFEMU_FORMAT vfemu::Format16<VFEMU_EXPONENT_BITS>
#define VFEMU_PASTE_(a, b) a##b
#define VFEMU_PASTE(a, b) VFEMU_PASTE_(a, b)
#define VFEMU_RAW VFEMU_PASTE(VFEMU_H, _raw)
#define VFEMU_RAW2 VFEMU_PASTE(VFEMU_H2, _raw)
#define VFEMU_OF(number) VFEMU_H(VFEMU_RAW{VFEMU_FORMAT::encode(number)})
#define VFEMU_FLOAT(h) VFEMU_FORMAT::decode((h).__x)

struct VFEMU_RAW { unsigned short x; };
struct alignas(4) VFEMU_RAW2 { unsigned short x, y; };

struct VFEMU_H {
  unsigned short __x;
  VFEMU_H() = default;
  constexpr VFEMU_H(VFEMU_RAW raw) : __x(raw.x) {}
#ifdef VFEMU_CONVERTS
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  VFEMU_H(Number value) : __x(VFEMU_FORMAT::encode(double(value))) {}
  template <class Other, class = decltype(vfemu_float(std::declval<Other>())), class = void>
  explicit VFEMU_H(const Other& other_format) : VFEMU_H(vfemu_float(other_format)) {}
  operator float() const { return VFEMU_FORMAT::decode(__x); }
#endif
  friend float vfemu_float(VFEMU_H h) { return VFEMU_FLOAT(h); }
  // A template, so that the type stays trivially copyable.
  template <class = void> void operator=(VFEMU_H other) volatile { __x = other.__x; }
  operator VFEMU_RAW() const { return {__x}; }
};

struct alignas(4) VFEMU_H2 {
  VFEMU_H x, y;
  VFEMU_H2() = default;
  constexpr VFEMU_H2(VFEMU_H x, VFEMU_H y) : x(x), y(y) {}
  constexpr VFEMU_H2(VFEMU_RAW2 raw) : x(VFEMU_RAW{raw.x}), y(VFEMU_RAW{raw.y}) {}
  operator VFEMU_RAW2() const { return {x.__x, y.__x}; }
};

#define VFEMU_FROM(name, Number, mode) \
  inline VFEMU_H name(Number x) { return VFEMU_RAW{VFEMU_FORMAT::encode(x, vfemu::Round::mode)}; }
#define VFEMU_TO(name, Integer, mode) \
  inline Integer name(VFEMU_H h) { return vfemu::to_integer<Integer>(VFEMU_FLOAT(h), vfemu::Round::mode); }
#define VFEMU_BOTH_WAYS(name, Integer, mode)                  \
  VFEMU_FROM(VFEMU_NAME(__##name##2, _##mode), Integer, mode) \
  VFEMU_TO(VFEMU_NAME(__, 2##name##_##mode), Integer, mode)
#define VFEMU_ROUNDED(mode)                                                         \
  VFEMU_FROM(VFEMU_NAME(__float2, _##mode), float, mode)                            \
  VFEMU_BOTH_WAYS(short, short, mode) VFEMU_BOTH_WAYS(ushort, unsigned short, mode) \
  VFEMU_BOTH_WAYS(int, int, mode) VFEMU_BOTH_WAYS(uint, unsigned, mode)             \
  VFEMU_BOTH_WAYS(ll, long long, mode) VFEMU_BOTH_WAYS(ull, unsigned long long, mode)
VFEMU_ROUNDED(rn) VFEMU_ROUNDED(rz) VFEMU_ROUNDED(ru) VFEMU_ROUNDED(rd)
VFEMU_TO(VFEMU_NAME(__, 2char_rz), signed char, rz) VFEMU_TO(VFEMU_NAME(__, 2uchar_rz), unsigned char, rz)
inline VFEMU_H VFEMU_NAME(__float2, )(float x) { return VFEMU_OF(x); }
inline VFEMU_H VFEMU_NAME(__double2, )(double x) { return VFEMU_OF(x); }
inline float VFEMU_NAME(__, 2float)(VFEMU_H h) { return VFEMU_FLOAT(h); }
inline VFEMU_H VFEMU_NAME(__ushort_as_, )(unsigned short bits) { return VFEMU_RAW{bits}; }
inline VFEMU_H VFEMU_NAME(__short_as_, )(short bits) { return VFEMU_RAW{(unsigned short)bits}; }
inline unsigned short VFEMU_NAME(__, _as_ushort)(VFEMU_H h) { return h.__x; }
inline short VFEMU_NAME(__, _as_short)(VFEMU_H h) { return h.__x; }

inline VFEMU_H2 VFEMU_NAME(make_, 2)(VFEMU_H x, VFEMU_H y) { return {x, y}; }
inline VFEMU_H2 VFEMU_PAIR_FROM_HALVES(VFEMU_H x, VFEMU_H y) { return {x, y}; }
inline VFEMU_H2 VFEMU_PAIR_FROM_ONE(VFEMU_H h) { return {h, h}; }
inline VFEMU_H2 VFEMU_NAME(__float2, 2_rn)(float x) { return {VFEMU_OF(x), VFEMU_OF(x)}; }
inline VFEMU_H2 VFEMU_NAME(__floats2, 2_rn)(float x, float y) { return {VFEMU_OF(x), VFEMU_OF(y)}; }
inline VFEMU_H2 VFEMU_NAME(__float22, 2_rn)(float2 v) { return {VFEMU_OF(v.x), VFEMU_OF(v.y)}; }
inline float2 VFEMU_NAME(__, 22float2)(VFEMU_H2 v) { return {VFEMU_FLOAT(v.x), VFEMU_FLOAT(v.y)}; }
inline VFEMU_H VFEMU_NAME(__low2, )(VFEMU_H2 v) { return v.x; }
inline VFEMU_H VFEMU_NAME(__high2, )(VFEMU_H2 v) { return v.y; }
inline VFEMU_H2 VFEMU_NAME(__low2, 2)(VFEMU_H2 v) { return {v.x, v.x}; }
inline VFEMU_H2 VFEMU_NAME(__high2, 2)(VFEMU_H2 v) { return {v.y, v.y}; }
inline VFEMU_H2 VFEMU_NAME(__lows2, 2)(VFEMU_H2 a, VFEMU_H2 b) { return {a.x, b.x}; }
inline VFEMU_H2 VFEMU_NAME(__highs2, 2)(VFEMU_H2 a, VFEMU_H2 b) { return {a.y, b.y}; }
inline VFEMU_H2 __lowhigh2highlow(VFEMU_H2 v) { return {v.y, v.x}; }
inline float __low2float(VFEMU_H2 v) { return VFEMU_FLOAT(v.x); }
inline float __high2float(VFEMU_H2 v) { return VFEMU_FLOAT(v.y); }

// `result` is an expression over the doubles a, b and c.
#define VFEMU_ONE(name, pair, result)                                                    \
  inline VFEMU_H name(VFEMU_H x) { double a = VFEMU_FLOAT(x); return VFEMU_OF(result); } \
  inline VFEMU_H2 pair(VFEMU_H2 a) { return {name(a.x), name(a.y)}; }
#define VFEMU_TWO(name, pair, result)              \
  inline VFEMU_H name(VFEMU_H x, VFEMU_H y) {      \
    double a = VFEMU_FLOAT(x), b = VFEMU_FLOAT(y); \
    return VFEMU_OF(result);                       \
  }                                                \
  inline VFEMU_H2 pair(VFEMU_H2 a, VFEMU_H2 b) { return {name(a.x, b.x), name(a.y, b.y)}; }
#define VFEMU_THREE(name, pair, result)                                \
  inline VFEMU_H name(VFEMU_H x, VFEMU_H y, VFEMU_H z) {               \
    double a = VFEMU_FLOAT(x), b = VFEMU_FLOAT(y), c = VFEMU_FLOAT(z); \
    return VFEMU_OF(result);                                           \
  }                                                                    \
  inline VFEMU_H2 pair(VFEMU_H2 a, VFEMU_H2 b, VFEMU_H2 c) {           \
    return {name(a.x, b.x, c.x), name(a.y, b.y, c.y)};                 \
  }
#define VFEMU_TEST(name, result)                                                                           \
  inline bool __h##name(VFEMU_H x, VFEMU_H y) {                                                            \
    float a = VFEMU_FLOAT(x), b = VFEMU_FLOAT(y);                                                          \
    return result;                                                                                         \
  }                                                                                                        \
  inline bool __hb##name##2(VFEMU_H2 a, VFEMU_H2 b) { return __h##name(a.x, b.x) && __h##name(a.y, b.y); } \
  inline VFEMU_H2 __h##name##2(VFEMU_H2 a, VFEMU_H2 b) {                                                   \
    return {VFEMU_OF(__h##name(a.x, b.x)), VFEMU_OF(__h##name(a.y, b.y))};                                 \
  }                                                                                                        \
  inline unsigned __h##name##2_mask(VFEMU_H2 a, VFEMU_H2 b) {                                              \
    return __h##name(a.x, b.x) * 0xffffu | __h##name(a.y, b.y) * 0xffff0000u;                              \
  }
#define VFEMU_COMPARISON(name, op) \
  VFEMU_TEST(name, a op b && a == a && b == b) VFEMU_TEST(name##u, a op b || a != a || b != b)
#define VFEMU_FUNCTION(name) VFEMU_ONE(h##name, h2##name, name(a))

inline bool __hisnan(VFEMU_H h) { return __builtin_isnan(VFEMU_FLOAT(h)); }
inline VFEMU_H2 __hisnan2(VFEMU_H2 v) { return {VFEMU_OF(__hisnan(v.x)), VFEMU_OF(__hisnan(v.y))}; }
inline int __hisinf(VFEMU_H h) { return (VFEMU_FLOAT(h) == INFINITY) - (VFEMU_FLOAT(h) == -INFINITY); }
VFEMU_TWO(__hadd, __hadd2, a + b) VFEMU_TWO(__hsub, __hsub2, a - b)
VFEMU_TWO(__hmul, __hmul2, a * b) VFEMU_TWO(__hdiv, __h2div, a / b)
VFEMU_TWO(__hadd_rn, __hadd2_rn, a + b) VFEMU_TWO(__hadd_sat, __hadd2_sat, vfemu::clamp_to_unit(a + b))
VFEMU_TWO(__hsub_rn, __hsub2_rn, a - b) VFEMU_TWO(__hsub_sat, __hsub2_sat, vfemu::clamp_to_unit(a - b))
VFEMU_TWO(__hmul_rn, __hmul2_rn, a * b) VFEMU_TWO(__hmul_sat, __hmul2_sat, vfemu::clamp_to_unit(a * b))
VFEMU_TWO(__hmax, __hmax2, vfemu::larger(a, b)) VFEMU_TWO(__hmin, __hmin2, vfemu::smaller(a, b))
VFEMU_TWO(__hmax_nan, __hmax2_nan, a != a || b != b ? a + b : vfemu::larger(a, b))
VFEMU_TWO(__hmin_nan, __hmin2_nan, a != a || b != b ? a + b : vfemu::smaller(a, b))
VFEMU_THREE(__hfma, __hfma2, a * b + c)
VFEMU_THREE(__hfma_sat, __hfma2_sat, vfemu::clamp_to_unit(a * b + c))
VFEMU_THREE(__hfma_relu, __hfma2_relu, a * b + c < 0 ? 0 : a * b + c)
VFEMU_ONE(__hneg, __hneg2, -a)
VFEMU_ONE(__habs, __habs2, fabs(a)) VFEMU_ONE(hrcp, h2rcp, 1 / a) VFEMU_ONE(hexp10, h2exp10, pow(10, a))
VFEMU_ONE(hrsqrt, h2rsqrt, 1 / sqrt(a)) VFEMU_ONE(htanh_approx, h2tanh_approx, tanh(a))
VFEMU_FUNCTION(sqrt) VFEMU_FUNCTION(exp) VFEMU_FUNCTION(exp2) VFEMU_FUNCTION(log) VFEMU_FUNCTION(log2)
VFEMU_FUNCTION(log10) VFEMU_FUNCTION(sin) VFEMU_FUNCTION(cos) VFEMU_FUNCTION(tanh) VFEMU_FUNCTION(ceil)
VFEMU_FUNCTION(floor) VFEMU_FUNCTION(trunc) VFEMU_FUNCTION(rint)
VFEMU_COMPARISON(eq, ==) VFEMU_COMPARISON(lt, <) VFEMU_COMPARISON(le, <=)
VFEMU_COMPARISON(gt, >) VFEMU_COMPARISON(ge, >=) VFEMU_COMPARISON(ne, !=)

#define VFEMU_ARITHMETIC(Type, op, function)                          \
  inline Type operator op(Type a, Type b) { return function(a, b); } \
  inline Type& operator op##=(Type& a, Type b) { return a = function(a, b); }
#define VFEMU_ALL_OPERATORS(Type, pair, divide, compare, one)                        \
  VFEMU_ARITHMETIC(Type, +, __hadd##pair) VFEMU_ARITHMETIC(Type, -, __hsub##pair)    \
  VFEMU_ARITHMETIC(Type, *, __hmul##pair) VFEMU_ARITHMETIC(Type, /, divide)          \
  compare(==) compare(!=) compare(<) compare(<=) compare(>) compare(>=)              \
  inline Type operator+(Type a) { return a; }                                        \
  inline Type operator-(Type a) { return __hneg##pair(a); }                          \
  inline Type& operator++(Type& a) { return a += one; }                              \
  inline Type& operator--(Type& a) { return a -= one; }                              \
  inline Type operator++(Type& a, int) { return std::exchange(a, a + one); }         \
  inline Type operator--(Type& a, int) { return std::exchange(a, a - one); }
#define VFEMU_COMPARE(op) \
  inline bool operator op(VFEMU_H a, VFEMU_H b) { return VFEMU_FLOAT(a) op VFEMU_FLOAT(b); }
#define VFEMU_COMPARE_PAIRS(op)                                                          \
  inline bool operator op(VFEMU_H2 a, VFEMU_H2 b) {                                      \
    return VFEMU_FLOAT(a.x) op VFEMU_FLOAT(b.x) && VFEMU_FLOAT(a.y) op VFEMU_FLOAT(b.y); \
  }
#ifdef VFEMU_OPERATORS
VFEMU_ALL_OPERATORS(VFEMU_H, , __hdiv, VFEMU_COMPARE, VFEMU_OF(1))
#endif
#ifdef VFEMU_PAIR_OPERATORS
VFEMU_ALL_OPERATORS(VFEMU_H2, 2, __h2div, VFEMU_COMPARE_PAIRS, VFEMU_PAIR_FROM_ONE(VFEMU_OF(1)))
#endif

#ifndef VFEMU_HOST_ONLY
__attribute__((always_inline)) inline VFEMU_H atomicAdd(VFEMU_H* address, VFEMU_H v) {
  return vfemu::update(address, [=](VFEMU_H old) { return __hadd(old, v); });
}
__attribute__((always_inline)) inline VFEMU_H2 atomicAdd(VFEMU_H2* address, VFEMU_H2 v) {
  return vfemu::update(address, [=](VFEMU_H2 old) { return __hadd2(old, v); });
}
#endif

#undef VFEMU_H
#undef VFEMU_H2
#undef VFEMU_EXPONENT_BITS
#undef VFEMU_NAME
#undef VFEMU_PAIR_FROM_HALVES
#undef VFEMU_PAIR_FROM_ONE
#undef VFEMU_CONVERTS
#undef VFEMU_OPERATORS
#undef VFEMU_PAIR_OPERATORS
