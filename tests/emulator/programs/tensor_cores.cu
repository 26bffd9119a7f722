// Runs each matrix instruction, and dumps the registers. `tensor_cores.txt` is the output on `sm_90`.
#include <mma.h>

#include <string>

#include "digests.cuh"

using namespace nvcuda::wmma;

// Sums of `exact` numbers need no rounding, so they test the layouts alone. The others test the arithmetic.
enum Data { exact, ordinary, extreme };
const char* const DATA[] = {" exact", " ordinary", " extreme"};
constexpr int WARPS = 8, THREADS = 32 * WARPS;

// A word of random numbers that have this many bits, and this many in the exponent.
template <int Bits, int Exponent> __host__ __device__ u64 numbers(Data data, u64 seed) {
  if (!Exponent) return data == extreme && Bits == 32 ? 0x7fffff00 + scramble(seed) % 512 : scramble(seed);
  constexpr int fraction = Bits - 1 - Exponent, bias = Exponent ? (1 << Exponent) / 2 - 1 : 4;
  u64 word = 0;
  for (int at = 0; at < 64; at += Bits) {
    u64 noise = scramble(seed * 64 + at), more = scramble(noise), low = noise >> 1 >> (63 - fraction);
    u64 exponent = bias - 4 + more % 7;
    if (data == exact) exponent = bias, low &= 1ull << (fraction - 1);
    if (data == extreme && more % 3 == 0) exponent = (more >> 8) % 3, low >>= (more >> 16) % 12;
    if (data == extreme && more % 400 == 1 && Bits < 64) exponent = 2 * bias + 1, low = 0;
    word |= ((noise & 1) << (Bits - 1) | exponent << fraction | low) << at;
  }
  return word;
}
#define f16 16, 5
#define bf16 16, 8
#define f32 32, 8
#define f64 64, 11
#define e4m3 8, 4
#define e5m2 8, 5
#define s32 32, 0
#define integers 8, 0

template <class Kernel> void run(const std::string& name, Kernel kernel, int words, int kinds_of_data = 3) {
  for (int data = 0; data < kinds_of_data; ++data) {
    auto results = results_of<u64>(16 * THREADS, [&](u64* out) { kernel<<<1, THREADS>>>(out, Data(data)); });
    print_digest((name + DATA[data]).c_str(), results.data(), words * THREADS);
  }
}

// Every form is given all of these operands, and names those that it needs.
#define OPERANDS(R)                                                                                          \
  "+" R(d[0]), "+" R(d[1]), "+" R(d[2]), "+" R(d[3]) : R(a[0]), R(a[1]), R(a[2]), R(a[3]), R(a[4]), R(a[5]), \
      R(a[6]), R(a[7]), R(b[0]), R(b[1]), R(b[2]), R(b[3])
#define D2 "{%0, %1}"
#define D4 "{%0, %1, %2, %3}"
#define A1 "{%4}"
#define A2 "{%4, %5}"
#define A4 "{%4, %5, %6, %7}"
#define A8 "{%4, %5, %6, %7, %8, %9, %10, %11}"
#define B1 "{%12}"
#define B2 "{%12, %13}"
#define B4 "{%12, %13, %14, %15}"
template <int Form> __global__ void mma(u64* out, Data data);
struct Form { const char* name; void (*kernel)(u64*, Data); };
Form forms[64], *next_form = forms;
#define PASTE(a, b) a##b
#define NAMED(a, b) PASTE(a, b)
#define MMA_OF(Word, R, form, D, A, B, Sums, Left, Right)                                       \
  template <> __global__ void mma<__LINE__>(u64* out, Data data) {                              \
    Word a[8], b[4], d[4];                                                                      \
    for (int i = 0; i < 8; ++i) a[i] = numbers<Left>(data, 16 * threadIdx.x + i);               \
    for (int i = 0; i < 4; ++i) b[i] = numbers<Right>(data, 16 * threadIdx.x + 8 + i);          \
    for (int i = 0; i < 4; ++i) d[i] = numbers<Sums>(data, 16 * threadIdx.x + 12 + i);          \
    asm("mma.sync.aligned." form " " D ", " A ", " B ", " D ";" : OPERANDS(R));                 \
    for (int i = 0; i < 4; ++i) out[4 * threadIdx.x + i] = d[i];                                \
  }                                                                                             \
  Form NAMED(form_, __LINE__) = *next_form++ = {form, mma<__LINE__>};
#define ALL(...) __VA_ARGS__
#define MMA(form, D, A, B, Sums, Left, Right) \
  MMA_OF(u32, "r", form, D, A, B, ALL(Sums), ALL(Left), ALL(Right))
#define DMMA(form, D, A, B) MMA_OF(u64, "l", form ".row.col.f64.f64.f64.f64", D, A, B, f64, f64, f64)

MMA("m16n8k8.row.col.f16.f16.f16.f16", D2, A2, B1, f16, f16, f16)
MMA("m16n8k16.row.col.f16.f16.f16.f16", D2, A4, B2, f16, f16, f16)
MMA("m16n8k8.row.col.f32.f16.f16.f32", D4, A2, B1, f32, f16, f16)
MMA("m16n8k16.row.col.f32.f16.f16.f32", D4, A4, B2, f32, f16, f16)
MMA("m16n8k8.row.col.f32.bf16.bf16.f32", D4, A2, B1, f32, bf16, bf16)
MMA("m16n8k16.row.col.f32.bf16.bf16.f32", D4, A4, B2, f32, bf16, bf16)
MMA("m16n8k4.row.col.f32.tf32.tf32.f32", D4, A2, B1, f32, f32, f32)
MMA("m16n8k8.row.col.f32.tf32.tf32.f32", D4, A4, B2, f32, f32, f32)
MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", D4, A4, B2, f32, e4m3, e4m3)
MMA("m16n8k16.row.col.f32.e5m2.e4m3.f32", D4, A2, B1, f32, e5m2, e4m3)
MMA("m16n8k32.row.col.f16.e4m3.e5m2.f16", D2, A4, B2, f16, e4m3, e5m2)
MMA("m8n8k16.row.col.s32.s8.u8.s32", D2, A1, B1, s32, integers, integers)
MMA("m16n8k16.row.col.s32.u8.u8.s32", D4, A2, B1, s32, integers, integers)
MMA("m16n8k32.row.col.satfinite.s32.s8.s8.s32", D4, A4, B2, s32, integers, integers)
MMA("m8n8k32.row.col.s32.u4.s4.s32", D2, A1, B1, s32, integers, integers)
MMA("m16n8k64.row.col.s32.s4.s4.s32", D4, A4, B2, s32, integers, integers)
MMA("m8n8k128.row.col.s32.b1.b1.s32.xor.popc", D2, A1, B1, s32, integers, integers)
MMA("m16n8k256.row.col.s32.b1.b1.s32.and.popc", D4, A4, B2, s32, integers, integers)
DMMA("m8n8k4", D2, A1, B1)
DMMA("m16n8k4", D4, A2, B1)
DMMA("m16n8k16", D4, A8, B4)

__global__ void squares(u64* out, Data) {
  __shared__ alignas(16) u16 tile[WARPS][32][24];
  u16* row = tile[threadIdx.x / 32][threadIdx.x % 32];
  for (int i = 0; i < 24; ++i) row[i] = 24 * threadIdx.x + i;
  __syncwarp();
  u32 at = __cvta_generic_to_shared(row), r[13];
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3]) : "r"(at) : "memory");
  asm volatile("ldmatrix.sync.aligned.x2.trans.m8n8.shared.b16 {%0, %1}, [%2 + 16];"
               : "=r"(r[4]), "=r"(r[5]) : "r"(at) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.b16 {%0}, [%1];" : "=r"(r[6]) : "l"(row + 16) : "memory");
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(r[7]) : "r"(r[0]));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(at), "r"(r[3]), "r"(r[2]), "r"(r[1]), "r"(r[0]) : "memory");
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0+16], {%1};" :: "r"(at), "r"(r[4]) : "memory");
  __syncwarp();
  for (int i = 0; i < 13; ++i) out[13 * threadIdx.x + i] = i < 8 ? r[i] : ((u32*)row)[i - 8];
}

template <class Fragment> __device__ u64 digest_of(const Fragment& part) {
  u64 digest = 0;
  for (int i = 0; i < sizeof part.x; ++i) digest = digest * 257 + ((const u8*)part.x)[i];
  return digest;
}

// Dumps the fragments A, B, C and D, and the stored D. Only D depends on the arithmetic.
template <int Rows, int Columns, int Depth, class Input, class Sum, class Left, class Right, int Bits,
          int Exponent, int SumBits, int SumExponent>
__global__ void wmma(u64* out, Data data) {
  constexpr int PITCH = Depth > 16 ? 128 : 48, WORDS = 32 * 48;
  __shared__ alignas(32) u64 inputs[WORDS], sums[WORDS];
  for (int i = threadIdx.x; i < WORDS; i += THREADS)
    inputs[i] = numbers<Bits, Exponent>(data, i), sums[i] = numbers<SumBits, SumExponent>(data, WORDS + i);
  __syncthreads();
  fragment<matrix_a, Rows, Columns, Depth, Input, Left> a;
  fragment<matrix_b, Rows, Columns, Depth, Input, Right> b;
  fragment<accumulator, Rows, Columns, Depth, Sum> c, d;
  using Stored = typename decltype(a)::storage_element_type;
  int warp = threadIdx.x / 32;
  load_matrix_sync(a, (Stored*)(inputs + 16 * warp), PITCH);
  load_matrix_sync(b, (Stored*)(inputs + 16 * warp + 200), PITCH);
  load_matrix_sync(c, (Sum*)(sums + 16 * warp), 32, warp % 2 ? mem_col_major : mem_row_major);
  if constexpr (Depth == 128) bmma_sync(d, a, b, c);
  else mma_sync(d, a, b, c);
  constexpr int bytes = Rows * Columns * sizeof(Sum);
  u64* stored = out + 4 * THREADS;
  for (int i = threadIdx.x; i < 4 * THREADS; i += THREADS) stored[i] = 0;
  __syncthreads();
  if (warp % 4 < 2) store_matrix_sync((Sum*)(stored + warp * bytes / 8), d, Rows, mem_col_major);
  else store_matrix_sync((Sum*)(stored + warp * bytes / 8), d, Columns, mem_row_major);
  u64 parts[] = {digest_of(a), digest_of(b), digest_of(c), digest_of(d)};
  for (int i = 0; i < 4; ++i) out[i * THREADS + threadIdx.x] = parts[i];
}
#define WMMA(m, n, k, Input, Sum, Left, Right, ...)              \
  run(#m "x" #n "x" #k " " #Input " " #Sum " " #Left " " #Right, \
      wmma<m, n, k, Input, Sum, Left, Right, __VA_ARGS__>, 8, 2)

int main(int count, char**) {
  verbose = count > 1;
  for (Form* form = forms; form < next_form; ++form) run(form->name, form->kernel, 4);
  run("ldmatrix, movmatrix and stmatrix", squares, 13, 1);
  WMMA(16, 16, 16, half, float, row_major, col_major, f16, f32);
  WMMA(16, 16, 16, half, half, col_major, row_major, f16, f16);
  WMMA(32, 8, 16, half, half, row_major, row_major, f16, f16);
  WMMA(8, 32, 16, half, float, col_major, col_major, f16, f32);
  WMMA(16, 16, 16, nv_bfloat16, float, row_major, row_major, bf16, f32);
  WMMA(32, 8, 16, nv_bfloat16, float, col_major, col_major, bf16, f32);
  WMMA(16, 16, 8, precision::tf32, float, row_major, row_major, f32, f32);
  WMMA(8, 8, 4, double, double, row_major, col_major, f64, f64);
  WMMA(16, 16, 16, signed char, int, row_major, row_major, integers, s32);
  WMMA(32, 8, 16, unsigned char, int, col_major, col_major, integers, s32);
  WMMA(8, 32, 16, signed char, int, row_major, col_major, integers, s32);
  WMMA(8, 8, 32, experimental::precision::s4, int, row_major, col_major, integers, s32);
  WMMA(8, 8, 128, experimental::precision::b1, int, row_major, col_major, integers, s32);
}
