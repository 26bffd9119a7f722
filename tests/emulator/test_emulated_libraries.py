"""cuBLAS, cuRAND, CUB, libcu++ and the driver API, from NVIDIA's headers. The programs also run on a GPU."""

import re
import subprocess

import pytest
from support import ROOT, doctor

from vfunc_tasks.cache.files import Files
from vfunc_tasks.cache.store import Store
from vfunc_tasks.toolchain import emulated_link
from vfunc_tasks.toolchain.discovery import Toolchain

pytestmark = pytest.mark.slow

PROGRAMS = ROOT / "tests/emulator/programs/libraries"
RIGHT = {
    "cublas": ["gemm", "level2", "level1", "edges", "shapes", "long_sums", "light"],
    "curand": ["in_kernels", "from_the_host"],
    "driver": ["own_context", "runtimes_context", "retained", "copies", "virtual_memory"],
    "cccl": [
        "block_algorithms",
        "harmless_read",
        "device_algorithm",
        "atomics",
        "asynchronous_copies",
        "targets",
    ],
}


class Libraries:
    def __init__(self, emulator, tools):
        self.emulator, self.tools, self.folder = emulator, tools, emulator.folder

    def options(self, name):
        if name not in ("cccl", "driver") and not self.tools.library(name):
            pytest.skip(f"{name} is not installed")
        return [
            word
            for each in (f"real_headers:{name}", "real_headers", "blas")
            for word in self.tools.expand(each)
        ]

    def link(self, name):
        argv = ["g++", f"{name}.o", self.emulator.runtime, "-pthread", "-ldl", emulated_link.DROP_UNUSED_CODE]
        return subprocess.run(
            [*argv, "-o", name], cwd=self.folder, capture_output=True, text=True, check=False
        )

    def sanitize(self, name, scenario):
        if not (self.folder / name).exists():
            argv = ["--sanitize", "-std=c++17", *self.options(name), "-c", f"{name}.cu"]
            compiled = self.emulator.cc(PROGRAMS, *argv, "-o", f"{self.folder}/{name}.o")
            assert (compiled.returncode, compiled.stderr) == (0, "")
            assert self.link(name).stderr == ""
        return self.emulator.execute(self.folder / name, scenario)

    def on_gpu(self, name, scenario):
        if not re.search("H[12]00", str(doctor()["gpu"])):
            pytest.skip("the expected answers are Hopper's")
        if not (program := self.folder / f"{name}.gpu").exists():
            self.options(name)
            names = {"cccl": [], "driver": ["cuda"], "cublas": ["cublas", "cublasLt"]}.get(name, [name])
            wanted = [f"{part}:{each}" for each in names for part in ("headers", "lib")]
            libs = [word for each in wanted for word in self.tools.expand(each)]
            argv = [
                *self.tools.expand("nvcc"),
                *self.tools.expand("nvcc_link"),
                "-std=c++17",
                "-arch=sm_90",
                *libs,
            ]
            subprocess.run([*argv, PROGRAMS / f"{name}.cu", "-o", program], check=True)
        return self.emulator.execute(program, scenario)

    def outcome(self, name, text, *flags):
        """The refusal, or else what the program prints."""
        (self.folder / "a.cu").write_text(text)
        compiled = self.emulator.cc(self.folder, *flags, *self.options(name), "-c", "a.cu", "-o", "a.o")
        if compiled.returncode:
            return compiled.stderr.strip()
        linked = self.link("a")
        return emulated_link.refusal(linked.stderr) or self.emulator.execute(self.folder / "a").stdout


@pytest.fixture(scope="module")
def libraries(emulator):
    tools = Toolchain(Files(str(emulator.folder), {}), Store(str(emulator.folder / "store"), None, None))
    if not tools.cuda:
        pytest.skip("nvcc is not installed")
    return Libraries(emulator, tools)


@pytest.mark.parametrize(("name", "scenario"), [(name, each) for name in RIGHT for each in RIGHT[name]])
def test_a_right_use_is_clean(libraries, on, name, scenario):
    run = libraries.sanitize(name, scenario) if on == "cpu" else libraries.on_gpu(name, scenario)
    # The driver's scenarios make calls that must fail, and print their results.
    findings = [each for each in run.findings if (name, each["kind"]) != ("driver", "failed-call")]
    assert (run.code, findings) == (0, []), run.stderr
    recorded = PROGRAMS / f"{name}.{scenario}.txt"  # on a Hopper GPU, with CUDA 13.0
    printed = [line for line in run.stdout.splitlines() if not line.startswith(" ** On entry")]
    assert printed == (recorded.read_text().splitlines() if recorded.exists() else ["cudaSuccess"])


@pytest.mark.parametrize(
    ("name", "scenario", "kind", "label"),
    [
        ("cublas", "host_matrix", "illegal-address", "host"),
        ("cublas", "short_vector", "out-of-bounds", "short"),
        ("cublas", "short_bias", "out-of-bounds", "light"),
        ("cublas", "unwritten_sum", "uninitialized", "unwritten"),
        ("driver", "past_the_mapping", "illegal-address", "add"),
        ("cccl", "skipped_reduction", "barrier", "first"),
        ("cccl", "reused_storage", "race", "first"),
        ("cccl", "missing_wait", "race", "early"),
        ("cccl", "too_many_items", "out-of-bounds", "sum"),
        ("cccl", "result_on_the_host", "illegal-address", "sum"),
    ],
)
def test_a_mistake_is_found_at_the_users_line(libraries, name, scenario, kind, label):
    finding = libraries.sanitize(name, scenario).findings[0]
    line = libraries.emulator.line(f"libraries/{name}", label)
    assert (finding["kind"], finding["file"], finding["line"]) == (kind, f"{name}.cu", line)


@pytest.mark.parametrize(
    ("name", "scenario", "label"),
    [
        ("cublas", "in_place", "unsure"),
        ("cublas", "gradient", "epilogue"),
        ("curand", "captured", "unsure"),
        ("driver", "second_context", "second"),
        ("driver", "without_context", "handle"),
    ],
)
def test_a_call_with_an_unsure_result_is_skipped_at_the_users_line(libraries, name, scenario, label):
    message = libraries.sanitize(name, scenario).stderr
    line = libraries.emulator.line(f"libraries/{name}", label)
    assert message.startswith("needs a GPU: ") and message.endswith(f"({name}.cu:{line})\n")


@pytest.mark.parametrize("also", ["", "#include <cuda/atomic>\ncuda::std::atomic<int> flag;\n"])
def test_loading_a_module_blocks_only_its_callers_among_those_of_the_driver(libraries, also):
    text = f"#include <cuda.h>\nvoid load() {{ cuModuleLoad(0, 0); }}\n{also}"
    text += 'int main() { printf("%d", cuInit(0)); BODY }  // link with libcuda.so'
    assert libraries.outcome("driver", text, "-DBODY=") == "0"
    assert libraries.outcome("driver", text, "-DBODY=load();") == "needs a GPU: cuModuleLoad (a.cu:2)"


def test_a_name_like_the_drivers_is_the_users_own(libraries):
    text = '#include <cuda.h>\nextern "C" int cuArraySum();\nint main() { return cuInit(0) + cuArraySum(); }'
    (libraries.folder / "own.cu").write_text(text)
    argv = [*libraries.options("driver"), "-c", "own.cu", "-o", "own.o"]
    assert libraries.emulator.cc(libraries.folder, *argv).returncode == 0
    linked = libraries.link("own").stderr
    assert "cuArraySum" in linked and not emulated_link.refusal(linked)


def test_the_users_names_do_not_collide_with_those_that_emulate_the_driver(libraries):
    headers = (ROOT / "vfunc_tasks/emulator/include/vfemu/libraries/driver").glob("*.h")
    names = {name for each in headers for name in re.findall(r"driver::([a-z_]+)", each.read_text())}
    text = f"int {', '.join(sorted(names))};\n#include <cuda.h>\n"
    assert {"state", "map"} <= names
    assert libraries.outcome("driver", text + 'int main() { printf("%d", cuInit(0)); }') == "0"


def test_a_program_that_loads_the_driver_itself_is_skipped(libraries):
    text = '#include <cuda.h>\n#include <dlfcn.h>\nint main() { CUresult failed = CUresult(!dlopen("libcuda.so.1", 2)); }'
    assert libraries.outcome("driver", text) == "needs a GPU: CUresult (a.cu:3)"


def test_a_function_that_is_not_emulated_blocks_only_its_callers(libraries):
    text = """#include <cublas_v2.h>
    void solve() { cublasSgetrfBatched(0, 0, 0, 0, 0, 0, 0); }
    int main() { printf("%d", CUBLAS_VER_MAJOR > 10); CALL; }"""
    assert libraries.outcome("cublas", text, "-DCALL=") == "1"
    refusal = "needs a GPU: cublasSgetrfBatched from cuBLAS (a.cu:2)"
    assert libraries.outcome("cublas", text, "-DCALL=solve()") == refusal


HEADER = (
    "// Copyright NVIDIA\nnamespace cub { template <class T> __device__ __noinline__ void f(T) { BODY; } }\n"
)
USE = """#include <cub/made_up.cuh>
__global__ void k() { cub::f(1); }
int main() { printf("ran"); CALL; }"""


@pytest.mark.parametrize(
    ("body", "construct"),
    [
        (
            'asm volatile("wgmma.fence.sync.aligned;")',
            "inline PTX `wgmma.fence.sync.aligned`, in NVIDIA's made_up.cuh",
        ),
        ("} unknown_type g() {", "cub::f from CUB"),
    ],
    ids=["an instruction", "a header that does not compile"],
)
def test_what_a_header_lacks_is_refused_at_the_users_line(libraries, tmp_path, body, construct):
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/made_up.cuh").write_text(HEADER.replace("BODY", body))
    flags = ["--valid-cuda", f"-I{tmp_path}"]
    assert libraries.outcome("cccl", USE, *flags, "-DCALL=") == "ran"
    assert (
        libraries.outcome("cccl", USE, *flags, "-DCALL=k<<<1,1>>>()") == f"needs a GPU: {construct} (a.cu:2)"
    )


def test_a_library_that_is_not_named_is_not_read(libraries):
    text = '#include <thrust/sort.h>\nint main() { printf("thrust::sort"); }  // cub::f'
    assert libraries.outcome("cccl", text, "-MF", "a.d") == "thrust::sort"
    assert "thrust/detail" not in (libraries.folder / "a.d").read_text()


# Block 1 overwrites what block 0 has read, as thrust::unique does, whose own test would compile for long.
IN_PLACE = """// Copyright NVIDIA
namespace cub {
__attribute__((always_inline)) __device__ inline void shift(int* p, volatile int* done) {
  if (blockIdx.x == 0) *done = *p + 1;
  else if (*done) *p = 7;
}
__global__ void kernel(int* p) { shift(p, p + 1); }
}"""


@pytest.mark.parametrize(
    ("kernel", "error"), [("cub::kernel", "cudaSuccess"), ("own", "cudaErrorLaunchFailure")]
)
def test_only_a_librarys_kernel_may_compact_in_place_without_a_fence(libraries, tmp_path, kernel, error):
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/made_up.cuh").write_text(IN_PLACE)
    text = """#include <cub/made_up.cuh>
    __global__ void own(int* p) { cub::shift(p, p + 1); }
    int main() {
      int* p;
      cudaMalloc(&p, 8), cudaMemset(p, 0, 8), KERNEL<<<2, 1>>>(p);
      printf("%s", cudaGetErrorName(cudaDeviceSynchronize()));
    }"""
    assert libraries.outcome("cccl", text, "--sanitize", f"-I{tmp_path}", f"-DKERNEL={kernel}") == error


def test_installing_a_library_compiles_its_users_again(lab):
    lab.write("vfunc.toml", '[targets.t]\nkernels = ["k.cu"]\ninclude = ["deps"]\n')
    lab.write("deps/other.h", "")
    text = "#if __CUDACC_VER_BUILD__\nint main() {}\n#else\n#include <cub/made_up.cuh>\nint main() { return cub::zero; }"
    lab.write("k.cu", text + "\n#endif\n")  # nvcc, whose build number is not 0, needs no header
    for status in ("ran", "cached"):
        run = lab.vfunc("test", "--on", "cpu")
        assert "cub::zero from CUB" in run.result["message"]
        assert [step["status"] for step in run.steps("compile") if step.get("kernel") == "k"] == [status] * 2
    lab.write("deps/cub/made_up.cuh", "// Copyright NVIDIA\nnamespace cub { const int zero = 0; }\n")
    assert lab.vfunc("test", "--on", "cpu").result["status"] == "passed"
    assert lab.ok("test", "--on", "cpu").result["cached"]
