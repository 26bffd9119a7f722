"""Profilers and assembly listings. The recordings are of Nsight Compute 2025.3.1 on an H100 and an H200."""

import json
import shutil

import pytest
from support import PRINTS_VALUE, PROGRAM, REFERENCE, ROOT, SCALE, Workspace, scale_kernel

from vfunc_tasks.manifest.model import Profile
from vfunc_tasks.measure import profiler
from vfunc_tasks.system.scratch import Scratch

RECORDINGS = ROOT / "tests/recordings"
RANGED = profiler.ProfileScope(ranged=True, timed=None, symbols=[])


def test_a_report_is_read_without_a_gpu_or_a_manifest(project):
    run = project.text(
        "report", "summary", RECORDINGS / "basic.ncu-rep", "--per-kernel", "--json", "out.json"
    )
    assert run.code == 0 and "2 launches on NVIDIA H100" in run.stdout
    assert "memory: L1 and shared memory" in run.stdout and "memory: L2 bandwidth" in run.stdout
    assert "@" not in run.stdout, "Nsight Compute's markup is left in"
    written = json.loads((project.root / "out.json").read_text())
    tiled, strided, total = *written["kernels"].values(), written["aggregate"]
    assert (
        written["mode"] == "report-summary" and total["duration"] == tiled["duration"] + strided["duration"]
    )
    assert (
        strided["sm_throughput"] == pytest.approx(12.83) and strided["sm_throughput"] < total["sm_throughput"]
    )
    assert project.text("report", "summary", RECORDINGS / "basic.ncu-rep", "--json", "out.json").code == 5


def test_stalls_hot_lines_and_advice(project):
    said = " ".join(project.text("report", "summary", RECORDINGS / "tiled.ncu-rep").stdout.split())
    assert "stalls 33% mio_throttle: the queue for shared memory" in said
    assert "hot lines 48% kernels/tiled.cu:15 for (int i = 0; i < TILE; ++i) sum +=" in said
    assert "Tail Effect (up to 25%): This kernel launch results in 3 full waves" in said


def test_a_reader_from_an_older_nsight_compute_gives_all_but_the_advice(project):
    """Until 2025.1 the module had no rule results, and reports held a launch's sizes as floats."""
    older = """
        import ncu_report
        del ncu_report.IAction.rule_results_as_dicts
        value = ncu_report.IMetric.value
        ncu_report.IMetric.value = lambda m, *a: float(value(m)) if "_dim_" in m.name() else value(m, *a)
        """
    folder = project.write("older/sitecustomize.py", older).parent
    run = project.text("report", "summary", RECORDINGS / "tiled.ncu-rep", PYTHONPATH=str(folder))
    assert run.code == 0 and "mio_throttle" in run.stdout and "block 16×16×1" in run.stdout
    assert "Tail Effect" not in run.stdout


@pytest.mark.parametrize(
    "content", [b"", b"text", (RECORDINGS / "basic.ncu-rep").read_bytes()[:5000]], ids=len
)
def test_a_damaged_report_is_an_error(project, content):
    project.write("x.ncu-rep", content)
    run = project.text("report", "summary", "x.ncu-rep")
    assert run.code == 5 and "x.ncu-rep is not a Nsight Compute report" in run.stderr


def attempt(outcome, **settings):
    """The profiler's command, and what comes of a run that writes no report."""
    commands, scratch = [], Scratch()
    spec = Profile(**settings).model_dump()
    found = profiler.profile(
        "ncu", spec, RANGED, lambda argv, *_: commands.append(argv) or outcome, "/p", scratch
    )
    scratch.close()
    return " ".join(commands[0]), found


def test_clocks_are_left_alone_unless_asked():
    assert "--clock-control none" in attempt({"status": "passed"}, set="full")[0]
    asked = attempt({"status": "passed"}, args=["--clock-control=base"])[0]
    assert asked.count("--clock-control") == 1


def test_a_filter_that_matches_nothing_is_an_error():
    command, outcome = attempt(
        {"status": "passed", "output": "==WARNING== No kernels were profiled."}, nvtx_range="r"
    )
    assert "--nvtx-include r/ " in command
    assert (
        outcome["status"] == "error"
        and "captured no kernel; check the profile's `nvtx_range`" in outcome["message"]
    )


def test_without_permission_it_says_what_an_administrator_must_change():
    said = "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission"
    outcome = attempt({"status": "crashed", "message": "exited with 1", "output": said})[1]
    assert outcome["status"] == "error" and "NVreg_RestrictProfilingToAdminUsers=0" in outcome["message"]


def test_gfaas_gets_no_report_without_a_gpu_and_a_profiles_cases_must_exist(lab):
    lab.write("k.cu", "int main() {}")
    lab.write("vfunc.toml", PROGRAM)
    run = lab.text("custom", "profile", "k.cu", CUDA_VISIBLE_DEVICES="")
    assert run.code == 5 and "nothing was profiled" in run.stderr
    lab.write(
        "vfunc.toml", PROGRAM + 'profiles = "p"\nbench = { name = "large" }\n[profiles.p]\ncases = "larg"'
    )
    assert "did you mean `large`?" in lab.vfunc("check").stderr


@pytest.mark.slow
def test_listings_appear_beside_the_program_and_never_outlive_their_source(lab):
    lab.write("vfunc.toml", PROGRAM + 'archs = ["sm_80", "compute_90"]')
    lab.write("k.cu", "#define VALUE 1" + PRINTS_VALUE.replace("*p = 1", "*p = 0x1234"))
    names = ["k.sm_80.ptx", "k.sm_80.sass", "k.compute_90.ptx"]
    assert lab.ok("build", "--emit", "ptx,sass").result["files"] == [f"build/t/{name}" for name in names]
    ptx, sass, portable = ((lab.root / "build/t" / name).read_text() for name in names)
    assert "4660" in ptx and ".target sm_90" in portable and "0x1234" in sass and '"k.cu", line 3' in sass
    lab.edit("k.cu", "0x1234", "0x5678")
    lab.ok("build")
    assert [path.name for path in (lab.root / "build/t").iterdir()] == ["k"]


@pytest.mark.slow
def test_listings_of_kernels_under_a_declared_harness(example):
    gemm = example("gemm")
    results = gemm.ok("build", "--emit", "sass", "-k", "naive", "-k", "tiled[TILE=16]").results
    assert [("FFMA" in (gemm.root / path).read_text()) for result in results for path in result["files"]] == [
        True
    ] * 2


@pytest.mark.gpu
def test_the_kernel_under_test_is_profiled_and_its_report_kept(lab, tmp_path):
    setup = "__global__ void other() {}\nvoid prepare(const float*, float*, int) { other<<<1, 1>>>(); }"
    manifest = SCALE.replace("kernels/*.cu", "k").replace("1000", "4000000")
    lab.write("vfunc.toml", manifest + '[kernels.k]\nsource = "k.cu"\nsetup = "prepare"')
    lab.write("reference.py", REFERENCE)
    lab.write("k.cu", scale_kernel() + setup)
    [profile] = lab.ok("profile", "--artifact-dir", "out").result["profiles"]
    [launch] = profile["launches"]
    assert launch["name"] == "k" and launch["stalls"][0]["reason"] == "long_scoreboard"
    assert ("k.cu", 4, "if (i < n) y[i] = 2 * x[i];") in [
        (h["file"], h["line"], h["text"]) for h in launch["hot_lines"]
    ]
    assert (lab.root / profile["path"]).read_bytes() == next(lab.root.glob("out/**/*.ncu-rep")).read_bytes()

    clone = Workspace(shutil.copytree(lab.root, tmp_path / "clone", ignore=lambda *_: ["build"]), lab.cache)
    run = clone.text("profile")
    assert (
        "Profiling" not in run.stderr and " k.cu:4 " in run.stdout and (clone.root / profile["path"]).exists()
    )
    assert str(lab.root).encode() + b"/k.cu" not in (clone.root / profile["path"]).read_bytes()
    clone.edit("k.cu", "__global__ void k", "\n__global__ void k")
    assert " k.cu:5 " in clone.text("profile").stdout


@pytest.mark.gpu
def test_a_drivers_own_kernels_are_not_mistaken_for_the_one_under_test(lab):
    lab.write(
        "main.cu", "__global__ void fill() {}\nvoid go();\nint main() { fill<<<1, 1>>>(); go(); go(); }"
    )
    lab.write("k.cu", "__global__ void work() {}\nvoid go() { work<<<1, 1>>>(); }")
    tables = "[harnesses.h]\nsource = 'main.cu'\n[profiles.p]\nset = 'basic'\n"
    lab.write("vfunc.toml", f"{PROGRAM}harness = 'h'\nprofiles = 'p'\n{tables}")
    assert [launch["name"] for launch in lab.ok("profile").result["profiles"][0]["launches"]] == ["work"]
    lab.edit("vfunc.toml", "set =", "kernel_regex = 'fill'\nset =")
    assert "only fill, and not the kernel under test" in lab.vfunc("profile").result["message"]
    lab.edit("vfunc.toml", "'fill'", "'absent'")
    assert "captured no kernel" in lab.vfunc("profile").result["message"]


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nsys"), reason="needs Nsight Systems")
def test_nsight_systems_sees_the_launcher_alone(lab):
    lab.write("vfunc.toml", SCALE + "profiles = 'timeline'\n[profiles.timeline]\ntool = 'nsys'")
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/k.cu", scale_kernel(launch="for (int i = 0; i < 3; ++i) k<<<4, 256>>>(x, y, n);"))
    [profile] = lab.ok("profile").result["profiles"]
    assert [(launch["name"], launch["count"]) for launch in profile["launches"]] == [("k", 3)]
    assert profile["path"].endswith("timeline.nsys-rep")
