"""The course that `vfunc init --course` writes, and the teacher's page."""

import re
import shutil

import pytest
from support import REFERENCE, ROOT, scale_kernel

from vfunc_tasks.system import confine

pytestmark = pytest.mark.slow

ANYHOW = ["--unconfined"] if confine.obstacle() else []


@pytest.fixture
def course(lab):
    lab.ok("init", "--course")
    return lab


def hand_in_a_class(course):
    """The solutions, the slow baseline alone, and one student each with bank conflicts and with races."""
    for name in ("solutions", "unpadded", "racy"):
        shutil.copytree(course.root / "solutions", course.root / "class" / name)
    course.write("class/plain/transpose.cu", (course.root / "baselines/plain_transpose.cu").read_bytes())
    course.edit("class/unpadded/transpose.cu", "[TILE + 1]", "[TILE]")
    course.edit("class/racy/transpose.cu", "__syncthreads();", "")
    course.edit("class/racy/histogram.cu", "atomicAdd(&own[x[i]], 1u)", "own[x[i]]++")
    for name in ("unpadded/saxpy", "unpadded/histogram", "racy/saxpy"):
        (course.root / f"class/{name}.cu").unlink()


def grade_the_class(course, on):
    """Each student's items, by their names."""
    run = course.ok(
        "grade", "--submissions", "class", "--hidden", "solutions/hidden.toml", "--on", on, *ANYHOW
    )
    return run, {
        grade["name"]: {item["name"]: item for item in grade["items"]}
        for grade in run.document["submissions"]
    }


def scores(items, target):
    return [item["score"] for item in items.values() if item["target"] == target]


def test_the_course_tells_right_from_racy_and_wasteful_without_a_gpu(course):
    hand_in_a_class(course)
    run, grades = grade_the_class(course, "cpu")
    assert sum(item["score"] for item in grades["solutions"].values()) == run.document["max_score"] == 100
    assert scores(grades["plain"], "transpose") == [15, 0, 0, 0]
    assert scores(grades["unpadded"], "transpose") == [15, 10, 15, 0]
    assert scores(grades["racy"], "transpose")[1:] == [0, 0, 0] and scores(grades["racy"], "histogram") == [
        0,
        0,
    ]
    assert "warnings" not in run.document or ANYHOW


def test_the_workflow_gives_a_starter_nothing_and_passes_a_solution(course):
    [line] = re.findall(r"run: vfunc (.*)", (course.root / ".github/workflows/check.yml").read_text())
    starter = course.vfunc(*line.split(), "-t", "saxpy")
    assert (starter.code, starter.document["score"]) == (3, 0)
    shutil.copy(course.root / "solutions/saxpy.cu", course.root / "exercises")
    assert course.ok(*line.split(), "-t", "saxpy").document["score"] == 25


def add_speed_items(course):
    head, mark, tail = (course.root / "vfunc.toml").read_text().partition("# [[grading.items]]")
    course.write("vfunc.toml", head + re.sub(r"(?m)^# ", "", mark + tail))


def test_without_a_gpu_speed_is_not_graded_and_a_rubric_that_would_miss_races_is_warned_of(course):
    add_speed_items(course)
    course.edit("vfunc.toml", 'step = "sanitize"', 'step = "test"')
    run = course.vfunc("grade", "solutions", "-t", "saxpy", "--on", "cpu", *ANYHOW)
    assert (run.code, run.document["score"], run.document["not_graded"]) == (5, 25, 5)
    assert "forgotten atomic, and there is none for `saxpy`\n" in run.stderr


def test_the_teachers_page_works_as_written(lab):
    page = (ROOT / "docs/how-to/courses.md").read_text()
    manifest, hidden = re.findall(r"```toml\n(.*?)```", page, re.S)
    lab.write("vfunc.toml", manifest)
    lab.write("../hidden.toml", hidden)
    lab.write("reference.py", REFERENCE)
    lab.write("scale.cu", "")
    lab.write("../class/student/scale.cu", scale_kernel())
    [command] = re.findall(r"^vfunc (grade --submissions.*?) +#", page, re.M)
    [grade] = lab.vfunc(*command.split(), "--on", "cpu", *ANYHOW).document["submissions"]
    assert (grade["score"], grade["not_graded"]) == (8, 2)
    assert (lab.root / "build/grades/feedback/student.txt").exists()


@pytest.mark.gpu
def test_the_course_is_graded_confined_on_a_gpu(course):
    add_speed_items(course)
    hand_in_a_class(course)
    run, grades = grade_the_class(course, "local")
    assert sum(item["score"] for item in grades["solutions"].values()) >= 115, grades["solutions"]
    assert scores(grades["plain"], "transpose") == [15, 0, 0, 0, 0], grades["plain"]
    assert scores(grades["unpadded"], "transpose")[:4] == [15, 10, 15, 0], grades["unpadded"]
    races = grades["racy"]["transpose: no races"]
    assert races["score"] == 0 and "racecheck: exercises/transpose.cu" in races["reasons"][0], races
    assert {result["timer"] for result in run.results if "timer" in result} == {"cupti"}
