"""A gallery of wrong kernels and of right ones, with the same verdicts under emulation and on a GPU."""

import subprocess

import pytest
from support import REFERENCE, SCALE, Workspace, doctor, processes_with, scale_kernel

# Long enough to outlast the timeout, but it does end.
SPIN = """
#ifndef VFUNC_EMULATED
  for (long long start = clock64(); clock64() - start < 9000000000ll;) {}
#else
  for (volatile long long turn = 0; turn < 900000000000ll; turn = turn + 1) {}
#endif
"""
ONCE = "static bool done; if (!done) k<<<4, 256>>>(x, y, n); done = true;"
GALLERY = {
    "a_endless": (scale_kernel(SPIN, "k<<<1, 1>>>(x, y, n);"), "timeout", "did not finish in 3 s"),
    "b_illegal": (scale_kernel("y[i + (1ll << 40)] = 1;"), "crashed", ""),
    "c_right": (scale_kernel(), "passed", ""),
    "extern_c": (scale_kernel().replace("void scale", 'extern "C" void scale'), "passed", ""),
    "plain_pointer": (
        scale_kernel().replace("scale(const float* x", "scale(float* __restrict__ x"),
        "passed",
        "",
    ),
    "short_macros": (
        scale_kernel() + "".join(f"\n#define {name} 1" for name in [*"TFAIPag", "state", "call"]),
        "passed",
        "",
    ),
    "nothing": (scale_kernel(""), "wrong", "`y` was never written"),
    "skips_last": (scale_kernel("if (i < n - 1) y[i] = 2 * x[i];"), "wrong", "y[999]: got nothing, expected"),
    "one_nan": (scale_kernel('if (i < n) y[i] = i == 7 ? nanf("") : 2 * x[i];'), "wrong", "y[7]: got nan"),
    "one_off": (
        scale_kernel("if (i < n) y[i] = 2 * x[i] + (i == 5);"),
        "wrong",
        "1 of 1,000 elements of `y` differ",
    ),
    "accumulates": (scale_kernel("if (i < n) y[i] += 2 * x[i];"), "wrong", "`y`"),
    "overwrites_input": (
        scale_kernel("if (i < n) y[i] = const_cast<float*>(x)[i] *= 2;"),
        "wrong",
        "changed its input `x`",
    ),
    "past_the_end": (scale_kernel("y[i] = 2 * x[i];"), "wrong", "wrote past the end of `y`"),
    "before_the_start": (
        scale_kernel("if (i < n) y[i] = 2 * x[i]; y[-1] = 0;"),
        "wrong",
        "before the start of `y`",
    ),
    "only_once": (scale_kernel(launch=ONCE), "wrong", "right at first, but not"),
    "big_block": (
        scale_kernel(launch="k<<<1, 2048>>>(x, y, n);"),
        "crashed",
        "a launch failed: cudaErrorInvalid",
    ),
    "swallowed_error": (
        scale_kernel(launch="k<<<1, 2048>>>(x, y, n); cudaGetLastError(); k<<<4, 256>>>(x, y, n);"),
        "crashed",
        "a launch failed",
    ),
    "called_plainly": (
        scale_kernel(launch="auto* volatile f = k; f(x, y, n); k<<<4, 256>>>(x, y, n);"),
        "crashed",
        "a launch failed: cudaErrorMissingConfiguration",
    ),
    "throws": (
        scale_kernel(launch='throw std::runtime_error("no");', top="#include <stdexcept>"),
        "crashed",
        ": no",
    ),
    "exits": (
        scale_kernel(launch='puts("PASSED"); exit(0);', top="#include <cstdio>"),
        "crashed",
        "exited with 0",
    ),
    "segfaults": (scale_kernel(launch="*(volatile int*)8 = 1;"), "crashed", "signal 11"),
    "returns_error": (
        scale_kernel(launch="return cudaErrorNotSupported;").replace("void scale", "cudaError_t scale"),
        "crashed",
        "cudaErrorNotSupported",
    ),
}


@pytest.fixture(scope="module")
def gallery(tmp_path_factory, shared_cache, on):
    lab = Workspace(tmp_path_factory.mktemp("gallery"), shared_cache)
    lab.write("vfunc.toml", SCALE + "timeout = 3")
    lab.write("reference.py", REFERENCE)
    for name, (source, _, _) in GALLERY.items():
        lab.write(f"kernels/{name}.cu", source)
    return lab, lab.vfunc("test", "--on", on)


@pytest.mark.slow
@pytest.mark.xdist_group("gallery")
@pytest.mark.parametrize("name", GALLERY)
def test_each_kernel_gets_its_own_verdict(gallery, name):
    result, (_, status, said) = gallery[1].by_kernel[name], GALLERY[name]
    assert result["status"] == status, result
    assert said in result.get("message", "")


@pytest.mark.xdist_group("gallery")
@pytest.mark.slow
def test_the_lowest_exit_code_wins_and_no_process_is_left(gallery):
    lab, run = gallery
    assert run.code == 2
    assert processes_with(str(lab.root)) == []


def declare(lab, harness, source, reference, target="test = [{ n = 100 }]", kernel=""):
    manifest = f'[harnesses.f]\n{harness}\n[kernels.k]\nsource = "k.cu"\n{kernel}\n'
    lab.write("vfunc.toml", f'{manifest}[targets.t]\nharness = "f"\nkernels = "k"\n{target}')
    lab.write("k.cu", source)
    lab.write("r.py", f"import numpy as np\n{reference}".encode())


@pytest.mark.slow
def test_every_type_as_a_buffer_and_a_scalar(lab, on):
    types = ["bool", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "f16", "bf16", "f32", "f64"]
    types += ["fp8", "f8e5m2"] if on == "local" else []
    cpp = (
        "bool,int8_t,uint8_t,int16_t,uint16_t,int32_t,uint32_t,int64_t,uint64_t,half,nv_bfloat16,float,double"
    )
    cpp = [*cpp.split(","), "__nv_fp8_e4m3", "__nv_fp8_e5m2"]
    declare(
        lab,
        'signature = ["x: in T[n]", "y: out T[n]", "last: T", "n: i32"]\nreference = "r.py:f"\nrtol = 0',
        "#include <cstdint>\n#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
        + ("#include <cuda_fp8.h>\n" if on == "local" else "")
        + "template <class T> __global__ void f(const T* x, T* y, T last, int n) {"
        "  int i = threadIdx.x; y[i] = i == n - 1 ? last : x[n - 1 - i]; }",
        "def f(x, last):\n  assert len(set(x.tolist())) > 1\n  y = x[::-1].copy()\n  y[-1] = last\n  return y",
        "test = ["
        + ", ".join(
            f'{{ T = "{t}", C = "{c}", n = 100, last = 1 }}' for t, c in zip(types, cpp, strict=False)
        )
        + "]",
        'entry = "f<{{ C }}>"\ngrid = 1\nblock = "n"',
    )
    assert [result["status"] for result in lab.ok("test", "--on", on).results] == ["passed"] * len(types)


@pytest.mark.slow
def test_roles_strides_streams_and_setup(lab, on):
    declare(
        lab,
        """signature = ["a: in f32[m, n] strides(1, m + 3)", "b: inout f32[m, n]", "count: zeroed i32[]",
          "work: scratch f32[1]", "alpha: f32", "m: i32", "n: i64", "s: stream"]
        reference = "r.py:f"
        inputs.a = "uniform(1, 2)"
        """,
        """
        #define PARAMETERS const float* a, float* b, int* count, float* work, float alpha, int m, long n, cudaStream_t s
        struct Plan { int pitch; };
        Plan prepare(PARAMETERS) { cudaMemcpy(work, &alpha, 4, cudaMemcpyHostToDevice); return {m + 3}; }
        __global__ void k(const float* a, float* b, int* count, const float* alpha, int pitch) {
          b[blockIdx.x * blockDim.x + threadIdx.x] += *alpha * a[blockIdx.x + threadIdx.x * pitch];
          atomicAdd(count, 1);
        }
        void f(const Plan& plan, PARAMETERS) { k<<<m, n, 0, s>>>(a, b, count, work, plan.pitch); }
        """,
        "def f(a, b, alpha, m, n):\n  assert 1 <= a.min() and a.max() <= 2\n  b += alpha * a\n  return b, m * n",
        "test = [{ m = 5, n = 7, alpha = 0.3 }]",
        'setup = "prepare"',
    )
    assert lab.ok("bench" if on == "local" else "test", "--on", on).result["status"] == "passed"


def test_a_generator_derives_sizes_and_check_accepts_any_order(lab, on):
    declare(
        lab,
        'signature = ["x: in i32[count]", "y: out i32[count]", "count: i32"]\ninputs = "r.py:make"\ncheck = "r.py:check"',
        "__global__ void f(const int* x, int* y, int count) { y[threadIdx.x] = x[count - 1 - threadIdx.x] + BIAS; }",
        "def make(rng, n):\n  x = np.flatnonzero(rng.random(n) < 0.5)\n  return {'x': x, 'count': len(x)}\n"
        "def check(x, y):\n  assert sorted(x) == sorted(y), 'other values'",
        kernel='grid = 1\nblock = "count"\ndefines = { BIAS = [0, 1] }',
    )
    run = lab.vfunc("test", "--on", on)
    assert (run.code, run.statuses) == (3, {"k[BIAS=0]": "passed", "k[BIAS=1]": "wrong"})
    assert "other values" in run.by_kernel["k[BIAS=1]"]["message"]


@pytest.mark.slow
def test_an_unwritten_integer_cannot_hide_behind_the_poison(lab, on):
    declare(
        lab,
        'signature = ["y: out i8[n]"]\nreference = "r.py:f"',
        "__global__ void f(char* y) { if (threadIdx.x) y[threadIdx.x] = -1; }",
        "def f(n):\n  return np.full(n, -1)",
        kernel='grid = 1\nblock = "n"',
    )
    assert "y[0]: got nothing" in lab.vfunc("test", "--on", on).result["message"]


@pytest.mark.parametrize("tolerance", ["", "atol = 1e-3"])
def test_zeros_do_not_pass_for_tiny_outputs(lab, on, tolerance):
    declare(
        lab,
        f'signature = ["x: in f32[n]", "y: out f32[n]"]\nreference = "r.py:f"\n{tolerance}',
        "__global__ void f(const float* x, float* y) { y[threadIdx.x] = x[threadIdx.x] * 1e-6f * KEEP; }",
        "def f(x):\n  return x * 1e-6",
        kernel='grid = 1\nblock = "n"\ndefines = { KEEP = [0, 1] }',
    )
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"k[KEEP=0]": "wrong", "k[KEEP=1]": "passed"}
    assert ("would let all zeros pass" in run.stderr) == bool(tolerance)


@pytest.mark.slow
def test_a_long_bf16_product_may_reorder_its_sum_but_not_drop_a_tile(lab, on):
    declare(
        lab,
        'signature = ["a: in bf16[n, k]", "b: in bf16[k, n]", "c: out bf16[n, n]", "n: i32", "k: i32"]\nreference = "r.py:f"',
        """
        #include <cuda_bf16.h>
        __global__ void f(const nv_bfloat16* a, const nv_bfloat16* b, nv_bfloat16* c, int n, int k) {
          float sum = 0;
          for (int i = k - 1; i >= DROP; --i) sum += float(a[blockIdx.x * k + i]) * float(b[i * n + threadIdx.x]);
          c[blockIdx.x * n + threadIdx.x] = sum;
        }
        """,
        "def f(a, b):\n  return a.astype(np.float64) @ b.astype(np.float64)",
        "test = { n = 16, k = 4096 }",
        'grid = "n"\nblock = "n"\ndefines = { DROP = [0, 16] }',
    )
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"k[DROP=0]": "passed", "k[DROP=16]": "wrong"}
    assert run.by_kernel["k[DROP=16]"]["message"].count(": got ") == 5


@pytest.mark.slow
def test_a_sum_that_cancels_by_chance_is_judged_by_its_usual_size(lab, on):
    declare(
        lab,
        'signature = ["x: in f32[n]", "y: zeroed f32[]", "n: i32"]\nreference = "r.py:f"',
        """
        __global__ void f(const float* x, float* y, int n) {
          for (int i = DROP; i < n; ++i) *y += x[i];
        }
        """,
        "def f(x):\n  return x.astype(np.float64).sum()",
        "test = { n = 2000000 }",
        "grid = 1\nblock = 1\ndefines = { DROP = [0, 256] }",
    )
    assert lab.vfunc("test", "--on", on).statuses == {"k[DROP=0]": "passed", "k[DROP=256]": "wrong"}


@pytest.mark.slow
def test_a_mask_does_not_widen_the_tolerance_of_the_rest(lab):
    declare(
        lab,
        'signature = ["x: in f32[n]", "y: out f32[n]"]\nreference = "r.py:f"',
        "__global__ void f(const float* x, float* y) { int i = threadIdx.x; y[i] = i < 40 ? BY * x[i] : -1e9f; }",
        "def f(x):\n  return np.where(np.arange(len(x)) < 40, x, -1e9)",
        kernel='grid = 1\nblock = "n"\ndefines = { BY = [1, 2] }',
    )
    assert lab.vfunc("test", "--on", "cpu").statuses == {"k[BY=1]": "passed", "k[BY=2]": "wrong"}


@pytest.mark.slow
def test_a_check_that_chokes_on_one_output_costs_only_that_result(lab):
    declare(
        lab,
        'signature = ["y: out i32[]"]\ncheck = "r.py:f"',
        "__global__ void f(int* y) { *y = V; }",
        "def f(y):\n  return [True][y]",
        kernel="grid = 1\nblock = 1\ndefines = { V = [5, 0] }",
    )
    assert lab.vfunc("test", "--on", "cpu").statuses == {"k[V=5]": "error", "k[V=0]": "passed"}


@pytest.mark.slow
def test_a_kernel_as_the_reference(lab, on):
    manifest = SCALE.replace("reference.py:scale", "kernel:truth") + '[kernels.truth]\nsource = "truth.cu"'
    lab.write("vfunc.toml", manifest)
    lab.write("truth.cu", scale_kernel())
    for factor in "23":
        lab.write(f"kernels/by{factor}.cu", scale_kernel().replace("2 * x", f"{factor} * x"))
    assert lab.vfunc("test", "--on", on).statuses == {"by2": "passed", "by3": "wrong"}
    lab.edit("truth.cu", "2 * x", "3 * x")
    assert lab.vfunc("test", "--on", on).statuses == {"by2": "wrong", "by3": "passed"}
    lab.edit("truth.cu", "i < n", "i < 5")
    assert lab.vfunc("test", "--on", on).statuses == {"by2": "error", "by3": "error"}


@pytest.mark.slow
def test_requires_and_oversized_variants_are_skipped(lab, on):
    declare(
        lab,
        'signature = ["y: out i32[]"]\nreference = "r.py:f"',
        "__global__ void f(int* y) { *y = 1; }",
        "def f():\n  return 1",
        kernel='grid = 1\nblock = "B"\nparams = { B = [10, 30, 2000] }\nrequires = "n % B == 0 or B > n"',
    )
    run = lab.ok("test", "--on", on)
    assert list(run.statuses.values()) == ["passed", "skipped", "skipped"]
    assert run.by_kernel["k[B=30]"]["message"].startswith("requires n % B")
    assert "exceeds the GPU's resources" in run.by_kernel["k[B=2000]"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("def scale(x):\n  return 1 / 0", "raised ZeroDivisionError at reference.py:2"),
        ("def scale(x):\n  return x[1:]", "returned shape [999] for `y`"),
        ("def scale(x):\n  pass", "returned 0 values"),
        ("def scale(z):\n  return z", "takes `z`, which is none of"),
        ("def other(x):\n  return x", "defines no function `scale`"),
        ("import os\nos._exit(3)", "the reference's process exited with 3"),
    ],
)
def test_a_broken_reference_is_not_the_kernels_fault(lab, reference, said):
    lab.write("vfunc.toml", SCALE)
    lab.write("kernels/k.cu", scale_kernel())
    lab.write("reference.py", reference.encode())
    run = lab.vfunc("test", "--on", "cpu")
    assert (run.code, run.result["status"]) == (5, "error")
    assert said in run.result["message"]


@pytest.mark.slow
def test_a_pass_is_reused_until_something_that_the_reference_read_changes(lab, on):
    lab.write("vfunc.toml", SCALE)
    lab.write("kernels/k.cu", scale_kernel())
    lab.write(
        "reference.py",
        "import helper\ndef scale(x):\n  return helper.FACTOR * int(open('more.txt').read()) * x",
    )
    lab.write("helper.py", "FACTOR = 2")
    lab.write("more.txt", "1")
    assert lab.ok("test", "--on", on).ran("test") == ["k"]
    assert lab.ok("test", "--on", on).result["cached"]
    assert lab.ok("test", "--on", on, "--seed", "7").steps("test")[0]["reason"] == "the seed changed"
    for name, old, new in (("helper.py", "2", "3"), ("more.txt", "1", "2")):
        lab.edit(name, old, new)
        run = lab.vfunc("test", "--on", on, "--seed", "7")
        assert (run.result["status"], run.steps("test")[0]["reason"]) == ("wrong", f"{name} changed")
        lab.edit(name, new, old)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_a_kernel_that_comes_compiled(lab, kind):
    settings = f'[kernels.k]\nsource = "k.{kind}"\nentry = "k"\ngrid = 4\nblock = 256'
    lab.write("vfunc.toml", SCALE.replace("kernels/*.cu", "k") + settings)
    lab.write("reference.py", REFERENCE)

    def test(source):
        lab.write("k.cu", source)
        subprocess.run([doctor()["nvcc"], f"-{kind}", "-arch=native", "k.cu"], cwd=lab.root, check=True)
        return lab.vfunc("test").result

    assert test(scale_kernel())["status"] == "passed"
    assert "have [8, 8, 8] bytes" in test(scale_kernel().replace("int n", "long n"))["message"]
    assert "none of the file's kernels: j" in test("__global__ void j() {}")["message"]


@pytest.mark.gpu
def test_portable_ptx_and_a_kernel_for_another_gpu(example):
    gemm = example("gemm")
    assert set(gemm.ok("test", "--arch", "compute_80", "--case", "ragged").statuses.values()) == {"passed"}
    run = gemm.vfunc("test", "-k", "naive", "-k", "tiled", "--arch", "sm_75")
    assert (run.code, set(run.statuses.values())) == (5, {"skipped"})


@pytest.mark.slow
def test_a_reference_in_torch(lab, on):
    pytest.importorskip("torch")
    lab.write("vfunc.toml", SCALE.replace("[targets", 'arrays = "torch"\n[targets'))
    lab.write("kernels/k.cu", scale_kernel())
    lab.write("reference.py", "def scale(x):\n  return x.mul(2)")
    assert lab.ok("test", "--on", on).result["status"] == "passed"
