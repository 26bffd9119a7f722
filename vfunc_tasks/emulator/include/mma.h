// Tensor cores through `nvcuda::wmma`.
#pragma once
#include "cuda_bf16.h"
#define __CUDA_MMA_H__

#ifndef VFEMU_HOST_ONLY
#include "vfemu/ptx/wmma.h"

namespace nvcuda::wmma {

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
enum layout_t { mem_row_major, mem_col_major };

namespace precision {
struct tf32;
}
namespace experimental {
namespace precision {
struct u4;
struct s4;
struct b1;
}  // namespace precision
enum bmmaBitOp { bmmaBitOpXOR = 1, bmmaBitOpAND = 2 };
enum bmmaAccumulateOp { bmmaAccumulateOpPOPC = 1 };
}  // namespace experimental

}  // namespace nvcuda::wmma

namespace vfemu::ptx {

// For each type that a fragment can be of: its element, the type of the array `x`, and that in memory.
template <class Type> struct Kind;
#define VFEMU_KIND(Type, name, InFragment, InMemory) \
  template <> struct Kind<Type> {                    \
    using Element = element::name;                   \
    using Stored = InFragment;                       \
    using Pointee = InMemory;                        \
  };
VFEMU_KIND(__half, f16, __half, __half)
VFEMU_KIND(__nv_bfloat16, bf16, __nv_bfloat16, __nv_bfloat16)
VFEMU_KIND(float, f32, float, float)
VFEMU_KIND(double, f64, double, double)
VFEMU_KIND(int, s32, int, int)
VFEMU_KIND(signed char, s8, signed char, signed char)
VFEMU_KIND(unsigned char, u8, unsigned char, unsigned char)
VFEMU_KIND(nvcuda::wmma::precision::tf32, tf32, float, float)
VFEMU_KIND(nvcuda::wmma::experimental::precision::s4, s4, int, void)
VFEMU_KIND(nvcuda::wmma::experimental::precision::u4, u4, unsigned, void)
VFEMU_KIND(nvcuda::wmma::experimental::precision::b1, b1, unsigned, void)
#undef VFEMU_KIND

template <class Use>
constexpr Role ROLE = std::is_same_v<Use, nvcuda::wmma::matrix_a>   ? Role::left
                      : std::is_same_v<Use, nvcuda::wmma::matrix_b> ? Role::right
                                                                    : Role::sum;

constexpr bool is_wmma_shape(int rows, int columns, int depth, int bits) {
  if (rows == 8 && columns == 8) return bits ? depth == (bits == 64 ? 4 : 128 / bits) : depth % 4 == 0;
  if (depth == 8) return rows == 16 && columns == 16 && (bits == 32 || !bits);
  return depth == 16 && rows * columns == 256 && rows >= 8 && columns >= 8 &&
         (bits == 8 || bits == 16 || !bits);
}

template <class Result, class Left, class Right, class Addend>
VFEMU_INLINE void multiply_fragments(Result& d, const Left& a, const Right& b, const Addend& c, Sum mode,
                                     Site site) {
  constexpr int terms = Left::vfemu_element::bits == 32 ? 4 : 16;
  using Multiply = Product<typename Result::vfemu_element, typename Left::vfemu_tile,
                           typename Right::vfemu_tile, typename Addend::vfemu_tile, terms>;
  together(Multiply::run, {d.x, {a.x, b.x, c.x}, unsigned(mode)}, site);
}

}  // namespace vfemu::ptx

namespace nvcuda::wmma {

template <class Use, int Rows, int Columns, int Depth, class Type, class Order = void> class alignas(8)
    fragment {
 public:
  using vfemu_element = typename vfemu::ptx::Kind<Type>::Element;
  using vfemu_tile = vfemu::ptx::Tile<vfemu::ptx::ROLE<Use>, Rows, Columns, Depth, vfemu_element>;
  static constexpr bool vfemu_is_input = !std::is_same_v<Use, accumulator>;
  static_assert(vfemu::ptx::is_wmma_shape(Rows, Columns, Depth, vfemu_is_input ? vfemu_element::bits : 0),
                "there is no fragment of this shape and type");
  static_assert(vfemu_is_input != std::is_void_v<Order>,
                "only matrix_a and matrix_b are row_major or col_major");

  using element_type = Type;
  using storage_element_type = typename vfemu::ptx::Kind<Type>::Stored;
  enum { num_elements = vfemu_is_input && std::is_same_v<Type, __half> ? 16 : vfemu_tile::layout.count() };
  enum { num_storage_elements = num_elements * vfemu_element::bits / (8 * sizeof(storage_element_type)) };
  storage_element_type x[num_storage_elements];
};

template <class Fragment>
VFEMU_INLINE void fill_fragment(Fragment& target, const typename Fragment::storage_element_type& value) {
  auto filling = value;
  if constexpr (constexpr int bits = Fragment::vfemu_element::bits; bits < 8)
    filling = (value & ((1u << bits) - 1)) * (~0u / ((1u << bits) - 1));
  for (auto& each : target.x) each = filling;
}

template <class Use, int Rows, int Columns, int Depth, class Type, class Order>
VFEMU_INLINE void load_matrix_sync(fragment<Use, Rows, Columns, Depth, Type, Order>& target,
                                   const typename vfemu::ptx::Kind<Type>::Pointee* start, unsigned stride,
                                   vfemu::Site site = {}) {
  using Fragment = fragment<Use, Rows, Columns, Depth, Type, Order>;
  static_assert(Fragment::vfemu_is_input, "an accumulator needs mem_row_major or mem_col_major");
  using Storage = vfemu::ptx::Storage<typename Fragment::vfemu_tile, std::is_same_v<Order, col_major>>;
  constexpr int copies = Fragment::num_elements / Storage::layout.count();
  Storage::template transfer<true, false, copies>(target.x, start, stride, site);
}

template <bool Stores, class Fragment>
VFEMU_INLINE void vfemu_transfer(const Fragment& sums, const void* start, unsigned stride, layout_t order,
                                 vfemu::Site site) {
  using Rows = vfemu::ptx::Storage<typename Fragment::vfemu_tile, false>;
  using Columns = vfemu::ptx::Storage<typename Fragment::vfemu_tile, true>;
  if (order == mem_row_major) Rows::template transfer<false, Stores>(sums.x, start, stride, site);
  else Columns::template transfer<false, Stores>(sums.x, start, stride, site);
}

template <int Rows, int Columns, int Depth, class Type>
VFEMU_INLINE void load_matrix_sync(fragment<accumulator, Rows, Columns, Depth, Type>& target,
                                   const typename vfemu::ptx::Kind<Type>::Pointee* start, unsigned stride,
                                   layout_t order, vfemu::Site site = {}) {
  vfemu_transfer<false>(target, start, stride, order, site);
}

template <int Rows, int Columns, int Depth, class Type>
VFEMU_INLINE void store_matrix_sync(typename vfemu::ptx::Kind<Type>::Pointee* start,
                                    const fragment<accumulator, Rows, Columns, Depth, Type>& source,
                                    unsigned stride, layout_t order, vfemu::Site site = {}) {
  vfemu_transfer<true>(source, start, stride, order, site);
}

template <int Rows, int Columns, int Depth, class Result, class Input, class Left, class Right, class Addend>
VFEMU_INLINE void mma_sync(fragment<accumulator, Rows, Columns, Depth, Result>& d,
                           const fragment<matrix_a, Rows, Columns, Depth, Input, Left>& a,
                           const fragment<matrix_b, Rows, Columns, Depth, Input, Right>& b,
                           const fragment<accumulator, Rows, Columns, Depth, Addend>& c,
                           bool saturates = false, vfemu::Site site = {}) {
  vfemu::ptx::multiply_fragments(d, a, b, c, saturates ? vfemu::ptx::Sum::saturate : vfemu::ptx::Sum::plain,
                                 site);
}

template <class Sums, class Left, class Right>
VFEMU_INLINE void bmma_sync(Sums& d, const Left& a, const Right& b, const Sums& c,
                            experimental::bmmaBitOp operation = experimental::bmmaBitOpXOR,
                            experimental::bmmaAccumulateOp = experimental::bmmaAccumulateOpPOPC,
                            vfemu::Site site = {}) {
  auto mode = operation == experimental::bmmaBitOpXOR ? vfemu::ptx::Sum::differ : vfemu::ptx::Sum::plain;
  vfemu::ptx::multiply_fragments(d, a, b, c, mode, site);
}

inline float __float_to_tf32(float x) {
  return vfemu::NarrowFormat<8, 19>::decode(vfemu::NarrowFormat<8, 19>::encode(x, vfemu::Round::rna));
}

}  // namespace nvcuda::wmma
#endif
