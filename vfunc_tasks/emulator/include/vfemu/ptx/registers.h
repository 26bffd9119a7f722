// PTX's types, and the copies between C++ values and registers, which are unsigned integers.
#pragma once
#include "../execution.h"

#define VFEMU_INLINE __attribute__((always_inline)) inline

namespace vfemu::ptx {

using u1 = bool;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using vfemu::u64;
using u128 = __uint128_t;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = __INT64_TYPE__;
using s128 = __int128_t;
using f32 = float;
using f64 = double;
using vfemu::POISON;

template <class Value> VFEMU_INLINE auto bits(Value value) {
  if constexpr (std::is_floating_point_v<Value>)
    return bit_cast<std::conditional_t<sizeof value == 4, u32, u64>>(value);
  else return value;
}

// `word` is a register, or the constant of an "n" operand.
template <class Value, class Word> VFEMU_INLINE Value as(Word word) {
  if constexpr (std::is_floating_point_v<Value> && !std::is_floating_point_v<Word>)
    return bit_cast<Value>(decltype(bits(Value()))(word));
  else return Value(word);
}

template <class Word, class Value> VFEMU_INLINE Word load_operand(Value value) { return (Word)bits(value); }
template <class Value, class Word> VFEMU_INLINE void store_operand(Value& place, Word word) {
  place = as<std::remove_cv_t<Value>>(word);
}

// What one load or store moves. It has the alignment of its size.
template <class Element, int Count> struct VectorOf {
  typedef Element type __attribute__((vector_size(Count * sizeof(Element))));
};
template <class Element, int Count> using Vector = typename VectorOf<Element, Count>::type;

}  // namespace vfemu::ptx
