// Fragments: which element of a matrix each lane holds where, and the product of three of them.
#pragma once
#include "products.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

// The types of elements. `Value` is the type that they are multiplied in.
namespace element {

template <int Bits, bool IsSigned> struct Integer {
  using Value = int;
  static constexpr int bits = Bits;
  VFEMU_UNCHECKED_INLINE static void decode(const Words& raw, Ints& value) {
    value = IsSigned ? (Ints)(raw << (32 - Bits)) >> (32 - Bits) : (Ints)raw;
  }
};

// The lowest `Ignored` bits of the fraction do not count.
template <int Bits, int ExponentBits, int Ignored = 0, bool HasInfinity = true> struct Float {
  using Value = float;
  using Format = NarrowFormat<ExponentBits, Bits - Ignored, HasInfinity>;
  static constexpr int bits = Bits;
  static constexpr int least_exponent = ExponentBits == 8 ? -126 : -14;  // fp8 is multiplied as half
  VFEMU_UNCHECKED_INLINE static void decode(const Words& raw, Ints& value) {
    Words magnitude = raw >> Ignored & Format::not_a_number, wide = magnitude << (23 - Format::fraction_bits);
    if (ExponentBits < 8) {
      Words is_special = (Words)((Ints)magnitude >= int(Format::infinite));
      Floats scaled = (Floats)wide * (Floats)(Ints{} + ((254 - Format::bias) << 23));
      wide = (Words)scaled | (is_special & 0x7f800000);
    }
    value = (Ints)(wide | raw >> (Bits - 1) << 31);
  }
};

using b1 = Integer<1, false>;
using u4 = Integer<4, false>;
using s4 = Integer<4, true>;
using u8 = Integer<8, false>;
using s8 = Integer<8, true>;
using s32 = Integer<32, true>;
using e4m3 = Float<8, 4, 0, false>;
using e5m2 = Float<8, 5>;
using f16 = Float<16, 5>;
using bf16 = Float<16, 8>;
using tf32 = Float<32, 8, 13>;
using f32 = Float<32, 8>;
struct f64 {
  using Value = double;
  static constexpr int bits = 64;
};

}  // namespace element

template <class Element>
constexpr bool IS_FP8 = Element::bits == 8 && std::is_same_v<typename Element::Value, float>;
// How many elements of A or B a register holds when they are multiplied.
template <class Element>
constexpr int RUN = IS_FP8<Element> ? 2 : Element::bits < 32 ? 32 / Element::bits : 1;

// A fragment is made of tiles of 8 lines. Lanes 4i to 4i + 3 hold line i of each tile, `run` neighbouring
// elements each. A line is part of a row or of a column.
struct Layout {
  int rows, columns, run;
  bool lines_are_columns;
  bool lines_first;  // the next tile has the next 8 lines, rather than the next part of the same ones
  int group = 16;    // the tiles of this many lines come before all of the next ones

  VFEMU_UNCHECKED_INLINE constexpr int count() const { return rows * columns / 32; }
  // The row times `row_stride`, plus the column times `column_stride`.
  VFEMU_UNCHECKED_INLINE constexpr size_t offset(unsigned lane, unsigned index, size_t row_stride,
                                                 size_t column_stride) const {
    unsigned lines = lines_are_columns ? columns : rows, length = lines_are_columns ? rows : columns;
    unsigned down = (lines < unsigned(group) ? lines : group) / 8, along = length / (4 * run);
    unsigned tile = index / run % (down * along), first = index / run / (down * along) * down;
    unsigned line = 8 * (first + (lines_first ? tile % down : tile / along)) + lane / 4;
    unsigned place = (4 * (lines_first ? tile / down : tile % along) + lane % 4) * run + index % run;
    return lines_are_columns ? place * row_stride + line * column_stride
                             : line * row_stride + place * column_stride;
  }
};

template <int Bits> using Bytes = std::conditional_t<Bits <= 8, u8, Word<Bits / 8>>;

template <int Bits> VFEMU_UNCHECKED_INLINE auto element_at(const void* start, size_t index) {
  if constexpr (Bits < 8) return ((const u8*)start)[index * Bits / 8] >> index * Bits % 8 & ((1 << Bits) - 1);
  else return ((const Bytes<Bits>*)start)[index];
}

// `Part` has a `layout` and an `Element`.
template <class Part> struct Matrix {
  using Element = typename Part::Element;
  using Raw = std::conditional_t<Element::bits == 64, u64, u32>;
  static constexpr Layout layout = Part::layout;
  static constexpr int count = layout.count();
  alignas(sizeof(Floats)) typename Element::Value values[32 * count];

  // The first pair of fp8 in each register is multiplied in one step, and the second pair in the next.
  VFEMU_UNCHECKED_INLINE static constexpr int source_index(int i) {
    return IS_FP8<Element> ? i % (count / 2) / 2 * 4 + i / (count / 2) * 2 + i % 2 : i;
  }

  VFEMU_UNCHECKED_INLINE void collect(Shares lanes, int source) {
    for (unsigned lane = 0; lane < 32; ++lane) {
      Raw* first = (Raw*)values + layout.offset(lane, 0, layout.columns, 1);
      const void* fragment = lanes[lane]->sources[source];
      _Pragma("GCC unroll 16") for (int i = 0; i < count; ++i)
        first[layout.offset(0, i, layout.columns, 1)] = element_at<Element::bits>(fragment, source_index(i));
    }
    if constexpr (Element::bits < 64)
      for (int i = 0; i < 4 * count; ++i) Element::decode(((Words*)values)[i], ((Ints*)values)[i]);
  }

  // If the result is a half, the values are already rounded to one.
  template <class Result> VFEMU_UNCHECKED_INLINE void distribute(Shares lanes) {
    for (int i = 0; Result::bits == 16 && i < 4 * count; ++i) {
      Words &word = ((Words*)values)[i], magnitude = word & 0x7fffffff;
      word = (word >> 16 & 0x8000) | ((Words)((Floats)magnitude * 0x1p-112f) >> 13 & 0x7fff);
    }
    for (unsigned lane = 0; lane < 32; ++lane) {
      const Raw* first = (Raw*)values + layout.offset(lane, 0, layout.columns, 1);
      auto* fragment = (Bytes<Result::bits>*)lanes[lane]->result;
      _Pragma("GCC unroll 16") for (int i = 0; i < count; ++i)
        fragment[i] = first[layout.offset(0, i, layout.columns, 1)];
    }
  }
};

// The result = A × B + C, for the three `sources` of each lane.
template <class Result, class Left, class Right, class Addend, int Terms> struct Product {
  VFEMU_UNCHECKED_INLINE static void compute(Shares lanes) {
    Matrix<Left> a VFEMU_UNFILLED;
    Matrix<Right> b VFEMU_UNFILLED;
    Matrix<Addend> c VFEMU_UNFILLED;
    a.collect(lanes, 0), b.collect(lanes, 1), c.collect(lanes, 2);
    constexpr Sizes sizes{Left::layout.rows, Right::layout.columns, Left::layout.columns};
    using Value = typename Result::Value;
    if constexpr (std::is_same_v<Value, int>) {
      multiply_integers(a.values, b.values, c.values, sizes, Sum(lanes[0]->option));
    } else if constexpr (std::is_same_v<Value, double>) {
      multiply_doubles(a.values, b.values, c.values, sizes);
    } else {
      constexpr Precision precision{Terms, Left::Element::least_exponent, Result::bits == 16};
      if constexpr (IS_FP8<typename Left::Element>)
        multiply_then_add(a.values, b.values, c.values, sizes, precision);
      else multiply_floats(a.values, b.values, c.values, sizes, precision);
    }
    c.template distribute<Result>(lanes);
  }
#ifdef __x86_64__
  VFEMU_UNCHECKED __attribute__((target("avx2,fma"))) static void with_avx2(Shares lanes) { compute(lanes); }
#endif
  VFEMU_UNCHECKED static void run(Shares lanes) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return with_avx2(lanes);
#endif
    compute(lanes);
  }
};

}  // namespace vfemu::ptx
#pragma GCC visibility pop
