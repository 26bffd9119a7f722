"""What `Project.load` loads: only what passed, as it was when it passed."""

import pytest
from support import SCALE, scale_kernel
from tuned_project import write_tuned

from vfunc_tasks import Project, UsageError, VfuncError

torch = pytest.importorskip("torch")
pytestmark = [
    pytest.mark.usefixtures("in_this_process"),
    pytest.mark.filterwarnings("ignore:.* only under emulation"),
]


@pytest.mark.slow
def test_an_edit_gives_a_new_operator_and_a_wrong_edit_gives_none(scale, device):
    x = torch.ones(5, device=device)
    with Project(scale.root) as project:
        twice = project.load("t")
        assert twice(x).tolist() == [2] * 5 and project.load("t") is twice
        scale.edit("kernels/k.cu", "2 * x", "3 * x")
        with pytest.raises(VfuncError, match=r"t/k did not pass in the case n=1000 \(wrong\)"):
            project.load("t")
        scale.edit("reference.py", "2 * x", "3 * x")
        assert project.load("t")(x).tolist() == [3] * 5 and twice(x).tolist() == [2] * 5


@pytest.mark.slow
def test_it_says_when_there_was_no_gpu(scale, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="t was checked only under emulation"):
        Project(scale.root).load("t")


@pytest.mark.slow
def test_a_python_kernel_keeps_the_files_that_were_checked(scale, device):
    scale.edit("vfunc.toml", "*.cu", "k.py")
    scale.write(
        "kernels/k.py", "def scale(x):\n    from tools.numbers import factor\n    return factor() * x\n"
    )
    scale.write("tools/numbers.py", "def factor():\n    return int(open(__file__[:-2] + 'txt').read())\n")
    scale.write("tools/numbers.txt", "2")
    twice = Project(scale.root).load("t")
    scale.write("tools/numbers.txt", "7")
    if device == "cpu" and torch.cuda.is_available():  # its emulated form has not been checked yet
        with pytest.raises(VfuncError, match=r"tools/numbers\.txt has changed since the kernel was checked"):
            twice(torch.ones(2))
    else:
        assert twice(torch.ones(2, device=device)).tolist() == [2, 2]


@pytest.mark.slow
@pytest.mark.gpu
def test_an_output_that_a_python_kernel_makes_is_not_copied(scale):
    scale.edit("vfunc.toml", "*.cu", "k.py")
    kernel = """
        import torch, weakref
        made = []
        def scale(x):
            if len(x) == 3:  # whether the caller still holds the last output's memory
                return torch.full_like(x, made[-1]() is not None)
            made.append(weakref.ref((y := 2 * x).untyped_storage()))
            return y
    """
    scale.write("kernels/k.py", kernel)
    twice = Project(scale.root).load("t")
    y = twice(torch.ones(5, device="cuda"))
    assert y.tolist() == [2] * 5 and twice(y[:3]).tolist() == [1] * 3


@pytest.mark.slow
def test_a_fault_in_an_emulated_call_is_an_error_and_the_next_call_works(scale):
    scale.write("kernels/k.cu", scale_kernel("if (n == 13) __trap(); if (i < n) y[i] = 2 * x[i];"))
    twice = Project(scale.root).load("t")
    with pytest.raises(RuntimeError, match=r"t \(kernel k\) failed with cudaErrorLaunchFailure"):
        twice(torch.ones(13))
    assert twice(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.slow
def test_of_several_kernels_a_call_uses_the_first_that_it_suits(scale, device):
    scale.edit("vfunc.toml", '["kernels/*.cu"]', '["even", "any"]')
    scale.edit("vfunc.toml", "n = 1000", "n = [2, 3]")
    tables = '[kernels.even]\nsource = "k.py"\nrequires = "n % 2 == 0"\nparams.mark = 1\n[kernels.any]\nsource = "k.py"\nparams.mark = [2, 3]\n'
    scale.write("vfunc.toml", (scale.root / "vfunc.toml").read_text() + tables)
    scale.write("k.py", "def scale(x, n, mark):\n    return 2 * x + (mark if n > 3 else 0)\n")
    marked = Project(scale.root).load("t", ["even", "any"])
    assert [marked(torch.zeros(n, device=device))[0].item() for n in (4, 5)] == [1, 2]


@pytest.mark.slow
def test_a_tuned_kernel_runs_its_winner_or_the_variant_that_is_named(scale, device):
    write_tuned(scale, torch.cuda.get_device_name() if device == "cuda" else "A100")
    with Project(scale.root) as project:
        tuned, named = project.load("t"), project.load("t", "k[W=3]")
        widths = [tuned(torch.zeros(n, device=device))[0].item() for n in (14, 4000, 4002, 4001)]
        assert widths == ([2, 4, 2, 1] if device == "cuda" else [1] * 4)
        assert named(torch.zeros(15, device=device))[0] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tt"], "unknown target `tt`"),
        (["t", "kk"], "unknown kernel `kk`"),
        (["program"], "no harness with a `signature`"),
    ],
)
def test_what_cannot_be_loaded_is_refused_by_name(scale, arguments, message):
    scale.write("vfunc.toml", SCALE + '[targets.program]\nkernels = "kernels/k.cu"\n')
    with pytest.raises(UsageError, match=message):
        Project(scale.root).load(*arguments)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("k.cu", "#include <torch/extension.h>\nat::Tensor scale(at::Tensor x) { return 2 * x; }"),
        ("k.py", "from torch.utils.cpp_extension import load_inline"),
    ],
)
def test_a_torch_extension_is_refused_before_it_is_built(scale, file, text):
    scale.edit("vfunc.toml", "kernels/*.cu", file)
    scale.write(file, text)
    with pytest.raises(VfuncError, match="a torch extension, so it cannot be loaded or exported"):
        Project(scale.root).load("t")


BACKWARD = """backward = "back"
[harnesses.back]
signature = ["grad_y: in f32[n]", "grad_x: out f32[n]", "n: i32"]
reference = "reference.py:scale"
[targets.back]
harness = "back"
kernels = "kernels/k.cu"
test = [{ n = 1 }]
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('backward = "back"', 'backward = "bak"', "did you mean `back`?"),
        ("grad_y", "dy", "`dy` of `back` is not named as an input, an output or an output's gradient of `t`"),
        ("grad_x", "grad_z", "`grad_z` of `back` is not named as the gradient of an input of `t`"),
        ("grad_y", "y", "`back` takes the gradient of no output"),
        ("grad_x: out", "grad_x: inout", "`back` changes `grad_x` in place"),
    ],
)
def test_a_backward_that_does_not_fit_is_a_mistake_in_the_manifest(scale, old, new, message):
    scale.write("vfunc.toml", SCALE + BACKWARD.replace(old, new))
    run = scale.text("check")
    assert run.code == 5 and message in run.stderr and 'backward = "ba' in run.stderr
