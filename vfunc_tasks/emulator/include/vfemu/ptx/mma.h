// PTX's `mma`, `ldmatrix`, `stmatrix` and `movmatrix`.
#pragma once
#include "fragments.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

template <class Type, int Rows, int Columns, int Run, bool LinesAreColumns = false> struct Operand {
  using Element = Type;
  static constexpr Layout layout{Rows, Columns, Run, LinesAreColumns, true};
};

template <int Rows, int Depth, class Result, class Left, class Right, class Addend>
VFEMU_INLINE void mma(void* d, const void* a, const void* b, const void* c, Sum mode, Site site = {}) {
  using Multiply =
      Product<Result, Operand<Left, Rows, Depth, RUN<Left>>, Operand<Right, Depth, 8, RUN<Right>, true>,
              Operand<Addend, Rows, 8, 2>, IS_FP8<Left> ? Depth / 2 : Depth>;
  together(Multiply::run, {d, {a, b, c}, unsigned(mode)}, site);
}

// Lanes 8i to 8i + 7 have the addresses of the rows of matrix i, whose elements have 16 bits.
template <int Count, bool Transposes, bool Stores> VFEMU_UNCHECKED void move_rows(Shares lanes) {
  for (int matrix = 0; matrix < Count; ++matrix)
    for (int lane = 0; lane < 32; ++lane) {
      Shares rows = lanes + 8 * matrix;
      u32& word = ((u32*)lanes[lane]->result)[matrix];
      if constexpr (Transposes) {
        u16& low = ((u16*)rows[lane % 4 * 2]->sources[0])[lane / 4];
        u16& high = ((u16*)rows[lane % 4 * 2 + 1]->sources[0])[lane / 4];
        if (Stores) low = word, high = word >> 16;
        else word = u32(high) << 16 | low;
      } else {
        u32& pair = ((u32*)rows[lane / 4]->sources[0])[lane % 4];
        if (Stores) pair = word;
        else word = pair;
      }
    }
}

// `row` is null in the lanes that have none.
template <int Count, bool Transposes, bool Stores>
VFEMU_INLINE void move_matrices(u32* words, char* row, Site site = {}) {
  require_aligned(row, 16);
  if (IS_INSTRUMENTED) {
    before_checks(site);
    check_access(row, 16, Stores);
  }
  together(move_rows<Count, Transposes, Stores>, {words, {row}}, site);
}

VFEMU_INLINE u32 transpose_matrix(u32 pair, Site site = {}) {
  unsigned source = lane() % 4 * 8 + lane() / 8, shift = lane() & 4 ? 16 : 0;
  u16 low = shuffle(~0u, pair, source, site) >> shift, high = shuffle(~0u, pair, source + 4, site) >> shift;
  return u32(high) << 16 | low;
}

}  // namespace vfemu::ptx
#pragma GCC visibility pop
