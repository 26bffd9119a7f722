"""`vfunc tune` from end to end: with a made-up clock under emulation, and with the real one on a GPU."""

import json
import signal

import pytest
from support import wait_for
from support.coordinator import Coordinator
from support.tuning import CRASHES, HANGS, RIGHT, TOO_LARGE, WRONG, WRONG_IF_RAGGED, TuningLab

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tune")]
BEST = {"A": 5, "B": 2}
HUGE = f"""
params.A = {list(range(1000))}
params.B = {list(range(1000))}
params.fault = 0
params.US = "{{{{ 100 + abs(A - 700) + abs(B - 300) }}}}"
"""


@pytest.fixture
def lab(tmp_path, shared_cache, on):
    lab = TuningLab(tmp_path / "project", shared_cache, made_up=on == "cpu")
    lab.describe()
    return lab


def tried(result):
    return sum(result["search"]["counts"].values())


def screened(run):
    return [step["kernel"] for step in run.steps("tune") if step["reason"] == "proposed"]


def test_the_winner_is_found_kept_used_and_reported(lab):
    assert lab.ok("test").result["kernel"] == "k[A=0,B=0]"

    run = lab.ok("tune", "--budget", "24")
    winner, search = run.result, run.result["search"]
    assert winner["params"] == {**BEST, "fault": 0, "US": 100}
    assert tried(winner) == 24 and not search["complete"] and search["counts"]["dropped"] > 2
    assert search["vs_first"]["against"] == "k[A=0,B=0]" and 2.8 < search["vs_first"]["speed"] < 3.4
    assert search["importance"]["A"] > 3 * search["importance"]["B"]
    assert [(each["params"], each["case"], each["gpu"]) for each in lab.winners] == [
        (BEST, {"n": 64}, winner["device"])
    ]
    assert "k[A=5,B=2]" in run.ran("test")

    for command in ("build", "test", "bench"):
        result = lab.ok(command).result
        assert result["kernel"] == "k[A=5,B=2]" and "tune" not in str(result.get("notes"))

    before = (lab.root / "vfunc.tuned.toml").read_bytes()
    said = lab.text("tune")
    assert "after 24 tried earlier" in said.stderr and "32 variants, all that are valid" in said.stdout
    assert "x the speed of the first variant" in said.stdout and "Compiling" not in said.stderr
    assert (lab.root / "vfunc.tuned.toml").read_bytes() == before

    lab.ok("report")
    page = (lab.root / "build/report.html").read_text()
    assert "variants tried" in page and "What mattered" in page


def test_a_failing_variant_costs_only_itself_however_fast_it_is(lab):
    faults = [WRONG, CRASHES, HANGS, WRONG_IF_RAGGED, TOO_LARGE]
    tables = [f"{{ fault = {RIGHT}, US = [300, 200] }}", f"{{ fault = {faults}, US = 50 }}"]
    lab.describe(f"params = [{', '.join(tables)}]", target="timeout = 1")

    winner = lab.ok("tune").result
    counts, failures = (
        winner["search"]["counts"],
        {each["cause"]: each for each in winner["search"]["failures"]},
    )
    assert winner["params"] == lab.winners[0]["params"] == {"fault": RIGHT, "US": 200}
    assert {cause: counts[cause] for cause in failures} == {
        "wrong": 2,
        "crashed": 1,
        "timeout": 1,
        "too_large": 1,
    }
    assert failures["crashed"]["kernel"] == f"k[fault={CRASHES},US=50]"

    again = lab.ok("tune")
    assert screened(again) == [] and again.result["search"]["counts"] == counts


def test_an_expression_that_fails_for_one_variant_costs_only_that(lab):
    lab.describe('params = { fault = 0, A = [1, 0, 3], US = "{{ 600 // A }}" }')
    winner = lab.ok("tune").result
    assert (winner["params"]["A"], winner["search"]["counts"]["error"]) == (3, 1)

    lab.describe('params = { fault = 0, A = [1, 2], US = "{{ 600 // A }}" }')
    assert "the sweep has lost the kept winner of `k`" in lab.text("tune").stderr


def test_nothing_is_kept_if_no_variant_passes_every_test_case(lab):
    lab.describe(f"params = {{ fault = {WRONG_IF_RAGGED}, US = [100, 200] }}")
    run = lab.vfunc("tune")
    assert (run.code, run.result["status"], lab.winners) == (3, "wrong", [])
    assert "in the test case n=33" in run.result["search"]["failures"][0]["message"]


def test_a_fault_that_all_variants_share_ends_the_search_and_is_not_held_against_them(lab):
    lab.describe(HUGE)
    right = (lab.root / "reference.py").read_text()
    lab.write("reference.py", "import helper\n" + right)
    run = lab.vfunc("tune", "--budget", "1h")
    assert run.result["status"] == "error" and tried(run.result) < 40 and "helper" in run.stderr

    lab.write("reference.py", right)
    assert lab.ok("tune", "--budget", "1").result["search"]["counts"] == {"timed": 1}


def test_project_tunes_and_explain_says_what_would_be_searched(lab):
    script = "import vfunc_tasks; print(*(r.params['US'] for r in vfunc_tasks.Project().tune(budget=3)))"
    lab.describe("params = { fault = 0, US = [300, 100, 200] }")
    assert lab.python(script) == "100\n"
    [planned] = lab.ok("explain", "tune").document["planned"]
    assert planned["reasons"] == ["3 combinations, for 60 s, after 3 tried earlier"]


def test_ctrl_c_keeps_the_best_so_far_and_the_next_run_goes_on(lab):
    lab.describe(HUGE)
    process = lab.start("tune", "--budget", "1h", "--jsonl")
    seen = set()
    while len(seen) < 12:
        step = json.loads(process.stdout.readline())
        seen |= {step["kernel"]} if step["reason"] == "proposed" else set()
    wait_for(lambda: lab.winners)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=20)[1] and process.returncode == 130
    [kept] = lab.winners

    run = lab.ok("tune", "--budget", "3")
    # A proposal is not screened if it is pruned, or if the interrupted batch has left it in the cache.
    assert len(screened(run)) <= 3 and "k[A=0,B=0]" not in screened(run)
    assert tried(run.result) >= 3 + 4
    assert tried(lab.ok("tune", "--budget", "3").result) == tried(run.result) + 3
    assert lab.winners[0]["time_us"] <= 1.02 * kept["time_us"]


def test_after_an_edit_the_old_winner_is_used_marked_and_tried_first(lab):
    lab.describe("params = { fault = 0, US = [300, 100, 200] }")
    lab.ok("tune")
    lab.write("k.cu", (lab.root / "k.cu").read_bytes().replace(b"\n", b"\r\n"))
    assert "notes" not in lab.ok("build").result

    lab.write("k.cu", (lab.root / "k.cu").read_bytes() + b"// edited")
    result = lab.ok("test").result
    assert result["kernel"] == "k[US=100]" and "tuned for older code" in result["notes"][0]

    assert screened(lab.ok("tune", "--budget", "1")) == ["k[US=100]"]
    assert "notes" not in lab.ok("test").result


def test_each_bench_case_gets_its_own_winner_within_the_selected_part(lab):
    sweep = "params = { T = [32, 64, 128, 256], V = [0, 1], fault = 0, US = '{{ 400 - T + 50 * V }}' }"
    lab.describe(f"{sweep}\nrequires = 'T <= n'", bench="{ n = [64, 128] }")
    results = lab.ok("tune", "-k", "k[V=1]").results
    assert [(each["kernel"], tried(each)) for each in results] == [("k[T=64,V=1]", 2), ("k[T=128,V=1]", 3)]
    assert [each["kernel"] for each in lab.ok("bench").results] == ["k[T=64,V=1]", "k[T=128,V=1]"]
    assert lab.ok("test").result["kernel"] == "k[T=32,V=0]"  # no winner's `requires` holds for n = 33


def test_variants_with_the_same_code_and_launch_are_timed_once(lab):
    lab.describe("params = { UNUSED = [1, 2, 3, 4], fault = 0, US = [100, 200] }")
    run = lab.ok("tune")
    assert len([step for step in run.steps("tune", "ran") if step["reason"] == "proposed"]) == 2
    assert run.result["search"]["counts"]["same_code"] == 6
    assert run.result["params"]["US"] == 100


def test_a_file_that_is_damaged_during_a_search_is_not_overwritten(lab):
    lab.describe(HUGE)
    process = lab.start("tune", "--budget", "1m")
    wait_for(lambda: lab.winners)
    damaged = lab.write("vfunc.tuned.toml", "<<<<<<< HEAD\n")
    said = process.communicate(timeout=90)[1]
    assert process.returncode == 5 and "merge conflict" in said and damaged.read_text() == "<<<<<<< HEAD\n"


def test_an_edit_ends_a_search_before_it_mixes_two_versions(lab):
    lab.describe(HUGE)
    process = lab.start("tune", "--budget", "1h")
    wait_for(lambda: lab.winners)
    lab.edit("k.cu", "? 3 : 2", "? 4 : 2")
    assert "k.cu changed during the search" in process.communicate(timeout=60)[1] and process.returncode == 5


def test_on_a_remote_the_batches_are_calls(lab, tmp_path):
    failing = f"{{ fault = {WRONG}, US = 50 }}, {{ fault = 0, US = '{{{{ 1 // fault }}}}' }}"
    lab.describe(f"params = [{{ fault = 0, US = [400, 300, 100, 200] }}, {failing}]")
    with Coordinator(tmp_path / "service") as service:
        lab.env |= {"GFAAS_API_BASE": service.url, "GFAAS_API_KEY": service.add_key("user")}
        run = lab.ok("tune", "--budget", "5")
        assert lab.vfunc("tune", "--detach").code == 2
    assert run.result["params"] == lab.winners[0]["params"] == {"fault": 0, "US": 100}
    assert run.result["search"]["counts"]["wrong"] == run.result["search"]["counts"]["error"] == 1
    assert len(run.document["calls"]) >= 4
