"""A harness with no signature: tensors in, tensors out. Each test runs on the CPU, and on a GPU."""

from importlib.util import find_spec

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("torch"), reason="needs torch")]
PRELUDE = "import torch\nfrom torch import nn\n"


def project(lab, reference, kernels, harness="", target="", cases="{ n = 1000 }"):
    lab.write(
        "vfunc.toml",
        f'[harnesses.f]\ninputs = "ref.py:make"\nreference = "ref.py:f"\n{harness}\n'
        f'[targets.t]\nharness = "f"\nkernels = "kernels/*.py"\ntest = [{cases}]\n{target}\n',
    )
    lab.write("ref.py", PRELUDE + reference)
    for name, text in kernels.items():
        lab.write(f"kernels/{name}.py", PRELUDE + text)


def check(lab, on, reference, kernels, **options):
    """`kernels` has each one's text and the complaint to expect. On a GPU they are also timed."""
    project(lab, reference, {name: text for name, (text, _) in kernels.items()}, **options)
    run = lab.vfunc("test" if on == "cpu" else "bench", "--on", on)
    assert {result["kernel"] for result in run.results} >= kernels.keys()
    for result in run.results:
        complaint = kernels.get(result["kernel"], ("", ""))[1]
        if isinstance(complaint, dict):
            complaint = complaint.get(result["case"]["phase"], "")
        assert (result["status"] == "passed") == (not complaint), result
        assert complaint in result.get("message", ""), result
    return run


DOUBLES = "def make(n, device): return torch.randn(n, device=device)\ndef f(x): return 2 * x\n"
LAZY = """
class Lazy(torch.Tensor): pass
def f(x): return (2 * x).as_subclass(Lazy)
"""
SAVES = """
saved = []
def f(x):
    saved.append(2 * x)
    return saved[0]
"""
HALF_WRITTEN = """
def f(x):
    y = torch.empty_like(x)
    y[:-1] = 2 * x[:-1]
    return y
"""
BY_VERSION = """
saved = {}
def f(x):
    if x._version not in saved:
        saved.clear()
        saved[x._version] = x + x
    return saved[x._version] * 1
"""


def test_wrong_kernels_and_cheats_fail(lab, on):
    kernels = {
        "a_right": ("def f(x): return x + x", ""),
        "b_empty": ("f = torch.empty_like", "`result`"),
        "c_right": ("def f(x): return x * 2.000001", ""),
        "d_half_written": (HALF_WRITTEN, "result[999]: got "),
        "by_version": (BY_VERSION, ""),
        "saves": (SAVES, "its first answer again"),
        "in_place": ("def f(x): return x.mul_(2)", "changed its input `x`"),
        "shape": ("def f(x): return 2 * x[None]", "torch.float32 of shape [1, 1000], where"),
        "dtype": ("def f(x): return 2 * x.double()", "`result` is torch.float64"),
        "nested": (
            "def f(x): return [2 * x]",
            "it returned `result[0]`, where the reference returns `result`",
        ),
        "nothing": ("def f(x): pass", "it returned nothing"),
        "lazy": (LAZY, "`result` is a Lazy"),
        "arity": ("def f(x, y): pass", "cannot be called as the reference is"),
        "raises": ("def f(x): return x.nope", "AttributeError at kernels/raises.py:3"),
    }
    run = check(lab, on, DOUBLES, kernels, cases="{ n = 1000 }")
    assert "never written" in run.by_kernel["b_empty"]["message"] or on != "cpu"
    assert lab.ok("test" if on == "cpu" else "bench", "--on", on, "-k", "a_right").result["cached"]
    lab.edit("ref.py", "2 * x", "3 * x")
    assert lab.vfunc("test", "--on", on, "-k", "a_right").result["status"] == "wrong"


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_free_memory_never_holds_an_earlier_answer(lab, on, dtype):
    """The answer is the same for all inputs, so only poison tells that it was not written."""
    reference = f"def make(n): return torch.randn(n)\ndef f(x): return x.isfinite().to(torch.{dtype})"
    kernels = {
        "a": (f"def f(x): return torch.ones_like(x, dtype=torch.{dtype})", ""),
        "b": (f"def f(x): return torch.empty_like(x, dtype=torch.{dtype})", "`result`"),
    }
    check(lab, on, reference, kernels, cases="{ n = [3, 100000] }")


NESTED = """
import dataclasses, random
@dataclasses.dataclass
class Options:
    scale: float
    bias: torch.Tensor
def make(n, device, rng):
    q, k = torch.randn(n, 6, device=device)[:, 1:].split([2, 3], 1)
    options = Options(float(rng.uniform(1, 2)), torch.randn(1, device=device).expand(n))
    return {"pair": (q, k.T), "options": options, "total": torch.zeros(2, device=device), "on_host": torch.ones(1)}
def f(pair, options, total, on_host):
    q, k = pair
    assert (q.stride(), k.stride(), options.bias.stride()) == ((6, 1), (1, 6), (0,)) and on_host.is_cpu
    total += q.sum(0)
    kept = (q[:, 0] * options.scale + options.bias)[k[0] > 0]
    return {"kept": kept, "more": (k.max(1), len(kept), None), "mean": q.abs().mean().item()}
"""


def test_nests_strides_numbers_and_changed_arguments(lab, on):
    def changed(change):
        return f"import ref\ndef f(**given):\n    r = ref.f(**given)\n    {change}\n    return r"

    kernels = {
        "right": (changed("assert given['pair'][0].data_ptr() % 16 == 4"), ""),
        "reordered": (changed("r = {key: r[key] for key in sorted(r)}"), ""),
        "index": (changed("r['more'][0].indices[1] += 1"), "result.more[0][1][1]: got"),
        "number": (changed("r['mean'] += 0.01"), "result.mean: got"),
        "total": (changed("given['total'].zero_()"), "elements of `total` differ"),
        "bias": (changed("given['options'].bias[0] = 7"), "changed its input `options.bias`"),
    }
    run = check(lab, on, NESTED, kernels)
    assert not any("same in every launch" in note for note in run.by_kernel["right"].get("notes", ()))


EVERY_TYPE = """
TYPES = sorted({each for each in vars(torch).values() if isinstance(each, torch.dtype)}, key=str)
def make(n):
    numbers = torch.rand(n, 16) * 3 + 1
    def of(dtype):
        try:
            return numbers.to(dtype)
        except (RuntimeError, NotImplementedError):  # a packed type
            return numbers.view(dtype)
    return {str(dtype): of(dtype) for dtype in TYPES if not str(dtype).startswith("torch.q")},
def f(tensors):
    return {name: each.view(torch.uint8).flip(0).view(each.dtype) for name, each in tensors.items()}
"""


def test_every_dtype(lab, on):
    def spoiled(name):
        change = f"r['torch.{name}'].view(torch.uint8)[0] ^= 0x30"
        return (
            f"import ref\ndef f(t):\n    r = ref.f(t)\n    {change}\n    return r",
            f"`result.torch.{name}` differ",
        )

    names = ["bfloat16", "complex32", "complex128", "float8_e4m3fnuz", "float4_e2m1fn_x2", "uint64"]
    check(
        lab,
        on,
        EVERY_TYPE,
        {"right": ("from ref import f", "")} | {n: spoiled(n) for n in names},
        cases="{ n = 8 }",
    )


MODULE = """
def make(n): return torch.randn(8, n)
class f(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(n, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 2)
    def forward(self, x): return self.last(nn.functional.dropout(self.norm(self.first(x)), 0.25))
"""


def test_a_module_shares_the_reference_s_weights(lab, on):
    other_order = MODULE.replace("super().__init__()", "super().__init__(); torch.rand(5)")
    kernels = {
        "other_order": (other_order, ""),
        "by_seed": (
            MODULE.replace("self.last", "self.head"),
            {"backward": "lacks the reference's `last.weight`"},
        ),
        "momentum": (
            MODULE.replace("1d(4)", "1d(4, momentum=0.5)"),
            {"forward": "`norm.running_mean`", "backward": "`norm.running_mean`"},
        ),
        "frozen": (
            MODULE.replace("self.first(x)", "x @ self.first.weight.detach().T"),
            {"backward": "`first.weight` no gradient"},
        ),
        "function": ("def f(x): return x", "the reference is a module with weights"),
    }
    check(lab, on, MODULE, kernels, harness="backward = true", cases="{ n = 16 }")


def test_a_module_may_be_an_argument(lab, on):
    reference = "def make(n): return torch.randn(3, n), nn.Linear(n, 5)\ndef f(x, layer): return layer(x)"
    packs = "def pack(x, layer): return layer.weight.T.clone()\ndef f(w, x, layer): return x @ w + layer.bias"
    kernels = {
        "packs": (packs, ""),
        "no_bias": ("def f(x, layer): return x @ layer.weight.T", "`result` differ"),
    }
    project(lab, reference, {name: text for name, (text, _) in kernels.items()}, 'fixed = "layer"')
    lab.edit("vfunc.toml", '"kernels/*.py"', '["packs", "kernels/no_bias.py"]')
    lab.edit(
        "vfunc.toml", "[harnesses", '[kernels.packs]\nsource = "kernels/packs.py"\nsetup = "pack"\n[harnesses'
    )
    assert lab.vfunc("test", "--on", on).statuses == {"packs": "passed", "no_bias": "wrong"}
    lab.edit("vfunc.toml", '"layer"', '"layer.bias"')
    assert "not with other inputs" in lab.vfunc("test", "--on", on, "-k", "packs").result["message"]


OPTIMIZER = """
def make(n):
    weight = nn.Parameter(torch.randn(n))
    weight.grad = torch.randn(n)
    return weight, {"step": 1, "mean": torch.zeros(n)}, torch.Generator()
def f(weight, state, generator):
    state["step"] += 1
    state["mean"] = state["mean"] + weight.grad / state["step"]
    weight.data = weight.data - state["mean"] * torch.rand(1, generator=generator).item()
"""


def test_what_a_call_sets_anew_in_its_arguments_is_compared_and_undone(lab, on):
    reference = OPTIMIZER.replace(
        "def make(n):", "def make(n, device):\n    torch.set_default_device(device)"
    )
    reference = reference.replace("torch.rand(1, ", "torch.rand(1, device='cpu', ")
    kernels = {
        "same": (reference, ""),
        "in_place": (reference.replace("weight.data = weight.data -", "weight.data -="), ""),
        "no_step": (
            reference.replace("+= 1", "+= 0").replace('/ state["step"]', "/ 2"),
            "`state.step afterwards`",
        ),
        "no_update": (reference.replace("weight.data = ", "_ = "), "`weight afterwards` differ"),
    }
    check(lab, on, reference, kernels)


NORMED = """
def make(n): return torch.randn(n, 8), nn.Parameter(torch.randn(8))
def f(x, bias): return nn.functional.batch_norm(x + bias, None, None, training=True).sin()
"""


def test_a_gradient_that_is_only_rounding_fails_no_right_kernel(lab, on):
    kernels = {
        "wider": (NORMED.replace("x + bias", "x.double() + bias").replace(".sin()", ".sin().float()"), ""),
        "exact": (NORMED.replace("x + bias", "x + 0 * bias"), ""),
        "bias": (
            NORMED.replace(".sin()", ".sin() + bias - bias.detach()"),
            {"backward": "`grad_bias` differ"},
        ),
        "x": (NORMED.replace(".sin()", ".sin() + x - x.detach()"), {"backward": "`grad_x` differ"}),
    }
    check(lab, on, NORMED, kernels, harness="backward = true")


GATED = """
def make(n, device): return torch.randn(n, device=device), torch.randn(n, device=device), torch.arange(n, device=device)
def f(x, gate, steps): return x * gate.sigmoid(), steps + 1
"""
FUNCTION = """
class f(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate, steps):
        ctx.save_for_backward(x, s := gate.sigmoid())
        return x * s, steps + 1
    @staticmethod
    def backward(ctx, dy, _):
        x, s = ctx.saved_tensors
        return dy * s, dy * x * s * (1 - s), None
"""


def test_each_gradient_is_checked(lab, on):
    kernels = {
        "right": (FUNCTION, ""),
        "slope": (FUNCTION.replace("(1 - s)", "(1 + s)"), {"backward": "elements of `grad_gate` differ"}),
        "ones": (FUNCTION.replace("dy * s,", "s,"), {"backward": "elements of `grad_x` differ"}),
        "unwritten": (FUNCTION.replace("dy * s,", "torch.empty_like(x),"), {"backward": "`grad_x`"}),
        "scribbles": (
            FUNCTION.replace("dy * s, dy * x * s", "dy.mul_(s), dy * x"),
            {"backward": "input `grad_result[0]`"},
        ),
        "detached": ("import ref\nf = torch.no_grad()(ref.f)", {"backward": "`result[0]` has no gradient"}),
    }
    run = check(lab, on, GATED, kernels, harness="backward = true", target='baseline = "reference"')
    right = [result for result in run.results if result["kernel"] == "right"]
    assert [each["case_label"] for each in right] == ["n=1000,phase=forward", "n=1000,phase=backward"]
    if on != "cpu":
        forward, backward = ({each["name"] for each in result["launches"]} for result in right)
        assert any("sigmoid" in name for name in forward) and not any("sigmoid" in name for name in backward)
        assert all("vs_baseline" in result for result in right)


REGISTERS = """
@torch.library.custom_op("mine::f", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor: return x * FACTOR
def f(x): return torch.ops.mine.f(x)
"""
DEFINES = """
torch.library.define("other::f", "(Tensor x) -> Tensor")
torch.library.impl("other::f", "default", lambda x: 2 * x)
f = torch.ops.other.f
"""
USUAL = "def f(x):\n    assert torch.get_float32_matmul_precision() == 'highest'\n    return 2 * x"


def test_a_kernel_that_changes_torch_affects_no_other(lab, on):
    kernels = {
        "a_usual": (USUAL, ""),
        "b_registers": (REGISTERS.replace("FACTOR", "2"), ""),
        "c_same_name": (REGISTERS.replace("FACTOR", "3"), "`result` differ"),
        "d_defines": (DEFINES, ""),
        "e_defines_too": (DEFINES, ""),
        "f_sets_tf32": ("torch.set_float32_matmul_precision('high')\ndef f(x): return 2 * x", ""),
        "g_usual": (USUAL, ""),
    }
    check(lab, on, DOUBLES, kernels, cases="{ n = [10, 20] }")


def test_a_compiled_reference_is_a_kernel_of_one_line(lab, on):
    kernels = {"compiled": ("import ref; f = torch.compile(ref.f)", "")}
    run = check(lab, on, GATED, kernels, harness="backward = true", target='baseline = "reference"')
    assert all(each["cached"] for each in lab.ok("test" if on == "cpu" else "bench", "--on", on).results), (
        run.stderr
    )


@pytest.mark.parametrize(
    ("reference", "harness", "message"),
    [
        ("def make(): return torch.ones(2)\ndef f(x): return 'text'", "", "returned `result` of type str"),
        ("def make(): return torch.ones(2)\ndef f(x): pass", "", "returns no tensor or number"),
        ("def make(): return torch.ones(2), lambda: 1\ndef f(x, g): return x", "", "cannot be pickled"),
        (
            "def make(): return torch.eye(2).to_sparse()\ndef f(x): return x",
            "",
            "`x` is a tensor that is not dense",
        ),
        (DOUBLES, "rtol = { y = 1 }", "`y` in the harness's `rtol` is not an output"),
    ],
)
def test_a_mistake_in_the_harness_is_named(lab, reference, harness, message):
    project(lab, reference, {"k": "def f(x): return x"}, harness)
    result = lab.vfunc("test", "--on", "cpu").result
    assert result["status"] == "error" and message in result["message"]
