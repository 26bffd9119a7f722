"""Feedback tells a student what to do, and never to change the manifest."""

import ast
import json
import re

import pytest
from support import REFERENCE, ROOT

from vfunc_tasks.grading import documents, wording
from vfunc_tasks.manifest.model import TABLES

KEYS = "|".join(sorted({key for table in TABLES.values() for key in table.model_fields}))
FOR_AUTHORS = re.compile(rf"`({KEYS}|zeroed)[` ]|harness|signature|manifest|vfunc\.toml|\b[ar]tol\b|--[a-z]")
# The modules whose messages become verdicts on a kernel.
SOURCES = ["measure/declared.py", "measure/program.py", "runtime/*.py", "runtime/pytorch/*.py"]
SOURCES += ["toolchain/messages.py", "engine/builds/outputs.py", "grading/intake.py", "grading/method.py"]
# These are notes, which feedback leaves out, or faults of the course, which leave an item not graded.
NOT_VERDICTS = re.compile(
    r"lower `rtol`|with --fresh|--timer events|in `fixed` is not|so `backward`|says X$|^NVRTC does"
)
MANIFEST = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:scale"

[targets.t]
harness = "scale"
kernels = ["k.cu", "renamed.cu", "retyped.cu"]
test = [{ n = [1, 2, 3, 4, 5] }]

[grading]
submit = "*.cu"
items = [
  { name = "first", target = "t", kernel = "k", step = "test", points = 3, cases = ["n=1", "n=2", "n=3"] },
  { name = "gives up", target = "t", kernel = "k", step = "test", points = 1, cases = "n=4" },
  { name = "pretends", target = "t", kernel = "k", step = "test", points = 1, cases = "n=5" },
  { name = "second", target = "t", kernel = "k", step = "test", points = 1, cases = "n=2" },
  { name = "renamed", target = "t", kernel = "renamed", step = "test", points = 1 },
  { name = "retyped", target = "t", kernel = "retyped", step = "test", points = 1 },
]
"""
MISTAKES = """
#include <cstdio>
__global__ void k(const float* x, float* y, float more) { y[threadIdx.x] = 2 * x[threadIdx.x] + more; }
void scale(const float* x, float* y, int n) {
  if (n == 2) k<<<1, n>>>(x, y, 1);
  if (n == 3) k<<<n / 32, 32>>>(x, y, 0);
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  cudaGraphCreate(&graph, 0);
  if (n == 4 && cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagDeviceLaunch)) exit(1);
  if (n == 5) puts("needs a GPU: so it says"), exit(1);
}
"""


def messages(path):
    """Each sentence in a module, with X for what is filled in."""
    tree = ast.parse(path.read_text())
    skipped = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}  # docstrings
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr | ast.Constant) and id(node) not in skipped:
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            skipped.update(map(id, parts))
            text = "".join(str(part.value) if isinstance(part, ast.Constant) else "X" for part in parts)
            yield from [text] if text.count(" ") > 3 else []


def test_no_verdict_is_left_that_speaks_to_a_projects_author():
    paths = [path for pattern in SOURCES for path in (ROOT / "vfunc_tasks").glob(pattern)]
    verdicts = [text for path in paths for text in messages(path) if not NOT_VERDICTS.search(text)]
    assert sum(bool(FOR_AUTHORS.search(text)) for text in verdicts) > 10
    # The rewording of a fragment in brackets takes the brackets too.
    reworded = (
        min(wording.for_student(t), wording.for_student(f" ({t})"), key=is_for_authors) for t in verdicts
    )
    assert list(filter(is_for_authors, reworded)) == [], "add these to REWORDINGS, or to NOT_VERDICTS"


def is_for_authors(text):
    return bool(FOR_AUTHORS.search(text))


@pytest.mark.slow
def test_a_beginners_mistakes_are_explained_in_the_beginners_terms(lab):
    lab.write("vfunc.toml", MANIFEST)
    lab.write("reference.py", REFERENCE)
    lab.write("k.cu", MISTAKES)
    lab.write("renamed.cu", "void Scale(const float* x, float* y, int n) {}")
    lab.write("retyped.cu", "void scale(const float* x, double* y, int n) {}")
    items = lab.vfunc("grade", "--on", "cpu").document["items"]
    said = {item["name"]: "\n".join(item["reasons"]) for item in items}
    assert not is_for_authors("\n".join(said.values())), said
    for phrase in ("store a value in each element", "of the right value\ny[", "grid has no blocks"):
        assert phrase in said["first"]
    assert "n=4: skipped: needs a GPU" in said["gives up"] and said["pretends"].startswith("n=5: crashed")
    assert said["second"].endswith("of the right value (see `first`)")
    assert said["renamed"].endswith("must define this function, as the starter does; did you mean `Scale`?")
    assert said["retyped"].endswith("parameter 2 of `scale` must be `float*`, for `y`")


def test_a_fault_of_the_course_is_not_passed_on_to_the_student():
    causes = ["reference.py:2: in scale\n    return secret(x)", "needs a GPU: wgmma (k.cu:3)"]
    items = [{"name": "i", "max_score": 1, "reasons": [cause]} for cause in causes]
    grade = {"name": "a", "score": 0, "max_score": 2, "not_graded": 2, "items": items, "notes": []}
    for text in (documents.feedback("course", grade, 1), str(json.loads(documents.gradescope(grade)))):
        assert "secret" not in text and "It is not a zero" in text and causes[1] in text


def test_a_file_of_an_exercise_that_is_not_selected_is_not_missed(lab):
    targets = "".join(f'[targets.{name}]\nkernels = "{name}.cu"\n' for name in ("one", "two"))
    lab.write("vfunc.toml", targets + '[grading]\nsubmit = "*.cu"')
    for path in ("one.cu", "two.cu", "../pat/report.pdf"):
        lab.write(path, "")
    run = lab.vfunc("grade", "../pat", "-t", "two", "--on", "cpu", "--unconfined")
    assert run.document["notes"] == ["`two.cu` was not handed in; you handed in `report.pdf`"]
