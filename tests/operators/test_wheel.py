"""`vfunc export wheel`, and its wheels in an environment that has neither vfunc nor nvcc."""

import base64
import csv
import hashlib
import io
import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.metadata import Metadata
from packaging.utils import parse_wheel_filename
from support import SCALE, has_gpu
from tuned_project import write_tuned

torch = pytest.importorskip("torch")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def fresh_python(folder, wheel):
    """A new virtual environment, in which pip installs the wheel. torch and its like are links to ours."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    for path in Path(torch.__file__).parents[1].iterdir():
        if not (
            "vfunc" in path.name or "nvcc" in path.name or path.suffix == ".pth" or path.name == "__pycache__"
        ):
            (packages / path.name).symlink_to(path)
    python, env = folder / "bin/python", {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
    env |= {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-index", wheel], env=env, check=True)

    def run(script):
        start = (
            f"import importlib.util as u, torch; assert not u.find_spec('vfunc_tasks'); device = {DEVICE!r}\n"
        )
        done = subprocess.run(
            [python, "-c", start + script], cwd=folder, env=env, capture_output=True, text=True
        )
        return done.stdout if done.returncode == 0 else done.stderr

    return run


@pytest.mark.slow
@pytest.mark.xdist_group("operators")
def test_a_wheel_is_valid_and_works_without_vfunc(sample, tmp_path):
    pytest.importorskip("triton")
    run = sample.ok(
        "export",
        "wheel",
        "-t",
        "scale",
        "-t",
        "add",
        "-k",
        "cuda",
        "-k",
        "python/scale.py",
        "-o",
        tmp_path / "dist",
    )
    [wheel] = (tmp_path / "dist").glob("*.whl")
    assert run.document["paths"] == [str(wheel)]
    assert ("checked only under emulation" in str(run.document.get("warnings"))) == (not has_gpu())
    name, version, _, [tag] = parse_wheel_filename(wheel.name)
    archive, info = zipfile.ZipFile(wheel), f"sample_ops-{version}.dist-info"
    metadata = Metadata.from_email(archive.read(f"{info}/METADATA"), validate=True)
    assert (name, metadata.version, tag.platform[:6]) == ("sample-ops", version, "linux_")
    assert {each.name for each in metadata.requires_dist} - {"numpy"} == {"torch", "triton"}
    record = {
        path: digest for path, digest, _ in csv.reader(io.StringIO(archive.read(f"{info}/RECORD").decode()))
    }
    assert record.keys() == set(archive.namelist()) and not any("reference" in path for path in record)
    for path in record.keys() - {f"{info}/RECORD"}:
        assert (
            record[path] + "="
            == "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(archive.read(path)).digest()).decode()
        )

    script = """if True:
        import sample_ops
        x, w = torch.ones(2, 3, device=device, requires_grad=True), torch.arange(3.0, device=device)
        sample_ops.scale(x, w, 2.0).sum().backward()
        sample_ops.add(w.int(), total := w.int())
        print(sample_ops.__all__, x.grad[0].tolist(), total.tolist(), torch.ops.sample_ops.scale(x, w, 3.0)[1].tolist())
    """
    expected = "['scale', 'add', 'scale_backward'] [0.0, 2.0, 4.0] [0, 2, 4] [0.0, 3.0, 6.0]\n"
    assert fresh_python(tmp_path / "env", wheel)(script) == expected


@pytest.mark.slow
@pytest.mark.xdist_group("operators")
def test_a_triton_wheel_holds_its_modules(sample, tmp_path):
    pytest.importorskip("triton")
    [wheel] = sample.ok("export", "wheel", "-t", "scale", "-k", "triton", "-o", tmp_path).document["paths"]
    script = "from sample_ops import scale; x = torch.ones(1, 2, device=device); print(scale(x, x[0], 4.0).tolist())"
    assert (
        wheel.endswith("-py3-none-any.whl")
        and fresh_python(tmp_path / "env", wheel)(script) == "[[4.0, 4.0]]\n"
    )


@pytest.mark.slow
@pytest.mark.xdist_group("operators")
def test_a_kernel_that_needs_a_gpu_is_exported_with_a_warning(sample, tmp_path):
    run = sample.ok("export", "wheel", "-t", "swap", "-o", tmp_path, CUDA_VISIBLE_DEVICES="")
    [warning] = run.document["warnings"]
    assert warning.startswith("swap/swap is built for sm_90, and not checked: needs a GPU")
    assert b"not checked: needs a GPU" in b"".join(
        map((archive := zipfile.ZipFile(*run.document["paths"])).read, archive.namelist())
    )


@pytest.fixture
def chosen_on(scale, monkeypatch):
    """Exports the project. The function that it returns says what the wheel would run on a GPU that is not here."""
    from vfunc_tasks.operators import arguments, choice

    def export():
        [wheel] = scale.ok("export", "wheel").document["paths"]
        description = json.loads(zipfile.ZipFile(scale.root / wheel).read("project/_kernels/operators.json"))[
            "t"
        ]

        def on(name, major, minor, n=1):
            gpu = SimpleNamespace(name=name, major=major, minor=minor)
            monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
            call = arguments.Arguments("t", description, [torch.ones(n)])
            call.device = torch.device("cuda:0")
            variant, code = choice.choose(call)
            return variant["kernel"], code["archs"]

        return on

    return export


@pytest.mark.slow
def test_it_holds_code_for_each_arch_and_names_them_on_another_gpu(scale, chosen_on):
    scale.write("vfunc.toml", '[project]\narchs = ["sm_80", "sm_90"]\nversion = "1.2"\n' + SCALE)
    on = chosen_on()
    assert list(scale.root.glob("build/wheels/project-1.2-py3-none-linux_*.whl"))
    assert "sm_80" in on("A10", 8, 6)[1] and "sm_90" in on("H100", 9, 0)[1]
    with pytest.raises(RuntimeError, match="t: it was built for sm_80, sm_90, and this RTX 5090 is sm_120"):
        on("RTX 5090", 12, 0)


@pytest.mark.slow
def test_it_holds_the_winners_of_every_gpu(scale, chosen_on):
    write_tuned(scale, "A100")
    on = chosen_on()
    calls = [("A100", 10), ("A100", 4000), ("A100", 4002), ("Other", 4000)]
    assert [on(gpu, 8, 0, n)[0] for gpu, n in calls] == ["k[W=2]", "k[W=4]", "k[W=2]", "k[W=1]"]
    scale.edit("vfunc.tuned.toml", "params.W = 4", 'params.W = 4\ncode = "0123456789abcdef"')
    assert "t/k was tuned for older code on A100" in scale.ok("export", "wheel").stderr


@pytest.mark.slow
def test_a_new_wheel_has_a_new_version_and_replaces_only_vfuncs_own(scale):
    theirs = scale.write("dist/project-0+h123-py3-none-any.whl", "someone else's")
    [first] = scale.ok("export", "wheel", "-o", "dist").document["paths"]
    data = (scale.root / first).read_bytes()
    assert scale.ok("export", "wheel", "-o", "dist").document["paths"] == [first]
    assert (scale.root / first).read_bytes() == data

    scale.edit("kernels/k.cu", "2 * x", "3 * x")
    wrong = scale.vfunc("export", "wheel", "-o", "dist")
    assert wrong.code == 3 and "t/k did not pass" in wrong.document["error"]["message"]
    assert set(scale.root.glob("dist/*.whl")) == {theirs, scale.root / first}

    scale.edit("reference.py", "2 * x", "3 * x")
    [second] = scale.ok("export", "wheel", "-o", "dist").document["paths"]
    assert second != first and set(scale.root.glob("dist/*.whl")) == {theirs, scale.root / second}


@pytest.mark.parametrize(
    ("top", "arguments", "message"),
    [
        ('[project]\nname = "torch"', ["wheel"], "a wheel named `torch` would hide another package"),
        ('[project]\nversion = "first"', ["wheel"], "the project's version `first` is not like `1.2.0`"),
        ("", ["wheel", "--case", "n=1000"], "checked in all of their test cases"),
        ("", ["ninja", "-o", "x"], "--output is for `vfunc export wheel`"),
    ],
)
def test_mistakes_are_refused_before_anything_is_built(scale, top, arguments, message):
    scale.write("vfunc.toml", top + SCALE)
    run = scale.vfunc("export", *arguments)
    assert run.code and message in run.document["error"]["message"] and not run.document["steps"]


READS = """
import importlib, pathlib
FACTOR = int(pathlib.Path(__file__).with_name(importlib.import_module("names").FILE).read_text())
def scale(x): return FACTOR * x
"""


@pytest.mark.slow
def test_a_wheel_holds_what_the_kernel_read_and_nothing_that_only_the_reference_did(lab):
    lab.write("vfunc.toml", SCALE.replace("kernels/*.cu", "k.py") + 'data = ["factor.txt", "secret.txt"]\n')
    lab.write("reference.py", "def scale(x): return int(open('secret.txt').read()) * x")
    for name, text in {
        "k.py": READS,
        "names.py": "FILE = 'factor.txt'",
        "factor.txt": "2",
        "secret.txt": "2",
    }.items():
        lab.write(name, text)
    [wheel] = lab.ok("export", "wheel").document["paths"]
    names = {name.rpartition("/")[2] for name in zipfile.ZipFile(lab.root / wheel).namelist()}
    assert {"k.py", "names.py", "factor.txt"} <= names and not {"secret.txt", "reference.py"} & names
