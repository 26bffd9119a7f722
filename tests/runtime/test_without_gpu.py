"""Triton and torch with no GPU: a right kernel passes or is skipped, and a stray access is found."""

import json
import textwrap
from importlib.util import find_spec

import pytest
from support import ROOT, SCALE

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")]

LOAD, STORE = "v = tl.load(x + i, mask=i < n)", "tl.store(y + i, {}, mask=i < n)"
TUNED = "@triton.autotune([triton.Config({{}}, num_warps=w) for w in (2, 4)], key=['n']{})"


def kernel(value="2 * v", load=LOAD, store=STORE, before="pass", decorator=""):
    """The load is on line 8, the store on line 9, and `before` on line 11."""
    return f"""import torch, triton
import triton.language as tl
from triton.language.extra import libdevice
{decorator}
@triton.jit
def k(x, y, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    {load}
    {store.format(value)}
def scale(x, y, n):
    {before}
    k[(triton.cdiv(n, 256),)](x, y, n)
"""


def results(lab, command, kernels):
    lab.write("vfunc.toml", SCALE.replace("*.cu", "*.py"))
    lab.write("reference.py", "def scale(x):\n    return 2 * x\n")
    for name, text in kernels.items():
        lab.write(f"kernels/{name}.py", text)
    return lab.vfunc(command, "--on", "cpu").by_kernel


def test_a_right_kernel_passes_or_is_skipped_with_its_line(lab):
    queries = """assert torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
    assert torch.cuda.get_device_properties(x.device).multi_processor_count > 0
    assert triton.runtime.driver.active.get_current_target().backend == "cuda"
    with torch.cuda.stream(side := torch.cuda.Stream()): torch.cuda.current_stream().wait_stream(side)
    assert x.device == torch.device("cuda", x.get_device()) == torch.ones(1, device=x.device).device
    assert x.device == triton.runtime.driver.active.get_active_torch_device()
    with torch.autocast("cuda"), torch.cuda.nvtx.range("a"): assert (x[None] @ x[:, None]).dtype == torch.half"""
    sizes = "[triton.Config({'n': n}) for n in (1, 1000)]"
    pruned = f"@triton.autotune({sizes}, [], {{'early_config_prune': lambda all, *_, **__: all[1:]}})"
    falling = "(-1.0 - tl.arange(0, 4)).to(tl.bfloat16)"
    passing = {
        "libdevice": kernel("2 * libdevice.asinh(libdevice.sinh(v)) * libdevice.pow(v * v + 1, 0.0)"),
        "bf16": kernel("v * -tl.sum(-tl.full([4], 0.5, tl.bfloat16)).to(tl.float32)"),
        "bf16_argmax": kernel(f"2 * v + tl.argmax({falling}, 0)"),
        "bf16_cumsum": kernel(f"v * tl.sum(tl.cumsum({falling}, 0).to(tl.float32)) / -10"),
        "queries": kernel(before=queries),
        "pruned": kernel(decorator=pruned).replace("](x, y, n)", "](x, y)"),
    }
    assembly = 'tl.inline_asm_elementwise("add.f32 $0, $1, $1;", "=f,f", [v], tl.float32, True, 1)'
    skipped = {
        "assembly": (kernel(assembly), "inline assembly (kernels/assembly.py:9)"),
        "bessel": (kernel("2 * v + 0 * libdevice.j0(v)"), "libdevice.j0 of fp32 (kernels/bessel.py:9)"),
        "counter": (kernel(store="for j in range(2, 3): " + STORE.format("v * j.to(tl.float32)")), "no `to`"),
        "graph": (kernel(before="torch.cuda.CUDAGraph()"), "a CUDA graph (kernels/graph.py:11)"),
        "compiled": (kernel(before="k[(1,)](x, y, n).n_regs"), "`n_regs` of a compiled Triton"),
        "timed": (kernel(before="triton.testing.do_bench(lambda: 0)"), "timing with Triton"),
    }
    failing = {"wrong": kernel("libdevice.tanh(v)"), "crashed": kernel("v.no_such_thing")}
    found = results(lab, "test", passing | failing | {name: text for name, (text, _) in skipped.items()})
    expected = (
        dict.fromkeys(passing, "passed")
        | dict.fromkeys(skipped, "skipped")
        | {name: name for name in failing}
    )
    assert {name: result["status"] for name, result in found.items()} == expected, found
    for name, (_, words) in skipped.items():
        assert found[name]["message"].startswith("needs a GPU: ") and words in found[name]["message"]


def test_sanitize_finds_unmasked_accesses_with_their_lines(lab):
    table = "x = x.to(tl.int64).to(tl.pointer_type(tl.float32)); " + LOAD
    kernels = {
        "load": kernel(load="v = tl.load(x + i)"),
        "store": kernel(store="tl.store(y + i, {})"),
        "loose": kernel(load="v = tl.load(x + i, mask=i <= n)"),
        "masked": kernel(),
        "table": kernel(load=table),
    }
    found = results(lab, "sanitize", kernels)
    for name, line, words in (
        ("load", 8, "x[1000] is out of bounds, as `x` has 1000 elements: this load needs a mask"),
        ("store", 9, "y[1000] is out of bounds, as `y` has 1000 elements: this store needs a mask"),
        ("loose", 8, "this load has a mask that lets it through"),
    ):
        [finding] = found[name]["findings"]
        assert (finding["file"], finding["line"], finding["block"]) == (f"kernels/{name}.py", line, [3, 0, 0])
        assert found[name]["status"] == "crashed" and words in finding["message"]
    assert found["masked"]["status"] == found["table"]["status"] == "passed"
    assert "not checked for bounds" in found["table"]["notes"][0]


def test_an_autotuned_kernel_that_accumulates_gets_a_warning(lab):
    adds = {"store": "tl.atomic_add(y + i, {}, mask=i < n)", "before": "y.zero_()"}
    settles = {"value": "tl.maximum(2 * v, tl.load(y + i, mask=i < n))", "before": "y.fill_(-1e9)"}
    kernels = {
        "adds": kernel(decorator=TUNED.format(""), **adds),
        "resets": kernel(decorator=TUNED.format(", reset_to_zero=['y']"), **adds),
        "settles": kernel(decorator=TUNED.format(""), **settles),
    }
    found = results(lab, "test", kernels)
    assert {result["status"] for result in found.values()} == {"passed"}
    assert (
        'restore_value=["y"]' in found["adds"]["notes"][0]
        and "kernels/adds.py:12" in found["adds"]["notes"][0]
    )
    assert "notes" not in found["resets"] and "notes" not in found["settles"]


def test_a_script_rounds_to_narrow_floats_as_an_h100_does_and_is_sanitized(lab):
    """The recording is what this kernel stored on an H100, with Triton 3.6."""
    recorded = json.loads((ROOT / "tests/recordings/triton-casts.json").read_text())
    script = """
        import json, torch, triton
        import triton.language as tl
        @triton.jit
        def k(x, q, TYPE: tl.constexpr, ROUNDING: tl.constexpr):
            i = tl.arange(0, 32)
            tl.store(q + i, tl.load(x + i).to(TYPE, fp_downcast_rounding=ROUNDING))
        x, types = torch.tensor(list(map(float, RECORDED.pop("x"))), device="cuda"), {
            "e4m3": (torch.float8_e4m3fn, tl.float8e4nv), "e5m2": (torch.float8_e5m2, tl.float8e5),
            "bf16": (torch.bfloat16, tl.bfloat16), "f16": (torch.float16, tl.float16)}
        for name, expected in RECORDED.items():
            (ours, theirs), rounding = types[name.split()[0]], name.split()[1]
            k[(1,)](x, q := torch.empty(32, dtype=ours, device="cuda"), theirs, rounding)
            print(name, list(map(repr, q.float().tolist())) == expected)
        k[(1,)](x[:31].clone(), q, theirs, rounding)
        """
    lab.write("casts.py", f"RECORDED = {recorded}" + textwrap.dedent(script))
    result = lab.vfunc("sanitize", "casts.py", "--on", "cpu").result
    assert result["output"].splitlines() == [f"{name} True" for name in recorded if name != "x"]
    assert result["message"].startswith("casts.py:7: x[31] is out of bounds")
