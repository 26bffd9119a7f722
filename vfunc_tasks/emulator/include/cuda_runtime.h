// The declarations that nvcc gives every source file, written for the host compiler. cc.py pre-includes it.
// These headers avoid names such as N and W, which users define as macros.
#pragma once

#ifndef VFEMU_HOST_ONLY
#define __CUDACC__ 1
#define __CUDACC_EXTENDED_LAMBDA__ 1
#endif
#define __NVCC__ 1
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 0
#define __CUDA_RUNTIME_H__
#define __DRIVER_TYPES_H__
#define __LIBRARY_TYPES_H__
#define CUDART_VERSION 13000
#define CUDARTAPI
#define CUDART_CB
#define __NV_SILENCE_DEPRECATION_BEGIN
#define __NV_SILENCE_DEPRECATION_END
#define VFUNC_EMULATED 1

// These expand to themselves, so that the translator sees them and #ifdef finds them.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__
#define __managed__ __managed__

#include <assert.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>
#include <type_traits>
#include <utility>

#define __forceinline__ inline
#define __inline_hint__
#define __align__(n) __attribute__((aligned(n)))
#define __builtin_align__(n) __align__(n)
// Dropped, or the host compiler would assume that no other thread writes there, even across a barrier.
#define __restrict__

#include "vfemu/vectors.h"
#include "vfemu/api.h"
#include "vfemu/api_templates.h"
#include "vfemu/execution.h"
#ifndef VFEMU_FOR_RUN
#include "vfemu/instruments.h"
#endif
#ifndef VFEMU_HOST_ONLY  // a plain C++ source may define its own `min` or `rsqrtf`
#include "vfemu/warp.h"
#include "vfemu/atomics.h"
#include "vfemu/math.h"
#include "vfemu/bits.h"
#endif

#if __GNUC__ >= 12 || __clang_major__ >= 8
struct vfemu_can_poison_locals;  // cc.py looks for this
#endif

// The runtime is compiled once for all architectures, and learns this one when it is linked.
extern "C" {
__attribute__((weak, visibility("hidden"))) int vfemu_architecture = __CUDA_ARCH_LIST__;
}
