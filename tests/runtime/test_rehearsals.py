"""Triton's kernels are compiled ahead, side by side and without the GPU, and never served stale."""

import contextlib
import os
import sys

import pytest
from support import REFERENCE, SCALE
from support.made_up_times import GPU

from vfunc_tasks.measure import rehearsals
from vfunc_tasks.measure.cases import PreparedCase
from vfunc_tasks.measure.executor import Executor, RunnerConfig
from vfunc_tasks.measure.measurement import Candidate
from vfunc_tasks.system.process import Processes
from vfunc_tasks.system.scratch import Scratch

pytest.importorskip("triton")
pytestmark = pytest.mark.slow
KERNEL = """
import os, subprocess, time, torch, triton
import triton.language as tl
{top}

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    {compiled}
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, {factor} * tl.load(x + i, i < n), i < n)

def scale(x, BLOCK=64):
    assert x.is_cuda
    {called}
    twice[(triton.cdiv(len(x), BLOCK),)](x, y := torch.empty_like(x), len(x), BLOCK)
    return y
"""
SAYS_IF_FOUND = 'triton.knobs.compilation.listener = lambda cache_hit, **_: cache_hit and print("found")'


def kernel(top="", compiled="", factor="2", called=""):
    return KERNEL.format(top=top, compiled=compiled, factor=factor, called=called)


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    """A folder on Python's path, as `pip install --target` leaves it."""
    folder = tmp_path_factory.mktemp("target")
    (folder / "upgraded-1.dist-info").mkdir()
    (folder / "upgraded-1.dist-info/RECORD").write_text("upgraded.py,,\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(scope="module")
def executor(tmp_path_factory, packages):
    config = RunnerConfig(GPU, None, sys.executable, sys.executable, "", str(tmp_path_factory.mktemp("jit")))
    with (
        contextlib.closing(Scratch()) as scratch,
        contextlib.closing(Processes(2)) as processes,
        contextlib.closing(Executor(processes, scratch, config)) as executor,
    ):
        yield executor


@pytest.fixture
def rehearse(executor, project, tmp_path, monkeypatch):
    """Gives what each file's compile printed, and all PTX that is in this test's cache."""
    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache := tmp_path / "triton"))
    monkeypatch.setattr(rehearsals, "_SECONDS_PER_JOB", 2)  # this machine may be busy
    buffer = {"dtype": "f32", "shape": [99], "strides": [1], "bytes": 396, "input_offsets": [0, 0]}
    parameters = [buffer | {"name": "x", "role": "in"}, buffer | {"name": "y", "role": "out"}]
    layout = {"parameters": parameters, "scalars": [], "size": 792, "call": None, "site": ""}
    root = str(project.root)
    python = {"root": root, "path": [root], "entry": "scale", "setup": None, "slow": ["triton"]}

    def rehearse(**sources):
        for name, source in sources.items():
            project.write(f"{name}.py", source)
        kernels = [Candidate(n, "", None, None, {}, False, python | {"file": f"{n}.py"}) for n in sources]
        printed = rehearsals.rehearse(executor, PreparedCase(layout, {}, {}, [], set()), kernels, 600)
        return printed, [path.read_text() for path in cache.rglob("twice.ptx")]

    return rehearse


def test_rehearsals_fill_tritons_cache_and_a_failing_one_costs_only_itself(rehearse):
    printed, compiled = rehearse(
        spins=kernel(factor=3, called="while True: pass"),
        sleeps=kernel(factor=4, called="time.sleep(500)"),
        broken=kernel(called="BLOCK = 33"),
        quiet=kernel(top='print("imported")', called='print("called")'),
        talks=kernel(compiled='tl.static_print("block", BLOCK)'),
    )
    assert len(compiled) == 2 and all(".target sm_80" in text for text in compiled)
    assert not {"imported", "called"} & {*printed["quiet"].splitlines()}
    shown = rehearsals.with_output({"output": "called\n"}, printed["talks"])
    assert shown["output"].endswith("block 64\ncalled\n")
    assert rehearsals.with_output(shown, printed["talks"]) == shown


def test_a_rehearsal_leaves_nothing_of_its_garbage_behind(rehearse, project):
    kept = project.root / "kept"
    project.write("kept/old", "old")
    acts = [
        "open({!r}, 'w')",
        "torch.save(x, {!r})",
        "x.cpu().numpy().tofile({!r})",
        "torch.from_file({!r}, shared=True, size=99).copy_(x)",
        "os.mkdir({!r})",
        f"os.rename({str(kept / 'old')!r}, {{!r}})",
        "subprocess.run(['touch', {!r}])",
        "os.system('touch ' + {!r})",
    ]
    sources = {f"k{n}": kernel(called=act.format(str(kept / "new"))) for n, act in enumerate(acts)}
    _, compiled = rehearse(**sources, reads=kernel(factor=3, called=f"open({str(kept / 'old')!r}).read()"))
    assert [path.name for path in kept.iterdir()] == ["old"] and len(compiled) == 1


HELPER = "@triton.jit\ndef helper({}): return {}\n"
# The top of the kernel's file, its factor, and config.py. An edit changes the NUMBER in them.
OUTSIDE_VALUES = {
    "an attribute": ("import config", "config.FACTOR", "FACTOR = NUMBER"),
    "by getattr": ("import config", "getattr(config, 'FACTOR')", "FACTOR = NUMBER"),
    "in a class": ("import config", "config.Sizes.factor", "class Sizes: factor = NUMBER"),
    "a dtype": ("TYPE = tl.floatNUMBER", "tl.load(x).to(TYPE)", ""),
    "in a tuple": ("import config", "config.SIZES[1]", "SIZES = tl.constexpr((1, NUMBER))"),
    "a default": ("F = tl.constexpr(NUMBER)\n" + HELPER.format("f: tl.constexpr = F", "f"), "helper()", ""),
    "in an object": (
        "import config",
        "getattr(config.SIZES, 'factor')",
        "class Sizes: pass\nSIZES = Sizes()\nSIZES.factor = NUMBER",
    ),
    "a class by getattr": ("import config", "getattr(config.Sizes, 'f')", "class Sizes: f = NUMBER"),
    "beside a function that cannot compile": (
        "import config",
        "getattr(config, 'FACTOR')",
        "FACTOR = NUMBER\ndef plain(): pass\n" + HELPER.format("", "plain()"),
    ),
    "a builtin of its own": (
        "import config",
        "config.factor()",
        "@tl.core.extern\ndef factor(_semantic=None): return tl.constexpr(NUMBER)",
    ),
    "a function": ("import config", "config.F()", HELPER.format("", "NUMBER") + "F = tl.constexpr(helper)"),
}


@pytest.mark.parametrize(("top", "factor", "config"), OUTSIDE_VALUES.values(), ids=OUTSIDE_VALUES)
def test_a_changed_value_that_tritons_key_lacks_is_compiled_anew(rehearse, project, top, factor, config):
    def compiled_after(number):
        project.write(
            "config.py", "import triton, triton.language as tl\n" + config.replace("NUMBER", number)
        )
        return rehearse(k=kernel(top.replace("NUMBER", number), factor=factor))[1]

    assert len(compiled_after("16")) == 1
    assert len(set(compiled := compiled_after("32"))) == 2
    assert sorted(compiled_after("16")) == sorted(compiled)


@pytest.mark.parametrize(
    ("folder", "kernel_file", "module"),
    [("my-packages", "k", "config"), ("own", "k", "wave"), ("own", "triton", "config")],
)
def test_no_name_of_a_file_or_folder_passes_for_a_package(rehearse, project, folder, kernel_file, module):
    source = kernel(f"import sys; sys.path.insert(0, {str(project.root / folder)!r})\nimport {module} as own")
    source = source.replace("2 * tl.load", "getattr(own, 'FACTOR') * tl.load")
    for count, factor in enumerate([16, 32], 1):
        project.write(f"{folder}/{module}.py", f"FACTOR = {factor}")
        assert len(set(rehearse(**{kernel_file: source})[1])) == count


BY_GETATTR = "getattr(own, 'FACTOR')"


@pytest.mark.parametrize("factor", [BY_GETATTR, "getattr(own.Sizes, 'factor')"])
def test_nor_does_the_name_under_which_a_file_is_loaded(rehearse, project, factor):
    spec = f"s = u.spec_from_file_location('random', {str(project.root / 'sizes.py')!r})"
    top = f"import importlib.util as u; {spec}; s.loader.exec_module(own := u.module_from_spec(s))"
    for count, number in enumerate([16, 32], 1):
        project.write("sizes.py", f"FACTOR = {number}\nclass Sizes: factor = {number}")
        assert len(set(rehearse(k=kernel(top, factor=factor))[1])) == count


@pytest.mark.parametrize("module", ["upgraded", "beside_a_package"])
def test_a_changed_module_on_pythons_path_is_compiled_anew(rehearse, packages, module):
    for count, number in enumerate([16, 320], 1):
        (packages / f"{module}.py").write_text(f"FACTOR = {number}")
        assert len(set(rehearse(k=kernel(f"import {module} as own", factor=BY_GETATTR))[1])) == count


def write_target(project, kernels='[kernels.k]\nsource = "k.py"\n'):
    project.write("vfunc.toml", SCALE.replace("kernels/*.cu", "k") + kernels)
    project.write("reference.py", f"{REFERENCE}def make(n):\n    import torch\n    return [torch.randn(n)]")


@pytest.mark.gpu
@pytest.mark.parametrize("takes_tensors", [False, True])
def test_the_runner_finds_what_was_rehearsed(project, takes_tensors):
    write_target(project, '[kernels.k]\nsource = "k.py"\nparams = { BLOCK = [32, 64], num_warps = [1, 2] }')
    manifest = (project.root / "vfunc.toml").read_text()
    signature = next(line for line in manifest.splitlines() if line.startswith("signature"))
    project.write(
        "vfunc.toml", manifest.replace(signature, 'inputs = "reference.py:make"' * takes_tensors or signature)
    )
    project.write("k.py", kernel(SAYS_IF_FOUND))
    assert [result["output"].split()[0] for result in project.ok("test", "-j", "4").results] == ["found"] * 4


@pytest.mark.gpu
def test_one_kernel_is_rehearsed_while_the_runner_starts_and_prints_all_once(project):
    write_target(project)
    project.write("k.py", kernel(f"{SAYS_IF_FOUND}; print('imported')", 'tl.static_print("compiled")'))
    [result] = project.ok("test", "-j", "2").results
    assert result["output"].split() == ["compiled", "imported", "found"]


@pytest.mark.gpu
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_an_edit_that_tritons_key_lacks_changes_the_verdict(project, jobs):
    write_target(project)
    project.write("k.py", kernel("import config", factor="config.FACTOR"))
    for factor, status in [(2, "passed"), (3, "wrong")]:
        project.write("config.py", f"FACTOR = {factor}")
        assert project.vfunc("test", "-j", jobs).statuses == {"k": status}


@pytest.mark.gpu
def test_a_script_is_compiled_anew_after_such_an_edit(project):
    script = kernel("import config", factor="config.FACTOR") + "print(scale(torch.ones(1).cuda()).item())"
    project.write("k.py", script)
    for factor in (2.0, 3.0):
        project.write("config.py", f"FACTOR = {factor}")
        assert project.text("run", "k.py").stdout == f"{factor}\n"
