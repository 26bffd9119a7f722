"""Operators keep to the order of the current stream, and are in a CUDA graph whole or not at all."""

import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.gpu, pytest.mark.slow]

CYCLES = 100_000_000  # about 50 ms


def caller(load, target, kernel):
    """A function of one tensor of integers, which should return twice that."""
    operator = load(target, kernel)
    if target == "scale":
        return lambda x: operator(x.float().view(4, -1), torch.ones(8, device="cuda"), 2.0).int().view(-1)
    if target == "rotate":
        return lambda x: operator(x.to(torch.complex64), 2j).imag.int()
    if target == "shift":
        by = torch.zeros((), dtype=torch.int32, device="cuda")
        return lambda x: 2 * operator(x, by)
    return lambda x: (operator(x, y := x.clone()), y)[1]


CAPTURABLE = [("scale", kernel) for kernel in ("cuda", "triton", "returns", "python_setup")] + [
    ("add", "on_stream"),
    ("rotate", "rotate"),
]


@pytest.mark.parametrize("busy", ["side", "default"])
@pytest.mark.parametrize(
    ("target", "kernel"),
    [*CAPTURABLE, ("add", "partly_on_stream"), ("add", "own_stream"), ("shift", "remembers")],
)
def test_it_runs_in_order_on_a_side_stream(load, target, kernel, busy):
    twice, side = caller(load, target, kernel), torch.cuda.Stream()
    x = torch.zeros(32, dtype=torch.int32, device="cuda")
    for value in (1, 2):  # the first round loads kernels, which waits for the GPU
        torch.cuda.synchronize()
        with torch.cuda.stream(side if busy == "side" else torch.cuda.default_stream()):
            torch.cuda._sleep(CYCLES)
        with torch.cuda.stream(side):
            assert twice(x.fill_(value)).tolist() == [2 * value] * 32


@pytest.mark.parametrize(("target", "kernel"), CAPTURABLE)
def test_a_cuda_graph_replays_it(load, target, kernel):
    twice, graph = caller(load, target, kernel), torch.cuda.CUDAGraph()
    twice(x := torch.zeros(32, dtype=torch.int32, device="cuda"))
    with torch.cuda.graph(graph):
        y = twice(x)
    for value in (3, 4):
        x.fill_(value)
        graph.replay()
        assert y.tolist() == [2 * value] * 32


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize(
    ("target", "kernel", "why"),
    [("shift", "remembers", "add `s: stream` to the signature"), ("add", "own_stream", "streams of its own")],
)
def test_a_launcher_that_would_miss_the_graph_is_refused(load, target, kernel, why):
    twice = caller(load, target, kernel)
    twice(x := torch.ones(32, dtype=torch.int32, device="cuda"))
    with (
        pytest.raises(RuntimeError, match=f"cannot be part of a CUDA graph: .*{why}"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        twice(x)
    assert twice(x).tolist() == [2] * 32


def test_a_launcher_that_ignores_its_stream_fails_the_capture(sample):
    """In a process of its own, since torch does not recover from a failed capture."""
    script = """if True:
        import torch, vfunc_tasks
        add = vfunc_tasks.Project(".").load("add", "partly_on_stream")
        add(x := torch.ones(32, dtype=torch.int32, device="cuda"), y := x.clone())
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            add(x, y)
    """
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=sample.root, env=sample.env, capture_output=True, text=True
    )
    assert "add (kernel partly_on_stream) failed while a CUDA graph was being captured" in done.stderr


@pytest.mark.parametrize(("target", "kernel"), [("scale", "cuda"), ("add", "partly_on_stream")])
def test_inductors_own_cuda_graphs_stay_right(load, target, kernel):
    torch.compiler.reset()
    twice = caller(load, target, kernel)
    compiled = torch.compile(lambda x: twice(x + 1) - 1, mode="reduce-overhead", fullgraph=True)
    for value in range(5):
        assert (
            compiled(torch.full((32,), value, dtype=torch.int32, device="cuda")).tolist()
            == [2 * value + 1] * 32
        )
