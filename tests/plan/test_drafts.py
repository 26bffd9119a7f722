"""A file that is given with `--target` takes the settings of one of that target's kernels."""

import pytest
from support import REFERENCE, SCALE, scale_kernel

MANIFEST = (
    SCALE.replace('["kernels/*.cu"]', '["k"]')
    + """
[kernels.k]
source = "kernels/k.cu"
grid = "ceil_div(n, 128)"
block = 128
rtol = 0.9
"""
)
WIDE = '[kernels.wide]\nsource = "kernels/k.cu"\ngrid = "ceil_div(n, BLOCK)"\nblock = "BLOCK"\ndefines.BLOCK = 256\n'
BARE = """
#include "two.cuh"
__global__ void __launch_bounds__(256) scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = TWO * x[i];
}
"""


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", MANIFEST)
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/two.cuh", "#define TWO 2")
    lab.write("kernels/k.cu", BARE)
    return lab


@pytest.mark.slow
def test_a_draft_without_a_launcher_is_launched_as_the_targets_kernel_but_not_judged_by_its_tolerance(scale):
    scale.write("bare.cu", BARE)
    scale.write("rough.cu", BARE.replace("TWO *", "2.5f *"))
    scale.write("launcher.cu", scale_kernel())
    run = scale.vfunc("test", "bare.cu", "rough.cu", "launcher.cu", "-t", "t", "--on", "cpu")
    assert run.statuses == {"bare": "passed", "rough": "wrong", "launcher": "passed"}


@pytest.mark.slow
def test_like_chooses_among_kernels_that_are_launched_differently(scale):
    scale.write("vfunc.toml", MANIFEST.replace('["k"]', '["k", "wide"]') + WIDE)
    scale.write("draft.cu", BARE.replace("blockDim.x", "256").replace('#include "two.cuh"', "#define TWO 2"))
    command = "test", "draft.cu", "-t", "t", "--on", "cpu"
    assert "--like" in scale.vfunc(*command).result["message"]
    assert scale.ok(*command, "--like", "wide").result["params"] == {"BLOCK": 256}
    wrong = scale.text(*command, "--like", "k")
    assert (
        wrong.code == 3
        and "vfunc sanitize draft.cu -t t -k draft --case n=1000 --on cpu --like k" in wrong.stderr
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("-t t --like k", "name its FILE"),
        ("draft.cu --like k", "the target with --target"),
        ("kernels/k.cu -t t --like k", "is one of the target's kernels"),
        ("draft.cu -t t --like kk", "has no kernel `kk`"),
    ],
)
def test_like_needs_a_draft_and_a_kernel(scale, arguments, said):
    scale.write("draft.cu", BARE)
    run = scale.text("build", *arguments.split())
    assert run.code == 2 and said in run.stderr
