// cuBLAS's handles, their settings, and the scalars and results whose place a setting decides.
#pragma once
#include "arrays.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasPointerMode_t pointer_mode = CUBLAS_POINTER_MODE_HOST;
  cublasMath_t math_mode = CUBLAS_DEFAULT_MATH;
  cublasAtomicsMode_t atomics_mode = CUBLAS_ATOMICS_NOT_ALLOWED;
};

namespace vfemu::blas {

using Status = cublasStatus_t;

// Skips the program, for a call whose result only a GPU can tell.
inline Status lacks(const char* what) { return needs_gpu(what), CUBLAS_STATUS_NOT_SUPPORTED; }

// One call of the library.
struct Call {
  const char* name;
  cublasHandle_t handle;

  bool has_host_scalars() const { return handle->pointer_mode == CUBLAS_POINTER_MODE_HOST; }
  Status refuse(const char* why) const {
    fprintf(stderr, "%s failed: %s\n", name, why);
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  template <class Body> Status launch(const Body& body) const {
    return launch_for_library(name, handle->stream, body) ? CUBLAS_STATUS_SUCCESS
                                                          : CUBLAS_STATUS_EXECUTION_FAILED;
  }
};

// Such as alpha. One on the host is read at the call, and one on the device when the kernel runs.
struct Scalar {
  Array place;
  double value[2] = {};

  Scalar(double number) : place{nullptr, CUDA_R_64F, 0, 0, 0, 0}, value{number} {}
  Scalar(const Call& call, const char* name, const void* pointer, Type type) : Scalar(0) {
    if (call.has_host_scalars()) read({(char*)pointer, type, 1, 1, 0, 0});
    else place = Array::vector(name, pointer, type, 1, 1);
  }
  void read(const Array& from) {
    from.each_part([&](const char* at, long, int part) { value[part] = load(from.type.real, at); });
  }
  Scalar in_kernel() const {
    Scalar copy = *this;
    return copy.read(place), copy;
  }
  bool is(double number) const { return value[0] == number && value[1] == 0; }
};

struct PackedScalar : Packed {
  PackedScalar(Type type, const Scalar& scalar) : Packed(type, 1) {
    for (int part = 0; part < type.parts; ++part) set(part, scalar.value[part]);
  }
};

// Calls `compute` with where its kernel shall write the result, and waits for that if the host wants it.
template <class Compute> Status with_result(const Call& call, void* result, Type type, Compute compute) {
  if (!call.handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  if (!result) return CUBLAS_STATUS_MAPPING_ERROR;
  if (!call.has_host_scalars()) return compute(result);
  void* on_device;
  if (cudaMalloc(&on_device, type.bytes())) return CUBLAS_STATUS_EXECUTION_FAILED;
  char bytes[16];
  Status status = compute(on_device);
  if (!status && (cudaStreamSynchronize(call.handle->stream) ||
                  cudaMemcpy(bytes, on_device, type.bytes(), cudaMemcpyDeviceToHost)))
    status = CUBLAS_STATUS_EXECUTION_FAILED;
  if (!status) memcpy(result, bytes, type.bytes());
  cudaFree(on_device);
  return status;
}

inline Status copy_matrix(long rows, long columns, long bytes, const void* from, long from_step, void* to,
                          long to_step, cudaMemcpyKind kind, const cudaStream_t* stream) {
  if (rows < 0 || columns < 0 || bytes <= 0 || from_step <= 0 || to_step <= 0)
    return CUBLAS_STATUS_INVALID_VALUE;
  if (columns == 1) from_step = to_step = rows;
  size_t to_pitch = to_step * bytes, from_pitch = from_step * bytes, width = rows * bytes;
  cudaError_t error = stream
                          ? cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, columns, kind, *stream)
                          : cudaMemcpy2D(to, to_pitch, from, from_pitch, width, columns, kind);
  return error ? CUBLAS_STATUS_MAPPING_ERROR : CUBLAS_STATUS_SUCCESS;
}

}  // namespace vfemu::blas

inline cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (!handle) return CUBLAS_STATUS_INVALID_VALUE;
  return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  return delete handle, cudaDeviceSynchronize(), CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t) {
  if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
  return size_t(workspace) % 256 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}
inline cublasStatus_t cublasGetVersion_v2(cublasHandle_t, int* version) {
  return version ? *version = CUBLAS_VERSION, CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

#define VFEMU_SETTING(name, Type, member)                                                          \
  inline cublasStatus_t cublasSet##name(cublasHandle_t handle, Type value) {                       \
    return handle ? handle->member = value, CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_INITIALIZED; \
  }                                                                                                \
  inline cublasStatus_t cublasGet##name(cublasHandle_t handle, Type* value) {                      \
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;                                             \
    return value ? *value = handle->member, CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;   \
  }
VFEMU_SETTING(Stream_v2, cudaStream_t, stream)
VFEMU_SETTING(PointerMode_v2, cublasPointerMode_t, pointer_mode)
VFEMU_SETTING(MathMode, cublasMath_t, math_mode)
VFEMU_SETTING(AtomicsMode, cublasAtomicsMode_t, atomics_mode)
#undef VFEMU_SETTING

#define VFEMU_COPIES(verb, kind, suffix, stream, ...)                                                       \
  inline cublasStatus_t cublas##verb##Matrix##suffix(int rows, int columns, int bytes, const void* from,    \
                                                     int from_step, void* to, int to_step, ##__VA_ARGS__) { \
    return vfemu::blas::copy_matrix(rows, columns, bytes, from, from_step, to, to_step, kind, stream);      \
  }                                                                                                         \
  inline cublasStatus_t cublas##verb##Vector##suffix(int count, int bytes, const void* from, int from_step, \
                                                     void* to, int to_step, ##__VA_ARGS__) {                \
    return vfemu::blas::copy_matrix(1, count, bytes, from, from_step, to, to_step, kind, stream);           \
  }
VFEMU_COPIES(Set, cudaMemcpyHostToDevice, , nullptr)
VFEMU_COPIES(Get, cudaMemcpyDeviceToHost, , nullptr)
VFEMU_COPIES(Set, cudaMemcpyHostToDevice, Async, &stream, cudaStream_t stream)
VFEMU_COPIES(Get, cudaMemcpyDeviceToHost, Async, &stream, cudaStream_t stream)
#undef VFEMU_COPIES

#define VFEMU_STATUSES(X)                                                            \
  X(SUCCESS, "success") X(NOT_INITIALIZED, "the library was not initialized")        \
  X(ALLOC_FAILED, "an allocation failed") X(INVALID_VALUE, "an argument is invalid") \
  X(ARCH_MISMATCH, "the device lacks a feature") X(MAPPING_ERROR, "a copy failed")   \
  X(EXECUTION_FAILED, "a kernel failed") X(INTERNAL_ERROR, "an internal error")      \
  X(NOT_SUPPORTED, "that is not supported") X(LICENSE_ERROR, "a license is missing")
#define VFEMU_NAME_OF(name, text) if (status == CUBLAS_STATUS_##name) return "CUBLAS_STATUS_" #name;
#define VFEMU_TEXT_OF(name, text) if (status == CUBLAS_STATUS_##name) return text;
inline const char* cublasGetStatusName(cublasStatus_t status) {
  VFEMU_STATUSES(VFEMU_NAME_OF)
  return "<unknown>";
}
inline const char* cublasGetStatusString(cublasStatus_t status) {
  VFEMU_STATUSES(VFEMU_TEXT_OF)
  return "<unknown>";
}
#undef VFEMU_STATUSES
#undef VFEMU_NAME_OF
#undef VFEMU_TEXT_OF
