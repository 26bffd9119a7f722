"""`pytest vfunc.toml`, through the installed entry point."""

import re
import subprocess
import sys

import pytest
from support import REFERENCE, SCALE, scale_kernel

MANIFEST = SCALE.replace('["kernels/*.cu"]', '["kernels/*.cu", "swept"]').replace(
    "n = 1000", "n = [64, 1000]"
)
MANIFEST += '[kernels.swept]\nsource = "kernels/right.cu"\nparams.A = [1, 2]\nrequires = "n % 32 == 0"\n'


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", MANIFEST)
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/right.cu", scale_kernel())
    lab.write("kernels/ragged.cu", scale_kernel("if (i < n / 32 * 32) y[i] = 2 * x[i];"))
    lab.write("kernels/typos.cu", "int a = first_typo;\nint b = second_typo;")
    return lab


def run_pytest(workspace, *arguments):
    env = {name: value for name, value in workspace.env.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=workspace.root, env=env, capture_output=True, text=True)


def outcomes(run):
    found = re.findall(
        r"^(?:\[gw\d\] \[ *\d+%\] (\w+) vfunc.toml::t::(\S+)|vfunc.toml::t::(\S+) (\w+))", run.stdout, re.M
    )
    return {name or own_name: outcome or own for outcome, name, own_name, own in found}


def test_plain_pytest_collects_nothing_new_and_imports_no_engine(scale):
    scale.write(
        "test_own.py",
        """
        import sys
        def test_modules():
            ours = sorted(name for name in sys.modules if name.startswith("vfunc_tasks"))
            assert ours == ["vfunc_tasks", "vfunc_tasks.integrations", "vfunc_tasks.integrations.pytest_plugin"]
        """,
    )
    run = run_pytest(scale)
    assert run.returncode == 0 and "collected 1 item\n" in run.stdout, run.stdout


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "2"])
def test_each_kernel_and_case_is_a_test_with_vfuncs_verdict(scale, workers):
    run = run_pytest(scale, "vfunc.toml", "-v", "-rs", "--vfunc-on", "cpu", "-n", workers)
    assert run.returncode == 1 and outcomes(run) == {
        "ragged[n=64]": "PASSED",
        "ragged[n=1000]": "FAILED",
        "right[n=64]": "PASSED",
        "right[n=1000]": "PASSED",
        "typos[n=64]": "FAILED",
        "typos[n=1000]": "FAILED",
        "swept[A=1-n=64]": "PASSED",
        "swept[A=2-n=64]": "PASSED",
        "swept[A=1-n=1000]": "SKIPPED",
        "swept[A=2-n=1000]": "SKIPPED",
    }, run.stdout
    assert re.search(r"Wrong t/ragged n=1000 \(emulated\): .*never written", run.stdout)
    assert 'kernels/typos.cu:2: identifier "second_typo" is undefined' in run.stdout
    assert "requires n % 32 == 0" in run.stdout and "vfunc ran kernels on the CPU, emulated" in run.stdout


@pytest.mark.slow
def test_only_the_selected_tests_run(scale):
    run = run_pytest(scale, "vfunc.toml", "-v", "--vfunc-on", "cpu", "-k", "(ragged or A:2) and n:64")
    assert outcomes(run) == {"ragged[n=64]": "PASSED", "swept[A=2-n=64]": "PASSED"}
    run = run_pytest(scale, "vfunc.toml::t::ragged[n=1000]", "-v", "--vfunc-on", "cpu")
    assert outcomes(run) == {"ragged[n=1000]": "FAILED"}


def test_a_mistake_in_the_manifest_is_an_error_of_collection(scale):
    scale.edit("vfunc.toml", 'harness = "scale"', 'harness = "scael"')
    run = run_pytest(scale, "vfunc.toml")
    assert run.returncode == 2 and "did you mean `scale`?" in run.stdout and "Traceback" not in run.stdout
