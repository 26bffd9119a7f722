"""`Project`, as a program that generates kernels uses it."""

import shutil
from importlib.util import find_spec

import numpy as np
import pytest
from support import PROGRAM, REFERENCE, SCALE, scale_kernel
from support.coordinator import Coordinator
from support.tuning import KERNEL, TuningLab

from vfunc_tasks import Project, UsageError
from vfunc_tasks.engine.project import texts
from vfunc_tasks.system import confine

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
TWO_TYPOS = scale_kernel("y[i] = first_typo;\n  second_typo = 1;")


@pytest.fixture
def scale(lab, monkeypatch):
    lab.write("vfunc.toml", SCALE)
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/k.cu", scale_kernel())
    for name in ("VFUNC_CACHE_DIR", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, lab.env[name])
    return lab


@pytest.fixture(scope="module")
def coordinator(tmp_path_factory):
    with Coordinator(tmp_path_factory.mktemp("service")) as running:
        yield {"GFAAS_API_BASE": running.url, "GFAAS_API_KEY": running.add_key("user")}


@pytest.fixture(params=["cpu", pytest.param("remote", marks=pytest.mark.xdist_group("project"))])
def where(request, monkeypatch):
    for name, value in request.getfixturevalue("coordinator").items() if request.param == "remote" else ():
        monkeypatch.setenv(name, value)
    return request.param


def places(result):
    return [(each.file, each.line) for each in result.diagnostics]


@pytest.mark.slow
def test_every_compile_error_is_reported_under_the_name_that_was_given(scale, where):
    sources = {"typos": TWO_TYPOS, "types.cu": "void scale(const double* x, float* y, float n) {}"}
    typos, types = Project(scale.root).test(sources=sources, on=where)
    assert places(typos) == [("typos.cu", 4), ("typos.cu", 5)]
    assert typos.diagnostics[1].message == 'identifier "second_typo" is undefined'
    assert typos.message.startswith("typos.cu(4): error") and typos.output.count("error:") == 2
    assert places(types) == [("types.cu", None)] * 2
    assert [each.message[:11] for each in types.diagnostics] == ["parameter 1", "parameter 3"]
    assert ".gen" not in typos.model_dump_json() + types.model_dump_json()


@pytest.mark.slow
def test_the_json_has_the_errors_of_each_source_and_of_the_linker(lab):
    lab.write(
        "vfunc.toml",
        '[targets.t]\nkernels = ["two", "unlinked.cpp"]\n[kernels.two]\nsource = ["a.cu", "b.cpp"]',
    )
    lab.write("a.cu", '#include "absent.cuh"')
    lab.write("b.cpp", "\nint main() { return oops; }")
    lab.write("unlinked.cpp", "void f(), g();\nint main() { f(); g(); }")
    results = lab.vfunc("build").by_kernel
    assert [(each["file"], each["line"]) for each in results["two"]["diagnostics"]] == [
        ("a.cu", 1),
        ("b.cpp", 2),
    ]
    unlinked = results["unlinked"]["diagnostics"]
    assert [each["file"] for each in unlinked] == ["unlinked.cpp"] * 2
    assert [each["message"][:22] + each["message"][-4:-1] for each in unlinked] == [
        "undefined reference tof()",
        "undefined reference tog()",
    ]


@pytest.mark.slow
@needs_torch
@pytest.mark.filterwarnings("ignore:.*may not be what vfunc wrote")
def test_python_sources_are_judged_by_their_present_text_and_imports(scale, where):
    def python(body):
        return f"from factor import FACTOR\ndef scale(x, y, n):\n    {body}\n"

    def verdicts(**sources):
        results = project.test(sources={f"{name}.py": text for name, text in sources.items()}, on=where)
        return [(each.status, each.cached) for each in results]

    scale.write("factor.py", f"# {scale.root}\nFACTOR = 2")
    right = python("y.copy_(FACTOR * x)")
    with Project(scale.root) as project:
        sources = {"k.py": right, "syntax.py": python("y = = 1"), "raises.py": python("1 / 0")}
        passed, syntax, raises = project.test(sources=sources, on=where)
        assert passed.ok and (syntax.status, places(syntax)) == ("build_failed", [("syntax.py", 3)])
        assert "ZeroDivisionError" in raises.message and ".gen" not in raises.model_dump_json()
        [on_import] = project.test(sources={"early.py": f"{right}typo"}, on=where)
        assert places(on_import) == [("early.py", 4)]
        assert on_import.diagnostics[0].message.startswith("NameError: name 'typo'")
        assert verdicts(k=python("y.copy_(x)")) == [("wrong", None)]
        for path in scale.root.glob("build/.gen/*/k.py"):  # the text counts, and not the copy on disk
            path.write_text(right)
        assert verdicts(k=python("y.copy_(x)")) == [("wrong", None)]
        assert verdicts(k=right) == [("passed", True)]
        scale.edit("factor.py", "= 2", "= 3")
        assert verdicts(k=right) == [("wrong", None)]


@pytest.mark.slow
def test_params_make_a_case_and_progress_tells_each_step(scale):
    seen = []
    project = Project(scale.root, progress=seen.append)
    [result] = project.test(
        params={"n": np.int64(77)}, on="cpu", sources={"new": f"// {scale.root}\n{scale_kernel()}"}
    )
    assert result.ok and result.case == {"n": 77} and result.diagnostics == []
    own = [(each.kind, each.status) for each in seen if each.kernel == "new"]
    assert own[0] == ("compile", "started") and own[-2:] == [("test", "started"), ("test", "ran")]


@pytest.mark.slow
def test_sanitize_and_profile_name_the_lines_of_a_text(scale):
    project = Project(scale.root)
    [stray] = project.sanitize(sources={"stray": scale_kernel("y[i] = 2 * x[i];")}, on="cpu")
    assert (stray.status, stray.findings[0].file, stray.findings[0].line) == ("crashed", "stray.cu", 4)
    strided = {"strided": scale_kernel("if (i < n) i = i * 7 % n, y[i] = 2 * x[i];")}
    for cached in (False, True):
        [result] = project.profile(sources=strided, on="cpu")
        [store] = [row for row in result.counters if row.kind == "global_store"]
        assert (result.cached, store.file, store.line) == (
            cached,
            "strided.cu",
            4,
        ) and store.actual > store.ideal
        assert any(line.line == 4 and "i * 7" in line.text for line in result.profiles[0].source)
        shutil.rmtree(scale.root / "build", ignore_errors=True)


def test_only_the_latest_texts_are_remembered(scale, monkeypatch):
    def reason(name):
        steps.clear()
        assert [result.ok for result in project.test(sources={f"{name}.py": "print(1)"}, on="cpu")] == [True]
        return steps[-1].reason

    monkeypatch.setattr(texts, "MOST_REMEMBERED", 2)
    scale.write("vfunc.toml", PROGRAM.replace("k.cu", "k.py"))
    scale.write("k.py", "")
    steps = []
    project = Project(scale.root, progress=steps.append)
    assert [reason(name) == "unchanged" for name in "abacab"] == [False, False, True, False, True, False]


def test_run_gives_a_programs_output_and_exit_code(scale):
    scale.write("vfunc.toml", PROGRAM.replace("k.cu", "k.py"))
    scale.write("k.py", "import sys\nprint(sys.argv[1:])\nsys.exit(4)")
    [result] = Project(scale.root).run(args=["a b", "c"], on="cpu")
    assert (result.output, result.exit_code) == ("['a b', 'c']\n", 4)


@pytest.mark.slow
def test_grade_scores_the_project_or_a_submission(scale):
    rubric = '[grading]\nsubmit = "kernels/k.cu"\nitems = [{ name = "right", target = "t", step = "test", points = 7 }]'
    scale.write("vfunc.toml", SCALE + rubric)
    scale.write("../hidden.toml", "[targets.t]\ntest = { n = 33 }")
    handed_in = scale.write(
        "../student/k.cu", scale_kernel("if (i < n) y[i] = n == 33 ? 0 : 2 * x[i];")
    ).parent
    project, options = Project(scale.root), {"on": "cpu", "unconfined": bool(confine.obstacle())}
    assert project.grade(on="cpu").score == 7
    graded = project.grade(handed_in, hidden=scale.root / "../hidden.toml", **options)
    assert (graded.name, graded.score, graded.max_score, graded.items[0].status) == (
        "student",
        0,
        7,
        "failed",
    )


@pytest.mark.slow
def test_a_text_is_tuned_in_the_space_of_the_kernel_that_it_is_like(tmp_path, shared_cache):
    lab = TuningLab(tmp_path / "project", shared_cache, made_up=True)
    lab.describe("params = { fault = 0, US = [300, 100, 200] }")
    script = f"""
from vfunc_tasks import Project
[winner] = Project().tune(sources={{"draft": {KERNEL!r}}}, like="k", budget=3)
print(winner.kernel, winner.median_us)
"""
    assert lab.python(script) == "draft[US=100] 100.0\n"
    assert [winner["kernel"] for winner in lab.winners] == ["draft"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"params": {"n": [1, 2]}}, "one number"),
        ({"params": {"n": float("nan")}}, "one number"),
        ({"params": [("n", 1)]}, "maps names to values"),
        ({"timeout": 0}, "seconds above 0"),
        ({"timer": "event"}, '"events" or None'),
        ({"on": ["cpu", "local"]}, "is given list"),
        ({"sources": ["text"]}, "maps names to text"),
        ({"sources": {"a": "", "a.py": ""}}, "would both be the kernel `a`"),
        ({"like": "k"}, "whose settings the `sources` take"),
        ({"like": "kk", "sources": {"a": ""}}, "no kernel `kk`"),
        ({"like": "k", "sources": {"a.py": ""}}, "only one of them is in Python"),
    ],
)
def test_a_wrong_argument_is_refused(scale, arguments, said):
    with pytest.raises(UsageError, match=said):
        list(Project(scale.root).bench(**{"on": "cpu"} | arguments))
