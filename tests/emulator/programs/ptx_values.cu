// Runs each plain PTX instruction on pairs of 32 awkward values. `ptx_values.txt` is the output on `sm_90`.
#include <cuda_bf16.h>

#include <initializer_list>

#include "digests.cuh"

constexpr int THREADS = 1024, MOST = 400;
struct Result { char name[120]; u64 values[THREADS]; };

__device__ const u32 INTEGERS[24] = {0, 1, 2, 3, 7, 8, 16, 24, 31, 32, 33, 63, 64, 127, 128, 255, 256, 0x7fff,
                                     0x8000, 0xffffff, 0x7fffffff, 0x80000000, 0xfffffffe, 0xffffffff};
__device__ const u32 FLOATS[24] = {
    0, 0x80000000, 1, 0x807fffff, 0x00800000, 0x3f800000, 0xbf800000, 0x3f000000, 0x3fc00000, 0xc0200000,
    0x3f801000, 0x3f808000, 0x3f880000, 0x43e80000, 0x477ff000, 0x33000001, 0x3b000000, 0x4f000000,
    0xdf000001, 0x7f7fffff, 0x7f800000, 0xff800000, 0x7fc00000, 0x3eaaaaab};
__device__ const u16 HALVES[16] = {
    0, 0x8000, 1, 0x83ff, 0x0400, 0x3c00, 0xbc00, 0x3800, 0x3f80, 0x7bff, 0x7c00, 0xfc00, 0x7e00, 0x7f80,
    0x7fc0, 0x7f7f};

// The operands' names are those of their constraints, but `p` is a pair of halves and `x` a half.
struct Inputs { u16 h, x; u32 r, p; u64 l; float f; double d; };

__device__ Inputs inputs(int i) {
  u64 noise = scramble(i);
  Inputs in;
  in.r = i < 24 ? INTEGERS[i] : u32(noise);
  in.h = in.r;
  in.l = i < 20 ? in.r : i < 22 ? (1ull << 63) - (i == 20) : i < 24 ? u64(int(in.r)) : noise >> (i & 3) * 9;
  in.f = __uint_as_float(i < 24 ? FLOATS[i] : (u32(noise) & 0x83ffffff) | 0x40000000);
  in.d = i < 24 ? double(in.f) : __longlong_as_double((noise & 0x81ffffffffffffff) | 1ull << 62);
  in.x = i < 16 ? HALVES[i] : (noise & 0x8fff) | 0x4000;
  in.p = u32(HALVES[noise >> 60]) << 16 | in.x;
  return in;
}

// The bits of a NaN are not specified.
__device__ u64 bits(float x) { return x == x ? __float_as_uint(x) : ~0u; }
__device__ u64 bits(double x) { return x == x ? __double_as_longlong(x) : ~0ull; }
template <class T> __device__ u64 bits(T x) { return x; }

__device__ __noinline__ void record(Result*& next, const char* name, u64 value) {
  for (int i = 0; threadIdx.x == 0 && name[i] && i < 119; ++i) next->name[i] = name[i];
  next++->values[threadIdx.x] = value;
}

#define AS_h "h"
#define AS_x "h"
#define AS_r "r"
#define AS_p "r"
#define AS_l "l"
#define AS_f "f"
#define AS_d "d"
#define RUN(name, text, O, ...)                       \
  {                                                   \
    decltype(a.O) out;                                \
    asm volatile(text : "=" AS_##O(out) : __VA_ARGS__); \
    record(next, name, bits(out));                    \
  }
#define ONE(op, O, A) RUN(op, op " %0, %1;", O, AS_##A(a.A))
#define TWO(op, O, A, B) RUN(op, op " %0, %1, %2;", O, AS_##A(a.A), AS_##B(b.B))
#define THREE(op, O, A, B, C) RUN(op, op " %0, %1, %2, %3;", O, AS_##A(a.A), AS_##B(b.B), AS_##C(c.C))
#define BLOCK(name, text, O, A) RUN(name, "{" text "}", O, AS_##A(a.A), AS_##A(b.A), AS_##A(c.A))
#define TEST(op, A) BLOCK(op, ".reg .pred p;" op " p, %1, %2; selp.b32 %0, 1, 0, p;", r, A)
#define SPECIAL(name) RUN(name, "mov.u32 %0, %" name ";", r, "r"(0))
#define SHUFFLE(mode, limits)                                                                          \
  RUN("shfl." mode " " #limits,                                                                        \
      "{.reg .pred p; .reg .b32 t; shfl.sync." mode ".b32 t|p, %1, %2, " #limits ", -1; @p not.b32 t, t;" \
      "mov.b32 %0, t;}", r, "r"(a.r), "r"(b.r))
#define ATOM(op, A)                                                                      \
  {                                                                                      \
    auto* cell = (decltype(a.A)*)&next->values[threadIdx.x];                             \
    auto old = *cell = a.A;                                                              \
    asm volatile(op " %0, [%1], %2;" : "=" AS_##A(old) : "l"(cell), AS_##A(b.A) : "memory"); \
    record(next, op, bits(*cell) ^ bits(old) << 1);                                      \
  }
#define KERNEL(name)                                                                                 \
  __global__ void __launch_bounds__(THREADS) name(Result* next) {                                    \
    Inputs a = inputs(threadIdx.x % 32), b = inputs(threadIdx.x / 32), c = inputs(scramble(threadIdx.x) % 32);

KERNEL(integers)
  TWO("add.s32", r, r, r) TWO("add.sat.s32", r, r, r) TWO("sub.sat.s32", r, r, r) TWO("sub.u16", h, h, h)
  TWO("add.u64", l, l, l) TWO("mul.lo.s32", r, r, r) TWO("mul.hi.s32", r, r, r) TWO("mul.hi.u32", r, r, r)
  TWO("mul.wide.s32", l, r, r) TWO("mul.wide.u16", r, h, h) TWO("mul.hi.s64", l, l, l)
  TWO("mul.hi.u64", l, l, l)
  THREE("mad.lo.s32", r, r, r, r) THREE("mad.hi.u32", r, r, r, r) THREE("mad.wide.u32", l, r, r, l)
  THREE("mad.hi.sat.s32", r, r, r, r) TWO("mul24.lo.s32", r, r, r) TWO("mul24.hi.u32", r, r, r)
  THREE("mad24.hi.s32", r, r, r, r) THREE("sad.s32", r, r, r, r) THREE("sad.u32", r, r, r, r)
  TWO("div.u32", r, r, r) TWO("div.s32", r, r, r) TWO("rem.u32", r, r, r) TWO("rem.s32", r, r, r)
  ONE("abs.s32", r, r) ONE("neg.s64", l, l) TWO("min.s32", r, r, r) TWO("max.u64", l, l, l)
  TWO("max.s16", h, h, h)
  BLOCK("add with carry", ".reg .u32 t; add.cc.u32 t, %1, %2; addc.cc.u32 t, t, %3; addc.u32 %0, t, 0;", r, r)
  BLOCK("sub with carry", ".reg .u64 t; sub.cc.u64 t, %1, %2; subc.cc.u64 t, t, %3; subc.u64 %0, t, 0;", l, l)
  BLOCK("mad with carry", ".reg .u32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.u32 %0, %1, %2, t;", r, r)
  TWO("and.b32", r, r, r) TWO("or.b64", l, l, l) TWO("xor.b16", h, h, h) ONE("not.b32", r, r)
  ONE("cnot.b32", r, r)
  TWO("shl.b32", r, r, r) TWO("shr.b32", r, r, r) TWO("shr.s32", r, r, r) TWO("shl.b64", l, l, r)
  TWO("shr.s64", l, l, r) TWO("shr.u16", h, h, r) ONE("popc.b64", r, l) ONE("clz.b32", r, r)
  ONE("clz.b64", r, l)
  ONE("brev.b32", r, r) ONE("brev.b64", l, l) ONE("bfind.u32", r, r) ONE("bfind.s32", r, r)
  ONE("bfind.shiftamt.s64", r, l) THREE("bfe.u32", r, r, r, r) THREE("bfe.s32", r, r, r, r)
  RUN("bfe.s64", "bfe.s64 %0, %1, %2, %3;", l, "l"(a.l), "r"(b.r & 127), "r"(c.r & 127))
  RUN("bfi.b32", "bfi.b32 %0, %1, %2, %3, %4;", r, "r"(a.r), "r"(~a.r * 77), "r"(b.r), "r"(c.r))
  RUN("fns.b32", "fns.b32 %0, %1, %2, %3;", r, "r"(a.r), "r"(b.r & 31), "r"(int(c.r & 7) - 3))
  RUN("lop3.b32", "lop3.b32 %0, %1, %2, %3, %4;", r, "r"(a.r), "r"(b.r), "r"(c.r), "n"((0xf0 & 0xcc) ^ 0xaa))
  THREE("prmt.b32", r, r, r, r) THREE("shf.l.wrap.b32", r, r, r, r) THREE("shf.r.clamp.b32", r, r, r, r)
  TWO("bmsk.clamp.b32", r, r, r) TWO("bmsk.wrap.b32", r, r, r) TWO("szext.clamp.s32", r, r, r)
  TWO("szext.wrap.u32", r, r, r) THREE("dp4a.s32.u32", r, r, r, r) THREE("dp2a.hi.s32.s32", r, r, r, r)
  THREE("vabsdiff4.u32.u32.u32.add", r, r, r, r) THREE("vadd4.s32.s32.s32.sat", r, r, r, r)
  THREE("vsub2.u32.u32.u32", r, r, r, r) THREE("vmax2.s32.s32.s32", r, r, r, r)
  TEST("setp.lt.s32", r) TEST("setp.hs.u32", r) TEST("setp.ne.b64", l) TWO("set.le.u32.s32", r, r, r)
  TWO("set.gt.f32.u32", f, r, r) THREE("slct.b32.s32", r, r, r, r) THREE("slct.f32.f32", f, f, f, f)
  BLOCK("predicates", ".reg .pred p<3>; setp.gt.u32 p0, %3, 9; setp.lt.xor.s32 p1|p2, %1, %2, !p0;"
        "and.pred p0, p0, p2; not.pred p1, p1; mov.u32 %0, 0;"
        "@p0 add.u32 %0, %0, 1; @!p1 add.u32 %0, %0, 2;", r, r)
  BLOCK("packing", ".reg .b32 lo, hi; .reg .b16 q<2>; mov.b64 {lo, hi}, %1; mov.b32 {q0, q1}, hi;"
        "mov.b32 hi, {q1, q0}; mov.b64 %0, {hi, lo};", l, l)
  BLOCK("literals",
        ".reg .b32 t; add.s32 t, %1, -0x10; xor.b32 t, t, 017; /* ; */ add.s32 %0, t, 0b101U; // }\n", r, r)
  BLOCK("loop",
        ".reg .pred p; .reg .b32 t, n; mov.b32 t, %1; mov.b32 n, 0; again: setp.eq.u32 p, t, 0; @p bra done;"
        "{ .reg .b32 n; shr.u32 n, t, 1; mov.b32 t, n; } add.u32 n, n, 1; bra again;"
        "done: mov.b32 %0, n;", r, r)
}

KERNEL(floats)
  TWO("add.f32", f, f, f) TWO("add.rz.f32", f, f, f) TWO("sub.rm.ftz.f32", f, f, f) TWO("mul.rp.f32", f, f, f)
  TWO("mul.sat.f32", f, f, f) TWO("div.rn.f32", f, f, f) TWO("div.rz.f64", d, d, d) TWO("add.rp.f64", d, d, d)
  THREE("fma.rn.f32", f, f, f, f) THREE("fma.rm.f32", f, f, f, f) THREE("fma.rz.f64", d, d, d, d)
  ONE("sqrt.rn.f32", f, f) ONE("sqrt.rp.f64", d, d) ONE("rcp.rn.f32", f, f) ONE("abs.ftz.f32", f, f)
  ONE("neg.f64", d, d)
  TWO("min.f32", f, f, f) TWO("max.f32", f, f, f) TWO("max.NaN.f32", f, f, f) TWO("min.f64", d, d, d)
  TWO("copysign.f32", f, f, f) TEST("setp.ne.f32", f) TEST("setp.geu.f32", f) TEST("setp.eq.ftz.f32", f)
  TEST("setp.nan.f64", d) TEST("setp.lt.f16", x)
  // These are read as numbers, since ptxas 13.0 makes 1 of such a result's bits if they are widened.
  BLOCK("set.lt.f16.f32", ".reg .b16 t; set.lt.f16.f32 t, %1, %2; cvt.f32.f16 %0, t;", f, f)
  BLOCK("set.gt.bf16.s32", ".reg .b16 t; set.gt.bf16.s32 t, %1, %2; cvt.f32.bf16 %0, t;", f, r)
  BLOCK("testp.normal", ".reg .pred p; testp.normal.f32 p, %1; selp.b32 %0, 1, 0, p;", r, f)
  BLOCK("testp.subnormal", ".reg .pred p; testp.subnormal.f32 p, %1; selp.b32 %0, 1, 0, p;", r, f)
  BLOCK("float literals", ".reg .f32 t; mul.rn.f32 t, %1, 0f3FB8AA3B; add.rn.f32 %0, t, -1.5e0;", f, f)
  TWO("add.f16", x, x, x) TWO("mul.f16x2", p, p, p) TWO("sub.ftz.sat.f16", x, x, x)
  THREE("fma.rn.f16x2", p, p, p, p)
  THREE("fma.rn.relu.f16", x, x, x, x) THREE("fma.rn.bf16x2", p, p, p, p) TWO("max.f16x2", p, p, p)
  TWO("min.NaN.bf16", x, x, x)
}

KERNEL(conversions)
  ONE("cvt.s32.s8", r, r) ONE("cvt.u16.u32", h, r) ONE("cvt.s64.s32", l, r) ONE("cvt.u64.s16", l, h)
  ONE("cvt.sat.u8.s32", r, r) ONE("cvt.sat.s8.s32", r, r) ONE("cvt.sat.s32.u64", r, l)
  ONE("cvt.rni.s32.f32", r, f) ONE("cvt.rzi.u32.f32", r, f) ONE("cvt.rmi.s64.f32", l, f)
  ONE("cvt.rpi.ftz.s32.f32", r, f)
  ONE("cvt.rni.sat.s8.f32", r, f) ONE("cvt.rzi.u16.f32", h, f) ONE("cvt.rzi.s32.f64", r, d)
  ONE("cvt.rni.u64.f64", l, d)
  ONE("cvt.rni.s32.f16", r, x) ONE("cvt.rn.f32.s32", f, r) ONE("cvt.rz.f32.u64", f, l)
  ONE("cvt.rp.f64.s64", d, l)
  ONE("cvt.rm.f16.s32", x, r) ONE("cvt.rni.f32.f32", f, f) ONE("cvt.rmi.f64.f64", d, d)
  ONE("cvt.sat.f32.f32", f, f)
  ONE("cvt.f64.f32", d, f) ONE("cvt.rz.f32.f64", f, d) ONE("cvt.f32.f16", f, x) ONE("cvt.f32.bf16", f, x)
  ONE("cvt.rn.f16.f32", x, f) ONE("cvt.rz.f16.f32", x, f) ONE("cvt.rn.bf16.f32", x, f)
  ONE("cvt.rn.relu.f16.f32", x, f)
  ONE("cvt.rn.satfinite.f16.f32", x, f) TWO("cvt.rn.f16x2.f32", p, f, f)
  TWO("cvt.rz.relu.bf16x2.f32", p, f, f)
  ONE("cvt.rna.tf32.f32", r, f) ONE("cvt.rn.tf32.f32", r, f) TWO("cvt.rn.satfinite.e4m3x2.f32", h, f, f)
  TWO("cvt.rn.satfinite.relu.e5m2x2.f32", h, f, f) ONE("cvt.rn.satfinite.e4m3x2.f16x2", h, p)
  RUN("cvt.rn.f16x2.e4m3x2", "cvt.rn.f16x2.e4m3x2 %0, %1;", p, "h"(u16(threadIdx.x * 257)))
  RUN("cvt.rn.f16x2.e5m2x2", "cvt.rn.f16x2.e5m2x2 %0, %1;", p, "h"(u16(threadIdx.x * 257)))
}

KERNEL(threads)
  SPECIAL("%tid.x") SPECIAL("%ntid.x") SPECIAL("%ctaid.y") SPECIAL("%nctaid.z") SPECIAL("%laneid")
  SPECIAL("%lanemask_lt") SPECIAL("%lanemask_le") SPECIAL("%lanemask_gt") SPECIAL("%lanemask_ge")
  SPECIAL("%lanemask_eq") SPECIAL("%dynamic_smem_size")
  SHUFFLE("up", 0) SHUFFLE("up", 0x1800) SHUFFLE("down", 31) SHUFFLE("down", 0x1005) SHUFFLE("bfly", 0x181f)
  SHUFFLE("idx", 0x1c1f) SHUFFLE("idx", 7)
  BLOCK("vote.ballot", ".reg .pred p; setp.lt.u32 p, %1, %2; vote.sync.ballot.b32 %0, !p, 0xffffffff;", r, r)
  BLOCK("vote.uni",
        ".reg .pred p; setp.lt.u32 p, %1, %2; vote.sync.uni.pred p, p, -1; selp.b32 %0, 1, 0, p;", r, r)
  BLOCK("match.any", "match.any.sync.b32 %0, %3, -1;", r, r)
  BLOCK("redux.min", "redux.sync.min.s32 %0, %3, -1;", r, r)
  BLOCK("match.all", ".reg .pred p; match.all.sync.b32 %0|p, %2, -1; @p add.u32 %0, %0, 5;", r, r)
  BLOCK("elect", ".reg .pred p; elect.sync %0|p, -1; @p add.u32 %0, %0, 100;", r, r)
  BLOCK("bar.red", ".reg .pred p; setp.lt.u32 p, %1, %2; bar.red.popc.u32 %0, 0, p;", r, r)
  RUN("bar.red of 128",
      "{.reg .pred p; setp.lt.u32 p, %1, %2; bar.red.popc.u32 %0, %3, 128, p;}", r, "r"(a.r), "r"(b.r),
      "r"(1 + threadIdx.x / 128))
  ATOM("atom.add.u32", r) ATOM("atom.relaxed.gpu.min.s32", r) ATOM("atom.inc.u32", r) ATOM("atom.dec.u32", r)
  ATOM("atom.acq_rel.sys.exch.b64", l) ATOM("atom.max.u64", l) ATOM("atom.add.f32", f) ATOM("atom.add.f64", d)
  ATOM("atom.add.noftz.f16x2", p)
  __shared__ uint4 words[THREADS];
  u32 own = __cvta_generic_to_shared(&words[threadIdx.x]);
  u32 other = __cvta_generic_to_shared(&words[threadIdx.x ^ 33]);
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, 7}; bar.sync 0;"
               ::"r"(own), "r"(a.r), "r"(b.r), "r"(c.r) : "memory");
  RUN("ld.s8", "ld.shared.s8 %0, [%1 + 3];", r, "r"(other))
  RUN("ld.u16", "ld.volatile.shared.u16 %0, [%1+%2];", r, "r"(other), "n"(6))
  RUN("ld.v2", "{.reg .b32 x, y; ld.shared.v2.b32 {x, y}, [%1+-8]; mov.b64 %0, {y, x};}", l, "r"(other + 16))
  RUN("cvta", "{.reg .u64 t; cvt.u64.u32 t, %1; cvta.shared.u64 t, t; ld.u64 %0, [t];}", l, "r"(other))
  RUN("isspacep",
      "{.reg .pred p; isspacep.shared p, %1; selp.b32 %0, 1, 0, p;}", r, "l"(a.r & 1 ? (void*)words : next))
  RUN("ld.nc", "ld.global.nc.L1::no_allocate.L2::128B.u32 %0, [%1];", r, "l"(INTEGERS + threadIdx.x % 24))
}

#define CALL(...) record(next, #__VA_ARGS__, bits(__VA_ARGS__));
KERNEL(halves)
  half x = __ushort_as_half(a.x), y = __ushort_as_half(b.x);
  half2 p = {x, __ushort_as_half(c.x)}, q = {y, x};
  nv_bfloat16 z = __ushort_as_bfloat16(a.x);
  CALL(u16(__half2short_rd(x))) CALL(__half2ushort_rn(x)) CALL(__half2ll_ru(x)) CALL(__half2ull_rz(x))
  CALL(u8(__half2char_rz(x))) CALL(__bfloat162ll_rn(z)) CALL(__half_as_ushort(__ll2half_rz(a.l)))
  CALL(__bfloat16_as_ushort(__ull2bfloat16_ru(a.l))) CALL(__half_as_ushort(__short2half_rd(a.h)))
  CALL(__hltu(x, y)) CALL(__hne(x, y)) CALL(__hge2_mask(p, q)) CALL(__hequ2_mask(p, q)) CALL(__hbneu2(p, q))
  CALL(__half_as_ushort(__hmax(x, y))) CALL(__half_as_ushort(__hmin_nan(x, y)))
}

int main(int count, char**) {
  verbose = count > 1;
  for (auto kernel : {integers, floats, conversions, threads, halves}) {
    auto results = results_of<Result>(MOST, [&](Result* out) { kernel<<<1, THREADS, 48>>>(out); });
    for (Result* each = results.data(); *each->name; ++each) print_digest(each->name, each->values, THREADS);
  }
}
