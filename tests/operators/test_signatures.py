"""Which values an operator takes as arguments, works out by itself, or holds to what the cases had."""

import pytest

from vfunc_tasks.api.session import Session
from vfunc_tasks.engine.shipping.signature import Signature
from vfunc_tasks.model.commands import BUILD
from vfunc_tasks.model.events import ignore
from vfunc_tasks.model.request import Request

torch = pytest.importorskip("torch")


@pytest.fixture
def describe(lab, in_this_process):
    """The operator of a compiled kernel with this signature, in a plan that is never built."""

    def description(signature, cases, kernel=""):
        lab.write("k.cu", "")
        lab.write("r.py", "")
        harness = f'[harnesses.h]\nsignature = {signature.split("; ")}\nreference = "r.py:f"\n'
        target = f'[targets.t]\nharness = "h"\nkernels = "k"\ntest = [{cases}]\n'
        lab.write("vfunc.toml", f'{harness}{target}[kernels.k]\nsource = "k.cu"\n{kernel}')
        with (
            Session() as session,
            session.open(Request(BUILD, str(lab.root), explain=True), ignore) as context,
        ):
            target = context.plan["targets"]["t"]
        [variant], code = target["kernels"], {"kind": "library", "archs": ["cpu"]}
        found, jobs = Signature(target, [variant]), list(enumerate(variant["jobs"]))
        cases = ([index for index, job in jobs if job["artifact"] == name] for name in variant["artifacts"])
        return found.describe([found.choice(variant, indexes, [code]) for indexes in cases])

    return description


def call(description, *arguments):
    """The output's shape. A list among the arguments stands for a tensor of that shape."""
    from vfunc_tasks.operators import choice
    from vfunc_tasks.operators.arguments import Arguments

    checked = Arguments("t", description, [torch.empty(a) if isinstance(a, list) else a for a in arguments])
    choice.choose(checked)
    [output] = (parameter for parameter in description["parameters"] if parameter["role"] == "out")
    return list(checked.shape(output, checked.values))


@pytest.mark.parametrize(
    ("signature", "cases", "arguments", "shape"),
    [
        ("x: in f32[m + 1]; y: out f32[m]; m: i32", "{m = 3}", [[8]], [7]),
        ("x: in f32[10 - 2 * m]; y: out f32[m]; m: i32", "{m = 3}", [[8]], [1]),
        ("x: in f32[m * n]; w: in f32[n]; y: out f32[m]; m: i32; n: i32", "{m = 3, n = 2}", [[20], [4]], [5]),
        ("x: in f32[m * n]; y: out f32[m]; m: i32; n: i32", "{m = 3, n = 2}", [[20], 4, 5], [4]),
        ("x: in f32[n]; y: out f32[k]; k: i32; n: i32", "{n = 9, k = 2}", [[20], 7], [7]),
        ("x: in f32[n]; y: out f32[bins]; n: i32", "{n = [1, 9], bins = 16}", [[20]], [16]),
        ("x: in f32[n]; y: out f32[bins]; n: i32", "{n = 9, bins = [4, 8]}", [[9], 8], [8]),
        ("x: in f32[n]; y: out f32[half]; n: i32", "{n = 8, half = '{{ n // 2 }}'}", [[20]], [10]),
        ("x: in f32[n]; y: out f32[n]; n: i32", "{size = [1, 2], n = '{{ 2 ** size }}'}", [[5]], [5]),
        ("table: in f32[rows, d]; y: out f32[d]; d: i32", "{rows = [3, 4], d = 2}", [[50, 7]], [7]),
        ("x: in f32[n]; y: out T[n]; n: i32", "{n = 1, T = ['f16', 'f32']}", [[5], "f16"], [5]),
    ],
)
def test_a_call_has_every_size(describe, signature, cases, arguments, shape):
    assert call(describe(signature, cases), *arguments) == shape


@pytest.mark.parametrize(
    ("signature", "cases", "kernel", "arguments", "message"),
    [
        ("x: in f32[m * n]; y: out f32[m]; m: i32; n: i32", "{m = 3, n = 2}", "", [[20], 4, 4], r"shape \[16\], not \[20\]"),
        ("x: in f32[m + 1]; y: out f32[1]; m: i32", "{m = 3}", "", [[0]], "needs m >= 0"),
        ("x: in f32[m, n]; y: out f32[m]; m: i32", "{m = [2, 3], n = '{{ m }}'}", "", [[2, 3]], "is not passed `n`"),
        ("x: in f32[m, n]; y: out f32[m]; m: i32", "{m = 2, n = 2}, {m = 3, n = 3}", "", [[2, 3]], "is not passed `n`"),
        ("x: in f32[n]; y: out f32[n]; n: i32", "{n = [2, 3]}", "defines.N = '{{ n }}'", [[4]], "was built for n = 3, but here n = 4"),
        ("x: in f32[n]; y: out T[n]; n: i32", "{n = 1, T = ['f16', 'f32']}", "", [[5], "f64"], "`T` must be 'f16' or 'f32'"),
    ],
)  # fmt: skip
def test_a_call_that_the_code_would_misread_is_refused(
    describe, signature, cases, kernel, arguments, message
):
    with pytest.raises(ValueError, match=message):
        call(describe(signature, cases, kernel), *arguments)
