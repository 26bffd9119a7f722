"""Generated kernels, a third of them broken, through one `Project`: the time, the verdicts and the memory.

With --against, another vfunc gets the same kernels in the same run. Each starts with an empty cache.
`bench` needs a GPU. `build` and `test` do not.
"""

import argparse
import compileall
import inspect
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

from common import ROOT, describe_machine, table, verdict, write

MANIFEST = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:scale"
[targets.scale]
harness = "scale"
kernels = "plain.cu"
baseline = "plain"
test = { n = 1000 }
bench = { n = 1000000 }
"""
KERNEL = """
__global__ void k(const float* x, float* y, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) %s;
}
void scale(const float* x, float* y, int n) { k<<<%d, 256>>>(x, y, n); }
"""
RIGHT = "y[i] = 2 * x[i]", "passed"
BROKEN = [
    ("y[i] = 2 * z[i]", "build_failed"),
    ("y[i] = 3 * x[i]", "wrong"),
    ("if (i) y[i] = 2 * x[i]", "wrong"),
] * 3
BROKEN += [("y[i + (1ll << 40)] = 0", "crashed")]
PARTS = 5  # of a run, for each of which the peak of memory is given


def candidates(count: int) -> dict[str, tuple[str, str]]:
    """By name: the source, and the status that it deserves. No two have the same host code."""
    kinds = (BROKEN[n // 3 % len(BROKEN)] if n % 3 == 0 else RIGHT for n in range(count))
    return {f"k{n}": (KERNEL % (body, 100 + n), status) for n, (body, status) in enumerate(kinds)}


def work(command: str, count: int) -> None:
    """The child's part. It prints what became of each kernel."""
    began, steps, last_build = time.perf_counter(), Counter[str](), [0.0]
    import vfunc_tasks

    def note(step: Any) -> None:
        if step.kind in ("compile", "link"):
            last_build[0] = time.perf_counter() - began
        elif step.seconds:
            steps[step.status] += step.seconds

    takes_progress = "progress" in inspect.signature(vfunc_tasks.Project).parameters
    project = vfunc_tasks.Project(".", **({"progress": note} if takes_progress else {}))
    sources = {name: source for name, (source, _) in candidates(count).items()}
    results = [(r.kernel, r.status, bool(r.vs_baseline)) for r in getattr(project, command)(sources=sources)]
    answer = {"seconds": time.perf_counter() - began, "results": results, "package": vfunc_tasks.__file__}
    print(json.dumps(answer | {"own_cpu": time.process_time(), "built": last_build[0], "steps": steps}))


def resident_mib(pid: int) -> float:
    """Of vfunc and its harness. Compilers are left out: their number is bounded by the jobs."""
    try:
        if Path(f"/proc/{pid}/exe").resolve() != Path(sys.executable).resolve():
            return 0
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = [
            int(n) for file in Path(f"/proc/{pid}/task").glob("*/children") for n in file.read_text().split()
        ]
        own = Path(f"/proc/{pid}/cmdline").read_bytes()
        # A child that has not yet started its own program still shares the memory of its parent.
        started = [child for child in children if _command_line(child) != own]
    except OSError:
        return 0
    return pages * os.sysconf("SC_PAGESIZE") / 2**20 + sum(map(resident_mib, started))


def _command_line(pid: int) -> bytes:
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return b""


def measure(checkout: Path, command: str, count: int) -> dict[str, Any]:
    compileall.compile_dir(checkout / "vfunc_tasks", quiet=1)
    files = {"vfunc.toml": MANIFEST, "plain.cu": KERNEL % (RIGHT[0], 4096)}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        folder = write(Path(scratch, "project"), files | {"reference.py": "def scale(x): return 2 * x"})
        path = os.pathsep.join(filter(None, [str(checkout), os.environ.get("PYTHONPATH")]))
        env = os.environ | {"PYTHONPATH": path, "VFUNC_CACHE_DIR": f"{scratch}/cache"}
        argv = [sys.executable, os.path.abspath(__file__), str(count), "--command", command, "--child"]
        child, memory = subprocess.Popen(argv, cwd=folder, env=env, stdout=output), []
        while child.poll() is None:
            memory.append(resident_mib(child.pid))
            time.sleep(0.2)
        if child.returncode:
            sys.exit(f"the vfunc in {checkout} failed")
        output.seek(0)
        answer: dict[str, Any] = json.load(output)
    if not Path(answer["package"]).is_relative_to(checkout):
        sys.exit(f"{checkout} has no vfunc_tasks")
    size = -(-len(memory) // PARTS)
    return answer | {"memory": [max(memory[start : start + size]) for start in range(0, len(memory), size)]}


def mistakes(results: list[list[Any]], command: str, count: int) -> list[str]:
    """Each kernel must have one result, with its status. A time must be compared with the baseline's."""
    found = []
    for name, (_, status) in candidates(count).items():
        status = "passed" if command == "build" and status != "build_failed" else status
        own = [rest for kernel, *rest in results if kernel == name]
        if own != [[status, command == "bench" and status == "passed"]]:
            found.append(f"{name} should be {status}, but has {own}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=500)
    parser.add_argument("--against", type=Path, metavar="DIR", help="a folder with another vfunc_tasks")
    parser.add_argument("--command", choices=["bench", "test", "build"], default="bench")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    command, count = options.command, options.count
    if options.child:
        return work(command, count)
    describe_machine()
    checkouts = {"this": ROOT} | ({"other": options.against.resolve()} if options.against else {})
    runs = {name: measure(checkout, command, count) for name, checkout in checkouts.items()}
    wrong = {name: mistakes(run["results"], command, count) for name, run in runs.items()}
    table(
        ["vfunc", "right verdicts", "seconds", "its own CPU seconds", "peak MiB in each fifth of the run"],
        (
            [
                name,
                f"{count - len(wrong[name])} of {count}",
                f"{run['seconds']:.1f}",
                f"{run['own_cpu']:.1f}",
                ", ".join(f"{peak:.0f}" for peak in run["memory"]),
            ]
            for name, run in runs.items()
        ),
    )
    this = runs["this"]
    print(f"The last build ended after {this['built']:.1f} s.", end=" ")
    print(f"Running took {this['steps'].get('ran', 0):.1f} s for the kernels that passed,", end=" ")
    print(f"and {this['steps'].get('failed', 0):.1f} s for those that failed.")
    if "other" in runs:
        print(f"Time against the other: {verdict(this['seconds'] / runs['other']['seconds'], 0.5)}")
    print(*(f"{name}: {mistake}" for name in wrong for mistake in wrong[name]), sep="\n")
    sys.exit(bool(wrong["this"]))


if __name__ == "__main__":
    main()
