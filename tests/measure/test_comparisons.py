"""Faster, slower or the same: the statistics, the turns, and the versions that are compared."""

import csv
import json
import random
from collections import Counter

import pytest
from support import PROGRAM, REFERENCE, SCALE, scale_kernel

from vfunc_tasks.api.session import Session
from vfunc_tasks.engine.actions import case_runs
from vfunc_tasks.engine.builds.steps import Builds
from vfunc_tasks.engine.project.git import commit_of
from vfunc_tasks.engine.project.selection import select
from vfunc_tasks.engine.run.revision import Revision
from vfunc_tasks.measure import interleave
from vfunc_tasks.measure.measurement import Candidate, KernelFailure
from vfunc_tasks.measure.sampling import Samples, compare, neighbourhood, overlap
from vfunc_tasks.model.commands import BUILD
from vfunc_tasks.model.events import ignore
from vfunc_tasks.model.request import Request, RunOptions
from vfunc_tasks.results import timed

WAITS = "for (long long start = clock64(); clock64() - start < 200000;) {} if (i < n) y[i] = 2 * x[i];"


@pytest.mark.parametrize(("noise", "count"), [(0.2, 30), (2, 100), (20, 10)])
def test_a_kernel_is_the_same_as_itself_however_noisy(noise, count):
    rng = random.Random(0)

    def draw():
        return [200 + rng.expovariate(1 / noise) for _ in range(count)]

    assert Counter(compare(draw(), draw())["verdict"] for _ in range(300))["same"] >= 298


def test_two_percent_is_found_and_the_interval_holds_the_truth():
    rng = random.Random(0)
    for _ in range(100):
        old, new = ([rng.gauss(mean, 1) for _ in range(60)] for mean in (200, 204))
        found = compare(new, old)
        assert (found["verdict"], compare(old, new)["verdict"]) == ("slower", "faster")
        assert found["low"] < 200 / 204 < found["high"]


def test_a_few_samples_give_no_verdict():
    assert "verdict" not in compare([1.0] * 4, [9.0] * 30)


class DriftingGpu:
    """It gets 20% slower in the course of a batch. A candidate's `path` is its true time, or its fault."""

    def __init__(self):
        self.calls, self.lost = 0, set()

    def load(self, candidate):
        gpu = self

        class TimedKernel:
            def __init__(self):
                self.samples = []
                self.times = Samples(self.samples)

            def check(self):
                return (
                    {"status": "wrong", "message": "no"}
                    if candidate.path == "wrong"
                    else {"status": "passed"}
                )

            def wants_more(self):
                return len(self.samples) < candidate.values.get("samples", 40)

            def has_time_left(self):
                return True

            def take_turn(self, has_lost=False):
                if candidate.path == "tires":
                    raise KernelFailure("wrong", "tired")
                gpu.calls += 1
                gpu.lost |= {candidate.name} if has_lost else set()
                self.samples.append(
                    float(candidate.path) * (1 + candidate.values.get("drift", 0.2) * gpu.calls / 300)
                )

            def timing(self):
                return {"median_us": sorted(self.samples)[len(self.samples) // 2], "turns": len(self.samples)}

        return TimedKernel()

    def unload(self):
        self.calls = 0

    def begin(self):
        pass

    poll = begin

    def end(self):
        return ["it was hot"]


def kernel_of(name, time, previous=None, **values):
    return Candidate(
        name, str(time), None, None, values, False, None, previous and kernel_of(f"old {name}", previous)
    )


def race(candidates, baseline):
    gpu = DriftingGpu()
    outcomes = list(interleave.run(gpu.load, candidates, baseline, gpu, 100, gpu.unload))
    assert len(dict(outcomes)) == len(outcomes), "a kernel got two outcomes"
    return dict(outcomes)


def test_taking_turns_cancels_a_drift_even_if_one_kernel_settles_early():
    found = race(
        [kernel_of("quick", 100, samples=5), kernel_of("edited", 200, previous=100)], kernel_of("base", 100)
    )
    assert found["quick"]["vs_baseline"]["speed"] == pytest.approx(1, abs=0.005)
    assert found["edited"]["vs_previous"]["speed"] == pytest.approx(0.5, abs=0.005)
    assert list(found) == ["quick", "edited", "base"] and found["base"]["notes"] == ["it was hot"]


def test_a_variant_far_behind_its_sweep_s_best_takes_few_turns():
    times = {"k[1]": 100, "k[2]": 103, "k[3]": 150, "k[4]": 151, "k[5]": 200, "other[1]": 300}
    variants = [kernel_of(name, time, drift=0)._replace(swept=True) for name, time in times.items()]
    turns = {name: each["turns"] for name, each in race(variants, kernel_of("base", 201, drift=0)).items()}
    assert turns["k[3]"] == turns["k[4]"] == 30
    assert min(turns[name] for name in ("k[1]", "k[2]", "k[5]", "other[1]", "base")) == 40


@pytest.mark.parametrize(("count", "us", "turns"), [(8, 100, 40), (9, 100, 30), (9, 2000, 8)])
def test_so_does_a_kernel_far_behind_in_a_crowd(count, us, turns):
    kernels = [kernel_of(f"k{n}", us * (1 + n), drift=0) for n in range(count)]
    found = race(kernels, None)
    assert (found["k0"]["turns"], found["k1"]["turns"]) == (40, turns)


def test_only_a_variant_that_has_lost_may_take_its_launches_at_once():
    times = {"k[1]": 100, "k[2]": 103, "k[3]": 150, "k[4]": 200, "other[1]": 300}
    variants = [kernel_of(name, time, drift=0)._replace(swept=True) for name, time in times.items()]
    edited, gpu = kernel_of("k[5]", 400, previous=400)._replace(swept=True), DriftingGpu()
    list(interleave.run(gpu.load, [*variants, edited], kernel_of("base", 201, drift=0), gpu))
    assert gpu.lost == {"k[3]"}


@pytest.mark.parametrize(("other_us", "stays"), [(100, False), (590, True)])
def test_a_kernel_with_few_samples_keeps_only_those_in_the_turns_that_it_may_be_close_to(other_us, stays):
    assert overlap(neighbourhood(Samples([600] * 6)), neighbourhood(Samples([other_us] * 2))) == stays
    assert overlap(neighbourhood(Samples([600] * 6)), neighbourhood(Samples([])))


def test_a_settled_kernel_leaves_unless_a_close_rival_stays():
    far, close = kernel_of("far", 300, samples=6), kernel_of("close", 202, samples=6)
    found = race([far, close, kernel_of("noisy", 200)], kernel_of("base", 100, samples=6))
    assert {name: each["turns"] for name, each in found.items()} == {
        "far": 6,
        "close": 40,
        "noisy": 40,
        "base": 40,
    }
    assert found["far"]["vs_baseline"]["speed"] == pytest.approx(1 / 3, rel=0.003)
    assert found["noisy"]["median_us"] < found["close"]["median_us"]


def test_nobody_waits_for_the_previous_version_of_a_kernel_that_failed():
    found = race([kernel_of("a", "tires", previous=100), kernel_of("b", 100)], None)
    assert (found["a"]["status"], found["b"]["turns"]) == ("wrong", 40)


def test_a_failure_costs_only_its_own_result_or_comparison():
    kernels = [kernel_of("a", "wrong"), kernel_of("b", "tires"), kernel_of("c", 100, previous="tires")]
    found = race(kernels, kernel_of("base", "wrong"))
    assert [outcome["status"] for outcome in found.values()] == ["wrong", "wrong", "wrong", "passed"]
    assert found["c"]["uncompared"] == "while being timed: tired" and "vs_baseline" not in found["c"]


def test_the_baseline_joins_every_batch_of_a_large_sweep():
    baseline = kernel_of("base", 100)
    found = race([baseline, *(kernel_of(f"k{n}", 100) for n in range(60))], baseline)
    assert len(found) == 61 and sum("vs_baseline" in outcome for outcome in found.values()) == 60


def commit(workspace):
    workspace.git("init", "-q", "..")  # the project is a folder of the repository
    return workspace.commit()


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", SCALE)
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/k.cu", scale_kernel(WAITS))
    return lab


def test_a_revision_is_planned_from_its_own_files_and_leaves_the_work_tree_alone(scale, monkeypatch):
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(scale.cache))
    assert commit_of(str(scale.root)) is None
    head = commit(scale)
    assert commit_of(str(scale.root)) == (head, False)
    scale.write("kernels/k.cu", "broken")
    scale.write("kernels/new.cu", "broken")
    scale.edit("vfunc.toml", "1000", "2000")
    status = scale.git("status", "--short")
    request = Request(BUILD, str(scale.root), run=RunOptions(against="HEAD"))
    with Session() as session, session.open(request, ignore) as context:
        revision = Revision(Builds(context, session.processes))
        [selected] = select(context.plan, request, context.project.root, BUILD)
        [run] = case_runs(selected, BUILD, request)
        old, new = run.kernels
        for task in revision.tasks(run):
            task.action()
        assert [outcome.status for outcome in revision.builds.outcomes.values()] == ["passed", "passed"]
        assert revision.counterpart(run, new) is None
        run.case["harness"]["parameters"].pop()
        assert revision.counterpart(run, old) == "the signature was another"
        with (
            session.open(request._replace(run=RunOptions(against="--all")), ignore) as context,
            pytest.raises(Exception, match="`--all` is not a commit"),
        ):
            Revision(Builds(context, session.processes))
    assert scale.git("status", "--short") == status and commit_of(str(scale.root)) == (head, True)


def test_a_sample_of_a_sweep_is_seeded_and_grows_by_adding(scale):
    pytest.importorskip("torch")  # without it, a Python kernel is skipped even by `build`
    sweep = f'[kernels.k]\nsource = "k.py"\nparams = {{ P = {list(range(200))} }}'
    scale.write("vfunc.toml", SCALE.replace("kernels/*.cu", "k") + sweep)
    scale.write("k.py", "")
    few, again, more = (set(scale.ok("build", "--sample", size).statuses) for size in (5, 5, 20))
    assert (len(few), len(more)) == (5, 20) and few == again < more


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--fail-slower", "3%"], "needs --against"),
        (["--against", "HEAD", "--fail-slower", "0.03"], "such as `3%`"),
        (["--export", "table.xls"], ".csv"),
    ],
)
def test_options_that_make_no_sense_are_refused_before_any_work(scale, arguments, said):
    run = scale.vfunc("bench", *arguments)
    assert run.code == 2 and said in run.stderr and not run.document["steps"]


@pytest.mark.gpu
def test_each_edit_is_compared_with_the_version_before_and_kept_in_the_history(scale):
    head = commit(scale)
    assert "vs_previous" not in scale.ok("bench").result
    scale.edit("kernels/k.cu", "200000", "220000")
    slower = scale.ok("bench").result["vs_previous"]
    assert slower["verdict"] == "slower" and slower["low"] < 1 / 1.095 < slower["high"] + 0.01
    scale.edit("kernels/k.cu", "220000", "200000")
    assert "faster" in scale.text("bench").stdout
    scale.edit("kernels/k.cu", "200000", "200001")
    assert scale.ok("bench").result["vs_previous"]["verdict"] == "same"
    assert scale.ok("bench").result["cached"]
    scale.edit("kernels/k.cu", "2 * x", "3 * x")
    scale.vfunc("bench")
    scale.ok("clean")
    scale.ok("report", "-o", "all.csv", VFUNC_CACHE_DIR=str(scale.root / "empty"))
    rows = [row for row in csv.DictReader((scale.root / "all.csv").open()) if row["commit"] == head]
    assert [(row["status"], row["dirty"]) for row in rows] == [
        ("passed", "false"),
        ("passed", "true"),
        ("passed", "false"),
        ("passed", "true"),
        ("wrong", "true"),
    ]


@pytest.mark.gpu
def test_a_previous_version_that_a_new_reference_rejects_is_not_compared(scale):
    scale.ok("bench")
    scale.edit("kernels/k.cu", "2 * x", "3 * x")
    scale.edit("reference.py", "2 * x", "3 * x")
    result = scale.ok("bench").result
    assert "vs_previous" not in result and "not compared" in " ".join(result["notes"])


@pytest.mark.gpu
def test_a_kernel_of_long_launches_is_compared_with_a_quick_baseline(scale):
    scale.write("kernels/k.cu", scale_kernel(WAITS.replace("200000", "20000000")))
    scale.write("kernels/base.cu", scale_kernel(WAITS.replace("200000", "5000000")))
    scale.edit("vfunc.toml", "test =", 'baseline = "base"\ntest =')
    result = scale.ok("bench").by_kernel["k"]
    assert result["vs_baseline"]["verdict"] == "slower"
    assert result["vs_baseline"]["speed"] == pytest.approx(0.25, rel=0.05)


@pytest.mark.gpu
def test_against_a_revision_as_a_gate(scale):
    commit(scale)
    gate = ["bench", "--against", "HEAD", "--fail-slower"]
    assert scale.ok(*gate, "0%").result["vs_previous"]["verdict"] == "same"
    scale.edit("kernels/k.cu", "200000", "212000")
    scale.write("kernels/new.cu", scale_kernel())
    run = scale.vfunc(*gate, "3%", "--export", "out.md", "--export", "out.html")
    assert (run.code, run.by_kernel["k"]["too_slow"]) == (7, True) and "longer than at HEAD" in run.stderr
    assert "it is new since HEAD" in run.by_kernel["new"]["notes"]
    assert "slower" in (scale.root / "out.md").read_text()
    scale.ok(*gate, "10%")
    scale.write("kernels/k.cu", "broken")
    commit(scale)
    scale.write("kernels/k.cu", scale_kernel())
    run = scale.vfunc(*gate, "3%", "-k", "k")
    assert run.code == 5 and "not compared with HEAD" in run.result["message"]


@pytest.mark.gpu
def test_programs_take_turns_too(lab):
    source = "__global__ void k() { for (long long t = clock64(); clock64() - t < 200000;) {} }"
    lab.write("k.cu", source + "int main() { k<<<1, 1>>>(); }")
    lab.write("vfunc.toml", PROGRAM)
    commit(lab)
    lab.edit("k.cu", "200000", "400000")
    assert lab.ok("bench", "--against", "HEAD").result["vs_previous"]["verdict"] == "slower"


@pytest.mark.gpu
def test_l2_is_cold_unless_asked_even_with_a_persisting_window(scale):
    window = """
        cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 16 << 20);
        cudaStreamAttrValue v{};
        v.accessPolicyWindow = {(void*)x, 4ul * n, 1, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming};
        static cudaStream_t s;
        if (!s) cudaStreamCreate(&s);
        cudaStreamSetAttribute(s, cudaStreamAttributeAccessPolicyWindow, &v);
        k<<<1, 1, 0, s>>>(x, y, n);"""
    # One thread's dependent loads, so that the time is the memory's latency.
    chase = "float v = 0; for (int j = 0; j < n; j += 64) v = __ldcg(x + j + (v > 99)); if (v > 99) *y = v;"
    rest = "__global__ void rest(const float* x, float* y) { int i = blockIdx.x * 256 + threadIdx.x; y[i] = 2 * x[i]; }"
    for name, launch in (("k", "k<<<1, 1>>>(x, y, n);"), ("window", window)):
        scale.write(f"kernels/{name}.cu", scale_kernel(chase, launch + "rest<<<n / 256, 256>>>(x, y);", rest))
    scale.edit("vfunc.toml", "1000", "65536")
    scale.edit("vfunc.toml", "[targets", 'fixed = "x"\n[targets')
    cold, warm = scale.ok("bench").by_kernel, scale.ok("bench", "--warm", "-k", "k").result
    assert (cold["k"]["l2"], warm["l2"]) == ("cold", "warm")
    assert warm["median_us"] < 0.8 * cold["k"]["median_us"] < 0.9 * cold["window"]["median_us"], json.dumps(
        [warm["median_us"], cold["k"]["median_us"], cold["window"]["median_us"]]
    )


@pytest.mark.parametrize(
    ("time", "noise", "status", "too_slow"),
    [(220, 60, "error", None), (220, 1, "passed", True), (201, 1, "passed", False)],
)
def test_a_gate_that_cannot_tell_does_not_pass(time, noise, status, too_slow):
    def around(middle):
        return [middle + noise * step / 4 for step in range(-4, 5)]

    outcome = {"status": "passed", "median_us": time, "vs_previous": compare(around(time), around(200))}
    timed.judge_previous(outcome, "", "main", 0.03)
    assert (outcome["status"], outcome.get("too_slow")) == (status, too_slow)
