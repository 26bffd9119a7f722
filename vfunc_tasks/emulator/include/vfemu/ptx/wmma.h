// How `nvcuda::wmma` lays out, loads and stores its fragments. NVIDIA leaves the layouts unspecified, and
// these are an H100's.
#pragma once
#include "fragments.h"

#pragma GCC visibility push(hidden)
namespace vfemu::ptx {

enum class Role { left, right, sum };

// A product with 8 rows and 32 columns is computed as its transpose.
template <Role Use, int Rows, int Columns, int Depth, class Type> struct Tile {
  using Element = Type;
  static constexpr bool is_transposed = Columns == 32;
  static constexpr Layout layout = Use == Role::left ? Layout{Rows, Depth, RUN<Type>, false, true}
                                   : Use == Role::right
                                       ? Layout{Depth, Columns, RUN<Type>, true, is_transposed}
                                       : Layout{Rows, Columns, 2, is_transposed, true};
};

// A fragment's place in memory, where neighbouring rows or columns are `stride` elements apart.
template <class Part, bool ByColumn> struct Storage {
  static constexpr Layout layout = Part::layout;
  static constexpr int bits = Part::Element::bits;
  // How many of a lane's elements are neighbours in memory too, and their bytes.
  static constexpr int run = layout.lines_are_columns == ByColumn ? layout.run : 1, bytes = run * bits / 8;

  VFEMU_UNCHECKED_INLINE static char* address(const void* start, size_t stride, unsigned lane, int index) {
    size_t row_stride = ByColumn ? 1 : stride, column_stride = ByColumn ? stride : 1;
    size_t offset = layout.offset(lane, 0, row_stride, column_stride) +
                    layout.offset(0, index, row_stride, column_stride);
    return (char*)start + (bits < 8 ? offset / (8 / bits) : offset * (bits / 8));
  }

  // A fragment of halves has room for 16, so it repeats its elements if it has fewer.
  template <bool Stores, int Copies> VFEMU_UNCHECKED static void move(Shares lanes) {
    constexpr int size = layout.count() * bits / 8, runs = layout.count() / run;
    for (unsigned lane = 0; lane < 32; ++lane) {
      const Share share = *lanes[lane];
      char* fragment = (char*)share.result;
      _Pragma("GCC unroll 16") for (int i = 0; i < runs; ++i) {
        char* place = address(share.sources[0], share.option, lane, i * run);
        if (Stores) __builtin_memcpy(place, fragment + i * bytes, bytes);
        else __builtin_memcpy(fragment + i * bytes, place, bytes);
      }
      for (int copy = 1; copy < Copies; ++copy) __builtin_memcpy(fragment + copy * size, fragment, size);
    }
  }

  // nvcc loads A and B of halves or small integers from shared memory with `ldmatrix`, 16 bytes for each
  // lane. It moves other 16-bit elements as pairs, and transposes the tiles if it must. The rest go run by
  // run.
  template <bool IsInput, bool Stores>
  VFEMU_INLINE static void check(const void* start, size_t stride, Site site) {
    constexpr bool suits_ldmatrix =
        std::is_same_v<typename Part::Element, element::f16> || (bits <= 8 && run > 1);
    bool by_line = IsInput && suits_ldmatrix && is_in_shared(start);
    unsigned width = by_line ? 16 : bits == 16 ? 4 : bytes, self = lane();
    size_t pitch = stride * bits / 8;
    require_aligned(start, width), require_aligned((char*)pitch, width);
    if (!IS_INSTRUMENTED) return;
    before_checks(site);
    for (int i = 0; i < layout.count(); i += by_line ? 4 * layout.run : bits == 16 ? 2 : run) {
      int tile = by_line ? i + self / 8 * layout.run : i;
      const char* place = by_line      ? address(start, stride, 0, tile) + self % 8 * pitch
                          : bits == 16 ? address(start, stride, 0, tile) + self / 4 * pitch + self % 4 * 4
                                       : address(start, stride, self, i);
      check_access(tile < layout.count() ? place : nullptr, width, Stores);
    }
  }

  template <bool IsInput, bool Stores, int Copies = 1>
  VFEMU_INLINE static void transfer(const void* fragment, const void* start, unsigned stride, Site site) {
    require_global_or_shared(start);
    check<IsInput, Stores>(start, stride, site);
    probe(address(start, stride, lane(), 0)), probe(address(start, stride, lane(), layout.count() - run));
    together(move<Stores, Copies>, {(void*)fragment, {start}, stride}, site);
  }
};

}  // namespace vfemu::ptx
#pragma GCC visibility pop
