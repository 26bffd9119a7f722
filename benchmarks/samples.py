"""NVIDIA's cuda-samples through `vfunc init` and `vfunc test`: emulated, and on the GPU if there is one.

It works on copies, and takes the samples that need no window, data folder, managed memory, second GPU or
process, or run-time compiler. With a GPU, only those that pass on it are counted.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

from common import ROOT, VFUNC, describe_machine, document, table

GROUPS = "[02356]_*"
SOURCES = (".cu", ".cuh", ".cpp", ".c", ".h", ".hpp")
LEFT_OUT = re.compile(
    r"helper_gl|GL/|GLFW|d3d|vulkan|cudaEGL|cudaMallocManaged|__managed__|helper_multiprocess|mpi\.h"
    r"|cudaDeviceCanAccessPeer|nvrtc|cuModuleLoad"
)
DEVICES = ("cpu", "local")
VERDICTS = {"passed": "passed", "skipped": "skipped", "timeout": "too slow"}


class Outcome(NamedTuple):
    status: str
    message: str
    seconds: float


Trial = Callable[[list[str], int], tuple[str, dict[str, Outcome]]]  # it takes the devices and the timeout


def is_chosen(sample: Path) -> bool:
    if not any(sample.glob("*.cu")) or (sample / "data").is_dir():
        return False
    sources = (path for path in sample.rglob("*") if path.suffix in SOURCES)
    return not any(LEFT_OUT.search(path.read_text(errors="replace")) for path in sources)


def vfunc(folder: Path, *arguments: str) -> Outcome:
    """The first result that did not pass, or the command's error."""
    began = time.perf_counter()
    done = subprocess.run([VFUNC, *arguments, "--json"], cwd=folder, capture_output=True, text=True)
    seconds, answer = time.perf_counter() - began, json.loads(done.stdout or "{}")
    for result in answer.get("results", ()):
        if result["status"] != "passed":
            return Outcome(result["status"], result["message"].partition("\n")[0], seconds)
    if done.returncode:
        return Outcome("error", answer.get("error", {}).get("message", done.stderr[-200:]), seconds)
    return Outcome("passed", "", seconds)


def try_sample(folder: Path, devices: list[str], timeout: int) -> tuple[str, dict[str, Outcome]]:
    started = vfunc(folder, "init")
    if started.status != "passed":
        return folder.name, dict.fromkeys(devices, started)
    return folder.name, {on: vfunc(folder, "test", "--on", on, "--timeout", str(timeout)) for on in devices}


def report(outcomes: dict[str, list[Outcome]], has_gpu: bool) -> None:
    rows = [
        [name, *(each.status for each in both), f"{both[0].seconds:.0f}", both[0].message or both[-1].message]
        for name, both in outcomes.items()
    ]
    table(["sample", "emulated", *["on the GPU"] * has_gpu, "emulated, s", "why"], rows)
    counted = [both[0] for both in outcomes.values() if not has_gpu or both[1].status == "passed"]
    counts = Counter(VERDICTS.get(each.status, "failed") for each in counted)
    title = "samples that pass on the GPU" if has_gpu else "samples"
    kinds = [*VERDICTS.values(), "failed"]
    table([title, *kinds], [[str(len(counted)), *(str(counts[kind]) for kind in kinds)]])
    causes = Counter(re.sub(r" \([^()]*:\d+\)$", "", e.message) for e in counted if e.status == "skipped")
    table(["skipped", "samples"], [[cause, str(count)] for cause, count in causes.most_common()])
    if not has_gpu:
        print("Without a GPU, a sample that failed is not known to have got a wrong verdict.")
        return
    too_lenient = [name for name, (cpu, gpu) in outcomes.items() if cpu.status == "passed" != gpu.status]
    print(f"Passed only under emulation: {', '.join(too_lenient) or 'none'}.")
    is_met = counts["skipped"] <= 8 and not counts["failed"] and not too_lenient
    print(f"Target: at most 8 skipped, and no wrong verdict: {'met' if is_met else 'MISSED'}.")


def add_run_options(parser: argparse.ArgumentParser, timeout: int) -> None:
    parser.add_argument("--timeout", type=int, default=timeout, help="seconds for each run of a program")
    parser.add_argument("--jobs", type=int, default=1, help="programs at a time; they slow each other down")
    parser.add_argument("--on", action="append", choices=DEVICES, help="default: all that there are")
    parser.add_argument("--data", type=Path, help="a JSON file that gathers the outcomes of several runs")


def gather(
    trials: Iterable[Trial], options: argparse.Namespace, log: TextIO
) -> dict[str, dict[str, Outcome]]:
    """The outcomes by name and device, with those that `--data` has from earlier runs."""
    devices = options.on or ["cpu", *["local"] * ("gpu" in document(ROOT, "doctor"))]
    data = json.loads(options.data.read_text()) if options.data and options.data.exists() else {}
    with ThreadPoolExecutor(options.jobs) as pool:
        for done in as_completed([pool.submit(trial, devices, options.timeout) for trial in trials]):
            name, found = done.result()
            outcomes = (f"{e.status} {e.seconds:.0f} s {e.message}" for e in found.values())
            print(name, *outcomes, file=log, flush=True)
            data[name] = data.get(name, {}) | found
            if options.data:
                options.data.write_text(json.dumps(data, indent=0))
    return {name: {on: Outcome(*each) for on, each in found.items()} for name, found in data.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", metavar="FOLDER", type=Path, help="a clone of NVIDIA/cuda-samples")
    parser.add_argument("-k", metavar="REGEX", default="", help="only the samples whose names match")
    add_run_options(parser, timeout=25)
    options = parser.parse_args()
    found = sorted(options.clone.glob(f"Samples/{GROUPS}/*/"))
    samples = [
        each for each in found if each.is_dir() and re.search(options.k, each.name) and is_chosen(each)
    ]
    if not samples or not (options.clone / "Common").is_dir():
        parser.error(f"{options.clone} has no such samples in Samples/, or no Common/")
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(options.clone / "Common", f"{scratch}/Common", ignore=shutil.ignore_patterns("data"))
        copies = [shutil.copytree(each, scratch / each.relative_to(options.clone)) for each in samples]
        data = gather((partial(try_sample, each) for each in copies), options, sys.stderr)
    devices = [on for on in DEVICES if all(on in found for found in data.values())]
    if "cpu" in devices:
        report({name: [data[name][on] for on in devices] for name in sorted(data)}, "local" in devices)


if __name__ == "__main__":
    main()
