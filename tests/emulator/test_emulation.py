"""What the command adds to the emulator: honesty, nvcc's verdict, sanitize, and Triton."""

import os
import shutil
import sys

import pytest
from support import PROGRAM, REFERENCE, SCALE, has_gpu, scale_kernel

SHARED = "__shared__ float s[256]; s[threadIdx.x] = i < n ? x[i] : 0; "
TRITON = """
import torch
import triton
import triton.language as tl
DEVICE = triton.runtime.driver.active.get_active_torch_device()
from factor import FACTOR


@triton.autotune(configs=[triton.Config({}, num_warps=2), triton.Config({}, num_warps=4)], key=[])
@triton.jit
def k(x, y, n, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, FACTOR * tl.load(x + i, mask=i < n), mask=i < n)


def scale(x, y, n, BLOCK=64):
    assert x.is_cuda and torch.empty(1, device="cuda").device == x.device
    k[(triton.cdiv(n, BLOCK),)](x, y, n, FACTOR, BLOCK)
"""


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", SCALE)
    lab.write("reference.py", REFERENCE)
    return lab


def test_an_emulated_result_says_so(scale):
    scale.write("kernels/k.cu", scale_kernel())
    result = scale.ok("test", "--on", "cpu").result
    assert (result["device"], result["emulated"]) == ("cpu", True)
    assert "Passed t/k n=1000 (emulated" in scale.text("test", "--on", "cpu").stdout


@pytest.mark.gpu
def test_an_emulated_pass_is_not_reused_for_a_gpu(scale):
    scale.write(
        "kernels/k.cu",
        "#ifndef VFUNC_EMULATED\n#define F 3\n#else\n#define F 2\n#endif"
        + scale_kernel().replace("2 *", "F *"),
    )
    scale.ok("test", "--on", "cpu")
    assert scale.vfunc("test").result["status"] == "wrong"


def test_bench_without_a_gpu_builds_checks_and_times_nothing(scale):
    scale.write("kernels/k.cu", scale_kernel())
    run = scale.vfunc("bench", CUDA_VISIBLE_DEVICES="")
    assert (run.code, run.result["status"], run.result["spill_bytes"]) == (5, "passed", 0)
    assert run.result["registers"] > 0 and "median_us" not in run.result
    assert "Using the CPU, emulated" in run.stderr and "an NVIDIA GPU" in run.document["error"]["help"]
    assert scale.vfunc("test", "--on", "local", CUDA_VISIBLE_DEVICES="").code == 5


@pytest.mark.slow
def test_what_needs_a_gpu_is_skipped_and_what_nvcc_rejects_fails(scale):
    scale.write("kernels/ptx.cu", scale_kernel('asm volatile("prmt.b32.f4e %0, %0, %0, %0;" : "+r"(i));'))
    scale.write(
        "kernels/host_call.cu",
        scale_kernel("if (i < n) y[i] = twice(x[i]);", top="float twice(float x) { return 2 * x; }"),
    )
    scale.write("kernels/typo.cu", scale_kernel("y[i] = oops;"))
    run = scale.vfunc("test", "--on", "cpu")
    assert run.statuses == {
        "host_call": "build_failed",
        "ptx": "skipped",
        "typo": "build_failed",
    }
    assert run.by_kernel["ptx"]["message"] == "needs a GPU: inline PTX `prmt.b32.f4e` (kernels/ptx.cu:4)"
    assert run.by_kernel["typo"]["message"].startswith("kernels/typo.cu(4)")
    assert run.stderr.count("oops") == 3 and "not declared" not in run.stderr


@pytest.mark.slow
def test_emulation_needs_no_toolkit(scale, tmp_path):
    """nvcc is hidden from a private view of the file system."""
    scale.write("kernels/k.cu", scale_kernel())
    scale.write("kernels/typo.cu", scale_kernel("y[i] = oops;"))
    (tmp_path / "bin").mkdir()
    for tool in ("g++", "as", "ld", "addr2line", "sh", "mount", "unshare"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    scale.env = {"PATH": str(tmp_path / "bin"), "VFUNC_CACHE_DIR": str(tmp_path / "own")}
    hidden = [f"{folder}/nvidia" for folder in sys.path] + ["/usr/local/cuda", "/opt/cuda"]
    hidden += [f"/usr/local/{name}" for name in os.listdir("/usr/local") if name.startswith("cuda-")]
    mounts = [f"mount -t tmpfs none {folder}" for folder in hidden if os.path.isdir(folder)]
    done = scale.after_mounting("; ".join(["true", *mounts]), "test", "--on", "cpu")
    assert "Passed t/k " in done.stdout and "sm_" not in done.stderr
    assert "Not built t/typo: kernels/typo.cu:4:" in done.stdout


def test_bugs_that_a_gpu_hides(scale):
    scale.write(
        "kernels/no_barrier.cu", scale_kernel(SHARED + "if (i < n) y[i ^ 1] = 2 * s[threadIdx.x ^ 1];")
    )
    scale.write(
        "kernels/half_barrier.cu", scale_kernel("if (i % 2) __syncthreads(); if (i < n) y[i] = 2 * x[i];")
    )
    scale.write("kernels/reads_past.cu", scale_kernel("volatile float v = x[i]; if (i < n) y[i] = 2 * v;"))
    scale.write(
        "kernels/reads_past_shared.cu",
        scale_kernel(SHARED + "volatile float v = s[threadIdx.x + 1]; if (i < n) y[i] = 2 * x[i];"),
    )
    scale.write("kernels/right.cu", scale_kernel())
    tested = scale.vfunc("test", "--on", "cpu")
    assert list(tested.statuses.values()) == ["crashed", "wrong", "passed", "passed", "passed"]
    assert "never written" not in tested.by_kernel["no_barrier"]["message"]
    run = scale.vfunc("sanitize", "--on", "cpu")
    assert run.by_kernel["no_barrier"]["findings"][0]["tool"] == "racecheck"
    assert (run.code, list(run.statuses.values())) == (
        2,
        ["crashed", "crashed", "crashed", "crashed", "passed"],
    )
    assert run.by_kernel["half_barrier"]["findings"][0]["kind"] == "barrier"
    found = run.by_kernel["reads_past"]["findings"][0]
    assert (found["kind"], found["file"], found["line"]) == ("out-of-bounds", "kernels/reads_past.cu", 4)
    assert found["block"] == [3, 0, 0] and found["thread"][0] >= 1000 - 768
    assert "shared" in run.by_kernel["reads_past_shared"]["message"]


@pytest.mark.slow
def test_a_launcher_that_loops_over_device_memory_is_told_so(scale):
    scale.write(
        "kernels/k.cu", "void scale(const float* x, float* y, int n) {\n  while (n--) y[n] = 2 * x[n];\n}"
    )
    result = scale.vfunc("test", "--on", "cpu").result
    assert result["status"] == "crashed"
    assert result["message"].startswith("kernels/k.cu:2: host code touched device memory")


@pytest.mark.slow
def test_sanitize_a_whole_program(lab):
    lab.write("vfunc.toml", PROGRAM)
    lab.write(
        "k.cu",
        "__global__ void k(int* p) { p[threadIdx.x] = 1; }\nint main() { int* p; cudaMalloc(&p, 12); k<<<1, 4>>>(p); }",
    )
    lab.ok("test", "--on", "cpu")
    result = lab.vfunc("sanitize", "--on", "cpu").result
    assert result["message"].startswith("k.cu:1: ") and "thread (3, 0, 0)" in result["message"]


@pytest.mark.slow
def test_triton_kernels(scale, on):
    pytest.importorskip("triton")
    settings = '[kernels.swept]\nsource = "kernels/right.py"\nparams = { BLOCK = [32, 128] }'
    scale.write("vfunc.toml", SCALE.replace('"kernels/*.cu"', '"swept", "kernels/[ubs]*.py"') + settings)
    scale.write("factor.py", "FACTOR = 2")
    scale.write("kernels/right.py", TRITON)
    scale.write("kernels/unmasked.py", TRITON.replace("n), mask=i < n)", "n))"))
    scale.write("kernels/broken.py", "def scale(x, y, n):\n    return 1 / 0")
    scale.write("kernels/syntax.py", "def scale(:")
    run = scale.vfunc("bench" if on == "local" else "test", "--on", on)
    assert list(run.statuses.values()) == ["passed", "passed", "crashed", "build_failed", "wrong"]
    assert "ZeroDivisionError at kernels/broken.py:2" in run.by_kernel["broken"]["message"]
    assert run.by_kernel["unmasked"]["message"] == "wrote past the end of `y`"
    assert ("median_us" in run.results[0]) == (on == "local")
    assert scale.ok(run.document["command"], "--on", on, "-k", "swept").results[0]["cached"]
    if on == "local":
        scale.write("factor.py", "FACTOR = 2.0")
        assert scale.ok("bench", "-k", "swept[BLOCK=32]").result["vs_previous"]["verdict"] == "same"
    scale.write("factor.py", "FACTOR = 3")
    assert set(scale.vfunc(run.document["command"], "--on", on, "-k", "swept").statuses.values()) == {"wrong"}


@pytest.mark.slow
def test_bf16_arithmetic_in_tritons_interpreter(scale):
    pytest.importorskip("triton")
    scale.write("vfunc.toml", SCALE.replace("f32", "bf16").replace("*.cu", "*.py"))
    scale.write("factor.py", "FACTOR = 2")
    doubled = "tl.load(x + i, mask=i < n) + tl.load(x + i, mask=i < n)"
    scale.write("kernels/k.py", TRITON.replace("FACTOR * tl.load(x + i, mask=i < n)", doubled))
    scale.ok("test", "--on", "cpu")


def test_the_choice_of_device_is_always_said(scale):
    scale.write("kernels/k.cu", scale_kernel())
    assert ("Using the CPU, emulated" in scale.ok("test").stderr) != has_gpu()
