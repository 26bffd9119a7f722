// Reports failed launches and, on request, the GPU's own timestamps for every kernel, copy and memset.
// It is loaded into the runner, or injected into a whole program through CUDA_INJECTION64_PATH.
// Records are appended as JSON lines to the file named by VFUNC_TRACE.
#include <cupti.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

#include "device_launches.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

// Each version of a record only appends fields, so those read here keep their offsets.
#if CUPTI_API_VERSION >= 130000
using KernelRecord = CUpti_ActivityKernel10;
#elif CUPTI_API_VERSION >= 19
using KernelRecord = CUpti_ActivityKernel9;
#else
using KernelRecord = CUpti_ActivityKernel8;
#endif
using CopyRecord = CUpti_ActivityMemcpy5;
using SetRecord = CUpti_ActivityMemset4;

constexpr size_t kBufferBytes = 64 << 10;  // small, since each batch of samples needs a new and cleared one
constexpr long kMaxProgramRecords = 1000000;
constexpr int kMaxErrors = 20;
constexpr CUpti_ActivityKind kWork[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MEMSET};

int output = -1;
void* cupti = nullptr;
CUpti_SubscriberHandle subscriber = nullptr;
std::atomic<bool> recordingWork{false};
std::atomic<int> errors{0};
std::atomic<long> recordsLeft{-1};  // negative: no limit

#define CUPTI(name) reinterpret_cast<decltype(&name)>(dlsym(cupti, #name))

void emit(const std::string& lines) {
  for (size_t done = 0; done < lines.size();) {
    ssize_t written = write(output, lines.data() + done, lines.size() - done);
    if (written <= 0) return;
    done += written;
  }
}

std::string quoted(const char* text) {
  std::string result = "\"";
  for (; text && *text; ++text) {
    if (*text == '"' || *text == '\\') result += '\\';
    if (static_cast<unsigned char>(*text) >= ' ') result += *text;
  }
  return result + '"';
}

std::string field(const char* name, unsigned long long value) {
  return std::string(",\"") + name + "\":" + std::to_string(value);
}

// The runtime and the driver number their errors alike.
std::string errorName(int code) {
#define NAME(error) \
  case error:       \
    return #error;
  switch (code) {
    NAME(cudaErrorInvalidValue)
    NAME(cudaErrorMemoryAllocation)
    NAME(cudaErrorInvalidConfiguration)
    NAME(cudaErrorInvalidDeviceFunction)
    NAME(cudaErrorNoKernelImageForDevice)
    NAME(cudaErrorUnsupportedPtxVersion)
    NAME(cudaErrorInvalidResourceHandle)
    NAME(cudaErrorIllegalAddress)
    NAME(cudaErrorLaunchOutOfResources)
    NAME(cudaErrorLaunchTimeout)
    NAME(cudaErrorAssert)
    NAME(cudaErrorHardwareStackError)
    NAME(cudaErrorIllegalInstruction)
    NAME(cudaErrorMisalignedAddress)
    NAME(cudaErrorInvalidAddressSpace)
    NAME(cudaErrorInvalidPc)
    NAME(cudaErrorLaunchFailure)
    NAME(cudaErrorCooperativeLaunchTooLarge)
  }
  return "CUDA error " + std::to_string(code);
}

// Whether the error is a kernel's fault, which every later call returns again.
bool isSticky(int code) {
  return code == cudaErrorIllegalAddress || code == cudaErrorLaunchTimeout || code == cudaErrorAssert ||
         (code >= cudaErrorHardwareStackError && code <= cudaErrorLaunchFailure);
}

void reportError(const char* api, int code, const std::string& more = "") {
  if (errors++ >= kMaxErrors) return;
  emit("{\"type\":\"error\",\"api\":" + quoted(api) + ",\"name\":" + quoted(errorName(code).c_str()) +
       field("sticky", isSticky(code)) + more + "}\n");
}

// The time that the timed thread spends in each CUDA function. The driver's share of a runtime function
// counts as the runtime function's.
struct CallClock {
  int depth = 0;
  std::chrono::steady_clock::time_point entered;
  std::map<const char*, std::chrono::nanoseconds> spent;

  void note(const CUpti_CallbackData* call) {
    if (call->callbackSite == CUPTI_API_ENTER) {
      if (depth++ == 0) entered = std::chrono::steady_clock::now();
    } else if (--depth == 0) {
      spent[call->functionName] += std::chrono::steady_clock::now() - entered;
    }
  }
} callClock;
thread_local bool clockRuns = false;

void reportFailure(const CUpti_CallbackData* call) {
  if (call->callbackSite != CUPTI_API_EXIT || !call->functionReturnValue || !call->functionName) return;
  const char* api = call->functionName;
  bool launch = strstr(api, "Launch");
  if (!launch && !strstr(api, "Synchronize") && !strstr(api, "Memcpy") && !strstr(api, "Free")) return;
  int code = *static_cast<int*>(call->functionReturnValue);
  if (code == 0 || !(launch || isSticky(code)) || code == cudaErrorCudartUnloading) return;
  std::string request;
  if (strstr(api, "cudaLaunchKernel") && !strstr(api, "Ex") && call->functionParams) {
    auto* p = static_cast<const cudaLaunchKernel_v7000_params*>(call->functionParams);
    request = field("threads", 1ull * p->blockDim.x * p->blockDim.y * p->blockDim.z) +
              field("shared", p->sharedMem);
  }
  reportError(api, code, request);
}

void CUPTIAPI onCall(void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_RESOURCE)
    return device_launches::onResource(id, static_cast<const CUpti_ResourceData*>(data));
  auto* call = static_cast<const CUpti_CallbackData*>(data);
  if (recordingWork && domain == CUPTI_CB_DOMAIN_DRIVER_API && device_launches::onDriverCall(id, call))
    emit("{\"type\":\"graph_with_parents\"}\n");
  if (clockRuns && call->functionName) callClock.note(call);
  reportFailure(call);
}

template <class Record>
std::string span(const char* type, const char* title, const CUpti_Activity* activity) {
  auto* record = reinterpret_cast<const Record*>(activity);
  return "{\"type\":" + quoted(type) + ",\"title\":" + quoted(title) + field("start", record->start) +
         field("end", record->end) + field("stream", record->streamId);
}

std::string describeSet(const CUpti_Activity* activity) {
  using namespace device_launches;
  auto* set = reinterpret_cast<const SetRecord*>(activity);
  bool ours = static_cast<unsigned char>(set->value) == kMarkerValue;
  if (ours && set->bytes == kWarmUpBytes) return "";
  return span<SetRecord>(ours && set->bytes == kMarkerBytes ? "marker" : "set", "[memset]", activity) + "}\n";
}

std::string describe(const CUpti_Activity* activity) {
  if (activity->kind == CUPTI_ACTIVITY_KIND_MEMCPY) return span<CopyRecord>("copy", "[memcpy]", activity) + "}\n";
  if (activity->kind == CUPTI_ACTIVITY_KIND_MEMSET) return describeSet(activity);
  if (activity->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return "";
  auto* kernel = reinterpret_cast<const KernelRecord*>(activity);
  const char* name = kernel->name ? kernel->name : "";
  char* readable = strncmp(name, "_Z", 2) ? nullptr : abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
  unsigned long long blocks = 1ull * kernel->gridX * kernel->gridY * kernel->gridZ;
  std::string line = span<KernelRecord>("kernel", readable ? readable : name, activity) +
                     ",\"name\":" + quoted(name) + field("registers", kernel->registersPerThread) +
                     field("threads", blocks * kernel->blockX * kernel->blockY * kernel->blockZ) + "}\n";
  free(readable);
  return line;
}

void CUPTIAPI onBufferWanted(uint8_t** buffer, size_t* size, size_t* maxRecords) {
  *buffer = static_cast<uint8_t*>(calloc(1, kBufferBytes));
  *size = *buffer ? kBufferBytes : 0;
  *maxRecords = 0;
}

void CUPTIAPI onBufferFull(CUcontext context, uint32_t stream, uint8_t* buffer, size_t, size_t used) {
  static auto next = CUPTI(cuptiActivityGetNextRecord);
  std::string lines;
  size_t dropped = 0;
  CUPTI(cuptiActivityGetNumDroppedRecords)(context, stream, &dropped);
  for (CUpti_Activity* activity = nullptr; used && next(buffer, used, &activity) == CUPTI_SUCCESS;) {
    if (recordsLeft == 0) {
      ++dropped;
      continue;
    }
    --recordsLeft;
    lines += describe(activity);
  }
  if (dropped) lines += "{\"type\":\"dropped\"" + field("count", dropped) + "}\n";
  emit(lines);
  free(buffer);
}

const char* problem(CUptiResult result) {
  const char* text = "unknown CUPTI error";
  if (result != CUPTI_SUCCESS) CUPTI(cuptiGetResultString)(result, &text);
  return result == CUPTI_SUCCESS ? nullptr : text;
}

}  // namespace

// The next two functions return null, or an error message.
EXPORT const char* vfunc_trace_errors() {
  const char *path = getenv("VFUNC_TRACE"), *library = getenv("VFUNC_CUPTI");
  if (!path || !library) return "VFUNC_TRACE or VFUNC_CUPTI is not set";
  output = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  // Two copies of CUPTI cannot share a process, so prefer one that is already loaded, such as torch's.
  std::string loaded = "libcupti.so." + std::to_string(CUDA_VERSION / 1000);
  cupti = dlopen(loaded.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (!cupti) cupti = dlopen(library, RTLD_NOW);
  if (!cupti) return dlerror();
  CUptiResult result = CUPTI(cuptiSubscribe)(&subscriber, onCall, nullptr);
  for (auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API})
    if (result == CUPTI_SUCCESS) result = CUPTI(cuptiEnableDomain)(1, subscriber, domain);
  return problem(result);
}

EXPORT const char* vfunc_trace_work() {
  CUptiResult result = CUPTI(cuptiActivityRegisterCallbacks)(onBufferWanted, onBufferFull);
  for (auto kind : kWork)
    if (result == CUPTI_SUCCESS) result = CUPTI(cuptiActivityEnable)(kind);
  if (result == CUPTI_SUCCESS) result = CUPTI(cuptiEnableDomain)(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE);
  recordingWork = result == CUPTI_SUCCESS;
  return problem(result);
}

EXPORT void vfunc_trace_subject(const char* name) {
  std::lock_guard<std::mutex> lock(device_launches::mutex);
  device_launches::subject = name;
}

EXPORT void vfunc_trace_start_clock() {
  callClock = {};
  clockRuns = true;
}

EXPORT void vfunc_trace_stop_clock() { clockRuns = false; }

// Returns a JSON object: nanoseconds by function.
EXPORT const char* vfunc_trace_read_clock() {
  static std::string text;
  text.clear();
  for (auto [name, time] : callClock.spent) text += field(name, time.count());
  text = "{" + text.erase(0, 1) + "}";
  return text.c_str();
}

// Call after synchronizing.
EXPORT void vfunc_trace_flush() {
  CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  errors = 0;
}

// Leaves CUPTI free for another tool in this process.
EXPORT void vfunc_trace_stop() {
  recordingWork = false;
  for (auto kind : kWork) CUPTI(cuptiActivityDisable)(kind);
  vfunc_trace_flush();
  CUPTI(cuptiUnsubscribe)(subscriber);
  close(output);
  output = -1;
}

EXPORT int InitializeInjection() {
  const char* failure = vfunc_trace_errors();
  if (!failure && getenv("VFUNC_TRACE_WORK")) failure = vfunc_trace_work();
  if (failure) {
    emit("{\"type\":\"untraced\",\"message\":" + quoted(failure) + "}\n");
    return 1;
  }
  recordsLeft = kMaxProgramRecords;
  emit("{\"type\":\"begin\"}\n");
  atexit([] {
    // A program may end without waiting for its kernels, so wait here to learn of their faults.
    void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (auto synchronize = reinterpret_cast<int (*)()>(dlsym(driver, "cuCtxSynchronize")))
      if (int code = synchronize(); isSticky(code)) reportError("exit", code);
    vfunc_trace_flush();
    emit("{\"type\":\"end\"}\n");
  });
  return 1;
}
