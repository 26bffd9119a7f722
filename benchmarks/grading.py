"""A class's time, beside the time to compile and run its kernels: `python benchmarks/grading.py [COUNT]`.

The peer is `vfunc test` with as many kernels in one target: no copies, no confinement, one reference and
one runner for all. Its processor time is their compile and run time. No two sources have the same code.

With `--coordinator` the class goes through one on loopback instead. After a third of the class it is killed
and started at once. After two thirds it is killed and stays down until the command has given up; then both
are started again. `--slurm` does the same with a real Slurm behind it, which needs what the Slurm tests do.
"""

import contextlib
import csv
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from common import ROOT, VFUNC, describe_machine, table, timed, verdict, write

MANIFEST = """
[harnesses.transpose]
signature = ["x: in f32[rows, cols]", "y: out f32[cols, rows]", "rows: i32", "cols: i32"]
reference = "reference.py:transpose"

[targets.transpose]
harness = "transpose"
kernels = "kernels/*.cu"
test = [{ rows = 64, cols = 64 }, { rows = 45, cols = 70 }, { rows = 1, cols = 99 }]

[grading]
submit = "kernels/k.cu"
items = [{ name = "correct", target = "transpose", step = "test", points = 1 }]
"""
COMMAND = [VFUNC, "grade", "--submissions", "../class", "--gradebook", "../export.csv"]
COURSE = ROOT / "examples/course"


def source() -> str:
    text = (COURSE / "solutions/transpose.cu").read_text()
    return text.replace("transpose_kernel", f"kernel_{os.urandom(8).hex()}")


def project(folder: Path, kernels: list[str]) -> Path:
    files = {"vfunc.toml": MANIFEST, "reference.py": (COURSE / "reference.py").read_text()}
    return write(folder, files | {f"kernels/{name}.cu": source() for name in kernels})


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def main(count: int) -> None:
    describe_machine()
    cores, sizes = len(os.sched_getaffinity(0)), (count // 4, count)
    with tempfile.TemporaryDirectory() as temporary:
        top, env = Path(temporary), {"VFUNC_CACHE_DIR": f"{temporary}/cache"}
        timed([VFUNC, "test"], course := project(top / "course", ["k"]), env)  # vfunc's own parts
        before = processor_seconds()
        peer = timed([VFUNC, "test"], project(top / "peer", ["k", *map(str, range(count - 1))]), env)
        spread = (processor_seconds() - before) / cores
        seconds = []
        for size in sizes:
            folder = write(top / str(size), {f"{number}/k.cu": source() for number in range(size)})
            seconds.append(timed([VFUNC, "grade", "--submissions", str(folder)], course, env))
        again = timed([VFUNC, "grade", "--submissions", str(folder)], course, env)
    growth = seconds[1] / sizes[1] / (seconds[0] / sizes[0])
    rows = [
        [f"compile and run time of {count} kernels, over the cores", f"{spread:.1f}", ""],
        ["`vfunc test` of them", f"{peer:.1f}", f"{peer / spread:.2f}x"],
        [f"{count} submissions, confined", f"{seconds[1]:.1f}", verdict(seconds[1] / spread, 1.3)],
        [f"{sizes[0]} submissions", f"{seconds[0]:.1f}", f"each of {count} takes {verdict(growth, 1.1)}"],
        [f"the {count} again", f"{again:.1f}", ""],
    ]
    table(["What", "Seconds", "Ratio"], rows)


def submissions(count: int) -> tuple[dict[str, str], dict[str, str]]:
    """A Canvas download in which every tenth kernel lacks its barrier, and the scores by id."""
    scores = {str(1000 + number): "1" if number % 10 else "0" for number in range(count)}
    files = {
        f"s{id}_{id}_9{id}_k.cu": source() if score == "1" else source().replace("__syncthreads();", "")
        for id, score in scores.items()
    }
    return files, scores


def in_gradebook(course: Path) -> dict[str, str]:
    with open(course / "build/grades/gradebook.csv") as file:
        return {row["ID"]: row["Lab (1)"] for row in csv.DictReader(file) if row["Lab (1)"]}


def interrupted(course: Path, service: Any, env: dict[str, str], count: int) -> int:
    """The first run's exit code."""
    with subprocess.Popen(
        [*COMMAND, "--jsonl"], cwd=course, env=os.environ | env, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout
        graded = (line for line in process.stdout if json.loads(line)["type"] == "submission")
        for number, _ in enumerate(graded, 1):
            if number in (count // 3, 2 * count // 3):
                service.kill()
            if number == count // 3:
                service.start()
    return process.returncode


def through_coordinator(count: int, slurm: bool) -> None:
    sys.path.insert(0, str(ROOT / "tests"))
    from support.coordinator import Coordinator
    from support.protocol import SHARED
    from support.slurm import EAGER, Cluster

    describe_machine()
    files, scores = submissions(count)
    with contextlib.ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        course = project(top / "course", ["k"])
        write(top / "class", files)
        write(top, {"export.csv": "Student,ID,Lab (1)\n" + "".join(f"s{id},{id},\n" for id in scores)})
        options = ["--engine", "slurm", "--partition", "cpu", *SHARED] if slurm else []
        cluster = stack.enter_context(Cluster(EAGER)).env if slurm else None
        service = stack.enter_context(Coordinator(top / "data", *options, env=cluster))
        env = {"GFAAS_API_BASE": service.url, "GFAAS_API_KEY": service.add_key("teacher")}
        env["VFUNC_CACHE_DIR"] = f"{top}/cache"
        began = time.perf_counter()
        code = interrupted(course, service, env, count)
        first, seconds = in_gradebook(course), time.perf_counter() - began
        service.start()
        resumed = timed(COMMAND, course, env)
        final, again = in_gradebook(course), timed(COMMAND, course, env)
        service.stop()
        with contextlib.closing(sqlite3.connect(top / "data/service.sqlite")) as database:
            [(calls,)] = database.execute("SELECT count(*) FROM calls")

    def right(found: dict[str, str]) -> str:
        return f"{sum(scores[id] == score for id, score in found.items())} of {len(found)}"

    rows = [
        [f"the first, which ends with exit code {code}", f"{seconds:.1f}", right(first)],
        ["the second", f"{resumed:.1f}", right(final)],
        ["a third, with nothing left", f"{again:.1f}", ""],
    ]
    table(["Run", "Seconds", "Right scores in the gradebook"], rows)
    print(f"{calls} Calls for {count} submissions")
    sys.exit(final != scores)


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word not in ("--coordinator", "--slurm")]
    if len(numbers) < len(sys.argv[1:]):
        through_coordinator(numbers[0] if numbers else 300, "--slurm" in sys.argv)
    else:
        main(numbers[0] if numbers else 100)
