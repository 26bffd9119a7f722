// The support kernels, which prepare and check buffers. In a trace, their names mark the samples' bounds.
using u64 = unsigned long long;

#define EACH(i, count) \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += u64(gridDim.x) * blockDim.x)

// How many whole 16-byte words a range holds; 0 if it is not aligned to them.
__device__ u64 words(const void* start, u64 bytes) { return u64(start) % 16 ? 0 : bytes / 16; }

// Each row of a grid works on one region.
struct Regions {
  struct {
    unsigned char* start;
    u64 bytes, source;
  } rows[32];
};

// Copies each region from its source. A source below 256 is no address, but the byte to fill it with.
extern "C" __global__ void vfunc_harness_write(Regions regions) {
  unsigned char* to = regions.rows[blockIdx.y].start;
  u64 bytes = regions.rows[blockIdx.y].bytes, source = regions.rows[blockIdx.y].source;
  auto* from = reinterpret_cast<const unsigned char*>(source);
  u64 whole = words(to, bytes), pattern = source * 0x0101010101010101ull;
  if (source < 256) {
    EACH(i, whole) reinterpret_cast<ulonglong2*>(to)[i] = {pattern, pattern};
  } else {
    whole = words(from, whole * 16);
    EACH(i, whole) reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(from)[i];
  }
  EACH(i, bytes - whole * 16) to[whole * 16 + i] = source < 256 ? source : from[whole * 16 + i];
}

__device__ u64 mix(u64 value, u64 position) {
  u64 x = value + (position + 1) * 0x9e3779b97f4a7c15ull;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
  x = (x ^ x >> 27) * 0x94d049bb133111ebull;
  return x ^ x >> 31;
}

// A checksum that depends on every byte and its position, so that nothing need be copied back to compare.
extern "C" __global__ void vfunc_harness_sum(Regions regions, u64* totals) {
  const unsigned char* from = regions.rows[blockIdx.y].start;
  u64 bytes = regions.rows[blockIdx.y].bytes, whole = words(from, bytes), sum = 0;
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
