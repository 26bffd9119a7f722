"""From each platform's download to the files that go back to it, through the command."""

import csv
import zipfile

import pytest
from support import REFERENCE
from support.downloads import BLACKBOARD, CANVAS, GITHUB, MOODLE, blackboard_attempt, zipped

from vfunc_tasks.system import confine

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(confine.obstacle()), reason=confine.obstacle())]

MANIFEST = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:scale"

[targets.t]
harness = "scale"
kernels = "k.cu"
test = [{ n = [1, 2, 64, 100] }]

[grading]
submit = "k.cu"
items = [{ name = "right", target = "t", step = "test", points = 10, per_case = true }]
"""
RIGHT = """
__global__ void k(const float* x, float* y, int n) { int i = threadIdx.x; if (i < n) y[i] = 2 * x[i]; }
void scale(const float* x, float* y, int n) { k<<<1, 128>>>(x, y, n); }
"""
PARTLY = RIGHT.replace("128", "64")  # earns 7.5


@pytest.fixture
def course(lab):
    lab.write("vfunc.toml", MANIFEST)
    lab.write("reference.py", REFERENCE)
    lab.write("k.cu", RIGHT)
    return lab


def grade(course, source, *options):
    return course.vfunc(
        "grade", "--on", "cpu", "--submissions", source, "--gradebook", "export.csv", *options
    )


def scores(run):
    return {each["id"]: (each["score"], each["late"]) for each in run.document["submissions"]}


def written(course, name):
    return (course.root / "build/grades" / name).read_bytes()


def feedback(course):
    with zipfile.ZipFile(course.root / "build/grades/feedback.zip") as archive:
        return {name: archive.read(name).decode().splitlines()[1] for name in archive.namelist()}


def test_canvas(course):
    files = {
        "one_101_9001_k.cu": RIGHT,
        "two_LATE_102_9002_k-1.cu": PARTLY,
        "=three_103_text.html": "",
        "four_104_9004_hw.zip": "damaged",
    }
    course.write("submissions.zip", zipped(files))
    course.write("export.csv", CANVAS)
    refused = grade(course, "submissions.zip")
    assert refused.code == 2 and "several columns" in refused.stderr and "Grading" not in refused.stderr

    run = grade(course, "submissions.zip", "--column", "Lab 1")
    assert run.code == 5
    assert scores(run) == {"101": (10, False), "102": (7.5, True), "103": (0, False), "104": (0, False)}
    expected = CANVAS.replace("s1,A,", "s1,A,10").replace("s2,A,", "s2,A,7.5")
    assert written(course, "gradebook.csv") == expected.encode()
    assert feedback(course) == {
        "one_101_9001_feedback.txt": "Score: 10 / 10",
        "two_LATE_102_9002_feedback.txt": "Score: 7.5 / 10",
        "four_104_9004_feedback.txt": "Score: not graded",
    }
    assert run.document["warnings"][-1].endswith("no upload to attach it to: =three_103")
    rows = {
        row["name"]: row
        for row in csv.DictReader(written(course, "grades.csv").decode("utf-8-sig").split("\n"))
    }
    assert (rows["two_102"]["id"], rows["two_102"]["late"], rows["'=three_103"]["score"]) == (
        "102",
        "true",
        "0",
    )
    assert written(course, "report.html").count(b">late</span>") == 1

    course.write("build/grades/gradebook.csv", "the teacher's corrections")
    grade(course, "submissions.zip", "--column", "Lab 1")
    assert written(course, "gradebook.csv.kept-1") == b"the teacher's corrections"
    assert written(course, "gradebook.csv") == expected.encode()


def test_moodle(course):
    course.write("class/Student One_11_assignsubmission_file/k.cu", RIGHT)
    course.write("class/Student One_11_assignsubmission_onlinetext/onlinetext.html", "see the file")
    course.write("class/Student Two_12_assignsubmission_file/k.cu", PARTLY)
    course.write("export.csv", MOODLE)
    run = grade(course, "class")
    assert run.code == 0 and scores(run) == {"11": (10, False), "12": (7.5, True)}
    expected = MOODLE.replace('grading",,', 'grading",10,').replace('late",,', 'late",7.5,')
    assert written(course, "gradebook.csv") == expected.encode()
    assert feedback(course) == {
        "Student One_11_assignsubmission_file_feedback.txt": "Score: 10 / 10",
        "Student Two_12_assignsubmission_file_feedback.txt": "Score: 7.5 / 10",
    }
    assert "left as they were in the gradebook: Participant 13 (Student Three)" in run.stderr


def test_blackboard(course):
    attempts = blackboard_attempt("s_1", 1, {"k.cu": RIGHT}) | blackboard_attempt("s_1", 2, {"k.cu": PARTLY})
    course.write("download.zip", zipped(attempts | blackboard_attempt("s9", 1, {"k.cu": RIGHT})))
    course.write("export.csv", BLACKBOARD.encode("utf-16-le"))
    run = grade(course, "download.zip")
    assert run.code == 0 and scores(run) == {"s_1": (7.5, False), "s9": (10, False)}
    assert written(course, "gradebook.csv") == BLACKBOARD.replace("Needs Grading", "7.5", 1).encode(
        "utf-16-le"
    )
    assert "no row in the gradebook: Lab_1_s9" in run.document["warnings"]
    assert not (course.root / "build/grades/feedback.zip").exists()


def test_github_classroom(course):
    course.write("lab-1-submissions/lab-1-team-a/k.cu", RIGHT)
    course.write("lab-1-submissions/lab-1-team-b/k.cu", PARTLY)
    course.write("export.csv", GITHUB)
    run = grade(course, "lab-1-submissions")
    assert run.code == 0 and scores(run) == {"team-a": (10, False), "team-b": (7.5, False)}
    expected = GITHUB.replace("team-a,0", "team-a,10").replace("team-b,0", "team-b,7.5")
    assert written(course, "gradebook.csv") == expected.encode()


def test_files_that_vfunc_did_not_write_are_never_replaced(course):
    course.write("class/a_101_1_notes.pdf", "")
    course.write("export.csv", CANVAS)
    theirs = course.write("out/gradebook.csv", CANVAS)
    refused = grade(course, "class", "--column", "Lab 1", "-o", "out")
    assert "is in the way" in refused.stderr and "Grading" not in refused.stderr
    same = course.vfunc("grade", "--submissions", "class", "--gradebook", "out/gradebook.csv", "-o", "out")
    assert same.code == 2 and "move the export" in same.stderr
    own_zip = course.write("out/feedback.zip", "the teacher's")
    assert "did not make" in course.ok("grade", "--on", "cpu", "--submissions", "class", "-o", "out").stderr
    assert (theirs.read_text(), own_zip.read_text()) == (CANVAS, "the teacher's")


@pytest.mark.parametrize("options", [["--gradebook", "x.csv"], ["--submissions", "class", "--column", "x"]])
def test_an_option_without_the_one_that_it_serves_is_refused(course, options):
    run = course.vfunc("grade", *options)
    assert run.code == 2 and f"{options[-2]} is for --" in run.stderr
