"""Triton's variants are compiled ahead, side by side and without the GPU."""

import contextlib
import sys

import pytest
from support import REFERENCE, SCALE
from support.made_up_times import GPU

from vfunc_tasks.measure.cases import PreparedCase
from vfunc_tasks.measure.executor import Executor, RunnerConfig
from vfunc_tasks.measure.measurement import Candidate
from vfunc_tasks.measure.rehearsals import rehearse
from vfunc_tasks.system.process import Processes
from vfunc_tasks.system.scratch import Scratch

pytest.importorskip("triton")
pytestmark = pytest.mark.slow
KERNEL = """
import torch, triton
import triton.language as tl

triton.knobs.compilation.listener = lambda cache_hit, **rest: print("found" if cache_hit else "compiled")

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

def scale(x, BLOCK):
    assert x.is_cuda
    while BLOCK == 1:
        pass
    twice[(triton.cdiv(len(x), BLOCK),)](x, y := torch.empty_like(x), len(x), BLOCK)
    return y
"""


def test_rehearsals_fill_tritons_cache_and_a_failing_one_costs_only_itself(project, tmp_path):
    project.write("k.py", KERNEL)
    buffer = {"dtype": "f32", "shape": [99], "strides": [1], "bytes": 396, "input_offsets": [0, 0]}
    parameters = [buffer | {"name": "x", "role": "in"}, buffer | {"name": "y", "role": "out"}]
    layout = {"parameters": parameters, "scalars": [], "size": 792, "call": None, "site": ""}
    python = {"root": str(project.root), "path": [], "file": "k.py", "entry": "scale", "setup": None}
    variants = [
        Candidate(f"k{block}", "", None, None, {"BLOCK": block}, True, python | {"slow": ["triton"]})
        for block in (1, 32, 33, 64)  # the first never ends, and the third does not compile
    ]
    config = RunnerConfig(GPU, None, sys.executable, sys.executable, "", str(tmp_path / "jit"))
    with (
        contextlib.closing(Scratch()) as scratch,
        contextlib.closing(Processes(4)) as processes,
        contextlib.closing(Executor(processes, scratch, config)) as executor,
    ):
        rehearse(executor, PreparedCase(layout, {}, {}, [], set()), variants, 600)
    compiled = [path.read_text() for path in (tmp_path / "jit").rglob("twice.ptx")]
    assert len(compiled) == 2 and all(".target sm_80" in text for text in compiled)


@pytest.mark.gpu
@pytest.mark.parametrize("takes_tensors", [False, True])
def test_the_runner_finds_what_was_rehearsed(project, takes_tensors):
    sweep = '[kernels.k]\nsource = "k.py"\nparams = { BLOCK = [32, 64], num_warps = [1, 2] }'
    manifest = SCALE.replace("kernels/*.cu", "k") + sweep
    signature = next(line for line in manifest.splitlines() if line.startswith("signature"))
    project.write(
        "vfunc.toml", manifest.replace(signature, 'inputs = "reference.py:make"' * takes_tensors or signature)
    )
    project.write("reference.py", f"{REFERENCE}def make(n):\n    import torch\n    return [torch.randn(n)]")
    project.write("k.py", KERNEL)
    assert [result["output"].split()[0] for result in project.ok("test", "-j", "4").results] == ["found"] * 4
