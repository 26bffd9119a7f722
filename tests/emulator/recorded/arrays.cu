// CUDA arrays, copies in three dimensions, surfaces, and the textures that can be made.
#include "show.cuh"

const cudaChannelFormatDesc INTS = cudaCreateChannelDesc<int>();
cudaArray_t array;
int host[64];

void show_host(int count) {
  for (int i = 0; i < count; ++i) printf(" %d", host[i]);
  puts("");
}
void count_up() {
  for (int i = 0; i < 64; ++i) host[i] = i;
}
cudaError_t make(cudaChannelFormatDesc format, cudaExtent extent, unsigned flags = 0) {
  return cudaMalloc3DArray(&array, &format, extent, flags);
}

void shapes() {
  cudaDeviceProp p;
  cudaGetDeviceProperties(&p, 0);
  printf("  %d %d %d %d %d %d %d %d\n", p.maxTexture1D, p.maxTexture2D[1], p.maxTexture2DLinear[1],
         p.maxTexture2DLinear[2], p.maxTexture3D[2], p.maxTextureCubemapLayered[1], p.maxSurface1D,
         p.maxSurface2D[0]);
  SHOW(make(cudaCreateChannelDesc<float3>(), {4, 0, 0}));
  SHOW(make(cudaCreateChannelDesc<double>(), {4, 0, 0}));
  SHOW(make(cudaCreateChannelDesc(8, 0, 0, 0, cudaChannelFormatKindFloat), {4, 0, 0}));
  SHOW(make(cudaCreateChannelDesc(8, 16, 0, 0, cudaChannelFormatKindSigned), {4, 0, 0}));
  SHOW(make(INTS, {0, 0, 0}));
  SHOW(make(INTS, {131072, 0, 0}));
  SHOW(make(INTS, {131073, 0, 0}));
  SHOW(make(INTS, {1, 65537, 0}));
  SHOW(make(INTS, {4, 0, 4}));
  SHOW(make(INTS, {4, 0, 4}, cudaArrayLayered));
  SHOW(make(INTS, {4, 4, 0}, cudaArrayLayered));
  SHOW(make(INTS, {4, 4, 2049}, cudaArrayLayered));
  SHOW(make(INTS, {4, 5, 6}, cudaArrayCubemap));
  SHOW(make(INTS, {4, 4, 12}, cudaArrayCubemap));
  SHOW(make(INTS, {4, 4, 12}, cudaArrayCubemap | cudaArrayLayered));
  SHOW(make(INTS, {4, 4, 4}, cudaArrayTextureGather));
  SHOW(cudaFreeArray(nullptr));
}

void copies() {
  count_up();
  MUST(cudaMallocArray(&array, &INTS, 4, 3));
  MUST(cudaMemcpyToArray(array, 0, 0, host, 48, cudaMemcpyHostToDevice));
  MUST(cudaMemcpyToArray(array, 12, 0, host + 30, 12, cudaMemcpyHostToDevice));
  MUST(cudaMemcpy2DToArray(array, 8, 1, host + 40, 20, 8, 2, cudaMemcpyHostToDevice));
  MUST(cudaMemcpy2DFromArray(host, 16, array, 0, 0, 16, 3, cudaMemcpyDeviceToHost));
  show_host(12);
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 20, 20, 1, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 4, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 4, 16, 3, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 4, 16, 1, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 0, 16, 1, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 16, 3, 3, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 1, 0, host, 16, 4, 3, cudaMemcpyHostToDevice));
  SHOW(cudaMemcpy2DToArray(array, 0, 0, host, 16, 16, 3, cudaMemcpyDeviceToHost));
  SHOW(cudaMemcpyToArray(array, 0, 0, host, 52, cudaMemcpyHostToDevice));

  count_up();
  cudaPitchedPtr block;
  MUST(cudaMalloc3D(&block, {32, 2, 2}));
  VALUE(block.pitch);
  MUST(cudaMemset3D(block, 0, {32, 2, 2}));
  MUST(make(INTS, {4, 3, 2}));
  cudaMemcpy3DParms in = {nullptr, {}, {host, 16, 4, 3}, array, {}, {}, {4, 3, 2}, cudaMemcpyHostToDevice};
  cudaMemcpy3DParms part = {array,     {2, 1, 0}, {},        nullptr,
                            {4, 0, 0}, block,     {2, 2, 2}, cudaMemcpyDeviceToDevice};
  cudaMemcpy3DParms out = {
      nullptr, {}, block, nullptr, {}, {host, 32, 8, 2}, {32, 2, 2}, cudaMemcpyDeviceToHost};
  for (auto* copy : {&in, &part, &out}) MUST(cudaMemcpy3D(copy));
  show_host(32);
  cudaMemcpy3DParms back = {nullptr,   {4, 0, 0}, block,     array,
                            {1, 0, 0}, {},        {2, 1, 1}, cudaMemcpyDeviceToDevice};
  MUST(cudaMemcpy3D(&back));
  back = {array, {}, {}, nullptr, {}, {host, 16, 4, 1}, {4, 1, 1}, cudaMemcpyDeviceToHost};
  MUST(cudaMemcpy3D(&back));
  show_host(4);
  in.extent.width = 16, part.srcPtr = block, out.dstPtr.ysize = 1;
  for (auto* copy : {&in, &part, &out}) SHOW(cudaMemcpy3D(copy));
}

cudaError_t texture_of(cudaResourceDesc resource, int filter = 0, int read = 0, int is_normalized = 0) {
  cudaTextureDesc settings = {{}, cudaTextureFilterMode(filter), cudaTextureReadMode(read)};
  settings.normalizedCoords = is_normalized;
  cudaTextureObject_t texture;
  return cudaCreateTextureObject(&texture, &resource, &settings, nullptr);
}
template <class Texel> cudaResourceDesc in_array(unsigned flags = 0) {
  MUST(make(cudaCreateChannelDesc<Texel>(), {4, 2, 0}, flags));
  return {cudaResourceTypeArray, {{array}}};
}
cudaResourceDesc linear(void* memory, size_t bytes) {
  cudaResourceDesc resource = {cudaResourceTypeLinear};
  resource.res.linear = {memory, cudaCreateChannelDesc<float>(), bytes};
  return resource;
}
cudaResourceDesc pitched(void* memory, size_t width, size_t height, size_t pitch) {
  cudaResourceDesc resource = {cudaResourceTypePitch2D};
  resource.res.pitch2D = {memory, cudaCreateChannelDesc<float>(), width, height, pitch};
  return resource;
}

void textures() {
  char* memory = zeros<char>(4096);
  SHOW(texture_of(in_array<int>(), cudaFilterModeLinear));
  SHOW(texture_of(in_array<char>(), cudaFilterModeLinear));
  SHOW(texture_of(in_array<int>(), 0, cudaReadModeNormalizedFloat));
  SHOW(texture_of(in_array<float>(), 0, cudaReadModeNormalizedFloat));
  SHOW(texture_of({cudaResourceTypeArray}));
  SHOW(texture_of(linear(memory, 4096), cudaFilterModeLinear, 0, 1));
  SHOW(texture_of(linear(memory, 0)));
  SHOW(texture_of(linear(memory, 6)));
  SHOW(texture_of(linear(memory, 8192)));
  SHOW(texture_of(linear(memory + 4, 16)));
  SHOW(texture_of(linear(memory + 256, 16)));
  SHOW(texture_of(linear(memory + 512, 16)));
  SHOW(texture_of(linear(host, 16)));
  SHOW(texture_of(pitched(memory, 8, 2, 32)));
  SHOW(texture_of(pitched(memory, 9, 2, 36)));
  SHOW(texture_of(pitched(memory, 9, 2, 32)));
  SHOW(texture_of(pitched(memory + 32, 8, 2, 32)));
  SHOW(texture_of(pitched(memory, 8, 200, 32)));
  SHOW(cudaDestroyTextureObject(0));
  cudaSurfaceObject_t surface;
  cudaResourceDesc resource = in_array<int>();
  SHOW(cudaCreateSurfaceObject(&surface, &resource));
}

__global__ void look_up(cudaTextureObject_t line, cudaTextureObject_t memory, int* out) {
  int values[] = {tex1Dfetch<int>(line, 1),   tex1D<int>(line, 1),   tex2D<int>(line, 1, 0),
                  tex1Dfetch<int>(memory, 1), tex1D<int>(memory, 1), tex2D<int>(memory, 1, 0),
                  tex2D<int>(0, 1, 0)};
  for (int value : values) *out++ = value;
}

void lookups_of_another_kind() {
  count_up();
  int* out = zeros<int>(8);
  MUST(make(INTS, {4, 0, 0}));
  MUST(cudaMemcpyToArray(array, 0, 0, host + 10, 16, cudaMemcpyHostToDevice));
  cudaResourceDesc resources[] = {{cudaResourceTypeArray, {{array}}}, linear(zeros<int>(4), 16)};
  resources[1].res.linear.desc = INTS;
  MUST(cudaMemcpy(resources[1].res.linear.devPtr, host + 20, 16, cudaMemcpyHostToDevice));
  cudaTextureObject_t textures[2];
  cudaTextureDesc settings = {};
  for (int i = 0; i < 2; ++i) MUST(cudaCreateTextureObject(&textures[i], &resources[i], &settings, nullptr));
  look_up<<<1, 1>>>(textures[0], textures[1], out);
  MUST(cudaMemcpy(host, out, 28, cudaMemcpyDeviceToHost));
  show_host(7);
}

__global__ void write_surface(cudaSurfaceObject_t surface) {
  surf2Dwrite(int(10 + threadIdx.x), surface, 4 * threadIdx.x, 0, cudaBoundaryModeZero);
  if (threadIdx.x < 2) surf2Dwrite(make_int2(threadIdx.x, 5), surface, 8 * threadIdx.x, 1);
}
__global__ void read_surface(cudaSurfaceObject_t surface, int* out) {
  int x = 4 * int(threadIdx.x) - 4;
  out[threadIdx.x] = surf2Dread<int>(surface, x, 0, cudaBoundaryModeZero);
  surf2Dread(&out[6 + threadIdx.x], surface, x, 9, cudaBoundaryModeClamp);
}

void surfaces() {
  cudaResourceDesc resource = in_array<int>(cudaArraySurfaceLoadStore);
  cudaSurfaceObject_t surface;
  MUST(cudaCreateSurfaceObject(&surface, &resource));
  int* out = zeros<int>(12);
  write_surface<<<1, 6>>>(surface);
  read_surface<<<1, 6>>>(surface, out);
  MUST(cudaMemcpy(host, out, 48, cudaMemcpyDeviceToHost));
  show_host(12);
}

int main() {
  RUN(shapes);
  RUN(copies);
  RUN(textures);
  RUN(surfaces);
  RUN(lookups_of_another_kind);
}
