// The integer instructions that are more than one C++ expression.
#pragma once
#include "registers.h"

namespace vfemu::ptx {

// The running thread's carry flag, which lasts from one asm statement to the next.
inline bool& carry() {
  static __thread bool flags[1024];
  return flags[thread_rank()];
}

template <class Word, bool Subtracts, bool TakesCarry, bool SetsCarry> Word add(Word a, Word b) {
  u128 right = u128(b) + (TakesCarry && carry()), total = Subtracts ? a - right : a + right;
  if (SetsCarry) carry() = total >> 8 * sizeof(Word);
  return total;
}

template <class Integer> Integer clamp(s128 value, int width = 8 * sizeof(Integer)) {
  s128 limit = s128(1) << (width - std::is_signed_v<Integer>),
       lowest = std::is_signed_v<Integer> ? -limit : 0;
  return value < lowest ? lowest : value >= limit ? limit - 1 : value;
}

// A GPU does not fault on these.
template <class Integer> Integer divide(Integer a, Integer b) { return b ? Integer(s128(a) / b) : -1; }
template <class Integer> Integer modulo(Integer a, Integer b) { return b ? Integer(s128(a) % b) : -1; }

// Bits beyond the top of a signed value repeat its sign, and so do those beyond the field.
template <class Integer> Integer extract_field(Integer value, u32 start, u32 length) {
  start &= 0xff, length &= 0xff;
  if (!length) return 0;
  s128 shifted = s128(value) >> (start < 64 ? start : 64);
  int spare = length < 64 ? 128 - length : 64;
  u128 top = u128(shifted) << spare;
  return std::is_signed_v<Integer> ? s128(top) >> spare : top >> spare;
}

template <class Word> Word insert_field(Word field, Word into, u32 start, u32 length) {
  start &= 0xff, length &= 0xff;
  if (start >= 8 * sizeof(Word)) return into;
  Word mask = ((u128(1) << (length < 64 ? length : 64)) - 1) << start;
  return (into & ~mask) | (field << start & mask);
}

// The highest bit that differs from the sign, or its distance from the top.
template <class Integer> u32 find_highest(Integer value, bool as_shift) {
  u64 rest = value < 0 ? ~value : value;
  if (!rest) return ~0u;
  u32 position = 63 - __builtin_clzll(rest);
  return as_shift ? 8 * sizeof value - 1 - position : position;
}

inline u32 find_nth_set(u32 mask, u32 base, s32 offset) {
  if (!offset) return base < 32 && mask >> base & 1 ? base : ~0u;
  for (s32 step = offset > 0 ? 1 : -1; base < 32; base += step)
    if (mask >> base & 1 && !(offset -= step)) return base;
  return ~0u;
}

inline u32 look_up(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

// Unlike in `__byte_perm`, the top bit of a selector spreads the sign of its byte.
inline u32 permute(u32 a, u32 b, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    s8 byte = (u64(b) << 32 | a) >> 8 * (selectors & 7);
    result |= u32(u8(selectors & 8 ? byte >> 7 : byte)) << 8 * i;
  }
  return result;
}

template <int Count, class Left, class Right> u32 dot(Left a, Right b) {
  u32 total = 0;
  for (int i = 0; i < Count; ++i)
    total += u32(extract_field(a, 32 / Count * i, 32 / Count)) * u32(extract_field(b, 8 * i, 8));
  return total;
}

// What a video instruction does with the results for its bytes or halves.
enum class Parts { wrap, sat, add };
template <class Result, int Count, class Operation, class Left, class Right>
u32 each_part(Parts mode, Operation operation, Left a, Right b, u32 c) {
  constexpr int width = 32 / Count;
  for (int start = 0; start < 32; start += width) {
    s64 part = operation(extract_field(a, start, width), extract_field(b, start, width));
    if (mode == Parts::sat) part = clamp<Result>(part, width);
    c = mode == Parts::add ? c + u32(part) : insert_field<u32>(part, c, start, width);
  }
  return c;
}

}  // namespace vfemu::ptx
