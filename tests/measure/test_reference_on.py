"""A harness with `reference_on = "gpu"` keeps every check, on a GPU and on the CPU."""

from importlib.util import find_spec

import pytest
from support import SCALE, scale_kernel

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
ON_GPU = SCALE.replace("[targets", 'reference_on = "gpu"\n[targets')
REFERENCE = """
import torch
def scale(x, device):
    assert isinstance(x, torch.Tensor) and x.device.type == device and x.is_cuda
    return x.mul_(2).cuda()
"""
KERNELS = {
    "right": "if (i < n) y[i] = 2 * x[i];",
    "same": "if (i < n) y[i] = x[i] + x[i];",
    "one_wrong": "if (i < n) y[i] = 2 * x[i] + (i == 777);",
    "short": "if (i < n - 1) y[i] = 2 * x[i];",
    "scribbles": "if (i < n) { y[i] = 2 * x[i]; const_cast<float*>(x)[i] = 0; }",
    "traps": "__trap();",
    "z_after_them": "if (i < n) y[i] = 2.000001f * x[i];",
}


@pytest.fixture
def lab(lab):
    lab.write("vfunc.toml", ON_GPU)
    lab.write("reference.py", REFERENCE)
    return lab


@needs_torch
@pytest.mark.slow
def test_each_kernel_gets_its_verdict(lab, on):
    for name, body in KERNELS.items():
        lab.write(f"kernels/{name}.cu", scale_kernel(body))
    run = lab.vfunc("test" if on == "cpu" else "bench", "--on", on)
    failed = {name: status for name, status in run.statuses.items() if status != "passed"}
    assert failed == {"one_wrong": "wrong", "short": "wrong", "scribbles": "wrong", "traps": "crashed"}
    assert "1 of 1,000 elements of `y` differ" in run.by_kernel["one_wrong"]["message"]
    assert "y[999]: got nothing" in run.by_kernel["short"]["message"]
    assert "tolerance" not in str(run.by_kernel["right"].get("notes")) and len(run.results) == len(KERNELS)
    assert lab.ok("test" if on == "cpu" else "bench", "--on", on, "-k", "right").result["cached"]


MORE = """
[harnesses.strided]
entry = "scale"
signature = ["x: in f32[n] strides(2)", "b: in f32[n] strides(0)", "y: out f32[n] strides(3)", "n: i32"]
reference = "more.py:add"
reference_on = "gpu"
[harnesses.generated]
entry = "scale"
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
inputs = "more.py:make"
check = "more.py:check"
reference_on = "gpu"
[harnesses.adopted]
entry = "scale"
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "kernel:right"
reference_on = "gpu"

[targets.strided]
harness = "strided"
kernels = "strided/*.cu"
test = [{ n = [0, 1, 100] }]
[targets.generated]
harness = "generated"
kernels = "kernels/*.cu"
test = [{ half = 500 }]
[targets.adopted]
harness = "adopted"
kernels = "kernels/*.cu"
test = [{ n = 1000 }]
"""
FUNCTIONS = """
import torch
def add(x, b): return x + b
def make(half, device): return {"x": torch.rand(2 * half, device=device), "n": 2 * half}
def check(x, y): return (y == 2 * x).all()
"""
STRIDED = """
__global__ void k(const float* x, const float* b, float* y, int n) {
  for (int i = 0; i < n; i++) { y[3 * i] = x[2 * i] + *b; %s }
}
void scale(const float* x, const float* b, float* y, int n) { k<<<1, 1>>>(x, b, y, n); }
"""


@needs_torch
@pytest.mark.slow
def test_strides_generators_checks_and_reference_kernels(lab, on):
    lab.write("vfunc.toml", MORE)
    lab.write("more.py", FUNCTIONS)
    lab.write("strided/right.cu", STRIDED % "")
    lab.write("strided/gaps.cu", STRIDED % "if (i == 5) y[1] = 0;")
    for name in ("right", "one_wrong"):
        lab.write(f"kernels/{name}.cu", scale_kernel(KERNELS[name]))
    results = lab.vfunc("test", "--on", on).results
    failed = {each["target"]: each["message"] for each in results if each["status"] != "passed"}
    assert len(results) == 10 and [each["status"] for each in results].count("wrong") == 3
    assert "wrote into the gaps" in failed["strided"] and "returned False" in failed["generated"]
    assert "y[777]" in failed["adopted"]


@needs_torch
@pytest.mark.gpu
def test_the_sanitizer_gets_the_same_case(lab):
    lab.write("kernels/right.cu", scale_kernel())
    assert lab.ok("sanitize").result["status"] == "passed"


@needs_torch
@pytest.mark.gpu
def test_a_case_too_large_for_the_gpu_is_refused_and_the_next_one_runs(lab):
    lab.write("vfunc.toml", ON_GPU.replace("n: i32", "n: i64").replace("1000", f"[{1 << 35}, 1000]"))
    lab.write("kernels/right.cu", scale_kernel().replace("int n", "long long n"))
    large, small = lab.vfunc("test").results
    assert "the GPU has no room" in large["message"] and small["status"] == "passed"


@needs_torch
@pytest.mark.slow
def test_what_references_return_and_set(lab):
    bodies = {
        "big_endian": "return (2 * x).cpu().numpy().astype('>f4')",
        "sets": "torch.set_default_device('cuda'); torch.leaked = 1; return x * torch.full([1000], 2)",
        "unaffected": "return x * (2 + getattr(torch, 'leaked', 0))",
        "sparse": "return x.to_sparse()",
        "ragged": "return [[1], [1, 2]]",
    }
    tables = (ON_GPU.replace("scale", name).replace("targets.t", f"targets.{name}") for name in bodies)
    lab.write("vfunc.toml", "".join(tables).replace("signature", 'entry = "scale"\nsignature'))
    lab.write(
        "reference.py",
        "import torch\n" + "".join(f"def {name}(x): {body}\n" for name, body in bodies.items()),
    )
    lab.write("kernels/right.cu", scale_kernel())
    said = {each["target"]: each.get("message") for each in lab.vfunc("test", "--on", "cpu").results}
    assert [name for name in bodies if not said[name]] == ["big_endian", "sets", "unaffected"]
    assert "in a dense array" in said["sparse"] and "ragged returned something that is not" in said["ragged"]


def test_without_torch_it_says_what_to_install(lab):
    lab.write("kernels/right.cu", scale_kernel())
    absent = lab.write("../absent/torch.py", "raise ModuleNotFoundError(name='torch')")
    result = lab.vfunc("test", "--on", "cpu", PYTHONPATH=str(absent.parent)).result
    assert result["status"] == "skipped" and "needs torch: pip install" in result["message"]


def test_numpy_arrays_are_refused(lab):
    lab.write("vfunc.toml", ON_GPU.replace("reference_on", 'arrays = "numpy"\nreference_on'))
    lab.write("kernels/right.cu", scale_kernel())
    assert lab.vfunc("check").document["error"]["message"] == "numpy's arrays cannot be on the GPU"
