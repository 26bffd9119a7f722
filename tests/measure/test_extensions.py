"""Torch extensions as kernels, unmodified. Each compile of torch's headers takes many seconds."""

from importlib.util import find_spec

import pytest
from support import SCALE

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("torch"), reason="needs torch")]

TENSORS = """
[harnesses.scale]
inputs = "reference.py:make"
reference = "reference.py:scale"
[targets.t]
harness = "scale"
kernels = ["kernels/*"]
test = [{ n = [1000, 3] }]
"""
REFERENCE = "import torch\ndef make(n): return torch.randn(n)\ndef scale(x): return 2 * x\n"
KERNEL = """
template <class T> __global__ void k(const T* x, T* y, int n) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i < n) y[i] = FACTOR * x[i];
}
"""
PLAIN = f"""
#include <ATen/core/Tensor.h>
#define FACTOR 2
{KERNEL}
void scale(const at::Tensor& x, at::Tensor y, int n) {{
  k<<<(n + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
}}
"""
LAUNCHER = f"""
#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
{KERNEL}
at::Tensor launch(const at::Tensor& x) {{
  TORCH_CHECK(x.is_cuda() && x.device().type() == at::kCUDA, "x must be on the GPU");
  c10::cuda::CUDAGuard guard(x.device());
  at::Tensor y = x.new_empty(x.sizes());
  auto stream = at::cuda::getCurrentCUDAStream();
  C10_CUDA_CHECK(cudaMemsetAsync(y.data_ptr(), 0, y.nbytes(), stream));
  AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "k", [&] {{
    k<<<(x.numel() + 255) / 256, 256, 0, stream>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel());
  }});
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return y;
}}
"""
OPERATOR = f"""
#include <torch/library.h>
#define FACTOR 2
{LAUNCHER}
at::Tensor on_cpu(const at::Tensor& x) {{ return 0 * x; }}
TORCH_LIBRARY(mine, m) {{ m.def("scale(Tensor x) -> Tensor"); m.def("other(Tensor x) -> Tensor"); }}
TORCH_LIBRARY_IMPL(mine, CUDA, m) {{ m.impl("scale", &launch); }}
TORCH_LIBRARY_IMPL(mine, CPU, m) {{ m.impl("scale", &on_cpu); }}
""".replace("0 * x", "x.clone()")
INLINE = f'''
from pathlib import Path
from torch.utils.cpp_extension import load_inline
module = load_inline(
    "mine",
    cpp_sources=["#include <torch/csrc/utils/pybind.h>", "at::Tensor launch(const at::Tensor& x);"],
    cuda_sources=r"""#include "factor.h"\n{LAUNCHER}""",
    functions=["launch"],
    no_implicit_headers=True,  # which halves the time
    with_pytorch_error_handling=False,
    extra_cuda_cflags=["-O2 --use_fast_math"],
    extra_include_paths=[str(Path(__file__).parent.parent)],
)
scale = module.launch
'''


def command(on):
    return ("test" if on == "cpu" else "bench"), "--on", on


@pytest.fixture
def lab(lab):
    lab.write("vfunc.toml", TENSORS)
    lab.write("reference.py", REFERENCE)
    return lab


def test_an_entry_of_tensors_needs_no_binding(lab, on):
    lab.write("vfunc.toml", SCALE)
    lab.write("kernels/plain.cu", PLAIN)
    assert lab.ok(*command(on)).compiled == ["plain"]
    assert lab.ok(*command(on)).result["cached"]


def test_an_operator_runs_in_each_case_and_beside_its_previous_version(lab, on):
    lab.write("kernels/operator.cu", OPERATOR)
    assert [each["status"] for each in lab.ok(*command(on)).results] == ["passed"] * 2
    if on != "cpu":
        lab.edit("kernels/operator.cu", "FACTOR * x[i]", "x[i] + x[i] + 1e-30f")
        assert all("vs_previous" in each for each in lab.ok(*command(on)).results)
        lab.edit("kernels/operator.cu", "1e-30f", "1")
        assert {each["status"] for each in lab.vfunc(*command(on)).results} == {"wrong"}


def test_load_inline_is_built_through_the_cache(lab, on):
    lab.write("kernels/inline.py", INLINE)
    lab.write("factor.h", "#define FACTOR 2\n")
    assert lab.ok(*command(on)).compiled == ["inline/mine"]
    assert all(each["cached"] for each in lab.ok(*command(on)).results)
    again = lab.ok(*command(on), "--seed", "5")
    assert not again.compiled and not any(each["cached"] for each in again.results)
    if on != "cpu":
        lab.write("factor.h", "#define FACTOR 2.000001f\n")
        edited = lab.ok(*command(on))
        assert len(edited.steps("compile", "ran")) == 1 and "vs_previous" in edited.results[0]
    lab.write("factor.h", "#error no factor\n")
    result = lab.vfunc(*command(on), "--case", "n=3").result
    assert result["status"] == "build_failed" and "no factor" in result["message"]


LOADS = """
import torch
from torch.utils import cpp_extension
try:
    cpp_extension.load("mine", SOURCES, is_python_module=False)
    scale = torch.ops.mine.scale
except Exception:
    scale = lambda x: 2 * x
"""


def test_a_failed_load_is_not_passed_by_a_fallback(lab, on):
    lab.write("kernels/missing.py", LOADS.replace("SOURCES", '["nope.cu"]'))
    lab.write("kernels/broken.py", LOADS.replace("SOURCES", '["broken.cu"]'))
    lab.write("broken.cu", "int f() { return undeclared; }")
    results = lab.vfunc("test", "--on", on, "--case", "n=3").by_kernel
    assert {each["status"] for each in results.values()} == {"build_failed"}
    assert "there is no C++ or CUDA source `nope.cu`" in results["missing"]["message"]
    assert "undeclared" in results["broken"]["message"]


def test_a_source_without_torch_needs_a_signature(lab):
    lab.write("kernels/k.cu", "void scale(float* x) {}")
    assert "only a harness with a `signature`" in lab.vfunc("build").result["message"]
