// The support kernels, which prepare and check buffers. In a trace, their names mark the samples' bounds.
using u64 = unsigned long long;

#define EACH(i, count) \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += u64(gridDim.x) * blockDim.x)

// How many whole 16-byte words a range holds; 0 if it is not aligned to them.
__device__ u64 words(const void* start, u64 bytes) { return u64(start) % 16 ? 0 : bytes / 16; }

extern "C" __global__ void vfunc_harness_fill(unsigned char* to, u64 bytes, u64 byte) {
  u64 whole = words(to, bytes), pattern = byte * 0x0101010101010101ull;
  EACH(i, whole) reinterpret_cast<ulonglong2*>(to)[i] = {pattern, pattern};
  EACH(i, bytes - whole * 16) to[whole * 16 + i] = byte;
}

extern "C" __global__ void vfunc_harness_copy(unsigned char* to, const unsigned char* from, u64 bytes) {
  u64 whole = words(from, words(to, bytes) * 16);
  EACH(i, whole) reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
  EACH(i, bytes - whole * 16) to[whole * 16 + i] = from[whole * 16 + i];
}

__device__ u64 mix(u64 value, u64 position) {
  u64 x = value + (position + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

struct Regions {
  u64 start_and_bytes[32][2];
};

// A checksum that depends on every byte and its position, so that nothing need be copied back to compare.
// Each row of the grid has one region.
extern "C" __global__ void vfunc_harness_sum(Regions regions, u64* totals) {
  auto* from = reinterpret_cast<const unsigned char*>(regions.start_and_bytes[blockIdx.y][0]);
  u64 bytes = regions.start_and_bytes[blockIdx.y][1], whole = words(from, bytes), sum = 0;
  EACH(i, whole) {
    ulonglong2 pair = reinterpret_cast<const ulonglong2*>(from)[i];
    sum += mix(pair.x, 2 * i) + mix(pair.y, 2 * i + 1);
  }
  EACH(i, bytes - whole * 16) sum += mix(from[whole * 16 + i], whole * 16 + i);
  for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
  if (threadIdx.x % 32 == 0 && sum) atomicAdd(totals + blockIdx.y, sum);
}

// Reading a large buffer empties L2, and reading a case's buffers warms it.
// Writing would leave dirty lines for the timed kernel to write back.
__device__ unsigned sink;
extern "C" __global__ void vfunc_harness_read(const uint4* from, u64 bytes) {
  unsigned all = 0;
  EACH(i, words(from, bytes)) {
    uint4 word = from[i];
    all ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  if (all == 0x9e3779b9) sink = all;
}

// Keeps a stream busy while the host queues the work that events will time. It always ends by itself,
// so a launcher that synchronizes cannot deadlock.
extern "C" __global__ void vfunc_harness_gate(u64 nanoseconds) {
  u64 start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < nanoseconds);
}
