// Exact conversions between double and the floating-point formats that are narrower than float.
#pragma once
#include <math.h>

#include "execution.h"
#include "saturation.h"

namespace vfemu {

enum class Round { rn, rz, ru, rd, rna };  // `rna` rounds a tie away from zero

inline double whole_number(double x, Round mode) {
  return mode == Round::rn ? rint(x) : mode == Round::rz ? trunc(x) : mode == Round::ru ? ceil(x) : floor(x);
}
template <class Integer> Integer to_integer(double x, Round mode) {
  return saturate<Integer>(whole_number(x, mode));
}
// As on a GPU, a number beats NaN, and -0 is less than 0.
inline double larger(double a, double b) { return a > b || b != b || (a == b && signbit(b)) ? a : b; }
inline double smaller(double a, double b) { return -larger(-a, -b); }
inline float clamp_to_unit(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }

// Without an infinity, as in fp8's e4m3, the highest exponent has numbers too, and overflow gives NaN.
template <int ExponentBits, int Bits = 16, bool HasInfinity = true> struct NarrowFormat {
  using Word = std::conditional_t<(Bits > 16), unsigned, unsigned short>;
  static constexpr int fraction_bits = Bits - 1 - ExponentBits;
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
  static constexpr unsigned sign_bit = 1u << (Bits - 1), not_a_number = sign_bit - 1;
  static constexpr unsigned infinite =
      HasInfinity ? ((1 << ExponentBits) - 1) << fraction_bits : not_a_number;

  static Word encode(double x, Round mode = Round::rn) {
    if (x != x) return not_a_number;
    u64 bits = bit_cast<u64>(x);
    unsigned sign = bits >> (64 - Bits) & sign_bit;
    int exponent = int(bits >> 52 & 0x7ff) - 1023 + bias;
    if (x == 0 || __builtin_isinf(x)) return sign | (x == 0 ? 0 : infinite);
    bool away = mode == (sign ? Round::rd : Round::ru), nearest = mode == Round::rn || mode == Round::rna;
    int shift = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 63) shift = 63;
    u64 significand = (bits & ((1ull << 52) - 1)) | 1ull << 52, half = 1ull << (shift - 1);
    u64 rest = significand & (2 * half - 1);
    // The leading one adds itself to the exponent, and so does a carry from rounding.
    u64 result = (significand >> shift) + (u64(exponent < 1 ? 0 : exponent - 1) << fraction_bits);
    result += nearest ? rest + (mode == Round::rna || result & 1) > half : away && rest;
    if (result >= infinite) result = nearest || away ? infinite : infinite - 1;
    return sign | result;
  }

  static float decode(Word bits) {
    if (ExponentBits == 8) return bit_cast<float>(unsigned(bits) << (32 - Bits));
    unsigned sign = unsigned(bits & sign_bit) << (32 - Bits), magnitude = bits & not_a_number;
    unsigned widened = sign | magnitude << (23 - fraction_bits);
    if (magnitude >= infinite) return bit_cast<float>(widened | 0x7f800000);
    return bit_cast<float>(widened) * bit_cast<float>((254 - bias) << 23);
  }
};
template <int ExponentBits> using Format16 = NarrowFormat<ExponentBits>;

}  // namespace vfemu
