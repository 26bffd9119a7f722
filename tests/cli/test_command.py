"""The command line: selectors, messages, exit codes and completion."""

import json
import os
import pty
import signal

import pytest
from support import PRINTS_VALUE, PROGRAM, REFERENCE, Watcher, processes_with, scale_kernel, wait_for

import vfunc_tasks


def listed(workspace, *arguments, **options):
    targets = workspace.ok("list", *arguments, **options).document["targets"]
    return [(t["name"], t["kernels"], [case["label"] for case in t["test"]]) for t in targets]


def test_selectors(example):
    gemm = example("gemm")
    assert listed(gemm, "-k", "tiled", "--case", "ragged") == [
        ("gemm", ["tiled[TILE=16]", "tiled[TILE=32]"], ["ragged"])
    ]
    assert listed(gemm, "-k", "tiled[TILE=32]", "-k", "naive")[0][1] == ["naive", "tiled[TILE=32]"]
    assert listed(gemm, "--case", "m=1", "--case", "m=127")[0][2] == ["m=1,n=1,k=1", "ragged"]
    assert listed(gemm, "--case", "m=1", "--case", "m=127", "--case", "k=33")[0][2] == ["ragged"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["test", "-t", "gem"], "did you mean `gemm`?"),
        (["test", "-k", "tilde"], "did you mean `tiled`?"),
        (["test", "--case", "raged"], "did you mean `ragged`?"),
        (["test", "--arch", "ampere"], "not an arch"),
        (["test", "--on", "mars"], "`local`"),
        (["test", "--kernal", "naive"], "did you mean `--kernel`?"),
        (["test", "-j", "0"], "at least 1"),
        (["bnech"], "did you mean `bench`?"),
    ],
)
def test_bad_usage_exits_with_2_and_still_prints_a_document(example, arguments, said):
    run = example("gemm").vfunc(*arguments)
    assert (run.code, run.document["ok"]) == (2, False)
    assert said in run.stderr


def test_the_manifest_is_found_upward_and_a_targets_folder_selects_it(lab):
    lab.write("vfunc.toml", "".join(f'[targets.{name}]\ndir = "{name}"\nkernels = "k.cu"\n' for name in "ab"))
    for name in ("a/k.cu", "b/k.cu", "b/deep/file"):
        lab.write(name, "")
    assert [target[0] for target in listed(lab)] == ["a", "b"]
    assert [target[0] for target in listed(lab, cwd="b/deep")] == ["b"]
    assert lab.text("-C", "a", "list").stdout.startswith("a (programs)")
    assert lab.vfunc("build", cwd="..").code == 5


def test_looking_at_a_project_runs_none_of_its_code(scale):
    scale.write("reference.py", "open('ran', 'w')\n" + REFERENCE)
    for arguments in (["list"], ["check"], ["explain", "test"]):
        scale.ok(*arguments)
    scale.text("__complete", "test", "-k", "")
    assert sorted(os.listdir(scale.root)) == ["kernels", "reference.py", "vfunc.toml"]


def test_jsonl_holds_what_json_holds(scale):
    scale.ok("test")
    document = scale.ok("test").document
    records = [json.loads(line) for line in scale.text("test", "--jsonl").stdout.splitlines()]
    kinds = [record.pop("type") for record in records]
    assert kinds[-1] == "summary" and records[-1] == {
        "schema": 1,
        "command": "test",
        "ok": True,
        "exit_code": 0,
    }
    for kind in ("step", "result"):
        assert [r for r, k in zip(records, kinds, strict=True) if k == kind] == document[f"{kind}s"]


@pytest.mark.slow
def test_explain_says_what_will_run_and_why(project):
    project.write("vfunc.toml", '[targets.t]\nkernels = "*.cu"')
    project.write("value.h", "#define VALUE 1")
    project.write("a.cu", '#include "value.h"' + PRINTS_VALUE)
    project.write("b.cu", "int main() {}")
    project.ok("build")
    project.write("value.h", "#define VALUE 2")

    def compiles():
        planned = project.ok("explain").document["planned"]
        return {
            step["kernel"]: step["reasons"]
            for step in planned
            if step["will_run"] and step["kind"] == "compile"
        }

    assert compiles() == {"a": ["value.h changed"]}
    assert "Will compile t/a" in project.text("explain").stdout
    assert project.ok("build").compiled == ["a"]
    project.edit("vfunc.toml", "kernels", "flags = '-O2'\nkernels")
    assert compiles()["b"] == ["the command changed: added -O2, removed -O3"]


def test_clean_removes_only_what_vfunc_made(project):
    project.write("vfunc.toml", PROGRAM)
    project.write("k.cu", "int main() {}")
    project.ok("build")
    theirs = project.write("build/CMakeCache.txt", "")
    assert project.ok("clean").document["paths"] == ["build/t"]
    assert theirs.exists() and not (project.root / "build/t").exists()
    assert project.ok("build").compiled == []


@pytest.mark.slow
@pytest.mark.parametrize("no_color", ["", "1"])
def test_progress_is_live_on_a_terminal_and_plain_elsewhere(project, no_color):
    project.write("vfunc.toml", PROGRAM)
    project.write("k.cu", "int main() {}")
    ours, theirs = pty.openpty()
    project.start("build", stderr=theirs, NO_COLOR=no_color, TERM="xterm").communicate()
    shown = os.read(ours, 1 << 16).decode()
    assert "Working" in shown and "\r\x1b[K" in shown
    assert ("\x1b[1;32m" in shown) == (not no_color)
    assert "\x1b" not in project.text("build", "--fresh").stderr


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["compile", "run"])
def test_ctrl_c_leaves_no_process_behind(scale, tmp_path, stage):
    mark = tmp_path / "reached"
    launch = f'system("touch {mark}; sleep 60");'
    scale.write("kernels/k.cu", scale_kernel(launch=launch, top="#include <cstdlib>"))
    scale.env["PYTHONPATH"] = scale.env.get("PYTHONPATH", "") + f":{tmp_path}"  # marks every descendant
    process = scale.start("test", "--json", "--fresh")
    wait_for(mark.exists if stage == "run" else lambda: "cicc" in "".join(processes_with(str(tmp_path))))
    process.send_signal(signal.SIGINT)
    document = json.loads(process.communicate(timeout=20)[0])
    assert (process.returncode, document["exit_code"]) == (130, 130)
    assert processes_with(str(tmp_path)) == []


def test_watch_follows_sources_headers_references_and_the_manifest(scale, on):
    with Watcher(scale, "test", "--on", on) as watcher:
        assert watcher.verdict() == ["passed"]
        scale.write("kernels/k.cu", '#include "factor.h"' + scale_kernel().replace("2 *", "FACTOR *"))
        assert watcher.verdict() == ["build_failed"]
        scale.write("kernels/factor.h", "#define FACTOR 3")
        assert watcher.verdict() == ["wrong"]
        scale.edit("reference.py", "2", "3")
        assert watcher.verdict() == ["passed"]
        scale.edit("vfunc.toml", "harness =", "harnes =")
        assert watcher.verdict() == 5
        scale.edit("vfunc.toml", "harnes =", "harness =")
        assert watcher.verdict() == ["passed"]


@pytest.mark.slow
def test_a_save_supersedes_the_run_in_progress(scale, tmp_path):
    launch = f'system("touch {tmp_path}/reached; sleep 50");'
    scale.write("kernels/k.cu", scale_kernel(launch=launch, top="#include <cstdlib>"))
    with Watcher(scale, "test") as watcher:
        wait_for((tmp_path / "reached").exists)
        scale.write("kernels/k.cu", scale_kernel())
        assert watcher.verdict() == ["passed"]


@pytest.mark.slow
def test_python_yields_typed_results_for_kernels_in_no_file(scale, monkeypatch):
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(scale.cache))
    project = vfunc_tasks.Project(scale.root / "kernels")
    sources = {"good": scale_kernel(), "bad": scale_kernel(""), "typo": "oops"}
    results = {
        result.kernel: result for result in project.test(target="t", case={"n": 1000}, sources=sources)
    }
    assert {name: result.status for name, result in results.items()} == {
        "good": "passed",
        "bad": "wrong",
        "typo": "build_failed",
    }
    assert isinstance(results["good"], vfunc_tasks.Result) and results["good"].case == {"n": 1000}
    assert [(result.kernel, result.ok) for result in project.build()] == [("k", True)]
    assert [result.status for result in project.test(sources={"k": scale_kernel("")})] == ["wrong"]
    with pytest.raises(vfunc_tasks.UsageError, match="cannot be a name"):
        list(project.build(sources={"../up": ""}))
    with pytest.raises(vfunc_tasks.UsageError, match="maps names to text"):
        list(project.build(sources={"k": b""}))
    with pytest.raises(vfunc_tasks.UsageError, match="`seed` must be a whole number"):
        list(project.test(seed="7"))
    [drawn] = project.test(case={"n": 1e3}, arch=90, seed="random", on="cpu")
    assert drawn.ok and drawn.seed


def test_looking_at_a_project_needs_no_compiler(scale):
    scale.ok("list", PATH="/nowhere")
    scale.ok("check", PATH="/nowhere")
    assert "no timings" in scale.vfunc("report", NVCC_CCBIN="/nowhere").stderr
    assert "no C++ compiler" in scale.vfunc("build", PATH="/nowhere").stderr


@pytest.mark.slow
def test_leaving_the_iterator_stops_the_work(scale, monkeypatch, tmp_path):
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(scale.cache))
    monkeypatch.setenv("PYTHONPATH", os.environ.get("PYTHONPATH", "") + f":{tmp_path}")
    scale.write("kernels/slow.cu", scale_kernel(launch='system("sleep 60");', top="#include <cstdlib>"))
    results = vfunc_tasks.Project(scale.root).test()
    assert next(results).kernel == "k"
    assert processes_with(str(tmp_path))
    results.close()
    wait_for(lambda: not processes_with(str(tmp_path)), seconds=2)


def test_the_public_names():
    assert all(getattr(vfunc_tasks, name) for name in vfunc_tasks.__all__)
    assert not hasattr(vfunc_tasks, "Engine")


def test_completion_knows_saved_remotes_choices_and_where_a_file_is_due(lab):
    lab.env["XDG_CONFIG_HOME"] = str(lab.root)
    lab.write("vfunc/remotes.toml", 'version = 1\n[remotes.box]\naddress = "ssh://box"')
    for words, expected in {
        "test --on b": ["box"],
        "remote remove ": ["box"],
        "serve --engine s": ["slurm"],
        "serve --data ": [],
        "key ": ["add", "list", "revoke"],
        "grade --de": [],
    }.items():
        assert lab.text("__complete", *words.split(" ")).stdout.split() == expected, words


def test_nothing_is_said_to_be_timed_on_the_cpu(scale):
    assert "Timing" not in scale.text("bench", "--on", "cpu", "--seed", "41").stderr


@pytest.mark.parametrize(
    ("line", "help"),
    [
        ("init course", "did you mean `--course`?"),
        ("init lab", "name a folder with -C"),
        ("list gemm", "select with --target or --kernel"),
    ],
)
def test_a_stray_word_is_shown_where_it_goes(project, line, help):
    run = project.text(*line.split())
    assert run.code == 2 and f"help: {help}" in run.stderr
