"""What is not emulated blocks a program only if the program can reach it, and is named at the user's line."""

import subprocess
from pathlib import Path
from typing import Any

import pytest

from vfunc_tasks.toolchain import emulated_link

pytestmark = pytest.mark.slow

PTX = 'asm volatile("wgmma.fence.sync.aligned;");'
CUBLAS, THRUST = "#include <cublas_v2.h>\n", "#include <thrust/sort.h>\n#include <thrust/device_vector.h>\n"
GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\n"
# Declarations, the statement that uses them, and what the refusal names. It is on the declarations' last line.
UNEMULATED = [
    (f"__global__ void k() {{ {PTX} }}", "k<<<1, 1>>>();", "inline PTX `wgmma.fence.sync.aligned`"),
    (CUBLAS + "void f() { cublasCreate(0); }", "f();", "cublasCreate from cuBLAS"),
    (CUBLAS + "static cublasHandle_t handle;", "(void)handle;", "cublasHandle_t from cuBLAS"),
    (
        CUBLAS + "void show(...) {} void show(cublasHandle_t) {} void f() { show(nullptr); }",
        "f();",
        "cublasHandle_t from cuBLAS",
    ),
    (
        CUBLAS + "struct Blas { cublasHandle_t h; void run(); }; void Blas::run() {} void run() {}",
        "Blas().run();",
        "cublasHandle_t from cuBLAS",
    ),
    (THRUST + "void f(int* p) { thrust::sort(p, p); }", "f(0);", "thrust::sort from Thrust"),
    (
        THRUST + "namespace n { using List = thrust::device_vector<int>; auto f() { return List(); } }",
        "n::f();",
        "thrust::device_vector from Thrust",
    ),
    (
        "#include <cute/tensor.hpp>\n"
        "template <bool B> void f() { if constexpr (B) { cute::fill(); } } auto g = f<false>;",
        "f<true>();",
        "cute::fill from CuTe",
    ),
    (
        "#include <cute/tensor.hpp>\nusing namespace cute;\nvoid f() { make_shape(1, 2); }",
        "f();",
        "make_shape from CuTe",
    ),
    (
        "#include <cuda/atomic>\nvoid f() { cuda::atomic<int> a; }",
        "f();",
        "cuda::atomic from libcu++",
    ),
    (
        "#include <cuda_fp8.h>\n__device__ float f(__nv_fp8_e4m3* p) { return 0; }",
        "f(0);",
        "__nv_fp8_e4m3 from narrow floats",
    ),
    ("void f() { cudaUserObject_t graph; }", "f();", "cudaUserObject_t"),
    ("__global__ void k(cudaMipmappedArray_t t) {}", "k<<<1, 1>>>(0);", "cudaMipmappedArray_t"),
    ('#include <cuda.h>\nextern "C" { void f() { cuInit(0); } }', "f();", "cuInit"),
    ("template <class T> T f(T x) { return __fns(x, x, x); } int g() { return f(1); }", "g();", "__fns"),
    ("int f(cudaDeviceProp p) { return p.mpsEnabled; }", "f({});", "mpsEnabled"),
    ("int f() { return cudaMemPoolAttrReservedMemHigh; }", "f();", "cudaMemPoolAttrReservedMemHigh"),
    ("__global__ void __cluster_dims__(2, 1, 1) k() {}", "k<<<2, 1>>>();", "thread block clusters"),
    (
        "void f(void* k) { cudaLaunchKernel(k, 1, 1, nullptr); }",
        "f(0);",
        "a launch through an untyped pointer",
    ),
    (GROUPS + "__device__ void f() { cg::this_cluster(); }", "f();", "this_cluster"),
]


def outcome(emulator: Any, folder: Path, text: str, *flags: str, source: str = "a.cu") -> str:
    """The refusal, or else what the program prints."""
    (folder / source).write_text(text)
    compiled = emulator.cc(folder, *flags, "-c", source, "-o", "a.o")
    if compiled.returncode:
        assert compiled.returncode == 77, compiled.stderr
        return str(compiled.stderr.strip())
    argv = ["g++", "a.o", emulator.runtime, "-pthread", emulated_link.DROP_UNUSED_CODE]
    linked = subprocess.run(argv, cwd=folder, capture_output=True, text=True, check=False)
    if linked.returncode:
        return emulated_link.refusal(linked.stderr) or linked.stderr
    return str(emulator.execute(folder / "a.out").stdout)


def program(declarations: str, body: str = "") -> str:
    return f'{declarations}\nint main() {{ {body} printf("ran"); }}\n'


@pytest.mark.parametrize(("declarations", "use", "name"), UNEMULATED, ids=[each[2] for each in UNEMULATED])
def test_only_a_use_is_refused(emulator: Any, tmp_path: Path, declarations: str, use: str, name: str) -> None:
    assert outcome(emulator, tmp_path, program(declarations)) == "ran"
    line = declarations.count("\n") + 1
    assert outcome(emulator, tmp_path, program(declarations, use)) == f"needs a GPU: {name} (a.cu:{line})"


@pytest.mark.parametrize(
    ("declarations", "name"),
    [
        (CUBLAS + "int status = cublasInit();", "cublasInit from cuBLAS (a.cu:2)"),
        (THRUST + "thrust::device_vector<int> v(8);", "thrust::device_vector from Thrust (a.cu:3)"),
        (CUBLAS + "struct S { cublasHandle_t h; S() {} };\nS s;", "cublasHandle_t from cuBLAS (a.cu:2)"),
        (CUBLAS + "struct S { S() { cublasInit(); } } s;", "cublasInit from cuBLAS (a.cu:2)"),
        (
            CUBLAS + "struct S {}; auto operator+(S, S) { return cublasInit(); }",
            "cublasInit from cuBLAS (a.cu:2)",
        ),
        (CUBLAS + "#if CUBLAS_VER_MAJOR > 11\n#define N 2\n#endif", "CUBLAS_VER_MAJOR from cuBLAS (a.cu:2)"),
        (
            CUBLAS + "void f() {\n#ifdef CUBLAS_API_H_\ncublasInit();\n#endif\n}",
            "CUBLAS_API_H_ from cuBLAS (a.cu:3)",
        ),
        (
            "#if __has_include(<cute/tensor.hpp>)\n#include <cute/tensor.hpp>\nint n = cute::f();\n#endif",
            "cute::f from CuTe (a.cu:3)",
        ),
    ],
)
def test_a_use_without_a_call_is_refused(emulator: Any, tmp_path: Path, declarations: str, name: str) -> None:
    assert outcome(emulator, tmp_path, program(declarations)) == f"needs a GPU: {name}"


def test_a_helper_for_an_unused_library_is_harmless(emulator: Any, tmp_path: Path) -> None:
    helper = "#ifndef CUBLAS_TOOLS_H\n#define CUBLAS_TOOLS_H\n#ifdef CUBLAS_API_H_\nint f(cublasStatus_t);\n"
    assert outcome(emulator, tmp_path, program(CUBLAS + helper + "#endif\n#endif")) == "ran"


def test_a_local_name_is_not_a_use(emulator: Any, tmp_path: Path) -> None:
    text = "__global__ void k(cudaMipmappedArray_t) {}\nstruct Size { int k; };\nint twice(int k) { return 2 * k; }"
    assert outcome(emulator, tmp_path, program(text, 'printf("%d ", twice(Size{4}.k));')) == "8 ran"


def test_an_overload_for_fp8_does_not_block_the_others(emulator: Any, tmp_path: Path) -> None:
    text = """#include <cuda_fp8.h>
    template <class T> struct Bits { static const int n = 32; };
    template <> struct Bits<__nv_fp8_e4m3> { static const int n = 8; };
    float widen(half x) { return x; }
    float widen(__nv_fp8_e5m2 x) { return float(x); }"""
    body = 'printf("%g ", widen(half(Bits<float>::n)));'
    assert outcome(emulator, tmp_path, program(text, body)) == "32 ran"


def test_an_installed_library_is_not_read_and_a_users_header_is(emulator: Any, tmp_path: Path) -> None:
    files = {
        "cute/tensor.hpp": "// Copyright NVIDIA Corporation\n#include <absent.h>\n",
        "cublas_v2.h": "// Copyright NVIDIA Corporation\n#error read\n",
        "mma.h": "int one = 1;\n",
        "cuda/tools.cuh": "int two = 2;\n",
        "torch/mine.h": "#define two 4\n",
    }
    for name, text in files.items():
        (tmp_path / "deps" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "deps" / name).write_text(text)
    text = program("".join(f"#include <{name}>\n" for name in files), 'printf("%d ", one + two);')
    assert outcome(emulator, tmp_path, text, "-Ideps") == "5 ran"
    assert not list(tmp_path.glob("*.include"))


def test_a_mistake_beside_unused_library_code_is_still_an_error(emulator: Any, tmp_path: Path) -> None:
    (tmp_path / "a.cu").write_text(CUBLAS + "void f() { cublasInit(); }\nvoid g() { oops(); }\n")
    result = emulator.cc(tmp_path, "-c", "a.cu", "-o", "a.o")
    assert result.returncode == 1 and "a.cu:3:12: error" in result.stderr and "cublas" not in result.stderr


def test_a_users_names_do_not_collide_with_the_emulators(emulator: Any, tmp_path: Path) -> None:
    text = "typedef unsigned long long uint64_t;\n#define span 1\n#define Site 2\n#include <cuda_bf16.h>\n"
    text = program(text, 'printf("%d ", span + Site + lanes + threads);')
    assert outcome(emulator, tmp_path, text, "-Dlanes=4", "-Dthreads=8") == "15 ran"
    text = program(
        "#define lanes 1\n#define Value 2\n#include <cooperative_groups/reduce.h>",
        'printf("%d ", lanes + Value);',
    )
    assert outcome(emulator, tmp_path, text) == "3 ran"


def test_plain_cxx_gets_only_what_it_includes(emulator: Any, tmp_path: Path) -> None:
    own = "#include <cstdio>\nstruct float3 { float v[3]; };\nint min(int, int) { return 7; }"
    text = program(own, 'printf("%d ", min(1, 2));')
    assert outcome(emulator, tmp_path, text, "--host-only", source="a.cpp") == "7 ran"
    own = "#include <cuda_fp16.h>\n#ifndef __CUDACC__\nfloat gridDim = 5, rsqrtf(float);\nfloat rsqrtf(float) { return gridDim * VFUNC_EMULATED; }\n#endif"
    text = program(own, 'printf("%g %d ", float(half(rsqrtf(4))), cudaDeviceBlockingSync);')
    assert outcome(emulator, tmp_path, text, "--host-only", source="a.cpp") == "5 4 ran"
