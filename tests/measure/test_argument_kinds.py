"""What a signature can stand for besides plain buffers and scalars, and what a kernel may set for itself."""

from importlib.util import find_spec

import pytest
from support import SCALE, scale_kernel

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
pytestmark = pytest.mark.slow


def project(lab, signature, reference, kernels, case="{ n = 64 }", harness="", kernel="grid = 1\nblock = 64"):
    tables = "".join(f'[kernels.{name}]\nsource = "{name}.cu"\n{kernel}\n' for name in kernels)
    lab.write(
        "vfunc.toml",
        f'{tables}[harnesses.k]\nsignature = {signature}\nreference = "ref.py:k"\n{harness}\n'
        f'[targets.t]\nharness = "k"\nkernels = {list(kernels)}\ntest = [{case}]\n',
    )
    lab.write("ref.py", reference)
    for name, text in kernels.items():
        lab.write(f"{name}.cu", text)


def test_a_buffer_may_be_taken_as_vectors(lab, on):
    body = "{ int i = threadIdx.x; if (i < 16) y[i] = {2 * x[i].x, 2 * x[i].y, 2 * x[i].z, 2 * x[i].w}; }"
    kernels = {
        "vectors": f"__global__ void k(const float4* __restrict__ x, float4* y) {body}",
        "doubles": "__global__ void k(const double* x, float* y) {}",
        "read_only": "__global__ void k(const float4* x, const float4* y) {}",
        "uneven": "struct S { char c[6]; };\n__global__ void k(const S* x, float* y) {}",
    }
    project(lab, ["x: in f32[n]", "y: out f32[n]"], "def k(x): return 2 * x", kernels)
    results = lab.vfunc("test", "--on", on).by_kernel
    assert results.pop("vectors")["status"] == "passed"
    for name, number in {"doubles": 1, "read_only": 2, "uneven": 1}.items():
        assert results[name]["message"].startswith(f"parameter {number} of `k` must be")


@pytest.mark.parametrize("harness", ["", pytest.param('reference_on = "gpu"', marks=needs_torch)])
def test_complex_buffers(lab, on, harness):
    start = "#include <cuComplex.h>\n__global__ void k(const cuFloatComplex* x, cuFloatComplex* y, float2 by)"
    square = "int i = threadIdx.x; y[i] = cuCmulf(cuCmulf(x[i], x[i]), by);"
    kernels = {"right": f"{start} {{ {square} }}", "wrong": f"{start} {{ {square} y[i].y += i == 5; }}"}
    signature = ["x: in c64[n]", "y: out c64[n]", "by: c64"]
    reference = "def k(x, by):\n    assert x.imag.std() > 0.5\n    return x * x * by"
    project(lab, signature, reference, kernels, "{ n = 64, by = 0.5 }", harness)
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"right": "passed", "wrong": "wrong"}
    assert "y[5].imag: got" in run.by_kernel["wrong"]["message"]


def test_structs_are_passed_by_value(lab, on):
    view = "struct View { float* data; char step; double scale; };\n"
    body = "{ y.data[threadIdx.x] = y.scale * y.step + by.x + 10 * by.w; }"
    kernels = {
        "right": f"{view}__global__ void k(View y, int4 by) {body}",
        "narrower": f"{view}__global__ void k(View y, short4 by) {body}",
        "one_struct": f"{view}__global__ void k(View y) {{}}",
    }
    signature = ["v: { y: out f32[n], step: i8, scale: f64 }", "by: {a: i32, b: i32, c: i32, d: i32}"]
    reference = "def k(n, step, scale, a, d): return [scale * step + a + 10 * d] * n"
    project(
        lab, signature, reference, kernels, "{ n = 64, step = 3, scale = 0.5, a = 1, b = 2, c = 3, d = 4 }"
    )
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"right": "passed", "narrower": "build_failed", "one_struct": "build_failed"}
    assert "parameter 2 of `k` must be `struct {int, int, int, int}`" in run.by_kernel["narrower"]["message"]
    assert "declares a struct by its fields" in run.by_kernel["one_struct"]["message"]


def test_a_kernel_s_own_tolerance_is_for_it_alone(lab, on):
    rough = scale_kernel("if (i < n) y[i] = 2.002f * x[i];")
    own = '[kernels.a_loose]\nsource = "rough.cu"\nrtol = { y = 1e-2 }\n'
    lab.write("vfunc.toml", own + SCALE.replace('"kernels/*.cu"', '"a_loose", "kernels/*.cu"'))
    lab.write("reference.py", "def scale(x): return 2 * x")
    lab.write("rough.cu", rough)
    lab.write("kernels/same_bits.cu", rough)
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"a_loose": "passed", "same_bits": "wrong"}
    assert "its own tolerance of `y` (rtol 0.01" in run.by_kernel["a_loose"]["notes"][0]
    lab.edit("vfunc.toml", "1e-2", "1e-5")
    assert lab.vfunc("test", "--on", on, "-k", "a_loose").result["status"] == "wrong"
    lab.edit("vfunc.toml", "{ y =", "{ x =")
    assert "`x` is not an output" in lab.text("check").stderr


CLUSTER_RANK = """
#include <cooperative_groups.h>
__global__ void k(int* y) { y[blockIdx.x] = cooperative_groups::this_cluster().block_rank(); }
"""


def test_clusters(lab, on):
    kernel = 'grid = "n"\nblock = 1\ncluster = "size"\narchs = "sm_90"\n'
    kernels = {"module": CLUSTER_RANK, "linked": CLUSTER_RANK + "void once(int*) {}"}
    reference = "def k(n, size): return [i % size for i in range(n)]"
    project(lab, ["y: out i32[n]"], reference, kernels, "{ n = 32, size = [4, 16] }", kernel=kernel)
    lab.edit("vfunc.toml", '"linked.cu"', '"linked.cu"\nsetup = "once"')
    results = lab.vfunc("test", "--on", on).results
    expected = ("skipped", "needs a GPU: thread block clusters") if on == "cpu" else ("passed", None)
    assert [(each["status"], each.get("message")) for each in results] == [expected] * 4
    assert "grid [30, 1, 1] is not a multiple of the cluster" in lab.text("test", "--param", "n=30").stderr


RETURNING = {
    "ignores_y": ("def scale(x, y, n): return 2 * x", ""),
    "names_x": ("def scale(x, BLOCK=64): return x * 2", ""),
    "names_n": ("def scale(n, x): return {'y': 2 * x[:n]}", ""),
    "other_name": ("scale = lambda values: (values + values,)", ""),
    "writes_y": ("def scale(x, y, n):\n    y.copy_(2 * x)\n    return x + 1", ""),
    "writes_y_wrongly": ("def scale(x, y, n):\n    y.copy_(x)\n    return 2 * x", "elements of `y` differ"),
    "empty": ("def scale(x): return x.new_empty(x.shape)", "`y`"),
    "shape": ("def scale(x): return 2 * x[1:]", "returned shape [999] for `y`"),
    "wider": ("def scale(x): return 2 * x.double()", "returned torch.float64 for `y`"),
    "view": ("def scale(x): return (2 * x).repeat_interleave(2)[::2]", "a view with strides [2]"),
    "nothing": ("def scale(x): pass", "neither takes the output `y` nor returns"),
}


@needs_torch
def test_a_python_kernel_may_return_its_outputs(lab, on):
    lab.write("vfunc.toml", SCALE.replace("*.cu", "*.py"))
    lab.write("reference.py", "def scale(x): return 2 * x")
    for name, (text, _) in RETURNING.items():
        lab.write(f"kernels/{name}.py", text)
    results = lab.vfunc("test" if on == "cpu" else "bench", "--on", on).by_kernel
    for name, (_, complaint) in RETURNING.items():
        assert results[name]["status"] == ("wrong" if complaint else "passed"), results[name]
        assert complaint in results[name].get("message", "")


@needs_torch
@pytest.mark.gpu
def test_a_signature_s_reference_may_be_the_baseline(lab):
    lab.write("vfunc.toml", SCALE + 'baseline = "reference"\n')
    lab.write("reference.py", "def scale(n, x): return 2 * x[:n]")
    lab.write("kernels/k.cu", scale_kernel("if (i < n) y[i] = 2 * x[i];"))
    assert lab.ok("test").statuses == {"k": "passed"}
    results = lab.ok("bench").by_kernel
    assert results["reference"]["median_us"] > 0 and results["k"]["vs_baseline"]["speed"] > 0.2
