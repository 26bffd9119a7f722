"""The tutorial and the README, followed as they are written."""

import re
import shutil
import tomllib
from importlib.util import find_spec

import pytest
from support import ROOT, Workspace
from support.walkthrough import Reader, steps

README = ROOT / "README.md"
LAB = ROOT / "vfunc_tasks/importers/init/lab"
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def lessons():
    """In the order in which their links lead a reader."""
    pages = [ROOT / "docs/tutorial/first-kernel.md"]
    while link := re.search(r"^Next: \[.*\]\((.*)\)", pages[-1].read_text(), re.M):
        pages.append(pages[-1].parent / link[1])
    assert sorted(pages) == sorted(ROOT.glob("docs/tutorial/*.md"))
    return pages


def layout(output):
    """What a table of times has on any GPU: its title, its columns and its kernels."""
    title, columns, *rows = re.search(r".*median ± MAD.*(\n.+)+", output)[0].splitlines()
    columns = [word for word in columns.split() if word not in ("beware", "peak", "(µs)", "(ms)")]
    return re.sub(r" on .*:", ":", title), columns, sorted(re.match(r"\w+", row)[0] for row in rows)


def layout_and_verdicts(output):
    return layout(output), re.findall(r"\] (faster|slower|same)", output)


@pytest.fixture
def clone(tmp_path, shared_cache):
    shutil.copytree(
        ROOT / "examples/gemm", tmp_path / "clone/examples/gemm", ignore=shutil.ignore_patterns("build")
    )
    return Workspace(tmp_path / "clone", shared_cache)


@pytest.mark.slow
def test_the_lessons_print_what_they_show_without_a_gpu(lab):
    reader = Reader(lab, **NO_GPU)
    for step in (step for page in lessons() for step in steps(page) if not step.needs):
        assert step.shown or step.file, "a lesson shows the output of each command"
        reader.follow(step)


@pytest.mark.gpu
def test_the_last_lesson_prints_what_it_shows_on_a_gpu(lab):
    reader = Reader(lab)
    for step in (step for page in lessons() for step in steps(page)):
        if step.needs == "gpu":
            reader.follow(step, layout_and_verdicts)
        elif step.file or "vfunc init" in step.text:
            reader.follow(step)


@pytest.mark.slow
def test_the_readme_works_without_a_gpu(clone):
    reader = Reader(clone, **NO_GPU)
    for step in steps(README):
        if not step.needs or (step.needs == "torch" and find_spec("torch")):
            reader.follow(step)
    assert "Line 5 writes with a stride" in (clone.root / "lab/build/report.html").read_text()


@pytest.mark.gpu
@pytest.mark.skipif(not (find_spec("torch") and find_spec("triton")), reason="needs torch and triton")
def test_the_readme_works_on_a_gpu(clone):
    reader = Reader(clone)
    reader.type("cd examples/gemm")
    for step in steps(README):
        if step.needs in ("gpu", "torch"):
            reader.follow(step, layout)


@pytest.mark.parametrize(("page", "project"), [(README, ROOT / "examples/gemm"), (lessons()[0], LAB)])
def test_a_quoted_manifest_is_part_of_the_real_one(page, project):
    [quoted] = re.findall(r"^```toml\n(.*?)^```", page.read_text(), re.M | re.S)
    real = tomllib.loads((project / "vfunc.toml").read_text())
    for kind, tables in tomllib.loads(quoted).items():
        for name, table in tables.items():
            assert table == {key: real[kind][name].get(key) for key in table}
