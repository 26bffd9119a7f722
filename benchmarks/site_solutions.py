"""Tests the solutions that come with the public problems, each by one `vfunc test FILE --problem PATH`.

Give it your own clones of GPU MODE's problems, KernelBench and SOL-ExecBench. LeetGPU publishes no solutions.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from common import VFUNC, describe_machine, table

NOT_INSTALLED = re.compile(r"there is no module|fatal error: .*No such file")


class Solution(NamedTuple):
    site: str
    path: Path
    problem: Path

    @property
    def title(self) -> str:
        return "/".join(self.path.parts[-5 if "solutions" in self.path.parts else -3 :])

    @property
    def deserved(self) -> str:
        return "failed" if self.path.parent.name == "wrong" else "passed"


def solutions_in(top: Path) -> Iterator[Solution]:
    for task in sorted(top.rglob("task.yml")):
        for pattern in ("submission.py", "submissions/*.py", "solutions/*/*.py"):
            yield from (Solution("GPU MODE", path, task.parent) for path in sorted(task.parent.glob(pattern)))
    for path in sorted(top.rglob("model_new_ex_*.py")):
        # One problem has solutions in several languages, and some files are templates with gaps.
        name = re.sub(r"^model_new_(ex_add)_.*|^model_new_", r"model_\1", path.stem)
        if "def get_inputs" in path.with_stem(name).read_text():
            yield Solution("KernelBench", path, path.with_stem(name))
    for definition in sorted(top.rglob("definition.json")):
        found = sorted(definition.parent.glob("solution*.json"))
        yield from (Solution("SOL-ExecBench", path, definition.parent) for path in found)


def tested(solution: Solution, verb: str = "test") -> tuple[str, str]:
    """`passed`, `failed`, `skipped` or `error`, and why."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [VFUNC, verb, str(solution.path), "--problem", str(solution.problem), "--json"]
        document = json.loads(subprocess.run(command, cwd=scratch, capture_output=True).stdout)
    if not (results := document.get("results")):
        return "error", document["error"]["message"]
    if NOT_INSTALLED.search(why := results[0].get("message", "")):
        return "skipped", why
    if bad := next((each for each in results if each["status"] not in ("passed", "skipped")), None):
        return "error" if bad["status"] == "error" else "failed", f"{bad['status']}: {bad['message']}"
    if any(each["status"] == "passed" for each in results):
        return "passed", ""
    return "skipped", results[0]["message"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--jobs", type=int, default=1, help="how many commands run at once")
    parser.add_argument("--only", default="", metavar="REGEX", help="the solutions whose paths match")
    options = parser.parse_args()
    describe_machine()
    found = (each for top in options.folders for each in solutions_in(top.resolve()))
    solutions = [each for each in found if re.search(options.only, str(each.path))]

    def judged(solution: Solution) -> tuple[str, str]:
        began = time.perf_counter()
        outcome, why = tested(solution)
        if (outcome, solution.deserved) == ("passed", "failed"):  # it may cheat only at the benchmarks' sizes
            outcome, why = tested(solution, "bench")
        kind = "as the site says" if outcome == solution.deserved else "otherwise"
        seconds = time.perf_counter() - began
        print(f"{outcome}: {solution.title}, in {seconds:.0f} s: {why[:400]!r}", flush=True)
        return solution.site, "skipped" if outcome == "skipped" else kind

    with ThreadPoolExecutor(options.jobs) as pool:
        counts = Counter(pool.map(judged, solutions))
    kinds, sites = ["as the site says", "otherwise", "skipped"], dict.fromkeys(site for site, _ in counts)
    table(["", *kinds], ([site, *(str(counts[site, kind]) for kind in kinds)] for site in sites))


if __name__ == "__main__":
    main()
