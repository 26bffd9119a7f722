"""`vfunc init`, on projects of the shapes that people have."""

import os
import re
import tomllib

import pytest

from vfunc_tasks.errors import VfuncError
from vfunc_tasks.importers import init as starter

MAIN = "int main() {}\n"
KERNEL = "__global__ void fill(int* p) { *p = 7; }\n"


def checks(launch, top=""):
    """A program that passes only if `launch` leaves 7 in *p."""
    return f"""{top}
#include <cuda_runtime.h>
int main() {{
  int* p;
  cudaMallocManaged(&p, sizeof *p);
  {launch};
  cudaDeviceSynchronize();
  return *p != 7;
}}
"""


def init(project, files):
    for name, text in files.items():
        project.write(name, text)
    run = project.ok("init")
    run.manifest = tomllib.loads((project.root / "vfunc.toml").read_text())
    return run


def programs(manifest):
    """The sources of each kernel, by its first file, with the settings that reach it."""
    found = {}
    for target in manifest["targets"].values():
        base = target.get("dir", ".")
        outer = manifest.get("project", {}) | target
        if "include" in target:
            outer["include"] = [os.path.normpath(f"{base}/{folder}") for folder in target["include"]]
        for entry in target["kernels"]:
            kernel = manifest.get("kernels", {}).get(entry) or {"source": os.path.normpath(f"{base}/{entry}")}
            source = [kernel["source"]] if isinstance(kernel["source"], str) else kernel["source"]
            found[source[0]] = outer | kernel | {"source": source}
    return found


def sources(manifest):
    return sorted(each["source"] for each in programs(manifest).values())


def verdicts(project):
    run = project.vfunc("test", "--on", "cpu")
    return {f"{result['target']}/{result['kernel']}": result["status"] for result in run.results}


def snapshot(project):
    return {path: path.is_file() and path.read_bytes() for path in project.root.rglob("*")}


@pytest.mark.slow
def test_a_single_file_becomes_the_smallest_manifest(lab):
    run = init(lab, {"hello.cu": checks("fill<<<1, 1>>>(p)", KERNEL)})
    assert run.document["paths"] == ["vfunc.toml"]
    assert run.manifest == {"format": 1, "targets": {"hello": {"kernels": ["hello.cu"]}}}
    assert verdicts(lab) == {"hello/hello": "passed"}


@pytest.mark.slow
def test_each_folder_is_a_program_with_its_own_parts_headers_and_data(lab):
    launcher = '#include "value.h"\n__global__ void k(int* p) { *p = VALUE + %d; }\nvoid go(int* p) { k<<<1, 1>>>(p); }'
    reads = '*p += fopen("input.txt", "r") ? 1 : 100'
    files = {
        "common/value.h": "#define VALUE 5",
        "add/main.cpp": checks("go(p)", "void go(int*);"),
        "add/kernel.cu": launcher % 2,
        "scan/src/main.cpp": checks(
            f"go(p); cudaDeviceSynchronize(); {reads}", "#include <cstdio>\nvoid go(int*);"
        ),
        "scan/src/kernel.cu": launcher % 1,
        "scan/input.txt": "",
    }
    init(lab, files)
    assert verdicts(lab) == {"add/add": "passed", "scan/scan": "passed"}


@pytest.mark.slow
def test_a_driver_that_includes_its_kernels_is_one_program(lab):
    files = {
        "sgemm.cu": checks("run_kernel(p)", "#include <runner.cuh>"),
        "src/runner.cuh": "void run_kernel(int* p);",
        "src/runner.cu": '#include "kernels.cuh"\nvoid run_kernel(int* p) { one<<<1, 1>>>(p); two<4><<<1, 1>>>(p); }',
        "src/kernels.cuh": '#include "kernels/1_naive.cu"\n#include "kernels/2_tiled.cuh"',
        "src/kernels/1_naive.cu": "__global__ void one(int* p) { *p = 3; }",
        "src/kernels/2_tiled.cuh": "template <int N> __global__ void two(int* p) { *p += N; }",
    }
    run = init(lab, files)
    assert sources(run.manifest) == [["sgemm.cu", "src/runner.cu"]]
    assert "harness" not in run.stderr
    assert verdicts(lab) == {"sgemm/sgemm": "passed"}


@pytest.mark.slow
def test_mixed_sources_with_device_calls_between_files_link_and_run(lab):
    files = {
        "src/main.cpp": checks("sim::Solver().step(p)", '#include "sim/solver.h"'),
        "include/sim/solver.h": "namespace sim { class Solver { public: void step(int* p); }; }",
        "src/step.cu": """
            #include "sim/solver.h"
            __device__ int force(int);
            __global__ void k(int* p) { *p = force(3); }
            using namespace sim;
            void Solver::step(int* p) { k<<<1, 1>>>(p); }
        """,
        "src/physics.cu": "__device__ int force(int x) { return x + 4; }",
    }
    assert programs(init(lab, files).manifest)["src/main.cpp"]["rdc"]
    lab.ok("build")
    assert verdicts(lab) == {"project/project": "passed"}


@pytest.mark.slow
def test_files_that_define_the_same_function_are_kernels_behind_one_driver(lab):
    version = "static __global__ void k(int* p) { *p = %d; }\nvoid go(int* %s) { k<<<1, 1>>>(q); }"
    files = {
        "main.cpp": checks("go(p)", "void go(int*);"),
        "kernels/right.cu": version % (7, "q"),
        "kernels/wrong.cu": version % (8, "__restrict__ const q"),
    }
    assert init(lab, files).manifest["targets"]["project"]["kernels"] == ["kernels/*.cu"]
    results = lab.vfunc("test", "--on", "cpu").by_kernel
    assert results["right"]["status"] == "passed"
    assert results["wrong"]["status"] in ("wrong", "crashed")


def test_an_empty_folder_becomes_a_lab_that_passes_without_a_gpu(lab):
    run = init(lab, {"README.md": "", ".git/config": ""})
    assert run.document["paths"] == ["kernels/naive.cu", "kernels/tiled.cu", "reference.py", "vfunc.toml"]
    assert lab.ok("test", "--on", "cpu").statuses == {"naive": "passed", "tiled": "passed"}


@pytest.mark.slow
def test_kernels_without_a_main_build_are_never_passed_and_get_a_skeleton_that_works(lab):
    saxpy = """
        __global__ void saxpy(int n, float a, const float* __restrict__ x, float* y) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) y[i] += a * x[i];
        }
    """
    assert "`saxpy.cu` cannot be tested without a harness" in init(lab, {"saxpy.cu": saxpy}).stderr
    lab.ok("build")
    assert verdicts(lab) == {"build-only/saxpy": "skipped"}
    text = (lab.root / "vfunc.toml").read_text()
    (lab.root / "vfunc.toml").unlink()
    assert lab.ok("init").document["paths"] == ["vfunc.toml"]
    assert (lab.root / "vfunc.toml").read_text() == text

    lab.write("vfunc.toml", re.sub(r"(?m)^# ", "", text[text.index("# [harnesses") :]))
    lab.write("reference.py", "def saxpy(a, x, y):\n    return a * x + y\n")
    assert verdicts(lab) == {"saxpy/saxpy": "passed"}


@pytest.mark.parametrize("obstacle", ["manifest", "dangling link", "file in the lab's way"])
def test_nothing_is_overwritten_and_nothing_is_left_half_done(project, obstacle):
    if obstacle == "manifest":
        project.write("vfunc.toml", "# mine")
    elif obstacle == "dangling link":
        (project.root / "vfunc.toml").symlink_to("elsewhere.toml")
    else:
        (project.root / "reference.py").symlink_to("elsewhere.py")
    before = snapshot(project)
    run = project.vfunc("init")
    assert run.code == 5 and "exists" in run.document["error"]["message"]
    assert snapshot(project) == before


def test_sources_without_a_program_or_kernel_get_no_lab_among_them(project):
    project.write("tool.py", "print(1)")
    assert "found no program and no kernel" in project.vfunc("init").document["error"]["message"]
    assert os.listdir(project.root) == ["tool.py"]


def test_libraries_and_options_go_only_to_the_programs_that_need_them(project):
    files = {
        "helpers.h": "inline void unused() { cuInit(0); }",
        "plain.cu": '#include <cuda.h>\n#include "helpers.h"\n// #include <cublas_v2.h>\nint main() { puts("cuInit(0)"); }',
        "blas.cu": '#include "blas.h"\n' + MAIN,
        "blas.h": "#include <cublas_v2.h>",
        "random.cu": "#include <curand_kernel.h>\n" + MAIN,
        "driver.cu": "#include <cuda.h>\nint main() { cuInit(0); }",
        "omp.cu": "int main() {\n#pragma omp parallel\n{} }",
        "lambda.cu": "int main() { auto f = [=] __device__ (int i) {}; }",
        "nested.cu": KERNEL + "__global__ void parent(int* p) { fill<<<1, 1>>>(p); }" + MAIN,
        "launch.cpp": checks("fill<<<1, 1>>>(p)", KERNEL),
        "symbol.cu": "extern __constant__ int table[4];\n__global__ void k(int* p) { *p = table[0]; }" + MAIN,
        "tables.cu": "__constant__ int table[4] = {1, 2, 3, 4};",
    }
    found = programs(init(project, files).manifest)
    assert {
        path: {k: each[k] for k in ("libs", "flags", "rdc") if k in each} for path, each in found.items()
    } == {
        "plain.cu": {},
        "blas.cu": {"libs": ["cublas"]},
        "random.cu": {"libs": ["curand"]},
        "driver.cu": {"libs": ["cuda"]},
        "omp.cu": {"libs": ["gomp"], "flags": ["-Xcompiler=-fopenmp"]},
        "lambda.cu": {"flags": ["--extended-lambda"]},
        "nested.cu": {"rdc": True},
        "launch.cpp": {"flags": ["-x=cu"]},
        "symbol.cu": {"rdc": True},
    }


def test_an_error_helpers_overload_for_the_driver_needs_no_library_unless_the_driver_is_used(project):
    helpers = """
        #include <cuda.h>
        inline const char* why(cudaError_t e) { return cudaGetErrorName(e); }
        inline const char* why(CUresult e) { const char* s; cuGetErrorName(e, &s); return s; }
        #define CHECK(x) why(x)
        """
    files = {
        "check.h": helpers,
        "runtime.cu": '#include "check.h"\nint main() { CHECK(cudaDeviceSynchronize()); }',
        "inlined.cu": helpers + "int main() { CHECK(cudaDeviceSynchronize()); }",
        "status.cu": '#include "check.h"\nint main() { CHECK(CUDA_SUCCESS); }',
        "array.cu": '#include "check.h"\nint main() { CHECK(cuArrayDestroy(0)); }',
    }
    found = programs(init(project, files).manifest)
    assert {path for path, each in found.items() if "cuda" in each.get("libs", ())} == {
        "status.cu",
        "array.cu",
    }


def test_a_program_that_insists_on_arguments_gets_a_target_of_its_own(project):
    strict = 'int main(int argc, char** argv) { if (argc != 2) { puts("usage"); exit(1); } }'
    run = init(project, {"a.cu": MAIN, "b.cu": MAIN, "strict.cu": strict})
    assert run.manifest["targets"] == {
        "strict": {"kernels": ["strict.cu"]},
        "project": {"kernels": ["a.cu", "b.cu"]},
    }
    assert "`strict.cu` may need arguments" in run.stderr


def test_only_a_main_that_would_be_compiled_makes_a_program(project):
    files = {
        "commented.cu": "/* int main() {} */\n#if 0\nint main() {}\n#endif",
        "quoted.cu": 'const char* text = R"(\nint main() {}\n)";',
        "branches.cu": "#ifdef A\nvoid f(int) {\n#else\nvoid f() {\n#endif\nchar c = '{'; }\n" + MAIN,
        "guarded.cu": "void shared() {}\n#ifdef SELF_TEST\nint main() {}\n#endif",
        "user.cu": "void shared();\nint main() { shared(); }",
        "lender.cu": "int main() { variant(); }",
        "borrower.cu": 'void variant() {}\n#include "lender.cu"',
    }
    run = init(project, files)
    assert sources(run.manifest) == [
        ["borrower.cu"],
        ["branches.cu"],
        ["guarded.cu"],
        ["user.cu", "guarded.cu"],
    ]
    assert programs(run.manifest)["guarded.cu"]["defines"] == {"SELF_TEST": 1}
    assert "defines" not in programs(run.manifest)["user.cu"]


def test_overloads_namespaces_and_same_stem_sources_are_linked_together(project):
    files = {
        "main.cu": '#include "api.h"\n#include "vec.h"\nint main() { f(1); f(1.f); a::g(); b::g(); gone(1); }',
        "api.h": "void f(int); void f(float); namespace a { void g(); } namespace b { void g(); } void gone(int x);",
        "f_int.cu": "void f(int x) {}",
        "f_float.cu": "void f(const float x) {}",
        "g_a.cu": "namespace a { void g() {} }",
        "g_b.cu": "void b::g() {}",
        "private.cu": "static void f(int x) {}",
        "vec.h": "DECLARE_OPERATORS(Vec)",
        "vec.cpp": '#include "vec.h"\nDEFINE_OPERATORS(Vec)',
    }
    run = init(project, files)
    assert sources(run.manifest) == [["main.cu", "f_int.cu", "f_float.cu", "g_a.cu", "g_b.cu", "vec.cpp"]]
    assert "left out `private.cu`" in run.stderr and "defines `gone`" in run.stderr


def test_a_makefile_lends_only_its_plain_unconditional_options(project):
    makefile = """
        TILE ?= 32
        NVCCFLAGS := -arch=sm_35 -std=c++14 -DTILE=$(TILE) -D FAST -Iinc -I/usr/local/cuda-9/include \\
            --expt-relaxed-constexpr -DHOST=$(shell touch ran) # -DCOMMENT
        LIBS = -lm -lcublas -lpng
        ifeq ($(DEBUG),1)
        NVCCFLAGS += -DDEBUG
        endif
        a: a.cu
        \tnvcc $(NVCCFLAGS) -DBOTH -DONLY_A a.cu $(LIBS)
        b: b.cu
        \tnvcc $(NVCCFLAGS) -DBOTH b.cu $(LIBS)
    """
    run = init(
        project, {"Makefile": makefile, "inc/x.h": "", "a.cu": "#include <png.h>\n" + MAIN, "b.cu": MAIN}
    )
    a, b = programs(run.manifest)["a.cu"], programs(run.manifest)["b.cu"]
    assert a["defines"] == {"TILE": 32, "FAST": 1, "BOTH": 1}
    assert (a["std"], a["include"], a["flags"]) == ("c++17", ["inc"], ["--expt-relaxed-constexpr"])
    assert a["libs"] == ["png"] and "libs" not in b
    assert "`-DHOST`" in run.stderr and not (project.root / "ran").exists()


def test_an_include_folder_above_the_project_is_named_alike_from_any_working_folder(project):
    project.write("Common/helper.h", "")
    project.write("samples/add/Makefile", "INCLUDES := -I../../Common")
    project.write("samples/add/add.cu", "#include <helper.h>\n" + MAIN)
    project.ok("init", "-C", project.root / "samples/add", cwd="/")
    assert 'include = ["../../Common"]' in (project.root / "samples/add/vfunc.toml").read_text()


def test_cmake_options_reach_the_targets_that_they_are_for(project):
    files = {
        "CMakeLists.txt": """
            set(CMAKE_CUDA_STANDARD 17)
            add_compile_definitions(ALL=2)
            if(WIN32)
              add_definitions(-DWINDOWS)
            endif()
        """,
        "apps/CMakeLists.txt": """
            add_executable(a a.cu)
            add_executable(b b.cu)
            target_compile_definitions(a PRIVATE ONLY_A $<$<CONFIG:Debug>:DEBUG>)
            target_compile_options(b PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
            include_directories("${CMAKE_SOURCE_DIR}/inc")
        """,
        "inc/x.h": "",
        "apps/a.cu": MAIN,
        "apps/b.cu": MAIN,
    }
    a, b = programs(init(project, files).manifest).values()
    assert (a["defines"], b["defines"]) == ({"ALL": 2, "ONLY_A": 1}, {"ALL": 2})
    assert (b["std"], b["include"], b["flags"]) == ("c++17", ["inc"], ["--expt-relaxed-constexpr"])


def test_generated_hidden_and_third_party_code_is_no_program_but_lends_headers(project):
    (project.root / "loop").symlink_to(".")
    (project.root / "self").symlink_to("self")
    os.mkfifo(project.root / "pipe.cu")
    ignored = ("build", ".cache", "env/lib", "out", "third_party/lib/examples", "clone", "nested")
    files = {f"{folder}/x.cu": MAIN for folder in ignored}
    files |= dict.fromkeys(("env/pyvenv.cfg", "out/CMakeCache.txt", "clone/.git", "nested/vfunc.toml"), "")
    files |= {"third_party/lib/include/lib/lib.h": "", "port/math.h": "", "third_party/png/png.h": ""}
    files |= {
        "third_party/png/png.c": "",
        "a.cu": '#include <lib/lib.h>\n#include <math.h>\n#include "png.h"\n' + MAIN,
    }
    run = init(project, files)
    assert sources(run.manifest) == [["a.cu", "third_party/png/png.c"]]
    assert programs(run.manifest)["a.cu"]["include"] == ["third_party/lib/include", "third_party/png"]
    assert "`third_party/`" in run.stderr and "`nested/`" in run.stderr


def test_clashing_and_odd_names_still_give_a_valid_manifest(project):
    good = ["a/ex/main.cu", "b/ex/main.cu", "my lab (2)/it's.cu", "-x/-y.cu", "ü.1/[k].cu", "%/k.cu"]
    bad = ["a/ex/cost$.cu", "x,y/k.cu", os.fsdecode(b"\xff.cu")]
    run = init(project, dict.fromkeys(good + bad, MAIN))
    assert sources(run.manifest) == sorted([path] for path in good)
    assert "`a/ex/cost$.cu`" in run.stderr
    assert len(project.ok("check").document["targets"]) == len(good)


def test_python_programs_are_listed_and_never_imported(project):
    kernel = "import triton\n@triton.jit\ndef k(x): pass\ndef launch(x, y, n): k[(1,)](x)\n"
    files = {
        "has_run.py": "import cupy\ndef run(n=1): pass",
        "script.py": "import torch\nopen('ran', 'w').close()",
        "indirect.py": "import helper\nif __name__ == '__main__': helper.launch()",
        "helper.py": kernel + "print('loaded')",
        "lonely.py": kernel,
        "plot.py": "import matplotlib\nprint(1)",
        "setup.py": "import torch\nprint(1)",
        "tests/conftest.py": "import torch\nprint(1)",
        "broken.py": "import torch\ndef (",
        "extension.cu": "#include <torch/extension.h>\n" + KERNEL,
    }
    run = init(project, files)
    assert sources(run.manifest) == [["has_run.py"], ["indirect.py"], ["script.py"]]
    assert "`lonely.py` cannot be tested" in run.stderr
    assert "left out `broken.py`" in run.stderr and "left out `extension.cu`" in run.stderr
    assert '# entry = "launch"' in (project.root / "vfunc.toml").read_text()
    assert not (project.root / "ran").exists()
    project.ok("check")


def test_each_function_of_a_torch_extension_gets_a_tensor_harness(project):
    torch = "#include <torch/extension.h>\n"
    files = {
        "blur/binding.cpp": torch + "at::Tensor blur(const at::Tensor& image, int radius);\n"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("forward", &blur, "text"); }',
        "blur/kernel.cu": torch
        + KERNEL
        + "at::Tensor blur(const at::Tensor& image, int radius) { return image; }",
        "ops/ops.cpp": torch + 'TORCH_LIBRARY(ops, m) { m.def("axpy(Tensor(a!) y, float lambda) -> ()"); }',
        "ops/cuda/ops.cu": torch + KERNEL + "TORCH_LIBRARY_IMPL(ops, CUDA, m) {}",
        "bare.cu": torch + KERNEL + "void bare(torch::Tensor x, bool wide) {}",
        "inline.py": "from torch.utils.cpp_extension import load_inline\n"
        "ext = load_inline('e', 'torch::Tensor square(torch::Tensor m);', functions=['square'])",
        "reference.py": "# mine",
    }
    manifest = init(project, files).manifest
    assert sources(manifest) == [
        ["bare.cu"],
        ["blur/binding.cpp", "blur/kernel.cu"],
        ["inline.py"],
        ["ops/ops.cpp", "ops/cuda/ops.cu"],
    ]
    assert {each["entry"] for each in manifest["harnesses"].values()} == {
        "forward",
        "axpy",
        "bare",
        "ext.square",
    }
    text = (project.root / "reference1.py").read_text()
    compile(text, "reference1.py", "exec")
    for line in ("def forward(image, radius)", "def axpy(y, lambda_)", "def square(m)", "device), False]"):
        assert line in text
    assert (project.root / "reference.py").read_text() == "# mine"
    assert len(project.ok("check").document["targets"]) == 4


def test_too_many_sources_stop_it_with_the_limit_stated(project, monkeypatch):
    monkeypatch.setattr(starter.survey, "MOST_SOURCES", 2)
    for name in "abc":
        project.write(f"{name}.cu", MAIN)
    with pytest.raises(VfuncError, match="more than 2 source files, the limit"):
        starter.initialize(str(project.root))
    assert not (project.root / "vfunc.toml").exists()
