// The driver API: errors, the device, its context, streams and events.
#pragma once
#include <stdio.h>
#include <string.h>

#include "support.h"

namespace vfemu::driver {

inline CUresult lacks(const char* what) { return needs_gpu(what), CUDA_ERROR_NOT_SUPPORTED; }

// Calls the runtime, which then has no more error to report and no other context than before.
template <class Call> CUresult through_runtime(Call call) {
  is_calling() = true;
  cudaError_t last = exchange_last_error(cudaSuccess), error = cudaError_t(call());
  exchange_last_error(last);
  is_calling() = false;
  return error == cudaErrorInvalidPitchValue ? CUDA_ERROR_INVALID_VALUE : CUresult(error);
}

// A driver that has not started says so before any other error.
inline CUresult require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  return !state().is_started ? CUDA_ERROR_NOT_INITIALIZED : condition ? CUDA_SUCCESS : otherwise;
}
inline CUresult check_start() { return require(true); }
inline CUresult check_device(CUdevice device) { return require(!device, CUDA_ERROR_INVALID_DEVICE); }
inline CUresult check_context() {
  if (CUresult error = require(current_context(), CUDA_ERROR_INVALID_CONTEXT)) return error;
  return state().context ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

template <class Call> CUresult in_context(Call call) {
  if (CUresult error = check_context()) return error;
  return through_runtime(call);
}
// The driver may take the context from a call's stream, event or address.
template <class Call> CUresult by_handle(Call call) {
  return state().context && !current_context() ? lacks("this call in a thread with no current context")
                                               : in_context(call);
}
template <class T, class Value> CUresult answer(CUresult earlier, T* out, Value value) {
  return earlier ? earlier : out ? (*out = T(value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE;
}

inline cudaDeviceProp properties() {
  cudaDeviceProp found = {};
  through_runtime([&] { return cudaGetDeviceProperties(&found, 0); });
  return found;
}

// The contexts below this thread's current one.
struct ContextStack {
  void* below[64];
  int depth;
};
inline thread_local ContextStack context_stack;

inline CUresult describe(CUresult error, const char** out, bool as_name) {
#define VFEMU_DESCRIBE(name, text) case name: return *out = as_name ? #name : text, CUDA_SUCCESS;
  switch (error) {
    VFEMU_DESCRIBE(CUDA_SUCCESS, "no error")
    VFEMU_DESCRIBE(CUDA_ERROR_INVALID_VALUE, "invalid argument")
    VFEMU_DESCRIBE(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")
    VFEMU_DESCRIBE(CUDA_ERROR_NOT_INITIALIZED, "initialization error")
    VFEMU_DESCRIBE(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal")
    VFEMU_DESCRIBE(CUDA_ERROR_INVALID_CONTEXT, "invalid device context")
    VFEMU_DESCRIBE(CUDA_ERROR_INVALID_HANDLE, "invalid resource handle")
    VFEMU_DESCRIBE(CUDA_ERROR_NOT_FOUND, "named symbol not found")
    VFEMU_DESCRIBE(CUDA_ERROR_NOT_READY, "device not ready")
    VFEMU_DESCRIBE(CUDA_ERROR_ILLEGAL_ADDRESS, "an illegal memory access was encountered")
    VFEMU_DESCRIBE(CUDA_ERROR_CONTEXT_IS_DESTROYED, "context is destroyed")
    VFEMU_DESCRIBE(CUDA_ERROR_ASSERT, "device-side assert triggered")
    VFEMU_DESCRIBE(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address")
    VFEMU_DESCRIBE(CUDA_ERROR_LAUNCH_FAILED, "unspecified launch failure")
    VFEMU_DESCRIBE(CUDA_ERROR_NOT_SUPPORTED, "operation not supported")
    default: return *out = "", lacks("the name or text of this error of the driver");
  }
#undef VFEMU_DESCRIBE
}

}  // namespace vfemu::driver

// With `using namespace`, a user's own `state` or `answer` would make these ambiguous.
#define VFEMU_USE_DRIVER                                                                          \
  using vfemu::driver::answer, vfemu::driver::by_handle, vfemu::driver::check_device,             \
      vfemu::driver::check_start, vfemu::driver::context_stack, vfemu::driver::current_context,   \
      vfemu::driver::end_context, vfemu::driver::lacks, vfemu::driver::properties,                \
      vfemu::driver::require, vfemu::driver::state, vfemu::driver::through_runtime
#define VFEMU_IN_CONTEXT(...) return vfemu::driver::in_context([&] { return __VA_ARGS__; })
#define VFEMU_BY_HANDLE(...) return vfemu::driver::by_handle([&] { return __VA_ARGS__; })

inline CUresult cuGetErrorName(CUresult error, const char** name) {
  return vfemu::driver::describe(error, name, true);
}
inline CUresult cuGetErrorString(CUresult error, const char** text) {
  return vfemu::driver::describe(error, text, false);
}
inline CUresult cuInit(unsigned flags) {
  return flags ? CUDA_ERROR_INVALID_VALUE : (vfemu::driver::state().is_started = true, CUDA_SUCCESS);
}
inline CUresult cuDriverGetVersion(int* version) {
  return vfemu::driver::through_runtime([&] { return cudaDriverGetVersion(version); });
}

inline CUresult cuDeviceGetCount(int* count) {
  return vfemu::driver::answer(vfemu::driver::check_start(), count, 1);
}
inline CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return vfemu::driver::answer(vfemu::driver::check_device(ordinal), device, 0);
}
inline CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  VFEMU_USE_DRIVER;
  return answer(check_device(device), bytes, properties().totalGlobalMem);
}
inline CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  if (CUresult error = vfemu::driver::check_device(device)) return error;
  if (!name || length <= 0) return CUDA_ERROR_INVALID_VALUE;
  return *name = 0, strncat(name, vfemu::driver::properties().name, length - 1), CUDA_SUCCESS;
}
// The runtime numbers the attributes alike.
inline CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  VFEMU_USE_DRIVER;
  bool is_about_virtual_memory = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
  if (check_device(device) || !value || is_about_virtual_memory) return answer(check_device(device), value, 1);
  CUresult error = through_runtime([&] { return cudaDeviceGetAttribute(value, cudaDeviceAttr(attribute), 0); });
  char what[64];
  snprintf(what, sizeof what, "the device's attribute number %d", int(attribute));
  return error == CUDA_ERROR_INVALID_VALUE ? lacks(what) : error;
}

inline CUresult cuCtxGetCurrent(CUcontext* context) {
  return vfemu::driver::answer(vfemu::driver::check_start(), context, vfemu::driver::current_context());
}
inline CUresult cuCtxGetDevice(CUdevice* device) {
  return vfemu::driver::answer(vfemu::driver::check_context(), device, 0);
}
inline CUresult cuCtxSynchronize() { VFEMU_IN_CONTEXT(cudaDeviceSynchronize()); }
inline CUresult cuCtxPushCurrent(CUcontext context) {
  VFEMU_USE_DRIVER;
  if (CUresult error = require(context)) return error;
  if (context_stack.depth == 64) return lacks("a stack of over 64 contexts");
  context_stack.below[context_stack.depth++] = current_context();
  return current_context() = context, CUDA_SUCCESS;
}
inline CUresult cuCtxPopCurrent(CUcontext* context) {
  VFEMU_USE_DRIVER;
  if (CUresult error = require(current_context(), CUDA_ERROR_INVALID_CONTEXT)) return error;
  if (context) *context = CUcontext(current_context());
  current_context() = context_stack.depth ? context_stack.below[--context_stack.depth] : nullptr;
  return CUDA_SUCCESS;
}
inline CUresult cuCtxSetCurrent(CUcontext context) {
  VFEMU_USE_DRIVER;
  if (CUresult error = check_start()) return error;
  return context ? (current_context() = context, CUDA_SUCCESS) : (cuCtxPopCurrent(nullptr), CUDA_SUCCESS);
}

inline CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  VFEMU_USE_DRIVER;
  if (CUresult error = answer(check_device(device), context, state().primary())) return error;
  if (state().context && state().context != state().primary()) return lacks("a second context");
  return state().context = state().primary(), ++state().retains, CUDA_SUCCESS;
}
inline CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  VFEMU_USE_DRIVER;
  if (CUresult error = check_device(device)) return error;
  if (!state().retains)
    return state().is_held_by_runtime ? lacks("releasing the runtime's context") : CUDA_ERROR_INVALID_CONTEXT;
  if (!--state().retains && !state().is_held_by_runtime) end_context();
  return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
inline CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
#else
inline CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice device) {
#endif
  VFEMU_USE_DRIVER;
  static char created;
  if (CUresult error = answer(check_device(device), context, &created)) return error;
  if (state().context) return lacks("a second context");
  return state().context = &created, cuCtxPushCurrent(*context);
}
inline CUresult cuCtxDestroy(CUcontext context) {
  VFEMU_USE_DRIVER;
  if (CUresult error = require(context)) return error;
  if (context != state().context || context == state().primary()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context == current_context()) cuCtxPopCurrent(nullptr);
  return end_context(), CUDA_SUCCESS;
}

inline CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  VFEMU_IN_CONTEXT(cudaStreamCreateWithFlags(stream, flags));
}
inline CUresult cuStreamDestroy(CUstream stream) { VFEMU_BY_HANDLE(cudaStreamDestroy(stream)); }
inline CUresult cuStreamQuery(CUstream stream) { VFEMU_BY_HANDLE(cudaStreamQuery(stream)); }
inline CUresult cuStreamSynchronize(CUstream stream) { VFEMU_BY_HANDLE(cudaStreamSynchronize(stream)); }
inline CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  VFEMU_BY_HANDLE(cudaStreamWaitEvent(stream, event, flags));
}
inline CUresult cuEventCreate(CUevent* event, unsigned flags) {
  VFEMU_IN_CONTEXT(cudaEventCreateWithFlags(event, flags));
}
inline CUresult cuEventDestroy(CUevent event) { VFEMU_BY_HANDLE(cudaEventDestroy(event)); }
inline CUresult cuEventQuery(CUevent event) { VFEMU_BY_HANDLE(cudaEventQuery(event)); }
inline CUresult cuEventSynchronize(CUevent event) { VFEMU_BY_HANDLE(cudaEventSynchronize(event)); }
inline CUresult cuEventRecord(CUevent event, CUstream stream) {
  VFEMU_BY_HANDLE(cudaEventRecord(event, stream));
}
inline CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  VFEMU_BY_HANDLE(cudaEventElapsedTime(milliseconds, start, end));
}
