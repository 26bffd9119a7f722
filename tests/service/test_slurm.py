"""The coordinator with a real Slurm behind it."""

import contextlib
import os
import shutil
import signal
import subprocess
import time
from itertools import pairwise

import pytest
from support import ROOT, processes_with, wait_for
from support.coordinator import VFUNC, Coordinator
from support.protocol import CHECKPOINT, CHECKPOINTS, SHARED, SLEEPS, User, needs_bubblewrap, output
from support.slurm import cluster  # noqa: F401
from support.tuning import TuningLab

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("slurm")]

# Notes each of its runs, and goes on once the test lets it.
GATED = """
def main(name):
    with open(CACHE / f"{name}.runs", "a") as file:
        file.write("x")
    os.write(1, "before é".encode()[:-1])
    while not (CACHE / name).exists():
        time.sleep(0.02)
    os.write(1, "é after".encode()[1:])
    return (CACHE / f"{name}.runs").read_text()
"""


def on(pool, count=1, **more):
    return {"gpu": {"count": count, "models": [pool]}, **more}


class Lab:
    """A coordinator whose Slurm commands are noted. A script in `faults` runs in the place of one."""

    def __init__(self, slurm, folder, *options):
        self.slurm, self.faults, self.noted = slurm, folder / "faults", folder / "noted"
        for each in (self.faults, folder / "bin"):
            each.mkdir()
        for name in ("sbatch", "squeue", "scancel", "sacct"):
            (folder / "bin" / name).write_text(
                f"#!/bin/sh\necho {name} >>{self.noted}; export REAL={shutil.which(name)}\n"
                f'[ -e {self.faults}/{name} ] && exec sh {self.faults}/{name} "$@"\nexec $REAL "$@"\n'
            )
            (folder / "bin" / name).chmod(0o755)
        self.noted.touch()
        env = slurm.env | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
        # As a login shell may have them; none may change what is run or seen.
        env["TMPDIR"] = str(folder)  # a job that is killed outright leaves its own
        env |= {"CUDA_VISIBLE_DEVICES": "7", "SBATCH_GRES": "gpu:1", "SQUEUE_PARTITION": "urgent"}
        self.server = Coordinator(folder / "the data", "--engine", "slurm", *SHARED, *options, env=env)
        self.user = User(self.server)

    def count(self, command):
        return self.noted.read_text().split().count(command)

    def attempts(self, call):
        return self.user.get(f"calls/{call}/attempts")["items"]

    def job(self, call, fields="%i"):
        name = f"vfunc-{self.attempts(call)[-1]['id']}"
        return wait_for(lambda: self.slurm.run("squeue", "-h", "-t", "all", "-n", name, "-o", fields).strip())

    def reason(self, call, word):
        reasons = (event["attributes"].get("reason", "") for event in self.user.follow(call))
        return next(reason for reason in reasons if word in reason)

    def release(self, name):
        (self.server.data / "caches" / self.user.name / name).touch()


@pytest.fixture
def serve(cluster, tmp_path):  # noqa: F811
    with contextlib.ExitStack() as stack:

        def start(*options):
            stack.enter_context((lab := Lab(cluster, tmp_path, *options)).server)
            return lab

        yield start
    cluster.run("scancel", "--user=root")
    assert "Traceback" not in (tmp_path / "the data.log").read_text()


def laptop(project, lab):
    project.env |= {"GFAAS_API_BASE": lab.server.url, "GFAAS_API_KEY": lab.user.key, "CUDACXX": "/absent"}
    return project


def test_the_examples_run_from_a_machine_with_no_compiler_and_a_sweep_is_one_job(serve, example):
    lab = serve("--partition", "cpu", "--sbatch=--cpus-per-task=2")
    gemm = laptop(example("gemm"), lab)
    run = gemm.ok("test", "--kernel", "naive")
    assert len(run.results) > 1 and {result["status"] for result in run.results} == {"passed"}
    assert lab.count("sbatch") == 2  # the first asks what the pool has
    for name, command in (("reduce", "test"), ("hello", "run")):
        shutil.copytree(ROOT / "examples" / name, gemm.root / name, ignore=shutil.ignore_patterns("build"))
        assert {result["status"] for result in gemm.ok(command, cwd=name).results} == {"passed"}


def test_the_terminal_says_why_a_job_waits_and_ctrl_c_cancels_it(serve, example):
    lab = serve("--partition", "cpu", "--sbatch=--hold")
    waiting = laptop(example("hello"), lab).start("run")
    assert any("is pending: JobHeldUser (it is held until" in line for line in waiting.stderr)
    waiting.send_signal(signal.SIGINT)
    waiting.communicate()
    wait_for(lambda: lab.slurm.jobs("%T")[-1] == "CANCELLED", 10)


def test_resources_become_options_and_each_stage_has_the_gpus_that_slurm_gave_it(serve):
    lab = serve("--partition", "gpu", "--build-partition", "cpu", "--account", "class", "--sbatch=--mem=3G")
    user, shows = lab.user, "def main():\n    print(os.environ['CUDA_VISIBLE_DEVICES'] or 'none')\n"
    assert [pool["name"] for pool in user.get("capabilities")["gpu_pools"]] == ["a100", "h100"]
    assert user.create(user.function(), resources=on("h100", 3)).status_code == 422
    named = on("h100", timeout_seconds=100, memory_bytes=1 << 30, cpu_millicores=2500)
    needs = [named, on("h100"), on("a100"), on("h100", 0)]
    calls = [user.submit(f"{shows}    time.sleep(600)", resources=each) for each in needs]
    too_large = user.submit(resources=on("a100", memory_bytes=1 << 40))
    printed = [next(e for e in user.follow(call) if e["type"] == "stdout")["stream_data"] for call in calls]
    assert [text.strip() for text in [*sorted(printed[:2]), *printed[2:]]] == ["0", "1", "2", "none"]
    assert [
        lab.job(call, "%P %b %l %m %c %a").replace("gres:", "").replace("gres/", "") for call in calls
    ] == [
        "gpu gpu:h100:1 3:00 1G 3 class",
        "gpu gpu:h100:1 30:00 3G 1 class",  # the partition's limit
        "gpu gpu:a100:1 30:00 3G 1 class",
        "cpu N/A 1-00:01:00 3G 1 class",
    ]
    assert lab.attempts(calls[0])[0]["worker_id"] == f"dense, Slurm job {lab.job(calls[0])}"
    assert "Slurm refused the job: Memory specification" in user.failure(too_large)


def test_calls_wait_with_a_reason_few_at_a_time_and_are_cancelled_or_expire(serve):
    lab = serve("--partition", "gpu", "-j", 4)
    user, marker = lab.user, {"MARKER": lab.user.name}
    running = user.until(user.submit(SLEEPS, resources=on("a100"), variables=marker), "asleep")
    began, asked = time.monotonic(), lab.count("squeue")
    waiting = [user.submit(resources=on("a100")) for _ in range(6)]
    assert "is pending: Resources (what it needs is in use)" in lab.reason(waiting[0], "Resources")
    lab.job(waiting[3])
    assert {user.state(call) for call in waiting} == {"queued"} and lab.count("sbatch") == 5
    for call in reversed(waiting):
        user.cancel(call)
    assert {user.result(call)["outcome"] for call in waiting} == {"cancelled"}
    impatient = user.submit(resources=on("a100"), capacity_wait_seconds=1)
    assert user.failure(impatient).startswith("timed_out: no worker was free within 1 s")
    user.cancel(running)
    assert user.result(running)["outcome"] == "cancelled"
    assert lab.count("squeue") - asked <= time.monotonic() - began + 1
    wait_for(
        lambda: not processes_with(f"MARKER={user.name}") and not os.listdir(lab.server.data / "slurm"), 10
    )
    assert set(lab.slurm.jobs("%T")[-lab.count("sbatch") :]) <= {"CANCELLED", "COMPLETING"}


def test_a_job_that_is_killed_ends_its_call_with_the_cause(serve):
    lab = serve("--partition", "cpu")
    user, partial = lab.user, [output("log", publish_on_failure=True)]
    writes = "def main():\n    (OUTPUTS / 'log').write_text('so far')\n    time.sleep(600)"
    late = user.submit(writes, resources={"timeout_seconds": 1}, outputs=partial)
    greedy = user.submit(
        "def main():\n    a = b'x' * (400 << 20)\n    time.sleep(600)", resources={"memory_bytes": 200 << 20}
    )
    warm = user.submit("def main(): return os.getenv('VFUNC_KEEP_WARM')", variables={"VFUNC_KEEP_WARM": "a"})
    raises = user.submit("def main(): raise KeyError(1)")
    cancelled, killed = user.submit(SLEEPS), user.submit(SLEEPS, variables={"MARKER": user.name})
    lab.slurm.run("scancel", lab.job(user.until(cancelled, "asleep")))
    lab.slurm.run("scancel", "--batch", "--signal=USR1", lab.job(user.until(killed, "asleep")))
    assert user.failure(cancelled) == f"cancelled: Slurm job {lab.job(cancelled)} was cancelled in Slurm"
    assert user.failure(killed).startswith(f"failed: Slurm job {lab.job(killed)} was killed")
    assert (
        user.failure(late).startswith("timed_out") and user.content(user.published(late)["log"]) == b"so far"
    )
    assert "bytes of memory" in user.failure(greedy) and user.failure(raises) == "failed: KeyError: 1"
    assert not processes_with(f"MARKER={user.name}") and user.value(warm) is None


def test_after_preemption_or_the_loss_of_its_node_a_stage_runs_again(serve):
    lab = serve("--partition", "gpu", "--build-partition", "cpu")
    user = lab.user
    preempted, stranded = user.submit(GATED, "a", resources=on("a100")), user.submit(GATED, "b")
    training = user.submit(CHECKPOINTS, outputs=[CHECKPOINT])
    for call in (preempted, stranded):
        user.until(call, "before")
    wait_for(lambda: user.published(training))
    lab.slurm.run("sbatch", "-p", "urgent", "--gres=gpu:a100:1", "--wrap", "true")
    lab.slurm.run("scontrol", "update", "NodeName=plain", "State=DOWN", "Reason=test")
    lab.slurm.run("scontrol", "update", "NodeName=plain", "State=RESUME")
    assert lab.reason(preempted, "was preempted") and lab.reason(stranded, "lost its node")
    assert "lost its node; resume from a checkpoint" in user.failure(training)
    for name, call in (("a", preempted), ("b", stranded)):
        lab.release(name)
        assert user.value(call) == "xx"
        assert [each["state"] for each in lab.attempts(call)] == ["lost", "succeeded"]


def test_a_restarted_coordinator_finds_its_jobs_and_repeats_nothing(serve):
    lab = serve("--partition", "gpu")
    user, server = lab.user, lab.server
    calls = {
        name: user.submit(GATED, name, resources=on("a100", int(name == "running")))
        for name in ("running", "done", "gone")
    }
    training = user.submit(CHECKPOINTS, outputs=[CHECKPOINT])
    for call in calls.values():
        user.until(call, "before")
    wait_for(lambda: user.published(training))
    calls["pending"] = user.submit(GATED, "pending", resources=on("a100"))
    ids = {name: lab.job(call) for name, call in calls.items()}
    # The coordinator dies before it has the number of this one.
    (lab.faults / "sbatch").write_text(f'$REAL "$@" >/dev/null; kill -9 {server.process.pid}')
    calls["unnumbered"] = user.submit(GATED, "unnumbered")
    server.process.wait(20)
    (lab.faults / "sbatch").unlink()

    lab.release("done")
    lab.slurm.run("scancel", ids["gone"])
    wait_for(lambda: not {ids["done"], ids["gone"]} & {*lab.slurm.jobs(states="running,completing")})
    # The controller forgets a job after some minutes, and this cluster has no accounting.
    (lab.faults / "squeue").write_text(f'$REAL "$@" | grep -Ev "^({ids["done"]}|{ids["gone"]})\\|"')
    plain = subprocess.run(
        [*VFUNC, "serve", "--data", server.data, "--port", "0"], capture_output=True, text=True, timeout=30
    )
    assert "still have jobs in Slurm" in plain.stderr
    server.start()

    assert user.failure(calls.pop("gone")) == f"cancelled: Slurm job {ids['gone']} was cancelled in Slurm"
    user.cancel(training)
    for name in calls:
        lab.release(name)
    for call in calls.values():
        assert (user.value(call), user.log(call), len(lab.attempts(call))) == ("x", "before é after", 1)
    assert user.result(training)["outcome"] == "cancelled"
    assert len(user.get(f"calls/{training}/artifacts")["items"]) == 1 and lab.count("sbatch") == 6


def test_a_job_runs_once_when_sbatch_seems_to_fail_or_submits_it_twice(serve):
    lab = serve("--partition", "cpu")
    fault, unanswered = (
        lab.faults / "sbatch",
        "echo 'sbatch: error: Socket timed out on send/recv' >&2; exit 1",
    )
    calls = []
    for name, script in {
        "accepted": f'$REAL "$@"; {unanswered}',
        "twice": 'script=$(cat); for n in 1 2; do echo "$script" | $REAL "$@"; done',
        "dropped": unanswered,
    }.items():
        fault.write_text(f"rm {fault}; {script}")
        calls.append(lab.user.submit(GATED, name))
        wait_for(lambda: not fault.exists())
        lab.release(name)
    assert [lab.user.value(call) for call in calls] == ["x"] * 3 and lab.count("sbatch") == 4
    assert lab.reason(calls[2], "Slurm takes no job now: Socket timed out")


@needs_bubblewrap
def test_on_the_node_a_user_sees_neither_the_data_nor_another_user_nor_slurm(serve):
    lab = serve("--partition", "cpu")
    first, second = lab.user, User(lab.server)
    secret = first.submit(
        "def main():\n    (CACHE / 'secret').touch()\n    print('asleep')\n    time.sleep(600)"
    )
    look = """
        def main(*paths):
            slurm = [name for name in os.environ if name.startswith("SLURM")]
            return os.listdir(CACHE), [path for path in paths if os.path.exists(path)], slurm
    """
    paths = [lab.server.data / "service.sqlite", lab.server.data / "slurm", lab.slurm.folder / "munge.socket"]
    first.until(secret, "asleep")
    assert all(path.exists() for path in paths) and second.run(look, *map(str, paths)) == ([], [], [])


def test_a_search_is_spread_over_the_gpus_of_one_model(serve, tmp_path, shared_cache):
    lab = serve()
    project = laptop(TuningLab(tmp_path / "project", shared_cache, made_up=True), lab)
    project.describe("params = { fault = 0, US = [300, 100] }")
    earlier = len(lab.slurm.jobs())
    run = project.ok("tune", "--budget", "2", "--gpu-type", "h100")
    assert run.result["params"]["US"] == 100 and {call["pool"] for call in run.document["calls"]} == {"h100"}
    spans = [job.split() for job in lab.slurm.jobs("%S %e")[earlier:]]
    assert any(second[0] < first[1] for first, second in pairwise(spans)), "the batches took turns"
