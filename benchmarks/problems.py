"""Tries public problems with their own reference as the solution, and with a broken one.

Give it your own clones, or folders in them. Without a GPU, KernelBench's sizes are shrunk.
"""

import argparse
import ast
import json
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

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
    return (1.5 * value.double() + 1).to(value.dtype) if BROKEN and torch.is_tensor(value) else value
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
    "SOL-ExecBench": """
import json
exec(json.load(open(PATH))["reference"].replace("def run(", "def right("))
def run(*inputs): return spoiled(right(*inputs))
""",
}
SITES = {"challenge.py": "LeetGPU", "task.yml": "GPU MODE", "definition.json": "SOL-ExecBench"}
SHRUNK = 16


def problems_in(folder: Path) -> list[tuple[str, Path]]:
    found = [(site, path) for name, site in SITES.items() for path in sorted(folder.rglob(name))]
    models = (path for path in sorted(folder.rglob("[0-9]*.py")) if path.parent.name != "level4")
    return found + [("KernelBench", path) for path in models if "get_init_inputs" in path.read_text()]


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
    return ("both right", "") if caught else ("missed", "the broken solution is never wrong")


def tried(problems: list[tuple[str, Path]], folder: Path, on_gpu: bool) -> list[tuple[str, str]]:
    """One project holds them all, so that torch is imported once."""
    files, targets = {}, dict[str, Any]()
    for index, (site, path) in enumerate(problems):
        for name in ("right", "broken"):
            start = f"PATH, BROKEN = {str(path)!r}, {name == 'broken'}\n"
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--sample", type=int, help="this many of each folder's problems, drawn with seed 0")
    options = parser.parse_args()
    describe_machine()
    on_gpu, counts = "gpu" in document(ROOT, "doctor"), Counter[tuple[str, str]]()
    for top in options.folders:
        problems = problems_in(top.resolve())
        problems = random.Random(0).sample(problems, min(len(problems), options.sample or len(problems)))
        for start in range(0, len(problems), 10):
            with tempfile.TemporaryDirectory() as scratch:
                batch = problems[start : start + 10]
                for (site, path), (outcome, why) in zip(
                    batch, tried(batch, Path(scratch), on_gpu), strict=True
                ):
                    counts[site, outcome] += 1
                    if why:
                        print(f"{outcome}: {path.relative_to(top.resolve())}: {why[:300]!r}", flush=True)
    outcomes = ["both right", "missed", "skipped"]
    sites = dict.fromkeys(site for site, _ in counts)
    table(["", *outcomes], ([site, *(str(counts[site, each]) for each in outcomes)] for site in sites))


if __name__ == "__main__":
    main()
