"""Tunes the GEMM of examples/gemm in three ways: by timing every variant, by `vfunc tune`, and by Kernel
Tuner with CuPy. It needs a GPU. Each part starts with an empty cache, and the first judges the others.
"""

import argparse
import contextlib
import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from statistics import median
from typing import Any

import tomli_w
from common import ROOT, VFUNC, describe_machine, new_number, verdict, write

EXAMPLE, WITHIN = ROOT / "examples/gemm", 1.02
PARTS = ("exhaustive", "tune", "peer")
PEER = """
import json, sys, time
import numpy as np
from kernel_tuner import tune_kernel
from kernel_tuner.runners.sequential import SequentialRunner

task = json.load(open("peer.json"))
n, space, run = task["size"], task["space"], SequentialRunner.run


def one_by_one(runner, configurations, options):
    results = []
    for configuration in configurations:
        results += run(runner, [configuration], options)
        if results[-1] and isinstance(results[-1].get("time"), float):
            label = ",".join(f"{name}={results[-1][name]}" for name in space)
            print(json.dumps([f"tunable[{label}]", 1000 * results[-1]["time"]]), flush=True)
    return results


SequentialRunner.run = one_by_one
a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
right = (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32)
for _ in range(100):  # a strategy may stop by itself; the cache file spares it from repeating work
    tune_kernel(
        "gemm", "kernels/tunable.cu", (n, n), [a, b, np.zeros_like(a), *np.int32([n, n, n])],
        space | {"block_size_x": [64, 128, 256, 512]}, grid_div_x=["BN"], grid_div_y=["BM"],
        restrictions=["block_size_x * TM * TN == BM * BN", *task["where"]],
        answer=[None, None, right, None, None, None], atol=1e-2, lang="cupy", quiet=True,
        cache="peer-cache.json", strategy=task["strategy"], strategy_options={"max_fevals": 500},
    )
"""


class Lab:
    """A copy of the example with only its tunable kernel, in a version that no cache has."""

    def __init__(self, folder: Path, size: int, tune: bool) -> None:
        manifest = tomllib.loads((EXAMPLE / "vfunc.toml").read_text())
        self.kernel = manifest["kernels"]["tunable"] | {"tune": tune}
        target = manifest["targets"]["gemm"] | {"kernels": "tunable", "bench": dict.fromkeys("mnk", size)}
        del target["baseline"]
        tables = {"kernels": {"tunable": self.kernel}, "targets": {"gemm": target}}
        source = (EXAMPLE / "kernels/tunable.cu").read_text()
        files = {
            "vfunc.toml": tomli_w.dumps(tables | {"harnesses": manifest["harnesses"]}),
            "kernels/tunable.cu": source.replace("= sum[r][s];", f"= sum[r][s] + {new_number()}f;"),
            "reference.py": (EXAMPLE / "reference.py").read_text(),
        }
        self.folder = write(Path(tempfile.mkdtemp(dir=folder)), files)
        self.env = os.environ | {"VFUNC_CACHE_DIR": f"{self.folder}-cache"}

    @contextlib.contextmanager
    def lines(self, *command: str) -> Any:
        """The command's JSON lines as they come, each with the seconds since its start."""
        began = time.perf_counter()
        with open(log := self.folder / "log", "w") as errors:
            process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=-1, stderr=errors, text=True
            )
        assert process.stdout
        try:
            yield (
                (time.perf_counter() - began, json.loads(line)) for line in process.stdout if line[0] in "[{"
            )
        finally:
            process.terminate()
            process.wait()
            self.said = log.read_text()

    def vfunc(self, *arguments: str) -> tuple[float, list[tuple[float, Any]], list[Any]]:
        """The seconds, the steps with their moments, and the results."""
        with self.lines(VFUNC, *arguments, "--jsonl") as lines:
            records = list(lines)
        results = [record for _, record in records if record["type"] == "result"]
        if not any("median_us" in result for result in results):
            sys.exit(f"vfunc {arguments[0]} timed nothing:\n{self.said[-3000:]}")
        return records[-1][0], [pair for pair in records if pair[1]["type"] == "step"], results


def exhaustive(lab: Lab) -> dict[str, Any]:
    seconds, _, results = lab.vfunc("bench")
    times = {result["kernel"]: result["median_us"] for result in results if "median_us" in result}
    best = min(times, key=times.__getitem__)
    close, middle = sum(us <= WITHIN * times[best] for us in times.values()), median(times.values())
    print(f"exhaustive: {seconds:.1f} s for {len(results):,} variants, of which {len(times):,} ran")
    print(f"  the best is {best}, {times[best]:.1f} µs; {close} are within 2%; the median is {middle:.1f} µs")
    return {"seconds": seconds, "times": times}


def record(times: dict[str, float], path: Path) -> None:
    """As a cache file of Kernel Tuner's, for search.py. It leaves out the variants that did not run."""
    cache = {}
    for name, us in times.items():
        values = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", name)}
        cache[",".join(map(str, values.values()))] = values | {"time": round(us / 1000, 5)}
    lists = {key: sorted({entry[key] for entry in cache.values()}) for key in values}
    text = json.dumps({"tune_params_keys": list(lists), "tune_params": lists, "cache": cache})
    path.write_bytes(gzip.compress(text.encode(), mtime=0))


def tune(lab: Lab, budget: float, seed: int, truth: dict[str, Any] | None) -> dict[str, float]:
    seconds, steps, [winner] = lab.vfunc("tune", "--budget", f"{budget:.1f}s", "--seed", str(seed))
    search, screened = winner["search"], [(at, step) for at, step in steps if step["reason"] == "proposed"]
    print(f"vfunc tune, seed {seed}: {seconds:.1f} s; {winner['kernel']}, {winner['median_us']:.1f} µs")
    print(f"  {search['counts']}; the first time after {screened[0][0]:.1f} s")
    for kind in ("compile", "tune", "test"):
        own = [step["seconds"] for _, step in steps if step["kind"] == kind] or [0]
        print(
            f"  {len(own)} {kind} steps: {sum(own):.1f} s, median {median(own):.3f}, longest {max(own):.1f}"
        )
    if not truth:
        return {"seconds": seconds}
    # The lowest of thousands of times is a lucky one, so the winner meets the best few afresh, in turns.
    rivals = sorted(truth["times"], key=truth["times"].get)[:5]
    rematch = lab.vfunc("bench", *(f"--kernel={name}" for name in {winner["kernel"], *rivals}))[2]
    times = {result["kernel"]: result["median_us"] for result in rematch}
    behind = times[winner["kernel"]] / min(times.values())
    limit = WITHIN * min(truth["times"].values())
    reached = next((at for at, step in screened if truth["times"].get(step["kernel"], 2 * limit) <= limit), 0)
    print(f"  behind the exhaustive best by {verdict(100 * (behind - 1), 2, '%')}")
    print(f"  time, against the exhaustive: {verdict(seconds / truth['seconds'], 0.1)}")
    print(
        f"  it first timed a variant within 2% after {reached:.1f} s"
        if reached
        else "  it timed none within 2%"
    )
    return {"seconds": seconds, "behind": behind}


def peer(lab: Lab, options: argparse.Namespace, truth: dict[str, Any], ours: dict[str, float]) -> None:
    """It runs until the variant that it holds best is within 2%, or as close as vfunc's if that is not."""
    task = {"size": options.size, "space": lab.kernel["defines"], "where": lab.kernel["where"]}
    write(lab.folder, {"peer.py": PEER, "peer.json": json.dumps(task | {"strategy": options.strategy})})
    best_us, wanted, limit = min(truth["times"].values()), max(WITHIN, ours["behind"]), options.peer_seconds
    limit, seen, behind, seconds = limit or 4.1 * ours["seconds"], dict[str, float](), float("inf"), 0.0
    with lab.lines(sys.executable, "peer.py") as lines:
        for seconds, (name, us) in lines:
            seen[name] = us
            behind = truth["times"].get(min(seen, key=seen.__getitem__), float("inf")) / best_us
            if behind <= wanted or seconds > limit:
                break
    if behind > wanted and seconds <= limit:
        sys.exit(f"Kernel Tuner stopped after {len(seen)} variants:\n{lab.said[-3000:]}")
    print(f"Kernel Tuner, {options.strategy}: {seconds:.1f} s, {len(seen)} variants, {behind - 1:.1%} behind")
    bound = "" if behind <= wanted else "it had not got as close, so less than "
    print(f"  vfunc's time against it: {bound}{verdict(ours['seconds'] / seconds, 0.25)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(PARTS), help=f"default: {','.join(PARTS)}")
    parser.add_argument("--data", type=Path, help="a JSON file that keeps each part's figures for later runs")
    parser.add_argument("--record", type=Path, help="a .json.gz file for the exhaustive times")
    parser.add_argument("--size", type=int, default=2048, help="of the matrices; default: 2048")
    parser.add_argument(
        "--budget", type=float, help="vfunc's seconds; default: 8.8%% of the exhaustive time, or 12"
    )
    parser.add_argument("--seeds", type=int, default=1, help="runs of vfunc tune; the median one is compared")
    parser.add_argument("--strategy", default="genetic_algorithm", help="Kernel Tuner's")
    parser.add_argument("--peer-seconds", type=float, help="default: just over 4 times vfunc's")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    describe_machine()
    data = json.loads(options.data.read_text()) if options.data and options.data.exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts.split(","):
            truth = data.get("exhaustive")
            if part == "exhaustive":
                data[part] = exhaustive(Lab(Path(scratch), options.size, tune=False))
                if options.record:
                    record(data[part]["times"], options.record)
            elif part == "tune":
                budget = options.budget or (0.088 * truth["seconds"] if truth else 12)
                runs = [
                    tune(Lab(Path(scratch), options.size, True), budget, s, truth)
                    for s in range(options.seeds)
                ]
                data[part] = sorted(runs, key=lambda run: run.get("behind", 0))[len(runs) // 2]
            elif part == "peer" and "behind" in data.get("tune", {}):
                peer(Lab(Path(scratch), options.size, tune=False), options, truth, data["tune"])
            else:
                sys.exit(f"`{part}` is not one of {', '.join(PARTS)}, or lacks the parts before it")
            if options.data:
                options.data.write_text(json.dumps(data))


if __name__ == "__main__":
    main()
