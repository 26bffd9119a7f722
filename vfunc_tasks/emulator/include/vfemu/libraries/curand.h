// cuRAND's host API. NVIDIA's library has generators for the CPU that give the numbers of its GPU's ones.
// This is included after NVIDIA's curand.h.
#pragma once
#include "launch.h"

struct curandGenerator_st {
  curandGenerator_t real;
  bool is_for_host;
  cudaStream_t stream = nullptr;
};

namespace vfemu::rand {

template <class... Arguments> curandStatus_t call(const char* name, Arguments... arguments) {
  static void* library = open_library(VFEMU_CURAND_BINARY);
  return ((curandStatus_t(*)(Arguments...))dlsym(library, name))(arguments...);
}

template <class... Rest>
curandStatus_t configure(const char* name, curandGenerator_t generator, Rest... rest) {
  return generator ? call(name, generator->real, rest...) : CURAND_STATUS_NOT_INITIALIZED;
}

inline curandStatus_t create(curandGenerator_t* generator, curandRngType_t type, bool is_for_host) {
  curandGenerator_t real;
  curandStatus_t status = call("curandCreateGeneratorHost", &real, type);
  if (!status) *generator = new curandGenerator_st{real, is_for_host};
  return status;
}

template <class T, class... Rest>
curandStatus_t generate(const char* name, curandGenerator_t generator, T* output, size_t count,
                        Rest... rest) {
  if (!generator || generator->is_for_host) return configure(name, generator, output, count, rest...);
  // Whether each launch of the graph would give new numbers depends on the generator.
  if (is_captured(generator->stream))
    return needs_gpu("cuRAND's host API in a stream that is being captured"), CURAND_STATUS_LAUNCH_FAILURE;
  T* numbers;
  if (cudaMallocHost(&numbers, count * sizeof(T))) return CURAND_STATUS_PREEXISTING_FAILURE;
  curandStatus_t status = configure(name, generator, numbers, count, rest...);
  auto copy = [numbers, count, output = seen_from_device(output, "outputPtr")] {
    for (size_t i = 0; i < count; ++i) output[i] = numbers[i];
  };
  if (!status && !launch_for_library(name, generator->stream, copy)) status = CURAND_STATUS_LAUNCH_FAILURE;
  cudaFreeHost(numbers);
  return status;
}

}  // namespace vfemu::rand

inline curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t type) {
  return vfemu::rand::create(generator, type, false);
}
inline curandStatus_t curandCreateGeneratorHost(curandGenerator_t* generator, curandRngType_t type) {
  return vfemu::rand::create(generator, type, true);
}
inline curandStatus_t curandDestroyGenerator(curandGenerator_t generator) {
  curandStatus_t status = vfemu::rand::configure(__func__, generator);
  return delete generator, status;
}
inline curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) {
  return generator ? generator->stream = stream, CURAND_STATUS_SUCCESS : CURAND_STATUS_NOT_INITIALIZED;
}
inline curandStatus_t curandGenerateSeeds(curandGenerator_t generator) {
  return vfemu::rand::configure(__func__, generator);
}

#define VFEMU_SETTER(name, Type)                                        \
  inline curandStatus_t name(curandGenerator_t generator, Type value) { \
    return vfemu::rand::configure(#name, generator, value);             \
  }
VFEMU_SETTER(curandSetPseudoRandomGeneratorSeed, unsigned long long)
VFEMU_SETTER(curandSetGeneratorOffset, unsigned long long)
VFEMU_SETTER(curandSetGeneratorOrdering, curandOrdering_t)
VFEMU_SETTER(curandSetQuasiRandomGeneratorDimensions, unsigned)

#define VFEMU_UNIFORM(name, T)                                                       \
  inline curandStatus_t name(curandGenerator_t generator, T* output, size_t count) { \
    return vfemu::rand::generate(#name, generator, output, count);                   \
  }
#define VFEMU_NORMAL(name, T)                                                                             \
  inline curandStatus_t name(curandGenerator_t generator, T* output, size_t count, T mean, T deviation) { \
    return vfemu::rand::generate(#name, generator, output, count, mean, deviation);                       \
  }
VFEMU_UNIFORM(curandGenerate, unsigned)
VFEMU_UNIFORM(curandGenerateLongLong, unsigned long long)
VFEMU_UNIFORM(curandGenerateUniform, float)
VFEMU_UNIFORM(curandGenerateUniformDouble, double)
VFEMU_NORMAL(curandGenerateNormal, float)
VFEMU_NORMAL(curandGenerateNormalDouble, double)
VFEMU_NORMAL(curandGenerateLogNormal, float)
VFEMU_NORMAL(curandGenerateLogNormalDouble, double)
inline curandStatus_t curandGeneratePoisson(curandGenerator_t generator, unsigned* output, size_t count,
                                            double lambda) {
  return vfemu::rand::generate(__func__, generator, output, count, lambda);
}

#define VFEMU_TABLES(bits, T)                                                                        \
  inline curandStatus_t curandGetDirectionVectors##bits(curandDirectionVectors##bits##_t* vectors[], \
                                                        curandDirectionVectorSet_t set) {            \
    return vfemu::rand::call(__func__, vectors, set);                                                \
  }                                                                                                  \
  inline curandStatus_t curandGetScrambleConstants##bits(T** constants) {                            \
    return vfemu::rand::call(__func__, constants);                                                   \
  }
VFEMU_TABLES(32, unsigned)
VFEMU_TABLES(64, unsigned long long)
inline curandStatus_t curandGetVersion(int* version) { return vfemu::rand::call(__func__, version); }
