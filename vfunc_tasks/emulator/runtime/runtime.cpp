// The emulator's runtime, as one translation unit. Each part uses only the parts above it.
// With VFEMU_COUNTER defined, it counts the accesses of instrumented code instead of checking them.
// With VFEMU_PLAIN defined, it lacks graphs, arrays, textures and virtual memory, which few programs use.

// Some distributions turn this on by default, and its longjmp refuses to leave a fiber's stack.
#undef _FORTIFY_SOURCE

#include <fcntl.h>
#include <link.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>
#include <wchar.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <thread>
#include <tuple>
#include <typeinfo>
#include <unordered_map>
#include <vector>

#define VFEMU_BUILTIN
#include "vfemu/enums.h"
#include "vfemu/execution.h"
#include "vfemu/optional/graphs.h"
#include "vfemu/instruments.h"
#include "vfemu/libraries/driver/support.h"
#include "vfemu/pools.h"
#include "vfemu/optional/textures.h"

// Every user waits for this file to compile once, so the parts that no thread runs often are not optimized.
#ifdef __clang__
#define VFEMU_RARELY_RUN _Pragma("clang optimize off")
#define VFEMU_OFTEN_RUN _Pragma("clang optimize on")
#else
#define VFEMU_RARELY_RUN _Pragma("GCC push_options") _Pragma("GCC optimize(\"O0\")")
#define VFEMU_OFTEN_RUN _Pragma("GCC pop_options")
#endif

// A process may load many libraries that each hold a copy of this runtime, so only the CUDA API is exported.
#pragma GCC visibility push(hidden)
namespace vfemu {
namespace {
// Made on first use and never destroyed, because a program's own globals may allocate and free.
template <class T> T& the() {
  static T& instance = *new T;
  return instance;
}
}  // namespace
}  // namespace vfemu

#include "unfinished.inc"
VFEMU_RARELY_RUN
#include "places.inc"
#include "reports.inc"
#include "debugger.inc"
VFEMU_OFTEN_RUN
#include "variables.inc"
#include "written.inc"
#include "memory.inc"
#include "threads/context.inc"
#include "shadow.inc"
#include "state.inc"
#include "shared.inc"
#include "ordering.inc"
#include "races.inc"
#include "absent_lanes.inc"
#include "counter.inc"
#include "threads/scheduler.inc"
#include "threads/waits.inc"
VFEMU_RARELY_RUN
#include "host_mistakes.inc"
#include "faults.inc"
VFEMU_OFTEN_RUN
#ifdef VFEMU_COUNTER
#include "counter/costs.inc"
#include "counter/requests.inc"
#include "counter/lanes.inc"
VFEMU_RARELY_RUN
#include "counter/sampling.inc"
VFEMU_OFTEN_RUN
#else
#include "sanitizer.inc"
#endif
#include "hooks.inc"
#include "threads/workers.inc"
VFEMU_RARELY_RUN
#include "launch/work.inc"
#include "launch/grid.inc"
#include "launch/children.inc"
#include "api/error_texts.inc"
#include "api/device.inc"
#include "api/memory.inc"
#include "api/streams.inc"
#include "api/pools.inc"
#include "api/driver.inc"
#ifdef VFEMU_PLAIN
#include "graphs/no_capture.inc"
VFEMU_OFTEN_RUN
#else
#include "api/virtual_memory.inc"
#include "textures/arrays.inc"
#include "textures/objects.inc"
#include "graphs/graph.inc"
#include "graphs/nodes.inc"
#include "graphs/executable.inc"
#include "graphs/capture.inc"
VFEMU_OFTEN_RUN
#include "textures/texels.inc"
#include "textures/sampling.inc"
#endif
#include "ptx.inc"
#pragma GCC visibility pop
