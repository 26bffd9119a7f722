"""The rubric, and one student's grade."""

import json
from xml.etree import ElementTree

import pytest
from support import REFERENCE, scale_kernel

from vfunc_tasks import ManifestError
from vfunc_tasks.grading import documents, scoring
from vfunc_tasks.grading.course import Course
from vfunc_tasks.grading.evidence import Evidence
from vfunc_tasks.model.commands import TEST
from vfunc_tasks.model.request import Request
from vfunc_tasks.system.scratch import Scratch

MANIFEST = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:scale"

[kernels.k]
source = "k.cu"

[targets.t]
harness = "scale"
kernels = ["k", "plain.cu"]
baseline = "plain"
test = [{ n = [256, 512] }, { name = "ragged", n = 300 }]
bench = [{ n = [1024, 2048] }]

[grading]
submit = "k.cu"
"""
SPEED = 'step = "bench"\nspeed = { zero = 0.2, full = 1.0 }'


def item(keys, name="i", points=10):
    return f'\n[[grading.items]]\nname = "{name}"\ntarget = "t"\npoints = {points}\n{keys}\n'


@pytest.fixture
def course(lab, monkeypatch):
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(lab.cache))
    lab.write("reference.py", REFERENCE)
    lab.write("k.cu", scale_kernel())
    lab.write("plain.cu", scale_kernel())
    scratch = Scratch()

    def load(text, hidden=None):
        lab.write("vfunc.toml", text)
        path = hidden and str(lab.write("hidden.toml", hidden))
        return Course(Request(TEST, str(lab.root)), path, scratch, load.events.append)

    load.events = []
    yield load
    scratch.close()


def scored(course, outcome):
    """The one item, given what the engine would say on a GPU: `outcome(step, kernel, n)` adds to a pass."""
    evidence, target = Evidence(course), course.targets["t"]
    for step in ("test", "sanitize", "bench"):
        for kernel in (kernel["name"] for kernel in target["kernels"]):
            for case in target["cases"]:
                result = {
                    "target": "t",
                    "kernel": kernel,
                    "case": case["values"],
                    "case_label": case["label"],
                }
                result |= {"step": step, "status": "passed", "observed_at": 1}
                evidence.add(result | (outcome(step, kernel, case["values"]["n"]) or {}))
    [only] = scoring.grade(course, evidence, "student")["items"]
    return only


def test_the_size_of_a_launch_does_not_give_a_hidden_case_away(course):
    manifest = MANIFEST + item('step = "test"\nrules.min_threads = 1024')
    for hidden, has in [(None, "512 threads"), ("[targets.t]\ntest = [{ n = 777 }]", "too few threads")]:
        got = scored(course(manifest, hidden), lambda step, kernel, n: {"method": {"launched": {"k": n}}})
        assert got["reasons"] == [f"your largest launch has {has}, and these points need 1,024"]


@pytest.mark.parametrize(("launched", "score"), [("cublasSscal", 10), ("scal_kernel_val", 10), ("k", 0)])
def test_a_prebuilt_library_has_enough_threads_whether_emulated_or_not(course, launched, score):
    method = {"launched": {launched: 1}, "compiled": ["k"], "libraries": ["cublas"]}
    ruled = course(MANIFEST + item('step = "test"\nrules.min_threads = 128'))
    assert scored(ruled, lambda step, kernel, n: {"method": method})["score"] == score


def test_a_student_sees_each_lost_point_and_why_in_every_form(lab):
    rubric = item('step = "test"\nper_case = true', "cases", 30) + item('step = "test"', "all")
    rubric += item('step = "sanitize"\ncases = "n=256"', "clean", 5) + item(SPEED, "fast", 20)
    lab.write("vfunc.toml", MANIFEST + rubric)
    lab.write("reference.py", REFERENCE)
    lab.write("plain.cu", scale_kernel())
    lab.write("k.cu", scale_kernel(launch="k<<<n / 256, 256>>>(x, y, n);"))
    run = lab.vfunc("grade", "--on", "cpu", "--junit", "out/junit.xml", "--gradescope", "results.json")
    document = run.document
    assert (run.code, document["score"], document["max_score"], document["not_graded"]) == (3, 25, 65, 0)
    assert [(each["status"], each["score"]) for each in document["items"]] == [
        ("partial", 20),
        ("failed", 0),
        ("passed", 5),
        ("failed", 0),
    ]
    assert "ragged: wrong answer: 44 of 300 elements" in document["items"][0]["reasons"][0]
    assert "speed counts only once your kernel is correct" in document["items"][3]["reasons"][0]
    assert [r["case"] for r in run.results if r["step"] == "sanitize"] == [{"n": 256}]
    assert run.compiled == ["k"], "the baseline is not needed, and not the student's"
    assert "Partly cases: 20 / 30" in run.stderr and "Score 25 / 65" in run.stderr

    suite = ElementTree.parse(lab.root / "out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "3")
    assert "44 of 300" in suite.find("testcase/failure").text
    gradescope = json.loads((lab.root / "results.json").read_text())
    assert gradescope["score"] == sum(test["score"] for test in gradescope["tests"]) == 25


@pytest.mark.slow
def test_a_kernel_cannot_end_a_drivers_program_early(lab, on):
    lab.write(
        "vfunc.toml",
        '[harnesses.d]\nsource = "main.cpp"\n[targets.t]\nharness = "d"\nkernels = ["good.cu", "early.cu", "thread.cu"]\nexpect = "PASSED"'
        + item('step = "test"'),
    )
    lab.write(
        "main.cpp",
        '#include <cstdio>\n#include <cstdlib>\nint f();\nint main() { if (f() == 7) puts("PASSED"); exit(0); }',
    )
    lab.write(
        "good.cu", "__global__ void k() {}\nint f() { k<<<1, 1>>>(); return 7 + cudaDeviceSynchronize(); }"
    )
    lab.write("early.cu", '#include <cstdio>\n#include <cstdlib>\nint f() { puts("PASSED"); std::exit(0); }')
    lab.write(
        "thread.cu", '#include <cstdio>\n#include <pthread.h>\nint f() { puts("PASSED"); pthread_exit(0); }'
    )
    run = lab.vfunc("grade", "--on", on)
    assert run.statuses == {"good": "passed", "early": "crashed", "thread": "crashed"}
    assert (run.code, run.document["score"]) == (2, 0)
    assert "called exit(0) before the driver had finished" in run.document["items"][0]["reasons"][0]


@pytest.mark.slow
def test_with_no_rubric_all_three_steps_must_pass_and_speed_needs_a_gpu(lab):
    lab.write("vfunc.toml", MANIFEST.partition("[grading]")[0])
    lab.write("reference.py", REFERENCE)
    lab.write("plain.cu", scale_kernel())
    lab.write("k.cu", scale_kernel())
    run = lab.text("grade", "--on", "cpu", "--gradescope", "results.json")
    assert run.code == 5
    assert run.stdout.split() == [
        "Passed",
        "t:",
        "test",
        "Passed",
        "t:",
        "sanitize",
        "Not",
        "graded",
        "t:",
        "bench",
        "speed",
        "is",
        "measured",
        "on",
        "a",
        "GPU,",
        "and",
        "this",
        "ran",
        "on",
        "the",
        "CPU",
        "Grade",
        "not",
        "graded",
    ]
    assert json.loads((lab.root / "results.json").read_text())["tests"][2].keys() == {"name", "output"}

    lab.write("k.cu", "void scale(const float* x, float* y, int n) { oops; }")
    run = lab.text("grade", "--on", "cpu")
    assert run.code == 1 and "Grade failed" in run.stdout
    assert run.stdout.count('k.cu(1): error: identifier "oops" is undefined') == 1
    assert run.stdout.count("your code does not build (see `t: test`)") == 2


@pytest.mark.parametrize(
    ("speeds", "status", "score"),
    [((1.0, 3.0), "passed", 10), ((0.6, 1.0), "partial", 7.5), ((0.1, 0.2), "failed", 0)],
)
def test_speed_is_a_straight_line_in_each_case(course, speeds, status, score):
    by_case = {1024: speeds[0], 2048: speeds[1]}
    found = scored(
        course(MANIFEST + item(SPEED)), lambda step, kernel, n: {"speed_vs_baseline": by_case.get(n)}
    )
    assert (found["status"], found["score"]) == (status, score)
    assert status == "passed" or f"n=1024: {speeds[0]}00× the baseline's speed" in found["reasons"][0]


def test_an_absolute_rate_counts_a_sweeps_fastest_variant(course):
    manifest = MANIFEST.replace('source = "k.cu"', 'source = "k.cu"\ndefines = { B = [1, 2, 3] }')
    loaded = course(manifest + item('step = "bench"\nspeed = { zero = 100, full = 500, unit = "GB/s" }'))
    outcomes = {
        "k[B=1]": {"median_us": 9, "bytes_per_second": 100e9},
        "k[B=2]": {"median_us": 3, "bytes_per_second": 300e9},
        "k[B=3]": {"status": "skipped", "message": "exceeds the GPU's resources: 2048 threads"},
    }
    assert scored(loaded, lambda step, kernel, n: outcomes.get(kernel))["score"] == 5


@pytest.mark.parametrize("where", [("test", 300), ("bench", 2048)])
def test_speed_earns_nothing_if_any_case_is_wrong(course, where):
    def outcome(step, kernel, n):
        return {"status": "wrong", "message": "off"} if (step, n) == where else {"speed_vs_baseline": 9}

    assert scored(course(MANIFEST + item(SPEED)), outcome)["score"] == 0


@pytest.mark.parametrize(
    ("keys", "outcomes", "score"),
    [
        ("", {300: ("error", "the GPU fell off the bus")}, None),
        ("", {300: ("skipped", "needs a GPU: inline PTX")}, None),
        ("", {300: ("error", "a fault"), 256: ("wrong", "off")}, 0),
        ("per_case = true", {300: ("error", "a fault"), 256: ("wrong", "off")}, None),
        ("per_case = true", {300: ("skipped", "requires n % 256 == 0")}, 6.67),
    ],
)
def test_what_cannot_be_judged_is_neither_a_zero_nor_a_pass(course, keys, outcomes, score):
    def outcome(step, kernel, n):
        return dict(zip(("status", "message"), outcomes.get(n, ()), strict=False))

    found = scored(course(MANIFEST + item(f'step = "test"\n{keys}')), outcome)
    assert (found.get("score"), found["status"] == "not_graded") == (score, score is None)
    assert found["reasons"]


def test_a_baselines_failure_gives_no_hidden_case_away(course):
    graded = course(MANIFEST + item(SPEED), "[targets.t]\nbench = [{ n = 777 }]")
    only = scored(
        graded, lambda step, kernel, n: kernel == "plain" and {"status": "wrong", "message": f"y[{n}]"}
    )
    assert "y[1024]" in only["reasons"][0] and "777" not in "".join(only["reasons"])


def test_a_baseline_that_fails_is_not_the_students_loss(course):
    def outcome(step, kernel, n):
        return {"status": "crashed", "message": "it faulted"} if kernel == "plain" else None

    found = scored(course(MANIFEST + item(SPEED)), outcome)
    assert (
        found["status"] == "not_graded"
        and "the baseline could not be timed: it faulted" in found["reasons"][0]
    )


def test_hidden_cases_join_the_items_that_take_their_name_and_stay_hidden(course):
    hidden = '[targets.t]\nharness = "scale"\ntest = [{ name = "ragged", n = 777 }, { n = 256 }, { n = 9 }]'
    loaded = course(MANIFEST + item('step = "test"\ncases = "ragged"\nper_case = true'), hidden)
    found = scored(
        loaded, lambda step, kernel, n: n == 777 and {"status": "wrong", "message": "777", "output": "777"}
    )
    assert (found["score"], found["reasons"]) == (5, ["hidden case 1 (ragged): wrong answer"])
    assert [event.message.rpartition(", and ")[2] for event in course.events] == [
        "not targets.t.harness",
        "no item counts the hidden case `n=9` of `t`",
    ]


@pytest.mark.parametrize(
    ("text", "hidden", "message", "line"),
    [
        (item('step = "test"').replace('"t"', '"tt"'), None, "unknown target `tt`", 'target = "tt"'),
        (item('step = "test"\nkernel = "kk"'), None, "not a kernel of the target", 'kernel = "kk"'),
        (item('step = "test"\ncases = "raged"'), None, "did you mean `ragged`", 'cases = "raged"'),
        (item('step = "test"\ncase = "ragged"'), None, "did you mean `cases`", 'case = "ragged"'),
        (
            item('step = "tests"'),
            None,
            '`step` must be "test", "sanitize", "profile" or "bench"',
            'step = "tests"',
        ),
        (
            item('step = "test"', points=-1),
            None,
            "`points` must be greater than or equal to 0",
            "points = -1",
        ),
        (item('step = "test"') * 2, None, "two items are called `i`", 'name = "i"'),
        (item(SPEED.replace("bench", "test")), None, "is for items with", "speed = {"),
        (item(SPEED.replace("0.2", "2")), None, "`zero` is above `full`", "speed = {"),
        (item(SPEED.replace("}", ', unit = "TFLOP/s" }')), None, "needs `flops`", "speed = {"),
        (item(f'{SPEED}\nkernel = "plain"'), None, "timed against itself", "speed = {"),
        ('[grading.items]\nname = "i"', None, "head each with [[grading.items]]", "[grading.items]"),
        ("", "[targets.u]\ntest = [{ n = 1 }]", "unknown target `u`", "[targets.u]"),
        ("", "[targets.t]\ntests = [{ n = 1 }]", "did you mean `test`", "tests = "),
        ("", "[targets.t]\ntest = [{ N = 1 }]", "this case has no `n`", "test = "),
        ("", "# none yet", "it has no cases", "# none"),
    ],
)
def test_a_mistake_in_the_rubric_or_the_hidden_cases_is_shown_on_its_line(
    course, text, hidden, message, line
):
    with pytest.raises(ManifestError) as caught:
        course(MANIFEST + text, hidden)
    assert message in str(caught.value) and caught.value.source_line.startswith(line)
    assert caught.value.file.endswith("hidden.toml" if hidden else "vfunc.toml")


def test_a_glob_never_takes_the_teachers_files_and_a_name_may_not(course, lab):
    lab.write("reference.py", f"import helper\n{REFERENCE}")
    for name in ("helper.py", "common.cuh", "fast.cuh", "solution.cuh", "old/k.cuh"):
        lab.write(name, "")
    lab.write("plain.cu", '#include "fast.cuh"')
    loaded = course(MANIFEST.replace('submit = "k.cu"', 'submit = ["*.cu", "*.py", "*.toml"]'))
    assert (loaded.starters, loaded.shown) == (["k.cu"], ["common.cuh"])
    assert loaded.included == {"fast.cuh"}
    with pytest.raises(ManifestError, match="judges submissions"):
        course(MANIFEST.replace('submit = "k.cu"', 'submit = "reference.py"'))


def test_a_students_text_stays_text_in_every_document():
    reason = "\x1b[2J<b>&\x00\uffff"
    graded = {
        "name": "=1+1",
        "target": "t",
        "status": "failed",
        "score": 0,
        "max_score": 1,
        "reasons": [reason],
    }
    grade = {
        "name": "@x;=y\r",
        "score": 0,
        "max_score": 1,
        "not_graded": 0,
        "items": [graded],
        "notes": ["-z"],
    }
    assert documents.spreadsheet([grade]).splitlines() == [
        "\ufeffname,score,max_score,not_graded,'=1+1,notes",
        "'@x;'=y\\r,0,1,0,0,'-z",
    ]
    assert ElementTree.fromstring(documents.junit([grade])).find(".//failure").text == "\\x1b[2J<b>&\\x00?"
    assert "\x1b" not in documents.feedback("lab", grade, 1)


@pytest.mark.slow
def test_a_kernel_that_frees_its_output_has_failed_the_sanitizer(lab):
    lab.write("vfunc.toml", MANIFEST + item('step = "sanitize"\ncases = "n=256"'))
    lab.write("reference.py", REFERENCE)
    lab.write("plain.cu", "")
    lab.write("k.cu", "void scale(const float* x, float* y, int n) { cudaFree(y); }")
    [only] = lab.vfunc("grade", "--on", "cpu").document["items"]
    assert only["score"] == 0 and "freed a buffer" in only["reasons"][0]
