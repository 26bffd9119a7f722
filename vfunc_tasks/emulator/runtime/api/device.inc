// The runtime API: errors, the device and its kernels.
using namespace vfemu;

extern "C" __attribute__((weak)) int vfemu_architecture;  // absent if no CUDA source is linked

namespace {

constexpr int PROCESSORS = 8;  // few, so that grids that are sized by this count stay small
constexpr int VERSION = 13000;

template <class T, class Value> cudaError_t answer(T* out, Value value) {
  return api([&] { return out ? (*out = value, cudaSuccess) : cudaErrorInvalidValue; });
}
cudaError_t require(bool condition, cudaError_t otherwise = cudaErrorInvalidValue) {
  return api([&] { return condition ? cudaSuccess : otherwise; });
}

// For a question that starts the driver, but makes no context.
template <class T, class Value> cudaError_t answer_without_context(T* out, Value value) {
  if (needs_no_context) return out ? (*out = value, cudaSuccess) : cudaErrorInvalidValue;  // despite a fault
  needs_no_context = driver_state.is_started = true;
  cudaError_t error = answer(out, value);
  return needs_no_context = false, error;
}

// The limits of compute capability 9.0.
void set_texture_limits(cudaDeviceProp& p) {
  auto set = [](int* to, std::initializer_list<int> values) { std::copy(values.begin(), values.end(), to); };
  p.maxTexture1D = 131072;
  p.maxTexture1DLinear = 1 << 28;
  p.maxTextureCubemap = p.maxSurface1D = 32768;
  for (int* each : {p.maxTexture2D, p.maxSurface2D}) set(each, {131072, 65536});
  for (int* each : {p.maxTexture3D, p.maxSurface3D}) set(each, {16384, 16384, 16384});
  for (int* each : {p.maxTexture1DLayered, p.maxSurface1DLayered}) set(each, {32768, 2048});
  for (int* each : {p.maxTexture2DLayered, p.maxSurface2DLayered}) set(each, {32768, 32768, 2048});
  set(p.maxTexture2DLinear, {131072, 65000, 2097120});
  set(p.maxTexture2DGather, {32768, 32768});
  set(p.maxTexture3DAlt, {8192, 8192, 32768});
  set(p.maxTextureCubemapLayered, {32768, 2046});
}

cudaDeviceProp properties() {
  cudaDeviceProp p = {};
  strcpy(p.name, "CPU (emulated)");
  int architecture = &vfemu_architecture ? vfemu_architecture : 900;
  p.major = architecture / 100;
  p.minor = architecture / 10 % 10;
  p.totalGlobalMem = the<Heap>().capacity;
  p.totalConstMem = 64 << 10;
  p.memPitch = INT32_MAX;
  p.textureAlignment = p.surfaceAlignment = 512;
  p.texturePitchAlignment = 32;
  p.sharedMemPerBlock = DEFAULT_SHARED;
  p.sharedMemPerBlockOptin = MAX_SHARED;
  p.reservedSharedMemPerBlock = 1024;
  p.sharedMemPerMultiprocessor = MAX_SHARED + 1024;
  p.warpSize = 32;
  p.multiProcessorCount = PROCESSORS;
  p.regsPerBlock = p.regsPerMultiprocessor = 64 << 10;
  p.maxThreadsPerBlock = MAX_THREADS;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  memcpy(p.maxThreadsDim, &MAX_BLOCK, sizeof p.maxThreadsDim);
  memcpy(p.maxGridSize, &MAX_GRID, sizeof p.maxGridSize);
  p.clockRate = p.memoryClockRate = 1000000;  // in kHz: clock64 counts nanoseconds
  p.memoryBusWidth = 64;
  p.l2CacheSize = p.persistingL2CacheMaxSize = 1 << 20;
  p.accessPolicyMaxWindowSize = 128 << 20;
  p.cooperativeLaunch = p.canMapHostMemory = p.unifiedAddressing = 1;
  p.managedMemory = p.concurrentManagedAccess = p.memoryPoolsSupported = 1;
  p.asyncEngineCount = p.deviceOverlap = p.concurrentKernels = 1;
  p.streamPrioritiesSupported = p.hostRegisterSupported = p.canUseHostPointerForRegisteredMem = 1;
  set_texture_limits(p);
  return p;  // what is not emulated, such as mipmaps, has a limit of 0
}

}  // namespace

cudaError_t cudaPeekAtLastError() {
  if (sanitizing && last_error() && !sticky_error && !worker) note_error_fetched();
  return sticky_error ? sticky_error.load() : last_error();
}
cudaError_t cudaGetLastError() {
  cudaError_t error = cudaPeekAtLastError();
  last_error() = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) {
#define VFEMU_NAME(name, number, text) if (error == name) return #name;
  VFEMU_ERRORS(VFEMU_NAME)
  for (auto& other : OTHER_ERRORS) if (error == other.error) return other.name;
  return "unrecognized error code";
}
const char* cudaGetErrorString(cudaError_t error) {
#define VFEMU_TEXT(name, number, text) if (error == name) return text;
  VFEMU_ERRORS(VFEMU_TEXT)
  for (auto& other : OTHER_ERRORS) if (error == other.error) return other.text;
  return "unrecognized error code";
}

cudaError_t cudaGetDeviceCount(int* count) { return answer_without_context(count, 1); }
cudaError_t cudaGetDevice(int* device) { return answer_without_context(device, 0); }
cudaError_t cudaSetDevice(int device) { return require(device == 0, cudaErrorInvalidDevice); }
cudaError_t cudaDriverGetVersion(int* version) { return answer_without_context(version, VERSION); }
cudaError_t cudaRuntimeGetVersion(int* version) { return answer_without_context(version, VERSION); }

// Work is finished by the time its call returns, and tuning has no effect, so these only return a fault.
cudaError_t cudaDeviceSynchronize() { return api(capture::check_wait_for_device); }
cudaError_t cudaSetDeviceFlags(unsigned) { return require(true); }
cudaError_t cudaDeviceSetCacheConfig(cudaFuncCache) { return require(true); }
cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return require(true); }

cudaError_t cudaProfilerStart() { return counter::set_range(true), require(true); }
cudaError_t cudaProfilerStop() { return counter::set_range(false), require(true); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* out, int device) {
  return device ? cudaSetDevice(device) : answer_without_context(out, properties());
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (device) return cudaSetDevice(device);
  cudaDeviceProp p = properties();
#define VFEMU_ANSWER(name, number, property) \
  if (attribute == number) return answer_without_context(value, int(p.property));
  VFEMU_ATTRIBUTES(VFEMU_ANSWER)
  VFEMU_OTHER_ATTRIBUTES(VFEMU_ANSWER)
#define VFEMU_ZERO(name, number) if (attribute == number) return answer_without_context(value, 0);
  VFEMU_ZERO_ATTRIBUTES(VFEMU_ZERO)
  return require(false);
}

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return answer(&the<Device>().limits[limit], value);
}
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return answer(value, the<Device>().limits[limit]);
}

cudaError_t cudaDeviceReset() {
  std::lock_guard lock(api_mutex);
  the<Heap>().clear();
  the<Device>().dynamic_shared_limits.clear();
  return sticky_error = last_error() = cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return api([&] {
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
    if (size_t(value) > MAX_SHARED) return cudaErrorInvalidValue;
    the<Device>().dynamic_shared_limits[kernel] = value;
    return cudaSuccess;
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                          size_t shared) {
  if (threads < 1) return require(false);
  return answer(blocks, unsigned(threads) > MAX_THREADS ? 0 : resident_blocks(threads, shared));
}
