// The work of a library's call is done by a kernel of one thread. So it has a stream, a bad pointer faults as
// it does on a GPU, and the sanitizer sees each access.
#pragma once
#include <cuda_runtime.h>
#include <dlfcn.h>

namespace vfemu {

__attribute__((visibility("hidden"))) bool is_captured(cudaStream_t stream);

template <class Body> __attribute__((noinline)) bool launch_for_library(const char* name, cudaStream_t stream,
                                                                        const Body& body) {
  Configuration configuration(1, 1, 0, stream);
  launch(name, 1, body);
  return configuration.result == cudaSuccess;
}

// Exits if it fails, since a program might ignore an error.
inline void* open_library(const char* path) {
  if (void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL)) return library;
  fprintf(stderr, "error: the emulator cannot load a library: %s\n", dlerror());
  exit(2);
}

}  // namespace vfemu
