"""The libraries that the emulator has no headers for: their headers, and how to recognize their names."""

import re
from typing import NamedTuple


class Library(NamedTuple):
    title: str
    headers: str  # this and the next two are regular expressions
    names: str  # of its functions, types, macros and outermost namespaces
    macro_prefix: str
    stand_in: str = ""  # what a source that does not use the library may still rely on
    support: str = ""  # if its real headers can run: the header in `vfemu/libraries/` that lets them


def _includes(headers: str) -> str:
    return "".join(f"#include <{header}>\n" for header in headers.split())


def _namespaces(names: str) -> str:
    return "".join(f"namespace {name} {{}}\n" for name in names.split())


_HALVES = _includes("cuda_fp16.h cuda_bf16.h")
_NUMBERS = _includes("stdint.h cuComplex.h") + _HALVES
_STANDARD = _includes("algorithm cstdint functional iostream iterator memory stdexcept string tuple vector")
_CUTLASS = _HALVES + _STANDARD + _namespaces("cutlass cute")

# Its header is first the emulator's own, which declares nothing. See `StandIns.use_driver`.
DRIVER = Library(
    "CUDA's driver API",
    "(?!)",
    r"cu(Init|Device|Driver|Ctx|Mem|Module|Library|Link|Launch|Kernel|Func|Stream|Event|Get|Tensor|Graph"
    r"|Pointer|Occupancy|Array|Tex|Surf|Ipc)\w*|CU(_[A-Z_0-9]+|DA_(SUCCESS|ERROR_\w+)|[a-z]\w+)",
    "(?!)",
    support="driver",
)
LIBRARIES = (
    Library("tensor cores", r"(crt/)?mma\.h", "(?!)", "(?!)", _includes("mma.h")),
    Library("cuBLAS", r"cublas\w*\.h(pp)?", r"cublas\w+|CUBLAS\w+", "CUBLAS", _NUMBERS, "cublas"),
    Library("CUTLASS", r"cutlass/.*", r"cutlass|CUTLASS_\w+", "CUTLASS", _CUTLASS),
    Library("CuTe", r"cute/.*", r"cute|CUTE_\w+", "CUTE", _CUTLASS),
    Library(
        "CUB",
        r"cub/.*",
        r"cub|CUB_\w+|CubDebug\w*",
        "CUB|CCCL",
        _HALVES + _STANDARD + _namespaces("cub"),
        "cccl",
    ),
    Library(
        "Thrust",
        r"thrust/.*",
        r"thrust|THRUST_\w+",
        "THRUST|CCCL",
        _STANDARD + _namespaces("thrust::placeholders"),
        "cccl",
    ),
    Library(
        "libcu++",
        r"cuda/(std/.*|[\w/]+)|nv/target|nvfunctional",
        r"cuda|nvstd|NV_(IF|DISPATCH|IS|PROVIDES|ANY)_\w+",
        "LIBCUDACXX|CCCL",
        _includes("stdint.h") + _namespaces("cuda::std cuda::ptx cuda::device::experimental"),
        "cccl",
    ),
    Library("cuDNN", r"cudnn\w*\.h", r"cudnn\w+|CUDNN_\w+", "CUDNN", _includes("stdint.h")),
    Library("cuRAND", r"curand\w*\.h", r"curand\w*|CURAND_\w+|skipahead\w*", "CURAND", "", "curand"),
    Library("cuFFT", r"cufft\w*\.h(pp)?", r"cufft\w+|CUFFT_\w+", "CUFFT", _includes("cuComplex.h")),
    Library("cuSPARSE", r"cusparse\w*\.h", r"cusparse\w+|CUSPARSE_\w+", "CUSPARSE", _NUMBERS),
    Library("cuSOLVER", r"cusolver\w*\.h(pp)?", r"cusolver\w+|CUSOLVER_\w+", "CUSOLVER", _NUMBERS),
    Library("cuTENSOR", r"cutensor\w*\.h", r"cutensor\w+|CUTENSOR_\w+", "CUTENSOR", _includes("stdint.h")),
    Library("NCCL", r"nccl\.h", r"nccl\w+|NCCL_\w+", "NCCL", _HALVES),
    Library("NPP", r"npp\w*\.h", r"[Nn]pp\w+|NPP_\w+", "NPP|NV_NPP"),
    Library(
        "PyTorch's C++ API",
        r"(torch|ATen|c10)/.*",
        r"torch|at|c10|py|pybind11|(TORCH|AT|C10|PYBIND11)_\w+",
        "TORCH|C10|AT|PYBIND11",
        _STANDARD + _namespaces("torch::indexing at c10"),
    ),
    Library("ThunderKittens", r"kittens\.cuh", "kittens", "KITTENS", _NUMBERS + _namespaces("kittens")),
    Library("NVBench", r"nvbench/.*", r"nvbench|NVBENCH_\w+", "NVBENCH", _STANDARD),
    Library(
        "narrow floats",
        r"cuda_fp[468]\.h",
        r"__nv_(fp[468]|cvt_)\w+|__NV_(E\dM\d|SATFINITE|NOSAT)",
        "CUDA_FP[468]",
        _HALVES + "#define __DEVICE_TYPES_H__\n#define __VECTOR_TYPES_H__\n",
        "fp8",
    ),
    Library(
        "cuda_awbarrier.h",
        r"cuda_awbarrier\.h",
        r"nvcuda|awbarrier",
        "CUDA_AWBARRIER",
        _includes("cuda_awbarrier_primitives.h") + _namespaces("nvcuda::experimental"),
    ),
    # nvcc gives these to every source, so only their names that the emulator lacks are refused.
    Library(
        "the runtime API",
        r"(crt/)?(library_types|channel_descriptor|(common|device|driver|math|device_double)_functions)\.h"
        r"|(crt/)?host_(config|defines)\.h|(device|texture|surface)_(types|\w+_functions)\.h"
        r"|sm_\d+_(intrinsics|atomic_functions)\.h|cuda_(device_runtime_api|\w+_types)\.h",
        "(?!)",
        "(?!)",
    ),
    Library(
        "CUDA's other APIs",
        r"cuda_(\w+_interop|occupancy)\.h|cuda(\w*Typedefs|Profiler|GL|EGL|VDPAU)\.h|cu(file|pti\w*)\.h"
        r"|nv(ml|rtc|jpeg|shmem\w*|JitLink|ToolsExt\w+)\.h|nvtx3/nvToolsExt\w+\.h",
        r"(cuda(GL|EGL|Graphics|Occ)|cuFile|cupti|CUpti|CUPTI|PFN_cu|cuProfiler)\w+"
        r"|(nv(ml|rtc|jpeg|shmem|JitLink|tx)|NV(ML|RTC|JPEG|SHMEM))\w+",
        "CUPTI|NV(ML|RTC|JPEG|SHMEM)",
        _includes("cuda.h"),
    ),
)


def library_of(header: str) -> Library | None:
    return next((library for library in LIBRARIES if re.fullmatch(library.headers, header)), None)
