"""vfunc with other tools: doit, ninja, clangd, pip and its own Python interface."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import PRINTS_VALUE, PROGRAM, ROOT, VFUNC, Workspace


def needs(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


def tool(project, *command, **options):
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def doit(project, *arguments):
    return tool(project, sys.executable, "-m", "doit", *arguments)


@pytest.mark.slow
def test_tasks_in_a_dodo_file_come_after_its_headers_and_before_its_checks(project):
    project.write("vfunc.toml", PROGRAM + "defines = { SPARE = [1] }")
    project.write("k.cu", '#include "value.h"\n#include "hand.h"' + PRINTS_VALUE)
    project.write("hand.h", "#define VALUE GENERATED + 10")
    project.write("value.txt", "1")
    project.write(
        "dodo.py",
        """
        from vfunc_tasks import doit_tasks

        def task_answer():
            return {"file_dep": ["build/t/k[SPARE=1]"], "actions": ["'build/t/k[SPARE=1]' > answer"]}

        def task_kernels():
            yield from doit_tasks(file_dep=["value.h"])

        def task_header():
            write = "echo '#define GENERATED' $(cat value.txt) > value.h"
            return {"file_dep": ["value.txt"], "targets": ["value.h"], "actions": [write]}
        """,
    )
    for name, text, answer in (
        ("value.txt", "1", "11"),
        ("value.txt", "2", "12"),
        ("hand.h", "#define VALUE 5", "5"),
    ):
        project.write(name, text)
        doit(project, "answer")
        assert (project.root / "answer").read_text() == answer
    assert "-- kernels:t/k[SPARE-1]" in doit(project)


def test_doit_works_on_a_bare_manifest(project):
    project.write("vfunc.toml", PROGRAM)
    project.write("k.cu", "#define VALUE 3" + PRINTS_VALUE)
    project.write("doit.cfg", "[GLOBAL]\nloader = vfunc")
    assert "build:t/k" in doit(project, "list", "--all")
    doit(project, "run")
    assert project.prints() == "3"


@pytest.mark.slow
def test_the_ninja_file_builds_the_same_programs_without_vfunc(tmp_path):
    project = Workspace(tmp_path / "my project", tmp_path / "cache")
    project.write(
        "vfunc.toml", PROGRAM + 'include = "my headers"\ndefines = { TENS = [10, 20], TEXT = \'"a, b"\' }'
    )
    project.write("my headers/value.h", "#define VALUE TENS + int(sizeof TEXT)")
    project.write("k.cu", '#include "value.h"' + PRINTS_VALUE)
    assert project.text("ninja").code == 0
    assert [project.prints(f"build/t/k[TENS={tens}]") for tens in (10, 20)] == ["15", "25"]
    assert "vfunc " not in (project.root / "build/build.ninja").read_text().split("\n", 1)[1]
    assert "no work to do" in project.text("ninja").stdout
    project.write("my headers/value.h", "#define VALUE TENS")
    tool(
        project, shutil.which("ninja", path=os.path.dirname(sys.executable)) or needs("ninja"), "-C", "build"
    )
    assert project.prints("build/t/k[TENS=20]") == "20"


@pytest.mark.slow
def test_the_ninja_file_builds_declared_kernels_too(example):
    gemm = example("gemm")
    assert gemm.text("ninja", "gemm/all").code == 0
    assert len(list(gemm.root.glob("build/.obj/*/kernel.cubin"))) == 3


@pytest.mark.slow
def test_clangd_resolves_a_kernels_includes_and_defines(example):
    gemm, clangd = example("gemm"), needs("clangd")
    gemm.ok("export", "compdb")

    def errors():
        done = subprocess.run(
            [clangd, "--check=kernels/tiled.cu", "--check-lines=1"],
            cwd=gemm.root,
            capture_output=True,
            text=True,
        )
        return [line for line in done.stderr.splitlines() if line.startswith("E[")]

    assert errors() == []
    database = gemm.root / "compile_commands.json"
    entries = json.loads(database.read_text())
    for entry in entries:
        entry["arguments"] = [word for word in entry["arguments"] if not word.startswith("-DTILE")]
    database.write_text(json.dumps(entries))
    assert any("TILE" in line for line in errors())


ASK = {
    "bash": 'eval "$(vfunc completion bash)"; COMP_LINE="{line}"; COMP_POINT=${{#COMP_LINE}}; _vfunc; printf "%s\\n" "${{COMPREPLY[@]}}"',
    "fish": 'vfunc completion fish | source; complete -C "{line}"',
    "zsh": 'compdef() {{}}; compadd() {{ print -l -- ${{(P)2}} }}; eval "$(vfunc completion zsh)"; '
    'line="{line}"; words=("${{(@s: :)line}}"); CURRENT=$#words; _vfunc',
    "pwsh": "vfunc completion powershell | Out-String | Invoke-Expression; $l = '{line}'; "
    "(TabExpansion2 $l $l.Length).CompletionMatches.ListItemText",
}


@pytest.mark.slow
@pytest.mark.parametrize("shell", ASK)
def test_completion_in_real_shells(example, tmp_path, shell):
    gemm, program = example("gemm"), needs(shell)
    gemm.script("../bin/vfunc", f'exec {" ".join(VFUNC)} "$@"')
    gemm.env["PATH"] = f"{tmp_path}/bin:{os.environ['PATH']}"
    for line, expected in (
        ("vfunc be", ["bench"]),
        ("vfunc test --kernel na", ["naive"]),
        ("vfunc test --on ", ["cpu", "local", "remote"]),
    ):
        assert sorted(tool(gemm, program, "-c", ASK[shell].format(line=line)).split()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(example, tmp_path, route):
    if route == "git" and not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    hello, site, source = example("hello"), tmp_path / "site", f"git+{ROOT.as_uri()}"
    if route == "wheel":
        tool(hello, sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
        [source] = tmp_path.glob("*.whl")
        assert {"vfunc_tasks/runtime/native/tracer.cpp", "vfunc_tasks/py.typed"} <= set(
            zipfile.ZipFile(source).namelist()
        )
    tool(
        hello,
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--target",
        site,
        source,
    )
    hello.env["PYTHONPATH"] = str(site)
    shown = tool(hello, site / "bin/vfunc", "run", "--on", "cpu", "-v")
    assert "Hello from thread 3" in shown and f"{site}/vfunc_tasks/emulator" in shown
