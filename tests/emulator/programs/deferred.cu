// Mistakes with graphs, textures and launches from the device, and their uses that need a GPU.
#include "scenario.cuh"

__global__ void append(int* number, int digit) { *number = *number * 10 + digit; }  // append

cudaGraphNode_t add_append(cudaGraph_t graph, int* number, int digit) {
  void* arguments[] = {&number, &digit};
  cudaKernelNodeParams parameters = {(void*)append, 1, 1, 0, arguments};
  cudaGraphNode_t node;
  CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &parameters) == cudaSuccess);
  return node;
}

template <class Build> cudaGraphExec_t instantiate(Build build) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaGraphCreate(&graph, 0);
  build(graph);
  CHECK(cudaGraphInstantiate(&executable, graph) == cudaSuccess);
  return executable;
}

SCENARIO(missing_edge) {
  int* number = zeros<int>(1);
  cudaGraphLaunch(
      instantiate([&](auto graph) { add_append(graph, number, 1), add_append(graph, number, 2); }), 0);
  printf("%d ", fetch(number));
}

SCENARIO(copy_of_freed_memory) {
  int *number = zeros<int>(1), host;
  cudaGraphNode_t node;
  cudaGraphExec_t executable = instantiate([&](auto graph) {
    cudaGraphAddMemcpyNode1D(&node, graph, nullptr, 0, &host, number, 4, cudaMemcpyDeviceToHost);
  });
  cudaFree(number);
  cudaGraphLaunch(executable, 0);  // copy_of_freed_memory
}

SCENARIO(captured_parameters) {
  cudaGraph_t graph;
  int* number = zeros<int>(1);
  cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
  append<<<1, 1, 0, cudaStreamPerThread>>>(number, 1);
  cudaStreamEndCapture(cudaStreamPerThread, &graph);
  cudaGraphNode_t node;
  size_t count = 1;
  cudaGraphGetNodes(graph, &node, &count);
  cudaKernelNodeParams parameters;
  cudaGraphKernelNodeGetParams(node, &parameters);  // captured_parameters
}

// The translator rewrites casts to void* in a source like this one.
SCENARIO(other_casts) {
  struct Incomplete;
  int rows[2][2];
  volatile int flag;
  void (*callback)(void*) noexcept = [](void*) noexcept {};
  void (*takes_reference)(Incomplete&) = nullptr;
  CHECK((void*)rows == (const void*)&rows[0][0] && (void*)&flag && (void*)callback &&
        !(void*)takes_reference);
  CHECK(!(void*)NULL && !(void*)nullptr && (void*)(size_t)8 == reinterpret_cast<void*>(4 + 4));
  CHECK((char*)(void*)(rows + 1) - (char*)rows == 8 && sizeof(void*) == 8);
}

__global__ void look_up(cudaTextureObject_t t, float* out) { *out = tex2D<float>(t, 0, 0); }  // look_up
__global__ void store(cudaSurfaceObject_t surface, int x) { surf2Dwrite(1.0f, surface, x, 0); }  // store

cudaResourceDesc new_array() {
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaMallocArray(&resource.res.array.array, &format, 4, 4, cudaArraySurfaceLoadStore);
  return resource;
}
cudaTextureObject_t texture_of(cudaResourceDesc resource) {
  cudaTextureDesc settings = {};
  cudaTextureObject_t texture;
  CHECK(cudaCreateTextureObject(&texture, &resource, &settings, nullptr) == cudaSuccess);
  return texture;
}
void store_at(int x) {
  cudaResourceDesc resource = new_array();
  cudaSurfaceObject_t surface;
  cudaCreateSurfaceObject(&surface, &resource);
  store<<<1, 1>>>(surface, x);
}

SCENARIO(destroyed_texture) {
  cudaTextureObject_t texture = texture_of(new_array());
  cudaDestroyTextureObject(texture);
  look_up<<<1, 1>>>(texture, zeros<float>(1));
}
SCENARIO(freed_array) {
  cudaResourceDesc resource = new_array();
  cudaTextureObject_t texture = texture_of(resource);
  float* out = zeros<float>(1);
  look_up<<<1, 1>>>(texture, out);
  cudaFreeArray(resource.res.array.array);
  look_up<<<1, 1>>>(texture, out);
}
SCENARIO(lookup_of_another_kind) {
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaMalloc3DArray(&resource.res.array.array, &format, {4, 4, 4});
  look_up<<<1, 1>>>(texture_of(resource), zeros<float>(1));
}
SCENARIO(beyond_surface) { store_at(16); }
SCENARIO(surface_index_in_elements) { store_at(1); }

__global__ void pass_shared(int* global) {
  __shared__ int number;
  append<<<1, 1>>>(global ? global : &number, 1);
}
SCENARIO(shared_memory_to_child) { pass_shared<<<1, 1>>>(nullptr); }

__global__ void launch_each(int* numbers) { append<<<1, 1>>>(numbers + threadIdx.x, 1); }  // launch_each
SCENARIO(too_many_children) {
  cudaDeviceSetLimit(cudaLimitDevRuntimePendingLaunchCount, 40);
  launch_each<<<1, 40>>>(zeros<int>(40));
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  launch_each<<<1, 41>>>(zeros<int>(41));
}

__global__ void read_clocks(long long* apart) { *apart = clock64() - clock(); }
SCENARIO(clocks) {
  long long* apart = zeros<long long>(1);
  read_clocks<<<1, 1>>>(apart);
  CHECK(llabs(fetch(apart)) < clock64() / 2);
}

__global__ void __launch_bounds__(192) bounded(int* number, float4) { *number = blockDim.x; }
SCENARIO(launch_bounds) {
  int grid, block, *number = zeros<int>(1);
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, bounded);
  cudaOccupancyMaxPotentialBlockSize(&grid, &block, bounded);
  bounded<<<1, block>>>(number, {});
  CHECK(attributes.maxThreadsPerBlock == 192 && fetch(number) == 192);
}

SCENARIO(cache_hints) {
  int most, *number = zeros<int>(1);
  cudaDeviceGetAttribute(&most, cudaDevAttrMaxPersistingL2CacheSize, 0);
  CHECK(most > 0 && cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, most) == cudaSuccess);
  cudaStreamAttrValue value;
  value.accessPolicyWindow = {number, 4, 1, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
  CHECK(cudaStreamSetAttribute(0, cudaStreamAttributeAccessPolicyWindow, &value) == cudaSuccess);
}

// The operands are constants, which the compiler must not combine in the usual mode.
__global__ void round_each_way() {
  assert(__fadd_ru(1, 1e-20f) == 1 + 0x1p-23f && __fadd_rd(1, 1e-20f) == 1 &&
         __fsub_rz(1, 1e-20f) == 1 - 0x1p-24f);
  assert(__ddiv_rd(-1, 3) == -0x1.5555555555556p-2 && __ddiv_rz(-1, 3) == -0x1.5555555555555p-2);
  assert(__fsqrt_rd(2) == 0x1.6a09e6p0f && __fsqrt_ru(2) == 0x1.6a09e8p0f &&
         __fmul_rz(3e38f, 2) == 0x1.fffffep127f);
  assert(__fmaf_ru(1e-20f, 1e-20f, 1) > 1 && __int2float_ru(16777217) == 16777218 &&
         __double2float_rd(0.1) < 0.1f);
  volatile float tiny = 1e-20f;
  assert(1 + tiny == 1 && 1 - tiny == 1);
}
SCENARIO(rounding) { round_each_way<<<1, 2>>>(); }

__global__ void copy_between_children(int* numbers) {
  append<<<1, 1>>>(numbers, 1);
  cudaMemcpyAsync(numbers + 1, numbers, 4, cudaMemcpyDeviceToDevice, 0);
  append<<<1, 1>>>(numbers + 1, 2);
}
SCENARIO(child_copy) {
  int* numbers = zeros<int>(2);
  copy_between_children<<<1, 1>>>(numbers);
  CHECK(fetch(numbers + 1) == 12);
}
