// Included in front of Thrust, CUB, libcu++ and cuRAND. See `real_headers/`.
#pragma once
#include <cuda_runtime.h>
#include <sys/mman.h>
#include <unistd.h>
#include <vfemu/launch_config.h>
#include <vfemu/optional/textures.h>

struct vfemu_libraries_start;

#define CCCL_DISABLE_NVTX
#define CCCL_DISABLE_NVFP4_SUPPORT
#define CCCL_DISABLE_NVFP6_SUPPORT
#define CCCL_DISABLE_NVFP8_SUPPORT

// nvcc compiles a source once for the host and once for the device, and NV_IF_TARGET keeps one branch each
// time. Here it keeps both, and chooses when it runs. A branch for another arch is still dropped.
#include_next <nv/target>
// Each branch declares its own `vfemu_side`, so that a choice within it is made by the compiler.
enum { vfemu_unknown, vfemu_host, vfemu_device };
constexpr int vfemu_side = vfemu_unknown;
#define VFEMU_BRANCH(side, ...) { enum { vfemu_side = side }; _NV_BLOCK_EXPAND(__VA_ARGS__) }
#define VFEMU_CHOOSE(prefix, device, host)                                                  \
  (if (prefix(vfemu_side ? vfemu_side == int(vfemu_device) : !::vfemu::on_host()))          \
       VFEMU_BRANCH(vfemu_device, device) else VFEMU_BRANCH(vfemu_host, host))
constexpr bool vfemu_has_arch = false;  // the translator makes it true in a `__device__` function
#define VFEMU_SECOND(first, second, ...) second
#define VFEMU_SECOND_OF(...) VFEMU_SECOND(__VA_ARGS__)
#define VFEMU_TARGET___NV_IS_HOST , VFEMU_IF_HOST
#define VFEMU_TARGET___NV_IS_DEVICE , VFEMU_IF_DEVICE
#define VFEMU_TARGET___NV_ANY_TARGET , VFEMU_IF_ANY
#define VFEMU_IF_HOST(has_arch, yes, no) VFEMU_CHOOSE(, no, yes)
#define VFEMU_IF_DEVICE(has_arch, yes, no) VFEMU_CHOOSE(, yes, no)
#define VFEMU_IF_ANY(has_arch, yes, ...) yes
#define VFEMU_IF_ARCH(has_arch, ...) VFEMU_IF_ARCH_##has_arch(__VA_ARGS__)
#define VFEMU_IF_ARCH_0(yes, ...) __VA_ARGS__
#define VFEMU_IF_ARCH_1(yes, no) VFEMU_CHOOSE(vfemu_has_arch ||, yes, no)
#define VFEMU_CALL(macro, ...) macro(__VA_ARGS__)
#define VFEMU_IF_TARGET(target, ...) \
  VFEMU_CALL(VFEMU_SECOND_OF(VFEMU_TARGET_##target, VFEMU_IF_ARCH, ), _NV_TARGET_BOOL_##target, __VA_ARGS__)
#undef _NV_TARGET_IF
#define _NV_TARGET_IF(target, yes, ...) VFEMU_IF_TARGET(target, yes, __VA_ARGS__)

// These replace cudaFuncAttributes and cudaFuncGetAttributes. CUB asks for the arch of an empty kernel, and
// must get the one that it was compiled for. It asks for the sizes only to stay within them.
struct vfemu_attributes : cudaFuncAttributes {
  size_t sharedSizeBytes = 48 << 10;
  int maxDynamicSharedSizeBytes = 0;
};
template <int Arch, class T> cudaError_t vfemu_attributes_for_arch(vfemu_attributes* attributes, T* kernel) {
  cudaError_t error = cudaFuncGetAttributes(attributes, kernel);
  attributes->ptxVersion = attributes->binaryVersion = Arch / 10;
  return error;
}

#ifndef __clang__
#define __builtin_assume(condition) void()  // libcu++ has it in constant expressions
#endif

namespace vfemu {

// The libraries pass the user's pointers to their kernels inside iterators and functors. So each word of an
// argument that is the address of the host's memory is made to fault, as it does on a GPU.
template <class T> T library_argument(const T& original) {
  T argument = original;
  static const size_t page = sysconf(_SC_PAGESIZE);
  for (size_t at = 0; alignof(T) >= sizeof(void*) && at < sizeof(T); at += sizeof(void*)) {
    size_t word;
    unsigned char is_resident;
    __builtin_memcpy(&word, (const char*)__builtin_addressof(argument) + at, sizeof word);
    if (word >> 32 == 0 || mincore((void*)(word & -page), 1, &is_resident)) continue;
    word = (size_t)device_view((const void*)word, "", {});
    __builtin_memcpy((char*)__builtin_addressof(argument) + at, &word, sizeof word);
  }
  return argument;
}

}  // namespace vfemu
