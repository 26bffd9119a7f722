// The arithmetic of tensor cores, on whole matrices in row-major order: C += A × B.
#pragma once
#include "../rounding.h"
#include "warps.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

using Floats = Vector<float, 8>;
using Doubles = Vector<double, 8>;
using Ints = Vector<int, 8>;
using Words = Vector<u32, 8>;

enum class Sum { plain, saturate, differ };  // `differ` counts the bits that differ

// `width` is a multiple of 8, and no matrix has more than 512 elements.
struct Sizes { int height, width, depth; };

// An H100 adds up to `terms` exact products to C in one step. It aligns them all to the largest exponent,
// keeps 25 bits after the point of each, and truncates their sum to a float, or rounds it to a half.
struct Precision {
  int terms;
  int least_exponent;  // of the inputs' format
  bool gives_half;
};

// A number as `significand` × 2^`exponent`. Zero's exponent is so low that it never decides the alignment.
VFEMU_UNCHECKED_INLINE void split(const Floats& x, int least_exponent, Floats& significand, Ints& exponent) {
  Ints own = (Ints)((Words)x >> 23 & 0xff) - 127, is_low = own < least_exponent;
  own = (is_low & least_exponent) | (~is_low & own);
  significand = x * (Floats)((128 - own) << 23) * 0.5f;
  Ints is_zero = x == 0;
  exponent = (is_zero & -1000) | (~is_zero & own);
}

VFEMU_UNCHECKED_INLINE void raise(Ints& highest, const Ints& other) {
  highest = highest > other ? highest : other;
}

// Adds `significand` × 2^`shift`, without its fraction.
VFEMU_UNCHECKED_INLINE void add_aligned(Ints& total, const Floats& significand, const Ints& shift) {
  Ints biased = shift + 127;
  raise(biased, Ints{});
  total += __builtin_convertvector(significand * (Floats)(biased << 23), Ints);
}

// Adding a number whose last bit is worth the half's last bit does the rounding. `result` must be near
// `exact`.
VFEMU_UNCHECKED_INLINE void round_to_half(const Doubles& exact, Floats& result) {
  Ints unit = (Ints)result & 0x7f800000, sign = (Ints)result & ~0x7fffffff, is_finite = unit != 0x7f800000;
  raise(unit, Ints{} + ((127 - 14) << 23));
  Doubles offset = __builtin_convertvector((Floats)(unit & is_finite), Doubles) * 0x1.8p42;
  Ints magnitude = (Ints) __builtin_convertvector((exact + offset) - offset, Floats) & 0x7fffffff;
  Ints overflows = (Floats)magnitude > 65504;
  result = (Floats)(sign | (~overflows & magnitude) | (overflows & 0x7f800000));
}

// (`low` + `high`) × 2^`exponent`, truncated to a float, or rounded to the nearest half.
VFEMU_UNCHECKED_INLINE void normalize(const Ints& low, const Ints& high, const Ints& exponent,
                                      bool gives_half, Floats& result) {
  using Longs = Vector<s64, 8>;
  Ints biased = exponent + 1023;
  raise(biased, Ints{} + 1);
  Doubles sum = __builtin_convertvector(low, Doubles) + __builtin_convertvector(high, Doubles);
  sum *= (Doubles)(__builtin_convertvector(biased, Longs) << 52);
  Doubles truncated = (Doubles)((Longs)sum & -(1 << 29));
  result = __builtin_convertvector(truncated, Floats);
  if (gives_half) return round_to_half(sum, result);
  // The conversion has rounded a subnormal float to the nearest, and so perhaps away from zero.
  Floats excess =
      __builtin_convertvector((__builtin_convertvector(result, Doubles) - truncated) * 0x1p200, Floats);
  result = (Floats)((Ints)result + ((excess * result > 0) & (result - result == 0)));
}

VFEMU_UNCHECKED_INLINE void multiply_finite(const Floats* a, const Floats* b, Floats* c, Sizes sizes,
                                            Precision precision) {
  Floats a_significands[64] VFEMU_UNFILLED, b_significands[64] VFEMU_UNFILLED;
  Ints a_exponents[64] VFEMU_UNFILLED, b_exponents[64] VFEMU_UNFILLED;
  int across = sizes.width / 8;
  for (int i = 0; i < sizes.height * sizes.depth / 8; ++i)
    split(a[i], precision.least_exponent, a_significands[i], a_exponents[i]);
  for (int i = 0; i < sizes.depth * across; ++i)
    split(b[i], precision.least_exponent, b_significands[i], b_exponents[i]);
  for (int start = 0; start < sizes.depth; start += precision.terms)
    for (int row = 0; row < sizes.height; ++row)
      for (int column = 0; column < across; ++column) {
        const float* left = (const float*)a_significands + row * sizes.depth + start;
        const int* left_exponents = (const int*)a_exponents + row * sizes.depth + start;
        const Floats* right = b_significands + start * across + column;
        const Ints* right_exponents = b_exponents + start * across + column;
        Floats &result = c[row * across + column], significand;
        Ints exponent, low{}, high{};  // one sum could overflow
        split(result, precision.gives_half ? -14 : -126, significand, exponent);
        Ints highest = exponent;
        for (int k = 0; k < precision.terms; k += 2) {
          raise(highest, left_exponents[k] + right_exponents[k * across]);
          raise(highest, left_exponents[k + 1] + right_exponents[(k + 1) * across]);
        }
        Ints unit = highest - 25;
        add_aligned(low, significand, exponent - unit);
        for (int k = 0; k < precision.terms; k += 2) {
          add_aligned(low, left[k] * right[k * across],
                      left_exponents[k] + right_exponents[k * across] - unit);
          add_aligned(high, left[k + 1] * right[(k + 1) * across],
                      left_exponents[k + 1] + right_exponents[(k + 1) * across] - unit);
        }
        normalize(low, high, unit, precision.gives_half, result);
      }
}

VFEMU_UNCHECKED_INLINE bool is_finite(const Floats* values, int count) {
  Ints highest{};
  for (int i = 0; i < count / 8; ++i) raise(highest, (Ints)values[i] & 0x7fffffff);
  for (int i = 0; i < 8; ++i)
    if (highest[i] >= 0x7f800000) return false;
  return true;
}

// The matrices are aligned to 32 bytes.
VFEMU_UNCHECKED_INLINE void multiply_floats(const float* a, const float* b, float* c, Sizes sizes,
                                            Precision precision) {
  auto [height, width, depth] = sizes;
  bool all_finite = is_finite((const Floats*)a, height * depth) &&
                    is_finite((const Floats*)b, depth * width) && is_finite((const Floats*)c, height * width);
  double plain[256] VFEMU_UNFILLED;
  for (int i = 0; !all_finite && i < height * width; ++i) {
    plain[i] = c[i];
    for (int k = 0; k < depth; ++k) plain[i] += double(a[i / width * depth + k]) * b[k * width + i % width];
  }
  multiply_finite((const Floats*)a, (const Floats*)b, (Floats*)c, sizes, precision);
  for (int i = 0; !all_finite && i < height * width; ++i)
    if (!__builtin_isfinite(plain[i]))
      c[i] = plain[i] == plain[i] ? plain[i] : __builtin_nanf("0x3fffff");
}

// An H100 multiplies fp8 as halves, and adds C afterwards with an ordinary addition.
VFEMU_UNCHECKED_INLINE void multiply_then_add(const float* a, const float* b, float* c, Sizes sizes,
                                              Precision precision) {
  Floats products[16] = {};
  multiply_floats(a, b, (float*)products, sizes, precision);
  for (int i = 0; i < sizes.height * sizes.width / 8; ++i) {
    Floats& sum = ((Floats*)c)[i] += products[i];
    if (precision.gives_half) round_to_half(__builtin_convertvector(sum, Doubles), sum);
    Ints is_nan = sum != sum;
    sum = (Floats)(((Ints)sum & ~is_nan) | (is_nan & 0x7fffffff));
  }
}

VFEMU_UNCHECKED_INLINE void multiply_integers(const int* a, const int* b, int* c, Sizes sizes, Sum mode) {
  int across = sizes.width / 8;
  for (int i = 0; i < sizes.height * across; ++i) {
    Ints total{}, &result = ((Ints*)c)[i];
    const int* left = a + i / across * sizes.depth;
    const Ints* right = (const Ints*)b + i % across;
    for (int k = 0; k < sizes.depth; ++k)
      total += mode == Sum::differ ? left[k] ^ right[k * across] : left[k] * right[k * across];
    Ints wrapped = (Ints)((Words)result + (Words)total),
         overflows = ((wrapped ^ result) & (wrapped ^ total)) < 0;
    if (mode != Sum::saturate) overflows = Ints{};
    result = (~overflows & wrapped) | (overflows & ((total >> 31) ^ 0x7fffffff));
  }
}

VFEMU_UNCHECKED_INLINE void multiply_doubles(const double* a, const double* b, double* c, Sizes sizes) {
  for (int row = 0; row < sizes.height; ++row)
    for (int k = 0; k < sizes.depth; ++k)
      for (int column = 0; column < sizes.width; ++column) {
        double& result = c[row * sizes.width + column];
        result = __builtin_fma(a[row * sizes.depth + k], b[k * sizes.width + column], result);
      }
}

}  // namespace vfemu::ptx
#pragma GCC visibility pop
