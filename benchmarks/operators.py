"""On a GPU: from an edit to a callable torch operator, beside `load_inline`; and a call's host cost."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import torch
from common import describe_machine, new_number, table, verdict, write

from vfunc_tasks import Project

KERNEL = """
__global__ void mul(const float* a, const float* b, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a[i] * b[i] + %sf;
}
"""
LAUNCHER = """
void launch(const float* a, const float* b, float* y, int n) { mul<<<(n + 255) / 256, 256>>>(a, b, y, n); }
"""
EXTENSION = """
torch::Tensor forward(torch::Tensor a, torch::Tensor b) {
  auto y = torch::empty_like(a);
  int n = a.numel();
  mul<<<(n + 255) / 256, 256>>>(a.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), n);
  return y;
}
"""
MANIFEST = """
[kernels.bare]
source = "mul.cu"
grid = "ceil_div(n, 256)"
block = 256

[kernels.launcher]
source = "mul.cu"
entry = "launch"

[harnesses.mul]
signature = ["a: in f32[n]", "b: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:mul"

[targets.mul]
harness = "mul"
kernels = ["bare", "launcher"]
test = [{ n = [1, 1000] }]
"""
KINDS = {"bare": "a kernel that vfunc launches", "launcher": "a host launcher"}
Operator = Callable[[Any, Any], Any]


def until_answer(make: Callable[[], Operator]) -> float:
    """Seconds to make the operator, call it and have the right answer."""
    a, b = torch.randn(2, 1024, device="cuda")
    began = time.perf_counter()
    answer = make()(a, b).cpu()
    seconds = time.perf_counter() - began
    torch.testing.assert_close(answer, (a * b).cpu())
    return seconds


def inline(folder: Path) -> Operator:
    """For this GPU only, as vfunc builds. The folder holds nothing, so both of its files are compiled."""
    from torch.utils.cpp_extension import load_inline

    os.environ["TORCH_CUDA_ARCH_LIST"] = "{}.{}".format(*torch.cuda.get_device_capability())
    declaration, source = "torch::Tensor forward(torch::Tensor a, torch::Tensor b);", KERNEL % new_number()
    module = load_inline(
        "mul", declaration, source + EXTENSION, functions=["forward"], build_directory=str(folder)
    )
    return module.forward


def after_edits(project: Project, kernel: str, rounds: int) -> float:
    def edit_and_load() -> Operator:
        write(Path(project.root), {"mul.cu": KERNEL % new_number() + LAUNCHER})
        return project.load("mul", kernel)

    return median([until_answer(edit_and_load) for _ in range(rounds + 1)][1:])


def edit_times(root: Path, rounds: int) -> Iterator[tuple[str, float]]:
    for kernel, kind in KINDS.items():
        yield kind, after_edits(Project(root), kernel, rounds)
        with Project(root) as project:
            yield "the same, inside `with Project(...)`", after_edits(project, kernel, rounds)


def host_microseconds(operators: list[Operator]) -> list[float]:
    """The median of short batches, which take turns. No batch fills the GPU's queue, so none waits for it."""
    a, b = torch.randn(2, 1024, device="cuda")

    def batch(operator: Operator, calls: int = 200) -> float:
        torch.cuda.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            operator(a, b)
        return (time.perf_counter() - began) / calls * 1e6

    rounds = [list(map(batch, operators)) for _ in range(50)]
    return [median(times) for times in zip(*rounds, strict=True)]


def host_rows(root: Path) -> Iterator[list[str]]:
    operators = {kind: Project(root).load("mul", kernel) for kernel, kind in KINDS.items()}
    registered = operators[KINDS["bare"]]._opoverload
    peer, through_torch, *direct = host_microseconds([torch.mul, registered, *operators.values()])
    for kind, ours in zip(operators, direct, strict=True):
        yield [kind, f"{ours:.2f}", f"{peer:.2f}", verdict(ours / peer, 1.5)]
    yield [
        "the first, through `torch.ops`",
        f"{through_torch:.2f}",
        f"{peer:.2f}",
        f"{through_torch / peer:.2f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as empty:
        files = {"vfunc.toml": MANIFEST, "reference.py": "def mul(a, b):\n    return a * b\n"}
        root = write(Path(scratch), files)
        with ThreadPoolExecutor(1) as pool:
            # `load_inline` keeps two cores busy for about a minute. With cores to spare, the rest goes on.
            peer = pool.submit(until_answer, lambda: inline(Path(empty)))
            if len(os.sched_getaffinity(0)) < 8:
                peer.result()
            times = list(edit_times(root, options.rounds))
            table(["A call's host cost", "vfunc, µs", "torch.mul, µs", "ratio"], host_rows(root))
            print("; ".join(f"{kind}: {seconds:.2f} s" for kind, seconds in times), end="\n\n", flush=True)
        theirs = peer.result()
        rows = (
            [kind, f"{ours:.2f}", f"{theirs:.1f}", verdict(100 * ours / theirs, 5, "%")]
            for kind, ours in times
        )
        table(["From an edit to an answer", "vfunc, s", "load_inline, s", "ratio"], rows)


if __name__ == "__main__":
    main()
