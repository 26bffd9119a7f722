// Floating-point arithmetic and conversions, in each of PTX's formats and roundings.
#pragma once
#include "../optional/rounding_mode.h"
#include "../rounding.h"
#include "accesses.h"

namespace vfemu::ptx {

struct Options {
  Round rounding = Round::rn;
  bool flushes = false;  // subnormal numbers to zero
  bool saturates = false, drops_negatives = false, stays_finite = false;
};

// The compiler ignores the processor's mode. So that it neither moves an operation out of the mode nor reuses
// the result in another, the operands and the result pass through this.
template <class Value> VFEMU_INLINE Value hidden(Value value) {
  __asm__ volatile("" : "+m"(value)::"memory");
  return value;
}

template <class Result, class Operation, class... Values>
Result rounded(Round rounding, Operation operation, Values... values) {
  if (rounding == Round::rn) return operation(values...);
  round_by(rounding == Round::rz ? FE_TOWARDZERO : rounding == Round::ru ? FE_UPWARD : FE_DOWNWARD);
  Result result = hidden<Result>(operation(hidden(values)...));
  round_by(FE_TONEAREST);
  return result;
}

// A register holds a number as `Stored`. Arithmetic is done in `Value`.
namespace format {

template <class Float> struct Native {
  using Stored = Float;
  using Value = Float;
  static constexpr double smallest_normal = std::numeric_limits<Float>::min();
  static Value decode(Stored x) { return x; }
  static Stored encode(double x, Options options) {
    if (x != x && sizeof(Float) == 4) return as<Float>(0x7fffffffu);
    return rounded<Float>(options.rounding, [](double exact) { return Float(exact); }, x);
  }
};
template <class Word, int ExponentBits, int Bits = 8 * sizeof(Word), bool HasInfinity = true> struct Narrow {
  using Stored = Word;
  using Value = double;
  using Format = NarrowFormat<ExponentBits, Bits, HasInfinity>;
  static constexpr int padding = 8 * sizeof(Word) - Bits;
  static constexpr double smallest_normal = ExponentBits == 8 ? 0x1p-126 : 0x1p-14;
  static Value decode(Stored x) { return Format::decode(x >> padding); }
  static Stored encode(double x, Options options) {
    double largest = Format::decode(Format::infinite - 1);
    if (options.stays_finite && fabs(x) > largest) x = copysign(largest, x);
    return Format::encode(x, options.rounding) << padding;
  }
};
template <class Half> struct Pair { using Part = Half; };

using f32 = Native<float>;
using f64 = Native<double>;
using f16 = Narrow<u16, 5>;
using bf16 = Narrow<u16, 8>;
using tf32 = Narrow<u32, 8, 19>;
using e4m3 = Narrow<u8, 4, 8, false>;
using e5m2 = Narrow<u8, 5>;
using f16x2 = Pair<f16>;
using bf16x2 = Pair<bf16>;

}  // namespace format

template <class Format> typename Format::Value value_of(typename Format::Stored stored, bool flushes) {
  auto x = Format::decode(stored);
  return flushes && fabs(x) < Format::smallest_normal ? x * 0 : x;
}

template <class Format> typename Format::Stored finish(Options options, double x) {
  if (options.saturates) x = x > 0 ? (x < 1 ? x : 1) : 0;
  if (options.drops_negatives && x <= 0) x = 0;
  auto stored = Format::encode(x, options);
  return options.flushes ? Format::encode(value_of<Format>(stored, true), options) : stored;
}

template <class Format, class Operation, class... Words>
typename Format::Stored calculate(Options options, Operation operation, Words... words) {
  using Value = typename Format::Value;
  return finish<Format>(
      options, rounded<Value>(options.rounding, operation, value_of<Format>(words, options.flushes)...));
}
template <class Format, class Part = typename Format::Part, class Operation, class... Words>
u32 calculate(Options options, Operation operation, Words... words) {
  return u32(calculate<Part>(options, operation, u16(words >> 16)...)) << 16 |
         calculate<Part>(options, operation, u16(words)...);
}
// An atomic addition of floats flushes subnormal numbers, except in shared memory.
template <class Format, class Word> Word atomic_sum(Word a, Word b, const void* place) {
  bool flushes = std::is_same_v<Format, format::f32> && !is_in_shared(place);
  return calculate<Format>({Round::rn, flushes}, [](auto x, auto y) { return x + y; }, a, b);
}

// In a conversion, only a float is ever flushed.
template <class From> double source_value(Options options, typename From::Stored x) {
  return value_of<From>(x, options.flushes && std::is_same_v<From, format::f32>);
}
template <class To> typename To::Stored from_double(Options options, double x) {
  options.flushes &= std::is_same_v<To, format::f32>;
  return finish<To>(options, x);
}
template <class To, class From> typename To::Stored convert(Options options, typename From::Stored x) {
  if (options.rounding == Round::rna && x != x) return bits(x) >> 13 << 13;  // only tf32 has this rounding
  return from_double<To>(options, source_value<From>(options, x));
}
template <class To, class From> typename To::Stored to_whole(Options options, typename From::Stored x) {
  return from_double<To>(options, whole_number(source_value<From>(options, x), options.rounding));
}
template <class Integer, class From> Integer to_integer(Options options, typename From::Stored x) {
  double value = source_value<From>(options, x);
  if (value != value && sizeof x == 8) return Integer(u64(1) << (8 * sizeof(Integer) - 1));
  return vfemu::to_integer<Integer>(value, options.rounding);
}
template <class To, class Integer> typename To::Stored from_integer(Options options, Integer x) {
  using Value = typename To::Value;
  return from_double<To>(options, rounded<Value>(options.rounding, [](Integer n) { return Value(n); }, x));
}

}  // namespace vfemu::ptx
