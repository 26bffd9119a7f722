"""The same stories on this machine and on a remote, which is a real coordinator on loopback."""

import json
import os
import subprocess

import pytest
from support import PRINTS_VALUE, PROGRAM, REFERENCE, SCALE, has_gpu, scale_kernel
from support.coordinator import Coordinator

pytestmark = pytest.mark.xdist_group("backends")
ECHO = """
#include <cstdio>
#include <cstdlib>
int main(int count, char** words) {
  FILE* out = fopen("out.txt", "w");
  fprintf(out, "%s %s", count > 1 ? words[1] : "-", getenv("WORD") ? getenv("WORD") : "-");
  return fclose(out) || (count > 1 && words[1][0] == '!');
}
"""


@pytest.fixture(scope="module")
def exposed(tmp_path_factory):
    """A folder outside the project that a worker sees too."""
    return tmp_path_factory.mktemp("exposed")


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory, exposed):
    with Coordinator(tmp_path_factory.mktemp("service"), "--expose", exposed) as running:
        yield {"GFAAS_API_BASE": running.url, "GFAAS_API_KEY": running.add_key("user")}


@pytest.fixture(params=["local", "remote"])
def project(request, lab):
    """With a default remote, every command but `build` goes there; `place` holds the option for that one."""
    lab.place = []
    if request.param == "remote":
        lab.env |= request.getfixturevalue("coordinator")
        lab.place = ["--on", "remote"]
    return lab


@pytest.fixture
def scale(project, tmp_path):
    project.write("vfunc.toml", SCALE)
    project.write("reference.py", f"# {tmp_path}\n{REFERENCE}")  # new to the cache, whatever ran before
    project.write("kernels/two.cuh", "#define TWO 2")
    project.write("kernels/a.cu", '#include "two.cuh"' + scale_kernel().replace("2 *", "TWO *"))
    return project


def why(run):
    return {step["kernel"]: (step["status"], step["reason"]) for step in run.steps("test")}


def explained(project, *options):
    planned = project.ok("explain", "test", *options).document["planned"]
    return {
        step["kernel"]: step["reasons"] for step in planned if step["kind"] == "test" and step["will_run"]
    }


def test_a_pass_is_reused_until_something_that_decides_it_changes(scale):
    assert why(scale.ok("test")) == {"a": ("ran", "first run")}
    again = scale.ok("test")
    assert why(again) == {"a": ("cached", "unchanged")} and again.result["cached"]
    assert "call_id" not in again.document and explained(scale) == {}

    assert explained(scale, "--seed", "7") == {"a": ["the seed changed"]}
    scale.edit("reference.py", "2 * x", "3 * x")
    assert explained(scale) == {"a": ["reference.py changed"]}
    wrong = scale.vfunc("test")
    assert (wrong.code, why(wrong)) == (3, {"a": ("failed", "reference.py changed")})
    assert why(scale.vfunc("test"))["a"][0] == "failed", "a failure was reused"

    scale.edit("reference.py", "3 * x", "2 * x")
    assert why(scale.ok("test")) == {"a": ("cached", "unchanged")}
    assert why(scale.ok("test", "--seed", "7")) == {"a": ("ran", "the seed changed")}


@pytest.mark.slow
def test_an_edit_is_named_and_one_that_leaves_the_code_alone_runs_nothing(scale):
    scale.ok("test")
    scale.edit("kernels/two.cuh", "TWO 2", "TWO 2  // a comment")
    assert why(scale.ok("test")) == {"a": ("cached", "kernels/two.cuh changed, but not the code")}
    scale.edit("kernels/two.cuh", "TWO 2", "TWO 3")
    assert why(scale.vfunc("test")) == {"a": ("failed", "kernels/two.cuh changed")}


@pytest.mark.slow
def test_results_keep_the_manifests_order_whatever_becomes_of_each(scale):
    scale.write("kernels/b.cu", "oops")
    scale.edit("vfunc.toml", '["kernels/*.cu"]', '["kernels/b.cu", "never", "kernels/a.cu"]')
    scale.edit(
        "vfunc.toml", "[targets", '[kernels.never]\nsource = "kernels/a.cu"\nrequires = "n < 0"\n[targets'
    )
    for cached in (False, True):
        run = scale.vfunc("test")
        found = [(result["kernel"], result["status"], result.get("cached")) for result in run.results]
        assert found == [("b", "build_failed", None), ("never", "skipped", None), ("a", "passed", cached)]
        assert run.code == 1 and run.by_kernel["a"]["registers"] > 0 and run.by_kernel["a"]["seed"] == 0


@pytest.mark.slow
def test_a_programs_options_reach_it_and_its_outputs_come_back(project):
    project.write("vfunc.toml", '[targets.t]\nkernels = "k.cpp"\noutputs = "out.txt"')
    project.write("k.cpp", ECHO)
    for options, expected in [([], "- -"), (["--env", "WORD=b", "--", "a"], "a b"), ([], "- -")]:
        [path] = project.ok("test", *options).result["files"]
        assert (project.root / path).read_text() == expected
        (project.root / path).unlink()
    assert [project.text("run", "--", word).code for word in ("a", "!")] == [0, 1]


@pytest.mark.slow
def test_build_places_programs_and_listings_and_withdraws_a_broken_one(project):
    project.write("vfunc.toml", PROGRAM)
    project.write("k.cu", "#define VALUE 1" + PRINTS_VALUE)
    built = project.ok("build", "--emit", "ptx", *project.place).result
    assert (built["path"], project.prints()) == ("build/t/k", "1") and built["registers"] > 0
    assert [".entry" in (project.root / path).read_text() for path in built["files"]] == [True]
    project.edit("k.cu", "VALUE 1", "VALUE oops")
    assert project.vfunc("build", *project.place).code == 1 and not (project.root / "build/t/k").exists()


def checked_by(project, body):
    """The kernel is wrong, but only a `check` that finds golden/a.txt can tell."""
    project.edit("vfunc.toml", 'reference = "reference.py:scale"', 'check = "check.py:check"')
    imports = "import glob, importlib.metadata, os, pathlib\n"
    project.write("check.py", f"{imports}def check(x, y):\n    return not ({body})")
    project.write("golden/README", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    "search",
    [
        'glob.glob("golden/*.txt")',
        'any(pathlib.Path("golden").glob("*.txt"))',
        'os.path.exists("golden/a.txt")',
        '"a.txt" in os.listdir("golden")',
    ],
)
def test_a_file_that_a_check_looks_for_is_never_missed(scale, search):
    checked_by(scale, search)
    scale.write("vfunc.toml", (scale.root / "vfunc.toml").read_text() + 'data = "golden/README"')
    assert [scale.ok("test").result["cached"] for _ in range(2)] == [False, True]
    scale.write("golden/a.txt", "")
    for options in ([], ["--fresh"]):
        run = scale.vfunc("test", *options)
        if scale.place:
            assert (run.code, run.result["status"]) == (5, "error")
            assert "for golden/a.txt, which" in run.result["message"] and "`data`" in run.result["message"]
        else:
            assert run.code == 3
    scale.edit("vfunc.toml", "golden/README", "golden/*")
    assert scale.vfunc("test").code == 3


@pytest.mark.slow
def test_a_search_needs_only_the_files_that_it_could_find(scale):
    checked_by(scale, 'glob.glob("*.txt") or not importlib.metadata.version("numpy")')
    scale.write("numpy/notes.py", "")  # an installed package comes before a folder without __init__.py
    assert scale.ok("test").result["status"] == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "file", "named"),
    [
        ('import importlib; importlib.import_module("h")', "h.py", "h.py"),
        ('import importlib; importlib.import_module("h.i")', "h/i.py", "h/**"),
        ('import os; assert os.path.exists(os.path.dirname(__file__) + "/../up")', "../up", "../up"),
        ('import os\nif not os.path.exists(p := __file__ + ".out"): open(p, "w")', "s.py.out", "s.py.out"),
    ],
)
def test_a_remote_names_the_file_that_a_script_lacked(project, code, file, named):
    project.write("vfunc.toml", '[targets.t]\nkernels = "s.py"')
    project.write("s.py", code)
    project.write(file, "")
    run = project.vfunc("test")
    assert run.code == (5 if project.place else 0)
    if project.place:
        assert run.result["message"].startswith(f"it looked for {named}, which the remote was not sent")


@pytest.mark.slow
def test_a_pass_depends_on_a_file_that_was_sent_for_another_target(project):
    project.write("vfunc.toml", '[targets.t]\nkernels = "s.py"\n[targets.u]\nkernels = "u.py"\ndata = "n"')
    project.write("s.py", 'raise SystemExit(open(__file__.replace("s.py", "n")).read() != "1")')
    project.write("u.py", "print()")
    project.write("n", "1")
    project.ok("test")
    project.write("n", "2")
    assert project.vfunc("test").statuses == {"s": "wrong", "u": "passed"}


@pytest.mark.slow
@pytest.mark.parametrize("name", ['"strict.cfg"', "NAME"])
def test_a_file_that_the_compiler_looks_for_is_found(project, name):
    project.write("vfunc.toml", '[targets.t]\nkernels = "k.cpp"')
    project.write("name.h", '#define NAME "strict.cfg"' if name == "NAME" else "")
    probe = f"#if __has_include({name})\n1\n#else\n0\n#endif"
    project.write(
        "k.cpp", f"#define QUOTED(x) #x\n#include QUOTED(name.h)\nint main() {{ return\n{probe}\n; }}"
    )
    project.ok("test")
    project.write("strict.cfg", "")
    assert project.vfunc("test").code == 3


@pytest.mark.slow
def test_a_data_file_that_stops_being_executable_is_a_change(project):
    project.write("vfunc.toml", '[targets.t]\nkernels = "k.cpp"\ndata = "d.sh"')
    project.write("k.cpp", '#include <cstdlib>\nint main() { return system("./d.sh") != 0; }')
    project.script("d.sh", "true")
    project.ok("test")
    (project.root / "d.sh").chmod(0o644)
    assert why(project.vfunc("test")) == {"k": ("failed", "d.sh is no longer executable")}


@pytest.mark.slow
def test_a_failing_run_cancels_the_pass_of_its_test(project, exposed):
    project.write("vfunc.toml", '[targets.t]\nkernels = "k.cpp"')
    (flag := exposed / "flag").unlink(missing_ok=True)
    computed = f'"!{flag}" + 1'  # vfunc cannot tell that this is a path
    project.write("k.cpp", f"#include <unistd.h>\nint main() {{ return !access({computed}, F_OK); }}")
    project.ok("test")
    flag.touch()
    assert [project.text(command).code for command in ("test", "run", "test")] == [0, 1, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    "way",
    [
        "os.symlink(os.path.abspath('n'), path := tempfile.mkdtemp() + '/n')",
        "os.symlink(os.getcwd(), link := tempfile.mkdtemp() + '/l'); path = link + '/n'",
        "os.link('n', path := tempfile.mkdtemp() + '/n')",
    ],
)
def test_a_file_that_is_read_through_a_temporary_link_is_tracked(scale, way):
    scale.write(
        "reference.py", f"import os, tempfile\n{way}\ndef scale(x): return int(open(path).read()) * x"
    )
    scale.write("n", "2")
    if scale.place:
        assert "it looked for n, which" in scale.vfunc("test").result["message"]
        return
    scale.ok("test")
    scale.write("n", "3")
    assert scale.vfunc("test").code == 3


@pytest.mark.slow
def test_a_file_beside_bytecode_is_tracked(scale):
    scale.write("reference.py", "def scale(x): return int(open('__pycache__/n').read()) * x")
    scale.write("__pycache__/n", "2")
    if scale.place:
        assert "it looked for __pycache__/n, which" in scale.vfunc("test").result["message"]
        return
    scale.ok("test")
    scale.write("__pycache__/n", "3")
    assert why(scale.vfunc("test")) == {"a": ("failed", "__pycache__/n changed")}


@pytest.mark.slow
def test_a_python_program_passes_only_if_all_of_it_ran(project):
    late = "import threading, time\ndef f():\n    time.sleep(0.1)\n    assert {}\nthreading.Thread(target=f).start()"
    programs = {
        "awaited": "async def run(): assert {}",
        "generator": "def run():\n    yield 1\n    assert {}",
        "both": "async def run():\n    yield 1\n    assert {}",
        "thread": late,
    }
    project.write("vfunc.toml", '[targets.t]\nkernels = "*.py"')
    for name, text in programs.items():
        project.write(f"{name}_good.py", text.format(True))
        project.write(f"{name}_bad.py", text.format(False))
    project.write("defines.py", "async def other(): assert False")
    project.write("returns.py", "def run(): return False")
    document = json.loads(project.start("test", "--json").communicate()[0])
    results = {result["kernel"]: result for result in document["results"]}
    for name in programs:
        assert (results[f"{name}_good"]["status"], results[f"{name}_bad"]["status"]) == ("passed", "wrong")
    assert "AssertionError at thread_bad.py:4" in results["thread_bad"]["message"]
    assert [results[name]["output"] for name in ("generator_good", "returns")] == ["1\n", "False\n"]
    assert [results[name]["status"] for name in ("defines", "returns")] == ["skipped", "passed"]


@pytest.mark.slow
def test_a_file_whose_name_is_not_utf_8_is_named_if_it_cannot_be_sent(project):
    project.write("vfunc.toml", '[targets.t]\nkernels = "s.py"\ndata = "*.bin"')
    project.write("s.py", "print()")
    project.write(os.fsdecode(b"\xff.bin"), "")
    run = project.text("test")
    assert run.code == (5 if project.place else 0)
    assert ("'\\udcff.bin' cannot be sent to a remote" in run.stderr) == bool(project.place)


def library(folder, name, text, *flags):
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", f"lib{name}.so", *flags]
    subprocess.run(command, input=text, text=True, cwd=folder, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("found_by", ["rpath", "LD_LIBRARY_PATH"])
def test_a_library_that_a_linked_library_needs_is_tracked(project, exposed, found_by):
    own = ["-Wl,-rpath,$ORIGIN"] if found_by == "rpath" else []
    library(exposed, "b", "int g(void) { return 0; }")
    library(exposed, "l", "int g(void); int f(void) { return g(); }", "-L.", "-lb", *own)
    flags = [f"-L{exposed}", "-ll", "-Xlinker", f"-rpath={exposed}"]
    env = "" if own else f'env = {{ LD_LIBRARY_PATH = "{exposed}" }}'
    if not (own or project.place):
        project.env["LD_LIBRARY_PATH"], env = str(exposed), ""
    project.write("vfunc.toml", f'[targets.t]\nkernels = "k.cpp"\nlink_flags = {flags}\n{env}')
    project.write("k.cpp", 'extern "C" int f(); int main() { return f(); }')
    project.ok("test")
    assert project.ok("test").result["cached"]
    library(exposed, "b", "int g(void) { return 1; }")
    [(status, reason)] = why(project.vfunc("test")).values()
    assert (status, reason) == ("failed", f"{exposed}/libb.so changed")


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_without_a_gpu_bench_only_checks_and_profile_counts(scale):
    profile = scale.vfunc("profile")
    scale.write("vfunc.toml", SCALE + "bench = { n = 2000 }")
    bench = scale.vfunc("bench", "--case", "n=2000")
    assert bench.result["case"] == {"n": 1000}
    assert (bench.code, bench.statuses) == (5, {"a": "passed"}) and "nothing was timed" in bench.stderr
    assert profile.code == 0 and {row["kind"] for row in profile.result["counters"]} >= {"global_load"}


@pytest.mark.gpu
def test_timings_are_ranked_compared_and_kept(scale):
    waits = "for (long long t = clock64(); clock64() - t < WAIT * TWO;) {} if (i < n) y[i] = 2 * x[i];"
    scale.write("kernels/a.cu", '#include "two.cuh"' + scale_kernel(waits))
    sweep = '[kernels.a]\nsource = "kernels/a.cu"\ndefines = { WAIT = [100000, 50000] }\n'
    scale.write("vfunc.toml", sweep + SCALE.replace("kernels/*.cu", "a") + 'baseline = "a[WAIT=100000]"')
    slow, fast = scale.ok("bench").results
    assert (slow["rank"], fast["rank"], fast["vs_baseline"]["verdict"]) == (2, 1, "faster")
    for old, new, verdict in [("2", "3", "slower"), ("3", "2", "faster")]:
        scale.edit("kernels/two.cuh", old, new)
        assert [result["vs_previous"]["verdict"] for result in scale.ok("bench").results] == [verdict] * 2
    assert [result["cached"] for result in scale.ok("bench").results] == [True, True]
    scale.ok("report", "-o", "all.csv")
    assert len((scale.root / "all.csv").read_text().splitlines()) == 1 + 6
