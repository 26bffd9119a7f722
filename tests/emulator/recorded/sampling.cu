// What textures give, bit for bit: a checksum for each kind of lookup, format and way of addressing.
// With an argument, this writes every coordinate and value to that file too.
#include <vector>

#include "show.cuh"

enum Lookup { FETCH, LINE, PLANE, VOLUME, LINES, PLANES, CUBE, CUBES, GATHER, PITCHED };
const char* const NAMES[] = {"fetch",     "1D",   "2D",    "3D",     "1D layers",
                             "2D layers", "cube", "cubes", "gather", "pitched"};
const cudaExtent EXTENTS[] = {{7, 0, 0}, {7, 0, 0}, {7, 4, 0}, {3, 4, 5},  {7, 0, 3},
                              {7, 4, 3}, {5, 5, 6}, {5, 5, 12}, {7, 4, 0}, {7, 4, 0}};
const unsigned FLAGS[] = {0, 0, 0, 0, cudaArrayLayered, cudaArrayLayered, cudaArrayCubemap,
                          cudaArrayCubemap | cudaArrayLayered, cudaArrayTextureGather};
constexpr int COUNT = 512;
FILE* details;

__global__ void look_up(cudaTextureObject_t t, Lookup lookup, const float4* places, uint4* out) {
  auto [x, y, z, w] = places[threadIdx.x];
  int layer = w;
  out[threadIdx.x] = lookup == FETCH    ? tex1Dfetch<uint4>(t, layer * 2)
                     : lookup == LINE   ? tex1D<uint4>(t, x)
                     : lookup == VOLUME ? tex3D<uint4>(t, x, y, z)
                     : lookup == LINES  ? tex1DLayered<uint4>(t, x, layer)
                     : lookup == PLANES ? tex2DLayered<uint4>(t, x, y, layer)
                     : lookup == CUBE   ? texCubemap<uint4>(t, x, y, z)
                     : lookup == CUBES  ? texCubemapLayered<uint4>(t, x, y, z, layer)
                     : lookup == GATHER ? tex2Dgather<uint4>(t, x, y, 1)
                                        : tex2D<uint4>(t, x, y);
}

unsigned next_bits() {
  static unsigned long long state = 1;
  return (state = state * 6364136223846793005ull + 1442695040888963407ull) >> 32;
}

// In and around the texture: on the edges between texels, on ties between weights, and anywhere.
float coordinate(int i, int size, bool is_normalized) {
  const float extremes[] = {NAN, INFINITY, -INFINITY, 1e9f, -1e9f, -0.0f, -1e-20f, 1000.3f};
  if (i >= COUNT - 16 && next_bits() % 2) return extremes[next_bits() % 8];
  unsigned steps = i % 4 == 0 ? 2 : i % 4 == 1 ? 512 : 1 << 20;
  int margin = i < COUNT / 2 ? 0 : size + 1;
  float at = float(int(next_bits() % (steps * (size + 2 * margin))) - int(steps) * margin) / steps;
  return is_normalized ? at / size : at;
}

// Floats are finite, and of several magnitudes.
std::vector<unsigned> random_texels(cudaChannelFormatDesc format) {
  std::vector<unsigned> words(2048);
  for (unsigned& word : words) {
    word = next_bits();
    if (format.f == cudaChannelFormatKindFloat)
      word = format.x == 32 ? (word & 0x83ffffff) | 0x3c000000 : word & 0xbfffbfff;
  }
  return words;
}

void test(Lookup lookup, cudaChannelFormatDesc format, cudaTextureDesc settings) {
  static float4* places = zeros<float4>(COUNT);
  static uint4* out = zeros<uint4>(COUNT);
  static unsigned* memory = zeros<unsigned>(2048);
  cudaExtent extent = EXTENTS[lookup];
  size_t row = extent.width * (format.x + format.y + format.z + format.w) / 8;
  std::vector<unsigned> texels = random_texels(format);
  cudaResourceDesc resource = {};
  cudaArray_t array = nullptr;
  if (lookup == FETCH || lookup == PITCHED) {
    MUST(cudaMemcpy2D(memory, 128, texels.data(), row, row, 4, cudaMemcpyHostToDevice));
    resource.resType = lookup == FETCH ? cudaResourceTypeLinear : cudaResourceTypePitch2D;
    if (lookup == FETCH) resource.res.linear = {memory, format, row};
    else resource.res.pitch2D = {memory, format, extent.width, extent.height, 128};
  } else {
    MUST(cudaMalloc3DArray(&array, &format, extent, FLAGS[lookup]));
    cudaExtent all = {extent.width, extent.height + !extent.height, extent.depth + !extent.depth};
    cudaMemcpy3DParms copy = {nullptr, {}, {texels.data(), row, all.width, all.height}, array, {}, {}, all,
                              cudaMemcpyHostToDevice};
    MUST(cudaMemcpy3D(&copy));
    resource.res.array.array = array;
  }
  cudaTextureObject_t texture;
  MUST(cudaCreateTextureObject(&texture, &resource, &settings, nullptr));
  float4 at[COUNT];
  bool is_cube = lookup == CUBE || lookup == CUBES;
  for (int i = 0; i < COUNT; ++i) {
    auto along = [&](size_t size) {
      return is_cube ? coordinate(i % (COUNT / 2), 4, false) - 2
                     : coordinate(i, size + !size, settings.normalizedCoords);
    };
    at[i] = {along(extent.width), along(extent.height), along(extent.depth), int(next_bits() % 6) - 1.0f};
  }
  MUST(cudaMemcpy(places, at, sizeof at, cudaMemcpyHostToDevice));
  look_up<<<1, COUNT>>>(texture, lookup, places, out);
  unsigned words[4 * COUNT], sum = 0;
  MUST(cudaMemcpy(words, out, sizeof words, cudaMemcpyDeviceToHost));
  for (unsigned word : words) sum = sum * 16777619 + word;
  printf("%s of %d bits in %d channels of kind %d; address %d, normalized %d, filter %d, read %d: %08x\n",
         NAMES[lookup], format.x, format.w ? 4 : format.y ? 2 : 1, format.f, settings.addressMode[0],
         settings.normalizedCoords, settings.filterMode, settings.readMode, sum);
  if (details)
    fwrite(words, sizeof words, 1, details), fwrite(at, sizeof at, 1, details),
        fwrite(texels.data(), 4, 2048, details);
  MUST(cudaDestroyTextureObject(texture));
  MUST(cudaFreeArray(array));
}

cudaTextureDesc settings(int address, int is_normalized, int filter, int read = 0) {
  auto mode = cudaTextureAddressMode(address);
  return {{mode, mode, mode},        cudaTextureFilterMode(filter),
          cudaTextureReadMode(read), 0,
          {0.25f, -3, 100.7f, 0.1f}, is_normalized};
}

int main(int count, char** arguments) {
  if (count > 1) details = fopen(arguments[1], "w");
  for (int lookup = FETCH; lookup <= PITCHED; ++lookup)
    for (int choice = 0; choice < 16; ++choice)
      test(Lookup(lookup), cudaCreateChannelDesc<float2>(), settings(choice % 4, choice / 4 % 2, choice / 8));
  for (auto format :
       {cudaCreateChannelDesc<uchar4>(), cudaCreateChannelDesc<char2>(),
        cudaCreateChannelDesc<unsigned short>(), cudaCreateChannelDesc<short4>(),
        cudaCreateChannelDesc<int>(), cudaCreateChannelDescHalf2(), cudaCreateChannelDesc<float4>()})
    for (Lookup lookup : {FETCH, LINE, PLANE, VOLUME}) {
      bool is_float = format.f == cudaChannelFormatKindFloat, can_scale = !is_float && format.x < 32;
      test(lookup, format, settings(cudaAddressModeBorder, 0, 0));
      if (can_scale) test(lookup, format, settings(cudaAddressModeBorder, 0, 0, 1));
      if (can_scale || is_float) test(lookup, format, settings(cudaAddressModeBorder, 0, 1, can_scale));
    }
}
