// Right and wrong uses of CUB's block and warp algorithms, and of libcu++.
#include <cooperative_groups.h>

#include <cub/block/block_load.cuh>
#include <cub/block/block_merge_sort.cuh>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cub/block/block_store.cuh>
#include <cub/device/device_reduce.cuh>
#include <cuda/atomic>
#include <cuda/barrier>
#include <cuda/latch>
#include <cuda/pipeline>
#include <cuda/semaphore>

#include "../scenario.cuh"

namespace cg = cooperative_groups;
constexpr int THREADS = 96;
using Reduce = cub::BlockReduce<int, THREADS>;

int* counting(int count) {
  int* numbers = zeros<int>(count);
  for (int i = 0; i < count; ++i) cudaMemcpy(numbers + i, &i, sizeof i, cudaMemcpyHostToDevice);
  return numbers;
}

__global__ void algorithms(int* numbers, int count) {
  using Load = cub::BlockLoad<int, THREADS, 2, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
  using Store = cub::BlockStore<int, THREADS, 2, cub::BLOCK_STORE_TRANSPOSE>;
  using Sort = cub::BlockRadixSort<int, THREADS, 2>;
  using Scan = cub::BlockScan<int, THREADS>;
  __shared__ union {
    Load::TempStorage load;
    Store::TempStorage store;
    Sort::TempStorage sort;
    Scan::TempStorage scan;
    Reduce::TempStorage reduce;
  } storage;
  __shared__ cub::WarpScan<double, 8>::TempStorage warp_storage[THREADS / 8];
  int items[2];
  Load(storage.load).Load(numbers, items, count, -1);
  __syncthreads();
  Sort(storage.sort).SortDescending(items);
  __syncthreads();
  Scan(storage.scan).InclusiveSum(items, items);
  __syncthreads();
  Store(storage.store).Store(numbers, items, count);
  __syncthreads();
  int total = Reduce(storage.reduce).Sum(threadIdx.x, 40);
  assert(threadIdx.x || total == 780);
  double before;
  cub::WarpScan<double, 8>(warp_storage[threadIdx.x / 8]).ExclusiveSum(0.5, before);
  assert(before == threadIdx.x % 8 / 2.);
}
SCENARIO(block_algorithms) {
  int* numbers = counting(150);
  algorithms<<<1, THREADS>>>(numbers, 150);
  CHECK(fetch(numbers + 1) == 149 + 148 && fetch(numbers + 149) == 149 * 75);
}

// It reads one element more than it wrote, and drops that.
__global__ void merge_sort(int* numbers) {
  __shared__ cub::BlockMergeSort<int, 32, 2>::TempStorage storage;
  auto& items = *(int(*)[2])(numbers + 2 * threadIdx.x);
  cub::BlockMergeSort<int, 32, 2>(storage).Sort(items, [](int a, int b) { return a > b; });
}
SCENARIO(harmless_read) {
  int* numbers = counting(64);
  merge_sort<<<1, 32>>>(numbers);
  CHECK(fetch(numbers + 1) == 62);
}

void sum_all(int* numbers, int count, int* sum) {
  size_t bytes = 1 << 16;
  cub::DeviceReduce::Sum(zeros<char>(bytes), bytes, numbers, sum, count);  // sum
}
SCENARIO(device_algorithm) {
  int* sum = zeros<int>(1);
  sum_all(counting(9000), 9000, sum);
  CHECK(fetch(sum) == 8999 * 4500);
}
SCENARIO(too_many_items) { sum_all(zeros<int>(10), 11, zeros<int>(1)); }
SCENARIO(result_on_the_host) {
  int sum;
  sum_all(zeros<int>(10), 10, &sum);
}

template <class T> using Atomic = cuda::atomic<T, cuda::thread_scope_device>;
struct Shared {
  Atomic<int> published, most;
  Atomic<float> sum;
  Atomic<short> narrow;
  cuda::binary_semaphore<cuda::thread_scope_device> lock{1};
  int message, guarded;
};
__global__ void synchronize(Shared* s) {
  using Latch = cuda::latch<cuda::thread_scope_block>;
  __shared__ cub::Uninitialized<Latch> latch;
  __shared__ int ranks[THREADS];
  if (!threadIdx.x) new (&latch) Latch(THREADS);
  __syncthreads();
  ranks[threadIdx.x] = threadIdx.x;
  latch.Alias().arrive_and_wait();
  s->most.fetch_max(ranks[THREADS - 1 - threadIdx.x], cuda::memory_order_relaxed);
  s->sum += 0.5f, ++s->narrow;
  if (!blockIdx.x && !threadIdx.x) s->message = 7, s->published.store(1, cuda::memory_order_release);
  s->published.wait(0, cuda::memory_order_acquire);
  s->lock.acquire();
  s->guarded += s->message;
  s->lock.release();
}
SCENARIO(atomics) {
  Shared on_host{}, *s = &on_host, *on_device;
  cudaMalloc(&on_device, sizeof *s);
  cudaMemcpy(on_device, s, sizeof *s, cudaMemcpyHostToDevice);
  synchronize<<<2, THREADS>>>(on_device);
  cudaMemcpy(s, on_device, sizeof *s, cudaMemcpyDeviceToHost);
  CHECK(s->most == THREADS - 1 && s->sum == THREADS && s->narrow++ == 2 * THREADS &&
        s->guarded == 14 * THREADS);
}

__global__ void reverse_by_barrier(int* numbers) {
  __shared__ alignas(16) int tile[THREADS];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (!threadIdx.x) init(&barrier, THREADS);
  __syncthreads();
  cuda::memcpy_async(cg::this_thread_block(), tile, numbers, sizeof tile, barrier);
  barrier.arrive_and_wait();
  numbers[threadIdx.x] = tile[THREADS - 1 - threadIdx.x];
}
__global__ void sum_by_pipeline(const int* numbers, int* sums, bool waits) {
  __shared__ alignas(16) int tiles[2][THREADS];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  auto block = cg::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int used = 0, fetched = 0; used < 3; ++used) {
    for (; fetched < 3 && fetched < used + 2; ++fetched) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, tiles[fetched % 2], numbers + fetched * THREADS,
                         cuda::aligned_size_t<16>(sizeof tiles[0]), pipeline);
      pipeline.producer_commit();
    }
    if (waits) pipeline.consumer_wait();
    sum += tiles[used % 2][THREADS - 1 - threadIdx.x];  // early
    pipeline.consumer_release();
  }
  sums[threadIdx.x] = sum;
}
SCENARIO(asynchronous_copies) {
  int *numbers = counting(3 * THREADS), *sums = zeros<int>(THREADS);
  reverse_by_barrier<<<1, THREADS>>>(numbers);
  sum_by_pipeline<<<1, THREADS>>>(numbers, sums, true);
  CHECK(fetch(sums) == 0 + (2 * THREADS - 1) + (3 * THREADS - 1));
}

__host__ __device__ int target() {
  NV_DISPATCH_TARGET(NV_IS_EXACTLY_SM_80, (return 80;), NV_PROVIDES_SM_90, (return 90;), NV_IS_DEVICE,
                     (return 1;), NV_IS_HOST, (return -1;))
}
__global__ void store_target(int* out) { *out = target(); }
SCENARIO(targets) {
  int* out = zeros<int>(1);
  cudaLaunchConfig_t config = {1, 1};
  cudaFuncAttributes attributes;
  CHECK(!cudaLaunchKernelEx(&config, store_target, out) && !cudaFuncGetAttributes(&attributes, store_target));
  CHECK(target() == -1 && fetch(out) == 90 && attributes.ptxVersion == 90);
}

__global__ void reduce_twice(int* out, int count) {
  __shared__ Reduce::TempStorage storage;
  if (threadIdx.x < count) out[threadIdx.x] = Reduce(storage).Sum(1);  // first
  out[threadIdx.x] += count < THREADS ? 0 : Reduce(storage).Sum(2);    // second
}
SCENARIO(skipped_reduction) { reduce_twice<<<1, THREADS>>>(zeros<int>(THREADS), 64); }
SCENARIO(reused_storage) { reduce_twice<<<1, THREADS>>>(zeros<int>(THREADS), THREADS); }
SCENARIO(missing_wait) { sum_by_pipeline<<<1, THREADS>>>(counting(3 * THREADS), zeros<int>(THREADS), false); }
