"""Tries public problems with their own reference as the solution, and with a broken one.

Give it your own clones, or folders in them. Without a GPU, KernelBench's sizes are shrunk.
"""

import argparse
import ast
import json
import random
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w
from common import ROOT, VFUNC, describe_machine, document, table, write

from vfunc_tasks.plan.formats.kernelbench import sizes

SPOIL = """
import torch
def spoiled(value):
    if isinstance(value, (tuple, list)):
        return type(value)(map(spoiled, value))
    if isinstance(value, dict):
        return {key: spoiled(item) for key, item in value.items()}
    if not (BROKEN and torch.is_tensor(value)):
        return value
    wide = value if value.dtype == torch.float32 else value.double()
    return wide.mul(1.5).add_(1).to(value.dtype)
"""
SOLUTIONS = {
    "LeetGPU": """
import runpy, sys
sys.path.append(PATH + "/../../..")
challenge = runpy.run_path(PATH)["Challenge"](device="cuda")
def solve(*arguments):
    challenge.reference_impl(*arguments)
    for value, (_, role) in zip(arguments, challenge.get_solve_signature().values()):
        if role != "in":
            value.copy_(spoiled(value))
""".replace('PATH + "/../../.."', 'PATH.rsplit("/", 3)[0]'),
    "GPU MODE": "import reference\ndef custom_kernel(data): return spoiled(reference.ref_kernel(data))",
    "KernelBench": "class ModelNew(Model):\n    def forward(self, *x): return spoiled(super().forward(*x))",
    "SOL-ExecBench": "\nright = run\ndef run(*inputs): return spoiled(right(*inputs))",
}
SITES = {"challenge.py": "LeetGPU", "task.yml": "GPU MODE", "definition.json": "SOL-ExecBench"}
SHRUNK, BATCH = 16, 5
NO_ROOM = re.compile("out of memory|no room|does not fit|OutOfMemory|MemoryAllocation|ALLOC_FAILED")


class Problem(NamedTuple):
    site: str
    path: Path

    @property
    def title(self) -> str:
        return "/".join(self.path.parts[-2:] if self.site == "KernelBench" else self.path.parts[-3:-1])


def problems_in(folder: Path) -> list[Problem]:
    found = [Problem(site, path) for name, site in SITES.items() for path in sorted(folder.rglob(name))]
    models = (path for path in sorted(folder.rglob("[0-9]*.py")) if path.parent.name != "level4")
    return found + [Problem("KernelBench", each) for each in models if "get_init_inputs" in each.read_text()]


def shrunk(path: Path) -> dict[str, int]:
    found = sizes(ast.parse(path.read_text()).body)
    return {name: SHRUNK for name, value in found.items() if int(value) > SHRUNK}


def verdict(results: list[dict[str, Any]]) -> tuple[str, str]:
    """What became of a problem, and why. A broken solution must be wrong in at least one case."""
    ran = [each for each in results if each["status"] != "skipped"]
    if not ran:
        return "skipped", results[0]["message"]
    if failed := next(
        (each for each in ran if each["kernel"] == "right" and each["status"] != "passed"), None
    ):
        return "missed", f"the reference is {failed['status']} in {failed['case_label']}: {failed['message']}"
    caught = any(each["kernel"] == "broken" and each["status"] == "wrong" for each in ran)
    broken = next((each for each in results if each["kernel"] == "broken"), {})
    why = f"the broken solution is never wrong, but {broken.get('status')}: {broken.get('message')}"
    return ("both right", "") if caught else ("missed", why)


def tried(problems: list[Problem], folder: Path, on_gpu: bool) -> list[tuple[str, str]]:
    """One project holds them all, so that torch is imported once."""
    files, targets = {}, dict[str, Any]()
    for index, (site, path) in enumerate(problems):
        for name in ("right", "broken"):
            start = f"PATH, BROKEN = {str(path)!r}, {name == 'broken'}\n"
            if site == "SOL-ExecBench":
                start = f"{json.loads(path.read_text())['reference']}\n{start}"
            files[f"{index}/{name}.py"] = start + SPOIL + SOLUTIONS[site]
        targets[f"p{index}"] = {"problem": str(path), "kernels": f"{index}/*.py"}
        if site == "KernelBench" and not on_gpu:
            targets[f"p{index}"]["test"] = [shrunk(path)]
    write(folder, files | {"vfunc.toml": tomli_w.dumps({"targets": targets})})
    done = subprocess.run([VFUNC, "test", "--json"], cwd=folder, capture_output=True, text=True)
    if not (results := json.loads(done.stdout).get("results")):
        if len(problems) == 1:
            return [("missed", done.stderr.strip())]
        return [tried([each], Path(tempfile.mkdtemp(dir=folder)), on_gpu)[0] for each in problems]
    return [verdict([each for each in results if each["target"] == name]) for name in targets]


def try_all(problems: list[Problem], on_gpu: bool, jobs: int) -> Iterator[tuple[Problem, tuple[str, str]]]:
    """Jobs share the GPU's memory, so a problem that runs out of it is tried again alone."""

    def in_scratch(batch: list[Problem]) -> list[tuple[Problem, tuple[str, str]]]:
        with tempfile.TemporaryDirectory() as scratch:
            return list(zip(batch, tried(batch, Path(scratch), on_gpu), strict=True))

    crowded = []
    with ThreadPoolExecutor(jobs) as pool:
        size = max(1, min(BATCH, len(problems) // (4 * jobs)))
        batches = (problems[start : start + size] for start in range(0, len(problems), size))
        for done in as_completed([pool.submit(in_scratch, batch) for batch in batches]):
            for problem, outcome in done.result():
                if jobs > 1 and NO_ROOM.search(outcome[1]):
                    crowded.append(problem)
                else:
                    yield problem, outcome
    if crowded:
        yield from try_all(crowded, on_gpu, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--sample", type=int, help="this many of each folder's problems, drawn with seed 0")
    parser.add_argument("--jobs", type=int, default=1, help="how many commands run at once")
    parser.add_argument("--data", type=Path, help="a JSON file of outcomes; only misses are tried again")
    options = parser.parse_args()
    describe_machine()
    on_gpu, problems = "gpu" in document(ROOT, "doctor"), list[Problem]()
    for top in options.folders:
        found = problems_in(top.resolve())
        problems += random.Random(0).sample(found, min(len(found), options.sample or len(found)))
    data = json.loads(options.data.read_text()) if options.data and options.data.exists() else {}
    wanted = [each for each in problems if data.get(each.title, ["missed"])[0] == "missed"]
    for problem, (outcome, why) in try_all(wanted, on_gpu, options.jobs):
        data[problem.title] = outcome, why
        if options.data:
            options.data.write_text(json.dumps(data, indent=0))
        if why:
            print(f"{outcome}: {problem.title}: {why[:300]!r}", flush=True)
    counts = Counter((each.site, data[each.title][0]) for each in problems)
    outcomes = ["both right", "missed", "skipped"]
    sites = dict.fromkeys(site for site, _ in counts)
    table(["", *outcomes], ([site, *(str(counts[site, each]) for each in outcomes)] for site in sites))


if __name__ == "__main__":
    main()
