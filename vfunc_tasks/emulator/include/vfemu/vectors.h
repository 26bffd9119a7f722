// The built-in vector types, with a GPU's sizes and alignments.
#pragma once
#include <stddef.h>

#define VFEMU_VECTORS(name, T)                                                  \
  struct name##1 { T x; };                                                      \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct name##3 { T x, y, z; };                                                \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  constexpr name##1 make_##name##1(T x) { return {x}; }                         \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                 \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }         \
  constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VFEMU_VECTORS(char, signed char)
VFEMU_VECTORS(uchar, unsigned char)
VFEMU_VECTORS(short, short)
VFEMU_VECTORS(ushort, unsigned short)
VFEMU_VECTORS(int, int)
VFEMU_VECTORS(uint, unsigned)
VFEMU_VECTORS(long, long)
VFEMU_VECTORS(ulong, unsigned long)
VFEMU_VECTORS(longlong, long long)
VFEMU_VECTORS(ulonglong, unsigned long long)
VFEMU_VECTORS(float, float)
VFEMU_VECTORS(double, double)
#undef VFEMU_VECTORS

#define VFEMU_ALIGNED(name, T, bytes)                         \
  struct alignas(bytes) name##4_##bytes##a { T x, y, z, w; }; \
  constexpr name##4_##bytes##a make_##name##4_##bytes##a(T x, T y, T z, T w) { return {x, y, z, w}; }
#define VFEMU_WIDE(name, T) VFEMU_ALIGNED(name, T, 16) VFEMU_ALIGNED(name, T, 32)
VFEMU_WIDE(long, long) VFEMU_WIDE(ulong, unsigned long) VFEMU_WIDE(double, double)
VFEMU_WIDE(longlong, long long) VFEMU_WIDE(ulonglong, unsigned long long)
#undef VFEMU_WIDE
#undef VFEMU_ALIGNED

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
