"""A class through a coordinator that is killed on the way, and through Slurm."""

import json

import pytest
from support import REFERENCE, scale_kernel, wait_for
from support.coordinator import Coordinator
from support.protocol import SHARED
from support.slurm import cluster  # noqa: F401

from vfunc_tasks.system import confine, landlock

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(confine.obstacle()), reason=confine.obstacle()),
]

MANIFEST = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:scale"

[targets.t]
harness = "scale"
kernels = "k.cu"
test = [{ n = [256, 300] }]

[grading]
submit = "k.cu"
items = [{ name = "right", target = "t", step = "test", points = 10, per_case = true, rules.min_threads = 2 }]
"""
WORK = {
    10: scale_kernel(),
    5: scale_kernel(launch="k<<<1, 256>>>(x, y, n);"),
    0: scale_kernel("for (i = 0; i < n; i++) y[i] = 2 * x[i];", "k<<<1, 1>>>(x, y, n);"),
}
COMMAND = ["grade", "--submissions", "class", "--gradebook", "export.csv"]


def course(lab, service, scores):
    if landlock.version() < landlock.OLDEST:
        pytest.skip("needs Landlock, for a worker that cannot start bubblewrap")
    lab.env |= {"GFAAS_API_BASE": service.url, "GFAAS_API_KEY": service.add_key("teacher")}
    lab.write("vfunc.toml", MANIFEST)
    lab.write("reference.py", REFERENCE)
    lab.write("k.cu", "")
    for name, score in scores.items():
        lab.write(f"class/{name}/k.cu", f"// {name}\n{WORK[score]}")
    lab.write("export.csv", "id,score\n" + "".join(f"{name},\n" for name in scores))


def in_gradebook(lab):
    rows = (line.split(",") for line in (lab.root / "build/grades/gradebook.csv").read_text().split()[1:])
    return {name: int(score) for name, score in rows if score}


def graded_one(process):
    while (record := json.loads(process.stdout.readline()))["type"] != "submission":
        pass
    return record


def test_a_class_goes_on_when_its_coordinator_comes_back_and_resumes_if_that_is_too_late(lab, tmp_path):
    scores = {"a": 10, "b": 5, "c": 0}
    with Coordinator(tmp_path / "service") as service:
        course(lab, service, scores)
        first = lab.start(*COMMAND, "-j1", "--jsonl", VFUNC_RETRY_TIMEOUT="1")
        assert graded_one(first)["name"] == "a"
        service.kill()
        first.communicate()
        assert first.returncode == 5 and in_gradebook(lab) == {"a": 10}
        assert "It is not a zero" in (lab.root / "build/grades/feedback/c.txt").read_text()

        service.start()
        second = lab.start(*COMMAND, "-j1", "--jsonl")
        assert [graded_one(second)["name"] for _ in "ab"] == ["a", "b"]
        service.kill()
        service.start()
        errors = second.communicate()[1]
        assert (second.returncode, in_gradebook(lab)) == (0, scores), errors
        calls = json.loads(lab.text("call", "list", "--json").stdout)["items"]
    assert len(calls) == 1 + len(scores), "one asks what the pool has, and no submission is sent twice"


@pytest.mark.xdist_group("slurm")
def test_a_class_through_slurm(lab, tmp_path, cluster):  # noqa: F811
    scores = {"a": 10, "b": 0}
    options = ["--engine", "slurm", "--partition", "cpu", *SHARED]
    with Coordinator(tmp_path / "service", *options, env=cluster.env) as service:
        course(lab, service, scores)
        run = lab.vfunc(*COMMAND)
    assert (run.code, in_gradebook(lab)) == (0, scores), run.stderr
    assert "your largest launch has 1 thread" in (lab.root / "build/grades/feedback/b.txt").read_text()
    wait_for(lambda: cluster.jobs("%T") == ["COMPLETED"] * (1 + len(scores)))
