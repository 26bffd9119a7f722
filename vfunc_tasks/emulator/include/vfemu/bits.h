// Integer intrinsics and reinterpretations.
#pragma once
#include "execution.h"

inline int __float_as_int(float x) { return vfemu::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return vfemu::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return vfemu::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return vfemu::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return vfemu::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return vfemu::bit_cast<double>(x); }
inline int __double2hiint(double x) { return int(__double_as_longlong(x) >> 32); }
inline int __double2loint(double x) { return int(__double_as_longlong(x)); }
inline double __hiloint2double(int hi, int lo) {
  return __longlong_as_double(vfemu::u64(hi) << 32 | unsigned(lo));
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
inline unsigned long long __brevll(unsigned long long x) {
  return vfemu::u64(__brev(x)) << 32 | __brev(x >> 32);
}

inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selector) {
  vfemu::u64 bytes = vfemu::u64(y) << 32 | x;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= unsigned(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
inline unsigned __funnelshift_lc(unsigned lo, unsigned hi, unsigned n) {
  return (vfemu::u64(hi) << 32 | lo) << (n < 32 ? n : 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned lo, unsigned hi, unsigned n) {
  return (vfemu::u64(hi) << 32 | lo) >> (n < 32 ? n : 32);
}
inline unsigned __funnelshift_l(unsigned lo, unsigned hi, unsigned n) {
  return __funnelshift_lc(lo, hi, n & 31);
}
inline unsigned __funnelshift_r(unsigned lo, unsigned hi, unsigned n) {
  return __funnelshift_rc(lo, hi, n & 31);
}

inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return vfemu::u64(a) * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return __int128_t(a) * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return __uint128_t(a) * b >> 64;
}
inline int __mul24(int a, int b) { return (int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8); }
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
inline int __hadd(int a, int b) { return (int64_t(a) + b) >> 1; }
inline int __rhadd(int a, int b) { return (int64_t(a) + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return (vfemu::u64(a) + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return (vfemu::u64(a) + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned c) { return c + (a > b ? a - b : b - a); }
inline unsigned __usad(unsigned a, unsigned b, unsigned c) { return c + (a > b ? a - b : b - a); }

#define VFEMU_ON_HALVES(name, T, comparison)                                   \
  inline unsigned name(unsigned a, unsigned b) {                               \
    return ((T)a comparison (T)b ? a : b) % 0x10000 +                          \
           ((T)(a >> 16) comparison (T)(b >> 16) ? a : b) / 0x10000 * 0x10000; \
  }
VFEMU_ON_HALVES(__vmins2, short, <) VFEMU_ON_HALVES(__vminu2, unsigned short, <)
VFEMU_ON_HALVES(__vmaxs2, short, >) VFEMU_ON_HALVES(__vmaxu2, unsigned short, >)
#undef VFEMU_ON_HALVES

inline int __dp4a(char4 a, char4 b, int c) { return c + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w; }
inline unsigned __dp4a(uchar4 a, uchar4 b, unsigned c) {
  return c + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
}
inline int __dp4a(int a, int b, int c) {
  return __dp4a(vfemu::bit_cast<char4>(a), vfemu::bit_cast<char4>(b), c);
}
inline unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
  return __dp4a(vfemu::bit_cast<uchar4>(a), vfemu::bit_cast<uchar4>(b), c);
}
