// Asynchronous copies, barriers for part of a block and matrix operations: used rightly, and with one
// mistake.
#include <cooperative_groups/memcpy_async.h>
#include <cuda_pipeline.h>
#include <mma.h>

#include "scenario.cuh"

namespace cg = cooperative_groups;
using namespace nvcuda::wmma;

constexpr int THREADS = 128, ROUNDS = 4;
enum Mistake { none, no_wait, no_commit, no_barrier, early_start, beyond, too_few, no_init, pointer, local };

// Each kernel gives `out[i]` the sum of thread i's mirror image in each round of the input.
void expect_mirrored(void (*kernel)(const int*, int*, Mistake), Mistake mistake, int threads = THREADS) {
  int host[ROUNDS * THREADS], *in = zeros<int>(ROUNDS * THREADS), *out = zeros<int>(THREADS), wrong = 0;
  for (int i = 0; i < ROUNDS * THREADS; ++i) host[i] = i + 1;
  cudaMemcpy(in, host, sizeof host, cudaMemcpyHostToDevice);
  kernel<<<2, threads>>>(in, out, mistake);
  if (cudaMemcpy(host, out, THREADS * sizeof(int), cudaMemcpyDeviceToHost) != cudaSuccess) return;
  for (int i = 0; i < THREADS; ++i) wrong += host[i] != 2 * (ROUNDS * (THREADS - i) + 6 * THREADS);
  puts(wrong ? "wrong" : "right");
}
__device__ void judge(bool is_right) { printf(is_right ? "right\n" : "wrong\n"); }
__device__ int mirror() { return THREADS - 1 - threadIdx.x % THREADS; }
__device__ unsigned in_shared(const void* address) { return __cvta_generic_to_shared(address); }

__global__ void pipelined(const int* in, int* out, Mistake mistake) {
  __shared__ int stage[THREADS];
  for (int round = 0; round < ROUNDS; ++round) {
    const int* source = in + round * THREADS + threadIdx.x + (mistake == beyond);
    __pipeline_memcpy_async(stage + threadIdx.x, source, 4);  // copy
    if (mistake != no_commit) __pipeline_commit();
    if (mistake == no_barrier) __syncthreads();
    if (mistake != no_wait) __pipeline_wait_prior(0);
    if (mistake != no_barrier) __syncthreads();
    atomicAdd(out + threadIdx.x, stage[mirror()]);  // use
    if (mistake != early_start) __syncthreads();
  }
}
SCENARIO(pipelined) { expect_mirrored(pipelined, none); }
SCENARIO(no_wait) { expect_mirrored(pipelined, no_wait); }
SCENARIO(no_commit) { expect_mirrored(pipelined, no_commit); }
SCENARIO(barrier_before_wait) { expect_mirrored(pipelined, no_barrier); }
SCENARIO(early_start) { expect_mirrored(pipelined, early_start); }
SCENARIO(source_beyond) { expect_mirrored(pipelined, beyond); }

// Four threads copy each piece, and a source of no bytes may be anywhere.
__global__ void padded(const int* in, int* out, Mistake mistake) {
  __shared__ alignas(16) int stage[THREADS], rest[2][4];
  const char* nowhere = nullptr;
  for (int round = 0; round < ROUNDS; ++round) {
    unsigned to = in_shared(stage + threadIdx.x / 4 * 4);
    if (round % 2) to = size_t(stage + threadIdx.x / 4 * 4);  // a pointer's low bits do as well
    if (mistake == pointer) to = int(size_t(stage)) < 0 ? 1u << 30 : 3u << 30;
    const int* from = in + round * THREADS + threadIdx.x / 4 * 4;
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from));  // pointer
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(in_shared(rest[0])), "l"(in), "r"(4));
    asm volatile("{ .reg .pred p; setp.eq.u32 p, 0, 0; cp.async.ca.shared.global [%0], [%1], 16, p; }"
                 "cp.async.wait_all;" ::"r"(in_shared(rest[1])), "l"(nowhere) : "memory");
    __syncthreads();
    atomicAdd(out + threadIdx.x, stage[mirror()] * rest[0][0] + rest[0][1] + rest[1][0]);
    __syncthreads();
  }
}
SCENARIO(padded) { expect_mirrored(padded, none); }
SCENARIO(not_shared) { expect_mirrored(padded, pointer); }

__global__ void grouped(const int* in, int* out, Mistake mistake) {
  __shared__ alignas(16) int stages[2][THREADS];
  cg::thread_block block = cg::this_thread_block();
  cg::memcpy_async(block, stages[0], in, sizeof stages[0]);
  for (int round = 0; round < ROUNDS; ++round) {
    cg::memcpy_async(block, stages[~round & 1], block.size(), in + (round + 1) % ROUNDS * THREADS, 999);
    mistake == no_wait ? cg::wait_prior<2>(block) : cg::wait_prior<1>(block);
    atomicAdd(out + threadIdx.x, stages[round & 1][mirror()]);
    block.sync();
  }
  cg::wait(block);
}
SCENARIO(grouped) { expect_mirrored(grouped, none); }
SCENARIO(group_waits_too_little) { expect_mirrored(grouped, no_wait); }

// A group's copy is made of pieces as large as the alignment that its type or its size promises.
template <size_t> struct Aligned {
  size_t bytes;
  __device__ operator size_t() const { return bytes; }
};
__global__ void promised(int* data, int offset) {
  __shared__ alignas(16) int stage[8];
  cg::thread_block block = cg::this_thread_block();
  stage[threadIdx.x] = -1;
  block.sync();
  cg::memcpy_async(block, stage, data, 6);
  cg::memcpy_async(block, stage + 4, data + offset, Aligned<16>{16});  // promise
  cg::wait(block);
  if (threadIdx.x == 0) judge(stage[0] == 0 && stage[1] == -1 && stage[7] == 0);
}
SCENARIO(promised) { promised<<<1, 8>>>(zeros<int>(8), 4); }
SCENARIO(broken_promise) { promised<<<1, 8>>>(zeros<int>(8), 1); }

__global__ void wrong_memory(int* out) {
  __shared__ int own[1];
  own[0] = 1;
  asm volatile("ld.global.b32 %0, [%1];" : "=r"(*out) : "l"(own) : "memory");  // global
}
SCENARIO(not_global) { wrong_memory<<<1, 1>>>(zeros<int>(1)); }

// Half of the block produces, and the other half consumes.
__global__ void numbered(const int* in, int* out, Mistake mistake) {
  __shared__ int stage[THREADS];
  int threads = 2 * THREADS + (mistake == too_few ? 32 : 0);
  for (int round = 0; round < ROUNDS; ++round) {
    if (threadIdx.x >= THREADS) {
      stage[threadIdx.x - THREADS] = in[round * THREADS + threadIdx.x - THREADS];
      asm volatile("bar.arrive 1, %0;" ::"r"(threads) : "memory");
      asm volatile("bar.sync 0;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, %0;" ::"r"(threads) : "memory");  // numbered
      atomicAdd(out + threadIdx.x, stage[mirror()]);
      asm volatile("barrier.sync 0;" ::: "memory");
    }
  }
}
// The same with barrier 0 split in two, and a barrier for the whole block that the last warp leaves.
__global__ void split(const int* in, int* out, Mistake) {
  __shared__ int stage[THREADS];
  if (threadIdx.x >= 2 * THREADS) return;
  for (int round = 0; round < ROUNDS; ++round) {
    if (threadIdx.x >= THREADS) {
      stage[mirror()] = in[round * THREADS + mirror()];
      asm volatile("bar.arrive 0, 256;" ::: "memory");
    } else {
      asm volatile("bar.sync 0, 256;" ::: "memory");
      atomicAdd(out + threadIdx.x, stage[mirror()]);
    }
    asm volatile("bar.sync 2;" ::: "memory");
  }
}
SCENARIO(split) { expect_mirrored(split, none, 2 * THREADS); }
SCENARIO(split_after_exit) { expect_mirrored(split, none, 2 * THREADS + 32); }
SCENARIO(numbered) { expect_mirrored(numbered, none, 2 * THREADS); }
SCENARIO(numbered_too_few) { expect_mirrored(numbered, too_few, 2 * THREADS); }

__device__ void wait_for(__mbarrier_t* barrier, int parity) {
  asm volatile("{ .reg .pred done; WAIT: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"  // wait
               "@!done bra WAIT; }" ::"r"(in_shared(barrier)), "r"(parity) : "memory");
}

template <bool InBulk> __global__ void staged(const int* in, int* out, Mistake mistake) {
  __shared__ alignas(16) int stage[THREADS];
  __shared__ __mbarrier_t full, empty;
  if (threadIdx.x == 0) {
    __mbarrier_init(&full, (InBulk ? 1 : THREADS) + (mistake == too_few));
    __mbarrier_init(&empty, THREADS);
  }
  if (mistake != no_init) __syncthreads();
  for (int round = 0; round < ROUNDS; ++round) {
    if (threadIdx.x < THREADS) {
      wait_for(&full, round & 1);
      atomicAdd(out + threadIdx.x, stage[mirror()]);
      __mbarrier_arrive(&empty);
      continue;
    }
    if (round) wait_for(&empty, ~round & 1);
    if (!InBulk) {
      __pipeline_memcpy_async(stage + mirror(), in + round * THREADS + mirror(), 4);
      if (mistake != no_wait) __pipeline_arrive_on(&full);
      __mbarrier_arrive(&full);
    } else if (threadIdx.x == THREADS) {
      asm volatile(
          "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%2], %3;"
          "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %3, [%2];" ::"r"(
              in_shared(stage)),
          "l"(in + round * THREADS), "r"(in_shared(&full)), "n"(4 * THREADS)
          : "memory");
    } else {
      return;
    }
  }
}
SCENARIO(staged) { expect_mirrored(staged<false>, none, 2 * THREADS); }
SCENARIO(in_bulk) { expect_mirrored(staged<true>, none, 2 * THREADS); }
SCENARIO(arrives_before_copy) { expect_mirrored(staged<false>, no_wait, 2 * THREADS); }
SCENARIO(staged_too_few) { expect_mirrored(staged<true>, too_few, 2 * THREADS); }
SCENARIO(not_initialized) { expect_mirrored(staged<false>, no_init, 2 * THREADS); }

// Two tiles arrive in one phase.
__global__ void two_tiles(const int* in, int expected_bytes) {
  __shared__ alignas(16) int tiles[2][4];
  __shared__ __mbarrier_t full;
  __mbarrier_init(&full, 1);
  asm volatile("fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
               ::"r"(in_shared(&full)), "r"(expected_bytes) : "memory");
  for (int* tile : tiles)
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 16, [%2];"
                 ::"r"(in_shared(tile)), "l"(in), "r"(in_shared(&full)) : "memory");
  wait_for(&full, 0);
  judge(tiles[0][0] == 0 && tiles[1][0] == 0);
}
SCENARIO(two_tiles) { two_tiles<<<1, 1>>>(zeros<int>(4), 32); }
SCENARIO(expects_one_tile) { two_tiles<<<1, 1>>>(zeros<int>(4), 16); }

// Each warp squares the matrix of ones that the other warp wrote.
__global__ void square(float* out, Mistake mistake, int pitch) {
  __shared__ alignas(32) half tiles[2][16 * 24];
  int warp = threadIdx.x / 32;
  for (int i = threadIdx.x % 32; i < 16 * 24; i += 32) tiles[warp][i] = 1.0f;  // fill
  if (mistake != no_barrier) __syncthreads();
  if (mistake == too_few && threadIdx.x == 7) asm volatile("exit;");
  fragment<matrix_a, 16, 16, 16, half, row_major> a;
  fragment<matrix_b, 16, 16, 16, half, row_major> b;
  fragment<accumulator, 16, 16, 16, float> c;
  fill_fragment(c, 0);
  load_matrix_sync(a, tiles[1 - warp], pitch);  // load
  alignas(32) half own[16 * 24];
  load_matrix_sync(b, mistake == local ? own : tiles[warp], 24);  // own
  mma_sync(c, a, b, c);
  store_matrix_sync(out + 256 * warp, c, mistake == beyond ? 18 : 16, mem_row_major);  // store
}
void expect_square(Mistake mistake, int pitch = 24) {
  float *out = zeros<float>(512), last = 0;
  square<<<1, 64>>>(mistake == pointer ? nullptr : out, mistake, pitch);
  if (cudaMemcpy(&last, out + 511, 4, cudaMemcpyDeviceToHost) == cudaSuccess)
    puts(last == 16 ? "right" : "wrong");
}
SCENARIO(square) { expect_square(none); }
SCENARIO(matrix_race) { expect_square(no_barrier); }
SCENARIO(matrix_beyond) { expect_square(beyond); }
SCENARIO(matrix_null) { expect_square(pointer); }
SCENARIO(matrix_local) { expect_square(local); }
SCENARIO(matrix_pitch) { expect_square(none, 20); }
SCENARIO(lane_missing) { expect_square(too_few); }
